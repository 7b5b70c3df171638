# A seeded experiment, and emmeans's output on it and on two other data sets. Run here.
suppressMessages({
  library(emmeans)
  library(mvtnorm)
})
source("common.R")
set.seed(17)
cells <- expand.grid(feed = c("a", "b", "c", "d"), site = c("n", "s", "w"), sex = c("f", "m"))
factorial <- cells[rep(seq_len(24), sample(2:6, 24, TRUE)), ]
factorial$x <- round(runif(nrow(factorial), 20, 40), 1)
factorial$vi <- 1
factorial$yi <- with(factorial, round(
  rnorm(length(x), 0.1 * x + 0.4 * as.integer(feed) * (site == "s") + 0.3 * (sex == "m")), 3
))
write.csv(factorial, "factorial.csv", row.names = FALSE)

limits <- function(grid, ...) {
  table <- as.data.frame(summary(grid, infer = TRUE, ...))
  plain(table[c(attr(summary(grid), "estName"), "SE", "df", "p.value", "lower.CL", "upper.CL")])
}
# emmeans integrates Dunnett's law to about 0.001. These are its p-values, integrated further.
precise <- function(differences) {
  table <- summary(differences)
  sapply(abs(table$t.ratio), function(t) {
    edge <- rep(t, nrow(table))
    1 - pmvt(-edge, edge, df = table$df[1], corr = cov2cor(vcov(differences)),
             algorithm = GenzBretz(maxpts = 2e7, abseps = 2e-7))[1]
  })
}
case <- function(file, formula, factor, by = NULL, at = list()) {
  data <- read(file)
  fit <- do.call(lm, list(formula, data, weights = 1 / data$vi))
  means <- suppressMessages(emmeans(fit, factor, by = by, at = at))
  control <- contrast(means, "trt.vs.ctrl")
  tests <- joint_tests(fit)
  list(
    data = paste0(file, ".csv"), formula = deparse(formula), factor = factor, by = I(c(by, character())),
    at = if (length(at)) at, means = limits(means), pairs = limits(pairs(means)),
    unadjusted = limits(pairs(means), adjust = "none"), control = limits(control, adjust = "mvt"),
    control_pvalue = if (is.null(by)) I(precise(control)),
    tests = setNames(lapply(seq_len(nrow(tests)), function(i) {
      c(tests$df1[i], tests$df2[i], tests$p.value[i])
    }), tests[["model term"]])
  )
}
store("emmeans", list(peer = version("emmeans"), data = "factorial.csv", cases = list(
  one_way = case("grades", yi ~ grade, "grade"),
  slopes = case("clustered", yi ~ arm * x + flag, "arm"),
  slopes_at = case("clustered", yi ~ arm * log(x) + flag, "arm", at = list(x = 2)),
  boolean = case("clustered", yi ~ arm * flag, "flag", by = "arm"),
  three_way = case("factorial", yi ~ feed * site * sex, "feed"),
  within = case("factorial", yi ~ feed * site + sex + x, "feed", by = "site"),
  cells = case("factorial", yi ~ feed + site * sex + x, "site", at = list(x = c(25, 35), sex = "f"))
)))

# The rows of docs/from-r.md.
d <- factorial
fit <- lm(yi ~ feed * site + x, d)
means <- suppressMessages(emmeans(fit, "feed"))
bounds <- function(table) as.data.frame(table)[c("SE", "lower.CL", "upper.CL")]
store("page_emmeans", c(list(peer = version("emmeans"), data = "factorial.csv"), suppressMessages(rows(list(
  'emmeans(fit, "feed")' = bounds,
  'emmeans(fit, "feed", by = "site", at = list(x = 30))' = bounds,
  "confint(pairs(means))" = bounds,
  'confint(pairs(means), adjust = "none")' = bounds,
  'confint(contrast(means, "trt.vs.ctrl"), adjust = "mvt")' = bounds,
  "joint_tests(fit)" = function(table) table$p.value
), environment()))))

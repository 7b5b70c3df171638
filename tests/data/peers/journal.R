# What metafor, lme4 and emmeans give for forests, a diagnostic test and empty cells. Run here.
suppressMessages({
  library(metafor)
  library(lme4)
  library(emmeans)
})
source("common.R")
bundled <- function(name) read.csv(paste0("../../../datasets/", name, ".csv"))
ends <- function(fit) c(fit$beta, fit$ci.lb, fit$ci.ub)

# Sparse tables: one has an empty arm, and one has no events at all.
set.seed(26)
tables <- data.frame(n1 = sample(20:150, 10), n0 = sample(20:150, 10), late = rep(0:1, 5))
tables$a <- rbinom(10, tables$n1, plogis(rnorm(10, -2.4, 0.9)))
tables$c <- rbinom(10, tables$n0, 0.13)
tables$a[c(2, 7)] <- 0
tables$c[7] <- 0
write.csv(tables, "journal_tables.csv", row.names = FALSE)
pooled <- function(measure, rows = TRUE) suppressWarnings(with(tables[rows, ], {
  if (measure == "PETO") rma.peto(ai = a, n1i = n1, ci = c, n2i = n0, to = "none")
  else rma.mh(ai = a, n1i = n1, ci = c, n2i = n0, measure = measure, drop00 = c(measure != "RD", FALSE))
}))
common <- lapply(c("odds-ratio" = "OR", "risk-ratio" = "RR", "risk-difference" = "RD", peto = "PETO"), function(measure) {
  fit <- pooled(measure)
  halves <- lapply(0:1, function(late) pooled(measure, tables$late == late))
  between <- rma(sapply(halves, coef), sei = sapply(halves, `[[`, "se"), method = "EE")
  list(own = plain(summary(escalc(yi = fit$yi.f, vi = fit$vi.f))[c("yi", "ci.lb", "ci.ub")]),
       weights = unname(weights(fit)), whole = ends(fit), z = fit$zval,
       subgroups = t(sapply(halves, ends)), between = between$QEp)
})
exact <- suppressWarnings(with(tables, list(
  odds = rma.glmm(ai = a, n1i = n1, ci = c, n2i = n0, measure = "OR", model = "CM.EL", to = "all")$I2,
  rates = rma.glmm(xi = a, ni = n1, measure = "PLO", to = "all", nAGQ = 25)$I2,
  late = plogis(ends(rma.glmm(xi = a[late == 1], ni = n1[late == 1], measure = "PLO", nAGQ = 25)))
)))

# Participants of six trials.
trial <- rep(1:6, sample(30:70, 6))
people <- data.frame(trial, treated = rbinom(length(trial), 1, 0.5), age = round(rnorm(length(trial)), 2))
eta <- with(people, rnorm(6)[trial] / 2 + treated * rnorm(6, 0.6, 0.8)[trial] + 0.3 * age)
people$score <- round(eta + rnorm(length(eta)), 2)
people$cured <- rbinom(length(eta), 1, plogis(eta))
write.csv(people, "journal_people.csv", row.names = FALSE)
each <- function(f) unname(t(sapply(split(people, people$trial), f)))
mixed <- lmer(score ~ treated + age + (treated | trial), people, control = lmerControl("bobyqa"))
participants <- list(
  score = each(function(d) { m <- lm(score ~ treated + age, d); c(coef(m)[2], confint(m)[2, ]) }),
  cured = each(function(d) {
    m <- glm(cured ~ treated + age, binomial, d, epsilon = 1e-12)
    c(coef(m)[2], confint.default(m)[2, ])
  }),
  shrunken = coef(mixed)$trial$treated,
  whole = unname(c(fixef(mixed)[2], confint(mixed, "treated", method = "Wald")))
)

# The bivariate model. glmer integrates by Laplace's method.
scans <- bundled("scans")
long <- with(scans, data.frame(study, outcome = rep(c("sens", "spec"), each = 16), right = c(tp, tn), wrong = c(fn, fp)))
fit <- glmer(cbind(right, wrong) ~ 0 + outcome + (0 + outcome | study), long, binomial)
logs <- function(b) c(log(plogis(b[1]) / plogis(-b[2])), log(plogis(-b[1]) / plogis(b[2])), sum(b))
slopes <- sapply(1:2, function(j) (logs(fixef(fit) + 1e-6 * (1:2 == j)) - logs(fixef(fit))) / 1e-6)
accuracy <- list(
  logits = unname(fixef(fit)), covariance = plain(vcov(fit)), between = matrix(VarCorr(fit)$study, 2),
  logs = unname(logs(fixef(fit))), logs_se = unname(sqrt(diag(slopes %*% vcov(fit) %*% t(slopes)))),
  own = t(mapply(function(x, y) c(x / (x + y), binom.test(x, x + y)$conf.int), long$right, long$wrong))
)

# Empty cells, the reference cell among them; and pens, unequal in number, within feeds.
d <- read("factorial")
d <- d[!(d$feed == "a" & d$site == "n") & !(d$feed == "c" & d$site == "w"), ]
d$pen <- paste0(d$feed, d$site)
write.csv(d, "journal_cells.csv", row.names = FALSE)
limits <- function(grid) plain(as.data.frame(summary(grid, infer = TRUE))[c(attr(summary(grid), "estName"), "SE", "p.value")])
case <- function(formula, factor, by = NULL) suppressMessages({
  fit <- do.call(lm, list(formula, d))
  means <- emmeans(fit, factor, by = by)
  tests <- as.data.frame(joint_tests(fit))
  list(formula = deparse(formula), factor = factor, by = I(c(by, character())), means = limits(means),
       pairs = limits(pairs(means)), tests = setNames(Map(c, tests$df1, tests$p.value), tests[["model term"]]))
})
cells <- list(
  crossed = case(yi ~ feed * site + x, "feed"), within = case(yi ~ feed * site + x, "feed", "site"),
  beside = case(yi ~ feed * site + sex, "sex"), nested = case(yi ~ feed / pen + x, "feed"),
  pens = case(yi ~ feed / pen + x, "pen", "feed"), renumbered = case(yi ~ feed / site + sex, "sex")
)
store("journal", list(peer = sapply(c("metafor", "lme4", "emmeans"), version), data = "journal_tables.csv",
                      common = common, exact = exact, participants = participants, accuracy = accuracy, cells = cells))

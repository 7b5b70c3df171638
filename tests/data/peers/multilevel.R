# Seeded data for each structure of random terms, and the fits of rma.mv and lmer to them.
# Run here: Rscript multilevel.R. It needs metafor 4.8, lme4 and jsonlite.
suppressMessages({library(metafor); library(lme4)})
source("common.R")
source("multilevel_fits.R")
set.seed(14)

keep <- function(name, d) {
  numeric <- sapply(d, is.double)
  d[numeric] <- lapply(d[numeric], signif, 5)
  write.csv(d, paste0("mixed_", name, ".csv"), row.names = FALSE, quote = FALSE)
  read(paste0("mixed_", name))
}
effect <- function(codes, sd) rnorm(max(codes), 0, sd)[codes]
groups <- function(k, sizes) rep(seq_len(k), sample(sizes, k, replace = TRUE))

# Each study has some samples of two rows. Its species has a place on a line.
review <- function(name, k, study_sd, random, formula, ..., fixed = "yi ~ x", options = NULL) {
  study <- groups(k, 2:6)
  n <- length(study)
  d <- data.frame(study, row = seq_len(n), x = rnorm(n), vi = runif(n, 0.03, 0.3))
  d$sample <- as.integer(factor(100 * study + (d$row - match(study, study)) %/% 2))
  d$species <- sample(9, n, replace = TRUE)
  d$outcome <- c("a", "b", "c")[1 + (d$row - match(study, study)) %% 3]
  d$yi <- 0.3 * d$x + effect(study, study_sd) * (1 + (d$outcome == "b")) + effect(d$sample, 0.6) +
    effect(d$species, 0.5) + effect(study, 0.25) * d$x + rnorm(n, 0, sqrt(d$vi + 0.1))
  if (grepl("outcome", formula)) d <- d[d$row - match(study, study) < 3, ]
  d <- keep(name, d)
  V <- if (is.null(options$rho)) d$vi else vcalc(vi, study, obs = row, rho = options$rho, data = d)
  near <- exp(-abs(outer(1:9, 1:9, "-")) / 3)
  dimnames(near) <- list(1:9, 1:9)
  R <- if (!is.null(options$near)) list(species = near)
  fits <- metafor_fits(as.formula(fixed), V, random, d, R = R, ...)
  store(paste0("mixed_", name), c(list(peer = version("metafor"), data = paste0("mixed_", name, ".csv"),
                                       formula = paste(fixed, formula)), options, fits))
}
review("three_levels", 17, 0.5, ~ 1 | study / row, "+ (1 | study)")
review("four_levels", 14, 0.5, ~ 1 | study / sample / row, "+ (1 | study/sample)")
review("correlated_errors", 15, 0.5, ~ 1 | study / row, "+ (1 | study)", options = list(rho = 0.6))
review("split_blocks", 12, 0.7, ~ 1 | study / sample / row, "+ (1 | study/sample)",
       options = list(rho = 0.3))
review("errors_alone", 10, 0.2, ~ 1 | row, "", options = list(rho = 0.5))
review("outcomes", 25, 0.4, ~ outcome | study, "+ (0 + outcome | study)", struct = "UN",
       fixed = "yi ~ 0 + outcome + x", options = list(rho = 0.4))
review("outcomes_apart", 18, 0.4, ~ outcome | study, "+ (0 + outcome || study)", struct = "DIAG",
       fixed = "yi ~ 0 + outcome")
review("review_slopes", 20, 0.5, list(~ x | study, ~ 1 | row), "+ (x | study)", struct = "GEN")
review("phylogeny", 16, 0.4, list(~ 1 | study, ~ 1 | species, ~ 1 | row),
       "+ (1 | study) + (1 | species)", options = list(near = 3))

# Subjects in sites are seen on some days, by raters.
cohort <- function(name, k, sds, formula, days = 3:7) {
  subject <- groups(k, days)
  n <- length(subject)
  d <- data.frame(subject, site = 1 + subject %% 6, rater = sample(8, n, replace = TRUE),
                  day = seq_len(n) - match(subject, subject), x = rnorm(n))
  d$y <- 50 + 2 * d$day + d$x + effect(subject, sds[1]) + effect(subject, sds[2]) * d$day +
    effect(d$site, sds[3]) + effect(d$rater, sds[4]) * (1 + d$x / 2) + effect(subject, sds[5]) * d$x +
    rnorm(n, 0, 2)
  store(paste0("mixed_", name), c(list(peer = version("lme4"), data = paste0("mixed_", name, ".csv"),
                                       formula = formula), lmer_fits(formula, keep(name, d))))
}
cohort("intercepts", 12, c(3, 0, 0, 0, 0), "y ~ day + (1 | subject)", 1:6)
cohort("slopes", 18, c(4, 1.2, 0, 0, 0), "y ~ day + x + (day | subject)")
cohort("uncorrelated", 16, c(3, 1, 0, 0, 0), "y ~ day + (day || subject)")
cohort("three_effects", 24, c(4, 1.5, 0, 0, 2), "y ~ day + x + (day + x | subject)", 5:8)
cohort("nested", 24, c(3, 1, 4, 0, 0), "y ~ day + (1 | site) + (day | site:subject)")
cohort("crossed", 20, c(3, 0, 0, 3, 0), "y ~ day + x + (1 | subject) + (x | rater)")
cohort("singular", 8, c(2, 0, 0, 0, 0), "y ~ day + (day | subject)")

d <- read("mixed_three_levels")
long <- read("mixed_slopes")
three <- rma.mv(yi ~ x, vi, random = ~ 1 | study / row, data = d)
several <- read("mixed_outcomes")
V <- vcalc(vi, study, obs = row, rho = 0.4, data = several)
fit <- lmer(y ~ day + (day | subject), long)
new <- data.frame(day = c(2, 9), subject = c(3, 99))
tests <- function(res) coef(summary(res))[c("estimate", "se", "pval", "ci.lb", "ci.ub")]
fixed <- function(fit) coef(summary(fit))[, 1:2]
store("page_multilevel", c(list(peer = paste(version("metafor"), version("lme4")),
                                data = "mixed_three_levels.csv"), rows(list(
  "rma.mv(yi ~ x, vi, random = ~ 1 | study / row, data = d)" = tests,
  "three$sigma2" = identity,
  "ranef(three)$study" = identity,
  'weights(update(three, yi ~ 1), type = "rowsum")' = identity,
  "vcalc(vi, study, obs = row, rho = 0.4, data = several)" = unclass,
  'rma.mv(yi ~ 0 + outcome, V, random = ~ outcome | study, struct = "UN", data = several)' = tests,
  "lmer(y ~ day + (day | subject), long)" = fixed,
  "VarCorr(fit)$subject" = function(matrix) matrix[, ],
  "sigma(fit)^2" = identity,
  "ranef(fit)$subject$day" = identity,
  "coef(fit)$subject" = identity,
  "fitted(fit)" = identity,
  "predict(fit, new, allow.new.levels = TRUE)" = identity,
  "anova(fit, lmer(y ~ day + (1 | subject), long))" = function(table) table[2, c(6, 8, 7)]
), environment())))

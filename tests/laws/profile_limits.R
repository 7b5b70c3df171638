# Profile-likelihood limits of variances by metafor and lme4, on the seeded data in ../data/peers.
# Run here: Rscript profile_limits.R. It writes profile_limits.csv.
suppressMessages({library(metafor); library(lme4)})
read <- function(name) read.csv(paste0("../data/peers/", name, ".csv"))
rows <- function(package, name, method, effects, limits) {
  data.frame(peer = paste(package, packageVersion(package)), data = name, method,
             group = sub(" .*", "", effects), term = sub(".* ", "", effects),
             lower = signif(limits[, 1], 8), upper = signif(limits[, 2], 8))
}

review <- function(name, method, fixed, random, effects, rho = 0, ...) {
  d <- read(name)
  V <- vcalc(vi, study, obs = row, rho = rho, data = d)
  fit <- do.call(rma.mv, c(list(fixed, V, random = random, data = d, method = toupper(method)), ...))
  limits <- sapply(seq_along(effects), function(i) {
    which <- setNames(list(i), if (fit$withG) "tau2" else "sigma2")
    do.call(confint, c(list(fit, control = list(tol = 1e-9)), which))$random[1, 2:3]
  })
  rows("metafor", name, method, effects, t(limits))
}

# lme4 profiles the ML fit, and interpolates between steps, so these are short.
mixed <- function(name, fit, which, effects) {
  curve <- profile(fit, which = which, signames = FALSE, delta = 0.1, alphamax = 0.02)
  rows("lme4", name, "ml", effects, confint(curve)^2)
}
cohort <- function(name, formula, ...) {
  mixed(name, do.call(lmer, list(formula, read(name), REML = FALSE, control = lmerControl("bobyqa"))), ...)
}

three <- c("study Intercept", "tau2 Intercept")
write.csv(rbind(
  review("mixed_three_levels", "ml", yi ~ x, ~ 1 | study / row, three),
  review("mixed_three_levels", "reml", yi ~ x, ~ 1 | study / row, three),
  review("mixed_four_levels", "reml", yi ~ x, ~ 1 | study / sample / row,
         append(three, "study:sample Intercept", 1)),
  review("mixed_correlated_errors", "reml", yi ~ x, ~ 1 | study / row, three, rho = 0.6),
  review("mixed_outcomes", "reml", yi ~ 0 + outcome + x, ~ outcome | study,
         paste0("study outcome[", c("a", "b", "c"), "]"), rho = 0.4, struct = "UN"),
  cohort("mixed_intercepts", y ~ day + (1 | subject), 1, "subject Intercept"),
  cohort("mixed_slopes", y ~ day + x + (day | subject), c("sd_(Intercept)|subject", "sd_day|subject"),
         c("subject Intercept", "subject day")),
  cohort("mixed_uncorrelated", y ~ day + (day || subject), 1:2, c("subject Intercept", "subject day")),
  mixed("counts_herds", glmer(cbind(y, n - y) ~ x + z + (1 | g), read("counts_herds"), binomial, nAGQ = 25),
        1, "g Intercept"),
  mixed("counts_visits", glmer(y ~ x + z + offset(log(n)) + (1 | g), read("counts_visits"), poisson, nAGQ = 25),
        1, "g Intercept")
), "profile_limits.csv", row.names = FALSE, quote = FALSE)

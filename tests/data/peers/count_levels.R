# Simulated counts with several groupings, and glmmTMB's fits. Rows and counts are many enough for
# Laplace's approximation.
source("common.R")
library(glmmTMB)
set.seed(24)
d <- expand.grid(t = 1:8, g = 1:32)
d$site <- (d$g - 1) %/% 4
d$rater <- sample(12, nrow(d), replace = TRUE)
d$row <- seq_len(nrow(d))
d$x <- round(rnorm(nrow(d)), 2)
d$z <- round(rnorm(32), 2)[d$g]
d$n <- sample(20:40, nrow(d), replace = TRUE)
eta <- with(d, -0.8 + (0.4 + rnorm(32, 0, 0.25)[g]) * x + 0.3 * z + rnorm(32, 0, 0.5)[g] +
  rnorm(8, 0, 0.5)[site + 1] + rnorm(12, 0, 0.3)[rater])
series <- c(replicate(32, arima.sim(list(ar = 0.6), 8, sd = 0.3)))
d$events <- rbinom(nrow(d), d$n, plogis(eta))
d$count <- rpois(nrow(d), d$n * exp(eta + series))
d$amount <- signif(rgamma(nrow(d), 5, 5 / exp(eta)), 4)
write.csv(d, "count_levels.csv", row.names = FALSE)

fit <- function(formula, family, ...) {
  res <- glmmTMB(formula, d, family, ...)
  table <- summary(res)$coefficients$cond
  variances <- unlist(lapply(VarCorr(res)$cond, function(v) unique(round(diag(v), 10))))
  list(params = table[, 1], bse = table[, 2], llf = c(logLik(res)), aic = AIC(res),
       variances = sort(unname(variances)), sigma = sigma(res))
}
pairs <- cbind(events, n - events) ~ x + z
counts <- count ~ x + z + offset(log(n))
store("count_levels", list(
  peer = version("glmmTMB"), data = "count_levels.csv",
  nested = fit(update(pairs, ~ . + (1 | site / g)), binomial),
  probit = fit(update(pairs, ~ . + (1 | g) + (1 | rater)), binomial("probit")),
  slopes = fit(update(pairs, ~ . + (x | g) + (1 | site) + (1 | rater)), binomial),
  reml = fit(update(pairs, ~ . + (1 | site / g)), binomial, REML = TRUE),
  rows = fit(update(counts, ~ . + (1 | g) + (1 | rater) + (1 | row)), poisson),
  series = fit(update(counts, ~ . + (1 | g) + ar1(0 + factor(t) | g)), poisson),
  negative = fit(update(counts, ~ . + (1 | site / g)), nbinom2),
  gamma = fit(amount ~ x + z + (1 | g) + (1 | rater), Gamma("log"))
))

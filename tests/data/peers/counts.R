# Seeded counts, with what lme4's glmer and metafor's rma.glmm make of them.
suppressMessages({ library(lme4); library(metafor) })
source("common.R")
set.seed(15)
keep <- function(name, frame) write.csv(frame, paste0("counts_", name, ".csv"), row.names = FALSE)

units <- function(k, sizes, level, sd, poisson = FALSE) {
  d <- data.frame(g = seq_len(k), x = round(rnorm(k), 2), n = sample(sizes, k, TRUE))
  eta <- level + 0.4 * d$x + rnorm(k, 0, sd)
  transform(d, y = if (poisson) rpois(k, n * exp(eta)) else rbinom(k, n, plogis(eta)))
}
grouped <- function(k, m, sizes, level, sd, inverse = plogis, slopes = c(0, 0)) {
  g <- rep(seq_len(k), sample(m, k, TRUE))
  d <- data.frame(g = g, x = round(rnorm(length(g)), 2), w = round(rnorm(length(g)), 2),
                  z = round(rnorm(k), 2)[g], n = sizes[sample(length(sizes), length(g), TRUE)],
                  o = round(runif(length(g), -0.5, 0.5), 2))
  own <- rnorm(k, 0, sd)
  eta <- with(d, level + own[g] + (0.5 + slopes[1] * (rnorm(k) + own))[g] * x - 0.3 * z +
                 rnorm(k, 0, slopes[2])[g] * w)
  transform(d, y = if (identical(inverse, exp)) rpois(length(g), n * exp(eta))
                   else rbinom(length(g), n, inverse(eta)))
}
keep("rare", units(18, 20:200, -4, 1))
keep("common", units(12, 30:400, -0.5, 0.6))
keep("large", units(10, 500:5000, -2, 0.3))
keep("areas", units(56, 1:60, -0.5, 0.7, poisson = TRUE))
keep("sparse", units(40, 1:8, -2, 1, poisson = TRUE))
keep("patients", grouped(25, 5:25, 1, -1, 0.9))
keep("pairs", grouped(120, c(2, 2), 1, 0, 1.5))
keep("herds", grouped(15, 2:5, 5:25, -1.5, 0.7))
keep("visits", grouped(20, 2:6, 1:5, 0, 0.6, exp))
keep("growth", grouped(20, 5:8, 2:6, 0, 0.6, exp, c(0.35, 0)))
keep("centres", grouped(25, 6:9, 10:30, -0.5, 0.7, plogis, c(0.4, 0.5)))

# glmer's inner iteration can fail at a tight tolerance, so this takes the tightest that works.
tightest <- function(fit) {
  for (tolerance in 10^(-12:-7)) {
    res <- try(fit(list(tolPwrss = tolerance, optCtrl = list(rhoend = 1e-10))), silent = TRUE)
    if (!inherits(res, "try-error")) return(res)
  }
  stop(res)
}
mixed <- function(name, terms, family, link) {
  d <- read(paste0("counts_", name))
  left <- if (family == "poisson") "y ~ offset(log(n)) +" else "cbind(y, n - y) ~"
  formula <- as.formula(paste(left, terms, "+ (1 | g)"))
  res <- tightest(function(control) glmer(formula, d, get(family)(link), nAGQ = 25,
    control = do.call(glmerControl, c(control, optimizer = "bobyqa"))))
  # With nAGQ > 1, logLik() leaves out the saturated model's log-likelihood.
  list(data = paste0("counts_", name, ".csv"), terms = terms, family = family, link = link,
       params = I(unname(fixef(res))), bse = I(unname(sqrt(diag(as.matrix(vcov(res)))))),
       tau2 = VarCorr(res)$g[1], deviance = -2 * as.numeric(logLik(res)))
}
store("counts_glmer", list(peer = version("lme4"), fits = list(
  mixed("rare", "1", "binomial", "logit"), mixed("rare", "x", "binomial", "cloglog"),
  mixed("common", "x", "binomial", "logit"), mixed("large", "x", "binomial", "logit"),
  mixed("areas", "x", "poisson", "log"), mixed("sparse", "x", "poisson", "log"),
  mixed("patients", "x + z", "binomial", "logit"), mixed("patients", "x + z", "binomial", "probit"),
  mixed("pairs", "x", "binomial", "logit"), mixed("herds", "x + z", "binomial", "logit"),
  mixed("herds", "x + offset(o)", "binomial", "cloglog"), mixed("visits", "x + z", "poisson", "log")
)))

review <- function(name, terms, family) {
  d <- read(paste0("counts_", name))
  sizes <- if (family == "poisson") list("IRLN", ti = d$n) else list("PLO", ni = d$n)
  res <- tightest(function(control) do.call(rma.glmm, c(
    list(measure = sizes[[1]], xi = d$y, data = d, nAGQ = 25, mods = as.formula(paste("~", terms)),
         control = list(glmerCtrl = control["tolPwrss"], optimizer = "bobyqa")), sizes[-1])))
  list(data = paste0("counts_", name, ".csv"), terms = terms, family = family,
       params = I(as.numeric(res$b)), bse = I(res$se), tau2 = res$tau2)
}
store("counts_metafor", list(peer = version("metafor"), fits = list(
  review("rare", "1", "binomial"), review("rare", "x", "binomial"), review("common", "x", "binomial"),
  review("large", "1", "binomial"), review("areas", "x", "poisson"), review("sparse", "1", "poisson")
)))

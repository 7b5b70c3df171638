# Simulated series, and the fits of glmmTMB, rma.mv, rma and lmer to them. Run in this folder.
suppressMessages({library(glmmTMB); library(metafor); library(lme4)})
source("common.R")
set.seed(25)
d <- expand.grid(t = 1:8, g = 1:20)
series <- as.vector(replicate(20, arima.sim(list(ar = 0.6), 8)))
d <- transform(d, x = rnorm(160), z = runif(160), w = runif(160, 10, 60), v = runif(160, 0.05, 0.3))
d$time <- d$t + runif(160, 0, 0.9)
d$y <- 1 + 0.5 * d$x + rnorm(20)[d$g] + series + rnorm(160, 0, 0.5 * exp(d$z))
write.csv(round(d[runif(160) > 0.1, ], 4), "structures.csv", row.names = FALSE)
d <- transform(read("structures"), g = factor(g), step = factor(t), id = seq_along(t))

tight <- glmmTMBControl(optCtrl = list(rel.tol = 1e-12))
of_tmb <- function(fit, ...) list(params = fixef(fit)$cond, llf = as.numeric(logLik(fit)), ...)
of_meta <- function(fit, ...) list(params = as.numeric(fit$beta), bse = fit$se, llf = as.numeric(logLik(fit)), ...)
bfgs <- list(optimizer = "optim", optmethod = "BFGS", reltol = 1e-15, maxit = 5000)
V <- vcalc(v, cluster = g, time1 = time, phi = 0.3, data = d)

fits <- lapply(c(ml = "ML", reml = "REML"), function(method) {
  reml <- method == "REML"
  ar <- glmmTMB(y ~ x + (1 | g) + ar1(0 + step | g), d, REML = reml, control = tight)
  parts <- VarCorr(ar)$cond
  disp <- glmmTMB(y ~ x + (1 | g), d, dispformula = ~ z, REML = reml, control = tight)
  car <- rma.mv(y ~ x, v, random = ~ time | g, struct = "CAR", data = d, method = method, control = bfgs)
  both <- rma.mv(y ~ x, V, random = list(~ time | g, ~ 1 | id), struct = "CAR", data = d, method = method, control = bfgs)
  scale <- rma(y ~ x, v, scale = ~ z + x, data = d, method = method, control = bfgs)
  weighted <- lmer(y ~ x + (1 | g), d, weights = w, REML = reml, control = lmerControl("bobyqa", optCtrl = list(rhoend = 1e-10)))
  list(
    ar1 = of_tmb(ar, variances = c(parts[[1]][1, 1], parts[[2]][1, 1]), scale = sigma(ar)^2,
                 structure = attr(parts[[2]], "correlation")[1, 2]),
    # This release's dispersion model is of the log of the standard deviation.
    dispformula = of_tmb(disp, structure = 2 * fixef(disp)$disp[[2]]),
    car = of_meta(car, variances = car$tau2, structure = car$rho),
    car_with_covariance = of_meta(both, variances = c(both$tau2, both$sigma2), structure = both$rho),
    scale = of_meta(scale, structure = scale$alpha[-1], variances = exp(mean(log(scale$tau2))),
                    shrunken = blup(scale)$pred, std_err = blup(scale)$se),
    weights = list(params = fixef(weighted), bse = sqrt(diag(as.matrix(vcov(weighted)))),
                   llf = as.numeric(logLik(weighted)), variances = VarCorr(weighted)$g[1, 1],
                   scale = sigma(weighted)^2, deviations = ranef(weighted)$g[[1]])
  )
})
store("structures", c(list(peer = sapply(c("glmmTMB", "metafor", "lme4"), version), data = "structures.csv"), fits))

# metafor's output for a systematic review, on the data of this folder. Run here.
suppressMessages(library(metafor))
source("common.R")
fit <- function(formula, data, ...) {
  control <- list(threshold = 1e-12 * median(data$vi), tol = 1e-14, maxiter = 5000)
  do.call(rma, list(formula, data$vi, data = data, control = control, ...))
}
mean_of <- function(res) cbind(c(res$b), res$se, res$pval, res$ci.lb, res$ci.ub)

subgroups <- function(data, by) {
  own <- lapply(split(data, by), function(some) fit(yi ~ 1, some))
  between <- rma(sapply(own, coef), sei = sapply(own, `[[`, "se"), method = "EE")
  data$by <- factor(by)
  cells <- fit(yi ~ 0 + by, data)
  list(
    by = by, separate_test = c(between$QE, between$QEp),
    separate = plain(t(sapply(own, function(res) c(mean_of(res), res$tau2, res$I2, res$QE)))),
    shared = plain(cbind(mean_of(cells), cells$tau2)),
    shared_test = with(fit(yi ~ by, data), c(QM, QMp))
  )
}
filled <- function(res, ...) {
  found <- trimfill(res, ...)
  # trimfill drops the fit's precision, so the filled data are fitted again.
  again <- fit(yi ~ 1, data.frame(yi = found$yi, vi = found$vi), method = res$method)
  list(side = found$side, mean = c(mean_of(again)), tau2 = again$tau2, filled = I(found$yi[found$fill]))
}
selected <- function(formula, data, steps, alternative, method = "ML") {
  found <- selmodel(fit(formula, data, method = method), type = "stepfun", steps = steps,
                    alternative = alternative, control = list(reltol = 1e-15, maxit = 5000))
  list(
    formula = deparse(formula), steps = I(steps), alternative = sub(".", "-", alternative, fixed = TRUE),
    common = method == "EE", mean = plain(mean_of(found)), tau2 = found$tau2,
    weights = with(found, plain(cbind(delta, se.delta, ci.lb.delta, ci.ub.delta)[-1, , drop = FALSE])),
    test = c(found$LRT, found$LRTp), llf = as.numeric(logLik(found))
  )
}
review <- function(name, by, order, moderator, size, alternative) {
  data <- read(name)
  res <- fit(yi ~ 1, data)
  moderated <- reformulate(moderator, "yi")
  egger <- function(res, ...) with(regtest(res, ...), c(tail(fit$b, 1), zval, pval))
  common <- function(k) with(fit(yi ~ 1, data[seq_len(k), ], method = "EE"), c(b, se, QE, I2, H2))
  list(
    order = order, moderator = moderator, size = eval(size, data), shares = unname(weights(res)),
    i2 = unname(confint(res, control = list(tol = 1e-14, tau2.max = 1e5))$random[3, ]),
    common = t(sapply(c(1, 2, nrow(data)), common)), subgroups = subgroups(data, eval(by, data)),
    cumulative = with(cumul(res, order = data[[order]]), plain(cbind(
      estimate, se, pval, ci.lb, ci.ub, tau2, I2, Q
    ))),
    egger = rbind(egger(res), egger(fit(moderated, data)), egger(update(res, test = "knha")),
                  egger(res, predictor = "sqrtninv", ni = eval(size, data))),
    filled = list(
      L0 = filled(res), R0 = filled(res, estimator = "R0"), left = filled(res, side = "left"),
      right = filled(res, side = "right"), common = filled(fit(yi ~ 1, data, method = "EE"))
    ),
    selected = list(
      selected(yi ~ 1, data, 0.025, alternative), selected(moderated, data, 0.05, "two.sided"),
      selected(yi ~ 1, data, c(0.025, 0.2), alternative), selected(yi ~ 1, data, 0.025, alternative, "EE")
    )
  )
}
store("review", list(peer = version("metafor"), data = "trials.csv", cases = list(
  trials = review("trials", quote(findInterval(rank(latitude, ties.method = "first"), c(2, 4, 9))),
                  "year", "latitude", quote(n1i + n2i), "less"),
  correlations = review("correlations", quote(controls), "ni", "controls", quote(ni), "greater"),
  weeks = review("weeks", quote(weeks > 5), "weeks", "weeks", quote(10 + weeks^2), "greater"),
  clustered = review("clustered", quote(arm), "study", "x", quote(round(20 * x)), "greater")
)))

# The rows of docs/from-r.md.
d <- read("clustered")
alone <- rma(yi ~ 1, vi, data = d)
store("page_review", c(list(peer = version("metafor"), data = "clustered.csv"), rows(list(
  'update(alone, method = "EE")' = mean_of,
  "weights(alone)" = identity,
  "confint(alone)$random[3, ]" = identity,
  "rma(yi ~ 0 + arm, vi, data = d)" = mean_of,
  'rma(yi, vi, data = d, subset = arm == "low")' = mean_of,
  "cumul(alone, order = x)" = function(table) with(table, cbind(estimate, se, pval, ci.lb, ci.ub)),
  "regtest(alone)" = function(test) test$pval,
  'regtest(alone, predictor = "sqrtninv", ni = d$x)' = function(test) test$pval,
  "trimfill(alone)" = mean_of,
  'selmodel(alone, type = "stepfun", steps = 0.025)' = mean_of
), environment())))

# metafor's output on the data of this folder. Run here: Rscript metafor.R
# It needs metafor 4.8, BiasedUrn, numDeriv, lme4, nlme and jsonlite.
suppressMessages({
  library(metafor)
  library(nlme)
})
source("common.R")
TIGHT <- list(threshold = 1e-13, tol = 1e-14, maxiter = 5000, tau2.max = 1e5)
fit <- function(formula, data, ...) {
  control <- modifyList(TIGHT, list(threshold = 1e-12 * median(data$vi)))
  do.call(rma, list(formula, data$vi, data = data, control = control, ...))
}
interval <- function(res, ...) {
  limits <- confint(res, control = list(tol = 1e-14, maxiter = 5000, tau2.max = 1e5), ...)
  unname(limits$random["tau^2", c("ci.lb", "ci.ub")])
}

meta <- function(formula, data, method) {
  res <- fit(formula, data, method = method)
  hartung <- fit(formula, data, method = method, test = "knha")
  at_rows <- function(res) lapply(predict(res)[, c("pred", "se", "ci.lb", "ci.ub", "pi.lb", "pi.ub")] |>
    as.data.frame(), rep_len, nrow(data))
  without <- lapply(seq_len(nrow(data)), function(i) fit(formula, data[-i, ], method = method))
  each <- function(field) do.call(rbind, lapply(without, function(res) as.numeric(res[[field]])))
  influence <- influence(res)
  shrunk <- blup(res)
  values <- list(
    tau2 = res$tau2, tau2_se = res$se.tau2, params = I(as.numeric(res$b)), bse = I(res$se),
    pvalues = I(res$pval), cov_params = plain(res$vb), llf = as.numeric(logLik(res)),
    aic = AIC(res), bic = BIC(res),
    knapp_hartung = list(
      df = hartung$ddf, bse = I(hartung$se), pvalues = I(hartung$pval),
      ci_lower = I(hartung$ci.lb), ci_upper = I(hartung$ci.ub), F = hartung$QM,
      F_pvalue = hartung$QMp,
      predict = setNames(at_rows(hartung)[5:6], c("pi_lower", "pi_upper")),
      blup = with(blup(hartung), list(mean = pred, se = se, lower = pi.lb, upper = pi.ub))
    ),
    Q = res$QE, Q_df = res$k - res$p, Q_pvalue = res$QEp, I2 = res$I2, H2 = res$H2,
    R2 = if (is.null(res$R2)) NA else res$R2, QM = res$QM, QM_pvalue = res$QMp,
    tau2_ci_qprofile = interval(res),
    blup = with(shrunk, list(mean = pred, se = se, lower = pi.lb, upper = pi.ub)),
    predict = setNames(at_rows(res), c("mean", "se", "ci_lower", "ci_upper", "pi_lower", "pi_upper")),
    leave_one_out = list(tau2 = c(each("tau2")), Q = c(each("QE")), params = each("b"), bse = each("se")),
    influence = with(influence$inf, list(
      rstandard = rstandard(res)$z, rstudent = rstudent, dffits = dffits, cooks_d = cook.d,
      cov_ratio = cov.r, hat = hat, weight_percent = weight,
      dfbetas = plain(as.data.frame(influence$dfbs))
    ))
  )
  if (method %in% c("ML", "REML")) values$tau2_ci_profile <- interval(res, type = "PL")
  values
}

models <- list(
  trials_mean = yi ~ 1, trials_latitude_year = yi ~ latitude + year, even_mean = yi ~ 1,
  even_size = yi ~ n1i, stays_mean = yi ~ 1, correlations_controls = yi ~ controls,
  grades_grade = yi ~ grade, weeks_weeks = yi ~ weeks
)
for (name in names(models)) {
  file <- sub("_.*", "", name)
  methods <- c(ML = "ML", REML = "REML", DL = "DL", PM = "PM")
  columns <- colnames(model.matrix(models[[name]], read(file)))
  columns <- sub("^(controls|grade)(.+)", "\\1[T.\\2]", sub("[(](.*)[)]", "\\1", columns))
  store(paste0("meta_", name), c(
    list(param_names = I(columns)),
    list(peer = version("metafor"), data = paste0(file, ".csv"), formula = deparse(models[[name]])),
    lapply(methods, function(method) meta(models[[name]], read(file), method))
  ))
}

for (name in c("trials", "sparse")) {
  exact <- function(method) {
    res <- suppressWarnings(rma.glmm(
      measure = "OR", ai = tpos, bi = tneg, ci = cpos, di = cneg, data = read(name),
      model = "CM.EL", method = method, control = list(optCtrl = list(reltol = 1e-14))
    ))
    values <- list(k = res$k, tau2 = res$tau2, params = I(as.numeric(res$b)), bse = I(res$se),
                   pvalues = I(res$pval), llf = as.numeric(logLik(res)))
    if (method == "ML") c(values, tau2_se = res$se.tau2) else values
  }
  store(paste0("glmm_", name), list(
    peer = version("metafor"), data = paste0(name, ".csv"), EE = exact("EE"), ML = exact("ML")
  ))
}

# The Fay-Herriot model. Its fit is metafor's. The mean squared errors are from the formulas of
# Datta and Lahiri (2000) and of Datta, Rao and Smith (2005), written out with full matrices.
fay_herriot <- function(formula, data, method) {
  res <- fit(formula, data, method = if (method == "FH") "PM" else method)
  k <- res$k
  W <- diag(1 / (data$vi + res$tau2))
  shrinkage <- data$vi * diag(W)
  g1 <- res$tau2 * shrinkage
  g2 <- shrinkage^2 * diag(res$X %*% res$vb %*% t(res$X))
  variance <- if (method == "FH") 2 * k / sum(W)^2 else 2 / sum(W^2)
  g3 <- shrinkage^2 * diag(W) * variance
  bias <- switch(method,
    REML = 0,
    ML = -sum(diag(res$vb %*% t(res$X) %*% W %*% W %*% res$X)) / sum(W^2),
    FH = 2 * (k * sum(W^2) - sum(W)^2) / sum(W)^3
  )
  llf <- sum(dnorm(data$yi, fitted(res), sqrt(data$vi + res$tau2), log = TRUE))
  list(tau2 = res$tau2, params = as.numeric(res$b), bse = res$se, pvalues = res$pval, llf = llf,
       aic = 2 * (res$p + 1) - 2 * llf, bic = log(k) * (res$p + 1) - 2 * llf,
       eblup = blup(res)$pred, mse = unname(g1 + g2 + 2 * g3 - bias * shrinkage^2))
}
store("fay_herriot_grades", c(
  list(peer = version("metafor"), data = "grades.csv", formula = "yi ~ grade"),
  lapply(c(ML = "ML", REML = "REML", FH = "FH"), fay_herriot, formula = yi ~ grade,
         data = read("grades"))
))

# The rows of docs/from-r.md, at metafor's own precision.
d <- read("clustered")
trials <- read("trials")
stays <- read("stays")
res <- rma(yi ~ x + arm, vi, data = d)
cells <- rma(yi ~ 0 + arm, vi, data = d)
full <- rma(yi ~ x + arm, vi, data = d, method = "ML")
reduced <- rma(yi ~ x, vi, data = d, method = "ML")
alone <- rma(yi ~ 1, vi, data = d)
X <- rbind(c(0, 1, 0, 0), c(0, 0, 1, -1))
new <- rbind(c(2, 0, 0), c(4.5, 0, 1))
coefficients <- function(res) cbind(res$b, res$se, res$pval, res$ci.lb, res$ci.ub)
test <- function(result) c(result$QM, result$QMp)
effects <- function(table) cbind(table$yi, sqrt(table$vi))
pdf(NULL)
store("page_metafor", c(list(peer = version("metafor"), data = "clustered.csv"), rows(list(
  "rma(yi ~ x + arm, vi, data = d)" = coefficients,
  'update(res, method = "ML")' = coefficients,
  'update(res, method = "DL")' = coefficients,
  'update(res, method = "PM")' = coefficients,
  'update(res, test = "knha")' = coefficients,
  "coef(summary(res))" = function(table) table[c("estimate", "se", "pval", "ci.lb", "ci.ub")],
  'res[c("tau2", "se.tau2", "QE", "I2", "H2", "R2")]' = unlist,
  "res$QM" = identity,
  "cells$QM" = identity,
  'anova(res, btt = "arm")' = test,
  "anova(res, X = X)" = test,
  "anova(full, reduced)" = function(result) c(result$LRT, result$pval),
  "confint(res)" = function(limits) limits$random[1, 2:3],
  'confint(res, type = "PL")' = function(limits) limits$random[1, 2:3],
  "blup(res, transf = exp)" = function(table) with(table, cbind(pred, pi.lb, pi.ub)),
  "predict(res, newmods = new)" = function(table) {
    with(table, cbind(pred, se, ci.lb, ci.ub, pi.lb, pi.ub))
  },
  "influence(res)" = function(found) with(found$inf, cbind(cook.d, hat, rstudent, dffits, cov.r)),
  "leave1out(alone)" = function(table) with(table, cbind(estimate, se, tau2, Q)),
  'escalc("OR", ai = tpos, bi = tneg, ci = cpos, di = cneg, data = trials)' = effects,
  'escalc("SMD", m1i = m1i, sd1i = sd1i, n1i = n1i, m2i = m2i, sd2i = sd2i, n2i = n2i, data = stays)' = effects,
  "forest(res)" = function(drawn) with(summary(escalc(yi = yi, vi = vi, data = d)), cbind(ci.lb, ci.ub)),
  "funnel(res)" = function(drawn) drawn$x,
  'regplot(res, "x")' = function(drawn) cbind(drawn$xi, drawn$yi),
  "profile(res, progbar = FALSE)" = function(drawn) cbind(drawn$tau2, drawn$ll),
  "qqnorm(res, envelope = FALSE)" = function(drawn) sort(drawn$y)
), environment())))

# Base R's reading of formulas, and nlme's fits.
d$rank <- ordered(d$arm)
design <- function(terms) plain(model.matrix(as.formula(paste("~", terms)), d))
terms <- c("factor(study %% 3)", "I(x^2) + log(x)", "(x + vi)^2", "x + x^2", "I(flag + (x > 3))",
           "I(x > 2 & vi < 1)", "arm + x %in% arm", "flag", "0 + flag", "rank", "poly(x, 2)",
           "splines::bs(x, df = 4)", "splines::ns(x, df = 3)")
store("page_formulas", c(list(peer = R.version.string, data = "clustered.csv"),
                         sapply(terms, function(term) signif(design(term), 9), simplify = FALSE)))
d <- read("balanced")
fixed <- function(fit) coef(summary(fit))[, 1:2]
store("page_nlme", c(list(peer = version("nlme"), data = "balanced.csv"), rows(list(
  "gls(y ~ x, d, weights = varIdent(form = ~ 1 | g))" = fixed,
  "lme(y ~ x, d, random = ~ 1 | g, weights = varIdent(form = ~ 1 | g))" = fixed
), environment())))

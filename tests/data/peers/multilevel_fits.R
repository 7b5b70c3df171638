# The ML and REML fits of rma.mv and lmer, run to convergence, as plain lists.
# `effects` has, for each random effect in the formula's order, the groups' BLUPs and their errors.
methods <- c(ml = "ML", reml = "REML")

metafor_fits <- function(formula, V, random, d, struct = "CS", R = NULL) lapply(methods, function(method) {
  control <- list(optimizer = "optim", optmethod = "BFGS", reltol = 1e-15, maxit = 5000)
  arguments <- list(formula, V, random = random, data = d, method = method, control = control)
  fit <- do.call(rma.mv, c(arguments, if (struct != "CS") list(struct = struct), if (!is.null(R)) list(R = R)))
  outer <- if (fit$withG) diag(fit$G)
  found <- list(params = coef(fit), bse = fit$se, llf = as.numeric(logLik(fit)), q = fit$QE,
                variances = I(unname(c(outer, if (fit$withS) fit$sigma2))))
  if (fit$withG) found$covariance <- plain(fit$G)
  if (struct != "GEN") found$effects <- lapply(unname(ranef(fit)), function(table) {
    list(labels = rownames(table), estimate = table[[1]], std_err = table$se)
  })
  found
})

lmer_fits <- function(formula, d) lapply(methods, function(method) {
  control <- lmerControl("bobyqa", optCtrl = list(rhoend = 1e-10), check.conv.singular = "ignore")
  fit <- lmer(as.formula(formula), d, REML = method == "REML", control = control)
  parts <- as.data.frame(VarCorr(fit))
  parts <- parts[is.na(parts$var2) & parts$grp != "Residual", ]
  effects <- as.data.frame(ranef(fit))
  effects <- Map(function(group, term, variance) {
    own <- effects[effects$grpvar == group & effects$term == term, ]
    list(group = group, term = gsub("^\\((.*)\\)$", "\\1", term), variance = variance,
         labels = as.character(own$grp), estimate = own$condval, std_err = own$condsd)
  }, sub("\\.[0-9]+$", "", parts$grp), parts$var1, parts$vcov)
  list(params = fixef(fit), bse = sqrt(diag(as.matrix(vcov(fit)))), llf = as.numeric(logLik(fit)),
       scale = sigma(fit)^2, effects = unname(effects))
})

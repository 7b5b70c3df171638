# metafor on the bundled coffee data, with pseudo-counts from glm() and the spline from ns();
# and vcalc's covariance for repeated time points.
suppressMessages(library(metafor))
all <- read.csv("../../../datasets/coffee.csv")
all$fitted <- fitted(glm(cases ~ study + offset(log(years) + log_ratio), poisson, all))
all$reference <- ave(all$cups, all$study, FUN = function(x) x[1])
V <- bldiag(lapply(split(all, all$study), function(s) {
  r <- cov2cor(diag(1 / s$fitted[-1]) + 1 / s$fitted[1])
  r * outer(s$se[-1], s$se[-1])
}))
knots <- quantile(all$cups, c(0.1, 0.5, 0.9))
basis <- function(x) splines::ns(x, knots = knots[2], Boundary.knots = knots[-2])
rows <- all[all$se > 0, ]
rows[c("a", "b")] <- basis(rows$cups) - basis(rows$reference)
doses <- c(0, 1, 3, 6, 10)
new <- unname(basis(doses) - basis(rep(2, 5)))[, ]
fits <- list(
  common = rma.mv(log_ratio, V, mods = ~ 0 + a + b, data = rows),
  random = rma.mv(log_ratio, V,
    mods = ~ 0 + a + b, random = ~ 0 + a + b | study, struct = "GEN", data = rows,
    control = list(rel.tol = 1e-10)
  )
)
curves <- lapply(names(fits), function(fit) {
  estimate <- drop(new %*% coef(fits[[fit]]))
  data.frame(fit, dose = doses, estimate, std_err = sqrt(diag(new %*% vcov(fits[[fit]]) %*% t(new))))
})
write.csv(do.call(rbind, curves), "doses_metafor.csv", row.names = FALSE)

visits <- data.frame(study = c(1, 2, 1, 1, 2, 3), week = c(0, 1, 2.5, 1, 7, 4), v = (1:6) / 10)
V <- vcalc(v, cluster = study, time1 = week, phi = 0.8, data = visits)
write.csv(cbind(visits, unclass(V)[, ]), "times_vcalc.csv", row.names = FALSE)

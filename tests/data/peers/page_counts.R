# The glmer and rma.glmm rows of docs/from-r.md, on the data of counts.R. Run here.
suppressMessages({ library(lme4); library(metafor) })
source("common.R")
herds <- read("counts_herds"); areas <- read("counts_areas"); rare <- read("counts_rare")
fit <- glmer(cbind(y, n - y) ~ x + z + (1 | g), herds, binomial, nAGQ = 25)
smaller <- update(fit, . ~ . - z)
pooled <- rma.glmm(measure = "PLO", xi = y, ni = n, data = rare, nAGQ = 25)
table <- function(res) coef(summary(res))[, 1:2]
store("page_counts", c(list(data = "counts_herds.csv", peer = version("lme4")), rows(list(
  "glmer(cbind(y, n - y) ~ x + z + (1 | g), herds, binomial, nAGQ = 25)" = table,
  "glmer(y ~ x + offset(log(n)) + (1 | g), areas, poisson, nAGQ = 25)" = table,
  "VarCorr(fit)$g[1]" = identity,
  "ranef(fit)$g" = identity,
  "coef(fit)$g" = identity,
  'predict(fit, herds, re.form = NA, type = "response")' = identity,
  "anova(fit, smaller)" = function(res) c(res$Chisq[2], res$`Pr(>Chisq)`[2], res$Df[2]),
  'rma.glmm(measure = "PLO", xi = y, ni = n, data = rare, nAGQ = 25)' = table,
  'rma.glmm(measure = "IRLN", xi = y, ti = n, mods = ~ x, data = areas, nAGQ = 25)' = table,
  "predict(pooled, transf = plogis)" = function(res) c(res$pred, res$ci.lb, res$ci.ub)
), environment())))

# limma's trend when some cells have no weight. Run here, with limma 3.54:
# Rscript limma_weights.R
library(limma)
source("common.R")

set.seed(6)
level <- runif(60, 4, 12)
y <- round(level + matrix(rnorm(360), 60) * 8 / level * sqrt(5 / rchisq(60, 5)), 2)
weights <- matrix(sample(1:3, 360, replace = TRUE), 60)
y[1:20, 1] <- weights[1:20, 1] <- 0
y[15:25, 5] <- NA
fit <- eBayes(lmFit(y, cbind(1, rep(0:1, each = 3)), weights = weights), trend = TRUE)
store("limma_weights", list(
  peer = version("limma"), y = y, weights = weights, mean = fit$Amean, prior_df = fit$df.prior,
  pvalue = fit$p.value[, 2]
))

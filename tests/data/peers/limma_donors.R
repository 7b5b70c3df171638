# limma's consensus correlation, and the fit that follows. Run here, with limma 3.54 and statmod:
# Rscript limma_donors.R
library(limma)
source("common.R")

set.seed(25)
donor <- rep(1:7, c(3, 2, 4, 1, 3, 2, 3))
samples <- data.frame(donor, arm = donor %% 2, visit = sequence(table(donor)))
design <- model.matrix(~ arm + visit, samples)
rho <- runif(60, 0, 0.9)
y <- sqrt(rho) * matrix(rnorm(420), 60)[, donor] + sqrt(1 - rho) * matrix(rnorm(1080), 60)
y <- round(8 + y * sqrt(5 / rchisq(60, 5)), 2)
gappy <- replace(y, sample(540, 40) * 2, NA)
weights <- matrix(sample(1:4, 1080, replace = TRUE), 60)
fitted <- function(y, weights = NULL) {
  consensus <- duplicateCorrelation(y, design, block = donor, weights = weights)$consensus
  fit <- eBayes(lmFit(y, design, block = donor, correlation = consensus, weights = weights))
  list(consensus = consensus, prior_df = fit$df.prior, params = plain(coef(fit)), t = plain(fit$t))
}
store("limma_donors", list(
  peer = version("limma"), samples = as.list(samples), y = y, gaps = is.na(gappy) + 0, weights = weights,
  fits = list(complete = fitted(y), gaps = fitted(gappy), weights = fitted(y, weights))
))

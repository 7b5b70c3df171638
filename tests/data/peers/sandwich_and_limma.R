# clubSandwich's and limma's output on the data of this folder. Run here, with limma 3.54:
# Rscript sandwich_and_limma.R
suppressMessages({
  library(clubSandwich)
  library(limma)
  library(metafor)
})
source("common.R")

d <- read("clustered")
res <- rma(yi ~ x + arm, vi, data = d, control = list(threshold = 1e-13))
contrasts <- rbind(c(1, 2, 0, 0), c(0, 0, 1, -1))
robustly <- function(cluster) {
  covariance <- vcovCR(res, cluster, type = "CR2")
  joint <- function(which) {
    with(Wald_test(res, constrain_zero(which), covariance, test = "HTZ"), c(Fstat, df_denom, p_val))
  }
  list(cov_params = plain(covariance), df = coef_test(res, covariance)$df_Satt,
       contrast_df = linear_contrast(res, covariance, contrasts)$df,
       moderators = joint(2:4), arm = joint(3:4))
}
store("sandwich", list(
  peer = version("clubSandwich"), data = "clustered.csv", contrasts = contrasts,
  study = robustly(d$study), rows = robustly(seq_len(nrow(d)))
))
store("page_sandwich", c(list(peer = version("clubSandwich"), data = "clustered.csv"), rows(list(
  "robust(res, study, clubSandwich = TRUE)" = function(res) {
    cbind(res$b, res$se, res$pval, res$ci.lb, res$ci.ub)
  }
), environment())))

for (name in c("balanced", "unbalanced", "alike")) {
  groups <- with(read(name), split(y, g))
  variances <- unname(sapply(groups, var))
  df <- unname(lengths(groups)) - 1
  squeezed <- squeezeVar(variances, df)
  store(paste0("variance_", name), list(
    peer = version("limma"), data = paste0(name, ".csv"), var = variances, df = df,
    df_prior = if (is.finite(squeezed$df.prior)) squeezed$df.prior else "inf",
    var_prior = squeezed$var.prior, var_post = rep_len(squeezed$var.post, length(df))
  ))
}

# clubSandwich's CR2 where one cluster alone determines a coefficient. Run here:
# Rscript sandwich_lone.R
suppressMessages({
  library(clubSandwich)
  library(metafor)
})
source("common.R")

d <- read("clustered")
d$same <- 0.1
d$first_study <- as.numeric(d$study == d$study[1])
d$first_row <- as.numeric(seq_len(nrow(d)) == 1)
terms <- c("C(study)" = "factor(study)", first_study = "first_study", first_row = "first_row")
found <- list(peer = version("clubSandwich"), data = "clustered.csv")
for (extra in names(terms)) for (variance in c("vi", "same")) {
  formula <- as.formula(paste("yi ~ x + I(x^2) +", terms[extra]))
  res <- rma(formula, d[[variance]], data = d, method = "EE")
  covariance <- vcovCR(res, d$study, type = "CR2")
  joint <- Wald_test(res, constrain_zero(2:3), covariance, test = "HTZ")
  found[[paste(extra, variance)]] <- list(
    cov_params = plain(covariance)[2:3, 2:3],
    df = coef_test(res, covariance, coefs = 2:3)$df_Satt,
    joint = with(joint, c(Fstat, df_denom, p_val))
  )
}
store("sandwich_lone", found)

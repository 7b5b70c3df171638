# The seeded data of this folder. Run here, first: Rscript make_data.R
suppressMessages(library(metafor))
set.seed(13)
keep <- function(data, name) write.csv(data, paste0(name, ".csv"), row.names = FALSE)

tables <- function(k, sizes, risk, effect) {
  n1i <- sample(sizes, k, TRUE)
  n2i <- sample(sizes, k, TRUE)
  tpos <- rbinom(k, n1i, plogis(qlogis(risk) + effect))
  cpos <- rbinom(k, n2i, risk)
  data.frame(tpos, tneg = n1i - tpos, cpos, cneg = n2i - cpos, n1i, n2i)
}
sizes <- function(measure, data) {
  escalc(measure, ai = tpos, bi = tneg, ci = cpos, di = cneg, data = data)
}

# Large trials with much heterogeneity, and a covariate far from zero.
latitude <- round(runif(13, 13, 55))
trials <- tables(13, c(120, 300, 1500, 9000), 0.05, -0.025 * latitude + rnorm(13, 0, 0.5))
keep(cbind(sizes("RR", trials), latitude, year = sample(1948:1980, 13)), "trials")

# Risk differences that vary less than chance would have them, so that tau2 is 0.
even <- data.frame(tpos = c(3, 4, 6, 7, 8, 12), n1i = c(40, 45, 105, 100, 110, 150),
                   cpos = c(2, 3, 4, 5, 5, 7), n2i = c(42, 44, 110, 103, 106, 146))
keep(sizes("RD", transform(even, tneg = n1i - tpos, cneg = n2i - cpos)), "even")

# Sparse tables: one has no events, and others have an empty cell.
sparse <- tables(14, 60:250, 0.03, rnorm(14, -1, 1.1))
sparse[5, ] <- c(0, 90, 0, 85, 90, 85)
keep(sparse, "sparse")

stays <- data.frame(n1i = sample(8:300, 9), n2i = sample(8:300, 9), m2i = round(runif(9, 20, 130)),
                    sd1i = round(runif(9, 4, 60)), sd2i = round(runif(9, 4, 60)))
stays$m1i <- stays$m2i + round(rnorm(9, -15, 25))
keep(escalc("MD", m1i = m1i, sd1i = sd1i, n1i = n1i, m2i = m2i, sd2i = sd2i, n2i = n2i,
            data = stays), "stays")

correlations <- data.frame(ni = sample(50:700, 16), controls = rep(c("none", "multiple"), 8))
correlations$ri <- round(tanh(rnorm(16, 0.15, sqrt(0.002 + 1 / correlations$ni))), 3)
keep(escalc("ZCOR", ri = ri, ni = ni, data = correlations), "correlations")

grades <- data.frame(grade = sample(rep(c("college", "elementary", "high", "middle"), 6)),
                     vi = round(runif(24, 0.01, 0.25), 3))
keep(transform(grades, yi = round(rnorm(24, 0.2, sqrt(0.08 + vi)), 3)), "grades")

weeks <- data.frame(weeks = rpois(19, 3)^2, vi = round(rlnorm(19, -3.3, 0.8), 4))
keep(transform(weeks, yi = round(rnorm(19, 0.3 - 0.01 * weeks, sqrt(0.04 + vi)), 3)), "weeks")

# Several estimates from each study, of very unequal precision; one study has 40.
study <- rep(1:14, c(1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 9, 12, 40))
k <- length(study)
clustered <- data.frame(study, x = round(runif(k, 1, 5), 2), vi = round(rlnorm(k, -1, 1.2), 4),
                        arm = sample(c("low", "mid", "top"), k, TRUE), flag = runif(k) < 0.4)
noise <- rnorm(14, 0, 0.3)[study] + rnorm(k, 0, sqrt(0.1 + clustered$vi))
keep(transform(clustered, yi = round(0.3 * x + noise, 3)), "clustered")

# Groups for the variance prior: equal df, unequal df, and variances that are alike.
replicates <- function(nobs, sd) {
  g <- rep(seq_along(nobs), nobs)
  x <- round(runif(length(g)), 2)
  data.frame(g = sprintf("g%02d", g), x, y = round(rnorm(length(g), 5 + x, sd[g]), 3))
}
keep(replicates(rep(10, 12), rlnorm(12, 0, 0.5)), "balanced")
keep(replicates(sample(2:18, 27, TRUE), rlnorm(27, 0, 0.5)), "unbalanced")
alike <- replicates(rep(3, 18), rep(1, 18))
alike$y <- round(ave(alike$y, alike$g, FUN = function(y) 5 + scale(y)) * runif(54, 0.95, 1.05), 3)
keep(alike, "alike")

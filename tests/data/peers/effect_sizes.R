# Three seeded reviews, and metafor's effect sizes for them. Run here: Rscript effect_sizes.R
# It needs metafor 4.8 and jsonlite.
suppressMessages(library(metafor))
source("common.R")
set.seed(17)

# Every kind of report for k studies whose arms have one of the given sizes.
review <- function(k, sizes, risk) {
  study <- function(i) {
    n1 <- sample(sizes, 1)
    n2 <- sample(sizes, 1)
    x <- rnorm(n1, 12 + rnorm(1), runif(1, 1, 3))
    y <- rnorm(n2, 10, runif(1, 1, 3))
    earlier <- 4 + 0.5 * x + rnorm(n1)
    preds <- sample(1:3, 1)
    fit <- summary(lm(x ~ cbind(earlier, matrix(rnorm(n1 * (preds - 1)), n1))))
    ratio <- rnorm(1, -0.3, 0.4)
    se <- runif(1, 0.1, 0.5)
    level <- sample(c(90, 95, 99), 1)
    reach <- qnorm(0.5 + level / 200) * se
    five <- quantile(x, names = FALSE)
    if (i %% 3 == 1) five[c(1, 5)] <- NA
    if (i %% 3 == 2) five[c(2, 4)] <- NA
    data.frame(
      n1, n2, a = rbinom(1, n1, plogis(qlogis(risk) + ratio)), c = rbinom(1, n2, risk),
      t1 = n1 * runif(1, 1, 2), t2 = n2 * runif(1, 1, 2), m1 = mean(x), sd1 = sd(x), m2 = mean(y),
      sd2 = sd(y), m0 = mean(earlier), sd0 = sd(earlier), r = cor(x, earlier), preds,
      t = coef(fit)[2, 3], r2 = fit$r.squared, cronbach = runif(1, 0.5, 0.95),
      items = sample(3:20, 1), min = five[1], q1 = five[2], median = five[3], q3 = five[4],
      max = five[5], ratio = exp(ratio), lower = exp(ratio - reach), upper = exp(ratio + reach),
      level, p = 2 * pnorm(-abs(ratio) / se)
    )
  }
  signif(do.call(rbind, lapply(seq_len(k), study)), 5)
}

measures <- function(d) {
  sizes <- function(names, ...) sapply(names, function(name) escalc(name, ...), simplify = FALSE)
  tables <- function(names, ...) sizes(names, ai = d$a, n1i = d$n1, ci = d$c, n2i = d$n2, ...)
  five <- with(d, conv.fivenum(min, q1, median, q3, max, n1, test = FALSE))
  found <- with(d, c(
    tables(c("OR", "RR"), drop00 = TRUE), tables(c("RD", "PBIT")), tables("PETO", add = 0),
    sizes("IRR", x1i = a, t1i = t1, x2i = c, t2i = t2, drop00 = TRUE),
    sizes("IRD", x1i = a, t1i = t1, x2i = c, t2i = t2),
    sizes(c("PLO", "PLN", "PR"), xi = a, ni = n1), sizes(c("IRLN", "IR"), xi = a, ti = t1),
    sizes(c("MD", "SMD", "ROM"), m1i = m1, sd1i = sd1, n1i = n1, m2i = m2, sd2i = sd2, n2i = n2),
    sizes(c("MN", "MNLN", "SMN"), mi = m1, sdi = sd1, ni = n1),
    sizes(c("MC", "ROMC", "SMCC"), m1i = m1, sd1i = sd1, m2i = m0, sd2i = sd0, ri = r, ni = n1),
    sizes("SMCR", m1i = m1, m2i = m0, sd1i = sd0, ri = r, ni = n1),
    sizes(c("ZCOR", "COR"), ri = r, ni = n1),
    sizes(c("ZPCOR", "PCOR", "SPCOR"), ti = t, ni = n1, mi = preds, r2i = r2),
    sizes(c("ABT", "AHW", "ARAW"), ai = cronbach, mi = items, ni = n1),
    list(
      limits = conv.wald(out = ratio, ci.lb = lower, ci.ub = upper, level = level, transf = log),
      pvalue = conv.wald(out = ratio, pval = p, transf = log),
      "MN from quantiles" = escalc("MN", mi = five$mean, sdi = five$sd, ni = n1),
      "SMD from quantiles" = escalc("SMD", m1i = five$mean, sd1i = five$sd, n1i = n1, m2i = m2,
                                    sd2i = sd2, n2i = n2)
    )
  ))
  lapply(found, function(table) list(yi = as.numeric(table$yi), vi = as.numeric(table$vi)))
}

pooled <- function(d) {
  mh <- function(measure) rma.mh(ai = a, n1i = n1, ci = c, n2i = n2, data = d, measure = measure)
  fits <- list("odds-ratio" = mh("OR"), "risk-ratio" = mh("RR"), "risk-difference" = mh("RD"),
               peto = rma.peto(ai = a, n1i = n1, ci = c, n2i = n2, data = d))
  lapply(fits, function(res) with(res, list(
    estimate = c(beta), std_err = se, lower = ci.lb, upper = ci.ub, pvalue = pval, tables = k,
    q = QE, q_pvalue = QEp, i2 = I2
  )))
}

reviews <- list(small = review(12, 7:16, 0.12), middling = review(9, 20:90, 0.3),
                large = review(6, 300:4000, 0.7))
for (name in names(reviews)) {
  file <- paste0("review_", name)
  write.csv(reviews[[name]], paste0(file, ".csv"), row.names = FALSE)
  d <- read(file)
  store(file, suppressWarnings(list(
    peer = version("metafor"), data = paste0(file, ".csv"), sizes = measures(d), pooled = pooled(d)
  )))
}

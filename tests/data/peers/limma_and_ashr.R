# Seeded features and effects, and limma's or ashr's output on them. Run here, once with an R that
# has limma 3.54 and once with one that has ashr: Rscript limma_and_ashr.R
source("common.R")
set.seed(16)
m <- 300
samples <- data.frame(arm = rep(c("a", "b", "c"), each = 3), age = round(rnorm(9, 50, 10)))
level <- rnorm(m, 7, 2)
variance <- 0.3 * exp(-(level - 7) / 3) * 8 / rchisq(m, 8) * ifelse(1:m %% 50 == 0, 30, 1)
change <- outer((1:m %% 10 == 0) * rnorm(m, 0, 2), samples$arm == "b")
Y <- round(level + change + sqrt(variance) * matrix(rnorm(9 * m), m), 3)
se <- round(runif(600, 0.5, 1.5), 3)
truth <- round((runif(600) < 0.2) * rnorm(600, 0, 3), 3)
tests <- data.frame(truth, se, estimate = round(rnorm(600, truth, se), 3))
write.csv(cbind(samples, t(Y)), "genes.csv", row.names = FALSE)
write.csv(tests, "experiments.csv", row.names = FALSE)

if (requireNamespace("limma", quietly = TRUE)) {
  library(limma)
  design <- model.matrix(~ arm + age, samples)
  cell <- outer(1:m, 1:9, function(gene, sample) gene + sample^2)
  gappy <- ifelse(cell %% 11 == 0, NA, Y)
  W <- 1 + cell %% 4
  fit <- lmFit(Y, design)
  v <- fit$sigma^2
  fifth <- function(values) as.matrix(values)[1:m %% 5 == 0, ]
  moderated <- function(fit) fifth(cbind(fit$t, fit$p.value, fit$df.total))
  store("page_genes", c(list(peer = version("limma"), data = "genes.csv"), rows(list(
    "eBayes(lmFit(Y, design))" = moderated,
    "eBayes(fit, trend = TRUE)" = moderated,
    "eBayes(fit, robust = TRUE)" = moderated,
    "eBayes(fit, trend = TRUE, robust = TRUE)" = moderated,
    "eBayes(lmFit(gappy, design, weights = W), trend = TRUE, robust = TRUE)" = moderated,
    "eBayes(contrasts.fit(fit, c(0, 1, -1, 0)))" = moderated,
    "topTable(eBayes(fit), \"armb\", sort.by = \"p\", confint = TRUE)" = function(top) {
      top[c("logFC", "t", "P.Value", "adj.P.Val", "CI.L", "CI.R", "AveExpr")]
    },
    "topTable(eBayes(fit), 2:3)" = function(top) top[c("F", "P.Value", "adj.P.Val", "AveExpr")],
    "squeezeVar(v, 5)$var.post" = fifth,
    'squeezeVar(v, 5)[c("df.prior", "var.prior")]' = unlist,
    "squeezeVar(v, 5, covariate = fit$Amean, robust = TRUE)$var.post" = fifth,
    'volcanoplot(eBayes(fit), "armb")' = function(...) fifth(-log10(eBayes(fit)$p.value[, 2])),
    "plotSA(eBayes(fit, trend = TRUE))" = function(...) fifth(sort(fit$sigma))
  ), environment())))
  unlink("Rplots.pdf")
}

if (requireNamespace("ashr", quietly = TRUE)) {
  library(ashr)
  a <- with(tests, ash(estimate, se))
  store("page_ashr", c(list(peer = version("ashr"), data = "experiments.csv"), rows(list(
    "with(tests, ash(estimate, se))" = get_pm,
    "with(tests, ash(estimate, se, mode = \"estimate\"))" = get_pm,
    "with(tests, ash(estimate, se, df = 6))" = get_pm,
    "get_pm(a)" = identity,
    "get_psd(a)" = identity,
    "get_lfsr(a)" = identity,
    "get_svalue(a)" = identity,
    "get_lfdr(a)" = identity,
    "get_qvalue(a)" = identity
  ), environment()) |> lapply(signif, 4)))
}

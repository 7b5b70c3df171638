# Subgroups, accumulation and Egger's test beyond one level. Run from this folder.
suppressMessages({library(metafor); library(lme4)})
source("common.R")

d <- read("mixed_three_levels")
d$third <- d$study %% 3
levels3 <- function(rows, mods = ~1) rma.mv(yi, vi, mods = mods, random = ~ 1 | study / row,
  data = rows, control = list(rel.tol = 1e-10))
mean_of <- function(fit) c(coef(fit), fit$se, fit$sigma2[2], fit$QE)
apart <- t(sapply(split(d, d$third), function(rows) mean_of(levels3(rows))))
shared <- function(by) {
  d$by <- factor(by)
  means <- levels3(d, ~ 0 + by)
  c(rbind(coef(means), means$se), levels3(d, ~by)$QMp)
}
egger <- levels3(d, ~ sqrt(vi))
review <- list(
  separate = plain(apart), pvalue = rma(apart[, 1], sei = apart[, 2], method = "EE")$QEp,
  shared = shared(d$third), within = shared(d$outcome),
  first_ten = unname(mean_of(levels3(d[d$study <= 10, ]))),
  egger = unname(c(coef(egger)[2], egger$zval[2], egger$pval[2]))
)

h <- read("counts_herds")
h$small <- ave(h$n, h$g, FUN = sum)^-0.5
herds <- function(rows, terms) coef(summary(glmer(
  reformulate(c(terms, "(1 | g)"), "cbind(y, n - y)"), rows, binomial, nAGQ = 25,
  control = glmerControl("bobyqa"))))
counts <- list(
  separate = plain(t(sapply(split(h, h$g %% 2), function(rows) herds(rows, "x")["x", 1:2]))),
  first_ten = unname(herds(h[h$g <= 10, ], "x")["x", 1:2]),
  egger = unname(herds(h, c("x", "small"))["small", c(1, 3, 4)])
)

# Battese, Harter and Fuller's estimates, at other covariates than the sample's.
areas <- data.frame(g = c(unique(h$g), 999))
areas$x <- sin(areas$g)
nested <- lmer(I(y / n) ~ x + (1 | g), h)
predicted <- predict(nested, areas, allow.new.levels = TRUE)

# A line for each number. Tables are written row by row.
found <- c(review = review, counts = counts, list(areas = cbind(areas, predicted)))
found <- lapply(found, function(values) as.numeric(t(values)))
writeLines(paste("#", version("metafor"), "and", version("lme4")), "review_refits.csv")
lines <- paste(rep(names(found), lengths(found)), unlist(found), sep = ",")
write(c("name,value", lines), "review_refits.csv", append = TRUE)

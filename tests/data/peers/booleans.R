# R's columns for seeded formulas with booleans in them.
set.seed(21)
d <- expand.grid(p = c(FALSE, TRUE), q = c(FALSE, TRUE), f = c("a", "b", "c"), copy = 1:2)
d$x <- round(rnorm(nrow(d)), 1)
d$copy <- NULL
write.csv(d, "booleans.csv", row.names = FALSE)

boolean <- function() sample(c("p", "q", "I(x > 0)"), 1, prob = c(3, 2, 1))
other <- function() sample(c("p", "q", "f", "x"), 1, prob = c(1, 1, 2, 3))
term <- function() {
  parts <- unique(sample(c(boolean(), other())))
  paste(parts, collapse = sample(c(":", ":", "*", "/", " + ", " %in% "), 1))
}
draw <- function() {
  paste(c(if (runif(1) < 0.3) "0", if (runif(1) < 0.4) other(), term()), collapse = " + ")
}
formulas <- unique(c("p", "0 + p", "p/x", "x:p", "x + x:p", "p*q*x", "p/q/x", replicate(70, draw())))
columns <- lapply(formulas, function(right) {
  design <- model.matrix(reformulate(right), d)
  data.frame(formula = right, column = colnames(design), t(design))
})
write.csv(do.call(rbind, columns), "booleans_columns.csv", row.names = FALSE)

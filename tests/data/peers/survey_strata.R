# Domain means of a simulated stratified survey. Run in this folder.
library(survey)
options(survey.lonely.psu = "adjust")
set.seed(25)
area <- rep(1:6, c(4, 7, 10, 12, 15, 12))
rows <- data.frame(area, home = seq_along(area) %/% 3, w = round(rlnorm(60, 3, 0.6), 1))
rows$within <- paste(area, seq_along(area) %% 2)
rows$region <- (area + 1) %/% 2
rows$across <- c(sample(1:3, 59, replace = TRUE), 4) # the last stratum has one row
rows$y <- round(rnorm(60, area / 3 + rows$across), 2)
for (strata in c("within", "region", "across")) {
  for (ids in c("1", "home")) {
    design <- svydesign(reformulate(ids), strata = reformulate(strata), weights = ~w, data = rows, nest = TRUE)
    rows[[paste("se", strata, ids, sep = "_")]] <- signif(SE(svyby(~y, ~area, design, svymean)), 10)[area]
  }
}
write.csv(rows, "survey_strata.csv", row.names = FALSE, quote = FALSE)
cat("survey", format(packageVersion("survey")), "\n")

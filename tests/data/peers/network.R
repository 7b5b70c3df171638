# netmeta 3.2-0 on the bundled painkillers, and on simulated means with up to five arms.
suppressMessages(library(netmeta))
set.seed(1)
sizes <- sample(c(2, 2, 2, 3, 3, 4, 5), 22, replace = TRUE)
means <- data.frame(trial = rep(seq_along(sizes), sizes))
means$treatment <- unlist(lapply(sizes, function(m) sample(LETTERS[1:5], m)))
means$size <- sample(15:90, nrow(means), replace = TRUE)
means$sd <- round(runif(nrow(means), 3, 6), 2)
level <- rnorm(22, 20, 3)[means$trial] + match(means$treatment, LETTERS)
means$mean <- round(rnorm(nrow(means), level, sqrt(0.8 + means$sd^2 / means$size)), 2)
write.csv(means, "network_means.csv", row.names = FALSE)
events <- read.csv("../../../datasets/painkillers.csv")

found <- NULL
for (sm in c("OR", "RR", "MD", "SMD")) {
  pairs <- if (sm %in% c("MD", "SMD")) {
    pairwise(treatment, n = size, mean = mean, sd = sd, studlab = trial, data = means, sm = sm)
  } else {
    pairwise(treatment, relieved, patients, studlab = trial, data = events, sm = sm)
  }
  if (sm == "MD") {
    write.csv(pairs[c("studlab", "treat1", "treat2", "TE", "seTE")], "network_pairs.csv", row.names = FALSE)
  }
  for (method in if (sm %in% c("OR", "MD")) c("DL", "REML") else "DL") {
    net <- netmeta(pairs, method.tau = method, control = list(rel.tol = 1e-10))
    q <- decomp.design(net)
    split <- netsplit(net, upper = TRUE)
    both <- !is.na(split$compare.random$p)
    ends <- t(combn(net$trts, 2))
    labels <- sapply(strsplit(split$comparison[both], ":"), function(x) paste(sort(x, method = "radix"), collapse = ":"))
    flip <- ifelse(labels == split$comparison[both], 1, -1)
    parts <- list(
      tau2 = c(tau2 = net$tau2),
      estimate = setNames(net$TE.random[ends], paste(ends[, 1], ends[, 2], sep = ":")),
      std_err = setNames(net$seTE.random[ends], paste(ends[, 1], ends[, 2], sep = ":")),
      p_score = netrank(net, small.values = "undesirable")$ranking.random,
      q = setNames(c(q$Q.decomp$Q, q$Q.inc.random$Q), 1:4),
      df = setNames(c(q$Q.decomp$df, q$Q.inc.random$df), 1:4),
      direct = setNames(flip * split$direct.random$TE[both], labels),
      direct_std_err = setNames(split$direct.random$seTE[both], labels),
      indirect = setNames(flip * split$indirect.random$TE[both], labels),
      indirect_std_err = setNames(split$indirect.random$seTE[both], labels),
      direct_share = setNames(split$prop.random[both], labels),
      pvalue = setNames(split$compare.random$p[both], labels)
    )
    for (part in names(parts)) {
      value <- signif(unname(parts[[part]]), 9)
      found <- rbind(found, data.frame(sm, method, part, label = names(parts[[part]]), value))
    }
  }
}
write.csv(found, "network_netmeta.csv", row.names = FALSE, quote = FALSE)

# Times GDINA's statistics on one fit and prints a line for each: its name and its median CPU seconds.
# Usage: Rscript evidence.R RESPONSES QMATRIX REPEATS
args <- commandArgs(trailingOnly = TRUE)
answers <- as.matrix(read.csv(args[1], row.names = 1))
q <- as.matrix(read.csv(args[2], row.names = 1))
suppressMessages(library(GDINA))
fit <- GDINA(answers, q, verbose = 0)
groups <- rep(1:2, length.out = nrow(answers))

statistics <- list(
  model_fit = function() modelfit(fit),
  item_pairs = function() itemfit(fit),
  reliability = function() CA(fit),
  discrimination = function() extract(fit, "discrim"),
  rule_tests = function() modelcomp(fit),
  pvaf = function() Qval(fit, method = "PVAF"),
  stepwise_wald = function() Qval(fit, method = "wald"),
  dif = function() dif(answers, q, group = groups, method = "wald")
)
for (name in names(statistics)) {
  seconds <- replicate(as.integer(args[3]), {
    sum(system.time(capture.output(invisible(statistics[[name]]())))[c("user.self", "sys.self")])
  })
  cat(sprintf("%s %.4f\n", name, median(seconds)))
}

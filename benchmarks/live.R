# Replays sim_bank through the installed cdcatR, and prints the share of right patterns and the milliseconds a step.
# Usage: Rscript live.R FOLDER LENGTH
args <- commandArgs(trailingOnly = TRUE)
read <- function(name) as.matrix(read.csv(file.path(args[1], paste0(name, ".csv")), row.names = 1))
suppressMessages(library(cdcatR))
answers <- read("responses")
length <- as.integer(args[2])
fit <- GDINA::GDINA(answers, read("qmatrix"), verbose = 0)
seconds <- system.time(
  found <- cdcat(fit, answers, itemSelect = "GDI", MAXJ = length, n.cores = 1, print.progress = FALSE)
)[["elapsed"]]
called <- sapply(found$est, function(own) own$est.cat[length, "MAP"])
right <- mean(called == apply(read("truth"), 1, paste, collapse = ""))
cat(sprintf("%.4f %.4f\n", right, 1000 * seconds / nrow(answers) / length))

# Times a default fit of the installed TDCM on two occasions, and prints its seconds and log-likelihood.
# Usage: Rscript occasions.R RESPONSES QMATRIX LCDM|DINA, with the occasions' items side by side.
args <- commandArgs(trailingOnly = TRUE)
answers <- as.matrix(read.csv(args[1]))
q <- as.matrix(read.csv(args[2], row.names = 1))
suppressMessages(library(TDCM))
seconds <- system.time(capture.output(fit <- tdcm(answers, q, num.time.points = 2, rule = args[3], progress = FALSE)))
cat(sprintf("%.4f %.4f\n", seconds[["elapsed"]], fit$loglike))

# Times a default fit of the installed GDINA, and prints its seconds and log-likelihood.
# Usage: Rscript marks.R RESPONSES QMATRIX steps|options|levels. Items are numbered from 1 in the Q-matrix.
args <- commandArgs(trailingOnly = TRUE)
answers <- as.matrix(read.csv(args[1]))
q <- as.matrix(read.csv(args[2]))
suppressMessages(library(GDINA))
fitted <- function() switch(args[3],
  steps = GDINA(answers, q, sequential = TRUE, verbose = 0),
  options = MCmodel(answers, q),
  levels = GDINA(answers, q, verbose = 0)
)
seconds <- numeric(3)
for (n in 1:3) seconds[n] <- system.time(capture.output(fit <- fitted()))[["elapsed"]]
cat(sprintf("%.4f %.4f\n", median(seconds), -0.5 * if (args[3] == "options") fit$testfit$neg2LL else deviance(fit)))

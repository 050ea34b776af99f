# Times one default fit of an installed R peer and prints its seconds and log-likelihood.
# Usage: Rscript peers.R GDINA|CDM RESPONSES QMATRIX RULE TRUE|FALSE REPEATS
args <- commandArgs(trailingOnly = TRUE)
answers <- as.matrix(read.csv(args[2], row.names = 1))
q <- as.matrix(read.csv(args[3], row.names = 1))
monotone <- as.logical(args[5])
suppressMessages(library(args[1], character.only = TRUE))

fit <- function() {
  if (args[1] == "GDINA") {
    model <- c(lcdm = "GDINA", dina = "DINA", dino = "DINO", acdm = "ACDM", crum = "LLM", rrum = "RRUM")
    as.numeric(logLik(GDINA(answers, q, model = model[[args[4]]], mono.constraint = monotone, verbose = 0)))
  } else {
    rule <- c(lcdm = "GDINA", dina = "DINA", dino = "DINO", acdm = "ACDM", crum = "ACDM", rrum = "RRUM")
    link <- if (args[4] == "crum") "logit" else "identity"
    gdina(answers, q, rule = rule[[args[4]]], linkfct = link, mono.constr = monotone, progress = FALSE,
          calc.se = FALSE)$loglike
  }
}

seconds <- c()
while (length(seconds) < as.integer(args[6]) && sum(seconds) < 5) {
  seconds <- c(seconds, system.time(capture.output(value <- fit()))[["elapsed"]])
}
cat(sprintf("%.4f %.4f\n", median(seconds), value))

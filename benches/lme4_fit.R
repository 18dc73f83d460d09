# Fits one Gaussian mixed model with lme4's lmer, for versus_lme4.py. Only reading and fitting are timed.
# Usage: Rscript lme4_fit.R DATA.csv FORMULA ETA_OUT.csv
suppressPackageStartupMessages(library(lme4))

args <- commandArgs(trailingOnly = TRUE)
time <- system.time({
  visits <- data.table::fread(args[1], stringsAsFactors = TRUE, data.table = FALSE)
  fit <- lmer(as.formula(args[2]), visits, control = lmerControl(calc.derivs = FALSE))
})

data.table::fwrite(list(eta = as.vector(fitted(fit))), args[3])
cat(jsonlite::toJSON(auto_unbox = TRUE, digits = NA, list(
  seconds = time[["elapsed"]], reml = REMLcrit(fit) / 2, variances = as.data.frame(VarCorr(fit))$vcov,
  estimates = unname(fixef(fit)), errors = sqrt(diag(as.matrix(vcov(fit)), names = FALSE)),
  version = packageDescription("lme4")$Version
)))

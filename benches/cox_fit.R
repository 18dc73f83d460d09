# Fits one Cox model with mgcv or survival, for versus_cox.py.
# Usage: Rscript cox_fit.R DATA.csv mgcv|survival TERMS
suppressPackageStartupMessages({
  library(mgcv)
  library(survival)
})

args <- commandArgs(trailingOnly = TRUE)
seconds <- system.time({
  cohort <- data.table::fread(args[1], stringsAsFactors = TRUE, data.table = FALSE)
  criterion <- switch(args[2],
    mgcv = gam(as.formula(paste("sbp", args[3])), cox.ph(), cohort, weights = y)$gcv.ubre,
    survival = coxph(as.formula(paste("Surv(age, age + sbp / 10, y)", args[3])), cohort)$loglik[2]
  )
})

cat(jsonlite::toJSON(auto_unbox = TRUE, digits = NA, list(
  seconds = seconds[["elapsed"]], criterion = as.vector(criterion), version = packageDescription(args[2])$Version
)))

# Fits one Cox model with mgcv or survival, for versus_cox.py.
# Usage: Rscript cox_fit.R DATA.csv mgcv|survival TERMS [SP...]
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
# gam's tolerances stop it short of the optimum, so it also scores the smoothing parameters that it is given.
at_given <- if (args[2] == "mgcv") {
  gam(as.formula(paste("sbp", args[3])), cox.ph(), cohort, weights = y, sp = as.numeric(args[-(1:3)]))$gcv.ubre
} else {
  criterion
}

cat(jsonlite::toJSON(auto_unbox = TRUE, digits = NA, list(
  seconds = seconds[["elapsed"]], criterion = as.vector(criterion), at_given = as.vector(at_given),
  version = packageDescription(args[2])$Version
)))

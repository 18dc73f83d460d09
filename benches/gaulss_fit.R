# Fits one location-scale model with mgcv, for versus_gaulss.py.
# Usage: Rscript gaulss_fit.R DATA.csv FORMULA FORMULA SP...
suppressPackageStartupMessages(library(mgcv))

args <- commandArgs(trailingOnly = TRUE)
seconds <- system.time({
  cohort <- data.table::fread(args[1], stringsAsFactors = TRUE, data.table = FALSE)
  fit <- gam(lapply(args[2:3], as.formula), gaulss(b = 0), cohort)
})
# gam's tolerances stop it short of the optimum, so it also scores the smoothing parameters that it is given.
given <- gam(lapply(args[2:3], as.formula), gaulss(b = 0), cohort, sp = as.numeric(args[-(1:3)]))

cat(jsonlite::toJSON(auto_unbox = TRUE, digits = NA, list(
  seconds = seconds[["elapsed"]], reml = as.vector(fit$gcv.ubre), reml_at_given = as.vector(given$gcv.ubre),
  version = packageDescription("mgcv")$Version
)))

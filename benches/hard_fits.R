# Fits each model that a folder's models.json lists, for hard_models.py. A fit that fails has a null score.
# Usage: Rscript hard_fits.R FOLDER
suppressPackageStartupMessages(library(mgcv))

folder <- commandArgs(trailingOnly = TRUE)[1]
score <- function(model) {
  data <- read.csv(file.path(folder, model$file), stringsAsFactors = TRUE)
  family <- switch(model$family,
    gaussian = gaussian(),
    binomial = binomial(link = model$link),
    poisson = poisson(),
    gamma = Gamma(link = "log"),
    negbin = nb()
  )
  fit <- function() gam(as.formula(model$formula), family, data, method = "REML")
  tryCatch(unname(suppressWarnings(fit())$gcv.ubre), error = function(error) NA_real_)
}
models <- jsonlite::read_json(file.path(folder, "models.json"))
cat(jsonlite::toJSON(vapply(models, score, 0), digits = NA, na = "null"))

# Fits each model that a folder's models.json lists, for hard_models.py. A fit that fails has a null score.
# A model is separated if the search fails to converge, at a point that puts every row of a binary response on its side.
# Usage: Rscript hard_fits.R FOLDER
suppressPackageStartupMessages(library(mgcv))

folder <- commandArgs(trailingOnly = TRUE)[1]
score <- function(model) {
  data <- read.csv(file.path(folder, model$file), stringsAsFactors = TRUE)
  family <- switch(model$family,
    gaussian = gaussian(),
    binomial = binomial(link = model$link),
    poisson = poisson(),
    gamma = Gamma(link = model$link),
    negbin = mgcv::nb(),
    tweedie = mgcv::Tweedie(1.5)
  )
  fit <- try(suppressWarnings(mgcv::gam(as.formula(model$formula), family, data, method = "REML")), silent = TRUE)
  if (inherits(fit, "try-error")) {
    return(list(score = NA, sp = NA, separated = FALSE))
  }
  parts_all <- model$family == "binomial" && all(round(fitted(fit)) == data$y)
  separated <- parts_all && fit$outer.info$conv != "full convergence"
  list(score = unname(fit$gcv.ubre), sp = as.list(fit$sp), separated = separated)
}
models <- jsonlite::read_json(file.path(folder, "models.json"))
cat(jsonlite::toJSON(lapply(models, score), auto_unbox = TRUE, digits = NA, na = "null"))

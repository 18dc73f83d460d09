# broom's verbs.

tidy.fitgraph <- function(x, parametric = NA, conf.int = FALSE, conf.level = 0.95, exponentiate = FALSE, ...) {
  chkDots(...)
  is_parametric <- !is.na(x$table$test)
  own <- x$table[is_parametric, ]
  table <- data.frame(
    term = own$term, estimate = own$estimate, std.error = own$se, statistic = own$estimate / own$se, p.value = own$p
  )
  if (conf.int) table[c("conf.low", "conf.high")] <- as.data.frame(confint(x, is_parametric, conf.level))
  if (exponentiate) {
    ratios <- intersect(c("estimate", "conf.low", "conf.high"), names(table))
    table[ratios] <- exp(table[ratios])
  }
  smooths <- stats::setNames(x$smooths[1:5], c("term", "edf", "ref.df", "statistic", "p.value"))
  if (isTRUE(parametric) || is.na(parametric) && nrow(smooths) == 0) {
    return(table)
  }
  if (isFALSE(parametric)) {
    return(smooths)
  }
  columns <- union(names(table), names(smooths))
  widen <- function(part) `[<-`(part, setdiff(columns, names(part)), value = list(rep(NA_real_, nrow(part))))[columns]
  rbind(widen(table), widen(smooths))
}

glance.fitgraph <- function(x, ...) {
  data.frame(
    df = x$info$edf_total, logLik = as.numeric(logLik(x)), AIC = stats::AIC(x), BIC = stats::BIC(x),
    deviance = deviance(x), df.residual = df.residual(x), nobs = nobs(x), reml = number(x$info$reml),
    converged = x$info$converged
  )
}

augment.fitgraph <- function(x, data = x$frame, newdata = NULL, type.predict = "link", type.residuals = NULL, ...) {
  x$na.action <- NULL
  table <- newdata %or% if (nrow(data) == nrow(x$frame)) data else data[x$rows, , drop = FALSE]
  own <- predict(x, newdata, type.predict, se.fit = TRUE, ...)
  table$.fitted <- own$fit
  table$.se.fit <- own$se.fit
  if (is.null(newdata) && "residual" %in% names(x$values)) {
    table$.resid <- if (is.null(type.residuals)) residuals(x) else residuals(x, type.residuals)
  }
  table
}

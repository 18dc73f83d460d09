# R's usual methods for a fit.

number <- function(value) value %or% NA_real_

named <- function(table, column) stats::setNames(table[[column]], table$term)

print.fitgraph <- function(x, ...) {
  cat("Family:", x$info$family, "with the link", x$info$link, "\nFormula:", x$info$formula, "\n\n")
  print(fixef.fitgraph(x), ...)
  if (nrow(x$smooths) > 0) {
    cat("\nEffective degrees of freedom:\n")
    print(named(x$smooths, "edf"), digits = 3)
  }
  cat("\n", x$info$method, " score: ", format(number(x$info$reml)), "   n = ", x$info$n, "\n", sep = "")
  if (!x$info$converged) cat("The fit did not converge.\n")
  invisible(x)
}

summary.fitgraph <- function(object, ...) {
  chkDots(...)
  own <- object$table[!is.na(object$table$test), ]
  letter <- if (length(object$info$t_df) == 0) "z" else "t"
  parametric <- cbind(own$estimate, own$se, own$estimate / own$se, own$p)
  headings <- c("Estimate", "Std. Error", paste(letter, "value"), sprintf("Pr(>|%s|)", letter))
  dimnames(parametric) <- list(own$term, headings)
  smooths <- as.matrix(object$smooths[c("edf", "ref_df", "statistic", "p")])
  dimnames(smooths) <- list(object$smooths$term, c("edf", "Ref.df", if (letter == "z") "Chi.sq" else "F", "p-value"))
  parts <- list(
    coefficients = parametric, p.table = parametric, s.table = smooths, n = object$info$n,
    dev.expl = number(object$info$deviance_explained), text = object$info$text
  )
  structure(parts, class = "summary.fitgraph")
}

print.summary.fitgraph <- function(x, ...) {
  cat(x$text, "\n", sep = "")
  invisible(x)
}

coef.fitgraph <- function(object, ...) named(object$table, "estimate")

vcov.fitgraph <- function(object, ...) {
  if (isTRUE(list(...)$unconditional) && !object$info$unconditional) {
    fail("option", "pass `unconditional = TRUE` to fitgraph()")
  }
  matrix(object$covariance, nrow(object$table), dimnames = list(object$table$term, object$table$term))
}

confint.fitgraph <- function(object, parm, level = 0.95, ...) {
  chkDots(...)
  reach <- ask("reach", list(level = level, df = I(object$info$t_df)))$json$reach
  ends <- coef(object) + outer(named(object$table, "se") * reach, c(-1, 1))
  colnames(ends) <- paste(format(50 + c(-50, 50) * level, trim = TRUE), "%")
  if (missing(parm)) ends else ends[parm, , drop = FALSE]
}

formula.fitgraph <- function(x, ...) x$formula

# It has the link's functions too, if R knows those.
family.fitgraph <- function(object, ...) {
  link <- tryCatch(stats::make.link(object$info$link), error = function(error) NULL)
  structure(c(object$info[c("family", "link")], link[c("linkfun", "linkinv", "mu.eta")]), class = "family")
}

model.frame.fitgraph <- function(formula, ...) formula$frame

weights.fitgraph <- function(object, ...) {
  if (!is.null(object$weighted_by)) stats::naresid(object$na.action, object$frame[[object$weighted_by]])
}

# As for coxph(), the size of a Cox model's sample is its events.
nobs.fitgraph <- function(object, ...) if (object$info$family == "cox") object$info$events else object$info$n

# A family that is a log density has neither a deviance nor a scale.
has_deviance <- function(fit) "residual_deviance" %in% names(fit$values)

deviance.fitgraph <- function(object, ...) number(if (has_deviance(object)) object$info$deviance)

sigma.fitgraph <- function(object, ...) sqrt(number(if (has_deviance(object)) object$info$scale))

df.residual.fitgraph <- function(object, ...) object$info$residual_df

# Its degrees of freedom make AIC() the corrected one, as for mgcv's fits.
logLik.fitgraph <- function(object, ...) {
  value <- number(object$info$loglik)
  aic <- number(object$info$aic_corrected %or% object$info$aic)
  structure(value, df = aic / 2 + value, nobs = nobs(object), class = "logLik")
}

fitted.fitgraph <- function(object, ...) predict(object, type = "response")

residuals.fitgraph <- function(object, type = c("deviance", "pearson", "response", "martingale"), ...) {
  chkDots(...)
  # The default is that of coxph(), lmer() or gam().
  has_bar <- any(c("|", "||") %in% unlist(lapply(c(object$formula), all.names)))
  is_raw <- object$info$family == "cox" || object$info$family == "gaussian" && has_bar
  usual <- if (has_deviance(object) && !is_raw) "deviance" else "response"
  type <- if (missing(type)) usual else match.arg(type)
  column <- if (type %in% c("response", "martingale")) "residual" else paste0("residual_", type)
  values <- object$values[[column]] %or% fail("input", object$info$family, " has no ", type, " residuals")
  stats::naresid(object$na.action, stats::setNames(values, row.names(object$values)))
}

anova.fitgraph <- function(object, ..., test = NULL) {
  fits <- list(object, ...)
  if (length(fits) == 1) {
    return(anova_of_terms(object))
  }
  pairs <- Map(function(a, b) ask_about(a, "compare", others = b$model)$json, fits[-length(fits)], fits[-1])
  of_pairs <- function(name) c(NA, vapply(pairs, function(pair) number(pair[[name]]), 0))
  of_fits <- function(name) vapply(fits, function(fit) number(fit$info[[name]]), 0)
  table <- data.frame(edf = of_fits("edf_total"), logLik = of_fits("loglik"), Deviance = of_fits("deviance"))
  table[c("Df", "Statistic", "Pr(>)")] <- lapply(c("df", "statistic", "p"), of_pairs)
  formulas <- paste0("Model ", seq_along(fits), ": ", vapply(fits, function(fit) fit$info$formula, ""))
  structure(table, heading = c(formulas, ""), class = c("anova", "data.frame"))
}

anova_of_terms <- function(fit) {
  wholes <- lapply(fit$info$term_tests, function(own) vapply(own[c("df", "statistic", "p")], number, 0))
  own <- fit$table[!is.na(fit$table$test) & is.na(fit$table$whole) & !startsWith(fit$table$term, "(Intercept)"), ]
  singles <- matrix(c(rep(1, nrow(own)), (own$estimate / own$se)^2, own$p), ncol = 3, dimnames = list(own$term))
  smooths <- as.matrix(`row.names<-`(fit$smooths[c("ref_df", "statistic", "p")], fit$smooths$term))
  table <- as.data.frame(rbind(singles, smooths, do.call(rbind, wholes)))
  names(table) <- c("Df", "Statistic", "Pr(>)")
  structure(table, heading = c(fit$info$formula, ""), class = c("anova", "data.frame"))
}

# nlme's generics, which lme4 shares.

fixef.fitgraph <- function(object, ...) coef(object)[!is.na(object$table$test)]

ranef.fitgraph <- function(object, ...) {
  chkDots(...)
  effects <- fitgraph_effects(object)
  in_order <- function(values) factor(values, unique(values))
  of_group <- function(own) {
    # Two terms of a group may each have an effect of one name.
    columns <- in_order(paste(own$term, own$effect))
    table <- as.data.frame(tapply(own$estimate, list(in_order(own$level), columns), identity))
    stats::setNames(table, make.unique(own$effect[!duplicated(columns)]))
  }
  lapply(split(effects, in_order(effects$group)), of_group)
}

VarCorr.fitgraph <- function(x, sigma = 1, ...) { # nolint: object_name_linter.
  of_group <- function(own) {
    sd <- vapply(own$sd, number, 0)
    pairs <- outer(names(sd), names(sd), paste, sep = ",")
    correlation <- matrix(vapply(own$correlation, number, 0)[pairs], length(sd), dimnames = list(names(sd), names(sd)))
    correlation[!pairs %in% names(own$correlation)] <- 0
    correlation <- correlation + t(correlation) + diag(length(sd))
    # An effect with no variance has no correlation, and a covariance of 0.
    covariance <- outer(sd, sd) * replace(correlation, is.na(correlation), 0)
    structure(covariance, stddev = sd, correlation = correlation)
  }
  residual <- if (length(x$info$t_df) > 0) stats::sigma(x)
  structure(lapply(x$info$random, of_group), sc = residual, class = "fitgraph_varcorr")
}

as.data.frame.fitgraph_varcorr <- function(x, ...) {
  of_group <- function(group, own) {
    pairs <- which(upper.tri(own) & own != 0, arr.ind = TRUE)
    effects <- rownames(own)
    data.frame(
      grp = group, var1 = c(effects, effects[pairs[, 1]]), var2 = c(rep(NA_character_, nrow(own)), effects[pairs[, 2]]),
      vcov = c(diag(own), own[pairs]), sdcor = c(attr(own, "stddev"), attr(own, "correlation")[pairs])
    )
  }
  sd <- attr(x, "sc")
  residual <- if (!is.null(sd)) data.frame(grp = "Residual", var1 = NA, var2 = NA, vcov = sd^2, sdcor = sd)
  `row.names<-`(do.call(rbind, c(Map(of_group, names(x), x), list(residual))), NULL)
}

print.fitgraph_varcorr <- function(x, ...) {
  print(as.data.frame(x), row.names = FALSE, ...)
  invisible(x)
}

# Fitting one model, or many traits.

# All that a request needs of a call: its options, its lender, and the scope that its formulas were translated in.
specify <- function(formula, data, family, given, options, open = character(), progress = NULL) {
  formulas <- if (is.list(formula)) formula else list(formula)
  env <- environment(formulas[[1]]) %or% globalenv()
  if (!is.list(data)) fail("option", "`data` must be a data frame or a list")
  scope <- new_scope(data, count_rows(data, formulas[[1]]), env, open)
  chosen <- if (is.null(options$likelihood)) family_options(family)
  if (any(grepl("\n", options$likelihood))) names(options)[names(options) == "likelihood"] <- "likelihood_text"

  # mgcv's cox.ph() takes the times as its response, and the events as its weights.
  if (identical(chosen$ties, "breslow") && !"Surv" %in% all.names(formulas[[1]][[2]])) {
    times <- formulas[[1]][[2]]
    formulas[[1]][[2]] <- call("Surv", times, given$weights %or% bquote(rep_len(1, length(.(times)))))
    given$weights <- NULL
  }
  if (any(chosen$family %in% c("binomial", "quasibinomial"))) {
    options$case <- options$case %or% case_by_order(formulas[[1]], scope)
  }
  text <- vapply(formulas, translate, "", scope)
  if (!is.null(given$offset)) {
    text[1] <- paste(text[1], "+", text_of(translate_terms(call("offset", given$offset), scope)))
  }
  weights <- weights_column(given$weights, scope)
  rows <- subset_rows(given$subset, scope)
  list(
    options = c(list(formula = text, weights = weights), chosen[!names(chosen) %in% names(options)], options),
    lender = new_lender(data, scope$count, scope$derived, env, rows, progress), scope = scope, rows = rows
  )
}

# A factor's second level is the case, as for glm(), unless the order is only the alphabet's and the words say which is.
case_by_order <- function(formula, scope) {
  left <- if (length(formula) == 3) formula[[2]]
  values <- if (is.name(left)) look_up(left, scope)
  levels <- if (is.factor(values)) levels(droplevels(values))
  if (length(levels) == 2 && (is.unsorted(levels) || is.null(ask("case", list(labels = levels))$json$case))) {
    stats::setNames(list(levels[2]), as.character(left))
  }
}

weights_column <- function(expr, scope) {
  if (is.name(expr) && as.character(expr) %in% names(scope$data)) {
    as.character(expr)
  } else if (!is.null(value_of(expr, scope))) {
    as.character(derive(expr, scope, "(weights)"))
  }
}

# Any index of R's will do: logical, numeric, negative, or of the rows' names.
subset_rows <- function(expr, scope) {
  index <- value_of(expr, scope)
  if (!is.null(index)) stats::na.omit(stats::setNames(seq_len(scope$count), row.names(scope$data))[index])
}

fitgraph <- function(formula, data = list(), family = stats::gaussian(), weights, subset, ..., offset,
                     na.action = getOption("na.action", "na.omit"), start = NULL) {
  call <- match.call()
  options <- list(...)
  # This is lmer's way to ask for ML.
  if (isFALSE(options[["REML"]])) options$method <- "ML"
  options[["REML"]] <- NULL
  own <- specify(formula, data, family, as.list(call), options)
  scope <- own$scope
  answer <- ask("fit", c(own$options, fitted = TRUE), as.character(start$model), own$lender, scope$aliases)

  lent <- own$rows %or% seq_len(scope$count)
  places <- answer$frames$rows$row + 1
  values <- answer$frames$fitted
  labels <- (row.names(data) %or% seq_len(scope$count))[lent]
  row.names(values) <- make.unique(as.character(labels[places]))
  # The action sees only which rows were left out.
  gaps <- data.frame(used = replace(rep(NA, length(lent)), places, TRUE), row.names = make.unique(as.character(labels)))
  # The caller's variables may change or be gone before a method needs them.
  frame <- list2DF(lapply(own$lender$seen(), function(column) unname(column[lent[places]])), nrow(values))
  fit <- list(
    frame = `row.names<-`(frame, row.names(values)), weighted_by = own$options$weights, sp = unlist(answer$json$sp),
    call = call, formula = formula, info = answer$json, model = answer$model, table = answer$frames$coefficients,
    smooths = answer$frames$smooths, covariance = answer$frames$covariance$values, values = values,
    rows = as.vector(lent[places]), na.action = attr(match.fun(na.action)(gaps), "na.action"),
    derived = scope$derived, aliases = scope$aliases, env = scope$env,
    settings = options[names(options) %in% engine_settings]
  )
  structure(fit, class = "fitgraph")
}

fitgraph_traits <- function(formula, data, traits, family = stats::gaussian(), weights, subset,
                            progress = interactive(), ...) {
  bar <- if (progress) utils::txtProgressBar(style = 3, file = stderr())
  if (progress) on.exit(close(bar))
  first <- if (is.list(formula)) formula[[1]] else formula
  left <- if (length(first) == 3) all.vars(first[[2]])
  own <- specify(formula, data, family, as.list(match.call()), list(...), if (length(left) == 1) left else "trait", bar)
  answer <- ask("traits", c(own$options, list(traits = traits)), lender = own$lender, aliases = own$scope$aliases)
  table <- answer$frames$traits
  if (!is.null(answer$frames$residuals)) {
    places <- (own$rows %or% seq_len(nrow(data)))[answer$frames$rows$row + 1]
    attr(table, "residuals") <- `row.names<-`(answer$frames$residuals, make.unique(row.names(data)[places]))
  }
  failed <- sum(table$status %in% c("failed", "not_converged"))
  if (failed > 0) {
    text <- paste(failed, "of the", nrow(table), "traits failed or did not converge: see `status` and `message`")
    warning(warningCondition(text, class = c("fitgraph_not_converged", "fitgraph_warning")))
  }
  table
}

# A request about a fit's model, on the engine that fitted it unless the options name another.
ask_about <- function(fit, verb, options = list(), lender = new_lender(), others = character()) {
  if (!inherits(fit, "fitgraph")) fail("option", "this needs a fit from fitgraph()")
  settings <- fit$settings[!names(fit$settings) %in% names(options)]
  ask(verb, c(options, settings), c(fit$model, others), lender, fit$aliases)
}

fitgraph_contrast <- function(fit, at = list(), against = list(), ...) {
  ask_about(fit, "contrast", list(at = at, against = against, ...))$frames$contrasts
}

fitgraph_effects <- function(fit) ask_about(fit, "effects")$frames$effects

fitgraph_save <- function(fit, path) {
  ask_about(fit, "save", list(path = path.expand(path)))
  invisible(path)
}

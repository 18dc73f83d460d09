# Requests to the engine, whose options are the command line's with underscores.

engine_settings <- c("gpu", "devices", "shares", "memory_limit", "threads", "cache")

`%or%` <- function(value, default) if (is.null(value)) default else value

fail <- function(kind, ...) {
  stop(errorCondition(paste0(...), class = c(paste0("fitgraph_", kind, "_error"), "fitgraph_error")))
}

as_text <- function(values) {
  text <- function(value) if (is.numeric(value)) format(value, digits = 15, scientific = FALSE) else as.character(value)
  I(vapply(as.list(values), text, ""))
}

by_column <- function(name, values, each) {
  if (length(values) > 0 && (is.null(names(values)) || !all(nzchar(names(values))))) {
    fail("option", "`", name, "` must be a list, named by column")
  }
  unname(Map(each, names(values), values))
}

encode_option <- function(name, value) {
  switch(name,
    formula = , text = , levels = , exclude = , traits = as_text(unname(value)),
    devices = , shares = , times = , quantiles = I(value),
    na = , keep = if (is.null(names(value))) {
      list(list(codes = as_text(value)))
    } else {
      by_column(name, value, function(column, codes) list(column = column, codes = as_text(codes)))
    },
    case = by_column(name, value, function(column, case) list(column = column, value = unclass(as_text(case)))),
    reference = by_column(name, value, function(column, level) list(column, unclass(as_text(level)))),
    knots = by_column(name, value, function(column, knots) list(column, I(knots))),
    at = , against = by_column(name, value, function(column, values) list(column, as_text(values))),
    sp = stats::setNames(by_column(name, value, function(label, sp) sp), names(value)),
    memory_limit = unclass(as_text(value)),
    if (is.object(value) && is.list(value)) fail("option", "`", name, "` is not one of fitgraph's options") else value
  )
}

encode <- function(options) {
  options <- Filter(function(value) length(value) > 0, options)
  if (length(options) == 0) {
    return("{}")
  }
  if (!all(nzchar(names(options) %or% ""))) fail("option", "each further argument must have a name")
  unclass(jsonlite::toJSON(Map(encode_option, names(options), options), auto_unbox = TRUE, digits = I(17)))
}

# Gives a list of `json`, `frames` and `model`. `aliases` has R's label for each of the engine's that differs.
ask <- function(verb, options = list(), models = character(), lender = new_lender(), aliases = character()) {
  is_setting <- (names(options) %or% character(length(options))) %in% engine_settings
  answer <- .Call(C_ask, encode(options[is_setting]), verb, encode(options[!is_setting]), models, lender)
  json <- relabel(jsonlite::fromJSON(answer$json), aliases)
  if (identical(json$error[1], "fork")) fail("fork", json$error[2], ": use parallel::makeCluster(), not mclapply()")
  if (!is.null(json$error)) fail(json$error[1], json$error[2])
  for (i in seq_len(NROW(json$warnings))) {
    classes <- c(paste0("fitgraph_", json$warnings$concern[i]), "fitgraph_warning")
    warning(warningCondition(json$warnings$message[i], class = classes))
  }
  list(json = json, frames = lapply(relabel(answer$frames, aliases), list2DF), model = answer$model)
}

relabel <- function(value, aliases) {
  if (length(aliases) == 0) {
    return(value)
  }
  if (is.list(value)) {
    value[] <- lapply(value, relabel, aliases)
    names(value) <- relabel(names(value), aliases)
  } else if (is.character(value)) {
    longest_first <- names(aliases)[order(-nchar(names(aliases)))]
    for (from in longest_first) value <- gsub(from, aliases[[from]], value, fixed = TRUE)
  }
  value
}

# Lends columns to the engine, which asks only for those that it needs.

# `derived` has an expression for each column that R must work out, and `rows` are those of a subset.
new_lender <- function(data = list(), count = 0L, derived = list(), env = baseenv(), rows = NULL, progress = NULL) {
  seen <- list()
  column <- function(name) {
    values <- if (name %in% names(derived)) eval(derived[[name]], data, env) else data[[name]]
    if (NROW(values) != count || NCOL(values) != 1) {
      fail("input", "`", name, "` must be one column of ", count, " rows, but is ", NROW(values), " by ", NCOL(values))
    }
    seen[[name]] <<- values
    as_column(name, if (is.null(rows)) values else values[rows])
  }
  tick <- function(done, total) {
    .Call(C_check_interrupt)
    if (!is.null(progress) && total > 0) utils::setTxtProgressBar(progress, done / total)
  }
  headings <- c(names(data)[!names(data) %in% names(derived)], names(derived))
  lent <- if (is.null(rows)) count else length(rows)
  list(
    headings = enc2utf8(as.character(headings)), rows = as.integer(lent), column = column, tick = tick,
    seen = function() seen
  )
}

# A vector of doubles, or a list of `levels`, `codes` from 0, and `is_factor`.
as_column <- function(name, values) {
  # The engine counts ISO dates in days, and keeps long IDs apart as text.
  is_long <- inherits(values, "integer64") && any(abs(values) >= 2^53, na.rm = TRUE)
  if (is_long || inherits(values, "Date")) values <- as.character(values)
  if (any(is.factor(values), is.character(values), is.logical(values)) && !all(is.na(values))) {
    return(as_labels(values))
  }
  if (inherits(values, "POSIXlt")) values <- as.POSIXct(values)
  if (!mode(values) %in% c("numeric", "logical", "character")) {
    fail("input", "`", name, "` is not numbers, labels or dates, but ", class(values)[1])
  }
  as.double(values)
}

as_labels <- function(values) {
  coded <- as.factor(values)
  levels <- enc2utf8(replace(levels(coded), is.na(levels(coded)), "NA"))
  codes <- replace(as.integer(coded) - 1L, is.na(coded), -1L)
  # Text that sorts as its bytes do stays text, so that numbers with a stray word are not taken for a factor.
  is_factor <- !is.character(values) || !identical(levels, sort(levels, method = "radix"))
  list(levels = levels, codes = codes, is_factor = is_factor)
}

count_rows <- function(data, formula) {
  if (is.data.frame(data)) {
    return(nrow(data))
  }
  sizes <- lapply(all.vars(formula), function(name) NROW(data[[name]] %or% get0(name, environment(formula))))
  max(0L, unlist(sizes))
}

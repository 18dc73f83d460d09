# Turns R's formulas into the engine's text.
#
# The engine evaluates the functions that it knows, so that a model keeps what they learn and can be plotted by its own
# columns. R evaluates any other as a new column, and puts each constant of the formula's environment in its place.

term_operators <- c("~", "+", "-", "*", "/", ":", "^", "%in%", "(", "|", "||")
arithmetic <- c("+", "-", "*", "/", "^", "(", "<", "<=", ">", ">=", "==", "!=", "&", "|", "!", "%in%")

factor_makers <- c("factor", "as.factor", "ordered", "as.ordered", "relevel", "interaction")

# What treats a factor as the engine does. R's as.numeric() gives its codes, and `<` follows its order.
of_labels <- c(factor_makers, "is.na", "==", "!=", "%in%", "(")

# survival's terms that would pass for plain columns, with what to write instead.
specials <- c(
  frailty = "(1 | g)", frailty.gamma = "(1 | g)", frailty.gaussian = "(1 | g)", frailty.t = "(1 | g)",
  pspline = "s(x)", ridge = 's(x, bs = "re")', tt = "Surv(entry, exit, event), with a row for each period"
)

text_of <- function(expr) enc2utf8(paste(deparse(expr, 500L, backtick = TRUE, control = NULL), collapse = " "))

# Without any package's name.
function_of <- function(call) {
  head <- if (is.call(call)) call[[1]]
  if (is.call(head) && identical(head[[1]], quote(`::`))) head <- head[[3]]
  if (is.name(head)) as.character(head) else ""
}

with_arguments <- function(call, change) {
  arguments <- as.list(call)[-1]
  changed <- Map(change, arguments, names(arguments) %or% character(length(arguments)))
  as.call(c(as.name(function_of(call)), stats::setNames(changed, names(arguments))))
}

literal <- function(value) {
  value <- if (is.factor(value)) as.character(value) else unname(unclass(value))
  if (length(value) == 1 && !is.list(value)) value else as.call(c(quote(c), lapply(value, literal)))
}

# `open` are names that stand for traits.
new_scope <- function(data, count, env, open = character()) {
  list2env(list(data = data, count = count, env = env, open = open, derived = list(), aliases = character()))
}

value_of <- function(expr, scope) {
  refuse <- function(error) fail("input", "in the formula, ", conditionMessage(error))
  tryCatch(eval(expr, scope$data, scope$env), error = refuse)
}

look_up <- function(name, scope) scope$data[[as.character(name)]] %or% get0(as.character(name), scope$env)

# A name that is nowhere counts as a column, which the engine refuses with the nearest that there is.
varies <- function(expr, scope) {
  is_column <- function(name) {
    value <- look_up(name, scope)
    name %in% scope$open || is.null(value) || is.function(value) || NROW(value) == scope$count
  }
  any(vapply(all.vars(expr), is_column, TRUE))
}

derive <- function(expr, scope, name = if (is.name(expr)) as.character(expr) else text_of(expr)) {
  scope$derived[[name]] <- expr
  as.name(name)
}

# Whether the engine would evaluate a call's own function as R does.
is_native <- function(call, scope) {
  is_factor <- function(part) {
    if (is.name(part)) is.factor(look_up(part, scope)) else function_of(part) %in% c(factor_makers, "cut")
  }
  name <- function_of(call)
  name %in% of_labels || name %in% c(arithmetic, .Call(C_functions)) && !any(vapply(as.list(call)[-1], is_factor, TRUE))
}

# R picks the units of such a difference from its values, so they could change with the rows.
check_units <- function(expr, scope) {
  is_time <- function(part) is.name(part) && inherits(look_up(part, scope), "POSIXt")
  if (function_of(expr) == "-" && length(expr) == 3 && is_time(expr[[2]]) && is_time(expr[[3]])) {
    fail("formula", "`", text_of(expr), '` has no fixed units: write difftime(), with `units` such as "days"')
  }
}

check_contrasts <- function(expr, scope) {
  values <- if (is.name(expr)) look_up(expr, scope)
  is_factor <- any(is.factor(values), is.character(values), function_of(expr) %in% factor_makers)
  is_usual <- all(getOption("contrasts") == c("contr.treatment", "contr.poly")) && is.null(attr(values, "contrasts"))
  if (is_factor && !is_usual || function_of(expr) == "C") {
    fail("formula", "`", text_of(expr), "` can have only R's default contrasts: for others, pass their columns")
  }
}

translate_value <- function(expr, scope) {
  check_units(expr, scope)
  if (!is.language(expr) || identical(expr, quote(pi))) {
    expr
  } else if (!function_of(expr) %in% arithmetic && !varies(expr, scope)) {
    # Such as `people$age`, whose names are no columns though its value is one.
    value <- value_of(expr, scope)
    if (NROW(value) == scope$count) derive(expr, scope) else literal(value)
  } else if (is.name(expr)) {
    is_inside <- as.character(expr) %in% c(names(scope$data), scope$open)
    if (is_inside || NROW(look_up(expr, scope)) != scope$count) expr else derive(expr, scope)
  } else if (is_native(expr, scope)) {
    with_arguments(expr, function(part, name) translate_value(part, scope))
  } else {
    derive(expr, scope)
  }
}

stays_ordered <- function(expr, scope) {
  is_plain <- function_of(expr) %in% c("factor", "as.factor") && is.null(expr$ordered)
  is_plain && is.name(expr[[2]]) && is.ordered(look_up(expr[[2]], scope))
}

# An ordered factor has polynomial contrasts if it is a term, and differences from its first level if it is a `by`.
translate_variable <- function(expr, scope, keeps_order = FALSE) {
  own <- translate_value(expr, scope)
  if (keeps_order && stays_ordered(expr, scope)) own[[1]] <- quote(ordered)
  if (keeps_order && is.name(own)) {
    name <- as.character(own)
    values <- if (name %in% names(scope$derived)) value_of(expr, scope) else scope$data[[name]]
    if (is.ordered(values)) own <- call("ordered", own)
  }
  if (is.language(own) && text_of(own) != text_of(expr) && is.call(expr) + is.call(own) > 0) {
    scope$aliases[[text_of(own)]] <- text_of(expr)
  }
  own
}

translate_terms <- function(expr, scope, keeps_order = TRUE) {
  if (!is.language(expr)) {
    return(expr)
  }
  head <- function_of(expr)
  if (head %in% c("|", "||")) {
    call(head, translate_terms(expr[[2]], scope), translate_terms(expr[[3]], scope, FALSE))
  } else if (head %in% term_operators) {
    with_arguments(expr, function(part, name) translate_terms(part, scope, keeps_order))
  } else if (head %in% c("s", "te", "ti")) {
    with_arguments(expr, function(part, name) {
      if (name %in% c("", "by")) translate_variable(part, scope, name == "by") else literal(eval(part, scope$env))
    })
  } else if (head %in% c("offset", "strata", "cluster")) {
    with_arguments(expr, function(part, name) translate_variable(part, scope))
  } else if (head %in% names(specials)) {
    fail("formula", "`", text_of(expr), "` is not supported: the nearest is ", specials[[head]])
  } else {
    if (keeps_order) check_contrasts(expr, scope)
    translate_variable(expr, scope, keeps_order)
  }
}

# Surv() takes an event that is coded 1 and 2 to be the 2s.
with_plain_event <- function(call, scope) {
  place <- match("event", names(call), length(call))
  values <- if (is.name(call[[place]]) && place > 2) look_up(call[[place]], scope)
  if (is.numeric(values) && setequal(stats::na.omit(values), 1:2)) call[[place]] <- bquote(.(call[[place]]) == 2)
  call
}

translate_response <- function(expr, scope) {
  if (function_of(expr) == "Surv") expr <- with_plain_event(expr, scope)
  if (function_of(expr) %in% c("cbind", "Surv")) {
    return(with_arguments(expr, function(part, name) translate_value(part, scope)))
  }
  value <- if (is.name(expr)) look_up(expr, scope)
  if (inherits(value, "Surv") && !attr(value, "type") %in% c("right", "counting")) {
    fail("input", "`", text_of(expr), "` has the type ", attr(value, "type"), ", and Cox's model needs right censoring")
  }
  if (NCOL(value) > 1) {
    parts <- lapply(seq_len(ncol(value)) + 0, function(j) derive(bquote(unclass(.(expr))[, .(j)]), scope))
    return(as.call(c(as.name(if (inherits(value, "Surv")) "Surv" else "cbind"), parts)))
  }
  translate_value(expr, scope)
}

translate <- function(formula, scope) {
  if (!inherits(formula, "formula")) fail("option", "`formula` must be a formula, or a list of them")
  left <- if (length(formula) == 3) formula[[2]]
  right <- formula[[length(formula)]]
  if (function_of(right) %in% c("|", "||")) right <- call("(", right)
  if ("." %in% all.vars(right)) {
    others <- lapply(setdiff(names(scope$data), all.vars(left)), as.name)
    if (length(others) == 0) fail("formula", "`.` stands for the other columns of `data`, and it has none")
    all <- Reduce(function(sum, name) call("+", sum, name), others)
    right <- do.call(substitute, list(right, list(. = call("(", all))))
  }
  paste(if (!is.null(left)) text_of(translate_response(left, scope)), "~", text_of(translate_terms(right, scope)))
}

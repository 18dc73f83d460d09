# Predictions, and plots.

# All the columns of the command `predict`.
predictions <- function(fit, newdata, options = list()) {
  data <- as.data.frame(newdata %or% fit$frame, optional = TRUE)
  derived <- if (!is.null(newdata)) fit$derived
  table <- ask_about(fit, "predict", options, new_lender(data, nrow(data), derived, fit$env))$frames$predictions
  `row.names<-`(table, row.names(data))
}

# The headings of a type's values, and those of their errors.
headings_of <- function(table, type) {
  estimates <- names(table)[paste0(names(table), "_se") %in% names(table)]
  having <- function(prefix) estimates[startsWith(estimates, prefix)]
  if (type == "terms") {
    labels <- sub("^term:", "", grep("^term:", names(table), value = TRUE))
    return(list(fit = paste0("term:", labels), se.fit = paste0("se:", labels), labels = labels))
  }
  own <- switch(type, link = having("eta"), response = if (length(having("p:")) > 0) having("p:") else "mu", type)
  if (!all(own %in% estimates)) fail("option", "`type` must be link, response, terms, all, or ", toString(estimates))
  list(fit = own, se.fit = paste0(own, "_se"), labels = sub("^p:", "", own))
}

# This is lme4's way to ask for the population.
every_group <- function(fit, form) {
  if (!text_of(form) %in% c("NA", "~0")) fail("option", "`re.form` can be NA or ~0: for anything else, use `exclude`")
  names(fit$info$random)
}

predict.fitgraph <- function(object, newdata = NULL, type = "link", se.fit = FALSE, re.form = NULL, ...) {
  options <- list(...)
  # A new level always has an effect of 0.
  options$allow.new.levels <- NULL
  type <- c("link", "response", "terms", type)[pmatch(sub("^lp$", "link", type), c("link", "response", "terms"), 4)]
  if (!is.null(options$terms)) fail("option", "`terms` is not supported: take those columns of the result")
  if (!is.null(re.form)) options$exclude <- every_group(object, re.form)
  options$terms <- if (type == "terms") TRUE
  table <- if (is.null(newdata) && all(lengths(options) == 0)) {
    object$values
  } else {
    predictions(object, newdata, options)
  }
  if (type == "all") {
    return(table)
  }
  headings <- headings_of(table, type)
  pick <- function(columns) {
    values <- `dimnames<-`(as.matrix(table[columns]), list(row.names(table), headings$labels))
    if (type == "terms") {
      is_constant <- headings$labels == "(Intercept)"
      values <- structure(values[, !is_constant, drop = FALSE], constant = sum(values[1, is_constant]))
    } else if (ncol(values) == 1) {
      values <- stats::setNames(values[, 1], row.names(table))
    }
    if (is.null(newdata)) stats::napredict(object$na.action, values) else values
  }
  if (se.fit) lapply(headings[c("fit", "se.fit")], pick) else pick(headings$fit)
}

plot.fitgraph <- function(x, terms = character(), ..., select = NULL, pages = 1) {
  if (!is.null(select)) terms <- x$smooths$term[select]
  points <- ask_about(x, "plot", list(terms = I(terms), ...))$frames$points
  panels <- split(points, factor(points$panel, unique(points$panel)))
  if (length(panels) > 1) {
    each <- min(ceiling(length(panels) / max(pages, 1)), 9)
    old <- graphics::par(mfrow = grDevices::n2mfrow(each), mar = c(4, 3, 2, 1))
    on.exit(graphics::par(old))
  }
  for (panel in panels) draw_panel(panel)
  invisible(points)
}

draw_panel <- function(panel) {
  is_factor <- panel$axis[1] == "level"
  panel$at <- if (is_factor) seq_len(nrow(panel)) else as.numeric(panel$x)
  heights <- c(panel$estimate, panel$low, panel$high, if (all(is.na(panel$estimate))) 0)
  graphics::plot(
    range(panel$at) + is_factor * c(-0.5, 0.5), range(heights, finite = TRUE),
    type = "n", main = panel$panel[1], ylab = "",
    xlab = if (is_factor) "" else panel$axis[1], xaxt = if (is_factor) "n" else "s"
  )
  if (is_factor) {
    graphics::axis(1, panel$at, panel$x)
    graphics::segments(panel$at, panel$low, y1 = panel$high)
    return(graphics::points(panel$at, panel$estimate, pch = 19))
  }
  curves <- split(panel, factor(panel$series, unique(panel$series)))
  colours <- grDevices::hcl.colors(length(curves), "Dark 3")
  for (j in seq_along(curves)) {
    own <- curves[[j]]
    pale <- grDevices::adjustcolor(colours[j], 0.2)
    graphics::polygon(c(own$at, rev(own$at)), c(own$low, rev(own$high)), col = pale, border = NA)
    graphics::lines(own$at, own$estimate, col = colours[j], lwd = 2)
  }
  if (length(curves) > 1) graphics::legend("topleft", names(curves), col = colours, lwd = 2, bty = "n")
}

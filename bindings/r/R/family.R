# The engine's options for a family of stats, MASS or mgcv, or for the name of one of its own.

# By the start of the name that each object gives itself, in lower case.
family_names <- c(
  gaussian = "gaussian", binomial = "binomial", poisson = "poisson", gammals = "gammals", gamma = "gamma",
  quasibinomial = "quasibinomial", quasipoisson = "quasipoisson", "negative binomial" = "negbin",
  "tweedie(" = "tweedie", tweedie = "tw", "beta regression" = "betar", "scaled t" = "scat",
  "ordered categorical" = "ocat", "cox ph" = "cox", gaulss = "gaulss", ziplss = "ziplss", multinom = "multinom"
)

# These have no choice of link, so any other is left for the engine to refuse.
only_links <- c(
  negbin = "log", tweedie = "log", tw = "log", betar = "logit", scat = "identity", ocat = "identity",
  cox = "identity", multinom = "identity"
)

family_options <- function(family) {
  if (is.character(family)) {
    # In R, "Gamma" has the inverse link.
    return(if (identical(family, "Gamma")) family_options(stats::Gamma) else list(family = family))
  }
  if (is.function(family)) family <- family()
  if (!inherits(family, "family")) fail("option", "`family` must be a family, or the name of one")
  name <- name_of_family(family)
  has_link <- length(family$link) == 1 && !identical(family$link, unname(only_links[name]))
  own <- switch(name,
    negbin = list(theta = fixed_theta(family)),
    # The variance of a mean of e is e to the power.
    tweedie = list(power = log(family$variance(exp(1)))),
    cox = list(ties = "breslow")
  )
  c(list(family = name, link = if (has_link) family$link), own)
}

is_fixed <- function(family) identical(as.numeric(family$n.theta), 0)

# Whether it bounds a power or a standard deviation more tightly than by default.
has_other_limits <- function(family, name) {
  power_at <- function(theta) {
    before <- family$getTheta()
    on.exit(family$putTheta(before))
    family$putTheta(theta)
    family$getTheta(TRUE)
  }
  gaps <- switch(name,
    tw = c(power_at(-50) - 1.01, power_at(50) - 1.99),
    gaulss = max(1 / family$linfo[[2]]$linkinv(-Inf) - 0.01, 0),
    0
  )
  any(abs(gaps) > 1e-9)
}

name_of_family <- function(family) {
  name <- unname(family_names[startsWith(tolower(family$family), names(family_names))][1])
  if (is.na(name) || is_fixed(family) && name %in% c("tw", "betar", "scat") || has_other_limits(family, name)) {
    fail("input", "the family `", family$family, "` is not built in as given: pass its log density as `likelihood`")
  }
  name
}

# The variance of a mean of 1 is 1 + 1 / theta.
fixed_theta <- function(family) {
  if (!inherits(family, "extended.family")) {
    return(1 / (family$variance(1) - 1))
  }
  if (is_fixed(family)) family$getTheta(TRUE)
}

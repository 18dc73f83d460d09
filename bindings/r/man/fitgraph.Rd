\name{fitgraph}
\alias{fitgraph}
\alias{fitgraph_traits}
\title{Fit an additive, mixed or Cox model}
\description{
  \code{fitgraph} fits one response, with smoothing parameters chosen by REML. \code{fitgraph_traits} fits many to one design.
}
\usage{
fitgraph(formula, data = list(), family = stats::gaussian(), weights, subset, ..., offset,
         na.action = getOption("na.action", "na.omit"), start = NULL)

fitgraph_traits(formula, data, traits, family = stats::gaussian(), weights, subset,
                progress = interactive(), ...)
}
\arguments{
  \item{formula}{As for \code{mgcv::gam}, \code{lme4::lmer} or \code{survival::coxph}, or a list with one for each predictor.
    For traits, its left side is empty or stands for each.}
  \item{data}{A data frame. Any other variable comes from the formula's environment.}
  \item{family}{A family of \pkg{stats} or \pkg{mgcv}, or the name of one of fitgraph's, such as \code{"cox"}.}
  \item{weights, subset, offset, na.action}{As for \code{\link{glm}}.}
  \item{start}{An earlier fit, whose smoothing parameters the search starts from.}
  \item{traits}{Names of columns, or patterns such as \code{"icd_*"}.}
  \item{progress}{Whether to show a bar.}
  \item{\dots}{The options of the command \code{fitgraph fit}, with underscores, such as \code{method = "ML"},
    \code{select = TRUE}, \code{robust = TRUE}, \code{cluster = "id"}, \code{knots = list(hour = c(0, 24))},
    \code{likelihood}, \code{min_cases = 20} or \code{gpu = "required"}.}
}
\value{
  \code{fitgraph} gives a fit, which has \link[=fitgraph-methods]{the usual methods}. Its \code{info} has the keys of the
  command's \code{--json}.

  \code{fitgraph_traits} gives a data frame with a row for each trait. With an option such as \code{residuals = "deviance"},
  its attribute \code{residuals} has a column for each.

  Errors have the class \code{fitgraph_error}, and warnings \code{fitgraph_warning}.
}
\examples{
fit <- fitgraph(Ozone ~ s(Temp) + Wind, airquality, Gamma("log"))
summary(fit)
fitgraph_traits(~ s(wt, k = 5), mtcars, c("mpg", "hp"))[c("trait", "edf_total")]
}

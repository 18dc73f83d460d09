\name{fitgraph-methods}
\alias{fitgraph-methods}
\alias{predict.fitgraph}
\alias{plot.fitgraph}
\alias{tidy.fitgraph}
\alias{tidy}
\alias{glance}
\alias{augment}
\alias{fitgraph_contrast}
\alias{fitgraph_effects}
\alias{fitgraph_save}
\title{What a fit can be asked}
\description{
  Besides these, a fit has methods for \code{print}, \code{summary}, \code{coef}, \code{vcov}, \code{confint}, \code{fitted},
  \code{residuals}, \code{logLik}, \code{nobs}, \code{sigma}, \code{weights}, \code{model.frame},
  \code{family}, \code{anova}, \code{update}, \code{glance} and \code{augment}, and for the \code{fixef}, \code{ranef} and
  \code{VarCorr} of \pkg{nlme} and \pkg{lme4}.
}
\usage{
\method{predict}{fitgraph}(object, newdata = NULL, type = "link", se.fit = FALSE,
        re.form = NULL, ...)
\method{plot}{fitgraph}(x, terms = character(), ..., select = NULL, pages = 1)
\method{tidy}{fitgraph}(x, parametric = NA, conf.int = FALSE, conf.level = 0.95,
     exponentiate = FALSE, ...)
fitgraph_contrast(fit, at = list(), against = list(), ...)
fitgraph_effects(fit)
fitgraph_save(fit, path)
}
\arguments{
  \item{object, x, fit}{A fit from \code{\link{fitgraph}}.}
  \item{newdata}{The rows to predict for. The default is the fit's own.}
  \item{type}{\code{"link"}, \code{"response"}, \code{"terms"}, \code{"all"} for every column with its interval, or one of those
    columns, such as \code{"risk:10"}.}
  \item{se.fit}{Whether to give standard errors too.}
  \item{re.form}{\code{NA} to leave out every random effect.}
  \item{terms}{The terms to draw, by their labels or their columns. The default is all.}
  \item{select, pages}{The numbers of the smooths to draw instead, and the least number of pages.}
  \item{parametric}{\code{TRUE} for only the coefficients, \code{FALSE} for only the smooths, or \code{NA} for both.}
  \item{conf.int, conf.level, exponentiate}{As in \pkg{broom}.}
  \item{at, against}{Some columns' values, such as \code{list(age = c(50, 60))}.}
  \item{path}{Where to write the model file, which the command line and Python read.}
  \item{\dots}{The options of the command of the same name, such as \code{times = 10} or \code{of = "response"}.}
}
\value{
  \code{plot} gives the points that it drew, \code{fitgraph_contrast} an estimate for each profile, and
  \code{fitgraph_effects} each level's random effects, as data frames.
}
\examples{
fit <- fitgraph(mpg ~ s(wt, k = 5) + factor(am), mtcars)
predict(fit, data.frame(wt = 3, am = 1), se.fit = TRUE)
fitgraph_contrast(fit, list(wt = 4), list(wt = 3))
plot(fit)
}

# Makes one call with both names, and compares all that both give.
expect_as_gam <- function(...) {
  call <- match.call()
  call$method <- "REML"
  ours <- eval(`[[<-`(call, 1, quote(fitgraph)), parent.frame())
  theirs <- eval(`[[<-`(call, 1, quote(mgcv::gam)), parent.frame())
  testthat::expect_identical(names(coef(ours)), names(coef(theirs)))
  testthat::expect_equal(as.vector(predict(ours)), as.vector(predict(theirs)), tolerance = 1e-3)
  invisible(list(ours = ours, theirs = theirs))
}

test_that("every method gives mgcv's answer", {
  both <- expect_as_gam(case ~ arm + z + s(x, bs = "cr"), data = people, family = binomial())
  new <- data.frame(arm = c("high", "placebo"), z = 0, x = c(0.2, 0.9))
  table_of <- function(fit) summary(fit)$p.table
  for (method in list(coef, vcov, fitted, residuals, nobs, AIC, logLik, deviance, df.residual, table_of)) {
    expect_near(unname(method(both$ours)), unname(method(both$theirs)))
  }
  for (type in c("link", "response", "terms")) {
    each <- lapply(both, function(fit) unname(unlist(predict(fit, new, type, TRUE))))
    expect_near(each$ours, each$theirs)
  }
  expect_near(confint(both$ours, "z", 0.9), confint.default(both$theirs, "z", 0.9))
  expect_near(anova(both$ours)[c("arm", "z"), "Pr(>)"], unname(anova(both$theirs)$pTerms.table[, 3]))
  less <- lapply(both, function(fit) update(fit, . ~ . - z))
  expect_warning(ours <- anova(less$ours, both$ours), 'method = "ML"', class = "fitgraph_incomparable")
  expect_near(ours$Statistic[2], anova(less$theirs, both$theirs)$Deviance[2])
})

test_that("families are mgcv's", {
  expect_as_gam(time ~ s(x), data = people, family = Gamma("log"))
  expect_as_gam(count ~ s(x), data = people, family = mgcv::nb())
  expect_as_gam(count ~ s(x), data = people, family = mgcv::negbin(2.345))
  expect_as_gam(count ~ s(x), data = people, family = mgcv::Tweedie(1.3))
  expect_as_gam(count ~ s(x), data = people, family = quasipoisson)
  expect_as_gam(cbind(count, w) ~ s(x), data = people, family = binomial("probit"))
  expect_as_gam(list(y ~ s(x), ~ z), data = people, family = mgcv::gaulss(b = 0))
  expect_as_gam(time ~ z + s(x), data = people, family = mgcv::cox.ph(), weights = case)
  expect_error(fitgraph(time ~ x, people, inverse.gaussian()), "likelihood", class = "fitgraph_input_error")
})

test_that("a formula takes anything that R's does", {
  size <- 6
  outside <- rev(people$z)
  half <- function(values) values %/% 0.5
  gaps <- transform(people, z = replace(z, 1:7, NA))
  expect_as_gam(y ~ site + day + grade + as.numeric(arm) + s(x, k = size), data = people)
  expect_as_gam(y ~ grade + s(x) + s(x, by = grade), data = people)
  expect_as_gam(y ~ outside + half(z) + I(x^(1 / 2)) + I(z > 0) + splines::ns(w, df = size - 4), data = people)
  expect_as_gam(people$y ~ people$z + s(outside))
  expect_as_gam(y ~ z + s(x, bs = "cc"), data = gaps, weights = 1 / w, subset = arm != "low", knots = list(x = 0:1))
  fit <- fitgraph(y ~ half(z) + grade + scale(x), gaps, na.action = na.exclude)
  want <- lm(y ~ half(z) + grade + scale(x), na.omit(gaps))
  expect_near(predict(fit, people[9:10, ]), predict(want, people[9:10, ]), 1e-8)
  expect_identical(unname(which(is.na(residuals(fit)))), 1:7)
  few <- people[c("y", "x", "z")]
  expect_near(coef(fitgraph(half(y) ~ ., few, offset = x * z)), coef(lm(half(y) ~ ., few, offset = x * z)), 1e-8)
})

test_that("calls of lmer and coxph need only a new name", {
  ours <- fitgraph(y ~ x + (z | id), people, REML = FALSE)
  theirs <- lme4::lmer(y ~ x + (z | id), people, REML = FALSE)
  expect_near(coef(ours), lme4::fixef(theirs))
  expect_near(ours$info$reml, -as.numeric(logLik(theirs)), 1e-6)
  expect_near(predict(ours, re.form = NA), predict(theirs, re.form = NA))
  expect_near(subset(fitgraph_effects(ours), effect == "z")$estimate, lme4::ranef(theirs)$id$z)

  outcome <- survival::Surv(people$time, people$case)
  want <- survival::coxph(outcome ~ arm + z, droplevels(people))
  expect_near(coef(fitgraph(survival::Surv(time, case) ~ arm + z, people, "cox")), coef(want), 1e-6)
  expect_near(residuals(fitgraph(outcome ~ arm + z, people, "cox"), "martingale"), residuals(want), 1e-6)
})

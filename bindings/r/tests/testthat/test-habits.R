# What users of gam(), lmer() and coxph() take for granted.

test_that("a fit does not change with the caller's data", {
  frame <- people
  exp2 <- function(x) 2^x
  fit <- fitgraph(y ~ exp2(x) + (1 | id), frame, weights = w)
  before <- list(augment(fit), predict(fit, re.form = NA))
  frame <- frame[order(frame$x), ]
  expect_identical(list(augment(fit), predict(fit, re.form = NA)), before)
  expect_near(before[[2]], predict(fit, people, re.form = NA), 1e-10)
  expect_identical(list(model.frame(fit)$y, weights(fit)), list(people$y, people$w))
})

test_that("a mixed model has lmer's sigma and residuals, and intervals on its groups' degrees of freedom", {
  ours <- fitgraph(y ~ x + (1 | id), people, weights = w)
  theirs <- lme4::lmer(y ~ x + (1 | id), people, weights = w)
  for (method in list(sigma, residuals)) expect_near(method(ours), method(theirs))
  of_means <- t.test(tapply(people$y, people$id, mean))$conf.int
  expect_near(unname(confint(fitgraph(y ~ 1 | id, people), 1)), of_means, 1e-4)
})

test_that("lme4's accessors give lmer's parts", {
  for (formula in c(y ~ x + (z | id), y ~ x + (z || id))) {
    fits <- list(fitgraph(formula, people), lme4::lmer(formula, people))
    same <- function(part) expect_equal(part(fits[[1]]), part(fits[[2]]), tolerance = 1e-3)
    same(lme4::fixef)
    same(function(fit) as.matrix(lme4::ranef(fit)$id))
    same(function(fit) as.data.frame(lme4::VarCorr(fit))[-1])
    same(function(fit) family(fit)$linkinv(2))
  }
  expect_output(print(lme4::VarCorr(fitgraph(case ~ x + (1 | id), people, binomial))), "id (Intercept)", fixed = TRUE)
})

test_that("a factor's second level is the case, unless its words say otherwise", {
  slope <- function(labels) coef(fitgraph(kind ~ z, transform(people, kind = factor(labels[case + 1])), binomial))
  for (labels in list(c("auto", "manual"), c("control", "case"))) {
    expect_near(slope(labels), coef(glm(case ~ z, binomial, people)))
  }
})

test_that("a Cox model has coxph's codes, residuals and size", {
  coded <- transform(people, status = case + 1)
  ours <- fitgraph(survival::Surv(time, status) ~ x, coded, "cox")
  theirs <- survival::coxph(survival::Surv(time, status) ~ x, coded)
  for (method in list(coef, residuals, nobs, BIC)) expect_near(method(ours), method(theirs))
})

test_that("factors and gaps are as for glm", {
  frame <- transform(people, answer = factor(case, 1:0, c("yes", "no")), z = replace(z, 1:50, NA))
  formula <- answer ~ factor(grade) + I(z > 0 | x > 0.5)
  old <- options(na.action = "na.exclude")
  on.exit(options(old))
  ours <- fitgraph(formula, frame, binomial)
  theirs <- glm(formula, binomial, frame)
  for (method in list(coef, fitted)) expect_near(method(ours), method(theirs))
})

test_that("what would be another model is refused", {
  refused <- function(words, ...) expect_error(fitgraph(...), words, fixed = TRUE, class = "fitgraph_error")
  refused("(1 | g)", Surv(time, case) ~ x + frailty(id), people, "cox")
  left <- survival::Surv(people$time, people$case, type = "left")
  refused("right censoring", left ~ x, people, "cox")
  refused("difftime()", y ~ I(to - from), transform(people, from = as.POSIXct(day), to = as.POSIXct(day + w)))
  refused("not built in", time ~ x, people, mgcv::tw(a = 1.7))
  refused("not built in", list(y ~ x, ~x), people, mgcv::gaulss(b = 0.5))
  summed <- people
  contrasts(summed$arm) <- contr.sum(4)
  refused("default contrasts", y ~ arm, summed)
  old <- options(contrasts = c("contr.sum", "contr.poly"))
  on.exit(options(old))
  refused("default contrasts", y ~ site, people)
})

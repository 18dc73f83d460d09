Sys.setenv(FITGRAPH_GPU = "off")

# Simulated people, whose factors are not in the order of their bytes.
people <- local({
  set.seed(1)
  n <- 600
  x <- runif(n)
  z <- rnorm(n)
  arm <- factor(sample(c("placebo", "low", "high"), n, TRUE), c("placebo", "unused", "low", "high"))
  id <- factor(rep(1:60, each = 10))
  eta <- sin(5 * x) + 0.3 * z + 0.4 * (arm == "high") + rnorm(60, sd = 0.5)[id] + rnorm(60, sd = 0.3)[id] * z
  data.frame(
    x, z, arm, id,
    grade = ordered(sample(c("mild", "bad", "worst"), n, TRUE), c("mild", "bad", "worst")),
    site = sample(c("a", "B", "c"), n, TRUE), day = as.Date("2020-01-01") + sample(900, n), w = sample(3, n, TRUE),
    y = eta + rnorm(n, sd = 0.5), case = rbinom(n, 1, plogis(eta)), count = rnbinom(n, mu = exp(eta), size = 3),
    time = rexp(n, exp(eta))
  )
})

expect_near <- function(got, want, tolerance = 1e-3) {
  testthat::expect_equal(c(unclass(got)), c(unclass(want)), tolerance = tolerance)
}

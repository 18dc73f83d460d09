test_that("a fit survives saveRDS, and its model is the command line's", {
  fit <- fitgraph(case ~ arm + s(x), people, binomial)
  paths <- replicate(4, tempfile(fileext = ".csv"))
  saveRDS(fit, paths[1])
  expect_identical(predict(readRDS(paths[1]), people), predict(fit, people))

  command <- Sys.getenv("FITGRAPH")
  skip_if(command == "", "FITGRAPH does not name the command")
  write.csv(people, paths[2])
  system2(command, c("predict", fitgraph_save(fit, paths[3]), paths[2], "--out", paths[4]))
  expect_near(read.csv(paths[4])$mu, unname(fitted(fit)), 1e-10)
  line <- c("fit", paths[2], "--formula", "'case ~ arm + s(x)' --family=binomial --reference=arm=placebo --json")
  expect_near(jsonlite::fromJSON(system2(command, line, stdout = TRUE))$reml, fit$info$reml, 1e-10)
})

test_that("it prints, plots and tidies", {
  fit <- fitgraph(case ~ arm + s(x), people, binomial, subset = z > -1)
  expect_output(print(fit), "armhigh")
  expect_output(print(summary(fit)), "Approximate significance")
  pdf(NULL)
  on.exit(dev.off())
  expect_setequal(plot(fit)$panel |> substr(1, 3), c("arm", "s(x"))
  expect_length(unique(plot(fit, "x", of = "response", at = list(arm = c("low", "high")))$series), 2)

  table <- tidy(fit, conf.int = TRUE, exponentiate = TRUE)
  expect_identical(table$term, c("(Intercept)", "armlow", "armhigh", "s(x)"))
  ratio <- fitgraph_contrast(fit, list(arm = "high"), list(arm = "placebo"), exponentiate = TRUE)
  expect_near(table$conf.low[3], ratio$odds_ratio_low, 1e-8)
  expect_identical(glance(fit)$AIC, fit$info$aic_corrected)
  more <- augment(fit, type.predict = "response", type.residuals = "response")
  expect_near(unname(more$.fitted + more$.resid), more$case, 1e-10)
})

test_that("many traits give a data frame", {
  frame <- transform(people, t_y = y, t_log = log(time), t_flat = 1)
  expect_warning(table <- fitgraph_traits(~ grade + s(x), frame, "t_*", residuals = "response"), "1 of the 3")
  expect_identical(table$status, c("converged", "converged", "failed"))
  single <- fitgraph(t_log ~ grade + s(x), frame)
  expect_near(table$grade.L_se[2], sqrt(vcov(single)["grade.L", "grade.L"]), 1e-6)
  expect_near(attr(table, "residuals")$t_log, unname(residuals(single)), 1e-6)
})

test_that("errors are conditions, in R's words", {
  coded <- transform(people, x = replace(x, 1:20, -9))
  expect_error(fitgraph(y ~ x, coded), 'na = list("x" = c(-9))', fixed = TRUE, class = "fitgraph_input_error")
  expect_identical(nobs(fitgraph(y ~ x, coded, na = list(x = -9))), 580L)
  expect_error(fitgraph(y ~ amr, people), "did you mean `arm`", class = "fitgraph_input_error")
  expect_error(fitgraph(y ~ s(x, bs = "zz"), people), class = "fitgraph_formula_error")
  expect_error(fitgraph(y ~ x, people, gamma = 1.4), "no option `gamma`", class = "fitgraph_option_error")
  expect_error(fitgraph(y ~ x, people, gpu = "required", devices = 99), class = "fitgraph_gpu_error")
  expect_error(fitgraph(y ~ identity(stop("mine", x)), people), "mine")
  damaged <- fitgraph(y ~ x, people)
  damaged$model <- substr(damaged$model, 1, 100)
  expect_error(predict(damaged, people), class = "fitgraph_error")
  in_child <- parallel::mccollect(parallel::mcparallel(fitgraph(y ~ x, people)))[[1]]
  expect_s3_class(attr(in_child, "condition"), "fitgraph_fork_error")
})

test_that("an interrupt cancels, and the engine goes on", {
  # These would take many minutes.
  frame <- c(people[c("x", "z")], setNames(rep(list(people$case), 20000), paste0("t", 1:20000))) |> list2DF()
  system(paste("sleep 1 && kill -INT", Sys.getpid()), wait = FALSE)
  ending <- tryCatch(fitgraph_traits(~ te(x, z, k = 8), frame, "t*", binomial), interrupt = function(signal) "stopped")
  expect_identical(ending, "stopped")
  expect_true(fitgraph(y ~ s(x), people)$info$converged)
})

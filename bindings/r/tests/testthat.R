library(testthat)
library(fitgraph)

test_check("fitgraph")

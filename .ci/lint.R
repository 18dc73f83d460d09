# Lints all the R. The package must be installed, so that each file's use of the others is known.
linters <- lintr::linters_with_defaults(
  line_length_linter = lintr::line_length_linter(120),
  # Methods and their arguments have the names that R gave them, such as predict.fitgraph and se.fit.
  object_name_linter = lintr::object_name_linter(c("snake_case", "dotted.case", "symbols"))
)
found <- c(lintr::lint_dir("benches", linters = linters), lintr::lint_package("bindings/r", linters = linters))
print(found)
quit(status = length(found) > 0)

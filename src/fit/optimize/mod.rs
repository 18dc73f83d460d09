//! The host's side of the search for the hyperparameters, which `graphs/search.toml` makes on the device: where each
//! search starts, by which strategy, and what it found.

mod optimum;
mod profile;
pub mod restart;
mod search;

pub use optimum::{Found, Optimum};
pub use search::{Progress, Search, Start};

use super::evaluate::{Runner, Source, Task};
use crate::model::Response;

/// With fewer rows than this, or than this for each coefficient, the weights change too much and passes cost little.
const MIN_ROWS: usize = 10_000;
const MIN_ROWS_EACH: usize = 20;

/// The source that reads the rows least, for a fit of so many. An expansion has no part for a family's parameter.
pub fn source_for(runner: &Runner, rows: usize) -> Source {
    let family = runner.model.family();
    let is_large = rows >= MIN_ROWS.max(MIN_ROWS_EACH * runner.model.coefficients());
    let suits = (is_large || family.has_constant_weights()) && !family.has_free_parameters();
    if suits && runner.structure.can_expand() { Source::Expansion } else { Source::Rows }
}

/// About how many runs of its search's graph a fit is worth, since an estimate gives each loop only two trips.
pub fn expected_runs(runner: &Runner) -> usize {
    let terms = runner.model.terms();
    let is_unpenalised = terms.penalties.is_empty() && !terms.has_outside();
    match source_for(runner, runner.model.response.count) {
        Source::Expansion | Source::Proxy => 2,
        Source::Rows if is_unpenalised => 1,
        Source::Rows => 3,
    }
}

/// The search that the fit of a response usually begins with.
pub fn usual_task(runner: &Runner, response: &Response) -> Task {
    let source = match source_for(runner, response.count) {
        Source::Expansion if runner.proxy.is_some() => Source::Proxy,
        source => source,
    };
    runner.search_task(source, response.has_counts())
}

//! What one fit needs next: its first search, any restarts, any of Firth's estimates, and then any refits for its tests.
//!
//! A summary is made of each first minimum, since it is nearly always the last, and the same matrices show whether
//! there may be a better one.

use std::{collections::VecDeque, mem::take, sync::Arc};

use super::{
    Options,
    evaluate::{Covariance, Proxy, Source},
    optimize::{Found, Optimum, Search, Start, restart},
    problem::Problem,
    summarise::{Summary, summarise},
};
use crate::{Error, Result, fitted::Fit};

/// A fit that has been posed, and is not yet finished.
pub struct Fitting {
    pub problem: Arc<Problem>,
    source: Source,
    /// The search that it needs, if any.
    pub search: Option<Search>,
    /// Once its first search has ended, the fit at the best end so far.
    best: Option<Result<Summary>>,
    /// The other starts that are left in this round of them, and the rounds begun.
    starts: VecDeque<Start>,
    rounds: usize,
    /// The Newton steps of all its searches, and the restarts and the refits that it has begun.
    pub steps: usize,
    pub restarts: usize,
    pub refits: usize,
    /// Whether Firth's estimates are still to be found.
    lacks_firth: bool,
}

impl Fitting {
    pub fn new(problem: Problem, source: Source, proxy: Option<&Proxy>, options: &Options) -> Self {
        let problem = Arc::new(problem);
        let search = Search::new(&problem, Start::new(&problem), source, options);
        let search = Some(proxy.into_iter().fold(search, Search::begun_on));
        Self {
            problem,
            source,
            search,
            best: None,
            starts: VecDeque::new(),
            rounds: 0,
            steps: 0,
            restarts: 0,
            refits: 0,
            lacks_firth: options.firth,
        }
    }

    /// Takes the end of a search with its covariance, or why it has none. Every rank must call it.
    pub fn conclude(&mut self, end: Result<(Optimum, Covariance)>, options: &Options) -> Result<()> {
        let earlier = self.best.as_ref().and_then(|best| best.as_ref().ok()).map(|best| best.found.runaway);
        let summary = end.and_then(|(optimum, covariance)| {
            let found = match earlier {
                Some(runaway) => Found { problem: self.problem.clone(), optimum, runaway, is_firth: false },
                None => Found::new(&self.problem, optimum),
            };
            summarise(found, &covariance.narrowed(&self.problem)?, options)
        });
        if earlier.is_none() && self.proves_separated(&summary)? {
            self.search = Some(Search::new(&self.problem, Start::new(&self.problem), self.source, options));
            return Ok(());
        } else if earlier.is_none() || summary.is_ok() {
            self.best = Some(summary);
        }
        self.restart(options);
        Ok(())
    }

    /// Begins a search from the next of the other starts, if there is one.
    pub fn restart(&mut self, options: &Options) {
        let Some(Ok(best)) = &mut self.best else { return };
        if self.starts.is_empty() && self.rounds < restart::MAX_ROUNDS {
            self.starts = take(&mut best.restarts).into();
            self.rounds += 1;
        }
        let search =
            |start: Start| Search::new(&self.problem, start.against(&best.found), self.source, options);
        self.search = self.starts.pop_front().map(search);
        self.restarts += usize::from(self.search.is_some());
    }

    /// Its summary, once it needs no more searches.
    pub fn summary(&mut self) -> Option<&mut Summary> {
        self.best.as_mut().filter(|_| self.search.is_none())?.as_mut().ok()
    }

    pub fn needs_firth(&self) -> bool {
        self.lacks_firth && self.search.is_none() && matches!(self.best, Some(Ok(_)))
    }

    /// Puts Firth's estimates in the place of its own. Every rank must call it.
    pub fn conclude_firth(&mut self, found: Found, covariance: Covariance, options: &Options) {
        self.lacks_firth = false;
        self.best = Some(
            covariance.narrowed(&self.problem).and_then(|covariance| summarise(found, &covariance, options)),
        );
    }

    /// Whether it needs only a fit without one more of its terms.
    pub fn needs_refit(&self) -> bool {
        self.search.is_none() && matches!(&self.best, Some(Ok(summary)) if self.refits < summary.refits.len())
    }

    pub fn is_finished(&self) -> bool {
        self.search.is_none() && !self.needs_firth() && !self.needs_refit()
    }

    pub fn into_fit(self) -> Result<Fit> {
        match (self.best.expect("its first search has ended"), self.problem.initial.separation()) {
            (Err(Error::Numerical { .. }), Some(separation)) => {
                Err(separation.refusal(&self.problem.outcome.model))
            }
            (summary, _) => Ok(summary?.fit),
        }
    }

    /// Makes the test for separation that was put off, if a first search gives cause for it.
    fn proves_separated(&self, summary: &Result<Summary>) -> Result<bool> {
        let initial = &self.problem.initial;
        let gives_cause = match summary {
            Ok(Summary { fit, .. }) => !fit.converged || initial.has_lost_information(fit),
            Err(error) => matches!(error, Error::Numerical { .. }),
        };
        Ok(gives_cause && !initial.is_tested_for_separation() && self.problem.test_for_separation()?)
    }
}

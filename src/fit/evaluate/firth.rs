//! Firth's estimates, at the smoothing parameters that a search has chosen.

use std::ops::Range;

use super::{Evaluator, Share, Task, Trial, betas, held};
use crate::Result;

impl Evaluator<'_> {
    /// The outputs of `firth.toml` from each trial, with some of the model's coefficients kept where they are.
    pub async fn firth(&mut self, trials: &[Trial<'_>], fixed: &[Range<usize>]) -> Result<Vec<Share>> {
        let live = self.batch.only(trials.iter().map(|trial| trial.place));
        let mask = |columns: &Range<usize>| {
            Vec::from_iter(self.basis.origins.iter().map(|j| u8::from(columns.contains(j))))
        };
        let inputs = self
            .roots()
            .with_optional("held", held(&live, trials.iter().map(|trial| trial.problem)))
            .with("rho", live.stack(trials.iter().map(|trial| trial.rho)))
            .with("start", betas(&live, trials))
            .with("fixed", live.stack(fixed.iter().map(mask)));
        self.run(Task::Firth, &live, inputs).await
    }
}

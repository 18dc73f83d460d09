//! A d × d block for each of g groups, with the design's coefficients as their border, factored by Arrow-Schur.

use faer::MatRef;
use ndarray::Array3;

use super::{Batch, Job, Structure, Task, Trial};
use crate::{
    Input, Inputs, Resident, Result,
    fit::{Options, evaluate::Share, problem::Problem},
    graph::{Graph, Library},
    inference::posterior::{Effect, Sums},
    model::{Groups, Model},
};

pub struct Arrow {
    /// `z` and `starts`.
    rows: Inputs,
    g: usize,
    d: usize,
    /// The design's local columns.
    q: usize,
    /// Whether the weights are constant, so that the first blocks serve for the whole search.
    has_constant_blocks: bool,
}

impl Arrow {
    pub fn new(model: &Model, groups: &Groups) -> Self {
        let predictors = Vec::from_iter(groups.effects.iter().map(|effect| effect.predictor));
        Self {
            rows: Inputs::new()
                .with("z", &Resident::new(groups.z_for(model.family().predictors(), &predictors)))
                .with("starts", &Resident::new(groups.starts())),
            g: groups.count(),
            d: groups.z().ncols(),
            q: model.terms().map.nrows(),
            has_constant_blocks: model.family().has_constant_weights(),
        }
    }
}

impl Structure for Arrow {
    fn graph(&self, library: &Library, Job { task, fits, p, .. }: Job) -> Result<(Graph, Inputs)> {
        let Self { g, d, .. } = *self;
        Ok(match task {
            Task::Blocks => (library.graph("mixed-blocks")?, self.rows().keeping(["scores", "cross"])),
            // A step on a quadratic is exact, so it needs no second look unless it cancels most of the objective.
            Task::Search { .. } if self.has_constant_blocks => (
                library.graph("mixed-search")?.set("tolerance", 0.9)?,
                self.rows()
                    .with("known_gram", Input::resident_shape::<f64>(&[fits, g, d, d]))
                    .with("known_cross", Input::resident_shape::<f64>(&[fits, g, d, p])),
            ),
            Task::Search { .. } => (library.graph("mixed-search")?, self.rows()),
            Task::Refit { .. } => {
                let penalised = self.rows().with("precision", Input::shape::<f64>(&[fits, d, d]));
                (library.graph("mixed-pirls")?, penalised.keeping(["all", "g_t", "d_blocks", "b_blocks"]))
            }
            Task::FirstPass
            | Task::Firth
            | Task::Predictors
            | Task::Settle
            | Task::RiskReport
            | Task::ScoreVariance => {
                unreachable!("a fit with groups has no such task of its own")
            }
        })
    }

    fn can_expand(&self) -> bool {
        false
    }

    fn rows(&self) -> Inputs {
        self.rows.clone()
    }

    /// Two sets of blocks come back for the covariance, through pinned memory, and the estimates keep a third.
    fn host_bytes(&self) -> usize {
        5 * size_of::<f64>() * self.g * self.d * (self.q + self.d)
    }

    fn first_task(&self) -> Option<Task> {
        Some(Task::Blocks)
    }

    fn begin(
        &self,
        problems: &mut [(usize, Problem)],
        shares: &[Share],
        options: &Options,
    ) -> Result<Inputs> {
        let Self { g, d, .. } = *self;
        for ((_, problem), share) in problems.iter_mut().zip(shares) {
            let blocks = share.slice::<f64>("gram")?;
            let mean = |a: usize| blocks[a * (d + 1)..].iter().step_by(d * d).sum::<f64>() / g as f64;
            problem.add_outside(&Vec::from_iter((0..d).map(mean)), options);
        }
        let outputs = &shares[0].outputs;
        let known = Inputs::new()
            .with("known_gram", &Resident::new(outputs.value("gram")?.clone()))
            .with("known_cross", outputs.resident("cross")?);
        Ok(if self.has_constant_blocks { known } else { Inputs::new() })
    }

    fn at(&self, live: &Batch, trials: &[Trial]) -> Inputs {
        let precisions =
            live.stack(trials.iter().map(|trial| trial.problem.hyperparameters.precisions(trial.rho)));
        let entry = |(fit, a, c): (usize, usize, usize)| if a == c { precisions[[fit, a]] } else { 0.0 };
        Inputs::new().with("precision", Array3::from_shape_fn((precisions.nrows(), self.d, self.d), entry))
    }

    fn outputs_by_column(&self) -> &'static [&'static str] {
        &["b_blocks", "cross_inverse"]
    }

    fn complete<'a>(&self, sums: &mut Sums<'a>, outputs: &'a Share, trial: Trial<'a>) -> Result<()> {
        let unknowns = &trial.beta[trial.problem.basis.size()..];
        let Self { g, d, .. } = *self;
        let effect = |(a, &precision): (usize, &f64)| {
            let rows = |name: &str| -> Result<MatRef<'a, f64>> {
                let values = outputs.slice(name)?;
                let width = values.len() / (g * d);
                Ok(MatRef::from_row_major_slice(values, g, d * width).subcols(a * width, width))
            };
            let block_inverse = rows("block_inverse")?;
            Ok(Effect {
                precision,
                estimates: unknowns[a..].iter().step_by(d).copied().collect(),
                block: rows("d_blocks")?,
                block_inverse,
                cross: rows("b_blocks")?,
                cross_inverse: rows("cross_inverse")?,
                edf: block_inverse.col(a).iter().map(|variance| 1.0 - precision * variance).sum(),
            })
        };
        sums.effects = trial
            .problem
            .hyperparameters
            .precisions(trial.rho)
            .iter()
            .enumerate()
            .map(effect)
            .collect::<Result<_>>()?;
        Ok(())
    }
}

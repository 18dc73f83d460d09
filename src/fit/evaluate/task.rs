//! The jobs that a fit gives the engine, and the shapes of their inputs. Programs are prepared from those shapes alone.

use crate::{Input, Inputs, model::Model};

/// What a graph is run for.
#[derive(Clone, Copy, PartialEq)]
pub enum Task {
    /// A pass at a guess from y.
    FirstPass,
    /// The groups' blocks at the first guess for β.
    Blocks,
    /// The deviance as a quadratic about β, and perhaps the slope of log|H|.
    Expansion {
        has_slopes: bool,
    },
    /// The REML criterion and its derivatives.
    Criterion(Source),
    Covariance {
        source: Source,
        has_residuals: bool,
    },
    ScoreVariance,
    /// PIRLS under so many rows of roots, which make so many penalties.
    Refit {
        roots: usize,
        penalties: usize,
    },
}

/// What a task finds the deviance from.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Rows,
    Expansion,
}

/// All that tells one program of a model from another.
#[derive(Clone, Copy, PartialEq)]
pub struct Job {
    pub task: Task,
    pub fits: usize,
    pub has_weights: bool,
    /// The number of working coefficients.
    pub p: usize,
}

impl Task {
    /// Whether a search runs it many times.
    pub fn is_repeated(self) -> bool {
        match self {
            Self::FirstPass
            | Self::Expansion { has_slopes: true }
            | Self::Criterion(_)
            | Self::Refit { .. } => true,
            Self::Blocks
            | Self::Expansion { has_slopes: false }
            | Self::Covariance { .. }
            | Self::ScoreVariance => false,
        }
    }
}

impl Job {
    /// The inputs that change from run to run, but for those of the structure.
    pub fn shapes(self, model: &Model) -> Inputs {
        let Self { task, fits, has_weights, p } = self;
        let terms = model.terms();
        let [n, q] = [terms.design.rows(), terms.design.columns()];
        let [vectors, scalars] = [&[fits, p][..], &[fits]].map(Input::shape::<f64>);
        let unknowns = Input::shape::<f64>(&[fits, p + terms.groups().map_or(0, |groups| groups.unknowns())]);
        let theta = model.family().has_free_parameters().then(|| scalars.clone());

        let column = Input::resident_shape::<f64>(&[fits, n]);
        let rows = Inputs::new()
            .with("y", column.clone())
            .with_optional("weights", has_weights.then_some(column))
            .with_optional("active", (fits > 1).then(|| Input::shape::<u8>(&[fits])));
        let mapped = rows.clone().with("map", Input::resident_shape::<f64>(&[q, p]));
        let (r, m) = match task {
            Task::Refit { roots, penalties } => (roots, penalties),
            _ => (terms.penalties.iter().map(|penalty| penalty.root.nrows()).sum(), terms.penalties.len()),
        };
        let penalised = mapped
            .clone()
            .with("roots", Input::resident_shape::<f64>(&[r, p]))
            .with("owner", Input::resident_shape::<i64>(&[r]))
            .with("rho", Input::shape::<f64>(&[fits, m]));
        let sums = |source: Source| match source {
            Source::Rows => Inputs::new(),
            Source::Expansion => Inputs::new()
                .with("pilot_deviance", scalars.clone())
                .with("pilot_gram", Input::resident_shape::<f64>(&[fits, p, p])),
        };

        match task {
            Task::FirstPass => {
                rows.with("beta", Input::shape::<f64>(&[fits, q])).with_optional("shape", theta)
            }
            Task::Blocks => mapped.with("beta", vectors).with_optional("shape", theta),
            Task::Expansion { has_slopes } => penalised
                .with("beta", vectors)
                .with_optional("sloping", has_slopes.then(|| Input::shape::<u8>(&[fits])))
                .keeping(["gram"]),
            Task::Criterion(source) => {
                let inputs =
                    penalised.with("start", unknowns).with_optional("theta", theta).and(&sums(source));
                let pilot = ["pilot_beta", "pilot_score", "pilot_slope"]
                    .into_iter()
                    .filter(|_| source == Source::Expansion);
                pilot.fold(inputs, |inputs, name| inputs.with(name, vectors.clone()))
            }
            Task::Covariance { source, .. } => {
                penalised.with("beta", unknowns).with_optional("shape", theta).and(&sums(source))
            }
            Task::ScoreVariance => mapped.with("beta", vectors).with_optional("shape", theta),
            Task::Refit { .. } => {
                penalised.with("start", unknowns).with_optional("shape", theta).keeping(["hessian", "root"])
            }
        }
    }
}

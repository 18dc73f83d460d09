//! The jobs that a fit gives the engine, and the shapes of their inputs. Programs are prepared from those shapes alone.

use crate::{
    Input, Inputs,
    model::{Index, Model},
    ops::reml::Record,
};

/// The most guesses for β that a search has beside its first.
pub const SPARE_GUESSES: usize = 3;

/// What a graph is run for.
#[derive(Clone, Copy, PartialEq)]
pub enum Task {
    /// A pass at a guess from y.
    FirstPass,
    /// Steps from a null model that is far from the minimum, which leave out any groups.
    Settle,
    /// What the rows say of the random effects outside the design, at the first guess for β.
    Blocks,
    /// The search for the hyperparameters, and the covariance where it ends.
    Search {
        source: Source,
        has_residuals: bool,
    },
    ScoreVariance,
    Firth,
    /// Each row's η, without any random effects outside the design.
    Predictors,
    /// The sums over the risk sets that a finished Cox fit needs.
    RiskReport,
    /// PIRLS under so many rows of roots, which make so many penalties.
    Refit {
        roots: usize,
        penalties: usize,
    },
}

/// What each step of a search finds the deviance from.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    /// PIRLS on the rows, which is exact.
    Rows,
    /// A quadratic about the β of each round's pass.
    Expansion,
    /// The same, on a [`Proxy`](super::Proxy) for the design. It can only begin a search.
    Proxy,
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
    /// Whether a fit may run it again and again.
    pub fn is_repeated(self) -> bool {
        match self {
            Self::FirstPass | Self::Search { .. } | Self::Refit { .. } | Self::Firth => true,
            Self::Settle | Self::Blocks | Self::ScoreVariance | Self::RiskReport | Self::Predictors => false,
        }
    }

    /// Whether it takes the mask of the active fits. A search has each fit's stage instead.
    pub fn is_masked(self) -> bool {
        !matches!(self, Self::Search { .. })
    }
}

impl Job {
    /// The inputs that change from run to run, but for those of the structure.
    pub fn shapes(self, model: &Model) -> Inputs {
        let Self { task, fits, has_weights, p } = self;
        let terms = model.terms();
        let [n, q] = [terms.design.rows(), terms.map.nrows()];
        let description = model.family().description();
        // A dimension for each fit's several of something is left out if there is only one.
        let per_fit = |count: usize| Vec::from_iter([fits].into_iter().chain((count > 1).then_some(count)));
        let parameters = if model.family().has_free_parameters() { description.parameters.len() } else { 0 };
        let [unknowns, variances] = terms.outside();
        let unknowns = Input::shape::<f64>(&[fits, p + unknowns]);
        let theta = (parameters > 0).then(|| Input::shape::<f64>(&per_fit(parameters)));

        let column = Input::resident_shape::<f64>(&[fits, n]);
        let rows = Inputs::new()
            .with("y", Input::resident_shape::<f64>(&[per_fit(description.data.len()), vec![n]].concat()))
            .with_optional("weights", has_weights.then_some(column))
            .with_optional("active", (fits > 1 && task.is_masked()).then(|| Input::shape::<u8>(&[fits])));
        // A Cox fit's own risk sets take the place of these, which serve to size it and to compile for it.
        let has_risk_sets = model.family().has_risk_sets();
        let slots = n.div_ceil(4);
        let rows = if has_risk_sets { rows.and(&Index::shapes(n, slots)) } else { rows };
        let mapped = rows.clone().with("map", Input::shape::<f64>(&[q, p]));
        let penalised = |r: usize| {
            let penalties = Inputs::new()
                .with("roots", Input::shape::<f64>(&[r, p]))
                .with("owner", Input::shape::<i64>(&[r]));
            let held = (fits > 1).then(|| Input::shape::<u8>(&[fits, p]));
            penalties.and(&mapped).with_optional("held", held).with("start", unknowns.clone())
        };

        let r = terms.penalties.iter().map(|penalty| penalty.root.nrows()).sum();
        let m = terms.penalties.len();
        match task {
            Task::Predictors => Inputs::new()
                .with("map", Input::shape::<f64>(&[q, p]))
                .with("beta", Input::shape::<f64>(&[fits, p]))
                .with_optional("active", (fits > 1).then(|| Input::shape::<u8>(&[fits]))),
            Task::Firth => penalised(r)
                .with("rho", Input::shape::<f64>(&[fits, m]))
                .with("fixed", Input::shape::<u8>(&[fits, p])),
            Task::RiskReport => rows
                .with("beta", Input::shape::<f64>(&[fits, q]))
                .with("times", Input::shape::<f64>(&[slots]))
                .with("periods", Input::shape::<f64>(&[11, slots]))
                .with("strata", Input::shape::<u8>(&[slots]))
                .with("marks", Input::shape::<i64>(&[slots.min(400)])),
            Task::ScoreVariance if has_risk_sets => rows.with("beta", Input::shape::<f64>(&[fits, q])),
            Task::FirstPass => {
                rows.with("beta", Input::shape::<f64>(&[fits, q])).with_optional("shape", theta)
            }
            Task::Blocks | Task::ScoreVariance => {
                mapped.clone().with("beta", Input::shape::<f64>(&[fits, p])).with_optional("shape", theta)
            }
            Task::Search { .. } => {
                let k = m + variances + parameters;
                penalised(r)
                    .with("groups", Input::shape::<i64>(&[m, 5]))
                    .with("columns", Input::shape::<i64>(&[r]))
                    .with("eigenvalues", Input::shape::<f64>(&[r]))
                    .with("bounds", Input::shape::<f64>(&[fits, k, 2]))
                    .with("guesses", Input::shape::<f64>(&[fits, SPARE_GUESSES, p]))
                    .with("resumed", Input::shape::<i64>(&[fits, Record::words(k, p, m)]))
                    .with("pause", Input::shape::<i64>(&[2]))
            }
            Task::Settle => penalised(r)
                .with("start", Input::shape::<f64>(&[fits, p]))
                .with("rho", Input::shape::<f64>(&[fits, m]))
                .with_optional("shape", theta)
                .keeping(["hessian", "root"]),
            Task::Refit { roots, penalties } => penalised(roots)
                .with("rho", Input::shape::<f64>(&[fits, penalties]))
                .with_optional("shape", theta)
                .keeping(["hessian", "root"]),
        }
    }
}

//! One fit's search between two runs: the record that the device goes on from, and what the host does for it.

use std::sync::Arc;

use super::{Found, Optimum};
use crate::{
    Error, Result,
    fit::{
        Iteration, Options,
        evaluate::{Proxy, Resumed, SPARE_GUESSES, Share, Source},
        problem::Problem,
    },
    ops::reml::{Bounds, LONGEST_STEP, MAX_ROUNDS, Record, Settings, Stage, Table},
};

/// Where a search begins.
#[derive(Clone)]
pub struct Start {
    pub(super) rho: Vec<f64>,
    /// The guesses for β, to be tried in turn.
    pub(super) guesses: Vec<Vec<f64>>,
    /// The Newton steps that led here.
    pub(super) steps: usize,
    pub(super) longest_step: f64,
    pub(super) saturated: Table,
    /// For another start than the first, the best end so far.
    pub(super) rival: Option<Rival>,
}

#[derive(Clone)]
pub(super) struct Rival {
    /// The criterion there, or infinity if that is no minimum.
    value: f64,
    edf: Vec<f64>,
}

pub struct Search {
    pub source: Source,
    problem: Arc<Problem>,
    start: Start,
    bounds: Vec<Bounds>,
    /// The record, and the vectors that go with it, in the graphs' columns.
    state: Vec<i64>,
    beta: Vec<f64>,
    guesses: Vec<f64>,
}

/// What a run has made of a search.
pub enum Progress {
    /// It is to be resumed.
    Going(Box<Search>),
    /// It has ended, and the run has its covariance.
    Ended(Box<Optimum>),
    /// It was a restart, and has not beaten its rival.
    Lost,
    Failed(Error),
}

impl Start {
    /// The first start, given all that the problem now knows.
    pub fn new(problem: &Problem) -> Self {
        Self {
            rho: problem.hyperparameters.start(),
            guesses: problem.guesses(),
            steps: 0,
            longest_step: LONGEST_STEP,
            saturated: problem.saturated,
            rival: None,
        }
    }

    /// The same, with a minimum to beat.
    pub fn against(self, Found { optimum, .. }: &Found) -> Self {
        let value = if optimum.is_minimum() { optimum.point.value } else { f64::INFINITY };
        Self { rival: Some(Rival { value, edf: optimum.edf.clone() }), ..self }
    }
}

impl Search {
    pub fn new(problem: &Arc<Problem>, start: Start, source: Source, options: &Options) -> Self {
        let bounds = problem.hyperparameters.bounds();
        let [p, m] = sizes(problem);
        let mut state = vec![0; Record::words(bounds.len(), p, m)];
        let Record { search, entries, .. } = Record::new(&mut state, &bounds, [p, m]);
        // A deviance that is quadratic is expanded about a fit near every minimum, so that little of it cancels.
        let is_quadratic =
            source == Source::Expansion && problem.outcome.response().family.has_constant_weights();
        let centre = Some(&problem.initial.centre).filter(|centre| is_quadratic && !centre.is_empty());
        let guesses = centre.map_or(&start.guesses[..], std::slice::from_ref);
        let spares = &guesses[1..guesses.len().min(1 + SPARE_GUESSES)];

        search.stage = if source == Source::Expansion { Stage::Expanding } else { Stage::Stepping };
        search.steps = saturating(start.steps);
        // A restart begins at the β of a minimum.
        search.moved = if start.rival.is_some() { 1.0 } else { f64::INFINITY };
        search.saturated = start.saturated;
        search.settings = Settings {
            longest_step: start.longest_step,
            rival: start.rival.as_ref().map_or(f64::INFINITY, |rival| rival.value),
            max_steps: if problem.initial.is_wholly_separated() {
                0
            } else {
                saturating(options.max_iterations)
            },
            spare_guesses: saturating(spares.len()),
            is_restart: start.rival.is_some(),
            is_surrogate: source == Source::Expansion && !is_quadratic,
            ..problem.settings()
        };
        for (j, (entry, hyperparameter)) in entries.iter_mut().zip(problem.hyperparameters.iter()).enumerate()
        {
            entry.trial = start.rho[j];
            entry.unit = hyperparameter.unit();
            entry.balance = hyperparameter.balance;
            entry.rival_edf = start.rival.as_ref().map_or(0.0, |rival| rival.edf[j]);
        }
        let mut spares =
            Vec::from_iter(spares.iter().flat_map(|guess| problem.widened(guess).into_iter().take(p)));
        spares.resize(SPARE_GUESSES * p, 0.0);
        // A first pass at 0 serves as the first round's, and the next round can shorten its step.
        let is_at_zero = search.settings.is_surrogate && guesses[0].iter().all(|&beta| beta == 0.0);
        let step = problem.initial.step_from_zero.as_ref().filter(|_| is_at_zero);
        if step.is_some() {
            (search.has_anchor, search.anchor_deviance) = (true, problem.totals.null.deviance);
        }
        let beta = problem.widened(step.unwrap_or(&guesses[0]));
        Self { source, problem: problem.clone(), start, bounds, state, beta, guesses: spares }
    }

    /// The same, with its first rounds on a proxy. A fit that may have no minimum is not worth it.
    pub fn begun_on(mut self, proxy: &Proxy) -> Self {
        let is_plain = self.problem.has_an_event_for_each() && self.problem.initial.separation().is_none();
        if self.source == Source::Expansion && is_plain {
            self.source = Source::Proxy;
            self.record().search.settings.proxy_error = proxy.error;
        }
        self
    }

    pub fn is_restart(&self) -> bool {
        self.start.rival.is_some()
    }

    /// Its Newton steps, with those that led to its start.
    pub fn steps(&mut self) -> usize {
        self.record().search.steps as usize
    }

    pub fn resumed(&self, place: usize) -> Resumed<'_> {
        Resumed {
            place,
            problem: &self.problem,
            state: &self.state,
            beta: &self.beta,
            guesses: &self.guesses,
        }
    }

    /// Takes a run's outputs, and returns the steps that it made, unless this is a restart.
    pub fn update(&mut self, outputs: &Share) -> Result<Vec<Iteration>> {
        self.state.copy_from_slice(outputs.slice("state")?);
        self.beta.copy_from_slice(outputs.slice("beta")?);
        let search = self.record().search;
        let count = if search.settings.is_restart { 0 } else { search.logged as usize };
        search.logged = 0;
        let steps = search.log[..count].iter();
        Ok(steps
            .map(|at| Iteration { steps: at.steps as usize, reml: at.value, gradient: at.steepest })
            .collect())
    }

    /// Whether [`progress`](Self::progress) has to evaluate the saturated likelihood, which may be slow.
    pub fn is_tabulated(&self) -> bool {
        self.problem.totals.saturated.nodes.len() > 1
    }

    pub fn progress(mut self, options: &Options) -> Progress {
        let problem = self.problem.clone();
        let is_restart = self.is_restart();
        let Record { search, entries, anchor, best_hessian, .. } =
            Record::new(&mut self.state, &self.bounds, sizes(&problem));
        if std::mem::take(&mut search.waits) {
            // The device's own guess at the scale is only an extrapolation.
            let exact = || {
                problem.profile_scale(&problem.outcome.response().family, search.tried.objective).scale.ln()
            };
            search.saturated =
                problem.tabulate(if search.settings.has_parameter { search.wanted } else { exact() });
            search.has_waited = !search.settings.is_surrogate;
        }
        match search.stage {
            Stage::HandedOn => {
                (search.stage, search.has_anchor, search.rounds) = (Stage::Expanding, false, 0);
                search.moved = std::mem::take(&mut search.settings.proxy_error);
                Progress::Going(Self { source: Source::Expansion, ..self }.into())
            }
            Stage::Ended | Stage::Failed | Stage::Left if self.source == Source::Proxy => {
                Progress::Going(Self::new(&problem, self.start, Source::Expansion, options).into())
            }
            Stage::Ended if search.stands() => Progress::Ended(
                Optimum::new(&problem, search, entries, best_hessian, problem.narrowed(&self.beta)).into(),
            ),
            Stage::Ended | Stage::Failed if is_restart => Progress::Lost,
            Stage::Ended | Stage::Failed | Stage::Idle => {
                Progress::Failed(Error::Numerical { node: "reml".into(), status: search.tried.status })
            }
            Stage::Left => {
                let mut start = self.start;
                if search.rounds == MAX_ROUNDS && search.has_anchor {
                    // The last step is untried, and may have overshot by far.
                    start.guesses.insert(0, problem.narrowed(anchor));
                    start.rho = entries.iter().map(|entry| entry.trial).collect();
                    start.steps = search.steps as usize;
                }
                Progress::Going(Self::new(&problem, start, Source::Rows, options).into())
            }
            Stage::Expanding | Stage::Stepping | Stage::Closing => Progress::Going(self.into()),
        }
    }

    fn record(&mut self) -> Record<'_> {
        Record::new(&mut self.state, &self.bounds, sizes(&self.problem))
    }
}

/// The graphs' coefficients, and the design's penalties.
fn sizes(problem: &Problem) -> [usize; 2] {
    [problem.solved.size(), problem.hyperparameters.smoothing().end]
}

fn saturating(count: usize) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

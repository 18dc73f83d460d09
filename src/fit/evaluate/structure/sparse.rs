//! A sparse arrow of random effects, with the design's coefficients dense beside it. `graphs/levels-pirls.toml` has the model.

use ndarray::{Array1, Array2, Array3};
use rayon::prelude::*;

use super::{Batch, Job, Structure, Task, Trial};
use crate::{
    Input, Inputs, Resident, Result, Value,
    fit::{Options, evaluate::Share, problem::Problem},
    graph::{Graph, Library},
    inference::{
        levels::{LevelPosterior, LevelSums},
        posterior::Sums,
    },
    model::{Levels, Model, levels::Entry},
    ops::Moments,
    util::parallel::GRAIN,
};

/// Under quadrature, a step of a hundredth of a standard error is the last, since the rules' errors could hide its fall.
const ENOUGH: f64 = 1e-4;

/// The rules give the score more accurately than the objective, so a step may seem to raise that by this much.
const SLACK: f64 = 0.1;

pub struct Sparse {
    model: Model,
    /// The inputs that PIRLS needs, and those that only a search does.
    system: Inputs,
    derivatives: Inputs,
}

fn resident<const N: usize>(arrays: [(&str, Value); N]) -> Inputs {
    arrays.into_iter().fold(Inputs::new(), |inputs, (name, value)| inputs.with(name, &Resident::new(value)))
}

/// A matrix, with each row written by `fill`.
fn by_row<T: Clone + Default + Send>(
    shape: (usize, usize),
    fill: impl Fn(usize, &mut [T]) + Sync,
) -> Array2<T> {
    let mut matrix = Array2::from_elem(shape, T::default());
    let lines = matrix.as_slice_mut().expect("it is new").par_chunks_mut(shape.1);
    lines.with_min_len(GRAIN).enumerate().for_each(|(row, line)| fill(row, line));
    matrix
}

impl Sparse {
    pub fn new(model: &Model, levels: &Levels) -> Self {
        let Levels {
            factors, entries, rows, whitening, pattern, integrated: Moments { effects, rank }, ..
        } = levels;
        let (n, columns) = rows.z.dim();
        let (t, u) = (levels.slot(columns), pattern.unknowns());
        let z = by_row((n, t), |row, line| {
            for term in &levels.terms {
                for a in term.columns.clone() {
                    line[levels.slot(a)] =
                        (term.columns.start..=a).map(|b| rows.z[[row, b]] * whitening[(b, a)]).sum::<f64>();
                }
            }
        });
        let places = by_row((n, t), |row, line| {
            for (factor, own) in factors.iter().zip(&rows.levels) {
                let first = levels.first(factor, own[row] as usize) as i32;
                line[levels.slots(factor)]
                    .iter_mut()
                    .zip(first..)
                    .for_each(|(place, unknown)| *place = unknown);
            }
        });
        let (mut spans, mut slots, mut averages) =
            (vec![[0; 2]; u], vec![[0; 2]; u], Array2::<f64>::zeros((u, t)));
        for (f, factor) in factors.iter().enumerate() {
            for (level, ends) in factor.starts.windows(2).enumerate() {
                for (unknown, slot) in (levels.first(factor, level)..).zip(levels.slots(factor)) {
                    spans[unknown] = [ends[0], ends[1]].map(|end| (f * n + end) as i32);
                    slots[unknown] = [slot as i32, level as i32];
                    averages[[unknown, slot]] = 1.0 / factor.count() as f64;
                }
            }
        }
        let group_starts = if *effects > 0 { &factors[0].starts[..] } else { &[0] };
        let spread = |group: usize| {
            let first = levels.first(&factors[0], group);
            (0..rank * rank)
                .filter_map(move |i| Some(pattern.entry(first + i / rank, first + i % rank)? as i64))
        };
        let mut table = Array3::<f64>::zeros((entries.len(), t, t));
        for (j, entry) in entries.iter().enumerate() {
            entry.elements.iter().for_each(|&(a, c)| table[[j, levels.slot(a), levels.slot(c)]] = 1.0);
        }
        let flags = |test: &dyn Fn(&Entry) -> bool| {
            Array1::from_iter(entries.iter().map(|entry| u8::from(test(entry)))).into()
        };
        let system = resident([
            ("z", z.into()),
            ("places", places.into()),
            ("members", Array1::from_iter(factors.iter().flat_map(|factor| &factor.members).copied()).into()),
            ("spans", Array2::from(spans).into()),
            (
                "is_effect",
                Array1::from_iter(slots.iter().map(|[slot, _]| u8::from(*slot as usize >= *rank))).into(),
            ),
            ("group_starts", Array1::from_iter(group_starts.iter().map(|&start| start as i64)).into()),
        ]);
        let derivatives = resident([
            ("table", table.into()),
            ("free", flags(&|entry| entry.is_free)),
            ("integrated", flags(&|entry| entry.elements[0].0 < *effects)),
            (
                "factors",
                Array1::from_iter(
                    (0..).zip(factors).flat_map(|(f, factor): (i32, _)| levels.slots(factor).map(move |_| f)),
                )
                .into(),
            ),
            ("slots", Array2::from(slots).into()),
            ("spread_entries", Array1::from_iter((0..group_starts.len() - 1).flat_map(spread)).into()),
            ("averages", averages.into()),
        ]);
        Self { model: model.clone(), system: system.and(&resident(pattern.arrays())), derivatives }
    }

    fn levels(&self) -> &Levels {
        self.model.terms().levels.as_ref().expect("it was made from those")
    }

    fn slots(&self) -> usize {
        self.levels().slot(self.levels().rows.z.ncols())
    }
}

impl Structure for Sparse {
    fn graph(&self, library: &Library, Job { task, fits, .. }: Job) -> Result<(Graph, Inputs)> {
        let layout @ Moments { effects, rank } = self.levels().integrated;
        let of_model = |name: &str| {
            let graph = library.graph(name)?.set("effects", effects as i64)?.set("rank", rank as i64)?;
            if effects > 0 { graph.set("enough", ENOUGH)?.set("slack", SLACK) } else { Ok(graph) }
        };
        Ok(match task {
            Task::Blocks => (library.graph("levels-start")?, self.system.only("z")),
            Task::Search { .. } => {
                let graph = of_model("levels-search")?.set("monomials", layout.monomials() as i64)?;
                // A step on a quadratic is exact, as for the arrow.
                let graph = match self.model.family().has_constant_weights() {
                    true => graph.set("tolerance", 0.9)?.set("slopes", 0)?,
                    false => graph,
                };
                (graph, self.system.clone().and(&self.derivatives))
            }
            Task::Refit { .. } => {
                let inputs = self
                    .system
                    .clone()
                    .with("lambda", Input::shape::<f64>(&[fits, self.slots(), self.slots()]));
                let large = [
                    "all",
                    "scaled",
                    "pressure",
                    "regression",
                    "factor",
                    "border_factor",
                    "border_complement",
                ];
                (of_model("levels-pirls")?.without_outputs(large), inputs)
            }
            Task::FirstPass
            | Task::Firth
            | Task::Predictors
            | Task::Settle
            | Task::RiskReport
            | Task::ScoreVariance => {
                unreachable!("a fit with levels has no such task of its own")
            }
        })
    }

    fn can_expand(&self) -> bool {
        false
    }

    /// As for the arrow, and the inverse at each entry.
    fn host_bytes(&self) -> usize {
        let pattern = &self.levels().pattern;
        size_of::<f64>()
            * (5 * pattern.unknowns() * (self.model.terms().map.ncols() + self.slots())
                + 2 * pattern.entries())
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
        let levels = self.levels();
        for ((_, problem), share) in problems.iter_mut().zip(shares) {
            let information = share.slice::<f64>("information")?;
            let each = levels.terms.iter().flat_map(|term| {
                let largest = |entry: &Entry| {
                    entry.elements.iter().map(|&(a, _)| information[levels.slot(a)]).fold(0.0, f64::max)
                };
                levels.entries[term.entries.clone()]
                    .iter()
                    .map(move |entry| largest(entry) / levels.factors[term.factor].count() as f64)
            });
            problem.add_outside(&Vec::from_iter(each), options);
        }
        Ok(Inputs::new())
    }

    fn at(&self, live: &Batch, trials: &[Trial]) -> Inputs {
        let (levels, t) = (self.levels(), self.slots());
        let values =
            live.stack(trials.iter().map(|trial| trial.problem.hyperparameters.factor_entries(trial.rho)));
        let mut lambda = Array3::<f64>::zeros((values.nrows(), t, t));
        for ((fit, j), &value) in values.indexed_iter() {
            levels.entries[j]
                .elements
                .iter()
                .for_each(|&(a, c)| lambda[[fit, levels.slot(a), levels.slot(c)]] = value);
        }
        Inputs::new().with("lambda", lambda)
    }

    fn outputs_by_column(&self) -> &'static [&'static str] {
        &["cross", "cross_inverse", "moves"]
    }

    fn complete<'a>(
        &self,
        sums: &mut Sums<'a>,
        outputs: &'a Share,
        Trial { problem, rho, beta, .. }: Trial<'a>,
    ) -> Result<()> {
        let levels = problem.outcome.terms().levels.as_ref().expect("it is of the same model");
        let rows = |name: &str, count: usize| {
            outputs
                .slice(name)
                .map(|values: &[f64]| faer::MatRef::from_row_major_slice(values, count, values.len() / count))
        };
        let unknowns = levels.pattern.unknowns();
        let own = LevelSums {
            unknowns: &beta[problem.basis.size()..],
            lambda: levels.lambda(&problem.hyperparameters.factor_entries(rho)),
            cross: rows("cross", unknowns)?,
            cross_inverse: rows("cross_inverse", unknowns)?,
            inverse: outputs.slice("level_inverse")?,
            with_means: rows("with_means", unknowns)?,
            moments: outputs.slice("moments")?,
            accuracy: outputs.slice::<f64>("accuracy")?.as_chunks().0,
            moves: rows("moves", levels.entries.len())?,
            sizes: outputs.slice("sizes")?,
        };
        let posterior = LevelPosterior::new(levels, own);
        sums.effects = vec![posterior.as_one_effect()];
        sums.levels = Some(posterior);
        Ok(())
    }
}

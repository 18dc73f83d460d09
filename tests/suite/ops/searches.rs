//! The ops of the search for λ. Those that rewrite a record are tested together, on searches whose ends are known.

use bytemuck::cast_slice;
use fitgraph::{
    Engine, Inputs, Outputs,
    graph::{Graph, Library},
    ops::reml::{Bounds, LONGEST_STEP, Record, Stage, Table},
};
use ndarray::{Array1, Array2, Array3, Axis, array, s};

use super::{
    algebra::by_fit,
    harness::{Case, Draw},
};

pub const TOGETHER: [&str; 4] = ["reml-criterion", "reml-step", "round-judge", "round-end"];

/// A row of `state` for each fit, with every hyperparameter free.
fn records(
    fits: usize,
    [k, p, m]: [usize; 3],
    mut fill: impl FnMut(usize, Record),
) -> (Array2<i64>, Array3<f64>) {
    let bounds = Array3::from_shape_fn((fits, k, 2), |(.., end)| [-25.0, 25.0][end]);
    let free = vec![Bounds { low: -25.0, high: 25.0 }; k];
    let mut state = Array2::zeros((fits, Record::words(k, p, m)));
    for (fit, row) in state.rows_mut().into_iter().enumerate() {
        fill(fit, Record::new(row.into_slice().unwrap(), &free, [p, m]));
    }
    (state, bounds)
}

pub fn flags(draw: &mut Draw) -> Vec<Case> {
    let [fits] = draw.dims([(9, 700)]);
    let stages = [Stage::Expanding, Stage::Stepping, Stage::Ended, Stage::Closing, Stage::Failed];
    let (state, _) = records(fits, [0; 3], |fit, Record { search, .. }| {
        search.stage = stages[fit % 5];
        (search.settings.is_surrogate, search.settings.is_searching) = (true, true);
        search.moved = if fit % 2 == 0 { 1.0 } else { 100.0 };
    });
    let going = (0..fits).filter(|fit| [0, 1, 3].contains(&(fit % 5))).count() as i64;
    let case = |trips: i64, pause: [i64; 2], goes: bool| {
        let flags = |set: &dyn Fn(usize) -> bool| Array1::from_shape_fn(fits, |fit| u8::from(set(fit)));
        Case::new("reml-flags")
            .reads("state", state.clone())
            .reads("pause", Array1::from_iter(pause))
            .updates("trips", ndarray::arr0(trips), ndarray::arr0(trips + 1))
            .writes("expanding", flags(&|fit| goes && [0, 3].contains(&(fit % 5))))
            .writes("sloping", flags(&|fit| goes && fit % 10 == 0))
            .writes("stepping", flags(&|fit| goes && fit % 5 == 1))
            .writes("standing", flags(&|fit| fit % 5 == 2))
    };
    vec![
        case(0, [0, going], true),
        case(2, [3, going - 1], true),
        case(3, [3, -1], false),
        case(1, [3, going], false),
    ]
}

pub fn trial(draw: &mut Draw) -> Vec<Case> {
    let [fits, m, d, p, effects] = draw.dims([(5, 40), (3, 20), (2, 3), (7, 300), (6, 2000)]);
    let k = m + d + 2;
    let [trials, best] = [(); 2].map(|()| draw.values((fits, k)));
    let slopes = draw.values((fits, m, p));
    let beta = draw.values((fits, p + effects));
    let spares = draw.values((fits, 2, p));
    // By turns a fit has made a step, has failed at its first guess, and has ended.
    let (state, bounds) = records(fits, [k, p, m], |fit, record| {
        record.search.stage = match fit % 6 {
            2 | 5 => Stage::Ended,
            // Its last round left that step to the next.
            3 => Stage::Expanding,
            _ => Stage::Stepping,
        };
        (record.search.has_best, record.search.failures) = (fit % 3 != 1, u32::from(fit % 3 == 1));
        record.beta_slopes.iter_mut().zip(slopes.slice(s![fit, .., ..])).for_each(|(to, from)| *to = *from);
        for (j, entry) in record.entries.iter_mut().enumerate() {
            (entry.trial, entry.unit) = (trials[[fit, j]], if j + 2 == k { 0.0 } else { 3.0 });
            (entry.best.rho, entry.best.shrinkage) = (best[[fit, j]], 0.25);
        }
    });
    let guess = by_fit(fits, p + effects, |fit| {
        let mut guess = beta.row(fit).to_owned();
        let growth = (&trials - &best).slice(s![fit, ..m]).exp() - 1.0;
        let shift = (&growth / (1.0 + 0.25 * &growth)).dot(&slopes.slice(s![fit, .., ..]));
        match fit % 3 {
            0 => guess.slice_mut(s![..p]).scaled_add(1.0, &shift),
            1 => guess = spares.slice(s![fit, 0, ..]).iter().copied().chain(vec![0.0; effects]).collect(),
            _ => {}
        }
        guess
    });
    let precision =
        by_fit(fits, (d, d), |fit| Array2::from_diag(&(3.0 * trials.slice(s![fit, m..m + d]).exp())));
    let case = Case::new("reml-trial").reads("state", state).reads("bounds", bounds).reads("beta", beta);
    vec![
        case.reads("guesses", spares)
            .writes("rho", trials.slice(s![.., ..m]).to_owned())
            .writes("precision", precision)
            .writes(
                "theta",
                ndarray::stack![Axis(1), trials.column(k - 2).exp(), 3.0 * &trials.column(k - 1)],
            )
            .writes("guess", guess),
    ]
}

/// A lone penalty, and two that share columns. The roots of those are diagonal but for a rotation, so that each
/// eigenvalue of their sum is known, even where one λ is 10²⁶ times the other and reaches only half of them. The second case is told those.
pub fn penalty_log_det(draw: &mut Draw) -> Vec<Case> {
    let [fits, lone, half] = draw.dims([(3, 9), (5, 40), (3, 45)]);
    let [lone, half] = [lone, half].map(|size| size.max(1));
    let shared = 2 * half;
    let sizes = draw.values(lone + half + shared).exp();
    let mirror = draw.values(shared) + 2.0;
    let rotation = Array2::eye(shared) - 2.0 / mirror.dot(&mirror) * outer(&mirror, &mirror);
    let mut roots = Array2::zeros((sizes.len(), 1 + lone + shared));
    (0..lone).for_each(|i| roots[[i, 1 + i]] = sizes[i]);
    for (row, i) in (lone..).zip((0..half).chain(0..shared)) {
        roots.slice_mut(s![row, 1 + lone..]).assign(&(sizes[row] * &rotation.row(i)));
    }
    let group = [lone, half + shared, shared];
    let groups = [([0, lone], [0, lone, lone]), ([lone, half], group), ([lone + half, shared], group)];
    let groups = Array2::from_shape_fn((3, 5), |(j, i)| [&groups[j].0[..], &groups[j].1].concat()[i] as i64);
    let columns = Array1::from_shape_fn(sizes.len(), |row| (1 + row).min(lone + shared) as i64);
    let mut rho = draw.values((fits, 3));
    rho.rows_mut().into_iter().skip(1).step_by(2).for_each(|mut far| far += &array![0.0, 30.0, -30.0]);

    let mut log_det = Array2::zeros((fits, 3));
    let mut gradient = log_det.clone();
    let mut hessian = Array3::zeros((fits, 3, 3));
    for fit in 0..fits {
        let part = |j: usize, row: usize| rho[[fit, j]].exp() * sizes[row].powi(2);
        log_det[[fit, 0]] = (0..lone).map(|row| part(0, row).ln()).sum();
        gradient[[fit, 0]] = lone as f64;
        for i in 0..shared {
            let [a, b] = [if i < half { part(1, lone + i) } else { 0.0 }, part(2, lone + half + i)];
            log_det[[fit, 1]] += (a + b).ln();
            gradient.slice_mut(s![fit, 1..]).scaled_add((a + b).recip(), &array![a, b]);
            let bend = a * b / (a + b).powi(2);
            hessian.slice_mut(s![fit, 1.., 1..]).scaled_add(bend, &array![[1.0, -1.0], [-1.0, 1.0]]);
        }
    }
    let case = |columns: Array1<i64>| {
        let case = Case::new("penalty-log-det").reads("roots", roots.clone()).reads("groups", groups.clone());
        let case = case.reads("columns", columns).reads("rho", rho.clone());
        case.writes("log_det", log_det.clone())
            .writes("gradient", gradient.clone())
            .writes("hessian", hessian.clone())
    };
    let directions = (1..=lone).chain(0..half).chain(0..shared).map(|i| i as i64).collect();
    let eigenvalues =
        Array1::from_shape_fn(sizes.len(), |row| if row < lone { 0.0 } else { sizes[row].powi(2) });
    vec![case(columns), case(directions).reads("eigenvalues", eigenvalues)]
}

fn outer(a: &Array1<f64>, b: &Array1<f64>) -> Array2<f64> {
    Array2::from_shape_fn((a.len(), b.len()), |(i, j)| a[i] * b[j])
}

/// Each level of a factor has a log rate with a penalty of its own, so each λ has a criterion of one variable.
struct Rates {
    /// The mean count in each level, for each fit.
    means: Array2<f64>,
    rounds: bool,
}

const EACH: usize = 3000;

impl Rates {
    fn new(rounds: bool) -> Self {
        Self { means: array![[1.5, 1.005, 0.9], [1.03, 3.0, 0.99], [0.97, 1.0, 1.1]], rounds }
    }

    /// β and log λ at the minimum of one level's criterion, by ternary search and Newton's method.
    fn minimum(mean: f64) -> [f64; 2] {
        let n = EACH as f64;
        let solve = |lambda: f64| {
            let newton = |b: f64| b + (n * (mean - b.exp()) - lambda * b) / (n * b.exp() + lambda);
            (0..30).fold(0.0, |b, _| newton(b))
        };
        let criterion = |rho: f64| {
            let b = solve(rho.exp());
            2.0 * n * (b.exp_m1() - mean * b) + rho.exp() * b * b + (n * (b - rho).exp()).ln_1p()
        };
        let (low, _) = (0..100).fold((-10.0, 25.0), |(low, high), _| {
            let third = (high - low) / 3.0;
            if criterion(low + third) < criterion(high - third) {
                (low, high - third)
            } else {
                (low + third, high)
            }
        });
        [solve(low.exp()), low]
    }

    fn inputs(&self) -> Inputs {
        let (fits, p) = self.means.dim();
        let (state, bounds) = records(fits, [p; 3], |_, Record { search, entries, .. }| {
            search.stage = if self.rounds { Stage::Expanding } else { Stage::Stepping };
            (search.moved, search.saturated) = (f64::INFINITY, Table::constant(0.0));
            let settings = &mut search.settings;
            (settings.rows, settings.null_weight) = ((p * EACH) as f64, (p * EACH) as f64);
            (settings.max_edf, settings.rival) = (f64::INFINITY, f64::INFINITY);
            (settings.longest_step, settings.max_steps, settings.penalties) = (LONGEST_STEP, 100, p as u32);
            (settings.is_surrogate, settings.is_searching) = (self.rounds, true);
            (settings.is_canonical, settings.has_an_event_for_each) = (true, true);
            entries.iter_mut().for_each(|entry| (entry.trial, entry.balance) = (5.0, 8.0));
        });
        let count = |fit: usize, row: usize| {
            let upto = |rows: usize| (self.means[[fit, row % p]] * rows as f64).round();
            upto(row / p + 1) - upto(row / p)
        };
        let order = Array1::from_iter(0..p as i64);
        Inputs::new()
            .with("x", Array2::from_shape_fn((p * EACH, p), |(row, level)| f64::from(row % p == level)))
            .with("y", Array2::from_shape_fn((fits, p * EACH), |(fit, row)| count(fit, row)))
            .with("map", Array2::<f64>::eye(p))
            .with("roots", Array2::<f64>::eye(p))
            .with("owner", order.clone())
            .with("widths", Array1::<i64>::zeros(p))
            .with("columns", order)
            .with("groups", Array2::from_shape_fn((p, 5), |(j, i)| [j as i64, 1, j as i64, 1, 1][i]))
            .with("bounds", bounds)
            .with("guesses", Array3::<f64>::zeros((fits, 0, p)))
            .with("resumed", state)
            .with("start", Array2::<f64>::zeros((fits, p)))
    }

    fn graph(&self) -> Graph {
        let graph = Library::standard().graph("search").unwrap().set("family", "poisson").unwrap();
        graph.set("rounds", i64::from(self.rounds)).unwrap()
    }

    /// Runs the searches to their ends, with a pause after so many trips. It counts the runs.
    async fn search(&self, engine: &Engine, trips: i64) -> (Outputs, usize) {
        let inputs = self.inputs().with("pause", array![trips, 0]);
        let program = engine.prepare(&self.graph(), inputs, 1).await.unwrap();
        let mut resumed = Inputs::new();
        for runs in 1..100 {
            let outputs = program.run(resumed).await.unwrap();
            if self.ends(&outputs).iter().all(|end| end.0 == Stage::Ended) {
                return (outputs, runs);
            }
            let [state, beta] = ["state", "beta"].map(|name| outputs.value(name).unwrap().clone());
            resumed = Inputs::new().with("resumed", state).with("start", beta);
        }
        panic!("a search never ended");
    }

    /// Each fit's stage, whether it is at a minimum, and its best ρ.
    fn ends(&self, outputs: &Outputs) -> Vec<(Stage, bool, Vec<f64>)> {
        let p = self.means.ncols();
        let bounds = vec![0.0; 2 * p];
        let mut state = outputs.slice::<i64>("state").unwrap().to_vec();
        let ends = state.chunks_mut(Record::words(p, p, p)).map(|words| {
            let Record { search, entries, .. } = Record::new(words, cast_slice(&bounds), [p, p]);
            (search.stage, search.is_minimum(), entries.iter().map(|entry| entry.best.rho).collect())
        });
        ends.collect()
    }
}

pub fn job() -> (Graph, Inputs) {
    let rates = Rates::new(true);
    (rates.graph(), rates.inputs())
}

async fn a_search_finds_each_fits_minimum_in_one_run(engine: Engine) {
    for rates in [Rates::new(false), Rates::new(true)] {
        let (outputs, runs) = rates.search(&engine, i64::MAX).await;
        let ops = &outputs.report().ops;
        assert!(runs == 1 && (!rates.rounds || TOGETHER.iter().all(|op| ops.contains_key(*op))));
        let beta = outputs.slice::<f64>("beta").unwrap();
        let ends = rates.ends(&outputs);
        assert!(ends.iter().all(|end| end.1));
        for ((&mean, beta), rho) in rates.means.iter().zip(beta).zip(ends.iter().flat_map(|end| &end.2)) {
            let [want_beta, want_rho] = Rates::minimum(mean);
            let is_on_tail = want_rho > 18.0 && *rho > 18.0;
            assert!((beta - want_beta).abs() < 2e-6, "{beta}, not {want_beta}, at a mean of {mean}");
            assert!(
                is_on_tail || (rho - want_rho).abs() < 1e-3,
                "{rho}, not {want_rho}, at a mean of {mean}"
            );
        }
    }
}

async fn a_paused_search_ends_with_the_same_bits(engine: Engine) {
    for rates in [Rates::new(false), Rates::new(true)] {
        let (whole, _) = rates.search(&engine, i64::MAX).await;
        let (paused, runs) = rates.search(&engine, 1).await;
        assert!(runs > 3);
        assert_eq!(rates.ends(&paused), rates.ends(&whole));
        assert_eq!(paused.slice::<f64>("beta").unwrap(), whole.slice::<f64>("beta").unwrap());
    }
}

on_every_backend!(a_search_finds_each_fits_minimum_in_one_run);
on_cpu_and_gpu!(a_paused_search_ends_with_the_same_bits);

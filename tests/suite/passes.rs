//! The ops that read rows, against dense arithmetic.

use fastrand::Rng;
use fitgraph::{
    Engine, Inputs, Outputs,
    design::{Design, Margin},
    graph::{Graph, Step},
};
use ndarray::{Array1, Array2, Array3, ArrayView1, ArrayView2, ArrayView3, Axis, Zip, array};

use crate::support::*;

const ROWS: [&str; 5] =
    ["x: design[n, q]", "y: f64[fits, n]", "weights: f64[fits, n]", "offset: f64[n]", "beta: f64[fits, q]"];

/// Widths on both sides of each boundary between kernels, odd and even, with and without compact blocks.
pub fn designs(rng: &mut Rng) -> Vec<Design> {
    let dense = [(1, 1), (0, 5), (70_001, 7), (1000, 32), (9001, 33), (20_011, 64), (777, 90), (9000, 128)];
    let wide = [(2500, 129), (4100, 256), (1500, 391)];
    let mut designs: Vec<_> =
        dense.into_iter().chain(wide).map(|(n, p)| design(rng, n, p, &[], &[])).collect();
    designs.push(design(rng, 3001, 0, &[4], &[3, 7]));
    designs.push(design(rng, 12_345, 3, &[22], &[20, 10, 20]));
    designs.push(design(rng, 5003, 4, &[117, 2], &[10, 140, 20]));
    let start = design(rng, 2001, 3, &[2], &[]);
    let tensor = with_product(rng, start, &[Part::Spline(5), Part::Spline(6)]).0;
    let sloped = with_product(rng, tensor, &[Part::Factor(7), Part::Dense(1)]).0;
    let wide = with_product(
        rng,
        sloped.clone(),
        &[Part::Factor(2), Part::Dense(5), Part::Spline(4), Part::Dense(3)],
    )
    .0;
    designs.extend([sloped, wide]);
    let rng = &mut Rng::with_seed(1);
    designs.extend([curved(rng, 1777, 3, 9), curved(rng, 901, 0, 150)]);
    designs.extend(thin_plates(rng));
    designs.extend(banded(rng));
    // The widest triangle that one block holds, and then pairs of panels, with a last one that is narrow or not.
    // The last is too wide for an older GPU to keep whole rows.
    designs.extend(
        [(9000, 207), (2113, 513), (2048, 610), (41, 1100)].map(|(n, p)| design(rng, n, p, &[], &[])),
    );
    designs
}

/// Splines and factors alone: as many as a thread can hold, with factors among the splines, one spline too many, and more
/// blocks than a warp has lanes.
fn banded(rng: &mut Rng) -> [Design; 4] {
    use Part::{Factor, Spline};
    let mut of = |n: usize, dense: usize, parts: &[Part]| {
        let start = design(rng, n, dense, &[], &[]);
        parts.chunks(1).fold(start, |design, part| with_product(rng, design, part).0)
    };
    [
        of(2311, 2, &Vec::from_iter((0..18).map(|i| if i == 0 { Factor(21) } else { Spline(10) }))),
        of(515, 5, &[Spline(23), Factor(3), Factor(18), Spline(4), Spline(17), Factor(2)]),
        of(300, 1, &[9; 18].map(Spline)),
        of(130, 1, &Vec::from_iter((0..37).map(|i| if i % 3 == 0 { Factor(2) } else { Spline(4) }))),
    ]
}

/// Curves after the dense columns, after another block, and on each side of a product.
fn curved(rng: &mut Rng, n: usize, dense: usize, widest: usize) -> Design {
    use Part::{Curves, Factor, Spline};
    let blocks: [&[Part]; 7] = [
        &[Curves(widest)],
        &[Curves(4)],
        &[Curves(3)],
        &[Factor(6)],
        &[Curves(5)],
        &[Factor(2), Curves(6)],
        &[Curves(3), Spline(5)],
    ];
    blocks
        .into_iter()
        .fold(design(rng, n, dense, &[], &[]), |design, parts| with_product(rng, design, parts).0)
}

#[test]
fn curves_are_cubics_in_the_distance_from_a_knot() {
    let cubics = Array3::from_shape_fn((3, 4, 2), |(piece, power, j)| (100 * piece + 10 * j + power) as f64);
    let margin = Margin::curves(&[1.0, 4.0], cubics.view(), &[0.0, 1.0, 3.0, 5.0]).unwrap();
    let design = Design::new(Array2::zeros((4, 0))).with_product(vec![margin]).unwrap();
    assert_eq!(design.to_dense(), array![[-2.0, -2.0], [100.0, 110.0], [1534.0, 1684.0], [806.0, 846.0]]);
    for (knots, x) in
        [(&[4.0, 1.0][..], 0.0), (&[1.0], 0.0), (&[1.0, f64::NAN], 0.0), (&[1.0, 4.0], f64::NAN)]
    {
        assert!(Margin::curves(knots, cubics.view(), &[x]).is_err());
    }
}

/// Curves with no product beside them: alone, in one window of columns and in two, and among mostly zeros.
fn thin_plates(rng: &mut Rng) -> [Design; 4] {
    use Part::{Curves, Factor, Spline};
    let mut of = |n: usize, dense: usize, parts: &[Part]| {
        let start = design(rng, n, dense, &[], &[]);
        parts.chunks(1).fold(start, |design, part| with_product(rng, design, part).0)
    };
    [
        of(1301, 0, &[Curves(9)]),
        of(703, 2, &[Curves(19), Curves(150), Curves(9), Factor(6), Spline(7)]),
        of(333, 1, &[Curves(70), Curves(190), Curves(9), Factor(30)]),
        of(2050, 1, &[Curves(3), Curves(5), Factor(40), Spline(20)]),
    ]
}

#[test]
fn a_product_has_its_last_margin_varying_fastest() {
    let parts = [Part::Factor(2), Part::Spline(5), Part::Dense(1), Part::Dense(3)];
    let (design, plain) = with_product(&mut Rng::with_seed(1), Design::new(Array2::zeros((20, 0))), &parts);
    let want = Array2::from_shape_fn((20, 30), |(i, j)| {
        plain[0][[i, j / 15]] * plain[1][[i, j / 3 % 5]] * plain[2][[i, 0]] * plain[3][[i, j % 3]]
    });
    assert_close("the product", design.to_dense().view(), want.view(), 1e-15);
}

struct Problem {
    x: Array2<f64>,
    y: Array2<f64>,
    weights: Array2<f64>,
    eta: Array2<f64>,
    /// The inputs that give η.
    predictors: Inputs,
    inputs: Inputs,
}

fn problem(rng: &mut Rng, design: Design, family: &str, fits: usize) -> Problem {
    let (x, offset) = (design.to_dense(), 0.2 * random(rng, design.rows()));
    let beta = random(rng, (fits, x.ncols())) * 0.5 / (x.ncols() as f64).sqrt();
    let eta = beta.dot(&x.t()) + &offset;
    let y = eta.map(|&eta| response(rng, family, eta));
    // Some rows have no weight, and then their response must not matter.
    let weights = random(rng, eta.dim()).mapv(|u| if u < -0.8 { 0.0 } else { 1.5 + u });
    let spoilt =
        Zip::from(&y).and(&weights).map_collect(|&y, &weight| if weight == 0.0 { f64::NAN } else { y });
    let predictors = Inputs::new().with("x", design).with("offset", offset).with("beta", beta);
    let inputs = predictors.clone().with("y", spoilt).with("weights", weights.view());
    Problem { x, y, weights, eta, predictors, inputs }
}

impl Problem {
    fn per_row(&self, fit: usize, term: impl Fn(f64, f64) -> f64) -> Array1<f64> {
        let rows = Zip::from(self.y.row(fit)).and(self.eta.row(fit)).and(self.weights.row(fit));
        rows.map_collect(|&y, &eta, &weight| weight * term(y, eta))
    }

    fn gram(&self, weights: Array1<f64>) -> Array2<f64> {
        self.x.t().dot(&(&self.x * &weights.insert_axis(Axis(1))))
    }
}

async fn the_pass_matches_dense_arithmetic(engine: Engine) {
    let rng = &mut Rng::with_seed(1);
    for (i, design) in designs(rng).into_iter().enumerate() {
        let (family, fits) = (FAMILIES[i % 6], 1 + i % 2);
        let what = format!("{family}, {} × {}", design.rows(), design.columns());
        let problem = problem(rng, design, family, fits);
        let graph = engine.library().graph("pass").unwrap().set("family", family).unwrap();
        let program = engine.prepare(&graph, problem.inputs.clone(), 2).await.unwrap();
        let (outputs, again) =
            (program.run(Inputs::new()).await.unwrap(), program.run(Inputs::new()).await.unwrap());
        assert_eq!(outputs.slice::<f64>("gram").unwrap(), again.slice::<f64>("gram").unwrap(), "{what}");
        let score: ArrayView2<f64> = outputs.array("score").unwrap();
        let gram: ArrayView3<f64> = outputs.array("gram").unwrap();
        for fit in 0..fits {
            let want = problem.per_row(fit, |y, eta| deviance(family, y, eta)).sum();
            assert_near(&what, outputs.slice("deviance").unwrap()[fit], want, 1e-12 * want);
            let [scores, weights] =
                [0, 1].map(|order| problem.per_row(fit, |y, eta| derivatives(family, y, eta)[order]));
            assert_close(&what, score.row(fit), problem.x.t().dot(&scores).view(), 1e-8);
            assert_close(&what, gram.index_axis(Axis(0), fit), problem.gram(weights).view(), 1e-7);
        }
    }
}

/// Differences limit the test above, so this one has weights that are known exactly.
async fn the_gram_matrix_is_float64_throughout(engine: Engine) {
    let rng = &mut Rng::with_seed(2);
    for p in [20, 100, 200] {
        let design = design(rng, 3000, p, &[], &[]);
        let problem = problem(rng, design, "gamma", 1);
        let graph = engine.library().graph("pass").unwrap().set("family", "gamma").unwrap();
        for (weighting, weight) in
            [("fisher", (|_, _| 1.0) as fn(f64, f64) -> f64), ("observed", |y, eta| y / eta.exp())]
        {
            let outputs =
                engine.run(&graph.clone().set("weighting", weighting).unwrap(), problem.inputs.clone()).await;
            let (outputs, want) = (outputs.unwrap(), problem.gram(problem.per_row(0, weight)));
            assert_close(weighting, outputs.array("gram").unwrap(), want.insert_axis(Axis(0)).view(), 1e-14);
        }
    }
}

/// Each form of the kernels, and for each a case in which a block has too many rows for one float32 sum.
async fn single_precision_touches_only_the_gram_matrix(engine: Engine) {
    let rng = &mut Rng::with_seed(6);
    let dense = [(100_001, 73, 12), (9001, 189, 1), (5000, 300, 1), (60_001, 521, 1)];
    let mut cases = Vec::from(dense.map(|(n, p, fits)| (design(rng, n, p, &[], &[]), fits)));
    cases.push((design(rng, 60_001, 2, &[22], &[10, 20, 10, 20]), 1));
    for (design, fits) in cases {
        let (q, what) = (design.columns(), format!("{} × {}", design.rows(), design.columns()));
        let problem = problem(rng, design, "gamma", fits);
        let graph = engine.library().graph("pass").unwrap().set("family", "gamma").unwrap();
        let graph = graph.set("precision", "mixed").unwrap();
        let program = engine.prepare(&graph, problem.inputs.clone(), 2).await.unwrap();
        let (outputs, again) =
            (program.run(Inputs::new()).await.unwrap(), program.run(Inputs::new()).await.unwrap());
        assert_eq!(outputs.slice::<f64>("gram").unwrap(), again.slice::<f64>("gram").unwrap(), "{what}");

        let (fit, scores): (_, ArrayView2<f64>) = (fits - 1, outputs.array("score").unwrap());
        let want = problem.per_row(fit, |y, eta| deviance("gamma", y, eta)).sum();
        assert_near(&what, outputs.slice("deviance").unwrap()[fit], want, 1e-12 * want);
        let want = problem.x.t().dot(&problem.per_row(fit, |y, eta| y / eta.exp() - 1.0));
        assert_close(&what, scores.row(fit), want.view(), 1e-12);
        let want = problem.gram(problem.per_row(fit, |y, eta| y / eta.exp()));
        let got = &outputs.slice::<f64>("gram").unwrap()[fit * q * q..];
        for ((i, j), &entry) in want.indexed_iter() {
            assert_near(&what, got[i * q + j], entry, 1e-4 * (want[[i, i]] * want[[j, j]]).sqrt());
            assert_eq!(got[i * q + j], got[j * q + i], "{what}");
        }
    }
}

async fn predictors_leverages_and_slopes_match_dense_arithmetic(engine: Engine) {
    let rng = &mut Rng::with_seed(3);
    for (i, design) in designs(rng).into_iter().enumerate() {
        let (family, q) = (FAMILIES[1 + i % 5], design.columns());
        let what = format!("{family}, {} × {q}", design.rows());
        let problem = problem(rng, design.clone(), family, 2);
        let (step, ports) = (Step::op("linear-predictor"), [ROWS[0], ROWS[3], ROWS[4]]);
        let outputs = run_op(&engine, step, &ports, &["eta: f64[fits, n]"], problem.predictors.clone()).await;
        assert_close(&what, outputs.array("eta").unwrap(), problem.eta.view(), 1e-13);

        let mut matrices = Array3::<f64>::zeros((2, q, q));
        matrices.outer_iter_mut().for_each(|mut matrix| matrix.assign(&definite(rng, q)));
        let inputs = Inputs::new().with("x", design).with("matrix", matrices.view());
        let ports = ["x: design[n, q]", "matrix: f64[fits, q, q]"];
        let outputs =
            run_op(&engine, Step::op("leverage"), &ports, &["leverage: f64[fits, n]"], inputs).await;
        let leverage: ArrayView2<f64> = outputs.array("leverage").unwrap();

        let (step, inputs) = (
            Step::op("log-det-slope").with("family", family),
            problem.inputs.clone().with("leverage", leverage),
        );
        let ports = [&ROWS[..], &["leverage: f64[fits, n]"]].concat();
        let slopes = run_op(&engine, step, &ports, &["slope: f64[fits, q]"], inputs).await;
        let slope: ArrayView2<f64> = slopes.array("slope").unwrap();
        for fit in 0..2 {
            let want = (problem.x.dot(&matrices.index_axis(Axis(0), fit)) * &problem.x).sum_axis(Axis(1));
            assert_close(&what, leverage.row(fit), want.view(), 1e-13);
            let weight = |y, eta| derivatives(family, y, eta)[1];
            let changes =
                problem.per_row(fit, |y, eta| (weight(y, eta + 1e-3) - weight(y, eta - 1e-3)) / 2e-3);
            assert_close(&what, slope.row(fit), problem.x.t().dot(&(want * changes)).view(), 1e-4);
        }
    }
}

/// Each way of planning the jobs of many fits: with and without sorting, in one chunk and in several.
fn shared_designs(rng: &mut Rng) -> Vec<Design> {
    let dense = [(1, 1), (5003, 48), (333, 64), (1201, 85)];
    let mut designs = Vec::from_iter(dense.map(|(n, p)| design(rng, n, p, &[], &[])));
    designs.push(design(rng, 25_001, 1, &[5], &[8, 9]));
    designs.push(design(rng, 700, 0, &[70, 2], &[10, 5, 61, 20]));
    designs.push(design(rng, 90, 67, &[3], &[400]));
    // Most of the factor's levels are empty.
    designs.push(
        curved(rng, 1500, 2, 70)
            .with_indicator(9, (0..1500).map(|i| 7 * u32::from(i > 2)).collect())
            .unwrap(),
    );
    designs.extend(thin_plates(rng));
    designs
}

/// The gamma family has weights that are known exactly.
async fn many_fits_match_dense_arithmetic_and_honour_their_mask(engine: Engine) {
    let rng = &mut Rng::with_seed(5);
    for (i, design) in shared_designs(rng).into_iter().enumerate() {
        let (fits, q) = (if design.columns() > 100 { 17 } else { [64, 83][i % 2] }, design.columns());
        let what = format!("{fits} fits of {} × {q}", design.rows());
        let (problem, half) = (problem(rng, design, "gamma", fits), random(rng, (fits, q, q)));
        let matrices = &half + &half.view().permuted_axes([0, 2, 1]);
        let inputs = problem.inputs.clone().with("matrix", matrices.view());
        for share in [1.0, 0.85, 0.1, 0.0] {
            let active = Array1::from_shape_simple_fn(fits, || u8::from(rng.f64() < share));
            let inputs =
                if share == 0.85 { with_own_offsets(&inputs, &problem.eta, q) } else { inputs.clone() };
            let program =
                engine.prepare(&every_row_op(), inputs.with("active", active.view()), 1).await.unwrap();
            let (outputs, again) =
                (program.run(Inputs::new()).await.unwrap(), program.run(Inputs::new()).await.unwrap());
            let of = |outputs: &Outputs, name: &str, fit: usize| {
                let all = outputs.slice::<f64>(name).unwrap();
                Array1::from(all[fit * all.len() / fits..][..all.len() / fits].to_vec())
            };
            for fit in 0..fits {
                if active[fit] == 0 {
                    let is_untouched = |name| of(&outputs, name, fit).iter().all(|value| value.is_nan());
                    assert!(ROW_OUTPUTS.iter().all(|(name, _)| is_untouched(name)), "{what}");
                    continue;
                }
                let weights = problem.per_row(fit, |y, eta| y / eta.exp());
                let leverage =
                    (problem.x.dot(&matrices.index_axis(Axis(0), fit)) * &problem.x).sum_axis(Axis(1));
                let wanted = [
                    array![problem.per_row(fit, |y, eta| deviance("gamma", y, eta)).sum()],
                    problem.x.t().dot(&problem.per_row(fit, |y, eta| y / eta.exp() - 1.0)),
                    problem.gram(weights.clone()).into_iter().collect(),
                    problem.eta.row(fit).to_owned(),
                    leverage.clone(),
                    -problem.x.t().dot(&(leverage * weights)),
                ];
                for ((name, _), want) in ROW_OUTPUTS.into_iter().zip(wanted) {
                    let got = of(&outputs, name, fit);
                    assert_close(&format!("{what}: {name} of fit {fit}"), got.view(), want.view(), 1e-11);
                    assert_eq!(got, of(&again, name, fit), "{what}");
                }
            }
        }
    }
}

/// The same η, given wholly as an offset for each fit.
fn with_own_offsets(inputs: &Inputs, eta: &Array2<f64>, q: usize) -> Inputs {
    inputs.clone().with("offset", eta.view()).with("beta", Array2::<f64>::zeros((eta.nrows(), q)))
}

const ROW_OUTPUTS: [(&str, &str); 6] = [
    ("deviance", "f64[fits]"),
    ("score", "f64[fits, q]"),
    ("gram", "f64[fits, q, q]"),
    ("eta", "f64[fits, n]"),
    ("leverage", "f64[fits, n]"),
    ("slope", "f64[fits, q]"),
];

fn every_row_op() -> Graph {
    let inputs = ROWS.into_iter().chain(["matrix: f64[fits, q, q]", "active: u8[fits]"]);
    let graph =
        inputs.filter_map(|port| port.split_once(": ")).fold(Graph::new("rows"), |graph, (name, of)| {
            graph.input(name, if name == "offset" { "f64[fits?, n]" } else { of })
        });
    let of_rows =
        |op| Step::op(op).with("family", "gamma").reads(["x", "y", "weights", "offset", "beta", "active"]);
    ROW_OUTPUTS
        .into_iter()
        .fold(graph, |graph, (name, of)| graph.output(name, of))
        .step(of_rows("pirls-pass").writes(["deviance", "score", "gram"]))
        .step(Step::op("linear-predictor").reads(["x", "offset", "beta", "active"]).writes(["eta"]))
        .step(Step::op("leverage").reads(["x", "matrix", "active"]).writes(["leverage"]))
        .step(of_rows("log-det-slope").reads(["leverage"]).writes(["slope"]))
}

/// For the kernels of many fits to be compiled: a dense design, a sorted one, and one with every kind of block.
pub fn shared_jobs() -> impl Iterator<Item = (Graph, Inputs)> {
    let rng = &mut Rng::with_seed(5);
    [design(rng, 10, 48, &[], &[]), design(rng, 10, 2, &[22], &[10, 90]), curved(rng, 10, 1, 9)]
        .into_iter()
        .map(|x| {
            let (matrix, active) =
                (Array3::<f64>::zeros((16, x.columns(), x.columns())), Array1::<u8>::ones(16));
            let inputs = problem(&mut Rng::with_seed(5), x, "gamma", 16).inputs;
            (every_row_op(), inputs.with("matrix", matrix).with("active", active))
        })
}

/// For the kernels of wide designs to be compiled, in each precision.
pub fn wide_jobs() -> impl Iterator<Item = (Graph, Inputs)> {
    let pass = cpu().library().graph("pass").unwrap().set("precision", "mixed").unwrap();
    [100, 521, 1801].into_iter().flat_map(move |q| {
        let rng = &mut Rng::with_seed(5);
        let x = design(rng, 10, q, &[], &[]);
        let inputs = problem(rng, x, "gamma", 1).inputs;
        let all = inputs.clone().with("matrix", Array3::<f64>::zeros((1, q, q)));
        [(pass.clone(), inputs), (every_row_op(), all.with("active", array![1u8]))]
    })
}

async fn residual_sums_skip_rows_without_weight(engine: Engine) {
    let repeated = |values: [f64; 3]| Array2::from_shape_fn((1, 30_000), |(_, i)| values[i % 3]);
    let inputs =
        Inputs::new().with("y", repeated([1.0, 8.0, f64::NAN])).with("weights", repeated([4.0, 1.0, 0.0]));
    let inputs = inputs.with("eta", repeated([2f64.ln(); 3]));
    for (family, want) in [("gamma", array![10.0, 5.0]), ("poisson", array![20.0, 2.5])] {
        let (step, ports) =
            (Step::op("residual-sums").with("family", family), [ROWS[1], ROWS[2], "eta: f64[fits, n]"]);
        let outputs = run_op(&engine, step, &ports, &["sums: f64[fits, 2]"], inputs.clone()).await;
        assert_close(family, ArrayView1::from(outputs.slice("sums").unwrap()), (want * 1e4).view(), 1e-12);
    }
}

on_every_backend!(
    the_pass_matches_dense_arithmetic,
    the_gram_matrix_is_float64_throughout,
    single_precision_touches_only_the_gram_matrix,
    predictors_leverages_and_slopes_match_dense_arithmetic,
    many_fits_match_dense_arithmetic_and_honour_their_mask,
    residual_sums_skip_rows_without_weight,
);

#[tokio::test]
async fn the_bits_do_not_depend_on_the_number_of_threads() {
    let rng = &mut Rng::with_seed(4);
    let design = design(rng, 30_000, 5, &[6], &[8]);
    let (problem, mut grams) = (problem(rng, design, "binomial", 1), Vec::new());
    for threads in [1, 5] {
        let engine = Engine::builder(fitgraph::GpuMode::Off).threads(threads).build().unwrap();
        let graph = engine.library().graph("pass").unwrap().set("family", "binomial").unwrap();
        grams.push(
            engine.run(&graph, problem.inputs.clone()).await.unwrap().slice::<f64>("gram").unwrap().to_vec(),
        );
    }
    assert_eq!(grams[0], grams[1]);
}

/// Resident inputs for `pass.toml`, on which a GPU would gain.
pub fn heavy_pass() -> Inputs {
    let x = fitgraph::Resident::new(design(&mut Rng::with_seed(1), 20_000, 100, &[], &[]));
    let y = fitgraph::Resident::new(Array2::<f64>::zeros((1, 20_000)));
    Inputs::new().with("x", &x).with("y", &y).with("beta", Array2::<f64>::zeros((1, 100)))
}

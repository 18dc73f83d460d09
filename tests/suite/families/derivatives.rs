//! Every derivative of every family, against differences and against the CPU.

use fastrand::Rng;
use fitgraph::{
    Engine, Family, Inputs,
    graph::{Graph, Step},
    likelihood::Support,
};
use ndarray::{Array2, Array3, ArrayD, Axis, s};

use super::KINDS;
use crate::support::*;

const RESULTS: [&str; 4] = ["deviance", "score", "weight", "slope"];
const FITS: usize = 2;

fn pairs(k: usize) -> usize {
    k * (k + 1) / 2
}

/// The type of a port with some columns for each fit.
fn columns(width: usize) -> String {
    if width > 1 { format!("f64[fits, {width}, n]") } else { "f64[fits, n]".into() }
}

fn squeezed(array: &Array3<f64>) -> ArrayD<f64> {
    if array.dim().1 > 1 {
        array.clone().into_dyn()
    } else {
        array.index_axis(Axis(1), 0).to_owned().into_dyn()
    }
}

/// The step's graph, with the inputs that both ops have.
fn graph(family: &Family, step: Step) -> Graph {
    let k = family.predictors();
    Graph::new("terms")
        .with_family(family)
        .input("y", &columns(family.description().data.len()))
        .input("weights", &columns(1))
        .input("eta", &columns(k))
        .input("leverage", &(columns(pairs(k)) + "?"))
        .step(step.with("family", "$family").reads(["y", "weights", "eta", "leverage"]))
}

pub fn row_terms(family: &Family) -> Graph {
    let k = family.predictors();
    let graph = graph(family, Step::op("row-terms").writes(RESULTS));
    RESULTS
        .into_iter()
        .zip([1, k, pairs(k), k])
        .fold(graph, |graph, (name, width)| graph.output(name, &columns(width)))
}

/// Random rows of a family, at which all is smooth.
struct Rows {
    family: Family,
    eta: Array3<f64>,
    leverage: Array3<f64>,
    inputs: Inputs,
}

impl Rows {
    fn new(family: Family, n: usize) -> Self {
        let (rng, description, k) = (&mut Rng::with_seed(4), family.description(), family.predictors());
        let y =
            Array3::from_shape_fn((FITS, description.data.len(), n), |(_, j, _)| match description.data[j] {
                Support::Proportion => f64::from(rng.bool()),
                Support::Count | Support::NonNegative => f64::from(rng.u8(..5)),
                Support::Category(count) => rng.usize(..count) as f64,
                Support::Positive | Support::Between(..) => 0.05 + 0.9 * rng.f64(),
                _ => 4.0 * rng.f64() - 2.0,
            });
        let centre = match (family.name(), family.link()) {
            ("binomial", "log") => -1.5,
            ("poisson", "identity" | "sqrt") => 1.5,
            _ => 0.0,
        };
        let mut eta = centre + 0.9 * random(rng, (FITS, k, n));
        eta.slice_mut(s![.., description.formulas().., ..]).mapv_inplace(|curve| 0.2 * curve);
        let leverage = random(rng, (FITS, pairs(k), n));
        let inputs = Inputs::new().with("y", squeezed(&y)).with("weights", random(rng, (FITS, n)).abs());
        let inputs = inputs.with("leverage", squeezed(&leverage)).with("eta", squeezed(&eta));
        Self { family, eta, leverage, inputs }
    }

    async fn terms(&self, engine: &Engine, family: &Family, eta: &Array3<f64>) -> [Array3<f64>; 4] {
        let outputs =
            engine.run(&row_terms(family), self.inputs.clone().with("eta", squeezed(eta))).await.unwrap();
        RESULTS.map(|name| {
            let (values, n) = (outputs.slice::<f64>(name).unwrap().to_vec(), eta.dim().2);
            Array3::from_shape_vec((FITS, values.len() / (FITS * n), n), values).unwrap()
        })
    }

    /// Σ h w over each row's whole matrix, from its lower triangle.
    fn trace(&self, weights: &Array3<f64>) -> Array2<f64> {
        let mut products = 2.0 * &self.leverage * weights;
        for a in 0..self.family.predictors() {
            products.index_axis_mut(Axis(1), pairs(a) + a).mapv_inplace(|twice| 0.5 * twice);
        }
        products.sum_axis(Axis(1))
    }

    fn parameter_job(&self) -> (Graph, Inputs, Array3<f64>) {
        let [k, count] = [self.family.predictors(), self.family.description().parameters.len()];
        let each = if count > 1 { format!(", {count}") } else { String::new() };
        let graph =
            graph(&self.family, Step::op("parameter-slope").reads(["pull"]).writes(["slope", "curvature"]))
                .input("pull", &columns(k))
                .output("slope", &format!("f64[fits{each}]"))
                .output("curvature", &format!("f64[fits{each}{each}]"));
        let pull = random(&mut Rng::with_seed(6), self.eta.dim());
        (graph, self.inputs.clone().with("pull", squeezed(&pull)), pull)
    }
}

/// Each has any parameters fixed.
fn families() -> impl Iterator<Item = Family> {
    let warped = ["marginal-slope(warp = 5)", "marginal-slope(warp = 4, link = 4)"];
    KINDS.map(|kind| kind.0).into_iter().chain(warped).map(|name| {
        let family: Family = name.parse().unwrap();
        let family = match name {
            "multinom" | "ocat" => family.with_levels(&["a", "b", "c", "d"]).unwrap(),
            _ => family,
        };
        match family.description().parameters.len() {
            0 => family,
            count => family.with_parameters(&[0.4, -0.3][..count]).unwrap(),
        }
    })
}

pub fn jobs(others: impl IntoIterator<Item = Family>) -> impl Iterator<Item = (Graph, Inputs)> {
    families().chain(others).map(|family| Rows::new(family, 3)).flat_map(|rows| {
        let of_parameters = (rows.family.parameters().count() > 0).then(|| rows.parameter_job());
        [(row_terms(&rows.family), rows.inputs)].into_iter().chain(of_parameters.map(|job| (job.0, job.1)))
    })
}

/// Holds a family's terms against the CPU's, and each of its derivatives against differences of the one before.
pub async fn differences_match(engine: &Engine, family: Family, n: usize) {
    const STEP: f64 = 1e-5;
    let (name, rows) = (family.to_string(), Rows::new(family, n));
    let at = async |engine: &Engine, eta: &Array3<f64>| rows.terms(engine, &rows.family, eta).await;
    let got = at(engine, &rows.eta).await;
    for ((got, want), what) in got.iter().zip(at(&cpu(), &rows.eta).await).zip(RESULTS) {
        assert_close(&format!("{name}: the CPU's {what}"), got.view(), want.view(), 1e-10);
    }
    let mut want = got.clone();
    for c in 0..rows.family.predictors() {
        let moved =
            |by: f64| Array3::from_shape_fn(rows.eta.dim(), |at| rows.eta[at] + by * f64::from(at.1 == c));
        let [up, down] = [at(engine, &moved(STEP)).await, at(engine, &moved(-STEP)).await];
        let [deviance, scores, weights] = [0, 1, 2].map(|i| (&up[i] - &down[i]) / (2.0 * STEP));
        want[1].slice_mut(s![.., c..=c, ..]).assign(&(-0.5 * deviance));
        want[2].slice_mut(s![.., pairs(c)..pairs(c + 1), ..]).assign(&-&scores.slice(s![.., ..=c, ..]));
        want[3].slice_mut(s![.., c, ..]).assign(&rows.trace(&weights));
    }
    for i in 1..4 {
        assert_close(&format!("{name}: {}", RESULTS[i]), got[i].view(), want[i].view(), 1e-6);
    }
}

async fn in_the_predictors(engine: Engine) {
    for family in families() {
        let n = if family.description().curves.is_empty() { 700 } else { 40 };
        differences_match(&engine, family, n).await;
    }
}

async fn in_the_parameters(engine: Engine) {
    const STEP: f64 = 1e-4;
    for family in families().filter(|family| family.parameters().count() > 0) {
        let (name, rows) = (family.to_string(), Rows::new(family, 700));
        let (graph, inputs, pull) = rows.parameter_job();
        let got = engine.run(&graph, inputs).await.unwrap();
        let values = Vec::from_iter(rows.family.parameters().map(|(_, value)| value));
        let count = values.len();
        // Half the deviance, and that with the rest of what moves the criterion.
        let at = async |moves: [(usize, f64); 2]| {
            let mut values = values.clone();
            moves.into_iter().for_each(|(j, by)| values[j] += by);
            let family = rows.family.clone().with_parameters(&values).unwrap();
            let [deviance, scores, weights, _] = rows.terms(&cpu(), &family, &rows.eta).await;
            let deviance = deviance.sum_axis(Axis(1));
            let all = &deviance + rows.trace(&weights) + (&pull * scores).sum_axis(Axis(1));
            [deviance, all].map(|terms| 0.5 * terms.sum_axis(Axis(1)))
        };
        let (mut slope, mut curvature) = (Array2::zeros((FITS, count)), Array3::zeros((FITS, count, count)));
        for (j, l) in (0..count).flat_map(|j| (0..count).map(move |l| (j, l))) {
            for [a, b] in [[1.0, 1.0], [1.0, -1.0], [-1.0, 1.0], [-1.0, -1.0]] {
                let [deviance, all] = at([(j, a * STEP), (l, b * STEP)]).await;
                curvature.slice_mut(s![.., j, l]).scaled_add(a * b / (2.0 * STEP).powi(2), &deviance);
                slope.column_mut(j).scaled_add(a * f64::from(j == l) / (4.0 * STEP), &all);
            }
        }
        for (what, want, tolerance) in
            [("slope", slope.flatten(), 1e-6), ("curvature", curvature.flatten(), 1e-5)]
        {
            assert_close(
                &format!("{name}: {what}"),
                got.slice::<f64>(what).unwrap().into(),
                want.view(),
                tolerance,
            );
        }
    }
}

cases!(in_the_predictors: cpu_builder().build().unwrap(); on_gpu: gpu_builder().build().unwrap());
cases!(in_the_parameters: cpu_builder().build().unwrap(); on_gpu: gpu_builder().build().unwrap());

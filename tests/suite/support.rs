//! Random problems, plain reference arithmetic, and a way to run one test on every back end.

use fastrand::Rng;
use fitgraph::{
    Engine, GpuMode, Inputs, Outputs,
    design::{Design, Margin, Spline},
    engine::Builder,
    graph::{Graph, Step},
};
use ndarray::{Array, Array2, ArrayView, ArrayView2, Dimension, ShapeBuilder};

pub const FAMILIES: [&str; 6] =
    ["gaussian", "binomial", "binomial(probit)", "binomial(cloglog)", "poisson", "gamma"];

/// Settings that keep Open MPI to shared memory and loopback, and end a hang as a failure.
#[cfg(feature = "cli")]
pub const MPI_ON_ONE_MACHINE: [(&str, &str); 8] = [
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("OMPI_MCA_pml", "ob1"),
    ("OMPI_MCA_btl", "self,vader"),
    ("OMPI_MCA_plm", "isolated"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
    ("MPIEXEC_TIMEOUT", "300"),
];

/// An error as the command line prints it.
pub fn worded(error: fitgraph::Error) -> String {
    crate::wording::message(&error.message())
}

/// A table's warnings as the command line prints them, one on each line.
#[cfg(feature = "files")]
pub fn warnings(table: &fitgraph::table::Table) -> String {
    crate::wording::warnings(table.warnings()).join("\n")
}

/// A way to spoil an input, and what the error must then say.
pub type Damage<T> = (fn(&mut T), &'static str);

/// Makes a test of each case, which are ignored unless they run on the CPU.
macro_rules! cases {
    ($test:ident: $on_cpu:expr; $($name:ident: $on_gpu:expr),*) => {
        mod $test {
            use crate::support::{cpu_builder, gpu_builder};

            #[tokio::test]
            async fn on_cpu() {
                super::$test($on_cpu).await;
            }

            $(
                #[tokio::test]
                #[ignore = "needs a GPU"]
                async fn $name() {
                    super::$test($on_gpu).await;
                }
            )*
        }
    };
}

/// Runs each `async fn(Builder)` on the three executors.
macro_rules! on_every_executor {
    ($($test:ident),* $(,)?) => {$(
        cases!($test: cpu_builder(); on_gpu: gpu_builder(), on_gpu_streams: gpu_builder().executor(fitgraph::engine::Executor::Streams));
    )*};
}

/// Runs each `async fn(Engine)` on the three executors, and with the kernels of other GPUs.
macro_rules! on_every_backend {
    ($($test:ident),* $(,)?) => {$(
        cases!($test: cpu_builder().build().unwrap();
            on_gpu: gpu_builder().build().unwrap(),
            on_gpu_streams: gpu_builder().executor(fitgraph::engine::Executor::Streams).build().unwrap(),
            on_gpu_as_sm_120: gpu_builder().capability(120).build().unwrap(),
            on_gpu_as_sm_86: gpu_builder().capability(86).build().unwrap(),
            on_gpu_as_sm_80: gpu_builder().capability(80).build().unwrap(),
            on_gpu_as_sm_75: gpu_builder().capability(75).build().unwrap());
    )*};
}

/// Runs each `async fn(Engine)` on the three executors.
macro_rules! on_cpu_and_gpu {
    ($($test:ident),* $(,)?) => {$(
        cases!($test: cpu_builder().build().unwrap();
            on_gpu: gpu_builder().build().unwrap(),
            on_gpu_streams: gpu_builder().executor(fitgraph::engine::Executor::Streams).build().unwrap());
    )*};
}

/// Tests share a cache of their own.
pub const CACHE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/cache");

pub fn builder(mode: GpuMode) -> Builder {
    Engine::builder(mode).threads(2).cache(Some(CACHE.into()))
}

pub fn cpu_builder() -> Builder {
    builder(GpuMode::Off)
}

pub fn gpu_builder() -> Builder {
    builder(GpuMode::Required).threads(0)
}

pub fn cpu() -> Engine {
    cpu_builder().build().unwrap()
}

/// Runs one op, whose ports are given as `name: type`.
pub async fn run_op(engine: &Engine, step: Step, reads: &[&str], writes: &[&str], inputs: Inputs) -> Outputs {
    let (mut graph, mut step) = (Graph::new("test"), step);
    for (name, of) in reads.iter().map(|port| port.split_once(": ").unwrap()) {
        (graph, step) = (graph.input(name, of), step.reads([name]));
    }
    for (name, of) in writes.iter().map(|port| port.split_once(": ").unwrap()) {
        (graph, step) = (graph.output(name, of), step.writes([name]));
    }
    engine.run(&graph.step(step), inputs).await.unwrap()
}

/// Uniform on (−1, 1).
pub fn random<D: Dimension>(rng: &mut Rng, shape: impl ShapeBuilder<Dim = D>) -> Array<f64, D> {
    Array::from_shape_simple_fn(shape, || 2.0 * rng.f64() - 1.0)
}

pub fn definite(rng: &mut Rng, size: usize) -> Array2<f64> {
    let root = random(rng, (size + 3, size));
    root.t().dot(&root) + Array2::<f64>::eye(size)
}

/// Dense columns, then factors with these numbers of levels, then splines with these numbers of knots.
pub fn design(rng: &mut Rng, n: usize, dense: usize, levels: &[usize], knots: &[usize]) -> Design {
    let mut design = Design::new(random(rng, (n, dense)));
    for &levels in levels {
        design = design.with_indicator(levels, (0..n).map(|_| rng.u32(..levels as u32)).collect()).unwrap();
    }
    for &k in knots {
        let knots: Vec<f64> = (0..k).map(|j| 1.8 * (j as f64 + 0.4 * rng.f64()) / k as f64 - 0.8).collect();
        design = design.with_banded(&Spline::natural(&knots).unwrap(), &random(rng, n).to_vec()).unwrap();
    }
    design
}

/// A margin, with its columns.
pub enum Part {
    Factor(usize),
    Spline(usize),
    Dense(usize),
    Curves(usize),
}

/// Also returns each margin as a plain matrix.
pub fn with_product(rng: &mut Rng, design: Design, parts: &[Part]) -> (Design, Vec<Array2<f64>>) {
    let n = design.rows();
    let margins = Vec::from_iter(parts.iter().map(|part| match *part {
        Part::Factor(levels) => {
            Margin::indicator(levels, (0..n).map(|_| rng.u32(..levels as u32)).collect()).unwrap()
        }
        Part::Spline(k) => {
            let knots = Vec::from_iter((0..k + 4).map(|j| (j as f64 - 3.0) / k as f64 - 0.5));
            Margin::banded(&Spline::b_splines(&knots).unwrap(), &random(rng, n).to_vec()).unwrap()
        }
        Part::Dense(columns) => Margin::dense(random(rng, (n, columns))),
        Part::Curves(columns) => {
            let cubics = random(rng, (5, 4, columns));
            Margin::curves(&[-0.7, -0.1, 0.2, 0.8], cubics.view(), &random(rng, n).to_vec()).unwrap()
        }
    }));
    let alone = |margin: &Margin| {
        Design::new(Array2::zeros((n, 0))).with_product(vec![margin.clone()]).unwrap().to_dense()
    };
    let plain = margins.iter().map(alone).collect();
    (design.with_product(margins).unwrap(), plain)
}

/// A response in the family's range, that has some relation to `eta`.
pub fn response(rng: &mut Rng, family: &str, eta: f64) -> f64 {
    let mean = family.parse::<fitgraph::Family>().unwrap().mean(eta);
    match family {
        "gaussian" => mean + rng.f64() - 0.5,
        "poisson" => (2.0 * mean * rng.f64()).round(),
        "gamma" => -0.5 * mean * (rng.f64() * rng.f64()).ln(),
        _ => f64::from(rng.f64() < mean),
    }
}

/// One row's deviance, from the textbook formulas in μ.
pub fn deviance(family: &str, y: f64, eta: f64) -> f64 {
    let mu =
        if family == "poisson" { eta.exp() } else { family.parse::<fitgraph::Family>().unwrap().mean(eta) };
    let entropy = |y: f64, mu: f64| if y == 0.0 { 0.0 } else { y * (y / mu).ln() };
    match family {
        "gaussian" => (y - mu).powi(2),
        "poisson" => 2.0 * (entropy(y, mu) - (y - mu)),
        "gamma" => 2.0 * ((y - mu) / mu - (y / mu).ln()),
        _ => 2.0 * (entropy(y, mu) + entropy(1.0 - y, 1.0 - mu)),
    }
}

/// A row's score and observed weight, by differences of its deviance. Good to about 10⁻⁸.
pub fn derivatives(family: &str, y: f64, eta: f64) -> [f64; 2] {
    let (h, at) = (2e-3, |steps: f64| deviance(family, y, eta + steps * 2e-3));
    let first = (8.0 * (at(1.0) - at(-1.0)) - (at(2.0) - at(-2.0))) / (12.0 * h);
    let second = (16.0 * (at(1.0) + at(-1.0)) - (at(2.0) + at(-2.0)) - 30.0 * at(0.0)) / (12.0 * h * h);
    [-0.5 * first, 0.5 * second]
}

/// The inverse and the log determinant of a definite matrix, by Gauss-Jordan elimination.
pub fn invert(matrix: ArrayView2<f64>) -> (Array2<f64>, f64) {
    let (mut left, mut right, mut log_det) = (matrix.to_owned(), Array2::<f64>::eye(matrix.nrows()), 0.0);
    for k in 0..matrix.nrows() {
        log_det += left[[k, k]].ln();
        let factors = left.column(k).to_owned();
        for side in [&mut left, &mut right] {
            let pivot_row = &side.row(k) / factors[k];
            (0..factors.len()).for_each(|i| side.row_mut(i).scaled_add(-factors[i], &pivot_row));
            side.row_mut(k).assign(&pivot_row);
        }
    }
    (right, log_det)
}

/// Compares with a tolerance relative to the largest element wanted. NaN fails.
#[track_caller]
pub fn assert_close<D: Dimension>(
    what: &str,
    got: ArrayView<f64, D>,
    want: ArrayView<f64, D>,
    tolerance: f64,
) {
    assert_eq!(got.shape(), want.shape(), "{what}");
    let allowed = tolerance * want.fold(0.0f64, |largest, value| largest.max(value.abs()));
    for (i, (got, want)) in got.iter().zip(&want).enumerate() {
        assert!((got - want).abs() <= allowed, "{what}: element {i} is {got}, not {want}");
    }
}

#[track_caller]
pub fn assert_near(what: &str, got: f64, want: f64, allowed: f64) {
    assert!((got - want).abs() <= allowed, "{what} is {got}, not {want}");
}

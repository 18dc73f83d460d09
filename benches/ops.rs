//! The op library on the GPU, beside PyTorch and CuPy: `cargo bench --bench ops [NAME]…`.
//!
//! Each case is first verified against the CPU. The time is then the median wall time of `Program::run` on
//! resident inputs, up to having the results on the device. It exits 1 if a case misses its floor.

mod support;

use fastrand::Rng;
use fitgraph::{
    Engine, GpuMode, Inputs, Outputs, Resident, Status, Value,
    design::Design,
    graph::{Graph, Step},
};
use ndarray::{Array1, ArrayD, Dimension};
use rayon::prelude::*;
use support::{Result, is_chosen, median_ms, peer_ms};

/// No op may take over 1.1 times as long as its faster peer.
const LEVEL: f64 = 1.0 / 1.1;

/// A case's name, its sizes, and the least acceptable ratio to the peer. `peers/ops.py` has the same names.
const CASES: &[(&str, &[usize], f64)] = &[
    ("gemm", &[4096, 4096, 4096], LEVEL),
    ("gemm", &[1000, 1000, 1000], LEVEL),
    ("gemm-tn", &[256, 256, 200_000], LEVEL),
    ("gemm-nt", &[200_000, 256, 256], LEVEL),
    ("gemm-tt", &[2048, 2048, 2048], LEVEL),
    ("gemv", &[1_000_000, 64], LEVEL),
    ("gemv", &[8000, 8000], LEVEL),
    ("gemv-t", &[1_000_000, 64], LEVEL),
    ("gemv-t", &[8000, 8000], LEVEL),
    ("batched-abt", &[16_000, 32, 32, 32], LEVEL),
    ("shared-b", &[16_000, 32, 64, 64], LEVEL),
    ("xtwx", &[4_000_000, 32], 2.0),
    ("xtwx", &[2_000_000, 64], 2.0),
    ("xtwx", &[1_000_000, 128], 2.0),
    ("xtwx", &[200_000, 512], LEVEL),
    ("xtwx-xtwy", &[2_000_000, 64, 8], 2.0),
    ("xtwx-xtwy", &[1_000_000, 128, 8], 2.0),
    ("xtwy", &[2_000_000, 32, 32], 2.0),
    ("xtwy", &[500_000, 128, 128], 2.0),
    ("xtwy", &[100_000, 512, 512], LEVEL),
    ("joint-hessian", &[2_000_000, 32, 32], 2.0),
    ("joint-hessian", &[1_000_000, 64, 64], 2.0),
    ("joint-hessian", &[500_000, 128, 128], 2.0),
    ("cholesky", &[1, 200], LEVEL),
    ("cholesky", &[1, 2048], LEVEL),
    ("cholesky", &[16_000, 5], LEVEL),
    ("cholesky", &[16_000, 20], LEVEL),
    ("cholesky", &[16_000, 50], LEVEL),
    ("cholesky-solve", &[1, 200, 1], LEVEL),
    ("cholesky-solve", &[1, 2048, 1], LEVEL),
    ("cholesky-solve", &[1, 2048, 2048], LEVEL),
    ("cholesky-solve", &[16_000, 20, 1], LEVEL),
    ("cholesky-inverse", &[1, 200], LEVEL),
    ("cholesky-inverse", &[1, 2048], LEVEL),
    ("cholesky-inverse", &[16_000, 20], LEVEL),
    ("cholesky-inverse", &[16_000, 50], LEVEL),
    ("triangular-solve", &[1, 2048, 1], LEVEL),
    ("triangular-solve", &[1, 2048, 2048], LEVEL),
    ("triangular-solve", &[16_000, 20, 8], LEVEL),
    ("eigen", &[1, 200], LEVEL),
    ("eigen", &[1, 1024], LEVEL),
    ("eigen", &[4000, 20], LEVEL),
    ("csr", &[2_000_000, 1000, 16], LEVEL),
    ("csr", &[500_000, 200_000, 64], LEVEL),
    ("csr-t", &[2_000_000, 1000, 16], LEVEL),
    ("csr-t", &[500_000, 200_000, 64], LEVEL),
    ("csr-gram", &[500_000, 1000, 16], LEVEL),
    ("matern", &[100_000, 2000, 2], LEVEL),
    ("thin-plate", &[100_000, 2000, 2], LEVEL),
    ("screen-candidates", &[500_000, 64, 64], LEVEL),
    ("screen-steps", &[1_000_000, 64, 8], LEVEL),
    ("best-atoms", &[100_000, 64, 4096, 8], LEVEL),
    ("axpy", &[40_000_000], LEVEL),
    ("sum", &[80_000_000], LEVEL),
    ("row-max", &[1_000_000, 64], LEVEL),
    ("column-sums", &[1_000_000, 64], LEVEL),
];

/// One op with its inputs, and the types of what it writes.
struct Case {
    step: Step,
    inputs: Vec<(&'static str, String, Value)>,
    outputs: Vec<(&'static str, String)>,
}

/// Uniform on (−1, 1).
fn random(shape: &[usize], seed: usize) -> ArrayD<f64> {
    let mut values = ArrayD::zeros(shape);
    values.as_slice_mut().expect("it is new").par_chunks_mut(1 << 16).enumerate().for_each(|(i, run)| {
        let mut rng = Rng::with_seed((i << 8 | seed) as u64);
        run.fill_with(|| 2.0 * rng.f64() - 1.0);
    });
    values
}

impl Case {
    fn new(op: &str) -> Self {
        Self { step: Step::op(op), inputs: Vec::new(), outputs: Vec::new() }
    }

    fn with(self, param: &str, value: impl Into<toml::Value>) -> Self {
        Self { step: self.step.with(param, value), ..self }
    }

    fn given(mut self, port: &'static str, element: &str, shape: &[usize], value: impl Into<Value>) -> Self {
        self.inputs.push((port, format!("{element}{shape:?}"), value.into()));
        Self { step: self.step.reads([port]), ..self }
    }

    fn shaped(
        self,
        port: &'static str,
        shape: &[usize],
        shaping: impl Fn(ArrayD<f64>) -> ArrayD<f64>,
    ) -> Self {
        let values = shaping(random(shape, self.inputs.len()));
        self.given(port, "f64", shape, values)
    }

    fn reads(self, port: &'static str, shape: &[usize]) -> Self {
        self.shaped(port, shape, |values| values)
    }

    fn design(self, port: &'static str, shape: [usize; 2]) -> Self {
        let x = random(&shape, self.inputs.len()).into_dimensionality().expect("it has two axes");
        self.given(port, "design", &shape, Design::new(x))
    }

    /// Lower triangles that are well conditioned both as factors and as symmetric matrices.
    fn triangles(self, port: &'static str, fits: usize, p: usize) -> Self {
        self.shaped(port, &[fits, p, p], |mut all| {
            for (index, entry) in all.indexed_iter_mut() {
                let [i, j] = [1, 2].map(|axis| index.slice()[axis]);
                *entry = if j < i { *entry / (p as f64).sqrt() } else { f64::from(i == j) * (4.0 + *entry) };
            }
            all
        })
    }

    /// A row has one entry in each of `each` equal stretches of the columns.
    fn sparse(self, [n, p, each]: [usize; 3]) -> Self {
        let mut rng = Rng::with_seed(1);
        let columns =
            Array1::from_shape_fn(n * each, |i| (i % each * (p / each) + rng.usize(..p / each)) as i32);
        let case =
            self.given("offsets", "i64", &[n + 1], Array1::from_shape_fn(n + 1, |i| (i * each) as i64));
        case.given("columns", "i32", &[n * each], columns).reads("values", &[n * each])
    }

    /// A logistic model's rows and penalty.
    fn logistic(self, n: usize, q: usize) -> Self {
        let case = self
            .with("family", "binomial")
            .design("x", [n, q])
            .shaped("y", &[n], |y| y.mapv(|u| f64::from(u > 0.0)));
        case.reads("penalty", &[q, q])
    }

    fn gives(mut self, port: &'static str, element: &str, shape: &[usize]) -> Self {
        self.outputs.push((port, format!("{element}{shape:?}")));
        Self { step: self.step.writes([port]), ..self }
    }

    fn writes(self, port: &'static str, shape: &[usize]) -> Self {
        self.gives(port, "f64", shape)
    }

    /// Its results are declared by `Graph::output` or by `Graph::local`.
    fn graph(&self, declare: fn(Graph, &str, &str) -> Graph) -> Graph {
        let graph = self.inputs.iter().fold(Graph::new("case"), |graph, (port, of, _)| graph.input(port, of));
        self.outputs.iter().fold(graph, |graph, (port, of)| declare(graph, port, of)).step(self.step.clone())
    }

    fn resident(&self) -> Inputs {
        self.inputs
            .iter()
            .fold(Inputs::new(), |inputs, (port, _, value)| inputs.with(port, &Resident::new(value.clone())))
    }
}

fn case(name: &str, sizes: &[usize]) -> Case {
    let product = |indices: &str, [a, b, c]: [&[usize]; 3]| {
        Case::new("product").with("indices", indices).reads("a", a).reads("b", b).writes("c", c)
    };
    let map = |formula: &str, indices: &str, a: &[usize], out: &[usize]| {
        Case::new("map").with("formula", formula).with("indices", indices).reads("a", a).writes("out", out)
    };
    let weighted = |op, n, q| Case::new(op).design("x", [n, q]).reads("weights", &[n]);
    let solve = |op, port, [f, p, m]: [usize; 3]| {
        Case::new(op)
            .with("many", true)
            .triangles(port, f, p)
            .reads("right", &[f, p, m])
            .writes("solution", &[f, p, m])
    };
    match (name, sizes) {
        ("gemm", &[i, k, j]) => product("ij,jk->ik", [&[i, j], &[j, k], &[i, k]]),
        ("gemm-tn", &[i, k, j]) => product("ji,jk->ik", [&[j, i], &[j, k], &[i, k]]),
        ("gemm-nt", &[i, k, j]) => product("ij,kj->ik", [&[i, j], &[k, j], &[i, k]]),
        ("gemm-tt", &[i, k, j]) => product("ji,kj->ik", [&[j, i], &[k, j], &[i, k]]),
        ("gemv", &[i, j]) => product("ij,j->i", [&[i, j], &[j], &[i]]),
        ("gemv-t", &[i, j]) => product("ij,i->j", [&[i, j], &[i], &[j]]),
        ("batched-abt", &[f, i, k, j]) => product("fij,fkj->fik", [&[f, i, j], &[f, k, j], &[f, i, k]]),
        ("shared-b", &[f, i, k, j]) => product("fij,jk->fik", [&[f, i, j], &[j, k], &[f, i, k]]),
        ("xtwx", &[n, q]) => weighted("weighted-gram", n, q).writes("gram", &[q, q]),
        ("xtwy", &[n, q, m]) => weighted("weighted-cross", n, q).reads("y", &[n, m]).writes("cross", &[q, m]),
        ("xtwx-xtwy", &[_, q, _]) => case("xtwy", sizes).writes("gram", &[q, q]),
        ("joint-hessian", &[n, a, b]) => {
            let case =
                Case::new(name).design("x_a", [n, a]).design("x_b", [n, b]).writes("hessian", &[a + b; 2]);
            case.reads("w_aa", &[n]).reads("w_ab", &[n]).reads("w_bb", &[n])
        }
        ("cholesky", &[f, p]) => Case::new(name)
            .triangles("matrix", f, p)
            .writes("factor", &[f, p, p])
            .writes("log_det", &[f])
            .gives("status", "status", &[f]),
        ("cholesky-solve", &[f, p, m]) => solve(name, "factor", [f, p, m]),
        ("cholesky-inverse", &[f, p]) => {
            Case::new(name).triangles("factor", f, p).writes("inverse", &[f, p, p])
        }
        ("triangular-solve", &[f, p, m]) => solve(name, "matrix", [f, p, m]).gives("status", "status", &[f]),
        ("eigen", &[f, p]) => Case::new("symmetric-eigen")
            .triangles("matrix", f, p)
            .writes("values", &[f, p])
            .writes("vectors", &[f, p, p])
            .gives("status", "status", &[f]),
        ("csr", &[n, p, each]) => {
            Case::new("csr-product").sparse([n, p, each]).reads("vector", &[p]).writes("image", &[n])
        }
        ("csr-t", &[n, p, each]) => Case::new("csr-product")
            .with("transpose", true)
            .sparse([n, p, each])
            .reads("vector", &[n])
            .writes("image", &[p]),
        ("csr-gram", &[n, p, each]) => {
            Case::new(name).sparse([n, p, each]).reads("weights", &[n]).writes("gram", &[p, p])
        }
        ("matern" | "thin-plate", &[n, m, d]) => Case::new("kernel-product")
            .with("kernel", name)
            .reads("points", &[n, d])
            .reads("centres", &[m, d])
            .reads("vector", &[m])
            .writes("image", &[n]),
        ("screen-candidates", &[n, q, c]) => {
            Case::new(name).logistic(n, q).reads("candidates", &[c, q]).writes("objective", &[c])
        }
        ("screen-steps", &[n, q, c]) => Case::new(name)
            .logistic(n, q)
            .reads("beta", &[q])
            .reads("step", &[q])
            .reads("lengths", &[c])
            .writes("objective", &[c]),
        ("best-atoms", &[n, q, m, keep]) => Case::new(name)
            .design("x", [n, q])
            .reads("atoms", &[m, q])
            .gives("best", "i64", &[n, keep])
            .writes("scores", &[n, keep]),
        ("axpy", &[n]) => map("a + 0.5 * b", "i,i->i", &[n], &[n]).reads("b", &[n]),
        ("sum", &[n]) => map("a", "i->", &[n], &[]),
        ("row-max", &[i, j]) => map("a", "ij->i", &[i, j], &[i]).with("reduce", "max"),
        ("column-sums", &[i, j]) => map("a", "ij->j", &[i, j], &[j]),
        _ => unreachable!("{name} has no case for {sizes:?}"),
    }
}

/// Relative to the largest element of each output.
fn largest_error(got: &Outputs, want: &Outputs) -> Result<f64> {
    let mut largest = 0.0f64;
    for (name, want) in want.iter() {
        let got = got.value(name)?;
        let (Some(got), Some(want)) = (got.view::<f64>(), want.view::<f64>()) else {
            let is_fine = got.view::<Status>().is_none_or(|all| all.iter().all(Status::is_fine));
            (is_fine && got.view::<i64>() == want.view())
                .then_some(())
                .ok_or(format!("the GPU's {name} is wrong"))?;
            continue;
        };
        let size = want.iter().fold(0.0f64, |size, value| size.max(value.abs()));
        for error in got.iter().zip(&want).map(|(got, want)| (got - want).abs() / size) {
            // Eigenvectors of close eigenvalues are the least well determined of these results.
            if error.is_nan() || error > 1e-9 {
                return Err(format!("the GPU's {name} is wrong by {error:e}").into());
            }
            largest = largest.max(error);
        }
    }
    Ok(largest)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let cases = Vec::from_iter(CASES.iter().filter(|(name, ..)| is_chosen(name)));
    let joined = |sizes: &[usize], with: &str| Vec::from_iter(sizes.iter().map(usize::to_string)).join(with);
    let peers =
        peer_ms("ops.py", cases.iter().map(|(name, sizes, _)| format!("{name} {}", joined(sizes, " "))))?;
    let (gpu, cpu, mut missed) = (Engine::new(GpuMode::Required)?, Engine::new(GpuMode::Off)?, 0);

    println!("| Case | Sizes | Error | Peer, ms | fitgraph, ms | Ratio |\n|---|---|---|---|---|---|");
    for (&&(name, sizes, floor), peer) in cases.iter().zip(peers) {
        let case = case(name, sizes);
        let (returning, resident) = (case.graph(Graph::output), case.resident());
        let (got, want) =
            tokio::try_join!(gpu.run(&returning, resident.clone()), cpu.run(&returning, case.resident()))?;
        let error = largest_error(&got, &want).map_err(|error| format!("{name} {sizes:?}: {error}"))?;
        let ours = median_ms(&gpu.prepare(&case.graph(Graph::local), resident, 1).await?).await?;
        let note = if peer / ours < floor { format!(", below {floor:.2}") } else { String::new() };
        println!(
            "| {name} | {} | {error:.0e} | {peer:.3} | {ours:.3} | {:.2}{note} |",
            joined(sizes, ", "),
            peer / ours
        );
        missed += usize::from(peer / ours < floor);
    }
    if missed == 0 { Ok(()) } else { Err(format!("{missed} cases missed their floor").into()) }
}

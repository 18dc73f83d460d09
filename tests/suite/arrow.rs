//! Arrow-Schur against a dense solve.

use fastrand::Rng;
use fitgraph::{
    Engine, Error, Inputs, Outputs, Status,
    graph::{Graph, Step},
};
use ndarray::{Array1, Array2, Array3, ArrayView1, ArrayView2, ArrayView3, Axis, concatenate, s, stack};
use tokio::task::JoinSet;

use crate::support::*;

/// The first rung of a ridge's ladder, as a part of its scale.
const FIRST: f64 = 1.0 / 65536.0;

#[derive(Clone)]
pub struct System {
    pub d: Array3<f64>,
    b: Array3<f64>,
    g_t: Array2<f64>,
    c: Array2<f64>,
    g_beta: Array1<f64>,
    ridges: [f64; 2],
    pub sizes: Option<Array1<i64>>,
}

impl System {
    pub fn new([n, d, k]: [usize; 3]) -> Self {
        let rng = &mut Rng::with_seed((n + 100 * d + 10_000 * k) as u64);
        let (mut blocks, b) = (Array3::zeros((n, d, d)), random(rng, (n, d, k)));
        blocks.outer_iter_mut().for_each(|mut block| block.assign(&definite(rng, d)));
        // No block's eigenvalue is below 1, so this leaves the Schur complement definite.
        let rows = b.to_shape((n * d, k)).unwrap();
        let (c, g_t, g_beta) = (rows.t().dot(&rows) + definite(rng, k), random(rng, (n, d)), random(rng, k));
        Self { d: blocks, b, g_t, c, g_beta, ridges: [0.01, 0.02], sizes: None }
    }

    /// With NaN in all that is to be ignored.
    pub fn ragged(mut self) -> Self {
        let (n, d, _) = self.b.dim();
        let sizes = Array1::from_shape_fn(n, |i| (d + 5 * i) % (d + 1));
        for (i, &size) in sizes.iter().enumerate() {
            self.d.slice_mut(s![i, size.., ..]).fill(f64::NAN);
            self.d.slice_mut(s![i, .., size..]).fill(f64::NAN);
            self.b.slice_mut(s![i, size.., ..]).fill(f64::NAN);
            self.g_t.slice_mut(s![i, size..]).fill(f64::NAN);
        }
        Self { sizes: Some(sizes.mapv(|size| size as i64)), ..self }
    }

    /// Those of a graph's inputs that it has.
    pub fn inputs(&self, graph: &Graph) -> Inputs {
        graph.inputs().fold(Inputs::new(), |inputs, (name, ..)| match name {
            "d_blocks" => inputs.with(name, self.d.view()),
            "b_blocks" => inputs.with(name, self.b.view()),
            "g_t" => inputs.with(name, self.g_t.view()),
            "c" | "hessian" => inputs.with(name, self.c.view()),
            "g_beta" => inputs.with(name, self.g_beta.view()),
            "ridge_t" => inputs.with(name, self.ridges[0]),
            "ridge_beta" => inputs.with(name, self.ridges[1]),
            "sizes" => inputs.with_optional(name, self.sizes.clone()),
            _ => inputs,
        })
    }

    async fn run(&self, engine: &Engine, graph: &Graph) -> fitgraph::Result<Outputs> {
        engine.run(graph, self.inputs(graph)).await
    }

    fn is_used(&self, row: usize) -> bool {
        let (n, d, _) = self.b.dim();
        row >= n * d || self.sizes.as_ref().is_none_or(|sizes| ((row % d) as i64) < sizes[row / d])
    }

    /// The inverse of the whole matrix, which is zero in the unused rows, and its log determinant.
    fn dense_inverse(&self, ridges: [f64; 2]) -> (Array2<f64>, f64) {
        let ((n, d, k), both_used) = (self.b.dim(), |i, j| self.is_used(i) && self.is_used(j));
        let whole = Array2::from_shape_fn((n * d + k, n * d + k), |(i, j)| {
            let (i, j, ridge) = (i.min(j), i.max(j), f64::from(i == j) * ridges[usize::from(i >= n * d)]);
            match () {
                () if !both_used(i, j) => f64::from(i == j),
                () if i >= n * d => self.c[[i - n * d, j - n * d]] + ridge,
                () if j >= n * d => self.b[[i / d, i % d, j - n * d]],
                () if i / d == j / d => self.d[[i / d, i % d, j % d]] + ridge,
                () => 0.0,
            }
        });
        let (inverse, log_det) = invert(whole.view());
        (
            Array2::from_shape_fn(
                inverse.dim(),
                |(i, j)| if both_used(i, j) { inverse[[i, j]] } else { 0.0 },
            ),
            log_det,
        )
    }

    fn assert_step(&self, what: &str, outputs: &Outputs, inverse: &Array2<f64>) {
        let gradient = self.g_t.iter().chain(&self.g_beta).enumerate();
        let gradient = Array1::from_iter(gradient.map(|(i, &g)| if self.is_used(i) { g } else { 0.0 }));
        let [local, border] =
            ["delta_t", "delta_beta"].map(|name| ArrayView1::from(outputs.slice::<f64>(name).unwrap()));
        assert_close(
            what,
            concatenate![Axis(0), local, border].view(),
            (-inverse.dot(&gradient)).view(),
            1e-10,
        );
    }

    /// Solves, compares with a dense solve at the ridges used, and returns those.
    async fn check(&self, engine: &Engine, graph: &Graph) -> [f64; 2] {
        let (outputs, what) =
            (self.run(engine, graph).await.unwrap(), format!("n, d, k = {:?}", self.b.dim()));
        let ridges = ["ridge_t_used", "ridge_beta_used"].map(|name| scalar(&outputs, name));
        let (inverse, log_det) = self.dense_inverse(ridges);
        assert!(log_det.is_finite(), "{what}: the ridges leave it indefinite");
        self.assert_step(&what, &outputs, &inverse);
        if outputs.report().ops.contains_key("cg-begin") {
            assert!(scalar(&outputs, "log_det").is_nan());
        } else {
            assert_near(&what, scalar(&outputs, "log_det"), log_det, 1e-9);
        }
        ridges
    }
}

fn scalar(outputs: &Outputs, name: &str) -> f64 {
    outputs.slice(name).unwrap()[0]
}

fn direct(engine: &Engine) -> Graph {
    engine.library().graph("arrow-schur").unwrap()
}

fn iterative(engine: &Engine) -> Graph {
    direct(engine).set("direct_limit", 0).unwrap()
}

/// Each side of each size at which a kernel changes: its lanes, its squares, or the kernel itself.
pub fn boundaries() -> Vec<[usize; 3]> {
    let blocks =
        [1, 2, 3, 4, 5, 8, 9, 16, 17, 31, 32, 33, 65].map(|d| [d, if d % 2 == 0 { 7 } else { d + 3 }]);
    let borders = [1, 2, 16, 17, 32, 33, 64, 65, 96, 97, 128, 129, 257].map(|k| [2 + k % 2, k]);
    let corners = [[32, 1], [32, 32], [32, 128], [32, 129], [33, 128], [33, 130], [170, 3], [90, 2]];
    blocks.into_iter().chain(borders).chain(corners).map(|[d, k]| [150usize.div_ceil(d) + 1, d, k]).collect()
}

/// Concurrently, so that the kernels compile on every core.
async fn check_all(engine: &Engine, graph: Graph, systems: impl Iterator<Item = System>) {
    let mut checks = JoinSet::new();
    for system in systems {
        let (engine, graph) = (engine.clone(), graph.clone());
        checks.spawn(async move { assert_eq!(system.check(&engine, &graph).await, system.ridges) });
    }
    checks.join_all().await;
}

async fn every_shape_matches_a_dense_solve(engine: Engine) {
    check_all(&engine, direct(&engine), boundaries().into_iter().map(System::new)).await;
}

const KINDS: [[usize; 3]; 5] = [[70, 2, 32], [30, 5, 8], [7, 17, 20], [40, 3, 129], [5, 33, 36]];

async fn ragged_blocks_ignore_their_other_rows(engine: Engine) {
    check_all(&engine, direct(&engine), KINDS.into_iter().map(|shape| System::new(shape).ragged())).await;
}

async fn conjugate_gradients_match_a_dense_solve(engine: Engine) {
    let systems = KINDS.into_iter().map(System::new).flat_map(|system| [system.clone().ragged(), system]);
    check_all(&engine, iterative(&engine), systems).await;
    let hasty = iterative(&engine).set("most_iterations", 3).unwrap();
    let error = System::new(KINDS[0]).run(&engine, &hasty).await.unwrap_err();
    assert!(
        matches!(error, Error::Numerical { status, .. } if status == Status::not_converged(0)),
        "{error}"
    );
}

async fn empty_input_works(engine: Engine) {
    for graph in [direct(&engine), iterative(&engine)] {
        let shapes = [[0, 2, 32], [0, 33, 3], [5, 0, 3], [5, 2, 0], [0, 0, 0], [1, 1, 1]];
        check_all(&engine, graph, shapes.into_iter().map(System::new)).await;
    }
}

/// Too many blocks for a dense solve, and enough that each thread takes several.
async fn a_long_system_leaves_no_residual(engine: Engine) {
    for [n, d, k] in [[300_001, 2, 32], [20_001, 17, 20], [9_001, 3, 129], [2_501, 33, 36]] {
        let system = System::new([n, d, k]);
        let outputs = system.run(&engine, &direct(&engine)).await.unwrap();
        let (local, border): (ArrayView2<f64>, ArrayView1<f64>) =
            (outputs.array("delta_t").unwrap(), outputs.array("delta_beta").unwrap());
        let (mut top, mut bottom) =
            (system.ridges[0] * &local, system.c.dot(&border) + system.ridges[1] * &border);
        for (i, (block, b)) in system.d.outer_iter().zip(system.b.outer_iter()).enumerate() {
            top.row_mut(i).scaled_add(1.0, &(block.dot(&local.row(i)) + b.dot(&border)));
            bottom += &b.t().dot(&local.row(i));
        }
        assert_close("the blocks' rows", (-top).view(), system.g_t.view(), 1e-12);
        assert_close("the border's rows", (-bottom).view(), system.g_beta.view(), 1e-10);
    }
}

async fn each_ridge_climbs_its_own_ladder(engine: Engine) {
    for graph in [direct(&engine), iterative(&engine)] {
        for [n, d, k] in [KINDS[1], KINDS[4]] {
            let sound = System { ridges: [0.0, 0.0], ..System::new([n, d, k]) };
            let with_block = |block: Array2<f64>| {
                let mut system = sound.clone();
                system.d.slice_mut(s![3, .., ..]).assign(&block);
                system.b.slice_mut(s![3, .., ..]).fill(0.0);
                system
            };
            let mut two_failures = with_block(-Array2::eye(d));
            two_failures
                .d
                .slice_mut(s![4, .., ..])
                .assign(&Array2::from_diag(&Array1::linspace(-0.5, 1e4, d)));
            two_failures.b.slice_mut(s![4, .., ..]).fill(0.0);
            let hollow = 3.0 * (Array2::ones((d, d)) - Array2::<f64>::eye(d));
            // The scale is the largest diagonal entry of all that fail, or else their largest entry, or else 1.
            for (system, want) in [
                (with_block(-2.0 * Array2::eye(d)), 2.0 * FIRST * 1e5),
                (two_failures, 1e4 * FIRST * 1e1),
                (with_block(hollow), 3.0 * FIRST * 1e5),
                (with_block(Array2::zeros((d, d))), FIRST),
            ] {
                assert_eq!(system.check(&engine, &graph).await, [want, 0.0], "d = {d}");
            }
            let [ridge_t, ridge_beta] =
                System { c: -&sound.c, ridges: [0.01, 0.02], ..sound }.check(&engine, &graph).await;
            assert!(ridge_t == 0.01 && ridge_beta > 1.0, "{ridge_t}, {ridge_beta}");
        }
    }
}

async fn a_failure_names_its_block(engine: Engine) {
    for (graph, shape) in
        KINDS.map(|shape| (direct(&engine), shape)).into_iter().chain([(iterative(&engine), KINDS[1])])
    {
        let damages: [Damage<System>; 7] = [
            (|system| system.d[[3, 0, 1]] = f64::NAN, "blocks`: block 3 is not finite"),
            (|system| system.b[[4, 1, 7]] = f64::INFINITY, "blocks`: block 4 is not finite"),
            (|system| system.g_t[[2, 1]] = f64::NAN, "blocks`: block 2 is not finite"),
            (|system| system.c[[0, 1]] = f64::NAN, "border`: block 0 is not finite"),
            (|system| system.g_beta[1] = f64::NAN, "border`: block 0 is not finite"),
            (|system| system.d[[3, 1, 1]] = -1.0, "blocks`: block 3 is not positive definite at pivot 2"),
            (|system| system.c[[0, 0]] = -1e6, "border`: block 0 is not positive definite at pivot 1"),
        ];
        for (damage, want) in damages {
            let mut system = System::new(shape);
            damage(&mut system);
            let error = system.run(&engine, &graph.clone().set("tries", 1).unwrap()).await.unwrap_err();
            assert!(
                matches!(error, Error::Numerical { .. }) && error.to_string().contains(want),
                "{shape:?}: {error}"
            );
        }
    }
}

async fn a_size_out_of_range_is_refused(engine: Engine) {
    for (shape, size) in [(KINDS[1], 6), (KINDS[1], -1), (KINDS[4], i64::MAX)] {
        let mut system = System::new(shape).ragged();
        system.sizes.as_mut().unwrap().slice_mut(s![2..4]).fill(size);
        let error = system.run(&engine, &direct(&engine)).await.unwrap_err();
        assert!(
            matches!(&error, Error::Input { name, problem } if name == "sizes" && problem.contains("element 2")),
            "{error}"
        );
    }
}

async fn kept_factors_serve_more_gradients_and_the_inverse(engine: Engine) {
    let [factor, solve, invert] =
        ["arrow-factor", "arrow-solve", "arrow-inverse"].map(|name| engine.library().graph(name).unwrap());
    for mut system in KINDS.into_iter().map(System::new).flat_map(|system| [system.clone().ragged(), system])
    {
        let ((n, d, _), (inverse, log_det)) = (system.b.dim(), system.dense_inverse(system.ridges));
        let kept =
            engine.run(&factor, system.inputs(&factor).keeping(["factors", "border_factor"])).await.unwrap();
        assert_near("log_det", scalar(&kept, "log_det"), log_det, 1e-9);
        assert!(kept.value("factors").is_err() && kept.report().bytes_to_host < 200);
        let with_factors = |inputs| {
            ["factors", "border_factor"]
                .iter()
                .fold(inputs, |inputs: Inputs, name| inputs.with(name, kept.resident(name).unwrap()))
        };

        for _ in 0..2 {
            system.g_t.mapv_inplace(f64::cos);
            let outputs = engine.run(&solve, with_factors(system.inputs(&solve))).await.unwrap();
            system.assert_step("another gradient", &outputs, &inverse);
            assert!(!outputs.report().transfers.contains_key("factors"));
        }

        let parts = engine.run(&invert, with_factors(system.inputs(&invert))).await.unwrap();
        let [blocks, cross]: [ArrayView3<f64>; 2] =
            ["block_inverse", "cross_inverse"].map(|name| parts.array(name).unwrap());
        assert_close(
            "S⁻¹",
            parts.array("border_inverse").unwrap(),
            inverse.slice(s![n * d.., n * d..]),
            1e-10,
        );
        for (i, rows) in (0..n).map(|i| i * d..(i + 1) * d).enumerate() {
            assert_close(
                "a block",
                blocks.slice(s![i, .., ..]),
                inverse.slice(s![rows.clone(), rows.clone()]),
                1e-10,
            );
            assert_close("its coupling", cross.slice(s![i, .., ..]), inverse.slice(s![rows, n * d..]), 1e-10);
        }
    }
}

async fn fits_in_lockstep_have_their_own_statuses(engine: Engine) {
    for shape @ [n, ..] in KINDS {
        let sound = System::new(shape);
        let mut failing = sound.clone();
        (failing.d[[1, 1, 1]], failing.d[[3, 0, 0]]) = (-1.0, -1.0);
        let run = async |systems: &[&System]| {
            let all = |part: fn(&System) -> ArrayView3<f64>| {
                stack(Axis(0), &Vec::from_iter(systems.iter().map(|system| part(system)))).unwrap()
            };
            let inputs = Inputs::new()
                .with("d_blocks", all(|system| system.d.view()))
                .with("b_blocks", all(|system| system.b.view()));
            let reads = ["d_blocks: f64[f, n, d, d]", "b_blocks: f64[f, n, d, k]"];
            let writes = [
                "factors: f64[f, n, d, d]",
                "block_status: status[f, n]",
                "gram: f64[f, k, k]",
                "reduced: f64[f, k]",
                "log_det: f64[f]",
                "ridge_used: f64[f]",
                "status: status[f]",
            ];
            run_op(&engine, Step::op("arrow-forward"), &reads, &writes, inputs).await
        };
        let (both, alone) = (run(&[&failing, &sound]).await, run(&[&sound]).await);
        let statuses = both.slice::<Status>("block_status").unwrap().iter().enumerate();
        let failures =
            Vec::from_iter(statuses.filter_map(|(i, status)| Some((i, status.block()?, status.pivot()?))));
        assert_eq!(failures, [(1, 1, 2), (3, 3, 1)], "of {n} blocks");
        assert_eq!(
            Vec::from_iter(both.slice::<Status>("status").unwrap().iter().map(Status::block)),
            [Some(1), None]
        );
        let [got, want]: [ArrayView3<f64>; 2] = [&both, &alone].map(|outputs| outputs.array("gram").unwrap());
        assert_close("the sound fit's sums", got.slice(s![1.., .., ..]), want, 1e-13);
    }
}

on_every_backend!(every_shape_matches_a_dense_solve, ragged_blocks_ignore_their_other_rows);

on_cpu_and_gpu!(
    conjugate_gradients_match_a_dense_solve,
    empty_input_works,
    a_long_system_leaves_no_residual,
    each_ridge_climbs_its_own_ladder,
    a_failure_names_its_block,
    a_size_out_of_range_is_refused,
    kept_factors_serve_more_gradients_and_the_inverse,
    fits_in_lockstep_have_their_own_statuses,
);

/// The second run finds the first one's sums in its arena.
async fn a_failed_block_fails_the_whole_inverse(engine: Engine) {
    let mut system = System::new([20, 2, 3]);
    let graph = engine.library().graph("mixed-inverse").unwrap();
    let program = engine.prepare(&graph, system.inputs(&graph), 2).await.unwrap();
    let is_fine =
        async |inputs| program.run(inputs).await.unwrap().slice::<Status>("status").unwrap()[0].is_fine();
    assert!(is_fine(Inputs::new()).await);
    system.d[[7, 1, 1]] = -1.0;
    assert!(!is_fine(system.inputs(&graph)).await);
}

on_cpu_and_gpu!(a_failed_block_fails_the_whole_inverse);

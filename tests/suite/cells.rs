//! Cubic-cell moments against brute force and closed forms.

use std::f64::consts::TAU;

use fastrand::Rng;
use fitgraph::{Engine, Inputs};
use ndarray::{Array2, ArrayView2};

use crate::support::*;

const INF: f64 = f64::INFINITY;

async fn moments(engine: &Engine, cells: &[[f64; 6]], degree: i64) -> (Array2<f64>, Vec<u8>) {
    let graph = engine.library().graph("cubic-cell-moments").unwrap().set("max_degree", degree).unwrap();
    let outputs = engine.run(&graph, Inputs::new().with("cells", ArrayView2::from(cells))).await.unwrap();
    (outputs.array("moments").unwrap().to_owned(), outputs.slice("status").unwrap().to_vec())
}

/// Each moment and the integral of its absolute value, by three Gauss nodes on each of many panels.
pub fn brute_force([left, right, c0, c1, c2, c3]: [f64; 6]) -> [[f64; 2]; 25] {
    let (left, right, root) = (left.max(-25.0), right.min(25.0), 0.6f64.sqrt());
    let half = (right - left) / 80_000.0;
    let add = |mut sums: [[f64; 2]; 25], more: [[f64; 2]; 25]| {
        sums.as_flattened_mut().iter_mut().zip(more.as_flattened()).for_each(|(sum, more)| *sum += more);
        sums
    };
    let node = |i: usize| {
        let (node, weight) = [(-root, 5.0 / 9.0), (0.0, 8.0 / 9.0), (root, 5.0 / 9.0)][i % 3];
        let z = left + half * ((i / 3 * 2 + 1) as f64 + node);
        let mut next = weight * half * (-0.5 * (z * z + (c0 + z * (c1 + z * (c2 + z * c3))).powi(2))).exp();
        [(); 25].map(|()| {
            let term = next;
            next *= z;
            [term, term.abs()]
        })
    };
    // In runs, to keep the rounding of so long a sum small.
    let run = |run: usize| (300 * run..300 * (run + 1)).map(node).fold([[0.0; 2]; 25], add);
    (0..400).map(run).fold([[0.0; 2]; 25], add)
}

/// Typical cells, among short, distant, wide and steep ones, and tails.
pub fn mixed_cells(count: usize) -> Vec<[f64; 6]> {
    let mut rng = Rng::with_seed(3);
    let cell = |i: usize| {
        let [at, width, c0, c1, c2, c3] = [(); 6].map(|()| 2.0 * rng.f64() - 1.0);
        let (width, curve) = (width.abs(), |steepness: f64| {
            [2.0 * c0, steepness * c1, 0.2 * steepness * c2, 0.07 * steepness * c3]
        });
        let ([left, right], [c0, c1, c2, c3]) = match i % 10 {
            0 => ([0.0, 0.5 * width], [c0, c1, 0.0, 0.0]),
            1 => ([at, at + 1e-9 * width], curve(1.0)),
            2 => ([12.0 * at, 12.0 * at + 1.0], curve(0.05)),
            3 => ([-40.0 * width, 30.0 * at.abs()], curve(0.2)),
            4 => ([-2.0, 2.0], curve(40.0)),
            5 => (if at > 0.0 { [8.0 * c2, INF] } else { [-INF, 8.0 * c2] }, [3.0 * c0, c1, 0.0, 0.0]),
            _ => ([3.0 * at, 3.0 * at + width], curve(1.2)),
        };
        [left, right, c0, c1, c2, c3]
    };
    (0..count).map(cell).collect()
}

async fn every_degree_matches_brute_force(engine: Engine) {
    let cells = mixed_cells(131);
    let want = Vec::from_iter(cells.iter().map(|&cell| brute_force(cell)));
    let mut runs = tokio::task::JoinSet::new();
    for degree in 0..=24 {
        let (engine, cells) = (engine.clone(), cells.clone());
        runs.spawn(async move { moments(&engine, &cells, degree).await });
    }
    for (got, status) in runs.join_all().await {
        assert!(status.iter().all(|&status| status == 0));
        for ((i, k), &got) in got.indexed_iter() {
            assert_near(&format!("moment {k} of {:?}", cells[i]), got, want[i][k][0], 1e-12 * want[i][k][1]);
        }
    }
}

/// Over the whole line an affine cell is a normal density, however narrow it is and wherever it lies.
async fn needles_match_the_normal_moments(engine: Engine) {
    let needles = [(0.0, 0.0), (3.0, 1e3), (-0.7, 1e7), (29.0, 1e4), (1.0, 1e13), (0.0, 1e9), (-36.0, 5.0)];
    let cells = needles.map(|(root, slope)| [-INF, INF, -root * slope, slope, 1e-11, 0.0]);
    let (got, status) = moments(&engine, &cells, 24).await;
    assert_eq!(status, [0; 7]);
    for ([.., c0, c1, _, _], got) in cells.into_iter().zip(got.rows()) {
        let variance = (1.0 + c1 * c1).recip();
        let (mean, mut want) =
            (-c0 * c1 * variance, [0.0, (TAU * variance).sqrt() * (-0.5 * c0 * c0 * variance).exp()]);
        for (k, &got) in got.iter().enumerate() {
            let scale = want[1].abs() + want[0].abs() * variance.sqrt();
            assert_near(&format!("moment {k} of {c0} + {c1}z"), got, want[1], 1e-12 * scale);
            want = [want[1], mean * want[1] + k as f64 * variance * want[0]];
        }
    }
}

async fn a_bad_cell_has_a_status_and_a_row_of_zeros(engine: Engine) {
    let cases = [
        ([f64::NAN, 1.0, 0.0, INF, 0.0, 0.0], 3),
        ([0.0, 1.0, f64::NAN, 0.0, 0.0, 0.0], 3),
        ([0.0, f64::NAN, 0.0, 1.0, 0.0, 0.0], 1),
        ([1.0, 1.0, 0.0, 1.0, 0.0, 0.0], 1),
        ([INF, INF, 0.0, 1.0, 1.0, 0.0], 1),
        ([0.0, INF, 0.0, 1.0, 0.0, 2e-10], 2),
        ([1.0, 2.0, 0.0, 0.0, 0.0, 1e200], 4),
        // Narrower than the gap between two floats.
        ([0.0, 2.0, -1e20, 1e20, 0.0, 0.0], 4),
        // These underflow, which is no fault.
        ([50.0, INF, 0.0, 0.0, 0.0, 0.0], 0),
        ([-1e9, 1e9, 1e3, 0.0, 0.0, 0.0], 0),
    ];
    let (got, status) = moments(&engine, &cases.map(|case| case.0), 9).await;
    assert_eq!(status, cases.map(|case| case.1));
    assert!(got.iter().all(|&moment| moment == 0.0), "{got}");
    assert_eq!(moments(&engine, &[], 9).await.0.dim(), (0, 10));
}

async fn a_cell_does_not_depend_on_its_neighbours(engine: Engine) {
    let few = mixed_cells(131);
    let many = Vec::from_iter(few.iter().copied().cycle().take(300_000));
    let (want, got) = (moments(&engine, &few, 9).await.0, moments(&engine, &many, 9).await.0);
    assert!(got.rows().into_iter().enumerate().all(|(i, row)| row == want.row(i % 131)));
}

on_cpu_and_gpu!(
    every_degree_matches_brute_force,
    needles_match_the_normal_moments,
    a_bad_cell_has_a_status_and_a_row_of_zeros,
    a_cell_does_not_depend_on_its_neighbours,
);

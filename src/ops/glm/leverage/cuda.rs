//! Lays out the leverages on a GPU. For a plain matrix, V stays in registers if a few blocks can hold it, and is read by panels if not.

use super::banded;
use crate::{
    device::GpuSpec,
    graph::{Kernels, Shapes},
    ops::support::{
        Predictors, Scratch, design_source,
        gram::finish_vector,
        lockstep::{Jobs, Lockstep, Purpose},
        strips::Strips,
        triangle::Triangle,
    },
};

const READS: [&str; 3] = ["x", "matrix", "active"];

pub fn kernels(predictors: Predictors, shapes: &Shapes, gpu: &GpuSpec) -> Kernels {
    let [fits, n] = shapes.dims(["fits", "n"]);
    let mut scratch = Scratch::default();
    // Curves have no zeros to skip, so a full group would gain nothing, and a part-empty one would lose.
    let x = shapes.structure("x");
    if predictors.0 == 1
        && (x.curves() == 0 || 2 * x.non_zeros() <= x.columns())
        && let Some(lockstep) = Lockstep::new(shapes, gpu, &mut scratch)
    {
        batched(n, &lockstep, scratch, gpu)
    } else if let Some(launch) = banded::launch(x, fits, predictors, gpu) {
        launch.into()
    } else if predictors.0 > 1 || !x.is_matrix() {
        Strips::new(x, fits, gpu).with(predictors).forms("matrix".into(), "leverage".into()).into()
    } else if let Some(triangle) = Triangle::held(x, gpu) {
        held([fits, n], &triangle)
    } else {
        by_panels(shapes, gpu)
    }
}

fn batched(n: usize, lockstep: &Lockstep, mut scratch: Scratch, gpu: &GpuSpec) -> Kernels {
    let jobs = Jobs::new(lockstep, Purpose::Forms, &mut scratch);
    let sums = lockstep.take(&mut scratch, n);
    let source = jobs.source("leverage-lockstep", include_str!("lockstep.cu"));
    let shares = (gpu.multiprocessors / jobs.chunks).clamp(1, n.div_ceil(256));
    let launch = jobs.launch(&source, "add_forms", shares).args(["matrix".into(), sums, "leverage".into()]);
    let add = (0..jobs.count()).rev().map(|job| launch.clone().args([job]));
    scratch.kernels([lockstep.enrol(), jobs.sort()].into_iter().chain(add))
}

fn held([fits, n]: [usize; 2], triangle: &Triangle) -> Kernels {
    let source = triangle.source("leverage", include_str!("held.cu"));
    let launch = triangle.launch(&source, "leverages", fits).args(READS);
    let mut scratch = Scratch::default();
    if triangle.parts == 1 {
        return launch.args(["leverage"]).args([n]).into();
    }
    let terms = scratch.take(fits * triangle.parts * n);
    let add = finish_vector([terms, "active".into(), "leverage".into()], [fits, triangle.parts, n]);
    scratch.kernels([launch.args([terms]).args([n]), add])
}

fn by_panels(shapes: &Shapes, gpu: &GpuSpec) -> Kernels {
    let [fits, n, q] = shapes.dims(["fits", "n", "q"]);
    // A warp for each 32 × 32 block of a tile.
    let side = q.div_ceil(32).clamp(1, 4);
    let rows = (32 * (8 / side)) >> usize::from(gpu.shared_bytes < 96 << 10);
    let blocks = (4 * gpu.multiprocessors).div_ceil(fits.max(1)).min(n.div_ceil(rows));
    let source = design_source("leverage-panels", include_str!("panels.cu"), shapes.structure("x"));
    let launch =
        source.define("SIDE", side).define("ROWS", rows).launch("leverages", [blocks, 1, fits], rows * side);
    launch.shared_bytes(8 * rows * (32 * side + 4)).args(READS).args(["leverage"]).args([n]).into()
}

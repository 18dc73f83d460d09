//! Lays out the pass on a GPU. A design, or any family that is not narrow, takes kernels that have its layout as data, and a plain matrix kernels that are
//! compiled for its width. While a few blocks' registers can hold a matrix's XᵀWX, one kernel reads it once. A wider one
//! takes a sweep for the weights and the score, and then a tiled XᵀWX. Many fits take the same two halves together.
//!
//! Each block leaves partial sums, which a last kernel adds in a fixed order.

use super::{PirlsPass, panels::Panels};
use crate::{
    device::{Arg, GpuSpec, Launch, Precision},
    graph::{Kernels, Shapes},
    likelihood::Weighting,
    ops::{
        glm::{
            response::{self, Scan, compiled, compiled_with_offset},
            weigh::Weighing,
        },
        support::{
            NULL, Scratch, THREADS,
            gram::{Cross, Sums},
            lockstep::{Jobs, Lockstep, Purpose},
            offset_stride,
            strips::{Products, Strips},
            sweep::Sweep,
            triangle::Triangle,
        },
    },
};

const READS: [&str; 7] = ["x", "y", "weights", "shape", "offset", "beta", "active"];

/// Up to this width, even a float64 pass waits only for memory.
const NARROW: usize = 72;

/// The most that a rounded copy of a design may add to the memory that a pass needs.
const MAX_COPIED_BYTES: usize = 4 << 30;

pub fn double(pass: &PirlsPass, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
    let mut scratch = Scratch::default();
    let kernels = if !pass.family.description().is_narrow() {
        by_strips(pass, shapes, gpu)
    } else if let Some(lockstep) = Lockstep::new(shapes, gpu, &mut scratch) {
        batched(pass, shapes, &lockstep, scratch)
    } else if !shapes.structure("x").is_matrix() {
        by_strips(pass, shapes, gpu)
    } else if let Some(triangle) = Triangle::double(shapes.structure("x"), gpu) {
        return fused(pass, shapes, gpu, &triangle, ["pirls-pass", include_str!("fused.cu")]);
    } else {
        wide(pass, shapes, gpu)
    };
    Some(checked(pass, kernels?, shapes, gpu))
}

/// The pass with XᵀWX in single precision, unless that is not asked for or would be no faster.
pub fn single(pass: &PirlsPass, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
    let [n, q] = shapes.dims(["n", "q"]);
    let is_lockstep = Lockstep::new(shapes, gpu, &mut Scratch::default()).is_some();
    let is_plain = shapes.structure("x").is_matrix() && !is_lockstep && pass.family.description().is_narrow();
    if pass.precision == Precision::Double || !is_plain || gpu.capability < 80 || q <= NARROW || n == 0 {
        return None;
    }
    // These kernels take the root of each weight.
    if pass.weighting == Weighting::Observed && !pass.family.description().is_convex {
        return None;
    }
    match Triangle::single(shapes.structure("x"), gpu) {
        Some(triangle) => {
            fused(pass, shapes, gpu, &triangle, ["pirls-pass-single", include_str!("fused_single.cu")])
        }
        None => Some(checked(pass, wide_single(pass, shapes, gpu)?, shapes, gpu)),
    }
}

fn checked(pass: &PirlsPass, kernels: Kernels, shapes: &Shapes, gpu: &GpuSpec) -> Kernels {
    response::checked(kernels, &pass.family, Scan::after_deviance(&pass.family), shapes, gpu)
}

fn batched(pass: &PirlsPass, shapes: &Shapes, lockstep: &Lockstep, mut scratch: Scratch) -> Option<Kernels> {
    let [fits, n, q] = shapes.dims(["fits", "n", "q"]);
    let parts = lockstep.sweep_blocks();
    let jobs = Jobs::new(lockstep, Purpose::Gram, &mut scratch);
    let [row_weights, partials] = [n, jobs.partials()].map(|count| lockstep.take(&mut scratch, count));
    let vectors = scratch.take(fits * parts * (q + 1));

    let rows = lockstep.sweep_source("pirls-pass-lockstep-rows", include_str!("lockstep_rows.cu"));
    let weigh = lockstep.sweep(&compiled(&pass.family, rows)?, "weigh_rows", true);
    let weigh = weigh.args(["y", "weights", "shape", "offset", "beta"]).args([row_weights, vectors]);
    let gram = jobs.source("pirls-pass-lockstep-gram", include_str!("lockstep_gram.cu"));
    let scores = gram.launch("finish_scores", [(q + 1).div_ceil(32), 1, fits], THREADS);
    Some(
        scratch.kernels([
            lockstep.enrol(),
            weigh.args([pass.weighting as usize, offset_stride(shapes)]),
            scores.args([vectors]).args(["active", "deviance", "score"]).args([parts, q]),
            jobs.sort(),
            jobs.launch(&gram, "sum_products", jobs.tasks()).args([row_weights, partials]),
            jobs.by_column(&gram, "finish_grams")
                .args([partials, "gram".into()])
                .args([jobs.chunks, jobs.tasks()]),
        ]),
    )
}

fn by_strips(pass: &PirlsPass, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
    let [fits, n] = shapes.dims(["fits", "n"]);
    let strips = Strips::new(shapes.structure("x"), fits, gpu).with(pass.predictors());
    let mut scratch = Scratch::default();
    let Weighing { predict, rows, blocks, values } =
        Weighing::new(&pass.family, "weigh_rows", shapes, &strips, &mut scratch)?;
    let [weights, deviances] =
        [pass.predictors().pairs() * n, blocks].map(|count| scratch.take(fits * count));
    let [gram, vector, scalar] = ["gram", "score", "deviance"].map(Arg::from);
    let sums = strips
        .sum(Products { weights, gram, values, vector, terms: (deviances, blocks), scalar }, &mut scratch);
    let weigh = rows.args([weights, deviances]).args([pass.weighting as usize]);
    Some(scratch.kernels(predict.into_iter().chain([weigh]).chain(sums)))
}

fn fused(
    pass: &PirlsPass,
    shapes: &Shapes,
    gpu: &GpuSpec,
    triangle: &Triangle,
    [name, text]: [&'static str; 2],
) -> Option<Kernels> {
    let [fits, n, q] = shapes.dims(["fits", "n", "q"]);
    let mut scratch = Scratch::default();
    let sums = Sums::new(&mut scratch, [fits, q], triangle.blocks(fits), triangle.blocks(fits));
    let launch = triangle.launch(
        &compiled_with_offset(&pass.family, triangle.source(name, text), shapes)?,
        "fused_pass",
        fits,
    );
    let launch = launch.args(READS).args([sums.grams, sums.vectors]).args([n, pass.weighting as usize]);
    let kernels = scratch.kernels([launch.args(response::rules(&pass.family, 0)), finish(&sums)]);
    // One more launch would add a twentieth to a small pass.
    Some(response::self_checked(kernels, &pass.family, Scan::after_deviance(&pass.family), shapes, gpu))
}

fn wide(pass: &PirlsPass, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
    let [fits, n, q] = shapes.dims(["fits", "n", "q"]);
    let x = shapes.structure("x");
    let sweep = Sweep::new("pirls-pass-rows", include_str!("rows.cu"), x, fits, gpu);
    let mut scratch = Scratch::default();
    let even = n.next_multiple_of(2);
    let weights = scratch.take(fits * even);
    let mut sums = |parts| Sums::new(&mut scratch, [fits, q], parts, sweep.blocks);
    let (stride, gram, sums) = if let Some(panels) = Panels::double(x, fits, gpu) {
        let sums = sums(panels.shares);
        (even, panels.launch.args(["x".into(), weights, "active".into(), sums.grams]).args([n]), sums)
    } else {
        let cross = Cross::gram(x, fits, true, gpu);
        let sums = sums(cross.parts);
        (n, cross.launch(["x".into(), NULL], [weights, NULL, NULL], ["active".into(), sums.grams], 0), sums)
    };
    Some(scratch.kernels([
        weigh(pass, sweep, [weights, sums.vectors], shapes)?.args([stride]),
        gram,
        finish(&sums),
    ]))
}

fn wide_single(pass: &PirlsPass, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
    let [fits, n, q] = shapes.dims(["fits", "n", "q"]);
    let x = shapes.structure("x");
    let mut sweep = Sweep::fed("pirls-pass-rows-single", include_str!("rows_single.cu"), x, fits, gpu)?;
    let rows = n.next_multiple_of(sweep.rows);
    let panels = Panels::single([rows, q], gpu)?;
    let bytes = Panels::copied_bytes([rows, q]);
    if fits != 1 || bytes > MAX_COPIED_BYTES {
        return None;
    }
    let mut scratch = Scratch::default();
    let copy = scratch.take(bytes / 8);
    let sums = Sums::new(&mut scratch, [1, q], panels.shares, sweep.blocks);
    sweep.source = sweep.source.define("COPIED_ROWS", Panels::SINGLE_ROWS);
    let gram = panels.launch.args([copy, "active".into(), sums.grams]).args([rows]);
    Some(scratch.kernels([weigh(pass, sweep, [copy, sums.vectors], shapes)?, gram, finish(&sums)]))
}

fn weigh(pass: &PirlsPass, mut sweep: Sweep, writes: [Arg; 2], shapes: &Shapes) -> Option<Launch> {
    sweep.source = compiled_with_offset(&pass.family, sweep.source, shapes)?;
    let launch = sweep.launch("weigh_rows").args(READS).args(writes);
    Some(launch.args(shapes.dims(["n"])).args([pass.weighting as usize]))
}

fn finish(sums: &Sums) -> Launch {
    sums.finish("active".into(), ["deviance", "score", "gram"].map(Into::into))
}

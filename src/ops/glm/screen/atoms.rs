//! Scores each row against a dictionary's atoms by their dot product, and keeps the best few, best first.
//!
//! A tie goes to the earlier atom, and NaN is never kept. A place that is left over has atom −1 and score NaN.

use faer::{Accum, MatMut, MatRef, Par, linalg::matmul::matmul};
use rayon::prelude::*;
use serde::Deserialize;

use super::{TILE, scoring, scoring_source};
use crate::{
    design::tile::{ROWS, Tile},
    device::{Cost, GpuSpec},
    graph::{Combine, CpuCall, Kernels, Op, Shapes, Signature},
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BestAtoms {
    /// Whether atoms are ranked by the size of their scores. Those keep their signs either way.
    absolute: bool,
}

/// The atoms whose scores the CPU holds at once.
const GROUP: usize = 256;

/// The CPU's shares of the rows, each of which has its own scratch.
const SHARES: usize = 64;

/// The rows in a share, and its scratch.
fn share(shapes: &Shapes) -> [usize; 2] {
    let x = shapes.structure("x");
    [x.rows().div_ceil(SHARES).max(1).next_multiple_of(ROWS), Tile::scratch(x) + ROWS * (x.columns() + GROUP)]
}

impl BestAtoms {
    /// Offers a row the scores of the atoms from `first` on.
    fn offer(&self, first: usize, scores: &[f64], best: &mut [i64], kept: &mut [f64]) {
        let merit = |score: f64| if self.absolute { score.abs() } else { score };
        let is_as_good = |kept: f64, score: f64| merit(kept) >= merit(score);
        for (atom, &score) in (first as i64..).zip(scores) {
            if !is_as_good(kept[kept.len() - 1], score) && !score.is_nan() {
                let place = kept.partition_point(|&kept| is_as_good(kept, score));
                kept[place..].rotate_right(1);
                best[place..].rotate_right(1);
                (kept[place], best[place]) = (score, atom);
            }
        }
    }
}

impl Op for BestAtoms {
    fn signature(&self) -> Signature {
        Signature::new()
            .reads("x", "design[n, q]")
            .reads("atoms", "f64[m, q]")
            .combines("best", "i64[n, keep]", Combine::PerRow)
            .combines("scores", "f64[n, keep]", Combine::PerRow)
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        let [n, m, q, keep] = shapes.dims(["n", "m", "q", "keep"]).map(|size| size as f64);
        Cost {
            dense_flops: 2.0 * m * q,
            scattered_flops: 4.0 * m + 20.0 * keep * keep,
            bytes: 8.0 * q + 16.0 * keep,
        } * n
    }

    fn cpu_workspace(&self, shapes: &Shapes) -> usize {
        let [rows, scratch] = share(shapes);
        shapes.dims(["n"])[0].div_ceil(rows) * scratch
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [m, q, keep] = call.dims(["m", "q", "keep"]);
        let x = call.design("x");
        let [rows, scratch] = share(&call);
        let atoms = MatRef::from_row_major_slice(call.read::<f64>("atoms"), m, q);
        let size = (rows * keep).max(1);
        let shares = (
            call.write::<i64>("best").par_chunks_mut(size),
            call.write::<f64>("scores").par_chunks_mut(size),
            call.workspace().par_chunks_mut(scratch),
        );
        shares.into_par_iter().with_max_len(1).enumerate().for_each(|(share, (best, kept, scratch))| {
            best.fill(-1);
            kept.fill(f64::NAN);
            let (scores, scratch) = scratch.split_at_mut(ROWS * GROUP);
            let (room, scratch) = scratch.split_at_mut(ROWS * q);
            for (top, (best, kept)) in (share * rows..)
                .step_by(ROWS)
                .zip(best.chunks_mut(ROWS * keep).zip(kept.chunks_mut(ROWS * keep)))
            {
                let tile = Tile::load(x, top..top + best.len() / keep, scratch).expand(room);
                for first in (0..m).step_by(GROUP) {
                    let group = atoms.subrows(first, GROUP.min(m - first));
                    let scores = &mut scores[..tile.nrows() * group.nrows()];
                    let products = MatMut::from_row_major_slice_mut(scores, tile.nrows(), group.nrows());
                    matmul(products, Accum::Replace, tile, group.transpose(), 1.0, Par::Seq);
                    let by_row =
                        scores.chunks(group.nrows()).zip(best.chunks_mut(keep).zip(kept.chunks_mut(keep)));
                    by_row.for_each(|(scores, (best, kept))| self.offer(first, scores, best, kept));
                }
            }
        });
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let [n, m, keep] = shapes.dims(["n", "m", "keep"]);
        let width = if m > 32 && gpu.shared_bytes > 64 << 10 { 64 } else { 32 };
        let source = scoring_source("best-atoms", include_str!("atoms.cu"), shapes.structure("x"), width);
        let launch = scoring(source, "best_atoms", [n.div_ceil(TILE) * keep.min(1), 1, 1], width);
        Some(launch.args(["x", "atoms", "best", "scores"]).args([n, m, keep, self.absolute.into()]).into())
    }
}

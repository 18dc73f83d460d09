//! The pass on the CPU. Each tile is used for η, the score and XᵀWX while it is still in cache.

use super::PirlsPass;
use crate::{
    design::{pairs::Pairs, tile::ROWS},
    graph::{CpuCall, Shapes},
    likelihood::Request,
    ops::{
        glm::response::{self, Response, Scan},
        support::{
            chunks::{Chunks, predict},
            mirror, of, of_mut, offset_of,
        },
    },
};

pub fn chunks(pass: &PirlsPass, shapes: &Shapes) -> Chunks {
    let x = shapes.structure("x");
    let room = if pass.is_single(shapes, None) { x.full_columns().pow(2).div_ceil(2) } else { 0 };
    Chunks::new(x, Pairs::new(x).sums() + x.columns() + 1).with_room(room)
}

pub fn run(pass: &PirlsPass, mut call: CpuCall<'_>) {
    let [q] = call.dims(["q"]);
    let x = call.design("x");
    let chunks = chunks(pass, &call);
    let pairs = Pairs::new(call.structure("x"));
    let is_single = pass.is_single(&call, None);
    let deviance = call.write::<f64>("deviance");
    let score = call.write("score");
    let gram = call.write("gram");
    let workspace = call.workspace();
    for fit in call.active_fits() {
        let response = Response::new(&pass.family, &call, fit);
        let beta = of(call.read("beta"), fit, q);
        let offset = offset_of(&call, fit);
        let totals = chunks.sum(x, workspace, |tile, rows, sums| {
            let [mut eta, mut scores, mut weights] = [[0.0; ROWS]; 3];
            let count = rows.len();
            predict(tile, rows.clone(), beta, offset, &mut eta[..count]);
            let request = Request::Pass {
                weighting: pass.weighting,
                deviance: &mut sums[pairs.sums() + q],
                scores: &mut scores,
                weights: &mut weights,
            };
            response.family.evaluate(response.rows(rows, &eta), request);
            let (gram, rest) = sums.split_at_mut(pairs.sums());
            if is_single {
                tile.add_single_gram(&weights[..count], gram, &mut rest[q + 1..]);
            } else {
                tile.add_gram(&weights[..count], gram);
            }
            tile.add_transposed(&scores[..count], &mut rest[..q]);
        });
        of_mut(score, fit, q).copy_from_slice(&totals[pairs.sums()..][..q]);
        deviance[fit] = totals[pairs.sums() + q];
        of_mut(gram, fit, q * q).copy_from_slice(pairs.fold(totals));
        mirror(of_mut(gram, fit, q * q), q);
        let reads_rows = Scan::after_deviance(&pass.family) == Scan::Always || !deviance[fit].is_finite();
        response::check_fit(&pass.family, &mut call, fit, reads_rows);
    }
}

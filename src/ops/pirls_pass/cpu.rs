//! The pass on the CPU. Each tile is used for η, the score and XᵀWX while it is still in cache.

use super::PirlsPass;
use crate::{
    design::{pairs::Pairs, tile::ROWS},
    graph::{CpuCall, Shapes},
    ops::common::{
        chunks::{Chunks, predict},
        mirror, of, of_mut,
        response::{self, Scan},
    },
};

pub fn chunks(pass: &PirlsPass, shapes: &Shapes) -> Chunks {
    let x = shapes.structure("x");
    let room = if pass.is_single(shapes, None) { x.full_columns().pow(2).div_ceil(2) } else { 0 };
    Chunks::new(x, Pairs::new(x).sums() + x.columns() + 1).with_room(room)
}

pub fn run(pass: &PirlsPass, mut call: CpuCall<'_>) {
    let ([n, q], x, chunks) = (call.dims(["n", "q"]), call.design("x"), chunks(pass, &call));
    let (pairs, is_single) = (Pairs::new(call.structure("x")), pass.is_single(&call, None));
    let (deviance, score, gram) = (call.write::<f64>("deviance"), call.write("score"), call.write("gram"));
    let (offset, workspace) = (call.optional("offset"), call.workspace());
    for fit in call.active_fits() {
        let (y, beta) = (of(call.read("y"), fit, n), of(call.read("beta"), fit, q));
        let priors = call.optional("weights").map(|weights| of(weights, fit, n));
        let family = pass.family.of(&call, fit);
        let totals = chunks.sum(x, workspace, |tile, rows, sums| {
            let (mut eta, mut scores, mut weights) = ([0.0; ROWS], [0.0; ROWS], [0.0; ROWS]);
            let (count, mut tile_deviance) = (rows.len(), 0.0);
            predict(tile, rows.clone(), beta, offset, &mut eta[..count]);
            for (i, row) in rows.enumerate() {
                let prior = priors.map_or(1.0, |priors| priors[row]);
                let [deviance, score, weight] = family.terms(pass.weighting, y[row], prior, eta[i]);
                // So that the check of the response looks at this fit's rows.
                let deviance = if prior < 0.0 { f64::NAN } else { deviance };
                (tile_deviance, scores[i], weights[i]) = (tile_deviance + deviance, score, weight);
            }
            let (gram, rest) = sums.split_at_mut(pairs.sums());
            if is_single {
                tile.add_single_gram(&weights[..count], gram, &mut rest[q + 1..]);
            } else {
                tile.add_gram(&weights[..count], gram);
            }
            tile.add_transposed(&scores[..count], &mut rest[..q]);
            rest[q] += tile_deviance;
        });
        of_mut(score, fit, q).copy_from_slice(&totals[pairs.sums()..][..q]);
        deviance[fit] = totals[pairs.sums() + q];
        of_mut(gram, fit, q * q).copy_from_slice(pairs.fold(totals));
        mirror(of_mut(gram, fit, q * q), q);
        let reads_rows = Scan::after_deviance(&family) == Scan::Always || !deviance[fit].is_finite();
        response::check_fit(&family, &mut call, fit, reads_rows);
    }
}

//! The pass on the CPU. Each tile is used for every η, score and block of XᵀWX while it is still in cache.

use smallvec::SmallVec;

use super::PirlsPass;
use crate::{
    design::{pairs::Pairs, tile::ROWS},
    graph::{CpuCall, Shapes},
    likelihood::Weighting,
    ops::{
        glm::response::{self, Response, Scan},
        support::{
            Predictors,
            chunks::{Chunks, predict},
            of, of_mut, offset_of,
        },
    },
};

/// A chunk's sums are each pair's, the scores and the deviance. Its room is for η, the rows' terms and any single precision.
pub fn chunks(pass: &PirlsPass, shapes: &Shapes) -> Chunks {
    let x = shapes.structure("x");
    let predictors @ Predictors(k) = pass.predictors();
    let single = if pass.is_single(shapes, None) { x.full_columns().pow(2).div_ceil(2) } else { 0 };
    let room = ROWS * (k + Response::room_for(&pass.family)) + single;
    Chunks::new(x, predictors.pairs() * Pairs::new(x).sums() + k * x.columns() + 1).with_room(room)
}

pub fn run(pass: &PirlsPass, mut call: CpuCall<'_>) {
    let [q] = call.dims(["q"]);
    let predictors @ Predictors(k) = pass.predictors();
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
        let beta = of(call.read("beta"), fit, k * q);
        let offset = offset_of(&call, fit, k);
        let totals = chunks.sum(x, workspace, |tile, rows, sums| {
            let count = rows.len();
            let (grams, rest) = sums.split_at_mut(predictors.pairs() * pairs.sums());
            let (vector, rest) = rest.split_at_mut(k * q + 1);
            let (etas, rest) = rest.split_at_mut(k * count);
            let (room, single) = rest.split_at_mut(response.room() * count);
            predict(tile, rows.clone(), beta, offset, etas.chunks_mut(count));
            let eta = SmallVec::<[_; 4]>::from_iter(etas.chunks(count));
            let terms = response.terms(pass.weighting, rows, &eta, true, room);
            for (place, (a, b)) in predictors.each_pair().enumerate() {
                let (weights, gram) = (of(terms.weights, place, count), of_mut(grams, place, pairs.sums()));
                match (a == b || pass.weighting != Weighting::Start, is_single) {
                    (true, true) => tile.add_single_gram(weights, gram, single),
                    (true, false) => tile.add_gram(weights, gram),
                    (false, _) => {}
                }
            }
            (0..k).for_each(|a| tile.add_transposed(of(terms.scores, a, count), of_mut(vector, a, q)));
            vector[k * q] += terms.deviances.iter().fold(0.0, |sum, deviance| sum + deviance);
        });
        let (grams, vector) = totals.split_at_mut(predictors.pairs() * pairs.sums());
        of_mut(score, fit, k * q).copy_from_slice(&vector[..k * q]);
        deviance[fit] = vector[k * q];
        let whole = of_mut::<f64>(gram, fit, (k * q).pow(2));
        for (place, (a, b)) in predictors.each_pair().enumerate() {
            let block = pairs.fold(of_mut(grams, place, pairs.sums()));
            for (i, j) in (0..q).flat_map(|i| (0..q).map(move |j| (i, j))) {
                let entry = block[i.max(j) * q + i.min(j)];
                whole[(a * q + i) * k * q + b * q + j] = entry;
                whole[(b * q + i) * k * q + a * q + j] = entry;
            }
        }
        let reads_rows = Scan::after_deviance(&pass.family) == Scan::Always || !deviance[fit].is_finite();
        response::check_fit(&pass.family, &mut call, fit, reads_rows);
    }
}

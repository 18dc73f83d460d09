//! Each unknown's parts of the Newton system, from the rows on its list. `spans` has that list's start and end in `members`.
//!
//! With Z the loadings, `sums` is Zᵀs, `cross` is ZᵀWX and `values` is ZᵀWZ + I. The first `rank` slots have no score, and only
//! the identity among themselves.

use rayon::prelude::*;
use serde::Deserialize;

use super::{Indices, PLACES, bound, bounded, launch, with_loadings};
use crate::{
    device::{Cost, GpuSpec},
    graph::{CpuCall, Kernels, Op, Shapes, Signature},
    ops::{
        random_effects::sparse::{Lower, pieces},
        support::{of, of_mut, row_cost, with_design},
    },
};

const LISTS: [(Indices, usize); 3] =
    [(PLACES, 0), (("members", "bad_member", "n"), 0), (("spans", "bad_span", "l"), 1)];

/// The rows on the lists of one task.
const GRAIN: usize = 1 << 12;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sums {
    #[serde(default)]
    rank: usize,
}

fn has_weights(shapes: &Shapes) -> bool {
    let bound = ["weight", "cross", "values"].map(|port| shapes.has(port));
    assert!(bound == [bound[0]; 3], "`weight`, `cross` and `values` go together");
    bound[0]
}

impl Op for Sums {
    fn signature(&self) -> Signature {
        Lower::ports(with_loadings())
            .reads("members", "i32[l]")
            .reads("spans", "i32[u, 2]")
            .reads("x", "design[n, q]")
            .reads("score", "f64[fits, n]")
            .reads("weight", "f64[fits, n]?")
            .writes("sums", "f64[fits, u, 1]")
            .writes("cross", "f64[fits, u, q]?")
            .writes("values", "f64[fits, e]?")
            .checks("members", "bad_member", "from 0 to one less than the number of rows")
            .checks("spans", "bad_span", "from 0 to the length of `members`")
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        row_cost(shapes, false, 20.0) * (4 * shapes.dims(["t"])[0]) as f64
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [Some(places), Some(members), Some(spans)] =
            LISTS.map(|(indices, more)| bounded(&mut call, indices, more))
        else {
            return;
        };
        let Some(lower) = Lower::new(&mut call) else { return };
        let ([n, t, u, e, q], x) = (call.dims(["n", "t", "u", "e", "q"]), call.design("x"));
        let [e, q] = if has_weights(&call) { [e, q] } else { [0; 2] };
        let [sums, crosses, values] = ["sums", "cross", "values"]
            .map(|port| if call.has(port) { call.write::<f64>(port) } else { &mut [] });
        let list =
            |j: usize| members.get(spans[2 * j] as usize..spans[2 * j + 1] as usize).unwrap_or_default();
        let (mut tasks, mut first, mut work) = (Vec::new(), 0, 0);
        for j in 0..u {
            work += list(j).len() + 1;
            if work >= GRAIN || j + 1 == u {
                tasks.push(first..j + 1);
                (first, work) = (j + 1, 0);
            }
        }
        for fit in call.active_fits() {
            let (loadings, scores) =
                (of::<f64>(call.read("loadings"), fit, n * t), of::<f64>(call.read("score"), fit, n));
            let weights = call.optional::<f64>("weight").map(|weights| of(weights, fit, n));
            let parts = (
                &tasks,
                pieces(of_mut(sums, fit, u), tasks.iter().map(|own| own.len())),
                pieces(of_mut(crosses, fit, u * q), tasks.iter().map(|own| own.len() * q)),
                pieces(
                    of_mut(values, fit, e),
                    tasks.iter().map(|own| lower.entries(own.clone()).len().min(e)),
                ),
            );
            parts.into_par_iter().for_each(|(unknowns, sums, cross, values)| {
                let base = lower.column(unknowns.start).start;
                let mut weighted = Vec::new();
                [&mut *sums, cross, values].into_iter().for_each(|part| part.fill(0.0));
                for (i, j) in unknowns.clone().enumerate() {
                    values
                        .get_mut(lower.column(j).start - base)
                        .into_iter()
                        .for_each(|diagonal| *diagonal = 1.0);
                    for row in list(j).iter().map(|&row| row as usize) {
                        let (places, loadings) = (of(places, row, t), of(loadings, row, t));
                        let Some(a) = places.iter().position(|&place| place as usize == j) else { continue };
                        sums[i] += if a < self.rank { 0.0 } else { loadings[a] * scores[row] };
                        let Some(weight) = weights.map(|weights| weights[row] * loadings[a]) else {
                            continue;
                        };
                        weighted.push((row, i * q, weight));
                        for c in (if a < self.rank { self.rank } else { 0 }..t)
                            .filter(|&c| places[c] as usize >= j)
                        {
                            match lower.between(j, places[c] as usize) {
                                Some(entry) => values[entry - base] += weight * loadings[c],
                                None => values[lower.column(j).start - base] = f64::NAN,
                            }
                        }
                    }
                }
                if weights.is_some() {
                    x.add_rows(&weighted, cross);
                }
            });
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let [fits, t, u, e] = shapes.dims(["fits", "t", "u", "e"]);
        has_weights(shapes);
        let sum = launch("sum_levels", 32 * u, fits)
            .args(["places", "loadings", "bad_place", "active"])
            .args([t, u]);
        let sum = with_design(sum, "x".into(), shapes.structure("x")).args(["starts", "rows", "bad_column"]);
        let sum = sum.args([
            "members",
            "spans",
            "bad_member",
            "bad_span",
            "score",
            "weight",
            "sums",
            "cross",
            "values",
        ]);
        let checks = LISTS.map(|(indices, more)| bound(shapes, indices, more));
        Some(Kernels::new([&checks[..], &[Lower::check(shapes), sum.args([e, self.rank])]].concat(), 0))
    }
}

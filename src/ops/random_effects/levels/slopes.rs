//! The derivatives of twice the criterion in the hyperparameters of Λ, as far as each level alone gives them.
//!
//! Hyperparameter j moves Λ by ΛEⱼ, and so a level's covariance by Fⱼ = Eⱼ + Eⱼᵀ, where its effects u are standard normal. With V
//! their block of H⁻¹, the penalised deviance moves by −Σ uᵀFⱼu and log|H| by Σ tr((I − V)Fⱼ). The score moves by the `pushes` Fⱼu,
//! from which `levels-reml.toml` finds the rest: the drift through the weights, and the average information.
//!
//! The second derivatives here are those of the covariance in the `free` entries, which keep a singular one an ordinary minimum.
//! For a factor that is integrated out, the `moments` of `group-quadrature` make all the derivatives exact.

use faer::{Mat, MatRef, linalg::triangular_solve::solve_lower_triangular_in_place};
use rayon::prelude::*;
use serde::Deserialize;

use crate::{
    device::GpuSpec,
    graph::{CpuCall, Kernels, Op, Shapes, Signature},
    ops::{
        random_effects::quadrature::Moments,
        support::{Scratch, THREADS, grain, of, of_mut, source},
    },
};

const FIRST: [&str; 3] = ["sizes", "drifts", "edf"];
const SECOND: [&str; 2] = ["couplings", "squares"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Slopes {
    /// As for `group-quadrature`.
    #[serde(default)]
    effects: usize,
    #[serde(default)]
    rank: usize,
}

/// The sum of the products of two matrices' elements.
fn inner(a: &Mat<f64>, b: &Mat<f64>) -> f64 {
    a.col_iter().zip(b.col_iter()).map(|(a, b)| a.transpose() * b).sum()
}

/// An element that an unsound index names is NaN.
fn at(values: &[f64], index: usize) -> f64 {
    values.get(index).copied().unwrap_or(f64::NAN)
}

/// One fit's inputs.
struct Levels<'a> {
    /// Each unknown's slot, and its level among those of its factor.
    slots: &'a [[i32; 2]],
    /// Each slot's factor.
    factors: &'a [i32],
    effects: &'a [f64],
    moments: &'a [f64],
    totals: &'a [f64],
    layout: Moments,
    /// Each Eⱼ.
    moves: Vec<Mat<f64>>,
}

impl Levels<'_> {
    /// The slots of an unknown's level, each with its own unknown, unless it is a stand-in.
    fn mates(&self, unknown: usize) -> impl Iterator<Item = [usize; 3]> {
        let a = self.slots[unknown][0] as usize;
        let is_mate =
            move |&c: &usize| a >= self.layout.rank && self.factors.get(a) == Some(&self.factors[c]);
        (0..self.factors.len()).filter(is_mate).map(move |c| [a, c, (unknown + c).wrapping_sub(a)])
    }

    /// Each pair of the integrated effects, with the place of their product among the moments.
    fn products(&self) -> impl Iterator<Item = ((usize, usize), usize)> + use<> {
        let d = self.layout.effects;
        (0..d * d).map(move |i| ((i / d, i % d), d + i))
    }

    fn push(&self, unknown: usize, step: &Mat<f64>) -> f64 {
        let [a, level] = self.slots[unknown].map(|index| index as usize);
        if a < self.layout.rank {
            let moment = |i: usize| {
                at(
                    self.moments,
                    level.saturating_mul(self.layout.size()).saturating_add(self.layout.with_stand_in(i, a)),
                )
            };
            return -self.products().map(|(place, i)| step[place] * moment(i)).sum::<f64>();
        }
        self.mates(unknown).map(|[a, c, mate]| (step[(a, c)] + step[(c, a)]) * at(self.effects, mate)).sum()
    }

    /// Σ uuᵀ and Σ (I − V), over the levels of each factor.
    fn sums(&self, starts: &[i32], inverse: &[f64], groups: f64) -> [Mat<f64>; 2] {
        let [mut outer, mut spread] = [(); 2].map(|()| Mat::zeros(self.factors.len(), self.factors.len()));
        for (unknown, effect) in self.effects.iter().enumerate() {
            for [a, c, mate] in self.mates(unknown) {
                let entry = (starts[mate.min(unknown)] as usize).saturating_add(a.abs_diff(c));
                outer[(a, c)] += effect * at(self.effects, mate);
                spread[(a, c)] += f64::from(a == c) - at(inverse, entry);
            }
        }
        for ((a, c), i) in self.products() {
            let variance = self.totals[self.layout.with(a, c)];
            outer[(a, c)] = self.totals[self.layout.mean(i)] - variance;
            spread[(a, c)] = groups * f64::from(a == c) - variance;
        }
        [outer, spread]
    }

    /// The integrated factor's part of a second derivative, if the covariance were linear in the hyperparameters.
    fn curvature(&self, [one, other]: [&Mat<f64>; 2], groups: f64) -> f64 {
        let [first, second] = [one, other].map(|step| move |a: usize, c: usize| step[(a, c)] + step[(c, a)]);
        let term = |((a, c), i): ((usize, usize), usize)| {
            let product: f64 = (0..self.layout.effects).map(|b| first(a, b) * second(b, c)).sum();
            let covariance: f64 =
                self.products().map(|(place, l)| other[place] * self.totals[self.layout.with(i, l)]).sum();
            product * (2.0 * self.totals[self.layout.mean(i)] - groups * f64::from(a == c))
                - 2.0 * one[(a, c)] * covariance
        };
        self.products().map(term).sum()
    }
}

impl Slopes {
    fn layout(&self, shapes: &Shapes) -> Moments {
        assert!(
            self.effects <= self.rank && self.rank <= shapes.dims(["t"])[0],
            "there are too few slots for this rank"
        );
        Moments { effects: self.effects, rank: self.rank }
    }
}

impl Op for Slopes {
    fn signature(&self) -> Signature {
        let moments = Moments { effects: self.effects, rank: self.rank }.dims();
        let reads = Signature::new()
            .reads("table", "f64[d, t, t]")
            .reads("free", "u8[d]")
            .reads("factors", "i32[t]")
            .reads("slots", "i32[u, 2]")
            .reads("starts", "i32[u + 1]")
            .reads("entries", "f64[fits, d]")
            .reads("rates", "f64[fits, d]")
            .reads("lambda", "f64[fits, t, t]")
            .reads("effects", "f64[fits, u, 1]")
            .reads("inverse", "f64[fits, e]")
            .reads("moments", &format!("f64[fits, g, {moments}]"))
            .reads("totals", &format!("f64[fits, {moments}]"))
            .reads("active", "u8[fits]?")
            .writes("pushes", "f64[fits, u, d]");
        let first = FIRST.into_iter().fold(reads, |signature, port| signature.writes(port, "f64[fits, d]"));
        SECOND.into_iter().fold(first, |signature, port| signature.writes(port, "f64[fits, d, d]"))
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let ([d, t, u, e, g], layout) = (call.dims(["d", "t", "u", "e", "g"]), self.layout(&call));
        let pushes = call.write::<f64>("pushes");
        let [sizes, drifts, edf] = FIRST.map(|port| call.write::<f64>(port));
        let [couplings, squares] = SECOND.map(|port| call.write::<f64>(port));
        let free = call.read::<u8>("free");
        for fit in call.active_fits().filter(|_| d > 0) {
            let own = |port: &str, size: usize| of::<f64>(call.read(port), fit, size);
            let (entries, rates) = (own("entries", d), own("rates", d));
            // A stand-in that is no effect has nothing on the diagonal.
            let given = MatRef::from_row_major_slice(own("lambda", t * t), t, t);
            let lambda =
                Mat::from_fn(t, t, |a, c| if a == c && given[(a, c)] == 0.0 { 1.0 } else { given[(a, c)] });
            let relative = |j: usize| {
                let mut step =
                    MatRef::from_row_major_slice(of::<f64>(call.read("table"), j, t * t), t, t) * rates[j];
                solve_lower_triangular_in_place(lambda.as_ref(), step.as_mut(), faer::Par::Seq);
                step
            };
            let levels = Levels {
                slots: call.read::<i32>("slots").as_chunks().0,
                factors: call.read("factors"),
                effects: own("effects", u),
                moments: own("moments", g * layout.size()),
                totals: own("totals", layout.size()),
                layout,
                moves: (0..d).map(relative).collect(),
            };
            of_mut(pushes, fit, u * d).par_chunks_mut(d).with_min_len(grain(d * t)).enumerate().for_each(
                |(unknown, line)| {
                    line.iter_mut()
                        .zip(&levels.moves)
                        .for_each(|(push, step)| *push = levels.push(unknown, step));
                },
            );
            let [outer, spread] = levels.sums(call.read("starts"), own("inverse", e), g as f64);
            for (j, step) in levels.moves.iter().enumerate() {
                let place = fit * d + j;
                let drift: f64 =
                    levels.products().map(|(own, i)| step[own] * levels.totals[layout.with_trace(i)]).sum();
                sizes[place] = -2.0 * inner(step, &outer);
                edf[place] = -2.0 * inner(step, &spread);
                drifts[place] = drift - edf[place];
                for (l, other) in levels.moves.iter().enumerate() {
                    let mut bends = [0.0; 2];
                    if free[j] != 0 && free[l] != 0 {
                        let bend = step * other.transpose()
                            + step * if j == l { entries[j] / rates[j] } else { 0.0 };
                        bends = [&outer, &spread].map(|sum| 2.0 * inner(&bend, sum));
                    }
                    couplings[place * d + l] = -bends[0];
                    squares[place * d + l] = bends[1] + levels.curvature([step, other], g as f64);
                }
            }
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let ([fits, d, t, u, e, g], layout) =
            (shapes.dims(["fits", "d", "t", "u", "e", "g"]), self.layout(shapes));
        let mut scratch = Scratch::default();
        let room = [d, 1, 1].map(|count| scratch.take(fits * count * t * t));
        let launch = |entry, threads: usize| {
            let launch = source("level-slopes", include_str!("slopes.cu")).launch(
                entry,
                [threads.div_ceil(THREADS), 1, fits],
                THREADS,
            );
            launch.args(["active"]).args(room).args([d, t, u, g, layout.effects, layout.rank])
        };
        Some(
            scratch.kernels([
                launch("find_moves", d * t).args(["table", "rates", "lambda"]),
                launch("push", u * d).args(["slots", "factors", "effects", "moments", "pushes"]),
                launch("sum_levels", t * t * THREADS)
                    .args(["slots", "factors", "effects", "totals", "starts", "inverse"])
                    .args([e]),
                launch("differentiate", d * d)
                    .args(["free", "entries", "rates", "totals"])
                    .args(FIRST)
                    .args(SECOND),
            ]),
        )
    }
}

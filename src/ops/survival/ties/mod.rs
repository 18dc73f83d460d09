//! The terms of the partial likelihood at each event time, which `graphs/cox-risks.toml` describes.
//!
//! A slot with d > 1 `ties` has the risk set with the tied rows, and the next slot has it without them. Efron's k-th term
//! takes k / d of the second and the rest of the first, so no sum is ever a difference.

use rayon::prelude::*;

use crate::{
    device::GpuSpec,
    graph::{CpuCall, Kernels, Op, Shapes, Signature},
    ops::support::{THREADS, grain, of, of_mut, source},
};

const OTHERS: [&str; 3] = ["leverages", "own_forms", "cross_forms"];
const RESULTS: [&str; 5] = ["logs", "hazards", "own", "cross", "pulls"];

pub struct Ties;

impl Op for Ties {
    fn signature(&self) -> Signature {
        let reads = Signature::new()
            .reads("ties", "i32[j]")
            .reads("masses", "f64[j]")
            .reads("totals", "f64[fits, j]")
            .reads("active", "u8[fits]?");
        let reads = OTHERS.into_iter().fold(reads, |signature, port| signature.reads(port, "f64[fits, j]?"));
        RESULTS.into_iter().fold(reads, |signature, port| signature.writes(port, "f64[fits, j]?"))
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [slots] = call.dims(["j"]);
        let (ties, masses) = (call.read::<i32>("ties"), call.read::<f64>("masses"));
        let mut outputs = RESULTS.map(|port| call.has(port).then(|| call.write::<f64>(port)));
        for fit in call.active_fits() {
            let totals = of::<f64>(call.read("totals"), fit, slots);
            let [leverages, own_forms, cross_forms] = OTHERS.map(|port| {
                let values = call.optional::<f64>(port);
                move |slot: usize| values.map_or(0.0, |values| values[fit * slots + slot])
            });
            let terms = |slot: usize| {
                let is_second = slot > 0 && ties[slot - 1] > 1;
                let first = slot - usize::from(is_second);
                let second = (first + usize::from(ties[first] > 1)).min(slots - 1);
                let count = f64::from(ties[first]);
                (0..ties[first]).fold([0.0; 5], |sums, k| {
                    let [a, b] = [1.0 - f64::from(k) / count, f64::from(k) / count];
                    let total = Some(a * totals[first] + b * totals[second])
                        .filter(|&total| total > 0.0)
                        .unwrap_or(f64::NAN);
                    let form = a * a * own_forms(first)
                        + 2.0 * a * b * cross_forms(first)
                        + b * b * own_forms(second);
                    let pull = 2.0 * form / total - (a * leverages(first) + b * leverages(second));
                    let share = if is_second { b } else { a };
                    let mass = share * masses[first] / count;
                    let square = mass / total / total;
                    let terms = [
                        mass * total.ln(),
                        mass / total,
                        share * square,
                        (1.0 - share) * square,
                        pull * square,
                    ];
                    std::array::from_fn(|i| sums[i] + terms[i])
                })
            };
            let found: Vec<[f64; 5]> =
                (0..slots).into_par_iter().with_min_len(grain(64)).map(terms).collect();
            for (i, output) in
                outputs.iter_mut().enumerate().filter_map(|(i, output)| Some((i, output.as_mut()?)))
            {
                of_mut(output, fit, slots).iter_mut().zip(&found).for_each(|(to, terms)| *to = terms[i]);
            }
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let [fits, slots] = shapes.dims(["fits", "j"]);
        let grid = [(32 * slots).div_ceil(THREADS), 1, fits];
        let launch = source("cox-ties", include_str!("kernel.cu")).launch("sum_ties", grid, THREADS);
        Some(
            launch
                .args(["ties", "masses", "totals", "active"])
                .args(OTHERS)
                .args(RESULTS)
                .args([slots])
                .into(),
        )
    }
}

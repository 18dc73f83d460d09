//! Each fit's trial, as the inputs of the graphs that evaluate it. Once a search has ended, that is its best point.

use bytemuck::cast_slice;

use super::{Entry, Record, Stage, by_record};
use crate::{
    device::GpuSpec,
    graph::{CpuCall, Kernels, Op, Shapes, Signature},
    linalg::simd::add_scaled,
    ops::support::{THREADS, of, of_mut},
};

pub struct Trial;

/// A free entry of a covariance factor keeps this many of its units from 0, so that the factor can be inverted.
const LEAST_ENTRY: f64 = 3e-6;

impl Entry {
    /// The entry of a covariance factor that it stands for at its trial, and the derivative of that in ρ.
    fn of_factor(&self) -> [f64; 2] {
        let value = factor_entry(self.trial, self.unit, self.is_free_entry());
        [value, if self.is_free_entry() { self.unit * self.trial.cosh() } else { -0.5 * value }]
    }
}

/// An entry of a covariance factor. One that is free is linear in ρ near 0, and its logarithm is so far out. Any other is a
/// standard deviation, whose precision is `unit` times e^ρ.
pub fn factor_entry(rho: f64, unit: f64, is_free: bool) -> f64 {
    if is_free {
        unit * rho.sinh().abs().max(LEAST_ENTRY).copysign(rho)
    } else {
        (unit * rho.exp()).sqrt().recip()
    }
}

/// The sizes p, m and d, and the elements of `theta` for each fit, which must leave room for each other.
fn sizes(shapes: &Shapes) -> [usize; 4] {
    let [k, m, p, t] = shapes.dims(["k", "m", "p", "t"]);
    let d = if ["precision", "entries", "rates"].iter().any(|port| shapes.has(port)) {
        shapes.dims(["d"])[0]
    } else {
        0
    };
    assert!(m + d <= k && p <= t, "`bounds` or `beta` is too short for these sizes");
    [p, m, d, shapes.elements("theta") / shapes.dims(["fits"])[0].max(1)]
}

/// The β that PIRLS starts from. After a step that is the predicted one and then the last, and before any it is each
/// of the `spares` in turn.
fn write_guess(record: &Record, beta: &[f64], spares: &[f64], guess: &mut [f64]) {
    let p = record.anchor.len();
    guess.copy_from_slice(beta);
    match (record.search.stage, record.search.has_best, record.search.failures as usize) {
        // This is exact for a penalty of rank one, however long the step.
        (Stage::Stepping | Stage::Expanding, true, 0) => {
            for (entry, slopes) in record.entries.iter().zip(record.beta_slopes.chunks(p.max(1))) {
                let growth = (entry.trial - entry.best.rho).exp_m1();
                add_scaled(&mut guess[..p], growth / (1.0 + entry.best.shrinkage * growth), slopes);
            }
        }
        (Stage::Stepping, false, failures @ 1..) if failures * p <= spares.len() => {
            guess[p..].fill(0.0);
            guess[..p].copy_from_slice(of(spares, failures - 1, p));
        }
        _ => {}
    }
}

impl Op for Trial {
    fn signature(&self) -> Signature {
        Signature::new()
            .reads("state", "i64[fits, s]")
            .reads("bounds", "f64[fits, k, 2]")
            .reads("beta", "f64[fits, t]")
            .reads("guesses", "f64[fits, spares, p]")
            .writes("rho", "f64[fits, m]")
            .writes("precision", "f64[fits, d, d]?")
            .writes("entries", "f64[fits, d]?")
            .writes("rates", "f64[fits, d]?")
            .writes("theta", "f64[..]")
            .writes("guess", "f64[fits, t]")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [p, m, d, parameters] = sizes(&call);
        let [fits, s, k, t, spares] = call.dims(["fits", "s", "k", "t", "spares"]);
        let [rho, theta, guess] = ["rho", "theta", "guess"].map(|port| call.write::<f64>(port));
        let [precision, values, rates] = ["precision", "entries", "rates"]
            .map(|port| if call.has(port) { call.write::<f64>(port) } else { &mut [] });
        precision.fill(0.0);
        for fit in 0..fits {
            let mut words = of(call.read::<i64>("state"), fit, s).to_vec();
            let record =
                Record::new(&mut words, cast_slice(of(call.read::<f64>("bounds"), fit, 2 * k)), [p, m]);
            let entries = &*record.entries;
            of_mut(rho, fit, m).iter_mut().zip(entries).for_each(|(rho, entry)| *rho = entry.trial);
            for (a, entry) in entries[m..m + d].iter().enumerate() {
                let ([value, rate], own) = (entry.of_factor(), fit * d + a);
                let places = [
                    (precision.get_mut(own * d + a), entry.unit * entry.trial.exp()),
                    (values.get_mut(own), value),
                    (rates.get_mut(own), rate),
                ];
                places
                    .into_iter()
                    .for_each(|(place, value)| place.into_iter().for_each(|place| *place = value));
            }
            for (j, theta) in of_mut(theta, fit, parameters).iter_mut().enumerate() {
                *theta = match entries.get(m + d + j) {
                    Some(entry) if entry.unit == 0.0 => entry.trial.exp(),
                    Some(entry) => entry.unit * entry.trial,
                    None => f64::NAN,
                };
            }
            let spares = of(call.read("guesses"), fit, spares * p);
            write_guess(&record, of(call.read("beta"), fit, t), spares, of_mut(guess, fit, t));
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let [p, m, d, parameters] = sizes(shapes);
        let [t, spares] = shapes.dims(["t", "spares"]);
        let threads = t.next_multiple_of(32).clamp(THREADS, 1024);
        let launch =
            by_record(["reml-trial", include_str!("kernel.cu"), "write_trial"], shapes, [p, m], threads);
        Some(
            launch
                .args(["beta", "guesses", "rho", "precision", "entries", "rates", "theta", "guess"])
                .args([d, t, spares, parameters])
                .args([LEAST_ENTRY])
                .into(),
        )
    }
}

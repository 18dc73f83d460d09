//! The REML criterion at each fit's trial, from the outputs of `reml.toml` or of `mixed-reml.toml`, with φ profiled out.
//!
//! `levels-reml.toml` gives `edf` in place of `variances`. Its other sums are then derivatives in ρ already: `sizes` and
//! `couplings` of the penalised deviance, and `drifts` and `squares` of log|H|.

use std::f64::consts::TAU;

use rayon::prelude::*;
use serde::Deserialize;

use super::{Point, Record, Runaway, Search, Slopes, by_record};
use crate::{
    Status,
    device::GpuSpec,
    graph::{CpuCall, Kernels, Op, Shapes, Signature},
    likelihood::Taylor,
    ops::support::of,
};

/// A surrogate's error in the gradient is at least about this, for each standard error that β is from its pass.
const SURROGATE_ERROR: f64 = 1e-3;

/// A surrogate says nothing of ρ once β has moved η by this, in root mean square, since the weights change as much.
const TRUST_RADIUS: f64 = 0.5;

const PORTS: [(&str, &str); 18] = [
    ("objective", "f64[fits]"),
    ("converged", "u8[fits]"),
    ("status", "status[fits]"),
    ("log_det", "f64[fits]"),
    ("first", "f64[fits, m, 3]"),
    ("second", "f64[fits, m, m, 2]"),
    ("theta_slope", "f64[fits, P?]"),
    ("theta_curvature", "f64[fits, P?, P?]"),
    ("distance", "f64[fits]?"),
    ("penalty_log_det", "f64[fits, m]"),
    ("penalty_gradient", "f64[fits, m]"),
    ("penalty_hessian", "f64[fits, m, m]"),
    ("sizes", "f64[fits, d]?"),
    ("drifts", "f64[fits, d]?"),
    ("couplings", "f64[fits, d, d]?"),
    ("squares", "f64[fits, d, d]?"),
    ("variances", "f64[fits, d, d]?"),
    ("edf", "f64[fits, d]?"),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Criterion {
    /// How many the family has, if that is over 1.
    #[serde(default)]
    parameters: u8,
}

/// One fit's inputs.
struct Outputs<'a> {
    call: &'a CpuCall<'a>,
    fit: usize,
    m: usize,
    /// The precision of each of the groups' effects.
    precisions: Vec<f64>,
}

/// What is known of one penalty Pⱼ = λⱼSⱼ.
struct Penalty {
    /// βᵀPⱼβ.
    size: f64,
    /// tr(H⁻¹Pⱼ).
    trace: f64,
    /// ∂log|H|/∂ρⱼ through the weights.
    drift: f64,
    /// Its part of log|S|₊, and the derivative of that in ρⱼ.
    log_det: f64,
    rank: f64,
}

/// What is known of a pair of penalties.
#[derive(Default)]
struct Pair {
    /// βᵀPⱼH⁻¹Pₖβ.
    coupling: f64,
    /// tr(H⁻¹PⱼH⁻¹Pₖ), plus the second derivative of log|S|₊.
    square: f64,
}

impl Outputs<'_> {
    fn at(&self, port: &str, index: usize) -> f64 {
        let values = self.call.read::<f64>(port);
        of(values, self.fit, values.len() / self.call.dims(["fits"])[0])[index]
    }

    fn penalty(&self, j: usize, groups: f64) -> Penalty {
        let Some(a) = j.checked_sub(self.m) else {
            let [size, trace, drift] = [0, 1, 2].map(|i| self.at("first", 3 * j + i));
            let [log_det, rank] = ["penalty_log_det", "penalty_gradient"].map(|port| self.at(port, j));
            return Penalty { size, trace, drift, log_det, rank };
        };
        if self.call.has("edf") {
            // A trace of 1 stands for the one direction that only the penalty pins down.
            let edf = self.at("edf", a);
            return Penalty {
                size: self.at("sizes", a),
                trace: 1.0,
                drift: self.at("drifts", a) + edf,
                log_det: 0.0,
                rank: edf + 1.0,
            };
        }
        let precision = self.precisions[a];
        Penalty {
            size: precision * self.at("sizes", a),
            trace: precision * self.at("variances", a * (self.precisions.len() + 1)),
            drift: precision * self.at("drifts", a),
            log_det: groups * precision.ln(),
            rank: groups,
        }
    }

    /// The pairs, row by row. Those of a smooth with an effect of the groups are left at 0.
    fn pairs(&self) -> Vec<Pair> {
        let [m, d] = [self.m, self.precisions.len()];
        let second = of(self.call.read::<f64>("second"), self.fit, 2 * m * m);
        let hessian = of(self.call.read::<f64>("penalty_hessian"), self.fit, m * m);
        let pair = |j: usize, l: usize| match (j.checked_sub(m), l.checked_sub(m)) {
            (None, None) => {
                let i = j * m + l;
                Pair { coupling: second[2 * i], square: second[2 * i + 1] + hessian[i] }
            }
            (Some(a), Some(c)) if self.call.has("edf") => Pair {
                coupling: -0.5 * self.at("couplings", a * d + c),
                square: -self.at("squares", a * d + c),
            },
            (Some(a), Some(c)) => {
                let scaled = |port| self.precisions[c] * (self.precisions[a] * self.at(port, a * d + c));
                Pair { coupling: scaled("couplings"), square: scaled("squares") }
            }
            _ => Pair::default(),
        };
        (0..(m + d).pow(2)).map(|i| pair(i / (m + d), i % (m + d))).collect()
    }
}

/// Newton's method in log φ, from the Gaussian answer. It also gives the curvature of twice the criterion there.
fn likeliest_scale(Search { settings, saturated, .. }: &Search, objective: f64) -> (f64, f64) {
    let mut scale = objective / (settings.rows - settings.unpenalised);
    let mut curvature = 0.0;
    for _ in 0..100 {
        let at = saturated.at(scale.ln());
        curvature = (objective / scale - 2.0 * at.curvature).abs();
        let step = (objective / scale + settings.unpenalised + 2.0 * at.slope) / curvature;
        scale *= step.clamp(-1.0, 1.0).exp();
        if step.abs() < 1e-8 {
            break;
        }
    }
    (scale, curvature)
}

/// Sets the point last tried.
fn assemble(record: Record, outputs: &Outputs) {
    let Record { search, entries, tried_hessian: hessian, .. } = record;
    let settings = search.settings;
    let k = entries.len();
    let lambdas = outputs.m + outputs.precisions.len();
    let objective = outputs.at("objective", 0);
    // An exact fit would otherwise have a scale of zero.
    let positive = if settings.has_scale { objective.max(1e-290) } else { objective };
    let (scale, curvature) =
        if settings.has_scale { likeliest_scale(search, positive) } else { (1.0, f64::INFINITY) };
    let place = if settings.has_parameter { entries[lambdas].trial } else { scale.ln() };
    let saturated = search.saturated.at(place);
    let profiled = positive / scale - 2.0 * saturated.value - settings.unpenalised * (TAU * scale).ln();

    let penalties = Vec::from_iter((0..lambdas).map(|j| outputs.penalty(j, settings.groups)));
    let pairs = outputs.pairs();
    let mut conditioning = 0.0;
    hessian.fill(0.0);
    for (j, (entry, &Penalty { size, trace, drift, rank, .. })) in
        entries.iter_mut().zip(&penalties).enumerate()
    {
        let pairs = of(&pairs, j, lambdas);
        // How much larger XᵀWX is than the penalty, in the directions that only the penalty pins down.
        let ratio = trace.abs() * (entry.balance - entry.trial).exp();
        let shrinkage = if size > 0.0 { (pairs[j].coupling / size).clamp(0.0, 1.0) } else { 0.0 };
        let gradient = 0.5 * (size / scale + trace + drift - rank);
        let floor_share = settings.floor_ratio * ratio;
        let edf = if entry.is_free_entry() { f64::INFINITY } else { rank - trace };
        entry.tried = Slopes { rho: entry.trial, gradient, edf, shrinkage, floor_share };
        let own = match j >= outputs.m && outputs.call.has("edf") {
            true if entry.is_free_entry() => 0.0,
            // This is the logarithm's own curvature, which would only lengthen a step towards a larger variance.
            true => (-2.0 * gradient).max(0.0),
            false => size / scale + trace + drift * (1.0 - 2.0 * shrinkage),
        };
        conditioning += ratio;
        // The gradient is exact. The Hessian holds the weights fixed, except that each penalty's drift
        // changes as it would at rank one: without that, steps towards λ = ∞ would have the wrong length.
        for (l, (pair, other)) in pairs.iter().zip(&penalties).enumerate() {
            let diagonal = if j == l { own } else { 0.0 };
            let through_scale = size / scale * (other.size / scale) / curvature;
            hessian[j * k + l] = 0.5 * (diagonal - 2.0 * pair.coupling / scale - pair.square - through_scale);
        }
    }
    let units = Vec::from_iter(
        entries[lambdas..].iter().map(|entry| if entry.unit == 0.0 { 1.0 } else { entry.unit }),
    );
    // Only a family with one parameter has a saturated likelihood that depends on it.
    let saturated = if settings.has_parameter { saturated } else { Taylor::default() };
    for (j, (theta, unit)) in entries[lambdas..].iter_mut().zip(&units).enumerate() {
        let gradient = unit * outputs.at("theta_slope", j) - saturated.slope;
        theta.tried = Slopes { rho: theta.trial, gradient, edf: f64::INFINITY, ..Slopes::default() };
        for (l, other) in units.iter().enumerate() {
            let curvature = unit * other * outputs.at("theta_curvature", j * units.len() + l);
            hessian[(lambdas + j) * k + lambdas + l] = curvature - saturated.curvature;
        }
    }

    let penalty_log_det: f64 = penalties.iter().map(|penalty| penalty.log_det).sum();
    let value = 0.5 * (profiled + outputs.at("log_det", 0) - penalty_log_det + settings.constant);
    let is_finite =
        (value + objective + entries.iter().map(|entry| entry.tried.gradient).sum::<f64>()).is_finite();
    let status = outputs.call.read::<Status>("status")[outputs.fit];
    let status = if status.is_fine() && !is_finite { Status::not_finite(0) } else { status };
    let is_beyond = status.is_fine() && !search.saturated.reaches(place) && !search.has_waited;
    let has_distance = settings.is_surrogate && outputs.call.has("distance");
    let distance = if has_distance { outputs.at("distance", 0).abs() } else { 0.0 };
    let moved = (distance / scale).sqrt();
    let is_trusted = !is_beyond && distance < TRUST_RADIUS.powi(2) * settings.null_weight;
    let runaway = if objective < settings.separated_below {
        Runaway::Separation
    } else if entries[..outputs.m].iter().map(|entry| entry.tried.edf).sum::<f64>() > settings.max_edf {
        Runaway::FewEvents
    } else {
        Runaway::None
    };
    search.tried = Point {
        value,
        profiled,
        objective,
        scale,
        moved,
        gradient_error: if is_trusted || !settings.is_surrogate {
            SURROGATE_ERROR * moved
        } else {
            f64::INFINITY
        },
        rounding: f64::EPSILON * conditioning,
        stall_error: settings.floor_ratio * conditioning,
        status,
        runaway,
        converged: outputs.call.read::<u8>("converged")[outputs.fit] != 0,
        unused: [0; 3],
    };
    (search.waits, search.has_waited, search.wanted) = (is_beyond, false, place);
}

/// The sizes m and d, which leave room for all of the family's parameters or none.
fn sizes(shapes: &Shapes) -> [usize; 2] {
    let [k, m] = shapes.dims(["k", "m"]);
    let has_effects =
        PORTS[12..16].iter().all(|port| shapes.has(port.0)) && shapes.has("variances") != shapes.has("edf");
    let d = if has_effects { shapes.dims(["d"])[0] } else { 0 };
    let parameters = shapes.elements("theta_slope") / shapes.dims(["fits"])[0].max(1);
    assert!(
        k == m + d || k == m + d + parameters || shapes.elements("state") == 0,
        "`bounds` does not suit these penalties"
    );
    [m, d]
}

impl Op for Criterion {
    fn signature(&self) -> Signature {
        let signature = Signature::new().updates("state", "i64[fits, s]").reads("bounds", "f64[fits, k, 2]");
        PORTS.into_iter().fold(signature, |signature, (port, of)| {
            signature.reads(port, &of.replace('P', &self.parameters.to_string()))
        })
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [m, d] = sizes(&call);
        let records = Record::all(&mut call, [0, 0]).enumerate();
        records.filter(|(_, record)| record.search.is_stepping()).for_each(|(fit, record)| {
            let precisions =
                record.entries[m..m + d].iter().map(|entry| entry.unit * entry.trial.exp()).collect();
            assemble(record, &Outputs { call: &call, fit, m, precisions });
        });
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let [m, d] = sizes(shapes);
        let launch =
            by_record(["reml-criterion", include_str!("kernel.cu"), "assemble"], shapes, [0, m], 256);
        Some(launch.args(PORTS.map(|port| port.0)).args([d]).into())
    }
}

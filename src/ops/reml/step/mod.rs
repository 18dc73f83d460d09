//! Newton's method in ρ = log λ: from the criterion at each fit's trial to its next trial, or to its end.
//!
//! The Hessian is approximate, so short steps teach it a correction. Negative curvature is made
//! positive, a step is at most [`LONGEST_STEP`] in each ρ, and it is halved until the criterion falls.
//! As λ → ∞ the criterion flattens like e^−ρ, where Newton's step is only
//! ever 1. A ρ on that tail therefore jumps to where its gradient no longer matters. If the other
//! terms later make it worth some freedom again, its gradient turns positive, and it jumps back.

mod policy;

use rayon::prelude::*;

use super::{Record, by_record};
use crate::{
    device::{Arg, GpuSpec},
    graph::{CpuCall, Kernels, Op, Shapes, Signature},
    ops::support::{THREADS, of, split_mut},
};

/// The tolerance on the gradient.
pub(super) const TOLERANCE: f64 = 1e-5;
/// The usual limit on a step in any one ρ.
pub const LONGEST_STEP: f64 = 5.0;
/// With more rounding error than this in the criterion, no minimum can be vouched for.
pub const MAX_ROUNDING: f64 = 0.02;
/// A penalty is on its tail once it leaves fewer effective degrees of freedom than this.
pub const TAIL: f64 = 0.3;

/// The most scratch that a block keeps in shared memory, in `f64`s.
const SHARED: usize = 5000;

/// `beta` takes the `solution` at each point that is accepted. `value` and `steepest` show such a point to a trace, and
/// are NaN for any other and for a restart.
pub struct Step;

impl Op for Step {
    fn signature(&self) -> Signature {
        Signature::new()
            .updates("state", "i64[fits, s]")
            .updates("beta", "f64[fits, t]")
            .reads("bounds", "f64[fits, k, 2]")
            .reads("solution", "f64[fits, t]")
            .reads("beta_slopes", "f64[fits, m, p]")
            .writes("value", "f64[fits]")
            .writes("steepest", "f64[fits]")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [fits, t, m, p] = call.dims(["fits", "t", "m", "p"]);
        let [beta, values, steepest] = ["beta", "value", "steepest"].map(|port| call.write::<f64>(port));
        let [solution, slopes] = ["solution", "beta_slopes"].map(|port| call.read::<f64>(port));
        let rows = (Record::all(&mut call, [p, m]), split_mut(beta, fits), values, steepest).into_par_iter();
        rows.enumerate().for_each(|(fit, (mut record, beta, value, steepest))| {
            (*value, *steepest) = (f64::NAN, f64::NAN);
            if record.search.is_stepping() && record.advance() {
                beta.copy_from_slice(of(solution, fit, t));
                record.beta_slopes.copy_from_slice(of(slopes, fit, m * p));
                if !record.search.settings.is_restart {
                    (*value, *steepest) = (record.search.best.value, record.search.steepest);
                }
            }
        });
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let [fits, k, t, m, p] = shapes.dims(["fits", "k", "t", "m", "p"]);
        let scratch = 2 * k * k + 5 * k + 2;
        let (shared, global) = if scratch <= SHARED { (scratch, 0) } else { (0, scratch) };
        let launch = by_record(["reml-step", include_str!("kernel.cu"), "advance"], shapes, [p, m], THREADS);
        let launch = launch.args(["beta", "solution", "beta_slopes", "value", "steepest"]);
        Some(Kernels::new(
            [launch.args([Arg::Workspace(0)]).args([global, t]).shared_bytes(8 * shared)],
            fits * global,
        ))
    }
}

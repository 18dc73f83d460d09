//! The steps of preconditioned conjugate gradients, which `graphs/cg.toml` puts around an operator.
//!
//! With z the preconditioned residual, a fit has converged when √(rᵀz) has fallen by `tolerance`. A diagonal
//! entry or a curvature that is not positive stops it as not positive definite, with that entry's index or
//! that iteration's number as the pivot.

use bytemuck::{Pod, Zeroable, cast_slice_mut};
use rayon::prelude::*;
use serde::Deserialize;

use crate::{
    Status,
    device::{Arg, GpuSpec, Launch},
    graph::{CpuCall, Kernels, Op, Shapes, Signature},
    ops::support::{NULL, Scratch, THREADS, is_active, of, of_mut, source},
};

/// The elements that make a task worth handing to another thread.
const GRAIN: usize = 1 << 15;

pub struct Begin;

/// Tests for convergence, and finds the next direction.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Turn {
    tolerance: f64,
    most_iterations: u32,
}

/// Steps along the direction.
pub struct Advance;

/// `kernel.cu` has the same layout.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct State {
    /// rᵀz, now and at the start.
    norm: f64,
    first_norm: f64,
    /// What the next update of the vectors multiplies the direction by.
    coefficient: f64,
    /// The scale by which a `retry` sizes its ridge.
    scale: f64,
}

const PROGRESS: [&str; 4] = ["state", "going", "iterations", "status"];

fn progress_ports(declare: fn(Signature, &'static str, &str) -> Signature) -> Signature {
    let types = ["f64[fits, 4]", "u8[fits]", "i64[fits]", "status[fits]"];
    PROGRESS
        .into_iter()
        .zip(types)
        .fold(Signature::new(), |signature, (port, of)| declare(signature, port, of))
}

/// One fit's share of the ports in [`PROGRESS`].
struct Progress<'a> {
    fit: usize,
    state: &'a mut State,
    going: &'a mut u8,
    iterations: &'a mut i64,
    status: &'a mut Status,
}

impl<'a> Progress<'a> {
    fn by_fit(call: &mut CpuCall<'a>) -> impl Iterator<Item = Self> + use<'a> {
        let states = cast_slice_mut::<f64, State>(call.write("state")).iter_mut().zip(call.write("going"));
        let fits = states.zip(call.write("iterations").iter_mut().zip(call.write("status"))).enumerate();
        fits.map(|(fit, ((state, going), (iterations, status)))| Self {
            fit,
            state,
            going,
            iterations,
            status,
        })
    }

    fn stop(&mut self, why: Status) {
        (*self.status, *self.going) = (why, 0);
    }

    /// Stops unless a quadratic form is finite and `sound`.
    fn accepts(&mut self, form: f64, sound: bool) -> bool {
        if !form.is_finite() {
            self.stop(Status::not_finite(self.fit));
        } else if !sound {
            self.stop(Status::not_positive_definite(
                self.fit,
                *self.iterations as usize + 1,
                self.state.scale,
            ));
        }
        *self.going != 0
    }
}

fn sum(count: usize, term: impl Fn(usize) -> f64 + Sync) -> f64 {
    let part = |part: usize| (part * GRAIN..count.min((part + 1) * GRAIN)).map(&term).sum();
    (0..count.div_ceil(GRAIN)).into_par_iter().map(part).collect::<Vec<f64>>().iter().sum()
}

fn update(vector: &mut [f64], new: impl Fn(usize, f64) -> f64 + Sync) {
    vector
        .par_iter_mut()
        .with_min_len(GRAIN)
        .enumerate()
        .for_each(|(i, element)| *element = new(i, *element));
}

fn over_vectors(entry: &'static str, shapes: &Shapes, gpu: &GpuSpec) -> (Launch, usize) {
    let [fits, p] = shapes.dims(["fits", "p"]);
    let parts = p.div_ceil(2 * THREADS).clamp(1, 8 * gpu.multiprocessors);
    (source("cg", include_str!("kernel.cu")).launch(entry, [parts, 1, fits], THREADS).args([p]), parts)
}

/// A dot product of the first two `operands`, over the third; the decision; and the `update` that follows.
fn decide(
    operands: [Arg; 3],
    turn: Option<&Turn>,
    update: Launch,
    shapes: &Shapes,
    gpu: &GpuSpec,
) -> Kernels {
    let [fits] = shapes.dims(["fits"]);
    let (dot, parts) = over_vectors("dot", shapes, gpu);
    let mut scratch = Scratch::default();
    let partials = scratch.take(fits * parts);
    let (tolerance, max_iterations) =
        turn.map_or((0.0, 0), |turn| (turn.tolerance, turn.most_iterations as usize));
    let decide =
        source("cg", include_str!("kernel.cu")).launch("decide", [1, 1, fits], THREADS).args(PROGRESS);
    let decide =
        decide.args([partials]).args([parts, turn.is_some().into()]).args([tolerance]).args([max_iterations]);
    scratch.kernels([dot.args(operands).args(["going".into(), partials]), decide, update])
}

impl Op for Begin {
    fn signature(&self) -> Signature {
        progress_ports(Signature::writes)
            .reads("right", "f64[fits, p]")
            .reads("diagonal", "f64[fits, p]?")
            .reads("active", "u8[fits]?")
            .writes("solution", "f64[fits, p]")
            .writes("residual", "f64[fits, p]")
            .writes("direction", "f64[fits, p]")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [p] = call.dims(["p"]);
        let active = call.optional::<u8>("active");
        let [solution, residual, direction] =
            ["solution", "residual", "direction"].map(|port| call.write::<f64>(port));
        for mut progress in Progress::by_fit(&mut call) {
            let fit = progress.fit;
            *progress.going = is_active(active, fit).into();
            if *progress.going == 0 {
                continue;
            }
            of_mut(solution, fit, p).fill(0.0);
            of_mut(direction, fit, p).fill(0.0);
            of_mut(residual, fit, p).copy_from_slice(of(call.read("right"), fit, p));
            let diagonal = call.optional::<f64>("diagonal").map_or(&[][..], |diagonal| of(diagonal, fit, p));
            let scale = super::cholesky::first_ridge_scale(0.0, diagonal.iter().copied());
            (*progress.state, *progress.iterations, *progress.status) =
                (State { scale, ..State::zeroed() }, 0, Status::FINE);
            if !diagonal.iter().all(|entry| entry.is_finite()) {
                progress.stop(Status::not_finite(fit));
            } else if let Some(i) = diagonal.iter().position(|&entry| entry <= 0.0) {
                progress.stop(Status::not_positive_definite(fit, i + 1, scale));
            }
        }
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let ports = ["right", "diagonal", "active", "solution", "residual", "direction"];
        Some(over_vectors("begin", shapes, gpu).0.args(ports).args(PROGRESS).into())
    }
}

impl Op for Turn {
    fn signature(&self) -> Signature {
        progress_ports(Signature::updates)
            .reads("residual", "f64[fits, p]")
            .reads("preconditioned", "f64[fits, p]")
            .reads("diagonal", "f64[fits, p]?")
            .updates("direction", "f64[fits, p]")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [p] = call.dims(["p"]);
        let direction = call.write::<f64>("direction");
        for mut progress in Progress::by_fit(&mut call).filter(|progress| *progress.going != 0) {
            let [residual, z] =
                ["residual", "preconditioned"].map(|port| of(call.read::<f64>(port), progress.fit, p));
            let diagonal = call.optional::<f64>("diagonal").map(|diagonal| of(diagonal, progress.fit, p));
            let z = |i: usize| diagonal.map_or(z[i], |diagonal| z[i] / diagonal[i]);
            let norm = sum(p, |i| residual[i] * z(i));
            if !progress.accepts(norm, norm >= 0.0) {
                continue;
            }
            let (share, first_norm) = if *progress.iterations == 0 {
                (0.0, norm)
            } else {
                (norm / progress.state.norm, progress.state.first_norm)
            };
            *progress.state = State { norm, first_norm, coefficient: share, ..*progress.state };
            if norm <= self.tolerance * self.tolerance * first_norm {
                progress.stop(Status::FINE);
            } else if *progress.iterations >= self.most_iterations.into() {
                progress.stop(Status::not_converged(progress.fit));
            } else {
                update(of_mut(direction, progress.fit, p), |i, old| z(i) + share * old);
            }
        }
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let turn = over_vectors("turn", shapes, gpu).0;
        let turn = turn.args(["preconditioned", "diagonal", "state", "going", "direction"]);
        let operands = ["residual", "preconditioned", "diagonal"].map(Into::into);
        Some(decide(operands, Some(self), turn, shapes, gpu))
    }
}

impl Op for Advance {
    fn signature(&self) -> Signature {
        progress_ports(Signature::updates)
            .reads("direction", "f64[fits, p]")
            .reads("image", "f64[fits, p]")
            .updates("solution", "f64[fits, p]")
            .updates("residual", "f64[fits, p]")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [p] = call.dims(["p"]);
        let [solution, residual] = ["solution", "residual"].map(|port| call.write::<f64>(port));
        for mut progress in Progress::by_fit(&mut call).filter(|progress| *progress.going != 0) {
            let [direction, image] =
                ["direction", "image"].map(|port| of(call.read::<f64>(port), progress.fit, p));
            let curvature = sum(p, |i| direction[i] * image[i]);
            if progress.accepts(curvature, curvature > 0.0) {
                let length = progress.state.norm / curvature;
                (progress.state.coefficient, *progress.iterations) = (length, *progress.iterations + 1);
                update(of_mut(solution, progress.fit, p), |i, old| old + length * direction[i]);
                update(of_mut(residual, progress.fit, p), |i, old| old - length * image[i]);
            }
        }
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let advance = over_vectors("advance", shapes, gpu).0;
        let advance = advance.args(["direction", "image", "state", "going", "solution", "residual"]);
        Some(decide(["direction".into(), "image".into(), NULL], None, advance, shapes, gpu))
    }
}

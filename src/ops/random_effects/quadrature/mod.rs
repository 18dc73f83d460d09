//! Integrates each group's d standard normal effects out of its rows' likelihood, by adaptive Gauss-Hermite quadrature.
//!
//! The first d slots of `scaled` hold each row's loadings. Each group has its own rule, centred at its mode: the first whose
//! integral and first two moments agree with those of the rule before. Where the posterior is far from normal, the first
//! effect has the rule of `walls` instead.
//!
//! With s and w a row's score and weight, the marginal deviance has the `score` E s, and half its Hessian in η is diag(E w) − Cov(s).
//! That covariance has a low rank. So it is taken within the span of `rank` *stand-ins* P, which are orthonormal functions of the
//! effects, as CCᵀ with C = Cov(s, P). The `loadings` C / E w then make an arrow with that Schur complement. The stand-ins span
//! the sums of s times each loading times a few powers of η, so they are exact for a group with no more rows than that.
//!
//! Given the `leverage`, `images` and `spreads` of H⁻¹ = V, it also finds the `slope` of tr(VH) in each η.

mod group;
mod hermite;
mod moments;
mod walls;

use group::{Given, Group, Results, Room};
pub use moments::Moments;
use rayon::prelude::*;

use super::sparse::pieces;
use crate::{
    Family,
    device::{Cost, GpuSpec},
    graph::{CpuCall, Kernels, Op, Params, Shapes, Signature},
    linalg::simd::add_scaled,
    ops::{
        glm::response::{self, Response, Scan},
        support::{LINK_FLOPS, Scratch, THREADS, of, of_mut, source},
    },
};

pub const MAX_EFFECTS: usize = 3;
pub const MAX_RANK: usize = 9;

/// The groups in one task.
const GRAIN: usize = 16;

const BY_ROW: [&str; 5] = ["score", "weight", "shift", "slope", "loadings"];
const BY_GROUP: [&str; 2] = ["moments", "accuracy"];
const TOTALS: [&str; 3] = ["deviance", "theta_slope", "theta_curvature"];
const OF_INVERSE: [&str; 3] = ["leverage", "images", "spreads"];

pub struct Quadrature {
    family: Family,
    layout: Moments,
}

impl Quadrature {
    pub fn new(params: &mut Params) -> Result<Self, String> {
        let family = Family::from_params(params)?;
        let effects = params.take("effects")?.unwrap_or(1);
        let layout = Moments { effects, rank: params.take("rank")?.unwrap_or(effects) };
        if family.predictors() > 1
            || !(1..=MAX_EFFECTS).contains(&effects)
            || !(effects..=MAX_RANK).contains(&layout.rank)
        {
            return Err(format!(
                "it takes one predictor, up to {MAX_EFFECTS} effects, and a rank from that to {MAX_RANK}"
            ));
        }
        Ok(Self { family, layout })
    }

    /// The parameters that it differentiates in, and how closely two rules must agree. The finer then errs by about a
    /// thirtieth of that, which moves the estimates by under a hundredth of their standard errors.
    fn settings(&self, shapes: &Shapes) -> (usize, f64) {
        let ([g, t], rank) = (shapes.dims(["g", "t"]), self.layout.rank);
        let are_whole = |ports: &[&str]| ports.iter().all(|port| shapes.has(port) == shapes.has(ports[0]));
        assert!(rank <= t, "there are too few slots for this rank");
        assert!(
            are_whole(&["leverage", "images", "spreads", "slope"]) && are_whole(&TOTALS[1..]),
            "some ports go together"
        );
        assert!(
            !shapes.has("spreads") || shapes.dims(["w"])[0] == g * rank * rank,
            "`spreads` needs a matrix for each group"
        );
        let parameters =
            if shapes.has("theta_slope") { self.family.description().parameters.len() } else { 0 };
        (parameters, (0.02 / (g as f64).sqrt()).min(1e-3))
    }
}

impl Op for Quadrature {
    fn signature(&self) -> Signature {
        let parameters = self.family.description().parameters.len();
        response::ports(&self.family, Signature::new())
            .reads("eta", "f64[fits, n]")
            .reads("scaled", "f64[fits, n, t]")
            .reads("starts", "i64[g + 1]")
            .reads("leverage", "f64[fits, n]?")
            .reads("images", "f64[fits, n, t]?")
            .reads("spreads", "f64[fits, w]?")
            .reads("active", "u8[fits]?")
            .writes("deviance", "f64[fits]")
            .writes("score", "f64[fits, n]")
            .writes("weight", "f64[fits, n]")
            .writes("loadings", "f64[fits, n, t]")
            .writes("shift", "f64[fits, n]?")
            .writes("slope", "f64[fits, n]?")
            .writes("moments", &format!("f64[fits, g, {}]?", self.layout.dims()))
            .writes("accuracy", "f64[fits, g, 2]?")
            .writes("theta_slope", &format!("f64[fits, {parameters}?]?"))
            .writes("theta_curvature", &format!("f64[fits, {parameters}?, {parameters}?]?"))
            .checks("starts", "bad_start", "in order, from 0 to the number of rows")
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        let points = 3.0 * 15f64.powi(self.layout.effects as i32);
        Cost { dense_flops: 0.0, scattered_flops: points * LINK_FLOPS, bytes: 64.0 }
            * shapes.elements("eta") as f64
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        response::check(&self.family, &mut call);
        let ([n, t, g], (parameters, tolerance)) = (call.dims(["n", "t", "g"]), self.settings(&call));
        let starts = call.read::<i64>("starts");
        let is_bad = |i: usize| {
            starts[i] as usize > n
                || if i == 0 { starts[0] != 0 } else { starts[i] < starts[i - 1] }
                || (i == g && starts[g] as usize != n)
        };
        if let bad @ Some(_) = (0..=g).position(is_bad) {
            return call.refuse("bad_start", bad);
        }
        let mut write = |port: &'static str, width: usize| {
            if call.has(port) { (call.write::<f64>(port), width) } else { (&mut [][..], 0) }
        };
        let mut by_row = BY_ROW.map(|port| write(port, if port == "loadings" { t } else { 1 }));
        let mut by_group = [write(BY_GROUP[0], self.layout.size()), write(BY_GROUP[1], 2)];
        let mut totals = [0, 1, 2].map(|i| write(TOTALS[i], parameters.pow(i as u32)));
        let tasks = Vec::from_iter((0..g).step_by(GRAIN).map(|first| first..g.min(first + GRAIN)));
        let rows = |first: usize, end: usize| starts[first] as usize..starts[end] as usize;
        for fit in call.active_fits() {
            let own = |port: &str| {
                call.optional::<f64>(port)
                    .map_or(&[][..], |all| of(all, fit, all.len() / call.dims(["fits"])[0]))
            };
            let [leverage, images, spreads] = OF_INVERSE.map(own);
            let response = Response::new(&self.family, &call, fit);
            let given = Given {
                response,
                eta: own("eta"),
                scaled: own("scaled"),
                leverage,
                images,
                spreads,
                t,
                layout: self.layout,
                parameters,
                tolerance,
            };
            let mut by_row = by_row.each_mut().map(|(all, width)| {
                pieces(
                    of_mut(all, fit, n * *width),
                    tasks.iter().map(|task| rows(task.start, task.end).len() * *width),
                )
                .into_iter()
            });
            let mut by_group = by_group.each_mut().map(|(all, width)| {
                pieces(of_mut(all, fit, g * *width), tasks.iter().map(|task| task.len() * *width)).into_iter()
            });
            let parts = Vec::from_iter(tasks.iter().map(|task| {
                let by_row = by_row.each_mut().map(|parts| parts.next().unwrap_or_default());
                (task.clone(), by_row, by_group.each_mut().map(|parts| parts.next().unwrap_or_default()))
            }));
            let sums =
                parts.into_par_iter().map_init(Room::default, |room, (task, mut by_row, mut by_group)| {
                    let mut sums = vec![0.0; 1 + parameters * (1 + parameters)];
                    for group in task {
                        let rows = rows(group, group + 1);
                        let widths = [1, 1, 1, 1, t].map(|width| width * rows.len());
                        let [score, weight, shift, slope, loadings] = take(&mut by_row, widths);
                        let [moments, accuracy] = take(&mut by_group, [self.layout.size(), 2]);
                        let results = Results {
                            score,
                            weight,
                            shift,
                            slope,
                            loadings,
                            moments,
                            accuracy,
                            sums: &mut sums,
                        };
                        Group::new(&given, group, rows, room).integrate(results);
                    }
                    sums
                });
            let mut all = vec![0.0; 1 + parameters * (1 + parameters)];
            sums.collect::<Vec<_>>().iter().for_each(|sums| add_scaled(&mut all, 1.0, sums));
            let mut rest = &all[..];
            for (total, width) in &mut totals {
                of_mut(total, fit, *width)
                    .copy_from_slice(rest.split_off(..*width).expect("each total has its sums"));
            }
        }
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let ([fits, n, t, g], (parameters, tolerance)) =
            (shapes.dims(["fits", "n", "t", "g"]), self.settings(shapes));
        let mut scratch = Scratch::default();
        let widths = [0, 1, 2].map(|power| parameters.pow(power));
        let parts = widths.map(|width| scratch.take(fits * g * width));
        let source =
            source("quadrature", include_str!("kernel.cu")).with_header("hermite.cuh", hermite::header());
        let source = response::compiled(&self.family, source)?;
        let integrate = source.launch("integrate", [(32 * g.max(1)).div_ceil(THREADS), 1, fits], THREADS);
        let integrate =
            integrate.args(["y", "weights", "shape", "eta", "scaled", "starts", "bad_start", "active"]);
        let integrate = integrate.args(OF_INVERSE).args(BY_ROW).args(BY_GROUP).args(parts);
        let integrate =
            integrate.args([n, t, g, self.layout.effects, self.layout.rank, parameters]).args([tolerance]);
        let add = |i: usize| {
            source
                .launch("add_groups", [widths[i].div_ceil(32), 1, fits], 1024)
                .args([parts[i]])
                .args(["active", TOTALS[i]])
                .args([g, widths[i]])
        };
        let launches = [integrate].into_iter().chain((0..3).filter(|&i| widths[i] > 0).map(add));
        Some(response::checked(scratch.kernels(launches), &self.family, Scan::Always, shapes, gpu))
    }
}

/// The front of each part, which is empty for an output that is not wanted.
fn take<'a, const N: usize>(parts: &mut [&'a mut [f64]; N], lengths: [usize; N]) -> [&'a mut [f64]; N] {
    std::array::from_fn(|i| parts[i].split_off_mut(..lengths[i]).unwrap_or_default())
}

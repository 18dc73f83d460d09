//! Running sums within segments. Runs of 32 are summed in turn, and so are their totals, in the same order on every device.

use rayon::prelude::*;
use serde::Deserialize;
use smallvec::{SmallVec, smallvec};

use crate::{
    device::{Arg, GpuSpec},
    graph::{CpuCall, Kernels, Op, Shapes, Signature},
    ops::support::{NULL, Scratch, THREADS, grain, of, of_mut, source},
};

const RUN: usize = 32;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scan {
    /// Whether each element is a row of a matrix.
    #[serde(default)]
    rows: bool,
    #[serde(default)]
    reverse: bool,
}

impl Scan {
    fn sizes(&self, shapes: &Shapes) -> [usize; 2] {
        [shapes.dims(["m"])[0], if self.rows { shapes.dims(["c"])[0] } else { 1 }]
    }
}

/// `restarts` says whether the sum begins again at a place in the order of the scan.
fn scan(
    from: &[f64],
    to: &mut [f64],
    width: usize,
    reverse: bool,
    restarts: &(dyn Fn(usize) -> bool + Sync),
) {
    let count = from.len() / width;
    let places = |run: usize| run * RUN..count.min((run + 1) * RUN);
    let add = |sums: &mut [f64], place: usize| {
        if restarts(place) {
            sums.fill(0.0);
        }
        let line = of(from, if reverse { count - 1 - place } else { place }, width);
        sums.iter_mut().zip(line).for_each(|(sum, value)| *sum += value);
    };
    let mut carries = vec![0.0; count.div_ceil(RUN) * width];
    if count > RUN {
        let mut totals = carries.clone();
        let runs = totals.par_chunks_mut(width).with_min_len(grain(RUN * width)).enumerate();
        runs.for_each(|(run, sums)| places(run).for_each(|place| add(sums, place)));
        let has_restart = Vec::from_iter((0..count.div_ceil(RUN)).map(|run| places(run).any(restarts)));
        scan(&totals, &mut carries, width, false, &|run| has_restart[run]);
    }
    let write = |(run, part): (usize, &mut [f64])| {
        let mut sums: SmallVec<[f64; 4]> =
            if run == 0 { smallvec![0.0; width] } else { of(&carries, run - 1, width).into() };
        for (step, place) in places(run).enumerate() {
            add(&mut sums, place);
            of_mut(part, if reverse { places(run).len() - 1 - step } else { step }, width)
                .copy_from_slice(&sums);
        }
    };
    match reverse {
        true => to.par_rchunks_mut(RUN * width).with_min_len(grain(RUN * width)).enumerate().for_each(write),
        false => to.par_chunks_mut(RUN * width).with_min_len(grain(RUN * width)).enumerate().for_each(write),
    }
}

impl Op for Scan {
    fn signature(&self) -> Signature {
        let of = if self.rows { "f64[fits, m, c]" } else { "f64[fits, m]" };
        Signature::new()
            .reads("from", of)
            .reads("heads", "u8[m]?")
            .reads("active", "u8[fits]?")
            .writes("to", of)
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [m, width] = self.sizes(&call);
        let heads = call.optional::<u8>("heads");
        let restarts = |place: usize| {
            place > 0 && heads.is_some_and(|heads| heads[if self.reverse { m - place } else { place }] != 0)
        };
        let to = call.write::<f64>("to");
        for fit in call.active_fits().filter(|_| width > 0) {
            scan(
                of(call.read("from"), fit, m * width),
                of_mut(to, fit, m * width),
                width,
                self.reverse,
                &restarts,
            );
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let ([mut count, width], [fits]) = (self.sizes(shapes), shapes.dims(["fits"]));
        let source = source("scan", include_str!("kernel.cu"));
        let mut scratch = Scratch::default();
        let [mut from, mut heads, mut to] = ["from", "heads", "to"].map(Arg::from);
        let mut reverse = usize::from(self.reverse);
        let (mut up, mut down) = (Vec::new(), Vec::new());
        loop {
            let runs = count.div_ceil(RUN);
            let launch = |entry| {
                let launch = source.launch(entry, [(runs * width).div_ceil(THREADS), 1, fits], THREADS);
                launch.args([from, heads, "active".into()]).args([count, width, reverse])
            };
            if runs <= 1 {
                down.push(launch("write_sums").args([NULL, to]));
                return Some(scratch.kernels(up.into_iter().chain(down.into_iter().rev())));
            }
            let [totals, has_restart] =
                [fits * runs * width, runs.div_ceil(8)].map(|size| scratch.take(size));
            up.push(launch("sum_runs").args([totals, has_restart]));
            down.push(launch("write_sums").args([totals, to]));
            [from, heads, to] = [totals, has_restart, totals];
            [count, reverse] = [runs, 0];
        }
    }
}

//! The ports `y`, `weights` and `shape`, which every op with a family reads and holds to what that family allows.

use std::ops::{Range, RangeInclusive};

use rayon::prelude::*;

use crate::{
    Family,
    device::{Arg, GpuSpec, Launch, Source},
    graph::{CpuCall, Kernels, Params, Shapes, Signature},
    likelihood::{Description, Rows, Support},
    ops::support::{NULL, THREADS, of, offset_stride, source},
    util::limits::MAX_DATA_COLUMNS,
};

/// The rows that make a task worth handing to another thread.
const GRAIN: usize = 1 << 15;

/// The port of each column of the data, and the verdict on that.
pub const DATA: [&str; MAX_DATA_COLUMNS] = ["y", "y2", "y3", "y4"];
const VERDICTS: [&str; MAX_DATA_COLUMNS] = ["bad_y", "bad_y2", "bad_y3", "bad_y4"];

/// One fit's response on the CPU.
pub struct Response<'a> {
    /// The family at this fit's parameters.
    pub family: Family,
    pub y: &'a [f64],
    pub priors: Option<&'a [f64]>,
}

/// Which fits need their rows read.
#[derive(Clone, Copy, PartialEq)]
pub enum Scan {
    Always,
    /// The fits whose `deviance`, just written by the op, is not finite. Sound data then cost nothing to check.
    IfDevianceIsNotFinite,
}

impl<'a> Response<'a> {
    /// A `shape` takes the place of the family's own parameters.
    pub fn new(family: &Family, call: &CpuCall<'a>, fit: usize) -> Self {
        let [n] = call.dims(["n"]);
        let count = family.description().parameters.len();
        let shapes = call.optional("shape").filter(|_| count > 0);
        Self {
            family: shapes.map_or_else(|| family.clone(), |shapes| family.at(of(shapes, fit, count))),
            y: of(call.read("y"), fit, n),
            priors: call.optional("weights").map(|weights| of(weights, fit, n)),
        }
    }

    pub fn prior(&self, row: usize) -> f64 {
        self.priors.map_or(1.0, |priors| priors[row])
    }

    /// Some rows of the response, with their η.
    pub fn rows<'b>(&'b self, rows: Range<usize>, eta: &'b [f64]) -> Rows<'b> {
        Rows { y: &self.y[rows.clone()], priors: self.priors.map(|priors| &priors[rows]), eta }
    }
}

impl Scan {
    /// The scan for an op that writes the deviance.
    pub fn after_deviance(family: &Family) -> Self {
        if family.description().deviance_shows_bad_data { Self::IfDevianceIsNotFinite } else { Self::Always }
    }
}

/// The family of an op that takes only scalar ones.
pub fn scalar_family(params: &mut Params) -> Result<Family, String> {
    let family = Family::from_params(params)?;
    let refusal = || {
        format!(
            "it needs a deviance, one predictor, one column of data and at most one parameter, unlike `{family}`"
        )
    };
    if family.is_scalar() { Ok(family) } else { Err(refusal()) }
}

/// Adds the ports of the response, with the rules that the op must then check.
pub fn ports(family: &Family, mut signature: Signature) -> Signature {
    let Description { name, data, parameters, .. } = family.description();
    for port in &DATA[..data.len()] {
        signature = signature.reads(port, "f64[fits, n]");
    }
    let shape =
        if parameters.len() > 1 { format!("f64[fits, {}]", parameters.len()) } else { "f64[fits]".into() };
    signature = signature
        .reads("weights", "f64[fits, n]?")
        .reads("shape", &(shape + if family.has_free_parameters() { "" } else { "?" }))
        .checks_rows("weights", "bad_weight", &Support::NonNegative.to_string());
    for (i, support) in data.iter().enumerate() {
        signature = signature.checks_rows(DATA[i], VERDICTS[i], &format!("{support}, for the {name} family"));
    }
    let rules = Vec::from_iter(
        parameters.iter().map(|parameter| format!("{}, as {}", parameter.support, parameter.name)),
    );
    if rules.is_empty() { signature } else { signature.checks("shape", "bad_shape", &rules.join(", or ")) }
}

/// Readies a source that includes `family.cuh`, unless the family has no CUDA form.
pub fn compiled(family: &Family, source: Source) -> Option<Source> {
    let Description { links, data, parameters, .. } = family.description();
    let fixed = (0..parameters.len().max(1)).map(|i| format!("{:e}", family.values().get(i).unwrap_or(&0.0)));
    let source = source
        .with_header("likelihood.cuh", family.likelihood().cuda()?)
        .define("PREDICTORS", links.len())
        .define("DATA_COLUMNS", data.len())
        .define("PARAMETERS", parameters.len())
        .define("FLOORED", family.is_floored().into());
    Some(source.define_as("FIXED_PARAMETERS", Vec::from_iter(fixed).join(",")))
}

/// The same, for a kernel that reads the port `offset` with no stride among its arguments.
pub fn compiled_with_offset(family: &Family, source: Source, shapes: &Shapes) -> Option<Source> {
    compiled(family, source.define("OFFSET_BY_FIT", (offset_stride(shapes) > 0).into()))
}

/// Checks every active fit on the CPU.
pub fn check(family: &Family, call: &mut CpuCall<'_>) {
    call.active_fits().for_each(|fit| check_fit(family, call, fit, true));
}

/// NaN is let through in `shape`, as it is in β: a search may hand it on for one fit of a batch that has failed.
pub fn check_fit(family: &Family, call: &mut CpuCall<'_>, fit: usize, reads_rows: bool) {
    let Description { data, parameters, .. } = family.description();
    if let Some(shapes) = call.optional::<f64>("shape") {
        let first = fit * parameters.len();
        let is_bad =
            |&i: &usize| !shapes[i].is_nan() && !parameters[i - first].support.range().contains(&shapes[i]);
        call.refuse("bad_shape", (first..first + parameters.len()).find(is_bad));
    }
    if !reads_rows {
        return;
    }
    let [fits, n] = call.dims(["fits", "n"]);
    let weights = call.optional::<f64>("weights").map(|weights| of(weights, fit, n));
    for (i, allowed) in data.iter().map(|support| support.range()).enumerate() {
        let y = of(call.read::<f64>(DATA[i]), fit, n);
        let is_bad =
            |row: usize| !allowed.contains(&y[row]) && weights.is_none_or(|weights| weights[row] != 0.0);
        call.refuse(VERDICTS[i], first_row(n, is_bad).map(|row| row * fits + fit));
    }
    let allowed = Support::NonNegative.range();
    let bad_weight = weights.and_then(|weights| first_row(n, |row| !allowed.contains(&weights[row])));
    call.refuse("bad_weight", bad_weight.map(|row| row * fits + fit));
}

fn first_row(n: usize, is_bad: impl Fn(usize) -> bool + Sync) -> Option<usize> {
    let in_chunk = |chunk: usize| (chunk * GRAIN..n.min((chunk + 1) * GRAIN)).find(|&row| is_bad(row));
    (0..n.div_ceil(GRAIN)).into_par_iter().find_map_first(in_chunk)
}

/// An op's own kernels, and then the checks. The i-th of those takes a column of the data and a parameter.
pub fn checked(kernels: Kernels, family: &Family, scan: Scan, shapes: &Shapes, gpu: &GpuSpec) -> Kernels {
    let Description { data, parameters, .. } = family.description();
    let [fits, n] = shapes.dims(["fits", "n"]);
    // Blocks that will nearly always return at once are kept few.
    let (all_blocks, deviance) = match scan {
        Scan::Always => (8 * gpu.multiprocessors, NULL),
        Scan::IfDevianceIsNotFinite => (gpu.multiprocessors, "deviance".into()),
    };
    let blocks = (all_blocks / fits.max(1)).min(n.div_ceil(4 * THREADS)).max(1);
    let ends = |range: RangeInclusive<f64>| [*range.start(), *range.end()].map(Arg::Float);
    let launch = |i: usize| -> Launch {
        let column = i.min(data.len() - 1);
        let (shape, bad_shape, support) = match parameters.get(i) {
            Some(parameter) => ("shape".into(), "bad_shape".into(), parameter.support),
            None => (NULL, NULL, Support::Real),
        };
        source("check-response", include_str!("kernel.cu"))
            .launch("check_response", [blocks, 1, fits], THREADS)
            .args([DATA[column], "weights", "active", VERDICTS[column], "bad_weight"])
            .args([shape, bad_shape, deviance])
            .args(ends(data[column].range()))
            .args(ends(support.range()))
            .args([if i < data.len() { n } else { 0 }, i, parameters.len()])
    };
    (0..data.len().max(parameters.len())).map(launch).fold(kernels, Kernels::then)
}

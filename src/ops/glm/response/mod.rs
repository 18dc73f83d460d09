//! The ports `y`, `weights` and `shape`, which every op with a family reads and holds to what that family allows.

mod rows;

use rayon::prelude::*;
pub use rows::Response;

use crate::{
    Family,
    device::{Arg, GpuSpec, Launch, Source},
    graph::{CpuCall, Kernels, Params, Shapes, Signature},
    likelihood::{Description, Support},
    ops::support::{NULL, THREADS, of, offset_stride, source},
};

/// The rows that make a task worth handing to another thread.
const GRAIN: usize = 1 << 15;

/// Which fits need their rows read.
#[derive(Clone, Copy, PartialEq)]
pub enum Scan {
    Always,
    /// The fits whose `deviance`, just written by the op, is not finite. Sound data then cost nothing to check.
    IfDevianceIsNotFinite,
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
    let refusal = || format!("it needs a deviance, one predictor and one column of data, unlike `{family}`");
    if family.is_scalar() { Ok(family) } else { Err(refusal()) }
}

/// Adds the ports of the response, with the rules that the op must then check.
pub fn ports(family: &Family, mut signature: Signature) -> Signature {
    let Description { name, data, parameters, .. } = family.description();
    let shape =
        format!("f64[fits, {}?]{}", parameters.len(), if family.has_free_parameters() { "" } else { "?" });
    let rules = Vec::from_iter(data.iter().map(Support::to_string)).join(", or in the next column ");
    signature = signature
        .reads("y", &format!("f64[fits, {}?, n]", data.len()))
        .reads("weights", "f64[fits, n]?")
        .reads("shape", &shape)
        .checks_rows("weights", "bad_weight", &Support::NonNegative.to_string())
        .checks_rows("y", "bad_y", &format!("{rules}, for the {name} family"));
    let rules = Vec::from_iter(
        parameters.iter().map(|parameter| format!("{}, as {}", parameter.support, parameter.name)),
    );
    if rules.is_empty() { signature } else { signature.checks("shape", "bad_shape", &rules.join(", or ")) }
}

/// Readies a source that includes `family.cuh`, unless the family has no CUDA form.
pub fn compiled(family: &Family, source: Source) -> Option<Source> {
    let Description { links, data, parameters, sums_slopes, .. } = family.description();
    let fixed = (0..parameters.len().max(1)).map(|i| format!("{:e}", family.values().get(i).unwrap_or(&0.0)));
    let source = source
        .with_header("likelihood.cuh", family.likelihood().cuda()?)
        .define("PREDICTORS", links.len())
        .define("DATA_COLUMNS", data.len())
        .define("PARAMETERS", parameters.len())
        .define("SCALAR", family.is_scalar().into())
        .define("SUMS_SLOPES", (*sums_slopes).into())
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
        let y = of(call.read::<f64>("y"), fit * data.len() + i, n);
        let is_bad =
            |row: usize| !allowed.contains(&y[row]) && weights.is_none_or(|weights| weights[row] != 0.0);
        call.refuse("bad_y", first_row(n, is_bad).map(|row| row * fits + fit));
    }
    let allowed = Support::NonNegative.range();
    let bad_weight = weights.and_then(|weights| first_row(n, |row| !allowed.contains(&weights[row])));
    call.refuse("bad_weight", bad_weight.map(|row| row * fits + fit));
}

fn first_row(n: usize, is_bad: impl Fn(usize) -> bool + Sync) -> Option<usize> {
    let in_chunk = |chunk: usize| (chunk * GRAIN..n.min((chunk + 1) * GRAIN)).find(|&row| is_bad(row));
    (0..n.div_ceil(GRAIN)).into_par_iter().find_map_first(in_chunk)
}

/// The arguments `RULES` of `rules.cuh`, for one column of the data.
pub fn rules(family: &Family, column: usize) -> [Arg; 4] {
    let [least, greatest] = ends(family.description().data[column]);
    ["bad_y".into(), "bad_weight".into(), least, greatest]
}

fn ends(support: Support) -> [Arg; 2] {
    [*support.range().start(), *support.range().end()].map(Arg::Float)
}

/// The kernels of an op whose blocks check their own rows if their deviance gives cause, and then any checks that leaves undone.
pub fn self_checked(
    kernels: Kernels,
    family: &Family,
    scan: Scan,
    shapes: &Shapes,
    gpu: &GpuSpec,
) -> Kernels {
    let Description { deviance_shows_bad_data, parameters, .. } = family.description();
    if *deviance_shows_bad_data && parameters.is_empty() {
        kernels
    } else {
        checked(kernels, family, scan, shapes, gpu)
    }
}

/// An op's own kernels, and then the checks. The i-th of those takes the i-th column of the data and the i-th parameter.
pub fn checked(kernels: Kernels, family: &Family, scan: Scan, shapes: &Shapes, gpu: &GpuSpec) -> Kernels {
    let Description { data, parameters, .. } = family.description();
    let [fits, n] = shapes.dims(["fits", "n"]);
    // Blocks that will nearly always return at once are kept few.
    let (all_blocks, deviance) = match scan {
        Scan::Always => (8 * gpu.multiprocessors, NULL),
        Scan::IfDevianceIsNotFinite => (gpu.multiprocessors, "deviance".into()),
    };
    let blocks = (all_blocks / fits.max(1)).min(n.div_ceil(4 * THREADS)).max(1);
    let launch = |i: usize| -> Launch {
        let (shape, bad_shape, support) = match parameters.get(i) {
            Some(parameter) => ("shape".into(), "bad_shape".into(), parameter.support),
            None => (NULL, NULL, Support::Real),
        };
        source("check-response", include_str!("kernel.cu"))
            .launch("check_response", [blocks, 1, fits], THREADS)
            .args(rules(family, i.min(data.len() - 1)))
            .args(["y", "weights", "active"])
            .args([shape, bad_shape, deviance])
            .args(ends(support))
            .args([if i < data.len() { n } else { 0 }, i, parameters.len(), data.len()])
    };
    (0..data.len().max(parameters.len())).map(launch).fold(kernels, Kernels::then)
}

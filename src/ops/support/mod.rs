//! What ops share, built in or not: the CUDA headers, and the reading of a design by tiles on each kind of device.
//!
//! On the CPU, [`Chunks`] hands an op each [`Tile`](crate::design::tile::Tile). On a GPU, a [`Sweep`] lays out a kernel
//! that is built on `sweep.cuh`. `docs/embedding.md` has an example.

pub(crate) mod chunks;
pub(crate) mod feed;
pub(crate) mod gram;
pub(crate) mod lockstep;
pub(crate) mod matvec;
mod predictors;
pub(crate) mod strips;
pub(crate) mod sweep;
pub(crate) mod triangle;

pub use chunks::Chunks;
use faer::MatMut;
pub(crate) use predictors::Predictors;
pub use sweep::Sweep;

use crate::{
    design::Structure,
    device::{Arg, Cost, Launch, Source},
    graph::{CpuCall, Kernels, Shapes},
    linalg::products,
};

pub(crate) static HEADERS: &[(&str, &str)] = &[
    ("prelude.cuh", include_str!("headers/prelude.cuh")),
    ("staging.cuh", include_str!("headers/staging.cuh")),
    ("substitute.cuh", include_str!("headers/substitute.cuh")),
    ("batch.cuh", include_str!("headers/batch.cuh")),
    ("transpose.cuh", include_str!("headers/transpose.cuh")),
    ("squares.cuh", include_str!("../linalg/cholesky/squares.cuh")),
    ("whole.cuh", include_str!("../linalg/solve/whole.cuh")),
    ("status.cuh", include_str!("../linalg/cholesky/status.cuh")),
    ("arrow.cuh", include_str!("../random_effects/arrow/arrow.cuh")),
    ("pattern.cuh", include_str!("../random_effects/sparse/pattern.cuh")),
    ("moments.cuh", include_str!("../random_effects/quadrature/moments.cuh")),
    ("walls.cuh", include_str!("../random_effects/quadrature/walls.cuh")),
    ("scores.cuh", include_str!("../glm/screen/scores.cuh")),
    ("design.cuh", include_str!("headers/design.cuh")),
    ("tile.cuh", include_str!("headers/tile.cuh")),
    ("strips.cuh", include_str!("strips/strips.cuh")),
    ("bands.cuh", include_str!("headers/bands.cuh")),
    ("curves.cuh", include_str!("headers/curves.cuh")),
    ("mma.cuh", include_str!("headers/mma.cuh")),
    ("feed.cuh", include_str!("feed/feed.cuh")),
    ("triangle.cuh", include_str!("triangle/triangle.cuh")),
    ("sweep.cuh", include_str!("sweep/sweep.cuh")),
    ("fed_sweep.cuh", include_str!("sweep/fed_sweep.cuh")),
    ("panel_sweep.cuh", include_str!("sweep/panel_sweep.cuh")),
    ("patches.cuh", include_str!("../glm/pirls_pass/patches.cuh")),
    ("panels.cuh", include_str!("../glm/pirls_pass/panels.cuh")),
    ("lockstep.cuh", include_str!("lockstep/lockstep.cuh")),
    ("lockstep_sweep.cuh", include_str!("lockstep/sweep.cuh")),
    ("jobs.cuh", include_str!("lockstep/jobs.cuh")),
    ("jacobi.cuh", include_str!("headers/jacobi.cuh")),
    ("record.cuh", include_str!("../reml/record.cuh")),
    ("normal.cuh", include_str!("headers/normal.cuh")),
    ("functions.cuh", include_str!("../../expression/functions.cuh")),
    ("rules.cuh", include_str!("../glm/response/rules.cuh")),
    ("family.cuh", include_str!("../glm/family.cuh")),
];

/// The threads in a block, unless a kernel says otherwise. `prelude.cuh` has the same constant.
pub const THREADS: usize = 256;

/// A source that can include the built-in headers, such as `prelude.cuh`.
pub fn source(name: &'static str, text: &'static str) -> Source {
    Source::new(name, text).headers(HEADERS)
}

/// A source that includes `tile.cuh`, which is compiled for the widths of one design.
pub fn design_source(name: &'static str, text: &'static str, x: &Structure) -> Source {
    source(name, text)
        .define("DENSE", x.dense_columns())
        .define("BLOCKS", x.blocks())
        .define("CURVES", x.curves())
        .define("PRODUCTS", x.has_products().into())
        .define("Q", x.columns())
}

/// Adds the arguments `DESIGN` of `design.cuh`, for the design at `data`.
pub(crate) fn with_design(launch: Launch, data: Arg, x: &Structure) -> Launch {
    launch.args([data]).args([x.rows(), x.dense_columns(), x.curves(), x.blocks(), x.columns()])
}

/// Whether `bands.cuh` and `curves.cuh` can fill the tiles of a design, given room for its splines' cubics.
pub(crate) fn can_band(x: &Structure) -> bool {
    !x.has_products() && x.blocks() <= 48
}

/// A null pointer, for a kernel's optional argument.
pub(crate) const NULL: Arg = Arg::Int(0);

/// Deals out a node's workspace on a GPU.
#[derive(Default)]
pub(crate) struct Scratch(usize);

impl Scratch {
    /// Room for `count` `f64`s, aligned for any load.
    pub fn take(&mut self, count: usize) -> Arg {
        let start = self.0;
        self.0 = start.saturating_add(count).saturating_add(7) & !7;
        Arg::Workspace(start)
    }

    pub fn kernels(self, launches: impl IntoIterator<Item = Launch>) -> Kernels {
        Kernels::new(Vec::from_iter(launches), self.0)
    }
}

/// What one row's exponential and logarithm cost.
pub(crate) const LINK_FLOPS: f64 = 120.0;

/// The cost of reading the design `x` for each fit, with `extra` work a row. A `quadratic` op
/// multiplies each pair of a row's non-zeros.
pub(crate) fn row_cost(shapes: &Shapes, quadratic: bool, extra: f64) -> Cost {
    let [fits, n] = shapes.dims(["fits", "n"]);
    let x = shapes.structure("x");
    let dense = x.full_columns() as f64;
    let non_zeros = x.non_zeros() as f64;
    let evaluated = non_zeros - x.dense_columns() as f64;
    let [dense_pairs, all_pairs] =
        [dense, non_zeros].map(|count| if quadratic { count * count } else { 0.0 });
    let scattered = all_pairs - dense_pairs + 2.0 * dense + 8.0 * evaluated + extra;
    let per_row = Cost { dense_flops: dense_pairs, scattered_flops: scattered, bytes: 8.0 } * n as f64;
    Cost { bytes: per_row.bytes + x.bytes() as f64, ..per_row } * fits as f64
}

/// The part of a flat buffer that belongs to one fit.
pub(crate) fn of<T>(buffer: &[T], fit: usize, size: usize) -> &[T] {
    &buffer[fit * size..][..size]
}

/// The port `offset` of one fit with so many predictors, whether the fits share it or not.
pub(crate) fn offset_of<'a>(call: &CpuCall<'a>, fit: usize, predictors: usize) -> Option<&'a [f64]> {
    let size = predictors * call.dims(["n"])[0];
    call.optional("offset")
        .map(|offsets: &[f64]| of(offsets, if offsets.len() > size { fit } else { 0 }, size))
}

fn has_offset_by_fit(shapes: &Shapes) -> bool {
    shapes.has("offset") && shapes.elements("offset") > shapes.dims(["n"])[0]
}

/// How much further on each fit has its part of the port `offset`.
pub(crate) fn offset_stride(shapes: &Shapes) -> usize {
    if has_offset_by_fit(shapes) { shapes.dims(["n"])[0] } else { 0 }
}

pub(crate) fn is_active(mask: Option<&[u8]>, fit: usize) -> bool {
    mask.is_none_or(|mask| mask[fit] != 0)
}

/// Each fit's part, even if those are empty.
pub(crate) fn split_mut<T>(buffer: &mut [T], fits: usize) -> Vec<&mut [T]> {
    let size = buffer.len() / fits.max(1);
    let mut rest = buffer;
    (0..fits).map(|_| rest.split_off_mut(..size).expect("the parts fill the buffer")).collect()
}

/// The items that make a task worth handing to another thread, if each takes `work`.
pub(crate) fn grain(work: usize) -> usize {
    (1usize << 15).div_ceil(work.max(8))
}

pub(crate) fn of_mut<T>(buffer: &mut [T], fit: usize, size: usize) -> &mut [T] {
    &mut buffer[fit * size..][..size]
}

/// [`products::mirror`], for a flat matrix.
pub(crate) fn mirror(matrix: &mut [f64], size: usize) {
    products::mirror(MatMut::from_row_major_slice_mut(&mut matrix[..size * size], size, size));
}

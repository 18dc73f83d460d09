//! The start of a pass over a design whose layout is data: η, and then one kernel of the family's.

use super::response;
use crate::{
    Family,
    device::{Arg, Launch},
    graph::Shapes,
    ops::support::{Scratch, THREADS, source, strips::Strips},
};

pub struct Weighing {
    pub predict: [Launch; 2],
    /// A kernel of `weigh.cu`, with the arguments that they share.
    pub rows: Launch,
    /// Its blocks for each fit.
    pub blocks: usize,
    /// Each row's η, and then what the kernel puts in its place.
    pub values: Arg,
}

impl Weighing {
    pub fn new(
        family: &Family,
        entry: &'static str,
        shapes: &Shapes,
        strips: &Strips,
        scratch: &mut Scratch,
    ) -> Option<Self> {
        let [fits, n] = shapes.dims(["fits", "n"]);
        let values = scratch.take(fits * family.predictors() * n);
        let blocks = n.div_ceil(THREADS).min(16 * strips.gpu.multiprocessors);
        let source = response::compiled(family, source("weigh", include_str!("weigh.cu")))?;
        let rows = source.launch(entry, [blocks, 1, fits], THREADS).args(["y", "weights", "shape", "active"]);
        let predict = strips.predict(shapes, values, scratch);
        Some(Self { predict, rows: rows.args([values, n.into()]), blocks, values })
    }
}

//! Screening: a design's rows times many vectors, reduced tile by tile so that the products are never stored.

mod atoms;
mod objective;

pub use atoms::BestAtoms;
pub use objective::{Candidates, Steps};

use crate::{
    design::Structure,
    device::{Launch, Source},
    ops::support::design_source,
};

/// The rows in a tile on a GPU, which are also the threads in a block.
const TILE: usize = 128;

/// A launch of a kernel that includes `scores.cuh`.
fn scoring(source: Source, entry: &'static str, grid: [usize; 3], width: usize) -> Launch {
    let panels = (TILE + width) * 36;
    let scores = TILE * (width + 1);
    source.launch(entry, grid, TILE).shared_bytes(8 * panels.max(scores))
}

fn scoring_source(name: &'static str, text: &'static str, x: &Structure, width: usize) -> Source {
    design_source(name, text, x).define("VECTORS", width)
}

//! What is built in has no privileges: each test here does from outside the crate what a shipped part does inside it.

mod inverse_gaussian;
mod layers;
mod likelihoods;
mod ports;
mod results;
mod terms;
mod tiles;

use fitgraph::{Inputs, graph::Graph};

pub use tiles::library;

/// Jobs that between them use all of this folder's CUDA source.
pub fn jobs() -> impl Iterator<Item = (Graph, Inputs)> {
    likelihoods::jobs().into_iter().chain([tiles::job().0])
}

//! Tests, covariances and checks at a fit's optimum. It is all work on the host, and knows nothing of the search.

pub mod estimability;
mod group_test;
pub mod levels;
pub mod likelihood_ratio;
pub mod posterior;
pub mod separation;
mod significance;
pub mod survival;
mod wald;

pub use significance::{Coefficient, Smooth, Test, Tests};

//! Plumbing that knows nothing of fits.

pub mod atomic_file;
pub mod limits;
pub mod parallel;
pub mod reals;
pub mod rounding;
pub mod saved;

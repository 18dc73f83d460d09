//! Tests, covariances and checks at a fit's optimum. It is all work on the host, and knows nothing of the search.

mod basis_size;
pub mod estimability;
mod group_test;
pub mod intervals;
pub mod levels;
pub mod likelihood_ratio;
pub mod posterior;
pub mod robust;
pub mod satterthwaite;
pub mod scores;
pub mod separation;
mod significance;
pub mod survival;
mod term_test;
pub mod unconditional;
mod wald;

pub use basis_size::BasisTest;
pub use significance::{Coefficient, Smooth, Test, Tests};
pub use term_test::TermTest;

//! The table of many traits' results, and one exposure's effects across it.

mod columns;
mod results;
mod scan;

pub use columns::Reported;
pub use results::{Results, Verdict};
pub use scan::Scan;

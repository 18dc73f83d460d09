//! The table of many traits' results, and one exposure's effects across it.

mod columns;
mod results;
mod scan;
mod sheet;

pub use columns::Reported;
pub use results::Results;
pub use scan::Scan;
pub use sheet::{Sheet, Verdict};

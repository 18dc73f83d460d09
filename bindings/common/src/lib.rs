//! What the Python and R packages share. A package sends a request as JSON, lends its data through [`Host`], and gets an [`Answer`].
//! The options are the command line's, and the statistics are all the library's.

mod answer;
mod data;
mod fits;
mod host;
mod models;
mod process;
mod request;
mod session;
mod traits;

pub use answer::{Answer, Frame, Values};
pub use host::{Column, Failure, Host, Result, option_name, wait};
pub use process::{Guarded, check_process};
pub use session::Session;
pub use traits::Design;

/// As in the command: glibc maps each large array afresh, in small pages.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

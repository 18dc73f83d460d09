//! Distributions and special functions, accurate in their tails.

mod chi_squared;
mod normal;
mod polygamma;
pub mod quantiles;
mod stirling;
mod wright;

pub use chi_squared::{tail, weighted_tail};
pub use normal::{Jet, log_normal_cdf};
pub use polygamma::polygamma;
pub use stirling::{stirling_remainder, stirling_remainder_slopes};
pub use wright::{WRIGHT_IN_X, log_wright};

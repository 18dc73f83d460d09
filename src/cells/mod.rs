//! Integrals of exp(−(z² + η²)/2) over cells on which η is a cubic, and the row of the marginal-slope model that is
//! built on them.
//!
//! No fixed rule serves all cells. So a cell is cut into panels, and each takes the Gauss-Legendre rule that an error
//! bound asks for. `docs/cubic-cells.md` has the formulas.
//!
//! In a row, P(y = 1 | z) = Φ(η), with η = a + bz + b·h(z) + g(a + bz), where the intercept a makes Φ(η) average to Φ(q)
//! over a standard normal z. `splines` holds h and g, `row` cuts z where η changes from one cubic to another, `intercept`
//! finds a, and `derivatives` and `third` differentiate through it. `row.cuh` does the same with a thread a row.

pub mod derivatives;
pub mod intercept;
pub mod lanes;
pub mod panel;
pub mod row;
pub mod rules;
pub mod splines;
pub mod third;

/// Beyond this |q|, Φ(q) or its complement underflows.
pub const MAX_Q: f64 = 37.0;

/// The CUDA forms, which need `normal.cuh` before them.
pub fn cuda() -> String {
    rules::header() + include_str!("panel.cuh") + include_str!("row.cuh")
}

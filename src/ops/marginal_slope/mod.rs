//! Integrals of exp(−(z² + η²)/2) over cells on which η is a cubic, and the model that is built on them.
//!
//! No fixed rule serves all cells. So a cell is cut into panels, and each takes the Gauss-Legendre rule that
//! an error bound asks for. `docs/cubic-cells.md` has the formulas.

mod lanes;
mod model;
mod moments;
mod panel;
mod rows;
mod rules;

use std::sync::LazyLock;

use super::support::HEADERS;
use crate::{device::Source, graph::Library};

pub(super) fn register(library: Library) -> Library {
    library
        .with_op_type::<moments::Moments>("cubic-cell-moments")
        .with_op("marginal-slope-rows", rows::Rows)
        .with_op("marginal-slope-split", model::Split)
        .with_op("marginal-slope-sums", model::Sums)
}

fn cell_source(name: &'static str, text: &'static str) -> Source {
    static RULES: LazyLock<String> = LazyLock::new(rules::header);
    static ALL: LazyLock<Vec<(&str, &str)>> = LazyLock::new(|| {
        [HEADERS, &[("rules.cuh", &RULES), ("panel.cuh", include_str!("panel.cuh"))]].concat()
    });
    Source::new(name, text).headers(&ALL)
}

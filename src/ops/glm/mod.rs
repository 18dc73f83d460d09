//! Passes over the rows of a design, most of them for a [`Family`](crate::Family).

mod check_response;
mod leverage;
mod log_det_slope;
mod pirls_pass;
mod predictor;
mod response;
mod row_sums;
mod row_terms;
mod screen;
mod weigh;

use crate::graph::Library;

pub(super) fn register(library: Library) -> Library {
    library
        .with_op_factory("pirls-pass", pirls_pass::PirlsPass::new)
        .with_op("linear-predictor", predictor::LinearPredictor)
        .with_op("leverage", leverage::Leverage)
        .with_op_factory("log-det-slope", log_det_slope::LogDetSlope::new)
        .with_op_factory("residual-sums", row_sums::RowSums::residuals)
        .with_op_factory("parameter-slope", row_sums::RowSums::parameter)
        .with_op_factory("row-terms", row_terms::RowTerms::new)
        .with_op_factory("check-response", check_response::CheckResponse::new)
        .with_op_factory("screen-candidates", screen::Candidates::new)
        .with_op_factory("screen-steps", screen::Steps::new)
        .with_op_type::<screen::BestAtoms>("best-atoms")
}

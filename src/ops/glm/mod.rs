//! Passes over the rows of a design, most of them for a [`Family`].

mod check_response;
mod leverage;
mod log_det_slope;
mod parameter_slope;
mod pirls_pass;
mod predictor;
mod residual_sums;
pub(super) mod response;
mod row_terms;
mod screen;
mod transposed_product;
mod weigh;

use crate::{Family, graph::Library};

pub(super) fn register(library: Library) -> Library {
    library
        .with_sizes("family", Family::sizes)
        .with_op_factory("pirls-pass", pirls_pass::PirlsPass::new)
        .with_op_type::<predictor::LinearPredictor>("linear-predictor")
        .with_op_type::<transposed_product::TransposedProduct>("transposed-product")
        .with_op_type::<leverage::Leverage>("leverage")
        .with_op_factory("log-det-slope", log_det_slope::LogDetSlope::new)
        .with_op_factory("residual-sums", residual_sums::ResidualSums::new)
        .with_op_factory("parameter-slope", parameter_slope::ParameterSlope::new)
        .with_op_factory("row-terms", row_terms::RowTerms::new)
        .with_op_factory("check-response", check_response::CheckResponse::new)
        .with_op_factory("screen-candidates", screen::Candidates::new)
        .with_op_factory("screen-steps", screen::Steps::new)
        .with_op_type::<screen::BestAtoms>("best-atoms")
}

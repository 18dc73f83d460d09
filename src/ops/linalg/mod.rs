//! Products, factorisations and iterative solves.

mod cg;
pub mod cholesky;
mod cross;
mod eigen;
pub mod product;
mod sizes;
mod solve;
mod sparse;
mod spatial;

use crate::graph::Library;

pub(super) fn register(library: Library) -> Library {
    library
        .with_op_type::<product::Product>("product")
        .with_op_type::<cholesky::Cholesky>("cholesky")
        .with_op_type::<solve::Solve>("cholesky-solve")
        .with_op("cholesky-inverse", solve::Inverse)
        .with_op_type::<solve::Triangular>("triangular-solve")
        .with_op("symmetric-eigen", eigen::Eigen)
        .with_op("weighted-gram", cross::Cross::Gram)
        .with_op("weighted-cross", cross::Cross::Product)
        .with_op("joint-hessian", cross::Cross::Joint)
        .with_op_type::<sparse::Sparse>("csr-product")
        .with_op("csr-gram", sparse::Sparse::Gram)
        .with_op_type::<spatial::KernelProduct>("kernel-product")
        .with_op("cg-begin", cg::Begin)
        .with_op_type::<cg::Turn>("cg-turn")
        .with_op("cg-advance", cg::Advance)
}

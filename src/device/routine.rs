//! Calls of cuBLAS and cuSOLVER as plain data. A library is loaded when a plan first needs it.

use super::{Arg, Launch, launch::Code};

/// A call on a batch of float64 matrices, which lie one after another in C order unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Routine {
    /// c = ab, by cuBLAS. Its arguments are a, b and c.
    Product {
        /// The size of the batch.
        batch: usize,
        /// The rows and columns of c, and the terms of each of its sums.
        sizes: [usize; 3],
        /// How a and b lie in memory.
        operands: [Operand; 2],
    },
    /// Replaces b with a⁻¹b or a⁻ᵀb, by cuBLAS. Its arguments are the triangular a, and b.
    TriangularSolve {
        /// The size of the batch.
        batch: usize,
        /// The rows and columns of b.
        sizes: [usize; 2],
        /// Which triangle of a is read.
        upper: bool,
        /// Whether a is transposed.
        transpose: bool,
    },
    /// Replaces the upper triangle of a with U, where UᵀU = a, by cuSOLVER. Its arguments are a, and a
    /// 32-bit integer for each matrix, which is the pivot that failed or else 0.
    ///
    /// The third is null or, above [`MAX_CAPTURED`](Self::MAX_CAPTURED) rows, a mask.
    Cholesky {
        /// The size of the batch.
        batch: usize,
        /// The rows of a.
        size: usize,
    },
    /// Puts the upper triangle of (LLᵀ)⁻¹ in that of x, by cuBLAS. Its arguments are the lower triangular L, an x that
    /// starts as the identity, and a mask or null. It spoils the rest of x, and a CUDA graph cannot hold it.
    CholeskyInverse {
        /// The size of the batch.
        batch: usize,
        /// The rows of L.
        size: usize,
    },
    /// Replaces a, whose upper triangle is read, with an eigenvector in each row, by cuSOLVER. Its arguments
    /// are a, the ascending eigenvalues, and a 32-bit integer for each matrix, which is 0 if it converged.
    ///
    /// It waits for the device, so a plan that has it is run with the host in its loops.
    Eigen {
        /// The size of the batch.
        batch: usize,
        /// The rows of a.
        size: usize,
    },
}

/// How one factor of a [`Routine::Product`] lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand {
    /// Whether it is stored transposed.
    pub transposed: bool,
    /// Whether one matrix serves the whole batch.
    pub shared: bool,
}

impl Routine {
    /// A larger factorisation allocates memory as it goes, which a CUDA graph's loop may not. A plan that has one is run with
    /// the host in its loops, so the host can also read a mask, and skip the matrices that it turns off.
    pub const MAX_CAPTURED: usize = 2048;

    /// The call, which is skipped if it has no elements.
    pub fn launch<const N: usize>(self, args: [Arg; N]) -> Launch {
        let (entry, batch, sizes): (_, _, &[usize]) = match &self {
            Self::Product { batch, sizes, .. } => ("cublasDgemm", batch, &sizes[..2]),
            Self::TriangularSolve { batch, sizes, .. } => ("cublasDtrsm", batch, sizes),
            Self::Cholesky { batch, size } => ("cusolverDnXpotrf", batch, &[*size]),
            Self::CholeskyInverse { batch, size } => ("cublasDtrsm", batch, &[*size]),
            Self::Eigen { batch, size } => ("cusolverDnXsyev", batch, &[*size]),
        };
        let grid = [usize::from(*batch > 0 && !sizes.contains(&0)), 1, 1];
        Launch {
            code: Code::Routine(self),
            entry,
            grid,
            threads: 0,
            shared_bytes: 0,
            args: args.into(),
            table: Vec::new(),
        }
    }

    pub(crate) fn library(self) -> &'static str {
        match self {
            Self::Product { .. } | Self::TriangularSolve { .. } | Self::CholeskyInverse { .. } => "libcublas",
            Self::Cholesky { .. } | Self::Eigen { .. } => "libcusolver",
        }
    }

    /// Whether a CUDA graph can hold it.
    pub(crate) fn is_capturable(self) -> bool {
        match self {
            Self::Product { .. } | Self::TriangularSolve { .. } => true,
            Self::Cholesky { size, .. } => size <= Self::MAX_CAPTURED,
            Self::CholeskyInverse { .. } | Self::Eigen { .. } => false,
        }
    }
}

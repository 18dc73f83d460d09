//! What a numerical node reports of its work.

use std::fmt;

use bytemuck::{Pod, Zeroable};

/// What a numerical node reports: fine, not positive definite, not finite, not converged, or singular.
///
/// `struct Status` in `prelude.cuh` has the same layout.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Status {
    code: u32,
    pivot: u32,
    block: u64,
    scale: f64,
}

impl Status {
    /// Nothing went wrong.
    pub const FINE: Self = Self { code: 0, pivot: 0, block: 0, scale: 0.0 };

    /// Matrix `block` failed at `pivot`, counted from 1. A `retry` sizes its first ridge by `scale`.
    pub fn not_positive_definite(block: usize, pivot: usize, scale: f64) -> Self {
        Self { code: 1, pivot: pivot as u32, block: block as u64, scale }
    }

    /// Matrix `block` holds a NaN or an infinity, which no ridge can mend.
    pub fn not_finite(block: usize) -> Self {
        Self { code: 2, block: block as u64, ..Self::FINE }
    }

    /// An iteration on matrix `block` reached its limit. A `retry` does not raise its ridge for that.
    pub fn not_converged(block: usize) -> Self {
        Self { code: 3, block: block as u64, ..Self::FINE }
    }

    /// Triangular matrix `block` has a zero at `pivot`, counted from 1. A `retry` does not act on that.
    pub fn singular(block: usize, pivot: usize) -> Self {
        Self { code: 4, pivot: pivot as u32, block: block as u64, scale: 0.0 }
    }

    /// The same status, of blocks that come after so many others.
    pub(crate) fn behind(self, blocks: usize) -> Self {
        Self {
            block: if self.is_fine() { self.block } else { self.block.wrapping_add(blocks as u64) },
            ..self
        }
    }

    /// The status of these blocks and of some later ones. A value that is not finite outranks a failed pivot,
    /// since no ridge can mend it.
    pub(crate) fn then(self, later: Self) -> Self {
        match (self.code, later.code) {
            (0, _) | (1, 2) => later,
            (1, 1) => Self { scale: self.scale.max(later.scale), ..self },
            _ => self,
        }
    }

    /// The first of two failures, unless only the later is not finite.
    pub(crate) fn or_worse(self, later: Self) -> Self {
        if self.code == 0 || (self.code, later.code) == (1, 2) { later } else { self }
    }

    /// Its code (0 fine, 1 not positive definite, 2 not finite, 3 not converged, 4 singular), its block, and its pivot.
    pub fn fields(&self) -> [i64; 3] {
        [self.code.into(), self.block as i64, self.pivot.into()]
    }

    /// Whether nothing went wrong.
    pub fn is_fine(&self) -> bool {
        self.code == 0
    }

    /// The matrix that failed, counted from 0.
    pub fn block(&self) -> Option<usize> {
        (!self.is_fine()).then_some(self.block as usize)
    }

    /// The pivot at which a matrix was not positive definite, counted from 1.
    pub fn pivot(&self) -> Option<usize> {
        (self.code == 1).then_some(self.pivot as usize)
    }

    /// The size of the failing matrix's diagonal, by which to choose a first ridge.
    pub fn scale(&self) -> f64 {
        self.scale
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.code {
            0 => write!(f, "fine"),
            1 => write!(f, "block {} is not positive definite at pivot {}", self.block, self.pivot),
            2 => write!(f, "block {} is not finite", self.block),
            3 => write!(f, "the iteration on block {} did not converge", self.block),
            _ => write!(f, "block {} is singular at pivot {}", self.block, self.pivot),
        }
    }
}

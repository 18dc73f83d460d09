//! The layout of one group's posterior moments. `moments.cuh` is its twin.

/// A row for each monomial: the d effects, and then the d² products of two. It has that one's mean, and then its covariance
/// with each monomial, with the group's part of tr(VH), and with each stand-in.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moments {
    pub effects: usize,
    pub rank: usize,
}

impl Moments {
    pub fn monomials(self) -> usize {
        self.effects * (1 + self.effects)
    }

    pub fn width(self) -> usize {
        2 + self.monomials() + self.rank
    }

    pub fn size(self) -> usize {
        self.monomials() * self.width()
    }

    /// Its two dimensions, as part of a port's type.
    pub fn dims(self) -> String {
        format!("{}, {}", self.monomials(), self.width())
    }

    pub fn mean(self, monomial: usize) -> usize {
        monomial * self.width()
    }

    pub fn with(self, monomial: usize, other: usize) -> usize {
        self.mean(monomial) + 1 + other
    }

    pub fn with_trace(self, monomial: usize) -> usize {
        self.with(monomial, self.monomials())
    }

    pub fn with_stand_in(self, monomial: usize, stand_in: usize) -> usize {
        self.with_trace(monomial) + 1 + stand_in
    }
}

//! Arithmetic on a vector of quadrature nodes. The system's exponential and error function take one value at
//! a time, so this has its own.

use std::{
    array,
    f64::consts::{LOG2_E, PI, TAU},
    ops::{Add, Div, Mul, Sub},
    sync::LazyLock,
};

use pulp::Simd;

use crate::stats::log_normal_cdf;

#[derive(Clone, Copy)]
pub struct Lanes<S: Simd>(pub S, pub S::f64s);

/// A vector, or one value for all its lanes.
pub trait Operand<S: Simd> {
    fn lanes(self, simd: S) -> S::f64s;
}

impl<S: Simd> Operand<S> for Lanes<S> {
    #[inline(always)]
    fn lanes(self, _: S) -> S::f64s {
        self.1
    }
}

impl<S: Simd> Operand<S> for f64 {
    #[inline(always)]
    fn lanes(self, simd: S) -> S::f64s {
        simd.splat_f64s(self)
    }
}

macro_rules! by_lane {
    ($($trait:ident $method:ident $instruction:ident),*) => {$(
        impl<S: Simd, T: Operand<S>> $trait<T> for Lanes<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: T) -> Self {
                Self(self.0, self.0.$instruction(self.1, other.lanes(self.0)))
            }
        }
    )*};
}
by_lane!(Add add add_f64s, Sub sub sub_f64s, Mul mul mul_f64s, Div div div_f64s);

/// Where [`Lanes::tail_ratio`] centres its map of [0, ∞) to [−1, 1).
const MIDDLE: f64 = 5.0;

/// The Chebyshev series of (x + MIDDLE) Φ(−x) exp(x²/2) under that map.
static TAIL_SERIES: LazyLock<[f64; 22]> = LazyLock::new(|| {
    let angles = || (0..64).map(|i| PI * (f64::from(i) + 0.5) / 64.0);
    let value = |angle: f64| {
        let x = MIDDLE / (angle / 2.0).tan().powi(2);
        (x + MIDDLE) * tail_ratio(x)
    };
    array::from_fn(|k| angles().map(|angle| value(angle) * (k as f64 * angle).cos()).sum::<f64>() / 32.0)
});

/// Φ(−x) exp(x²/2).
pub fn tail_ratio(x: f64) -> f64 {
    (TAU.sqrt() * log_normal_cdf(-x).first).recip()
}

impl<S: Simd> Lanes<S> {
    #[inline(always)]
    pub fn splat(simd: S, value: f64) -> Self {
        Self(simd, simd.splat_f64s(value))
    }

    #[inline(always)]
    pub fn mul_add(self, factor: impl Operand<S>, term: impl Operand<S>) -> Self {
        Self(self.0, self.0.mul_add_e_f64s(self.1, factor.lanes(self.0), term.lanes(self.0)))
    }

    #[inline(always)]
    pub fn sum(self) -> f64 {
        self.0.reduce_sum_f64s(self.1)
    }

    /// The polynomial with these coefficients, the constant first.
    #[inline(always)]
    pub fn polynomial(self, coefficients: &[f64]) -> Self {
        let (&last, others) = coefficients.split_last().expect("a polynomial has a term");
        let mut sum = Self::splat(self.0, last);
        for &coefficient in others.iter().rev() {
            sum = sum.mul_add(self, coefficient);
        }
        sum
    }

    /// `positive` in the lanes above zero, and `otherwise` in the others.
    #[inline(always)]
    pub fn choose(self, positive: Self, otherwise: Self) -> Self {
        let above = self.0.greater_than_f64s(self.1, self.0.splat_f64s(0.0));
        Self(self.0, self.0.select_f64s(above, positive.1, otherwise.1))
    }

    /// The exponential of values up to 709. Below −708 it stays at that of −708.
    #[inline(always)]
    pub fn exp(self) -> Self {
        /// Adding the first rounds to a whole number. Adding the second to that leaves it, biased as an
        /// exponent, in the lowest bits of the upper half.
        const SHIFTS: [f64; 2] = [1.5 * (1u64 << 52) as f64, 1.5 * (1 << 20) as f64 + 1023.0];
        /// The first has trailing zeros, so that its multiples are exact.
        const LN_2: [f64; 2] = [0.693_147_180_369_123_8, 1.908_214_929_270_587_7e-10];
        const TAYLOR: [f64; 13] = {
            let mut terms = [1.0; 13];
            let mut k = 1;
            while k < terms.len() {
                terms[k] = terms[k - 1] / k as f64;
                k += 1;
            }
            terms
        };
        let simd = self.0;
        let x = Self(self.0, self.0.max_f64s(self.1, self.0.splat_f64s(-708.0)));
        let twos = x.mul_add(LOG2_E, SHIFTS[0]) - SHIFTS[0];
        let rest = twos.mul_add(-LN_2[1], twos.mul_add(-LN_2[0], x));
        let mut power = [(twos + SHIFTS[1]).1];
        for words in bytemuck::cast_slice_mut::<_, S::u32s>(&mut power) {
            *words = simd.wrapping_dyn_shl_u32s(*words, simd.splat_u32s(20));
        }
        rest.polynomial(&TAYLOR) * Self(simd, power[0])
    }

    /// Φ(−|x|) exp(x²/2).
    #[inline(always)]
    pub fn tail_ratio(self) -> Self {
        let inverse = Self::splat(self.0, 1.0) / (Self(self.0, self.0.abs_f64s(self.1)) + MIDDLE);
        let twice = inverse.mul_add(-4.0 * MIDDLE, 2.0);
        let series = &*TAIL_SERIES;
        let mut last = Self::splat(self.0, 0.0);
        let mut before = Self::splat(self.0, 0.0);
        for &coefficient in series[1..].iter().rev() {
            (last, before) = (last.mul_add(twice, Self::splat(self.0, coefficient) - before), last);
        }
        (last.mul_add(twice, series[0]) * 0.5 - before) * inverse
    }
}

#[test]
fn the_functions_agree_with_the_system() {
    fn check<S: Simd>(simd: S) {
        let first = |lanes: Lanes<S>| bytemuck::cast_slice::<_, f64>(&[lanes.1])[0];
        for x in (-7000..7000).map(|i| f64::from(i) * 0.1003) {
            assert!((first(Lanes::splat(simd, x).exp()) / x.exp() - 1.0).abs() < 1e-15, "exp({x})");
            let (x, got) = (x / 20.0, first(Lanes::splat(simd, x / 20.0).tail_ratio()));
            let want = 0.5 * libm::erfc(x.abs() / 2f64.sqrt()) * (0.5 * x * x).exp();
            assert!((got / want - 1.0).abs() < 2e-14 + 4e-16 * x * x, "the tail ratio at {x}");
        }
    }
    check(pulp::Scalar);
    crate::linalg::simd::vectorised!(simd => check(simd));
}

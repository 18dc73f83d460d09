//! Arithmetic on eight quadrature nodes at once, written so that the compiler can use vector instructions.
//! That rules out the system's exponential and error function, which take one value at a time.

use std::{
    array,
    f64::consts::{LOG2_E, PI, TAU},
    ops::{Add, Div, Mul, Sub},
    sync::LazyLock,
};

use crate::ops::family::log_normal_cdf;

pub const LANES: usize = 8;

#[derive(Clone, Copy, Default)]
pub struct Lanes([f64; LANES]);

macro_rules! by_lane {
    ($($trait:ident $method:ident),*) => {$(
        impl<T: Into<Lanes>> $trait<T> for Lanes {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: T) -> Self {
                let other = other.into();
                Self::new(|i| self.0[i].$method(other.0[i]))
            }
        }
    )*};
}
by_lane!(Add add, Sub sub, Mul mul, Div div);

impl From<f64> for Lanes {
    #[inline(always)]
    fn from(value: f64) -> Self {
        Self([value; LANES])
    }
}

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
    (TAU.sqrt() * log_normal_cdf(-x)[1]).recip()
}

impl Lanes {
    #[inline(always)]
    pub fn new(lane: impl Fn(usize) -> f64) -> Self {
        let mut lanes = [0.0; LANES];
        for (i, value) in lanes.iter_mut().enumerate() {
            *value = lane(i);
        }
        Self(lanes)
    }

    #[inline(always)]
    pub fn mul_add(self, factor: impl Into<Self>, term: impl Into<Self>) -> Self {
        let (factor, term) = (factor.into(), term.into());
        Self::new(|i| self.0[i].mul_add(factor.0[i], term.0[i]))
    }

    #[inline(always)]
    pub fn sum(self) -> f64 {
        let [a, b, c, d, e, f, g, h] = self.0;
        ((a + e) + (c + g)) + ((b + f) + (d + h))
    }

    /// The polynomial with these coefficients, the constant first.
    #[inline(always)]
    pub fn polynomial(self, coefficients: &[f64]) -> Self {
        let (&last, others) = coefficients.split_last().expect("a polynomial has a term");
        let mut sum = Self::from(last);
        for &coefficient in others.iter().rev() {
            sum = sum.mul_add(self, coefficient);
        }
        sum
    }

    /// `positive` in the lanes above zero, and `otherwise` in the others.
    #[inline(always)]
    pub fn choose(self, positive: Self, otherwise: Self) -> Self {
        Self::new(|i| if self.0[i] > 0.0 { positive.0[i] } else { otherwise.0[i] })
    }

    /// The exponential of values up to 709. Below −708 it stays at that of −708.
    #[inline(always)]
    pub fn exp(self) -> Self {
        /// Adding this rounds to a whole number, and leaves it biased as an exponent in the lowest bits.
        const ROUNDER: f64 = 1.5 * (1u64 << 52) as f64 + 1023.0;
        const LN_2: [f64; 2] = [std::f64::consts::LN_2, 2.319_046_813_846_299_6e-17];
        const TAYLOR: [f64; 13] = {
            let (mut terms, mut k) = ([1.0; 13], 1);
            while k < terms.len() {
                terms[k] = terms[k - 1] / k as f64;
                k += 1;
            }
            terms
        };
        let x = (self + 708.0).choose(self, (-708.0).into());
        let rounded = x.mul_add(LOG2_E, ROUNDER);
        let twos = rounded - ROUNDER;
        let rest = twos.mul_add(-LN_2[1], twos.mul_add(-LN_2[0], x));
        rest.polynomial(&TAYLOR) * Self::new(|i| f64::from_bits(rounded.0[i].to_bits() << 52))
    }

    /// Φ(−|x|) exp(x²/2).
    #[inline(always)]
    pub fn tail_ratio(self) -> Self {
        let inverse = Self::from(1.0) / (Self::new(|i| self.0[i].abs()) + MIDDLE);
        let (twice, series) = (inverse.mul_add(-4.0 * MIDDLE, 2.0), &*TAIL_SERIES);
        let (mut last, mut before) = (Self::default(), Self::default());
        for &coefficient in series[1..].iter().rev() {
            (last, before) = (last.mul_add(twice, Self::from(coefficient) - before), last);
        }
        (last.mul_add(twice, series[0]) * 0.5 - before) * inverse
    }
}

#[test]
fn the_functions_agree_with_the_system() {
    for x in (-7000..7000).map(|i| f64::from(i) * 0.1003) {
        assert!((Lanes::from(x).exp().0[0] / x.exp() - 1.0).abs() < 1e-15, "exp({x})");
        let (x, got) = (x / 20.0, Lanes::from(x / 20.0).tail_ratio().0[0]);
        let want = 0.5 * libm::erfc(x.abs() / 2f64.sqrt()) * (0.5 * x * x).exp();
        assert!((got / want - 1.0).abs() < 2e-14 + 4e-16 * x * x, "the tail ratio at {x}");
    }
}

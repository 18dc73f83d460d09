//! The CPU's vector instructions, chosen at run time.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2};

/// Compiles `$work` with and without vector instructions, and runs the form that suits this processor. As
/// `simd => $work`, it names the widest [`pulp::Simd`], for code that the compiler cannot vectorise. As
/// `|fma| $work`, it names an [`Fma`].
macro_rules! vectorised {
    (|$fma:ident| $work:expr) => {
        $crate::linalg::simd::dispatch(
            #[inline(always)]
            |$fma| $work,
        )
    };
    ($simd:ident => $work:expr) => {{
        use pulp::Arch;
        use $crate::linalg::simd::within;
        match Arch::new() {
            #[cfg(target_arch = "x86_64")]
            Arch::V4($simd) => within(
                $simd,
                #[inline(always)]
                || $work,
            ),
            #[cfg(target_arch = "x86_64")]
            Arch::V3($simd) => within(
                $simd,
                #[inline(always)]
                || $work,
            ),
            #[cfg(target_arch = "aarch64")]
            Arch::Neon($simd) => within(
                $simd,
                #[inline(always)]
                || $work,
            ),
            _ => {
                let $simd = pulp::Scalar;
                within($simd, || $work)
            }
        }
    }};
    ($work:expr) => {
        $crate::linalg::simd::dispatch(
            #[inline(always)]
            |_| $work,
        )
    };
}
pub(crate) use vectorised;

/// The bound makes the closure `FnOnce` only. Any other is called through a shim, which is not inlined.
#[inline(always)]
pub(crate) fn dispatch<T>(work: impl FnOnce(Fma) -> T) -> T {
    // These loops are short, and with AVX-512 the compiler leaves more of each to scalar code.
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = pulp::x86::V3::try_new() {
        return within(
            avx2,
            #[inline(always)]
            || work(Fma { avx2: Some(avx2) }),
        );
    }
    work(Fma::default())
}

/// Multiplies and adds vectors of four numbers, in one instruction if the processor has that. Left to itself, the
/// compiler would vectorise these loops along the rows, which takes gathers.
#[derive(Clone, Copy, Default)]
pub(crate) struct Fma {
    #[cfg(target_arch = "x86_64")]
    avx2: Option<pulp::x86::V3>,
}

impl Fma {
    /// `factor` times a vector, plus another.
    #[inline(always)]
    pub fn scaled(self, factor: f64, vector: [f64; 4], sum: [f64; 4]) -> [f64; 4] {
        self.products([factor; 4], vector, sum)
    }

    /// a·b + c in each lane.
    #[inline(always)]
    pub fn products(self, a: [f64; 4], b: [f64; 4], c: [f64; 4]) -> [f64; 4] {
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = self.avx2 {
            return pulp::cast(avx2.mul_add_f64x4(pulp::cast(a), pulp::cast(b), pulp::cast(c)));
        }
        [a[0] * b[0] + c[0], a[1] * b[1] + c[1], a[2] * b[2] + c[2], a[3] * b[3] + c[3]]
    }
}

/// For long scalar work that may follow a product of matrices. faer's kernels leave the upper halves of the vector
/// registers in use, and until they are cleared some processors stall at each call of `exp` or `ln`.
pub(crate) fn leave_vectors() {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = pulp::x86::V3::try_new() {
        within(avx2, || avx2.avx._mm256_zeroupper());
    }
}

/// Starts an item towards the cache. It need not exist.
#[inline(always)]
pub(crate) fn prefetch<T>(items: &[T], index: usize) {
    #[cfg(target_arch = "x86_64")]
    if let Some(sse) = pulp::core_arch::x86::Sse::try_new() {
        sse._mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(items.as_ptr().wrapping_add(index).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (items, index);
}

#[inline(always)]
pub(crate) fn within<T>(simd: impl pulp::Simd, work: impl FnOnce() -> T) -> T {
    simd.vectorize(work)
}

/// Adds `factor` times some `terms`.
#[inline(always)]
pub(crate) fn add_scaled(sum: &mut [f64], factor: f64, terms: &[f64]) {
    sum.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
}

/// ln x with no branch or call, so that a loop of it is vectorised. It is finite for any x, and right for a normal positive one.
#[inline(always)]
pub(crate) fn ln(x: f64) -> f64 {
    // x = 2ᵉm, with m between √½ and √2.
    const FRACTION: u64 = (1 << 52) - 1;
    let bits = x.to_bits().wrapping_add(1f64.to_bits() - FRAC_1_SQRT_2.to_bits());
    let m = f64::from_bits((bits & FRACTION) + FRAC_1_SQRT_2.to_bits());
    // AVX2 cannot convert so wide an integer, so it is made the last bits of 2⁵².
    let shift = (FRACTION + 1) as f64;
    let e = f64::from_bits(shift.to_bits() | bits >> 52) - (shift + 1023.0);
    // ln m = 2 artanh s, and s² < 0.03.
    let s = (m - 1.0) / (m + 1.0);
    let series = (1..=10).rev().fold(0.0, |sum, k| (sum + 2.0 / f64::from(2 * k + 1)) * (s * s));
    e * LN_2 + (2.0 * s + s * series)
}

/// Eight running sums, so that the loop can use vectors of any width and give the same bits.
#[inline(always)]
pub(crate) fn dot(a: &[f64], b: &[f64]) -> f64 {
    let count = a.len().min(b.len());
    let (a, a_rest) = a[..count].as_chunks::<8>();
    let (b, b_rest) = b[..count].as_chunks::<8>();
    let mut sums = [0.0; 8];
    for (a, b) in a.iter().zip(b) {
        (0..8).for_each(|i| sums[i] += a[i] * b[i]);
    }
    let total = ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]));
    a_rest.iter().zip(b_rest).fold(total, |sum, (a, b)| sum + a * b)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_logarithm_agrees_with_the_systems() {
        let rng = &mut fastrand::Rng::with_seed(1);
        let ends =
            [f64::MIN_POSITIVE, FRAC_1_SQRT_2, FRAC_1_SQRT_2.next_down(), 1.0, 1f64.next_up(), f64::MAX];
        let drawn = [1e-9, 2.0, 1400.0].into_iter().cycle().map(|reach| (reach * (rng.f64() - 0.5)).exp());
        for x in drawn.take(30_000).chain(ends) {
            assert!((ln(x) - x.ln()).abs() <= 2.0 * f64::EPSILON * x.ln().abs(), "{x}");
        }
        assert!(ln(0.0).is_finite());
    }
}

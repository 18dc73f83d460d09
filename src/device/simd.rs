//! The CPU's vector instructions, chosen at run time.

/// Compiles `$work` for each vector width, and runs the widest that this processor has.
macro_rules! vectorised {
    ($work:expr) => {
        $crate::device::simd::dispatch(
            #[inline(always)]
            || $work,
        )
    };
}
pub(crate) use vectorised;

/// The bound makes the closure `FnOnce` only. Any other is called through a shim, which is not inlined.
#[inline(always)]
pub(crate) fn dispatch<T>(work: impl FnOnce() -> T) -> T {
    pulp::Arch::new().dispatch(work)
}

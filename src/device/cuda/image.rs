//! A compiled kernel, and its place in the cache.

use crate::device::{Cache, Source};

/// Machine code for one capability, or PTX for the driver to finish.
pub(crate) struct Image(pub(super) Vec<u8>);

impl Image {
    /// All that decides the code, but for NVRTC's version: finding that would mean loading NVRTC, and
    /// code from another version serves as well.
    fn key(source: &Source, capability: u32, emulated: bool) -> String {
        format!("kernel {capability} {emulated} {source:?}")
    }

    pub fn is_cached(cache: &Cache, source: &Source, capability: u32, emulated: bool) -> bool {
        cache.has(&Self::key(source, capability, emulated))
    }

    pub fn cached(cache: &Cache, source: &Source, capability: u32, emulated: bool) -> Option<Self> {
        cache.read(&Self::key(source, capability, emulated)).map(Self)
    }

    pub fn store(&self, cache: &Cache, source: &Source, capability: u32, emulated: bool) {
        cache.write(&Self::key(source, capability, emulated), &self.0);
    }
}

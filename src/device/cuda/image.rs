//! A compiled kernel, and its place in the cache.

use std::fmt;

use crate::device::{Cache, Source};

/// Machine code for one capability, or PTX for the driver to finish.
pub(crate) struct Image(pub(super) Vec<u8>);

impl Image {
    /// All that decides the code, but for NVRTC's version: finding that would mean loading NVRTC, and
    /// code from another version serves as well.
    /// The texts are long, so they are not escaped, and are not written at all unless there is a cache.
    fn key(source: &Source, capability: u32, emulated: bool) -> impl fmt::Display {
        let Source { name, text, defines, snippets, .. } = source;
        fmt::from_fn(move |key| {
            write!(key, "kernel {capability} {emulated} {name} {defines:?} {snippets:?}\0{text}")?;
            source.all_headers().try_for_each(|(name, text)| write!(key, "\0{name}\0{text}"))
        })
    }

    pub fn is_cached(cache: &Cache, source: &Source, capability: u32, emulated: bool) -> bool {
        cache.has(Self::key(source, capability, emulated))
    }

    pub fn cached(cache: &Cache, source: &Source, capability: u32, emulated: bool) -> Option<Self> {
        cache.read(Self::key(source, capability, emulated)).map(Self)
    }

    pub fn store(&self, cache: &Cache, source: &Source, capability: u32, emulated: bool) {
        cache.write(Self::key(source, capability, emulated), &self.0);
    }
}

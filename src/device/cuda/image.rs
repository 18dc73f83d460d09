//! A compiled kernel, and its place in the cache.
//!
//! Machines with different drivers may share a cache. So each major version of NVRTC has entries of its own, and each entry
//! says what made it. A reader takes the latest that its driver can load, and so needs no NVRTC itself.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::toolkit::{Goal, MAJORS};
use crate::device::{Cache, Source};

#[derive(Serialize, Deserialize)]
pub(crate) struct Image {
    /// The version of NVRTC.
    pub(super) version: i32,
    /// Whether it is PTX for the driver to finish, and not machine code.
    pub(super) is_ptx: bool,
    #[serde(skip)]
    pub(super) code: Vec<u8>,
}

impl Image {
    /// The texts are long, so they are not escaped, and are not written at all unless there is a cache.
    fn key(source: &Source, Goal { capability, is_emulated, .. }: Goal, major: i32) -> impl fmt::Display {
        let Source { name, text, defines, snippets, .. } = source;
        fmt::from_fn(move |key| {
            write!(key, "kernel {major} {capability} {is_emulated} {name} {defines:?} {snippets:?}\0{text}")?;
            source.all_headers().try_for_each(|(name, text)| write!(key, "\0{name}\0{text}"))
        })
    }

    pub fn cached(cache: &Cache, source: &Source, goal: Goal) -> Option<Self> {
        let of_major = |major: i32| {
            let entry = cache.read(Self::key(source, goal, major))?;
            let (head, code) = postcard::take_from_bytes::<Self>(&entry).ok()?;
            goal.can_load(head.version, head.is_ptx).then(|| Self { code: code.into(), ..head })
        };
        MAJORS.into_iter().filter(|major| goal.can_load(1000 * major, false)).find_map(of_major)
    }

    pub fn store(&self, cache: &Cache, source: &Source, goal: Goal) {
        let head = postcard::to_allocvec(self).expect("two numbers can be written");
        cache.write(
            Self::key(source, goal, (self.version / 1000).min(MAJORS[0])),
            &[&head[..], &self.code].concat(),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_cache_gives_each_driver_only_what_it_can_load() {
        let folder = tempfile::tempdir().unwrap();
        let (cache, source) = (Cache(Some(folder.path().into())), Source::new("kernel", ""));
        let store = |version, is_ptx| {
            Image { version, is_ptx, code: vec![7] }.store(&cache, &source, Goal::absent(90))
        };
        let found = |driver| {
            let image = Image::cached(&cache, &source, Goal { driver: Some(driver), ..Goal::absent(90) });
            image.map(|image| (image.version, image.code))
        };
        store(13000, false);
        assert_eq!([12080, 13000].map(found), [None, Some((13000, vec![7]))]);
        store(12060, false);
        assert_eq!([12020, 13010].map(|driver| found(driver).unwrap().0), [12060, 13000]);
        store(12060, true);
        assert_eq!([12020, 12060].map(|driver| found(driver).is_some()), [false, true]);
    }
}

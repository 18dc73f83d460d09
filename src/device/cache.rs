//! Compiled kernels and measured rates, kept on disk.
//!
//! Everything here can be made again, so no failure is an error. An entry starts with a hash of its key
//! and contents, and one that does not match is ignored.

use std::{
    fmt::Display,
    fs, io,
    io::Write,
    path::{Path, PathBuf},
};

use sha2::{Digest, Sha256};

#[derive(Clone, Debug)]
pub(crate) struct Cache(pub Option<PathBuf>);

impl Cache {
    pub fn is_writable(&self) -> bool {
        self.0
            .as_ref()
            .is_some_and(|folder| fs::create_dir_all(folder).is_ok() && tempfile::tempfile_in(folder).is_ok())
    }

    pub fn read(&self, key: impl Display) -> Option<Vec<u8>> {
        let entry = fs::read(self.path(&key)?).ok()?;
        let (hash, contents) = entry.split_first_chunk::<32>()?;
        (*hash == digest(key, contents)).then(|| contents.to_vec())
    }

    pub fn write(&self, key: impl Display, contents: &[u8]) {
        let (Some(folder), Some(path)) = (&self.0, self.path(&key)) else { return };
        // By renaming, so that another process sees the whole entry or none.
        let write = || -> io::Result<()> {
            fs::create_dir_all(folder)?;
            // As for any other file, the umask decides who else may read it.
            let create = |path: &Path| fs::File::create_new(path);
            let mut draft = tempfile::Builder::new().make_in(folder, create)?;
            draft.write_all(&[&digest(&key, contents), contents].concat())?;
            Ok(draft.persist(path).map(drop)?)
        };
        write().unwrap_or_else(|error| tracing::debug!(%error, "the cache could not be written"));
    }

    fn path(&self, key: impl Display) -> Option<PathBuf> {
        let folder = self.0.as_ref()?;
        let name = u128::from_be_bytes(*digest(key, &[]).first_chunk()?);
        Some(folder.join(format!("{name:032x}")))
    }
}

/// Another release may compile or measure differently, so the version is part of every key.
fn digest(key: impl Display, contents: &[u8]) -> [u8; 32] {
    Sha256::new_with_prefix(env!("CARGO_PKG_VERSION"))
        .chain_update(key.to_string())
        .chain_update(contents)
        .finalize()
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_as_shared_as_any_file_and_a_damaged_one_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache(Some(folder.path().join("new")));
        cache.write("key", b"contents");
        assert_eq!((cache.read("key").unwrap(), cache.read("other")), (b"contents".to_vec(), None));
        let path = cache.path("key").unwrap();
        fs::write(folder.path().join("plain"), "").unwrap();
        let [got, want] =
            [&path, &folder.path().join("plain")].map(|path| fs::metadata(path).unwrap().permissions());
        assert_eq!(got, want);
        let entry = fs::read(&path).unwrap();
        for damaged in [&[][..], &entry[..entry.len() - 1], &[&entry[..35], b"X", &entry[36..]].concat()] {
            fs::write(&path, damaged).unwrap();
            assert_eq!(cache.read("key"), None);
        }
        cache.write("key", b"again");
        assert_eq!(cache.read("key").unwrap(), b"again");

        let unwritable = Cache(Some(path.join("below a file")));
        unwritable.write("key", b"contents");
        assert_eq!(unwritable.read("key"), None);
    }
}

//! Writes a file whole or not at all.

use std::{
    fs::File,
    io::{self, ErrorKind},
    path::Path,
};

use atomic_write_file::AtomicWriteFile;

/// Writes a draft, which takes the file's place once it is on the disk. On Linux a draft has no name, so even a
/// kill leaves nothing behind. A pipe or a device is written to directly, for as long as it is read.
pub fn write_atomically(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let path = match File::options().append(true).open(path) {
        Ok(mut old) if !old.metadata()?.is_file() => {
            return write(&mut old)
                .or_else(|error| if error.kind() == ErrorKind::BrokenPipe { Ok(()) } else { Err(error) });
        }
        // A link stays, and its target is replaced.
        Ok(_) => path.canonicalize()?,
        Err(error) if error.kind() == ErrorKind::NotFound => path.into(),
        Err(error) => return Err(error),
    };
    let mut draft = AtomicWriteFile::open(path)?;
    write(draft.as_file_mut())?;
    draft.commit()
}

//! Writes a file whole or not at all.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

/// Writes beside the file, and then takes its place. A pipe or a device is written to directly.
pub fn write_whole(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let (path, permissions) = match File::options().append(true).open(path) {
        Ok(mut old) if !old.metadata()?.is_file() => return write(&mut old),
        Ok(old) => (path.canonicalize()?, Some(old.metadata()?.permissions())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => (std::path::absolute(path)?, None),
        Err(error) => return Err(error),
    };
    let folder = path.parent().unwrap_or(&path);
    let mut new = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    permissions.into_iter().try_for_each(|permissions| fs::set_permissions(new.path(), permissions))?;
    write(new.as_file_mut())?;
    new.persist(&path)?;
    Ok(())
}

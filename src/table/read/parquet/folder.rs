//! Lists the parts in a folder, as Spark, Arrow, DuckDB and Polars write them, with their Hive partitions.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use percent_encoding::percent_decode_str;

use crate::util::limits::MAX_FOLDER_ENTRIES;

/// A folder's files, by their paths relative to it.
#[derive(Default)]
pub(in crate::table::read) struct Listing {
    /// The Parquet files, in the order of their rows.
    pub parts: Vec<PathBuf>,
    /// The files that are not Parquet, and not a writer's own markers either.
    pub others: Vec<PathBuf>,
}

impl Listing {
    pub fn of(root: &Path) -> io::Result<Self> {
        let mut this = Self::default();
        let mut folders = vec![PathBuf::new()];
        let mut count = 0;
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(root.join(&folder))? {
                let name = entry?.file_name();
                let path = folder.join(&name);
                let name = name.to_string_lossy();
                count += 1;
                if count > MAX_FOLDER_ENTRIES {
                    let problem = format!("has over the limit of {MAX_FOLDER_ENTRIES} files and folders");
                    return Err(io::Error::other(problem));
                } else if name == "_delta_log" || name == ".hoodie" || name.ends_with(".metadata.json") {
                    return Err(io::Error::other(
                        "is a Delta, Hudi or Iceberg table, whose files can hold deleted rows: export it as Parquet",
                    ));
                } else if name.starts_with('.') || (name.starts_with('_') && !name.contains('=')) {
                    continue;
                }
                let full_path = root.join(&path);
                let named = |error: io::Error| io::Error::other(format!("{}: {error}", path.display()));
                let metadata = fs::metadata(&full_path).map_err(named)?;
                if metadata.is_dir() {
                    folders.push(path);
                } else if metadata.is_file() && is_parquet(&full_path).map_err(named)? {
                    this.parts.push(path);
                } else {
                    this.others.push(path);
                }
            }
        }
        this.parts.sort_by_cached_key(|path| (natural_order(path), path.clone()));
        this.others.sort();
        Ok(this)
    }
}

/// A part that is damaged must not be passed over, so its name counts too.
fn is_parquet(path: &Path) -> io::Result<bool> {
    let mut start = Vec::new();
    fs::File::open(path)?.take(4).read_to_end(&mut start)?;
    Ok(start == b"PAR1" || path.extension().is_some_and(|suffix| suffix.eq_ignore_ascii_case("parquet")))
}

/// A key by which `part-2` comes before `part-10`.
fn natural_order(path: &Path) -> Vec<(usize, Vec<u8>)> {
    let runs = path.as_os_str().as_encoded_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { usize::MAX }, run.to_vec())).collect()
}

/// The columns that a part's folders give it, as `site=Leeds` does. A value of None is missing.
pub(super) fn partitions(part: &Path) -> Vec<(String, Option<String>)> {
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().trim().to_owned();
    let folders = part.parent().into_iter().flatten().filter_map(|folder| folder.to_str()?.split_once('='));
    // DuckDB writes NULL.
    let is_missing = |value| matches!(value, "" | "__HIVE_DEFAULT_PARTITION__" | "NULL");
    folders.map(|(name, value)| (decoded(name), (!is_missing(value)).then(|| decoded(value)))).collect()
}

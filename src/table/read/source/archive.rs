//! Opens a zip archive, which is a workbook or holds one file of text.

use std::io::{self, Read, Write};

use zip::ZipArchive;

use super::{Bytes, Signature, Source};
use crate::{table::hints::printable, util::limits::MAX_ARCHIVE_BYTES};

pub(in crate::table::read) enum Archive {
    /// A workbook whose parts are all within the limit.
    Workbook,
    Text(Vec<u8>),
}

impl Archive {
    pub fn open(source: &Source) -> Result<Self, String> {
        let mut zip = ZipArchive::new(source.bytes().map_err(damaged)?).map_err(damaged)?;
        let mut names = Vec::new();
        let mut size = 0u64;
        for index in 0..zip.len() {
            let entry = zip.by_index_raw(index).map_err(damaged)?;
            size = size.saturating_add(entry.size());
            names.push(String::from_utf8_lossy(entry.name_raw()).replace('\\', "/"));
        }
        if size > MAX_ARCHIVE_BYTES {
            return Err(over_limit());
        }
        let has = |name: &str| names.iter().any(|entry| entry.eq_ignore_ascii_case(name));
        if has("xl/workbook.bin") || has("content.xml") {
            return Err("is an .xlsb or .ods workbook: save it as .xlsx".into());
        } else if has("[Content_Types].xml") || has("xl/workbook.xml") {
            // The workbook's reader would go on past a part's stated size.
            (0..zip.len()).try_for_each(|index| unpack(&mut zip, index, &mut io::sink()))?;
            return Ok(Self::Workbook);
        }
        let is_data = |name: &str| {
            !(name.ends_with('/') || name.starts_with("__MACOSX/") || name.ends_with(".DS_Store"))
        };
        let files = Vec::from_iter((0..names.len()).filter(|&index| is_data(&names[index])));
        let [only] = files[..] else {
            return Err(format!("is an archive of {} files, not of one: unpack it", files.len()));
        };
        let mut text = Vec::new();
        unpack(&mut zip, only, &mut text)?;
        if Signature::of(&text) != Signature::Text {
            return Err(format!(
                "holds `{:.60}`, which is not plain text: unpack it",
                printable(&names[only])
            ));
        }
        Ok(Self::Text(text))
    }
}

fn unpack(zip: &mut ZipArchive<impl Bytes>, index: usize, into: &mut impl Write) -> Result<(), String> {
    let entry = zip.by_index(index).map_err(damaged)?;
    let size = entry.size();
    if io::copy(&mut entry.take(size + 1), into).map_err(damaged)? > size {
        return Err(damaged("a part is longer than it claims"));
    }
    Ok(())
}

pub(super) fn over_limit() -> String {
    format!("unpacks to over the limit of {} GiB: save the table as text or Parquet", MAX_ARCHIVE_BYTES >> 30)
}

fn damaged(error: impl std::fmt::Display) -> String {
    format!("cannot be read as a workbook or a zip archive ({error})")
}

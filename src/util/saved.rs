//! Reads the text of a file that fitgraph wrote: a model or a trace.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use crate::{Error, Result};

/// The text, without the byte order mark that some editors add. Such a file is JSON or HTML, so of anything else,
/// such as a biobank that was given by mistake, only the start is returned.
pub fn read_saved(path: &Path) -> Result<String> {
    let read = || {
        let mut file = BufReader::new(File::open(path)?);
        let mut text = String::new();
        if file.fill_buf()?.starts_with("\u{feff}".as_bytes()) {
            file.consume(3);
        }
        match file.fill_buf()? {
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Err(io::Error::other("is UTF-16: save it as UTF-8")),
            start if start.trim_ascii_start().first().is_some_and(|first| !b"{<".contains(first)) => {
                Ok(String::from_utf8_lossy(start).into())
            }
            _ => file.read_to_string(&mut text).map(|_| text),
        }
    };
    read().map_err(|error| Error::file(path, error))
}

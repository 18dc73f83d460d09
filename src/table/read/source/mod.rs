//! Turns a file's bytes into UTF-8 text that can be read more than once.

pub(super) mod archive;
pub(super) mod workbook;

use std::{
    fs,
    io::{self, BufRead, BufReader, Cursor, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

use crate::{
    Error, Message,
    util::limits::{MAX_COMPRESSION_RATIO, MAX_UNCHECKED_BYTES},
};

pub(super) struct Source {
    pub path: PathBuf,
    /// The contents, if they came from a pipe, an archive or a workbook.
    pub held: Option<Vec<u8>>,
    /// None for UTF-8. A byte-order mark overrides it.
    pub encoding: Option<&'static Encoding>,
}

/// What a file's first bytes show it to be. Its name is not to be trusted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Signature {
    Text,
    Gzip,
    Zstd,
    Parquet,
    Zip,
    /// What it is, and what to do about it.
    Unsupported(&'static str),
}

pub(super) trait Bytes: BufRead + Seek + Send {}

impl<T: BufRead + Seek + Send> Bytes for T {}

impl Signature {
    pub fn of(start: &[u8]) -> Self {
        match start {
            [b'P', b'A', b'R', b'1', ..] => Self::Parquet,
            [0x1f, 0x8b, ..] => Self::Gzip,
            // pzstd starts with a frame that is skipped.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Self::Zip,
            [0xd0, 0xcf, 0x11, 0xe0, ..] => {
                Self::Unsupported("an .xls workbook, or one with a password: save it as a plain .xlsx")
            }
            [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => Self::Unsupported("packed by bzip2: unpack it"),
            [0xfd, b'7', b'z', b'X', b'Z', ..] => Self::Unsupported("packed by xz: unpack it"),
            [b'7', b'z', 0xbc, 0xaf, ..] => Self::Unsupported("a 7-Zip archive: unpack it"),
            _ if matches!(start.get(257..263), Some(b"ustar\0" | b"ustar ")) && start[..257].contains(&0) => {
                Self::Unsupported("a tar archive: unpack it")
            }
            _ => Self::Text,
        }
    }
}

impl Source {
    pub fn open(path: &Path, is_pipe: bool, encoding: Option<&'static Encoding>) -> io::Result<Self> {
        Ok(Self { path: path.into(), held: is_pipe.then(|| fs::read(path)).transpose()?, encoding })
    }

    pub fn refuse(&self, problem: impl Into<Message>) -> Error {
        Error::file(&self.path, problem)
    }

    pub fn bytes(&self) -> io::Result<Box<dyn Bytes + '_>> {
        Ok(match &self.held {
            Some(bytes) => Box::new(Cursor::new(bytes)),
            None => Box::new(BufReader::new(fs::File::open(&self.path)?)),
        })
    }

    pub fn signature(&self) -> io::Result<Signature> {
        Ok(Signature::of(self.bytes()?.fill_buf()?))
    }

    pub fn size(&self) -> io::Result<u64> {
        self.bytes()?.seek(SeekFrom::End(0))
    }

    /// The text from its start, unpacked, decoded and with no byte-order mark.
    pub fn text(&self) -> io::Result<impl BufRead + Send + '_> {
        let bytes = self.bytes()?;
        let unpacked: Box<dyn Read + Send> = match self.signature()? {
            // bgzip writes many gzip streams, one after another.
            Signature::Gzip => Box::new(MultiGzDecoder::new(bytes)),
            Signature::Zstd => Box::new(zstd::Decoder::with_buffer(bytes)?),
            _ => bytes,
        };
        let left = self.size()?.saturating_mul(MAX_COMPRESSION_RATIO).max(MAX_UNCHECKED_BYTES);
        let limited = Limited { unpacked, left };
        let mut decoder = DecodeReaderBytesBuilder::new();
        decoder.encoding(self.encoding).utf8_passthru(self.encoding.is_none());
        Ok(BufReader::new(decoder.bom_override(true).strip_bom(true).build(limited)))
    }

    /// The decoded text from a byte on.
    pub fn text_from(&self, start: u64) -> io::Result<Box<dyn BufRead + Send + '_>> {
        if self.is_plain()? {
            let mut bytes = self.bytes()?;
            return bytes.seek(SeekFrom::Start(start)).map(|_| bytes as _);
        }
        let mut text = self.text()?;
        io::copy(&mut text.by_ref().take(start), &mut io::sink()).map(|_| Box::new(text) as _)
    }

    /// The number of bytes in the decoded text.
    pub fn text_length(&self) -> io::Result<u64> {
        if self.is_plain()? { self.size() } else { io::copy(&mut self.text()?, &mut io::sink()) }
    }

    /// Whether the text is the contents, byte for byte. No byte-order mark starts with ASCII.
    fn is_plain(&self) -> io::Result<bool> {
        Ok(self.encoding.is_none()
            && self.signature()? == Signature::Text
            && self.bytes()?.fill_buf()?.first().is_some_and(u8::is_ascii))
    }
}

/// Fails once it has given too many bytes, where [`Read::take`] would pass for the end of the file.
struct Limited<R> {
    unpacked: R,
    left: u64,
}

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.unpacked.read(buffer)?;
        self.left = self.left.checked_sub(count as u64).ok_or_else(|| {
            io::Error::other(format!(
                "it unpacks to over the limit of {MAX_COMPRESSION_RATIO} times its size"
            ))
        })?;
        Ok(count)
    }
}

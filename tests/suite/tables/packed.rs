//! Compressed text, archives and encodings.

use std::io::{Cursor, Write};

use zip::{ZipWriter, write::SimpleFileOptions};

use super::{assert_says, read, values};

const TEXT: &str = "y,site\n1,S\u{e3}o Paulo\n2,Z\u{fc}rich \u{20ac}\n";
const SITES: &str = "'S\u{e3}o Paulo' 'Z\u{fc}rich \u{20ac}'";
const WINDOWS: &[u8] = b"y,site\n1,S\xe3o Paulo\n2,Z\xfcrich \x80\n";

pub fn zip(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for &(name, bytes) in files {
        archive.start_file(name, SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

fn sites(bytes: &[u8], encoding: Option<&str>) -> Result<String, String> {
    let table =
        read(&[bytes], &["y", "site"], |options| options.encodings.extend(encoding.map(String::from)))?;
    Ok(values(&table, "site"))
}

#[test]
fn packed_text_reads_as_plain() {
    let text = TEXT.as_bytes();
    let frames = [b"\x50\x2a\x4d\x18\0\0\0\0".to_vec(), zstd(&text[..9]), zstd(&text[9..])].concat();
    for bytes in [zstd(text), frames, zip(&[("__MACOSX/._a.csv", b"\0"), ("a.csv", text)])] {
        assert_eq!(sites(&bytes, None).unwrap(), SITES);
    }
}

#[test]
fn an_encoding_is_named_and_never_guessed() {
    assert_says(&sites(WINDOWS, None).unwrap_err(), "line 2 is not UTF-8 in `site`…--encoding windows-1252");
    for name in ["windows-1252", "CP1252", "latin-1", "a=latin1"] {
        assert_eq!(sites(WINDOWS, Some(name)).unwrap(), SITES);
    }
    assert_eq!(sites(&zstd(WINDOWS), Some("latin1")).unwrap(), SITES);
    assert_eq!(sites(format!("\u{feff}{TEXT}").as_bytes(), Some("latin1")).unwrap(), SITES);
    assert_eq!(sites(TEXT.as_bytes(), Some("another.csv=latin1")).unwrap(), SITES);
    assert_says(&sites(WINDOWS, Some("shift_jis")).unwrap_err(), "is not Shift_JIS in `site`");
    assert_says(&sites(WINDOWS, Some("ansi")).unwrap_err(), "`ansi` is not a name that --encoding knows");
}

/// The archive of one file, which claims to unpack to this many bytes.
fn claiming(mut archive: Vec<u8>, size: u32) -> Vec<u8> {
    let entry = archive.windows(4).position(|bytes| bytes == b"PK\x01\x02").unwrap();
    archive[entry + 24..entry + 28].copy_from_slice(&size.to_le_bytes());
    archive
}

#[test]
fn what_cannot_be_unpacked_or_is_past_a_limit_is_refused_by_name() {
    let text = TEXT.as_bytes();
    let row = format!("1,a{}\n", " ".repeat(1000));
    let bomb = [zstd(text), zstd(row.repeat(1000).as_bytes()).repeat(80)].concat();
    let packed = zstd(text);
    for (bytes, want) in [
        (bomb, "over the limit of 2000 times its size"),
        (claiming(zip(&[("a.csv", text)]), 3 << 30), "over the limit of 2 GiB"),
        (claiming(zip(&[("xl/workbook.xml", text)]), 9), "cannot be read as a workbook"),
        (packed[..packed.len() - 3].into(), "cannot be read to its end"),
        (zip(&[("a.csv", text), ("b.csv", text)]), "is an archive of 2 files"),
        (zip(&[("a.zst", &packed)]), "`a.zst`, which is not plain text"),
        (zstd(&[&[0; 257][..], b"ustar\0", text].concat()), "is a tar archive"),
        (b"BZh91AY&SY".into(), "bzip2"),
        (b"\xd0\xcf\x11\xe0".into(), "save it as a plain .xlsx"),
    ] {
        assert_says(&sites(&bytes, None).unwrap_err(), want);
    }
}

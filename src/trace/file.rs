//! Reads and writes trace files. Either format holds the whole trace.

use std::{
    io::{self, BufWriter, Write},
    path::Path,
};

use serde::{Deserialize, de::DeserializeOwned};

use super::{Header, Trace, chrome, page};
use crate::{
    Error, Result,
    util::{
        atomic_file::write_atomically,
        limits::{MAX_NAME_BYTES, MAX_TRACED_DEVICES},
        saved::read_saved,
    },
};

/// The version of the file format that this release writes, and the newest that it reads.
pub(super) const FORMAT: u32 = 1;

/// A kind of trace file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Chrome's trace format, for Perfetto.
    Json,
    /// One page that needs no network.
    Html,
}

impl Format {
    /// The format that a file's name asks for.
    pub fn of(path: &Path) -> Result<Self> {
        match path.extension().map(|extension| extension.to_ascii_lowercase()) {
            Some(extension) if extension == "json" => Ok(Self::Json),
            Some(extension) if extension == "html" || extension == "htm" => Ok(Self::Html),
            _ => Err(Error::file(path, "a trace's name must end in .html or .json")),
        }
    }
}

impl Trace {
    /// Writes a `.html` or a `.json` file. One that is there already is replaced only by a whole trace.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let format = Format::of(path)?;
        write_atomically(path, |file| self.write_to(format, file))
            .map_err(|error| Error::file(path, error.kind().to_string()))
    }

    /// Writes either format to anything.
    pub fn write_to(&self, format: Format, out: impl Write) -> io::Result<()> {
        let mut out = BufWriter::new(out);
        match format {
            Format::Json => chrome::write(self, &mut out)?,
            Format::Html => page::write(self, &mut out)?,
        }
        out.flush()
    }

    /// Reads a file of either format.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let text = read_saved(path)?;
        let trace = match text.trim_start() {
            "" => Err("is empty".into()),
            html if html.starts_with('<') => {
                page::embedded(html).and_then(parse::<page::File>).map(Self::from)
            }
            _ => parse::<chrome::File>(&text).and_then(Self::try_from),
        };
        trace.and_then(Self::checked).map_err(|problem| Error::file(path, problem))
    }

    /// Checks every index, so that all other code may use them without a test.
    fn checked(self) -> Result<Self, String> {
        let header = &self.header;
        let [devices, lanes, labels] = [header.devices.len(), header.lanes.len(), header.labels.len()];
        let check = |owner: &str, i: usize, kind: &str, ids: &[u32], count: usize| {
            let stray = ids.iter().find(|&&id| id as usize >= count);
            stray.map_or(Ok(()), |id| Err(format!("{owner} {i} refers to {kind} {id}, and there is none")))
        };
        for (i, device) in header.devices.iter().enumerate() {
            if device.ceiling.is_some_and(|ceiling| ceiling.bytes.min(ceiling.flops) < 1.0) {
                return Err(format!("device {i} has a ceiling that is not positive"));
            }
        }
        for (i, lane) in header.lanes.iter().enumerate() {
            check("lane", i, "device", lane.device.as_slice(), devices)?;
        }
        for (i, label) in header.labels.iter().enumerate() {
            check("label", i, "device", &[&[label.device], &label.devices[..]].concat(), devices)?;
        }
        for (i, effort) in header.efforts.iter().enumerate() {
            check("trait", i, "span", effort.batch.as_slice(), self.spans.len())?;
        }
        for (i, graph) in header.graphs.iter().enumerate() {
            check("graph", i, "device", &[graph.device], devices)?;
            for (j, task) in graph.tasks.iter().enumerate() {
                check("graph", i, "label", &[task.label], labels)?;
                check("graph", i, "earlier task", &[&task.after, task.within.as_slice()].concat(), j)?;
            }
        }
        for (i, sample) in self.samples.iter().enumerate() {
            check("sample", i, "label", &[sample.label], labels)?;
            check("sample", i, "span", sample.within.as_slice(), self.spans.len())?;
        }
        for (i, span) in self.spans.iter().enumerate() {
            check("span", i, "lane", &[span.lane], lanes)?;
            check("span", i, "label", &[span.label], labels)?;
            check("span", i, "earlier span", &span.after, i)?;
            check("span", i, "earlier span", span.within.as_slice(), i)?;
            if span.end > header.end {
                return Err(format!("span {i} ends after the trace does"));
            }
        }
        self.check_limits().map(|()| self.arranged())
    }

    fn check_limits(&self) -> Result<(), String> {
        let Header { devices, lanes, .. } = &self.header;
        let mut names = devices.iter().map(|device| &device.name).chain(lanes.iter().map(|lane| &lane.name));
        if devices.len() > MAX_TRACED_DEVICES {
            Err(format!("has {} devices, and the limit is {MAX_TRACED_DEVICES}", devices.len()))
        } else if names.any(|name| name.len() > MAX_NAME_BYTES) {
            Err(format!("has a device or a lane whose name is over {MAX_NAME_BYTES} bytes long"))
        } else {
            Ok(())
        }
    }
}

/// The version is read first, so that a newer file is not blamed for its new keys.
fn parse<T: DeserializeOwned>(json: &str) -> Result<T, String> {
    #[derive(Deserialize)]
    struct Heading {
        #[serde(alias = "otherData")]
        header: Option<Version>,
    }
    #[derive(Deserialize)]
    struct Version {
        format: Option<u64>,
    }
    let malformed = |error: serde_json::Error| {
        format!("{}: {error}", if error.is_eof() { "the trace is cut short" } else { "is not a valid trace" })
    };
    match serde_json::from_str::<Heading>(json).map_err(malformed)?.header.and_then(|header| header.format) {
        None => Err("is not a trace that fitgraph wrote: it has no format number".into()),
        Some(format) if format == u64::from(FORMAT) => serde_json::from_str(json).map_err(malformed),
        Some(format) => Err(format!("has trace format {format}, and this release reads {FORMAT}")),
    }
}

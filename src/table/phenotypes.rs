//! A table of people by traits, as REGENIE and PLINK read phenotypes. Its columns come one at a time, and wait on the disk.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
    thread::{self, JoinHandle},
};

use crossbeam_channel::{Sender, bounded};
use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;
use parquet::{
    basic::{LogicalType, Repetition, Type as Physical},
    data_type::{ByteArray, ByteArrayType, DoubleType},
    file::{properties::WriterProperties, writer::SerializedFileWriter},
    schema::types::Type,
};
use rayon::prelude::*;

use super::{Ids, write};
use crate::{Error, Result, Setting, message::message, util::atomic_file::write_atomically};

/// The values that are held at a time for text, and the rows of one of Parquet's groups.
const TEXT_VALUES: usize = 1 << 23;
const GROUP_ROWS: usize = 1 << 17;

/// The most values that wait for the disk, which is a batch of traits from a biobank.
const QUEUED_VALUES: usize = 1 << 26;

const IDS: [&str; 2] = ["FID", "IID"];

/// A file with the columns `FID` and `IID`, and then one for each trait. It is Parquet if its name ends in `.parquet`, has commas if
/// that is `.csv`, and otherwise has tabs.
pub struct Phenotypes {
    path: PathBuf,
    ids: [Vec<String>; 2],
    /// Each trait's heading, and its place in the spool once it has come.
    traits: IndexMap<String, (String, Option<usize>)>,
    /// It has no name, so that nothing is left of it however the run ends.
    spool: Arc<File>,
    count: usize,
    writer: Option<Writer>,
}

/// Appends to the spool, so that the fits need not wait for the disk. It ends once its queue is dropped.
struct Writer {
    queue: Sender<Vec<f64>>,
    thread: JoinHandle<io::Result<()>>,
}

impl Phenotypes {
    /// Refuses IDs and names that such a file cannot have. Each column is to have a value for each of these `rows` of the table.
    pub fn new<'a>(
        path: &Path,
        ids: &Ids,
        rows: &[usize],
        traits: impl Iterator<Item = &'a str>,
    ) -> Result<Self> {
        let has_tabs = !has_extension(path, "csv") && !has_extension(path, "parquet");
        let (family, person) = match &ids.0[..] {
            [only] => (only, only),
            [family, person] => (family, person),
            _ => {
                return Err(Error::input(
                    "residuals",
                    message!["need one column of IDs, or PLINK's two: pass ", Setting::Id],
                ));
            }
        };
        let [families, people] = [family, person].map(|(name, labels)| {
            let id = |&row: &usize| match labels.get(row) {
                Some(id) if !(has_tabs && id.contains(char::is_whitespace)) => Ok(id.to_owned()),
                id => Err(Error::input(
                    name,
                    format!(
                        "is `{}` in row {}, but a phenotype's ID must be one word",
                        id.unwrap_or("NA"),
                        row + 1
                    ),
                )),
            };
            rows.iter().map(id).collect::<Result<Vec<_>>>()
        });
        let ids = [families?, people?];
        let mut seen = HashSet::default();
        if let Some((_, id)) = ids[0].iter().zip(&ids[1]).find(|pair| !seen.insert(*pair)) {
            return Err(Error::input(
                &person.0,
                format!("is `{id}` in several rows, but a table of phenotypes has one for each person"),
            ));
        }
        let mut owners = HashMap::from_iter(IDS.map(|id| (id.to_owned(), id)));
        let mut headings = IndexMap::new();
        for name in traits {
            let heading = if has_tabs { name.replace(char::is_whitespace, "_") } else { name.into() };
            if let Some(other) = owners.insert(heading.clone(), name) {
                return Err(Error::input(
                    name,
                    format!("would have the same heading as `{other}` among the residuals: rename one"),
                ));
            }
            headings.insert(name.to_owned(), (heading, None));
        }
        let folder = std::path::absolute(path)
            .ok()
            .and_then(|path| Some(path.parent()?.to_owned()))
            .unwrap_or_default();
        let spool = Arc::new(tempfile::tempfile_in(folder).map_err(|error| Error::file(path, error))?);
        let (queue, columns) = bounded::<Vec<f64>>(QUEUED_VALUES / rows.len().max(1 << 16));
        let mut file = spool.clone();
        let append =
            move || columns.into_iter().try_for_each(|values| file.write_all(bytemuck::cast_slice(&values)));
        let thread = thread::Builder::new().name("fitgraph-spool".into()).spawn(append);
        let writer = Some(Writer { queue, thread: thread.map_err(|error| Error::file(path, error))? });
        Ok(Self { path: path.into(), ids, traits: headings, spool, count: 0, writer })
    }

    /// Takes one trait's values, of which NaN is a missing one.
    pub fn add(&mut self, name: &str, values: Vec<f64>) -> Result<()> {
        let place = self.traits.get_mut(name).filter(|_| values.len() == self.ids[0].len());
        place.ok_or_else(|| Error::input(name, "does not suit this table of phenotypes"))?.1 =
            Some(self.count);
        self.count += 1;
        let is_queued = self.writer.as_ref().is_some_and(|writer| writer.queue.send(values).is_ok());
        if is_queued { Ok(()) } else { self.drain() }
    }

    /// Ends the writer, and gives the error that stopped it, if one did.
    fn drain(&mut self) -> Result<()> {
        let thread = self.writer.take().map(|writer| writer.thread);
        let written = thread.and_then(|thread| thread.join().ok());
        written
            .unwrap_or(Err(io::ErrorKind::BrokenPipe.into()))
            .map_err(|error| Error::file(&self.path, error))
    }

    /// Writes the traits that have come, in their first order. A file that is there already is replaced only by a whole one.
    pub fn finish(mut self) -> Result<()> {
        self.drain()?;
        let columns = Vec::from_iter(
            self.traits.values().filter_map(|(heading, place)| Some((heading.as_str(), (*place)?))),
        );
        let write = |file: &mut File| match has_extension(&self.path, "parquet") {
            true => self.write_parquet(file, &columns).map_err(io::Error::other),
            false => self.write_text(file, &columns),
        };
        write_atomically(&self.path, write).map_err(|error| Error::file(&self.path, error))
    }

    fn blocks(&self, size: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let count = self.ids[0].len();
        (0..count).step_by(size).map(move |first| first..count.min(first + size))
    }

    fn read(&self, place: usize, rows: &Range<usize>) -> io::Result<Vec<f64>> {
        let (mut spool, mut values) = (&*self.spool, vec![0.0; rows.len()]);
        spool.seek(SeekFrom::Start(((place * self.ids[0].len() + rows.start) * size_of::<f64>()) as u64))?;
        spool.read_exact(bytemuck::cast_slice_mut(&mut values)).map(|()| values)
    }

    fn write_text(&self, file: &mut File, columns: &[(&str, usize)]) -> io::Result<()> {
        use std::fmt::Write as _;

        let is_csv = has_extension(&self.path, "csv");
        let (gap, text): (_, fn(&str) -> String) =
            if is_csv { (",", write::text) } else { ("\t", write::guarded) };
        writeln!(
            file,
            "{}",
            Vec::from_iter(IDS.into_iter().chain(columns.iter().map(|column| column.0)).map(text)).join(gap)
        )?;
        for rows in self.blocks((TEXT_VALUES / columns.len().max(64)).max(1)) {
            let block =
                columns.iter().map(|column| self.read(column.1, &rows)).collect::<io::Result<Vec<_>>>()?;
            let line = |row: usize| {
                let mut line = [0, 1].map(|id| text(&self.ids[id][row])).join(gap);
                for value in block.iter().map(|values| values[row - rows.start]) {
                    _ = if value.is_nan() { write!(line, "{gap}NA") } else { write!(line, "{gap}{value:?}") };
                }
                line + "\n"
            };
            file.write_all(rows.clone().into_par_iter().map(line).collect::<String>().as_bytes())?;
        }
        Ok(())
    }

    fn write_parquet(&self, file: &mut File, columns: &[(&str, usize)]) -> parquet::errors::Result<()> {
        let ids = IDS.map(|name| {
            Type::primitive_type_builder(name, Physical::BYTE_ARRAY)
                .with_repetition(Repetition::REQUIRED)
                .with_logical_type(Some(LogicalType::String))
        });
        let traits = columns.iter().map(|column| {
            Type::primitive_type_builder(column.0, Physical::DOUBLE).with_repetition(Repetition::OPTIONAL)
        });
        let fields = ids
            .into_iter()
            .chain(traits)
            .map(|field| field.build().map(Arc::new))
            .collect::<Result<_, _>>()?;
        let schema = Type::group_type_builder("phenotypes").with_fields(fields).build()?;
        let properties = WriterProperties::builder().set_dictionary_enabled(false).build();
        let mut writer = SerializedFileWriter::new(file, schema.into(), properties.into())?;
        for rows in self.blocks(GROUP_ROWS) {
            let mut group = writer.next_row_group()?;
            for j in 0usize.. {
                let Some(mut column) = group.next_column()? else { break };
                if let Some(ids) = self.ids.get(j) {
                    let ids = Vec::from_iter(ids[rows.clone()].iter().map(|id| ByteArray::from(id.as_str())));
                    column.typed::<ByteArrayType>().write_batch(&ids, None, None)?;
                } else {
                    let mut values = self.read(columns[j - IDS.len()].1, &rows)?;
                    let are_present = Vec::from_iter(values.iter().map(|value| i16::from(!value.is_nan())));
                    values.retain(|value| !value.is_nan());
                    column.typed::<DoubleType>().write_batch(&values, Some(&are_present), None)?;
                }
                column.close()?;
            }
            group.close()?;
        }
        writer.close().map(drop)
    }
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

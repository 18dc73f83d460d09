//! Reads columns from a Parquet file, or from a folder of them.
//!
//! Each column of each part is read on a thread of its own. Labels are slower, so their row groups go side by side.

mod folder;
mod footer;
mod leaf;
mod meaning;

use std::{
    collections::HashSet,
    fs::File,
    mem,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    path::{Path, PathBuf},
    sync::Arc,
};

pub(super) use folder::Listing;
use leaf::{Leaf, Run};
use meaning::Meaning;
pub(super) use meaning::widened;
use parquet::{
    basic::{LogicalType, Type},
    errors::Result,
    file::metadata::ParquetMetaData,
};
use rayon::prelude::*;

use super::{
    Options,
    file::{Contents, Request},
};
use crate::{
    Concern, Warning,
    table::{Column, Labels},
};

pub(super) struct Parquet {
    /// The columns of all parts, and then their partitions.
    pub names: Vec<String>,
    parts: Vec<Part>,
    /// The files of a folder that are not read.
    others: Vec<PathBuf>,
}

/// One file.
struct Part {
    path: PathBuf,
    /// What a message about it starts with, if it is one of a folder's.
    prefix: String,
    names: Vec<String>,
    partitions: Vec<(String, Option<String>)>,
    metadata: ParquetMetaData,
    arrow_times: Vec<Option<Meaning>>,
    /// Its range among the rows of all parts.
    rows: Range<usize>,
}

/// Where one part keeps a column.
enum Field<'a> {
    Stored { leaf: usize, meaning: Meaning },
    Partition(Option<&'a str>),
}

impl Parquet {
    pub fn open(path: &Path) -> Result<Self, String> {
        Ok(Self::new(vec![Part::open(path.into())?], Vec::new()))
    }

    pub fn open_folder(folder: &Path) -> Result<Self, String> {
        let Listing { parts, others } = Listing::of(folder).map_err(|error| error.to_string())?;
        if parts.is_empty() {
            return Err("is a folder with no Parquet files".into());
        }
        let open = |path: &PathBuf| -> Result<Part, String> {
            let prefix = format!("its part {} ", path.display());
            let part = Part::open(folder.join(path)).map_err(|problem| format!("{prefix}{problem}"))?;
            Ok(Part { prefix, partitions: folder::partitions(path), ..part })
        };
        Ok(Self::new(in_order(parts.par_iter().map(open))?, others))
    }

    fn new(mut parts: Vec<Part>, others: Vec<PathBuf>) -> Self {
        let mut end = 0usize;
        for part in &mut parts {
            part.rows = end..end.saturating_add(part.rows.len());
            end = part.rows.end;
        }
        // A name that the first part has twice stays twice, to be refused if it is used.
        let mut names = parts[0].names.clone();
        let mut seen: HashSet<_> = parts[0].names.iter().collect();
        let stored = parts.iter().flat_map(|part| &part.names);
        let partitions = parts.iter().flat_map(|part| &part.partitions).map(|(name, _)| name);
        names.extend(stored.chain(partitions).filter(|name| seen.insert(name)).cloned());
        Self { names, parts, others }
    }

    pub fn total(&self) -> usize {
        self.parts.last().map_or(0, |part| part.rows.end)
    }

    pub fn read(&self, requests: &[Request], options: &Options) -> Result<Contents, String> {
        let total = self.total();
        let has_units = !options.follows_first_release();
        let rows = options.ranks.part_of(total);
        let columns = in_order(requests.par_iter().map(|request| self.column(request, &rows, has_units)))?;
        let mut warnings = Vec::from_iter(self.others.first().map(|first| {
            let text = format!(
                "what is not Parquet is left out: {} of its files, such as {}",
                self.others.len(),
                first.display()
            );
            Warning::general(Concern::Reading, text)
        }));
        let is_time = |request: &&Request| {
            let meaning = |has_units| match self.parts[0].field(&self.names, request, has_units) {
                Ok(Field::Stored { meaning, .. }) => Some(meaning),
                _ => None,
            };
            !has_units && meaning(true) != meaning(false)
        };
        warnings.extend(requests.iter().filter(is_time).map(|request| {
            let text = format!(
                "`{}` is read in its stored unit, as when the model was fitted: fit it again for days",
                request.name
            );
            Warning::new(Concern::Reading, [request.name], text)
        }));
        Ok(Contents { columns, rows, total, warnings, ..Contents::default() })
    }

    fn column(&self, request: &Request, rows: &Range<usize>, has_units: bool) -> Result<Column, String> {
        // A writer may leave an empty part with no columns.
        let parts = self.parts.iter().filter(|part| !part.rows.is_empty());
        let fields = parts.map(|part| Ok((part, part.field(&self.names, request, has_units)?)));
        let fields = fields.collect::<Result<Vec<_>, String>>()?;
        let mixed = |what: &str| {
            format!("column `{}` holds {what} in some parts, and numbers in others", request.name)
        };
        let has_durations =
            |wanted: bool| fields.iter().any(|(part, field)| part.holds_durations(field) == Some(wanted));
        if has_durations(true) && has_durations(false) {
            return Err(mixed("durations"));
        }
        let values = fields
            .iter()
            .filter_map(|(_, field)| if let Field::Partition(value) = field { *value } else { None });
        let is_text = request.role.is_text() || !are_distinct_numbers(values);
        let has_labels = is_text || fields.iter().any(|(part, field)| part.holds_labels(field));

        let read = |(part, field): &(&Part, Field)| {
            let column = part.column(field, rows, is_text || part.holds_labels(field));
            column.map_err(|problem| format!("{}{problem}, in column `{}`", part.prefix, request.name))
        };
        let mut columns = in_order(fields.par_iter().map(read))?;
        if columns.len() == 1 {
            Ok(columns.remove(0))
        } else if has_labels {
            let labels = columns.iter_mut().map(|column| column.labels().map(mem::take));
            Ok(Column::Labels(Labels::concat(labels.collect::<Option<_>>().ok_or_else(|| mixed("labels"))?)))
        } else {
            let mut joined = Column::empty(false);
            joined.reserve(columns.iter().map(Column::len).sum());
            let appended = columns.into_iter().try_for_each(|column| joined.append(column));
            appended.map(|()| joined).ok_or_else(|| mixed("labels"))
        }
    }
}

impl Part {
    fn open(path: PathBuf) -> Result<Self, String> {
        let metadata = footer::read(&path)?;
        let in_groups =
            metadata.row_groups().iter().map(|group| usize::try_from(group.num_rows()).unwrap_or(0));
        // Some early writers left the file's count at 0.
        let rows = match usize::try_from(metadata.file_metadata().num_rows()) {
            Ok(rows @ 1..) => rows,
            _ => in_groups.fold(0, usize::saturating_add),
        };
        let fields = metadata.file_metadata().schema().get_fields();
        Ok(Self {
            path,
            prefix: String::new(),
            names: fields.iter().map(|field| field.name().trim().into()).collect(),
            partitions: Vec::new(),
            arrow_times: footer::arrow_times(&metadata)?,
            metadata,
            rows: 0..rows,
        })
    }

    /// `names` are the whole table's. Without `has_units`, a time that only Arrow knows of is its bare integer.
    fn field(&self, names: &[String], request: &Request, has_units: bool) -> Result<Field<'_>, String> {
        let name = &names[request.position];
        let mut positions = [request.position].into_iter().chain(0..self.names.len());
        let Some(position) = positions.find(|&position| self.names.get(position) == Some(name)) else {
            let partition = self.partitions.iter().rfind(|(key, _)| key == name);
            let value =
                partition.ok_or_else(|| format!("{}has no column `{name}`", self.prefix))?.1.as_deref();
            return Ok(Field::Partition(value.filter(|value| !request.missing.contains(value))));
        };
        let refused = |what: &str| {
            format!("column `{}` holds {what}, which cannot be used: make it numbers or text", request.name)
        };
        let schema = self.metadata.file_metadata().schema_descr();
        let mut leaves = (position..schema.num_columns()).chain(0..position.min(schema.num_columns()));
        let is_flat = |&leaf: &usize| {
            schema.get_column_root(leaf).is_primitive() && schema.column(leaf).max_rep_level() == 0
        };
        let leaf = leaves.find(|&leaf| schema.get_column_root_idx(leaf) == position).filter(is_flat);
        let leaf = leaf.ok_or_else(|| refused("lists or structures"))?;
        let descriptor = schema.column(leaf);
        let is_integer = matches!(descriptor.physical_type(), Type::INT32 | Type::INT64);
        let meaning = match (Meaning::of(&descriptor).map_err(refused)?, self.arrow_times.get(position)) {
            (Meaning::Plain, Some(&Some(time))) if is_integer && has_units => time,
            (meaning, _) => meaning,
        };
        Ok(Field::Stored { leaf, meaning })
    }

    fn holds_labels(&self, field: &Field) -> bool {
        let schema = self.metadata.file_metadata().schema_descr();
        matches!(*field, Field::Stored { leaf, meaning } if meaning.gives_labels(schema.column(leaf).physical_type()))
    }

    /// None if the field's type is that of a column with no values.
    fn holds_durations(&self, field: &Field) -> Option<bool> {
        let &Field::Stored { leaf, meaning } = field else { return None };
        let column = self.metadata.file_metadata().schema_descr().column(leaf);
        (column.logical_type_ref() != Some(&LogicalType::Unknown))
            .then_some(matches!(meaning, Meaning::Duration(_) | Meaning::Interval))
    }

    /// A column's values in those of the table's `rows` that are in this part.
    fn column(&self, field: &Field, rows: &Range<usize>, is_text: bool) -> Result<Column, String> {
        let local = |row: usize| row.clamp(self.rows.start, self.rows.end) - self.rows.start;
        let span = local(rows.start)..local(rows.end);
        let column = match *field {
            _ if span.is_empty() => Column::empty(is_text),
            Field::Partition(value) => repeated(value, span.len(), is_text).ok_or("claims too many rows")?,
            Field::Stored { leaf, meaning } => {
                // Whoever reads the last row reads on, to find any rows that the file does not admit to.
                let end = if span.end == self.rows.len() { usize::MAX } else { span.end };
                let runs = self.runs(span.start..end);
                guarded(|| self.decode(leaf, meaning, &runs, is_text))?
            }
        };
        if column.len() != span.len() {
            return Err(format!("is damaged: it does not have its {} rows", self.rows.len()));
        }
        Ok(column)
    }

    fn decode(&self, index: usize, meaning: Meaning, runs: &[Run], is_text: bool) -> Result<Column> {
        let descriptor = self.metadata.file_metadata().schema_descr().column(index);
        // Clones of one handle would share a position, so each thread opens its own.
        let read = |runs| {
            let file = Arc::new(File::open(&self.path)?);
            Leaf { file, runs, index, descriptor: descriptor.clone(), is_text }.read(meaning)
        };
        if !is_text {
            return read(runs);
        }
        let parts = runs.par_chunks(1).map(|run| Ok(read(run)?.labels().map(mem::take).unwrap_or_default()));
        in_order(parts).map(|parts| Column::Labels(Labels::concat(parts)))
    }

    fn runs(&self, rows: Range<usize>) -> Vec<Run<'_>> {
        let mut runs = Vec::new();
        let mut end = 0usize;
        for group in self.metadata.row_groups().iter().filter(|group| group.num_rows() > 0) {
            let start = end;
            end = start.saturating_add(group.num_rows() as usize);
            let first = start.max(rows.start);
            if first < end.min(rows.end) {
                runs.push(Run { group, skip: first - start, take: rows.end - first });
            }
        }
        runs
    }
}

/// Whether the values of a partition are all numbers, and none is the same number as another.
fn are_distinct_numbers<'a>(values: impl Iterator<Item = &'a str>) -> bool {
    let values: HashSet<_> = values.collect();
    let numbers =
        values.iter().filter_map(|value| value.parse::<f64>().ok()).filter(|number| number.is_finite());
    numbers.map(f64::to_bits).collect::<HashSet<_>>().len() == values.len()
}

/// A partition's value in every row, if there is the memory.
fn repeated(value: Option<&str>, rows: usize, is_text: bool) -> Option<Column> {
    let mut column = Column::empty(is_text);
    match &mut column {
        Column::Numbers(values) => {
            values.try_reserve_exact(rows).ok()?;
            values.resize(rows, value.and_then(|value| value.parse().ok()).unwrap_or(f64::NAN));
        }
        Column::Labels(labels) => {
            labels.codes.try_reserve_exact(rows).ok()?;
            labels.push(value);
            labels.codes.resize(rows, labels.codes[0]);
        }
    }
    Some(column)
}

/// Fails with the first error in order, whichever thread found one first.
fn in_order<T: Send, E: Send>(results: impl ParallelIterator<Item = Result<T, E>>) -> Result<Vec<T>, E> {
    results.collect::<Vec<_>>().into_iter().collect()
}

/// The decoders panic on some kinds of damage.
fn guarded<T>(read: impl FnOnce() -> Result<T>) -> Result<T, String> {
    let result = catch_unwind(AssertUnwindSafe(read)).map_err(|_| "is damaged")?;
    result.map_err(|error| format!("cannot be read as Parquet ({error})"))
}

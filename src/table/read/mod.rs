//! Reads the columns that a model needs from one or more files.
//!
//! Every file's names are read first, so that a wrong name is refused before any rows are paid for.

mod build;
mod codes;
mod delimited;
mod file;
mod join;
mod levels;
mod memory;
mod names;
mod options;
mod parquet;
mod source;
mod totals;
mod traits;

use std::path::Path;

pub use file::files_of;
use file::{File, Request};
use indexmap::IndexSet;
use join::Join;
use names::Layout;
pub(crate) use options::LevelColumns;
use options::Purpose;
pub use options::{Case, Decimal, Missing, Options};
pub use traits::Traits;

use super::{Ids, Origins, Table};
use crate::{Error, Result, Setting, message::message, ranks::Share};

impl Table {
    /// Reads the named columns from Parquet, a folder of Parquet parts, an .xlsx workbook, or text that is
    /// delimited by commas, tabs, semicolons, bars or spaces, and perhaps compressed by gzip, zstd or zip.
    ///
    /// The table has a row for each of this file's rows, whatever is joined to it. The work is
    /// shared among the threads of the current rayon pool.
    pub fn read<'a>(
        path: &Path,
        columns: impl IntoIterator<Item = &'a str>,
        options: &Options,
    ) -> Result<Self> {
        if options.id.is_empty() && !options.join.is_empty() {
            let problem = message!["needs ", Setting::Id, ", to name the column that the files share"];
            return Err(Error::input("join", problem));
        }
        let wanted: IndexSet<&str> = columns.into_iter().collect();
        let paths = [path].into_iter().chain(options.join.iter().map(AsRef::as_ref));
        let files = paths.map(|path| File::open(path, &wanted, options)).collect::<Result<Vec<_>>>()?;
        let wanted = match &options.all_but {
            Some(removed) => names::all_but(&files, removed, &wanted, options)?,
            None => wanted,
        };
        let Layout { requests, id_is_used, mut warnings } = Layout::new(&files, &wanted, options)?;

        let read = |(file, requests): (&File, &Vec<Request>)| file.read(requests, options);
        let mut loaded = options.ranks.in_order(files.iter().zip(&requests), usize::MAX, read)?;
        loaded.iter_mut().for_each(|file| warnings.append(&mut file.warnings));
        if let [main, others @ ..] = &mut loaded[..]
            && !others.is_empty()
        {
            let join = Join::new(main, options, id_is_used)?;
            others.iter_mut().try_for_each(|other| join.align(other, &mut warnings))?;
        }

        let share = Share { ranks: options.ranks.clone(), first: loaded[0].origin.rows.start };
        let ids = Ids(std::mem::take(&mut loaded[0].ids), share.clone());
        let columns = loaded.iter_mut().flat_map(|file| file.columns.drain(..)).collect();
        let origins = Origins { files: loaded.into_iter().map(|file| file.origin).collect(), share };
        let mut table = Self { columns, origins, warnings, ids, ..Self::default() };
        table.columns.sort_by_cached_key(|name, _| wanted.get_index_of(name.as_str()));
        table.apply_codes(options)?;
        table.columns.keys().try_for_each(|name| table.settle_verdict(name)).map(|()| table)
    }
}

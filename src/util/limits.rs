//! The most that any input may ask for. `docs/limits.md` lists the same.
//!
//! Each is checked before the work that it bounds. A release may raise one, but never lower it.

/// The random effects in one row of a model that has a sparse arrow, and those among them that one bar can correlate.
pub const MAX_SLOTS: usize = 200;
pub const MAX_CORRELATED: usize = 12;

/// The length of a model's formula.
pub const MAX_FORMULA_BYTES: usize = 100_000;

/// This keeps every recursion over a model's formula well within a thread's stack.
pub const MAX_FORMULA_NESTING: usize = 32;

/// The variables that are multiplied in expanding `*`, `:`, `/` and `^`, with those of terms that cancel.
pub const MAX_EXPANSION_STEPS: usize = 4_000_000;

/// The length of a formula's terms once they are written out, since each has a copy of its variables.
pub const MAX_EXPANDED_BYTES: usize = 1_000_000;

/// A fit keeps a dozen p × p matrices, so an identifier taken for a fixed factor would exhaust the memory.
pub const MAX_COEFFICIENTS: usize = 5000;

/// A design's local basis has more columns than the model has coefficients, and a fit squares those too.
pub const MAX_LOCAL_COLUMNS: usize = 4 * MAX_COEFFICIENTS;

/// The inputs of a likelihood. Third derivatives grow as the cube of the predictors.
pub const MAX_PREDICTORS: usize = 32;
pub const MAX_DATA_COLUMNS: usize = 4;
pub const MAX_PARAMETERS: usize = 32;

/// The length of a likelihood file, and the operations in its log density and its derivatives, which a kernel must hold.
pub const MAX_LIKELIHOOD_BYTES: usize = 20_000;
pub const MAX_LIKELIHOOD_NODES: usize = 200_000;

/// These keep the recursion of the parser of a `map`'s formula well within a thread's stack.
pub const MAX_MAP_BYTES: usize = 1000;
pub const MAX_MAP_NESTING: usize = 24;

/// The size of a graph's file.
pub const MAX_GRAPH_BYTES: usize = 16 << 20;

/// A graph's steps and buffers once calls are expanded, which can double them at each level.
pub const MAX_STEPS: usize = 100_000;
pub const MAX_BUFFERS: usize = 100_000;

/// The depth of regions and calls inside each other. Planning and the executors recurse over them.
pub const MAX_GRAPH_DEPTH: usize = 64;

/// The depth of ops and jobs that each wait for the next with `block_on`. Each level starts a pool of threads.
pub const MAX_NESTED_WAITS: usize = 8;

/// The length of a path or a type in a graph, and of a lane or a device in a trace. Those are copied many times.
pub const MAX_NAME_BYTES: usize = 1000;

/// The symbols in a buffer's dimensions. A sum that is passed down through calls can double at each.
pub const MAX_SYMBOLS: usize = 128;

/// The shape of an array or a buffer.
pub const MAX_DIMENSIONS: usize = 32;
pub const MAX_ELEMENTS: u64 = 1 << 48;

/// The length of a NumPy file's header. NumPy has the same limit, and a plain array's has two brackets.
#[cfg(feature = "files")]
pub const MAX_HEADER_BYTES: usize = 10_000;
#[cfg(feature = "files")]
pub const MAX_HEADER_BRACKETS: usize = 8;

/// The length of a line of delimited text, which is held whole.
#[cfg(feature = "files")]
pub const MAX_LINE_BYTES: usize = 64 << 20;

/// The length of a row that has line ends inside quotes. It is parsed again with each block that it runs into.
#[cfg(feature = "files")]
pub const MAX_QUOTED_BYTES: usize = 8 << 20;

/// How far streamed text may expand. gzip cannot reach it, but a few bytes of zstd can stand for gigabytes.
#[cfg(feature = "files")]
pub const MAX_COMPRESSION_RATIO: u64 = 2000;

/// What any file may unpack to, however small it is.
#[cfg(feature = "files")]
pub const MAX_UNCHECKED_BYTES: u64 = 64 << 20;

/// The size of an unpacked zip archive or workbook, and of a sheet as text. They are held in memory.
#[cfg(feature = "files")]
pub const MAX_ARCHIVE_BYTES: u64 = 2 << 30;

/// The files and folders within a folder of Parquet parts. This also ends a loop of links.
#[cfg(feature = "files")]
pub const MAX_FOLDER_ENTRIES: usize = 100_000;

/// A trace's analysis goes through all of its spans for each device.
pub const MAX_TRACED_DEVICES: usize = 1000;

/// Whether a shape has over [`MAX_ELEMENTS`]. An empty axis counts as 1, since the others still make strides.
pub fn is_too_large(shape: &[usize]) -> bool {
    shape.iter().fold(1u64, |count, &size| count.saturating_mul(size.max(1) as u64)) > MAX_ELEMENTS
}

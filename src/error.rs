//! Every way a call can fail. Each error names the node, buffer, term, line or column at fault.

use std::{
    any::Any,
    path::{Path, PathBuf},
};

use crate::{Message, Status, message::message};

/// The result of a fallible call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A graph is malformed.
    #[error("graph `{at}`: {problem}")]
    Graph {
        /// The path of the step at fault, such as `pirls/newton/search-begin`, or else the graph's name.
        at: String,
        /// What is wrong there.
        problem: String,
    },
    /// An array or an option does not suit the graph or fit that it was given to.
    #[error("`{name}` {problem}")]
    Input {
        /// The input, column or option.
        name: String,
        /// What is wrong with it.
        problem: Message,
    },
    /// A formula is malformed, or asks for something unsupported.
    #[error("in the formula, at character {position}: {problem}")]
    Formula {
        /// Counted from 1.
        position: usize,
        /// What is wrong there.
        problem: Message,
    },
    /// A file cannot be read, or does not hold what it should.
    #[error("{}: {problem}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// The cause, with its line where there is one.
        problem: Message,
    },
    /// One of many traits was not fitted, as was asked.
    #[error("`{name}` has {cases} cases, and so fewer than {wanted}")]
    TooFewCases {
        /// The trait.
        name: String,
        /// Its rows with the rarer outcome, its events or, if it is continuous, all of its rows.
        cases: usize,
        /// The least that was asked for.
        wanted: usize,
    },
    /// The GPU could not be used.
    #[error(transparent)]
    Gpu(#[from] GpuError),
    /// A computation broke down, and no ridge could mend it.
    #[error("numerical failure in `{node}`: {status}")]
    Numerical {
        /// The node or region.
        node: String,
        /// What it reported.
        status: Status,
    },
    /// The host has too little memory for a plan.
    #[error("out of memory: the plan needs {bytes} bytes")]
    Memory {
        /// The size of the plan's arena.
        bytes: usize,
    },
    /// Another process of the same job failed.
    #[error("rank {rank} failed: {cause}")]
    Rank {
        /// The first that did.
        rank: usize,
        /// Its error.
        cause: String,
    },
    /// An op or a job panicked, or a thread could not be started. An op is named, with its node.
    #[error("internal error: {0}")]
    Internal(String),
}

/// Why a GPU could not be used.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum GpuError {
    /// The driver's library is not installed.
    #[error("no CUDA driver was found (libcuda could not be loaded)")]
    NoDriver,
    /// The driver sees no device of that number.
    #[error("no CUDA device {ordinal} is visible: {cause}")]
    NoDevice {
        /// The device asked for.
        ordinal: usize,
        /// What the driver said.
        cause: String,
    },
    /// A CUDA library is not installed.
    #[error(
        "the CUDA library {0} could not be loaded; put the folder of one from CUDA 12 or later on LD_LIBRARY_PATH"
    )]
    NoLibrary(&'static str),
    /// An op runs on the CPU only.
    #[error("op `{op}` of node `{node}` has no GPU form")]
    NoGpuForm {
        /// The node's path.
        node: String,
        /// The op's name.
        op: String,
    },
    /// A node is pinned to the CPU, and the GPU is required.
    #[error("node `{node}` is pinned to the CPU")]
    Pinned {
        /// The node's path.
        node: String,
    },
    /// NVRTC does not suit the driver or the card.
    #[error("NVRTC {version} {problem}")]
    Compiler {
        /// Such as `13.0`.
        version: String,
        /// Why not, and what to install.
        problem: String,
    },
    /// A kernel's grid, block or shared memory is beyond CUDA's limits, as with over 65,535 fits.
    #[error("node `{node}` is too large for a GPU: {launch}")]
    TooLarge {
        /// The node's path.
        node: String,
        /// The launch that it asked for.
        launch: String,
    },
    /// NVRTC refused a kernel.
    #[error("kernel `{name}` did not compile: {log}")]
    Compile {
        /// The name of the source.
        name: String,
        /// The compiler's messages.
        log: String,
    },
    /// The device has too little memory.
    #[error("out of GPU memory: {needed} bytes are needed and {free} are free")]
    Memory {
        /// The size of the allocation that failed.
        needed: usize,
        /// What the device had left.
        free: usize,
    },
    /// A driver call failed, or a kernel faulted.
    #[error("the GPU failed while {doing}: {cause}")]
    Fault {
        /// The call or kernel.
        doing: String,
        /// What the driver said.
        cause: String,
    },
}

impl From<Error> for std::io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

impl Error {
    /// All that it says, with any remedies as data.
    pub fn message(&self) -> Message {
        let whole = self.to_string();
        match self {
            Self::Input { problem, .. } | Self::Formula { problem, .. } | Self::File { problem, .. } => {
                message![&whole[..whole.len() - problem.len()], problem.clone()]
            }
            _ => whole.into(),
        }
    }

    pub(crate) fn graph(at: impl Into<String>, problem: impl Into<String>) -> Self {
        Self::Graph { at: at.into(), problem: problem.into() }
    }

    pub(crate) fn file(path: &Path, problem: impl Into<Message>) -> Self {
        Self::File { path: path.into(), problem: problem.into() }
    }

    pub(crate) fn input(name: impl Into<String>, problem: impl Into<Message>) -> Self {
        Self::Input { name: name.into(), problem: problem.into() }
    }
}

impl From<std::io::Error> for Message {
    fn from(error: std::io::Error) -> Self {
        error.to_string().into()
    }
}

pub(crate) fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    owned.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

/// A hint to append to a message about an unknown name, or nothing if no known name is near it.
pub(crate) fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let distance = |other: &str| strsim::osa_distance(&name.to_lowercase(), &other.to_lowercase());
    // A distance costs the product of two lengths, and nobody types a name of hundreds of letters.
    let known = known.into_iter().filter(|other| name.len().max(other.len()) <= 256);
    let best = known.min_by_key(|other| distance(other));
    best.filter(|other| distance(other) <= name.len().div_ceil(3).min(name.len().saturating_sub(1)))
        .map_or_else(String::new, |other| format!("; did you mean `{other}`?"))
}

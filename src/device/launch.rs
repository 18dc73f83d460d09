//! Kernel launches as plain data, so that a plan for a GPU can be made and compiled without one.

use std::{
    hash::{Hash, Hasher},
    ptr,
};

use serde::{Deserialize, Serialize};

use super::Routine;

/// What an op may know of a GPU when it lays out its kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GpuSpec {
    /// The compute capability, such as 90 for 9.0.
    pub capability: u32,
    /// The number of multiprocessors.
    pub multiprocessors: usize,
    /// The most shared memory that one block can have, in bytes.
    pub shared_bytes: usize,
    /// Whether to use a [`Routine`] where an op has kernels of its own too, which are slower.
    #[serde(skip, default = "yes")]
    pub libraries: bool,
}

fn yes() -> bool {
    true
}

impl GpuSpec {
    /// A GPU with the shared memory that NVIDIA documents for its capability.
    pub const fn new(capability: u32, multiprocessors: usize) -> Self {
        let kibibytes = match capability {
            90 | 100 | 103 => 227,
            80 | 87 => 163,
            81.. => 99,
            _ => 64,
        };
        Self { capability, multiprocessors, shared_bytes: kibibytes << 10, libraries: true }
    }
}

/// CUDA C++ for NVRTC to compile. Equal sources are compiled once for each GPU.
#[derive(Clone, Debug, Eq)]
pub struct Source {
    pub(crate) name: &'static str,
    pub(crate) text: &'static str,
    pub(crate) headers: &'static [(&'static str, &'static str)],
    pub(crate) generated: Vec<(&'static str, String)>,
    pub(crate) defines: Vec<(&'static str, usize)>,
    pub(crate) snippets: Vec<(&'static str, String)>,
}

/// Equal texts nearly always have one address, which saves reading them for each launch.
impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        let Self { name, text, headers, generated, defines, snippets } = self;
        (name, defines, snippets, generated)
            == (&other.name, &other.defines, &other.snippets, &other.generated)
            && (ptr::eq(*text, other.text) || *text == other.text)
            && (ptr::eq(*headers, other.headers) || *headers == other.headers)
    }
}

/// The text is long, and hardly ever all that tells two sources apart.
impl Hash for Source {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.name, &self.defines, &self.snippets).hash(state);
    }
}

impl Source {
    /// `name` stands for the text in the compiler's messages.
    pub fn new(name: &'static str, text: &'static str) -> Self {
        Self { name, text, headers: &[], generated: Vec::new(), defines: Vec::new(), snippets: Vec::new() }
    }

    /// The name that it was given.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Gives the name and text of each file that it can `#include`.
    pub fn headers(self, headers: &'static [(&'static str, &'static str)]) -> Self {
        Self { headers, ..self }
    }

    /// Adds one more file that it can `#include`, whose text is made at run time.
    pub fn with_header(mut self, name: &'static str, text: String) -> Self {
        self.generated.push((name, text));
        self
    }

    /// The name and the text of each file that it can `#include`.
    pub(crate) fn all_headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.headers.iter().copied().chain(self.generated.iter().map(|(name, text)| (*name, text.as_str())))
    }

    /// Defines a macro.
    pub fn define(mut self, name: &'static str, value: usize) -> Self {
        self.defines.push((name, value));
        self
    }

    /// Defines a macro as one line of code.
    pub fn define_as(mut self, name: &'static str, code: String) -> Self {
        self.snippets.push((name, code));
        self
    }

    /// Checks that it compiles for a capability. This needs the NVRTC library, but no GPU.
    pub fn check(&self, capability: u32) -> crate::Result<()> {
        Ok(super::cuda::compile(self, super::cuda::Goal::absent(capability)).map(drop)?)
    }

    /// The constants that it has been given.
    pub fn defines(&self) -> &[(&'static str, usize)] {
        &self.defines
    }

    /// Starts a launch of one of its `extern "C"` kernels.
    pub fn launch(&self, entry: &'static str, grid: [usize; 3], threads: usize) -> Launch {
        Launch {
            code: Code::Source(self.clone()),
            entry,
            grid,
            threads,
            shared_bytes: 0,
            args: Vec::new(),
            table: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Code {
    Source(Source),
    Routine(Routine),
}

/// One launch of a kernel, or one call of a [`Routine`]. A launch with an empty grid is skipped.
#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    pub(crate) code: Code,
    pub(crate) entry: &'static str,
    pub(crate) grid: [usize; 3],
    pub(crate) threads: usize,
    pub(crate) shared_bytes: usize,
    pub(crate) args: Vec<Arg>,
    pub(crate) table: Vec<u32>,
}

impl Launch {
    pub(crate) fn source(&self) -> Option<&Source> {
        if let Code::Source(source) = &self.code { Some(source) } else { None }
    }

    pub(crate) fn routine(&self) -> Option<Routine> {
        if let Code::Routine(routine) = self.code { Some(routine) } else { None }
    }

    /// Appends arguments: port names, `usize`s, `f64`s or [`Arg`]s.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<Arg>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Appends an argument that points to these numbers, as `unsigned int`s. A kernel can so take a layout as data,
    /// where a macro would have it compiled again for each.
    ///
    /// # Panics
    /// If a number needs over 32 bits.
    pub fn table(mut self, numbers: impl IntoIterator<Item = usize>) -> Self {
        self.args.push(Arg::Table(self.table.len()));
        self.table.extend(
            numbers.into_iter().map(|number| u32::try_from(number).expect("a table's numbers fit 32 bits")),
        );
        self
    }

    /// Asks for dynamic shared memory.
    pub fn shared_bytes(self, shared_bytes: usize) -> Self {
        Self { shared_bytes, ..self }
    }
}

/// A kernel's argument. Each is eight bytes wide, and is fixed when planning.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Arg {
    /// A pointer to the buffer at a port, or null if there is none.
    Port(&'static str),
    /// A pointer this many `f64`s into the node's workspace.
    Workspace(usize),
    /// A pointer this many numbers into the launch's [tables](Launch::table).
    Table(usize),
    /// A `long long`.
    Int(i64),
    /// A `double`.
    Float(f64),
}

impl From<&'static str> for Arg {
    fn from(port: &'static str) -> Self {
        Self::Port(port)
    }
}

impl From<usize> for Arg {
    fn from(value: usize) -> Self {
        Self::Int(value as i64)
    }
}

impl From<f64> for Arg {
    fn from(value: f64) -> Self {
        Self::Float(value)
    }
}

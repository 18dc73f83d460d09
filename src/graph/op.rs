//! The trait that every op implements, built in or not.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{CpuCall, Dim, Shapes, types::Type};
use crate::{
    Error, Result,
    device::{Cost, GpuSpec, Launch, Precision},
    error::panic_message,
};

/// An operation, with a CPU form and perhaps a CUDA form.
///
/// An op with a port `active` of type `u8[fits]?` is handed the mask of the region around it. It must
/// then leave what it writes untouched for each fit whose element is zero.
pub trait Op: Send + Sync + 'static {
    /// The op's ports.
    fn signature(&self) -> Signature;

    /// The work in one run. By default, that is to touch each buffer once.
    fn cost(&self, shapes: &Shapes) -> Cost {
        Cost { bytes: shapes.total_bytes() as f64, ..Cost::default() }
    }

    /// The `f64`s of scratch that [`cpu`](Self::cpu) needs.
    fn cpu_workspace(&self, _shapes: &Shapes) -> usize {
        0
    }

    /// Runs on the engine's thread pool, so rayon calls inside it use the engine's threads.
    fn cpu(&self, call: CpuCall<'_>);

    /// The kernels that run the op on a GPU, if there are any.
    fn cuda(&self, _shapes: &Shapes, _gpu: &GpuSpec) -> Option<Kernels> {
        None
    }

    /// For reports: [`Precision::Mixed`] if it makes any sum in less than float64, on this GPU or else on the CPU.
    fn precision(&self, _shapes: &Shapes, _gpu: Option<&GpuSpec>) -> Precision {
        Precision::Double
    }
}

/// Calls an op's own code, and turns a panic there into an error that names the op and its node.
pub(crate) fn guarded<T>(op: &str, node: &str, call: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call)).map_err(|panic| {
        Error::Internal(format!("op `{op}` of node `{node}` panicked: {}", panic_message(&*panic)))
    })
}

/// An op's CUDA form for given shapes.
#[derive(Clone, Debug, Default)]
pub struct Kernels {
    pub(crate) launches: Vec<Launch>,
    pub(crate) workspace: usize,
}

impl Kernels {
    /// Launches to run in order, and the `f64`s of scratch that they share.
    pub fn new(launches: impl Into<Vec<Launch>>, workspace: usize) -> Self {
        Self { launches: launches.into(), workspace }
    }

    /// Adds a launch after the others.
    pub fn then(mut self, launch: Launch) -> Self {
        self.launches.push(launch);
        self
    }
}

impl From<Launch> for Kernels {
    fn from(launch: Launch) -> Self {
        Self::new([launch], 0)
    }
}

/// How the results of an op on separate runs of rows make its result on all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Combine {
    /// Each row has its own elements.
    PerRow,
    /// The results add.
    Sum,
    /// The largest result counts.
    Max,
    /// The smallest result counts.
    Min,
    /// The first status that is not fine counts.
    FirstFailure,
    /// The results add within the groups that the named port assigns.
    SumByGroup(&'static str),
    /// Every run of rows gives the same result.
    Same,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Access {
    Read,
    Write,
    Update,
}

impl Access {
    /// The key that binds such a port.
    pub(super) fn key(self) -> &'static str {
        match self {
            Self::Read => "reads",
            Self::Write => "writes",
            Self::Update => "updates",
        }
    }
}

/// What becomes of a port when the rows are split.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum InParts {
    Combines(Combine),
    ReadOnce,
    Starts,
}

#[derive(Clone, Debug)]
pub(super) struct Port {
    pub name: &'static str,
    pub of: String,
    pub access: Access,
    pub in_parts: Option<InParts>,
}

#[derive(Clone, Debug)]
pub(super) struct Rule {
    pub port: &'static str,
    pub verdict: &'static str,
    pub rule: String,
    pub by_row: bool,
}

/// An op's ports, each with a type such as `f64[fits, p]`.
///
/// The symbols are the op's own. A final `?` makes a port optional. `any` stands for one element
/// type and `[..]` for one shape, the same in each port that uses them. `number` is any
/// numeric type, for that port alone. A sum of several symbols comes after
/// the ports that settle them. `[fits?, n]` also takes an `[n]` that all fits share.
#[derive(Clone, Debug, Default)]
pub struct Signature {
    pub(super) ports: Vec<Port>,
    pub(super) checks: Vec<Rule>,
    /// The port whose buffer decides whether there is a mask.
    pub(super) masked: Option<&'static str>,
}

impl Signature {
    /// A signature with no ports.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a port that is only read.
    pub fn reads(self, port: &'static str, of: &str) -> Self {
        self.port(port, of, Access::Read, None)
    }

    /// Adds a port that is only written.
    pub fn writes(self, port: &'static str, of: &str) -> Self {
        self.port(port, of, Access::Write, None)
    }

    /// Adds a port that is read and then written.
    pub fn updates(self, port: &'static str, of: &str) -> Self {
        self.port(port, of, Access::Update, None)
    }

    /// Adds a port that is written from the rows, which are the dimension `n`.
    pub fn combines(self, port: &'static str, of: &str, rule: Combine) -> Self {
        self.port(port, of, Access::Write, Some(InParts::Combines(rule)))
    }

    /// Adds a port that is read and then written, each row on its own.
    pub fn updates_rows(self, port: &'static str, of: &str) -> Self {
        self.port(port, of, Access::Update, Some(InParts::Combines(Combine::PerRow)))
    }

    /// Adds an optional port for a term that is added to a sum over the rows. If those are split, only the
    /// first run of them is given it.
    pub fn reads_once(self, port: &'static str, of: &str) -> Self {
        self.port(port, of, Access::Read, Some(InParts::ReadOnce))
    }

    /// Adds a port such as `i64[g + 1]`, with the first row of each group and then the number of rows. If
    /// those are split, each run of them is given only the groups around it.
    pub fn reads_starts(self, port: &'static str, of: &str) -> Self {
        self.port(port, of, Access::Read, Some(InParts::Starts))
    }

    /// Declares a rule for the elements of `port`, which only a run can check. Breaking it ends the run
    /// with an error that names the buffer and the element, and says that each "must be" `rule`.
    ///
    /// The CPU form reports to `verdict` through [`CpuCall::refuse`]. To a kernel, `verdict` is a port with
    /// one `unsigned long long`, to `atomicMin` the element's index into. Either must then go on safely.
    pub fn checks(mut self, port: &'static str, verdict: &'static str, rule: &str) -> Self {
        self.checks.push(Rule { port, verdict, rule: rule.into(), by_row: false });
        self
    }

    /// Like [`checks`](Self::checks), for a port of `[fits, n]` or `[fits, k, n]` whose op reports `row * fits + fit`. The error then
    /// names the right row and fit however the rows are split.
    pub fn checks_rows(mut self, port: &'static str, verdict: &'static str, rule: &str) -> Self {
        self.checks.push(Rule { port, verdict, rule: rule.into(), by_row: true });
        self
    }

    /// Adds the port `active`, for an op that takes any shape and so cannot name the fits in the type of `port`.
    ///
    /// The op is masked if that port's buffer has the mask's dimension, and [`Shapes::mask`] then says how. It is not if
    /// it reads the mask and writes a `u8`, since that is how an inner flag is made from an outer one.
    pub fn masks(mut self, port: &'static str) -> Self {
        self.masked = Some(port);
        self.reads("active", "u8[fits]?")
    }

    /// A name that two of its ports or verdicts have.
    pub(super) fn repeated_name(&self) -> Option<&'static str> {
        let names =
            self.ports.iter().map(|port| port.name).chain(self.checks.iter().map(|check| check.verdict));
        names
            .clone()
            .enumerate()
            .find(|&(i, name)| names.clone().take(i).any(|other| other == name))
            .map(|(_, name)| name)
    }

    /// How many dimensions follow `fits` in the type of a port, if it has that one.
    pub(crate) fn dims_after_fits(&self, name: &str) -> Option<usize> {
        let of: Type = self.ports.iter().find(|port| port.name == name)?.of.parse().ok()?;
        of.dims
            .filter(|_| !of.shared)?
            .iter()
            .rev()
            .position(|dim| matches!(dim, Dim::Symbol(symbol) if symbol == "fits"))
    }

    pub(crate) fn takes_design(&self, name: &str) -> bool {
        self.ports.iter().any(|port| port.name == name && port.of.trim_start().starts_with("design"))
    }

    pub(crate) fn in_parts(&self, name: &str) -> Option<InParts> {
        self.ports.iter().find(|port| port.name == name)?.in_parts
    }

    pub(crate) fn has_port(&self, name: &str) -> bool {
        self.ports.iter().any(|port| port.name == name)
            || self.checks.iter().any(|check| check.verdict == name)
    }

    fn port(mut self, name: &'static str, of: &str, access: Access, in_parts: Option<InParts>) -> Self {
        self.ports.push(Port { name, of: of.into(), access, in_parts });
        self
    }
}

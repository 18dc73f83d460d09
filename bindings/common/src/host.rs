//! The language that called, and how to wait without leaving it deaf.

use std::{
    pin::pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    thread::{self, Thread},
    time::{Duration, Instant},
};

use fitgraph::{Error, Remedy, Setting};

/// How often a host hears of progress, and may interrupt.
const TICK: Duration = Duration::from_millis(50);

/// Its methods are called only on the thread that made the request.
pub trait Host {
    /// The headings of the data frame that it lends, if there is one.
    fn headings(&mut self) -> Result<Vec<String>>;

    /// The number of its rows.
    fn rows(&mut self) -> Result<usize>;

    /// One of its columns.
    fn column(&mut self, name: &str) -> Result<Column>;

    /// Reports how many traits are done, of how many. An error cancels the work.
    fn tick(&mut self, traits: [usize; 2]) -> Result<()>;

    /// A remedy, as one would type it in this language.
    fn word(&self, remedy: &Remedy) -> String;
}

pub enum Column {
    /// NaN is a missing value.
    Numbers(Vec<f64>),
    /// Each code is a place among the levels, and a negative one is a missing value. Only a factor's levels keep their order.
    Labels { levels: Vec<String>, codes: Vec<i32>, is_factor: bool },
}

pub enum Failure {
    Library(Error),
    /// An option that is unknown, or of the wrong type.
    Option(String),
    Forked,
    /// The host was interrupted, or has an error of its own to raise.
    Host,
}

pub type Result<T, E = Failure> = std::result::Result<T, E>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Library(error)
    }
}

impl Failure {
    /// The kind, which each package has a class for, and the message.
    pub fn described(&self, word: impl Fn(&Remedy) -> String) -> (&'static str, String) {
        match self {
            Self::Library(error) => {
                let kind = match error {
                    Error::Formula { .. } => "formula",
                    Error::File { .. } => "file",
                    Error::Graph { .. } => "graph",
                    Error::Input { .. } | Error::TooFewCases { .. } => "input",
                    Error::Gpu(_) => "gpu",
                    Error::Numerical { .. } => "numerical",
                    Error::Memory { .. } => "memory",
                    _ => "internal",
                };
                (kind, error.message().worded(word))
            }
            Self::Option(problem) => ("option", problem.clone()),
            Self::Forked => {
                let problem = "this process is a fork of one that had used fitgraph, whose threads and GPU no fork inherits";
                ("fork", problem.into())
            }
            Self::Host => ("interrupt", "the work was cancelled".into()),
        }
    }
}

/// The option that holds a setting, which is the command's flag with underscores.
pub fn option_name(setting: &Setting) -> String {
    fitgraph::cli::flag(setting).replace('-', "_")
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Runs some work to its end, or drops it when the host is interrupted.
pub fn wait<T>(host: &mut dyn Host, work: impl Future<Output = fitgraph::Result<T>>) -> Result<T> {
    serving(host, work, |_| Ok([0, 0]))
}

/// The same, calling `serve` whenever this thread is woken. That gives the progress.
pub(crate) fn serving<T>(
    host: &mut dyn Host,
    work: impl Future<Output = fitgraph::Result<T>>,
    mut serve: impl FnMut(&mut dyn Host) -> Result<[usize; 2]>,
) -> Result<T> {
    crate::check_process()?;
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let (mut work, mut ticked) = (pin!(work), Instant::now());
    loop {
        if let Poll::Ready(result) = work.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Ok(result?);
        }
        let progress = serve(host)?;
        if ticked.elapsed() >= TICK {
            host.tick(progress)?;
            ticked = Instant::now();
        }
        thread::park_timeout(TICK);
    }
}

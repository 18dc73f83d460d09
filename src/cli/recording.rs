//! `--trace`: records any command that computes, and writes the trace however the command ends.

use std::{
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
    pin::pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use fitgraph::{
    block_on,
    trace::{Format, Recorder},
};
use futures_util::future::{Either, select};
use signal_hook::{
    consts::{SIGINT, SIGTERM},
    flag, low_level,
};
use tokio::sync::oneshot;

use super::{BAD_INPUT, Failure, NO_GPU, NUMERICAL, OTHER, args::Compute, ranks, tell};

/// How long an interrupted command waits for its runs to stop, and for its devices to be measured.
const GRACE: Duration = Duration::from_millis(400);

static ARGUMENTS: OnceLock<Vec<String>> = OnceLock::new();

#[derive(clap::Args, Clone)]
pub struct Recording {
    /// Write a timeline of where the time went: a page to open, or Chrome's format for Perfetto.
    #[arg(long, value_name = "OUT.html|OUT.json")]
    trace: Option<PathBuf>,

    /// The most events that the trace keeps [default: 250000].
    #[arg(long, value_name = "N", requires = "trace")]
    trace_limit: Option<u32>,

    #[arg(skip)]
    recorder: Arc<OnceLock<Recorder>>,
}

impl Recording {
    /// The recorder that all of the command's engines share.
    pub fn recorder(&self) -> Recorder {
        let start = || match (&self.trace, self.trace_limit) {
            (None, _) => Recorder::default(),
            (Some(_), None) => Recorder::new(),
            (Some(_), Some(limit)) => Recorder::with_limit(limit as usize),
        };
        self.recorder.get_or_init(start).clone()
    }
}

/// Runs a command whose engines come from `compute`.
pub fn traced(compute: &Compute, command: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    let Some(path) = &compute.recording.trace else { return block_on(command) };
    let path = &ranks::path_for_rank(path);
    check_output(path)?;
    // An engine of its own, since the command's may be busy with work that was cancelled.
    let engine = compute.settings().devices([compute.local_devices()[0]]).build()?;
    let ending = block_on(unless(interruption()?, command)).map_err(|signal| signal.unwrap_or(SIGINT));

    let finished = match ending {
        Ok(_) => Ok(block_on(engine.trace())),
        Err(_) => block_on(unless(after(GRACE)?, engine.trace())),
    };
    let mut trace = finished.unwrap_or_else(|_| engine.recorder().trace());
    trace.header.title = command_line();
    // Other messages may quote the data.
    trace.header.failure = match &ending {
        Ok(Ok(())) => None,
        Ok(Err(Failure(NO_GPU | NUMERICAL, message))) => Some(message.clone()),
        Ok(Err(Failure(BAD_INPUT, _))) => Some("its input was refused".into()),
        Ok(Err(_)) => Some("it ended in an error".into()),
        Err(_) => Some("it was interrupted".into()),
    };
    if let dropped @ 1.. = trace.header.dropped {
        tell(&format!("warning: the trace dropped its last {dropped} events; --trace-limit keeps more"));
    }
    let written = trace.write(path).map_err(|error| Failure(OTHER, error.to_string()));
    if let (Err(Failure(_, message)), Some(_)) = (&written, &trace.header.failure) {
        tell(&format!("error: {message}"));
    }
    // Ending by the signal itself tells a shell's loop to stop too.
    ending.unwrap_or_else(|signal| Ok(low_level::emulate_default_handler(signal)?)).and(written)
}

/// The result of some work, which is dropped if the event comes first.
async fn unless<T, E>(event: impl Future<Output = E>, work: impl Future<Output = T>) -> Result<T, E> {
    match select(pin!(event), pin!(work)).await {
        Either::Left((event, _)) => Err(event),
        Either::Right((result, _)) => Ok(result),
    }
}

fn after(delay: Duration) -> io::Result<oneshot::Receiver<()>> {
    let (sender, receiver) = oneshot::channel();
    thread::Builder::new().spawn(move || {
        thread::sleep(delay);
        sender.send(()).ok();
    })?;
    Ok(receiver)
}

/// The first Ctrl-C or SIGTERM. A second ends the process at once.
fn interruption() -> io::Result<oneshot::Receiver<i32>> {
    let caught = Arc::<AtomicUsize>::default();
    let again = Arc::default();
    let (sender, receiver) = oneshot::channel();
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_default(signal, Arc::clone(&again))?;
        flag::register(signal, Arc::clone(&again))?;
        flag::register_usize(signal, caught.clone(), signal as usize)?;
    }
    // A handler may only set flags, so a thread watches them.
    thread::Builder::new().spawn(move || {
        while caught.load(Relaxed) == 0 {
            thread::sleep(Duration::from_millis(20));
        }
        sender.send(caught.load(Relaxed) as i32).ok();
    })?;
    Ok(receiver)
}

/// Refuses a bad path before the work is paid for, and changes nothing.
fn check_output(path: &Path) -> Result<(), Failure> {
    Format::of(path)?;
    let refused = |problem: &str| Err(Failure(BAD_INPUT, format!("--trace {}: {problem}", path.display())));
    let real = |path: &Path| fs::canonicalize(path).or_else(|_| std::path::absolute(path)).ok();
    let named = |arg: &String| {
        real(Path::new(arg.split_once('=').filter(|_| arg.starts_with("--")).map_or(&**arg, |pair| pair.1)))
    };
    if arguments().filter(|arg| named(arg) == real(path)).count() > usize::from(ranks::is_first()) {
        return refused("the command uses that file for something else too");
    } else if path.is_dir() {
        return refused("is a folder");
    }
    let probe = tempfile::tempfile_in(std::path::absolute(path)?.with_file_name(""));
    probe.map(drop).or_else(|error| refused(&format!("its folder cannot be written to: {}", error.kind())))
}

/// Keeps the command's arguments, which are not the process's own under an interpreter.
pub fn note(arguments: &[OsString]) {
    ARGUMENTS
        .get_or_init(|| arguments.iter().skip(1).map(|arg| arg.to_string_lossy().into_owned()).collect());
}

fn arguments() -> impl Iterator<Item = String> {
    ARGUMENTS.get().into_iter().flatten().cloned()
}

fn command_line() -> String {
    let is_plain = |arg: &str| arg.chars().all(|c| c.is_alphanumeric() || "-_./=,:".contains(c));
    let quoted = arguments().map(|arg| if is_plain(&arg) { arg } else { format!("'{arg}'") });
    quoted.fold("fitgraph".into(), |line, arg| format!("{line} {arg}"))
}

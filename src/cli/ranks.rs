//! `--mpi`: one fit by all the processes that `mpirun` or `srun` starts, of which the first speaks for all.

use std::{
    env, fmt, fs,
    num::NonZero,
    panic::{AssertUnwindSafe, catch_unwind},
    path::{Path, PathBuf},
    sync::OnceLock,
    thread,
};

use fitgraph::{Error, GpuMode, Report, Result, device::gpu_count, ranks::Ranks};
use serde::{Deserialize, Serialize};

use super::{BAD_INPUT, ELSEWHERE, Failure, OTHER, conclude};

/// Where Open MPI, MPICH and `srun` put the number of processes that they started.
const COUNTS: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];

#[derive(clap::Args, Clone)]
pub struct Launch {
    /// For `fit`: share the rows among the processes that mpirun or srun started.
    #[arg(long, conflicts_with_all = ["no_mpi", "shares"])]
    mpi: bool,

    /// Work alone, even if mpirun or srun started this process among others [env: FITGRAPH_NO_MPI=1].
    #[arg(long)]
    no_mpi: bool,
}

/// What a command does if it is started several times at once.
#[derive(PartialEq)]
pub enum Work {
    Shared,
    Repeated,
    /// Each process describes the machine that it is on.
    Local,
}

struct Job {
    ranks: Ranks,
    hosts: Vec<Host>,
}

/// A rank's machine, and the cores that it may use there.
#[derive(PartialEq, Serialize, Deserialize)]
struct Host {
    name: String,
    cores: String,
}

/// A process is in one MPI job for its whole life.
static JOB: OnceLock<Job> = OnceLock::new();

/// The processes that were started with this one.
///
/// `srun --pty` gives one task a terminal, whose shell has the whole step's count. A step that is started from that shell
/// inherits its variables, but has no terminal.
fn launched(variable: impl Fn(&str) -> Option<String>, has_terminal: impl Fn() -> bool) -> usize {
    let is_shell = variable("SLURM_PTY_PORT").is_some() && has_terminal();
    COUNTS[..if is_shell { 1 } else { COUNTS.len() }]
        .iter()
        .find_map(|name| variable(name)?.parse().ok())
        .unwrap_or(1)
}

impl Launch {
    /// Runs a command, and returns its exit code.
    pub fn run(&self, work: Work, command: impl FnOnce() -> Result<(), Failure>) -> u8 {
        let count = launched(|name| env::var(name).ok(), || fs::File::open("/dev/tty").is_ok());
        let is_alone =
            self.no_mpi || env::var("FITGRAPH_NO_MPI").is_ok_and(|value| !["", "0"].contains(&&*value));
        let refused = |problem: &str| conclude(Err(Failure(BAD_INPUT, problem.into())));
        if self.mpi && work == Work::Shared {
            with_mpi(count, command).unwrap_or_else(|failure| conclude(Err(failure)))
        } else if self.mpi {
            refused("--mpi is only for `fitgraph fit`: run this command as one process")
        } else if count > 1 && !is_alone && work != Work::Local {
            let advice = match work {
                Work::Shared if cfg!(feature = "mpi") => "pass --mpi to share one fit",
                Work::Shared => "build with `--features mpi` and pass --mpi to share one fit",
                _ => "only `fitgraph fit` can be shared, so start one",
            };
            refused(&format!(
                "this is one of {count} processes, which would each do the whole work: {advice}, or pass --no-mpi \
                 if each has work of its own"
            ))
        } else {
            conclude(command())
        }
    }
}

#[cfg(feature = "mpi")]
fn with_mpi(launched: usize, command: impl FnOnce() -> Result<(), Failure>) -> Result<u8, Failure> {
    let mpi = fitgraph::ranks::Mpi::start()?;
    run_as_rank(launched, || mpi.ranks(), mpi.host(), command)
}

#[cfg(not(feature = "mpi"))]
fn with_mpi(_: usize, _: impl FnOnce() -> Result<(), Failure>) -> Result<u8, Failure> {
    Err(Failure(
        BAD_INPUT,
        "--mpi needs a fitgraph that was built with `--features mpi`, and this one was not".into(),
    ))
}

/// Rank 0 gives the cause of any failure while MPI is still up, since a launcher kills all once one has exited.
#[cfg_attr(not(feature = "mpi"), expect(dead_code))]
fn run_as_rank(
    launched: usize,
    connect: impl Fn() -> Ranks,
    host: String,
    command: impl FnOnce() -> Result<(), Failure>,
) -> Result<u8, Failure> {
    let ranks = connect();
    if ranks.count() == 1 && launched > 1 {
        let problem = format!(
            "{launched} processes were started, but MPI joined none to this one: use the launcher of the MPI that \
             fitgraph was built with, or name its interface, as in `srun --mpi=pmix`"
        );
        return Err(Failure(BAD_INPUT, problem));
    }
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let cores = status.lines().find(|line| line.starts_with("Cpus_allowed:")).unwrap_or_default();
    let hosts = ranks.gather("the machines", Host { name: host, cores: cores.into() })?;
    let Job { ranks, hosts } = JOB.get_or_init(|| Job { ranks, hosts });

    let panicked = |_| Err(Failure(OTHER, "internal error: it panicked".into()));
    let result = catch_unwind(AssertUnwindSafe(command)).unwrap_or_else(panicked);
    let ended = ranks.finish(result.as_ref().map_err(|error| Error::Internal(error.1.clone()))).map(drop);
    let failure =
        result.and(ended.map_err(Failure::from)).err().map(|Failure(code, message)| (code, message));

    // A failure ends the meetings, so its cause and its code go round by a new connection.
    let outcomes = connect().gather("the outcome", failure)?;
    let is_unanimous = outcomes.iter().all(|outcome| *outcome == outcomes[0]);
    let failures = outcomes.into_iter().enumerate().filter_map(|(rank, failure)| Some((rank, failure?)));
    let failure = match failures.min_by_key(|(_, (code, _))| *code == ELSEWHERE) {
        None => return Ok(0),
        Some((_, (code, message))) if is_unanimous || code == ELSEWHERE => Failure(code, message),
        Some((rank, (code, message))) => {
            Failure(code, format!("rank {rank} on {} failed: {message}", hosts[rank].name))
        }
    };
    let code = is_first().then(|| conclude(Err(failure)));
    Ok(connect().gather("the exit code", code)?[0].unwrap_or(OTHER))
}

pub fn all() -> Ranks {
    JOB.get().map(|job| job.ranks.clone()).unwrap_or_default()
}

/// Whether this process prints and writes the results.
pub fn is_first() -> bool {
    all().rank() == 0
}

/// This rank's place among those on its machine, and their number.
fn on_machine() -> [usize; 2] {
    JOB.get().map_or([0, 1], |Job { ranks, hosts }| {
        [ranks.rank(), ranks.count()]
            .map(|end| hosts[..end].iter().filter(|host| host.name == hosts[ranks.rank()].name).count())
    })
}

/// This rank's part of the cores, if other ranks may use the same ones, or else 0 for all of them.
pub fn threads() -> usize {
    JOB.get().map_or(0, |Job { ranks, hosts }| {
        let sharing = hosts.iter().filter(|host| **host == hosts[ranks.rank()]).count();
        (thread::available_parallelism().map_or(1, NonZero::get) / sharing).max(1)
    })
}

/// This rank's part of the `listed` devices, or else one of those that it can see.
pub fn devices(listed: &[usize], mode: GpuMode) -> Vec<usize> {
    match on_machine() {
        place if !listed.is_empty() => round_robin(listed, place),
        [place, _] if place > 0 && mode != GpuMode::Off => vec![place % gpu_count().max(1)],
        _ => vec![0],
    }
}

/// Ranks take devices in turn, and go round again if there are too few.
fn round_robin(devices: &[usize], [place, ranks]: [usize; 2]) -> Vec<usize> {
    devices.iter().skip(place % devices.len()).step_by(ranks).copied().collect()
}

/// `path` for rank 0, and such as `OUT.rank1.html` for the others.
pub fn path_for_rank(path: &Path) -> PathBuf {
    match all().rank() {
        0 => path.into(),
        rank => path.with_extension(format!("rank{rank}.{}", path.extension().unwrap_or_default().display())),
    }
}

/// What each rank did. There is nothing to tell without `--mpi`.
#[derive(Serialize)]
pub struct Accounts(Option<Vec<Account>>);

#[derive(Serialize, Deserialize)]
struct Account {
    host: String,
    rows: usize,
    devices: Vec<String>,
    reason: String,
}

impl Accounts {
    pub fn gather(rows: usize, report: &Report) -> Result<Self> {
        let gather = |Job { ranks, hosts }: &Job| {
            let host = hosts[ranks.rank()].name.clone();
            let devices = report.devices.clone();
            ranks.gather("the reports", Account { host, rows, devices, reason: report.reason.clone() })
        };
        JOB.get().map(gather).transpose().map(Self)
    }
}

/// Lines to follow a summary.
impl fmt::Display for Accounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().flatten().enumerate().try_for_each(|(rank, Account { host, rows, devices, .. })| {
            write!(f, "\nRank {rank} on {host}: {rows} rows on {}", devices.join(" and "))
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_shell_under_srun_is_alone_and_what_it_launches_is_not() {
        let count = |names: &[&str], has_terminal| {
            super::launched(|name| names.contains(&name).then(|| "8".into()), || has_terminal)
        };
        let shell = ["SLURM_STEP_NUM_TASKS", "PMI_SIZE", "SLURM_PTY_PORT", "OMPI_COMM_WORLD_SIZE"];
        assert_eq!(
            [
                count(&shell[..3], true),
                count(&shell[..3], false),
                count(&shell, true),
                count(&shell[..1], true)
            ],
            [1, 8, 8, 8]
        );
    }

    #[test]
    fn devices_are_dealt_in_turn() {
        let assigned = |devices: &[usize], ranks| {
            Vec::from_iter((0..ranks).map(|place| super::round_robin(devices, [place, ranks])))
        };
        assert_eq!(assigned(&[4, 5, 6], 1), [[4, 5, 6]]);
        assert_eq!(assigned(&[4, 5, 6, 7], 2), [[4, 6], [5, 7]]);
        assert_eq!(assigned(&[4, 5], 3), [[4], [5], [4]]);
    }
}

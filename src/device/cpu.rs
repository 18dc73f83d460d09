//! The threads that run CPU nodes, and other host work too long for an async task.

use std::{
    cell::Cell,
    fs::File,
    io::{BufRead, BufReader},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::OnceLock,
};

use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio::sync::oneshot;

use super::{panicked, receive};
use crate::{Error, Result, linalg::simd, util::limits::MAX_NESTED_WAITS};

thread_local! {
    /// How many jobs are waiting for any job that this thread asks for: 0 unless it is an engine's worker.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

pub(crate) struct Cpu {
    pool: ThreadPool,
    /// A worker that asks for a job blocks until that ends, and every worker may be doing so. So such jobs go to a
    /// pool for their depth, which starts when it is first needed.
    nested: [OnceLock<ThreadPool>; MAX_NESTED_WAITS],
}

fn start_pool(threads: usize, depth: usize) -> Result<ThreadPool> {
    let name = move |i| if depth == 0 { format!("fitgraph-{i}") } else { format!("fitgraph-{i}.{depth}") };
    let pool = ThreadPoolBuilder::new().num_threads(threads).thread_name(name);
    pool.start_handler(move |_| DEPTH.set(depth + 1))
        .build()
        .map_err(|error| Error::Internal(error.to_string()))
}

impl Cpu {
    pub fn new(threads: usize) -> Result<Self> {
        Ok(Self { pool: start_pool(threads, 0)?, nested: Default::default() })
    }

    pub fn threads(&self) -> usize {
        self.pool.current_num_threads()
    }

    pub fn name(&self) -> String {
        format!("cpu ({} thread{})", self.threads(), if self.threads() == 1 { "" } else { "s" })
    }

    /// The processor's model, which tells apart machines that share a cache folder.
    pub fn model() -> Option<String> {
        let info = BufReader::new(File::open("/proc/cpuinfo").ok()?);
        info.lines().map_while(|line| line.ok()).find(|line| line.starts_with("model name"))
    }

    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let span = tracing::Span::current();
        self.pool_for_this_thread()?.spawn(move || {
            simd::leave_vectors();
            let result = catch_unwind(AssertUnwindSafe(|| span.in_scope(job)));
            // The caller may have dropped its future.
            reply.send(result.unwrap_or_else(panicked)).ok();
        });
        receive(answer).await
    }

    fn pool_for_this_thread(&self) -> Result<&ThreadPool> {
        let depth @ 1.. = DEPTH.get() else { return Ok(&self.pool) };
        let too_deep = || {
            let problem =
                format!("is nested in over {MAX_NESTED_WAITS} ops or jobs that each wait for the next");
            Error::input("block_on", problem)
        };
        let slot = self.nested.get(depth - 1).ok_or_else(too_deep)?;
        match slot.get() {
            Some(pool) => Ok(pool),
            None => start_pool(self.threads(), depth).map(|pool| slot.get_or_init(|| pool)),
        }
    }
}

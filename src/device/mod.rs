//! A CPU or a GPU: its memory, threads and rates, and the kernels that a GPU is given to launch.

mod cache;
pub(crate) mod cuda;
mod launch;
mod precision;
mod rates;
mod routine;
pub(crate) mod simd;

use std::{
    any::Any,
    fs::File,
    io::{BufRead, BufReader},
    panic::{AssertUnwindSafe, catch_unwind},
};

pub(crate) use cache::Cache;
pub use launch::{Arg, GpuSpec, Launch, Source};
pub use precision::Precision;
pub use rates::{Cost, Rates};
pub use routine::{Operand, Routine};
use tokio::sync::oneshot;

use crate::{Error, Result};

/// The number of CUDA devices that are visible, which is 0 with no driver. It loads the driver.
pub fn gpu_count() -> usize {
    cuda::device_count(0).unwrap_or(0)
}

/// The threads that run CPU nodes, and other host work too long for an async task.
pub(crate) struct Cpu(rayon::ThreadPool);

impl Cpu {
    pub fn new(threads: usize) -> Result<Self> {
        let pool =
            rayon::ThreadPoolBuilder::new().num_threads(threads).thread_name(|i| format!("fitgraph-{i}"));
        pool.build().map(Self).map_err(|error| Error::Internal(error.to_string()))
    }

    pub fn threads(&self) -> usize {
        self.0.current_num_threads()
    }

    pub fn name(&self) -> String {
        format!("cpu ({} thread{})", self.threads(), if self.threads() == 1 { "" } else { "s" })
    }

    /// Machines can share a cache folder, and this tells them apart.
    pub fn model() -> Option<String> {
        let info = BufReader::new(File::open("/proc/cpuinfo").ok()?);
        info.lines().map_while(|line| line.ok()).find(|line| line.starts_with("model name"))
    }

    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let ((reply, answer), span) = (oneshot::channel(), tracing::Span::current());
        self.0.spawn(move || {
            simd::leave_vectors();
            let result = catch_unwind(AssertUnwindSafe(|| span.in_scope(job)));
            // The caller may have dropped its future.
            reply.send(result.unwrap_or_else(panicked)).ok();
        });
        receive(answer).await
    }
}

/// A panic in a job becomes an error, so that no future is left hanging.
fn panicked<T>(panic: Box<dyn Any + Send>) -> Result<T> {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    Err(Error::Internal(format!("a job panicked: {}", text.unwrap_or("no message"))))
}

async fn receive<T>(answer: oneshot::Receiver<Result<T>>) -> Result<T> {
    answer.await.unwrap_or_else(|_| Err(Error::Internal("a worker thread stopped".into())))
}

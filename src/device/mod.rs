//! A CPU or a GPU: its memory, threads and rates, and the kernels that a GPU is given to launch.

pub(crate) mod cuda;
mod launch;
mod rates;

pub use launch::{Arg, GpuSpec, Launch, Source};
pub use rates::Cost;
pub(crate) use rates::Rates;

use std::panic::{AssertUnwindSafe, catch_unwind};

use tokio::sync::oneshot;

use crate::{Error, Result};

/// Tells a running job whether anyone still awaits it.
pub(crate) type Abandoned<'a> = &'a dyn Fn() -> bool;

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

    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(Abandoned) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let span = tracing::Span::current();
        self.0.spawn(move || span.in_scope(|| respond(reply, job)));
        receive(answer).await
    }
}

/// Runs a job and sends its result. A panic becomes an error, so that no future is left hanging.
fn respond<T>(reply: oneshot::Sender<Result<T>>, job: impl FnOnce(Abandoned) -> Result<T>) {
    let result = catch_unwind(AssertUnwindSafe(|| job(&|| reply.is_closed()))).unwrap_or_else(|panic| {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::Internal(format!("a job panicked: {}", text.unwrap_or("no message"))))
    });
    // The caller may have dropped its future.
    reply.send(result).ok();
}

async fn receive<T>(answer: oneshot::Receiver<Result<T>>) -> Result<T> {
    answer.await.unwrap_or_else(|_| Err(Error::Internal("a worker thread stopped".into())))
}

//! A GPU and the one thread that owns it. All of the crate's `unsafe` is in `driver` and `nvrtc`.

mod driver;
mod nvrtc;

use std::{
    future::poll_fn,
    hint, iter,
    pin::pin,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use crossbeam_channel::{Receiver, Sender};
pub(crate) use driver::{Context, Function, Memory};
pub(crate) use nvrtc::{Image, compile};
use tokio::sync::oneshot;

use super::{Abandoned, GpuSpec, receive, respond};
use crate::{Error, Result};

type Job = Box<dyn FnOnce(&mut Context) + Send>;

/// A handle to a GPU's thread, which runs jobs in the order sent.
pub(crate) struct Gpu {
    pub name: String,
    pub spec: GpuSpec,
    /// Whether kernels are compiled for an older capability, and so to PTX.
    pub emulated: bool,
    jobs: Option<Sender<Job>>,
    thread: Option<thread::JoinHandle<()>>,
}

impl Gpu {
    /// Loads the driver and creates a context. With `capability`, the GPU poses as an older one.
    pub async fn start(ordinal: usize, capability: Option<u32>) -> Result<Arc<Self>> {
        let (jobs, queue) = crossbeam_channel::unbounded::<Job>();
        let (reply, answer) = oneshot::channel();
        let serve = move || {
            let mut context = None;
            respond(reply, |_| {
                let context = context.insert(Context::new(ordinal)?);
                Ok((context.name()?, context.spec()?))
            });
            if let Some(mut context) = context {
                iter::from_fn(|| next_job(&queue)).for_each(|job| job(&mut context));
            }
        };
        let thread = thread::Builder::new().name(format!("fitgraph-cuda-{ordinal}")).spawn(serve);
        let thread = thread.map_err(|error| Error::Internal(error.to_string()))?;
        let (name, native) = receive(answer).await?;
        let older = capability.filter(|&capability| capability < native.capability);
        let spec = older.map(|capability| GpuSpec::new(capability, native.multiprocessors)).unwrap_or(native);
        Ok(Arc::new(Self {
            name: format!("cuda:{ordinal} ({name})"),
            spec: GpuSpec { shared_bytes: spec.shared_bytes.min(native.shared_bytes), ..spec },
            emulated: older.is_some(),
            jobs: Some(jobs),
            thread: Some(thread),
        }))
    }

    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Context, Abandoned) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let span = tracing::Span::current();
        self.send(Box::new(move |context| span.in_scope(|| respond(reply, |gone| job(context, gone)))));
        // Waking a sleeping executor takes longer than a small pass. So at first the future asks to be
        // polled again, which lets other tasks run meanwhile.
        let (mut answer, sent) = (pin!(receive(answer)), Instant::now());
        poll_fn(|task| {
            let poll = answer.as_mut().poll(task);
            if poll.is_pending() && sent.elapsed() < Duration::from_millis(1) {
                task.waker().wake_by_ref();
            }
            poll
        })
        .await
    }

    fn send(&self, job: Job) {
        // If the thread is gone, dropping the job closes its reply, which tells the caller.
        self.jobs.as_ref().and_then(|jobs| jobs.send(job).ok());
    }
}

/// Waking a thread takes as long as a small pass, and a fitting loop's next job is usually on its way,
/// so the thread stays awake a little.
fn next_job(queue: &Receiver<Job>) -> Option<Job> {
    let idle = Instant::now();
    while queue.is_empty() && idle.elapsed() < Duration::from_micros(100) {
        hint::spin_loop();
    }
    queue.recv().ok()
}

impl Drop for Gpu {
    /// Waits for the thread, so that the process cannot exit in the middle of a driver call.
    fn drop(&mut self) {
        self.jobs = None;
        if let Some(thread) =
            self.thread.take().filter(|thread| thread.thread().id() != thread::current().id())
        {
            thread.join().ok();
        }
    }
}

/// Device memory that any thread may hold. Freeing can block, so it is left to the GPU's thread.
pub(crate) struct Allocation {
    pub gpu: Arc<Gpu>,
    memory: Option<Memory>,
}

impl Allocation {
    pub fn new(gpu: Arc<Gpu>, memory: Memory) -> Self {
        Self { gpu, memory: Some(memory) }
    }

    pub fn memory(&self) -> &Memory {
        self.memory.as_ref().expect("only `drop` takes the memory")
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let memory = self.memory.take();
        self.gpu.send(Box::new(move |_| drop(memory)));
    }
}

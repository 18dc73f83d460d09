//! Streams and events.

#![allow(unsafe_code)]

use std::{ops::Range, sync::Arc};

use cudarc::driver::{CudaContext, result, sys};

use super::{Context, Kernel, Memory, Result, fault};

pub(crate) struct Stream(Arc<CudaContext>, sys::CUstream);

pub(crate) struct Event(Arc<CudaContext>, sys::CUevent);

// SAFETY: the driver lets any thread use these handles.
unsafe impl Send for Stream {}
unsafe impl Send for Event {}
unsafe impl Sync for Stream {}
unsafe impl Sync for Event {}

impl Stream {
    pub fn new(context: &Context) -> Result<Self> {
        let raw = result::stream::create(result::stream::StreamKind::NonBlocking);
        Ok(Self(context.raw.clone(), raw.map_err(fault("creating a stream"))?))
    }

    pub(super) fn raw(&self) -> sys::CUstream {
        self.1
    }

    pub fn fill(&self, memory: &Memory, range: Range<usize>, byte: u8) -> Result<()> {
        // SAFETY: the range is checked.
        unsafe { result::memset_d8_async(memory.address(range.clone()), byte, range.len(), self.1) }
            .map_err(fault("filling memory"))
    }

    pub fn upload(&self, memory: &Memory, offset: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the range is checked. The driver has read pageable memory by the time it returns, and a
        // `Registered` waits for the copies from its own.
        unsafe { result::memcpy_htod_async(memory.address(offset..offset + bytes.len()), bytes, self.1) }
            .map_err(fault("uploading"))
    }

    /// Blocks until the bytes have arrived.
    pub fn download(&self, memory: &Memory, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.read(memory.address(offset..offset + bytes.len()), bytes)
    }

    /// The same, from an address of device memory.
    pub(super) fn read(&self, from: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the address comes from a checked range, and the driver has filled pageable memory by the time it returns.
        unsafe { result::memcpy_dtoh_async(bytes, from, self.1) }.map_err(fault("reading back"))?;
        self.synchronize()
    }

    /// Copies between addresses of device or pinned memory.
    pub fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: such addresses come from checked ranges, and no Rust reference to them is live.
        unsafe { sys::cuMemcpyAsync(to, from, bytes, self.1) }.result().map_err(fault("copying"))
    }

    pub fn launch(&self, kernel: &Kernel) -> Result<()> {
        if let Some(call) = &kernel.call {
            return call.enqueue(self, &kernel.args, kernel.entry);
        }
        // SAFETY: the driver copies eight bytes from each argument before it returns, as `Arg` promises of
        // every kernel. An op's kernel is handed no host address, so a fault in it stays on the device.
        let launched = kernel.with_params(|p| unsafe {
            let x = p.gridDimX;
            let y = p.gridDimY;
            let z = p.gridDimZ;
            let shared = p.sharedMemBytes;
            sys::cuLaunchKernel(p.func, x, y, z, p.blockDimX, 1, 1, shared, self.1, p.kernelParams, p.extra)
        });
        launched.result().map_err(|error| fault(&format!("launching `{}`", kernel.entry))(error))
    }

    pub fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are live.
        unsafe { result::event::record(event.1, self.1) }.map_err(fault("recording an event"))
    }

    /// Holds later work until the event, as last recorded, has happened.
    pub fn wait(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are live.
        unsafe { result::stream::wait_event(self.1, event.1, sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT) }
            .map_err(fault("ordering streams"))
    }

    /// Whether all its work has ended. Unlike a host callback, this reports a fault.
    pub fn is_idle(&self) -> Result<bool> {
        // SAFETY: the handle is live.
        has_ended(unsafe { sys::cuStreamQuery(self.1) })
    }

    /// Blocks the thread until the stream is idle. [`Context::idle`] waits without blocking.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { result::stream::synchronize(self.1) }.map_err(fault("running kernels"))
    }
}

impl Event {
    pub fn new(context: &Context) -> Result<Self> {
        let raw = result::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING);
        Ok(Self(context.raw.clone(), raw.map_err(fault("creating an event"))?))
    }

    /// Whether the work before its last record has ended. It has, if there was none.
    pub fn has_happened(&self) -> Result<bool> {
        // SAFETY: the handle is live.
        has_ended(unsafe { sys::cuEventQuery(self.1) })
    }

    pub(super) fn raw(&self) -> sys::CUevent {
        self.1
    }
}

fn has_ended(answer: sys::CUresult) -> Result<bool> {
    match answer {
        sys::CUresult::CUDA_ERROR_NOT_READY => Ok(false),
        other => other.result().map(|()| true).map_err(fault("running kernels")),
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and the driver finishes its work first.
        self.0.bind_to_thread().and_then(|()| unsafe { result::stream::destroy(self.1) }).ok();
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and the driver keeps it until it has happened.
        self.0.bind_to_thread().and_then(|()| unsafe { result::event::destroy(self.1) }).ok();
    }
}

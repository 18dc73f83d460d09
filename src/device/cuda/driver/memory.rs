//! Device memory, and pinned host memory that the device can reach.

#![allow(unsafe_code)]

use std::{
    any::Any,
    borrow::Cow,
    ops::Range,
    sync::{Arc, atomic::AtomicU64},
};

use cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtr, DriverError, result, sys};

use super::{Context, Result, fault};
use crate::{GpuError, Value, trace::Held, value::window::parts};

/// An allocation of the engine's, or a caller's.
pub(crate) struct Memory {
    context: Arc<CudaContext>,
    address: u64,
    bytes: usize,
    /// A caller's slice, which frees itself, and its stream.
    lender: Option<(Arc<dyn Any + Send + Sync>, Arc<CudaStream>)>,
    _held: Held,
}

impl Memory {
    pub fn new(context: &Context, bytes: usize) -> Result<Self> {
        // SAFETY: the host only ever sees this memory as plain bytes, through a copy.
        match unsafe { result::malloc_sync(bytes.max(1)) } {
            Ok(address) => Ok(Self {
                context: context.raw.clone(),
                address,
                bytes,
                lender: None,
                _held: context.recorder.hold(context.traced_as, bytes),
            }),
            Err(DriverError(
                sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY | sys::CUresult::CUDA_ERROR_INVALID_VALUE,
            )) => Err(GpuError::Memory { needed: bytes, free: context.free_bytes()? }),
            Err(error) => Err(fault("allocating")(error)),
        }
    }

    pub fn lent<T: Send + Sync + 'static>(slice: Arc<CudaSlice<T>>) -> Self {
        let context = slice.context().clone();
        let address = slice.device_ptr(slice.stream()).0;
        let bytes = slice.num_bytes();
        Self {
            context,
            address,
            bytes,
            lender: Some((slice.clone(), slice.stream().clone())),
            _held: Held::default(),
        }
    }

    pub(super) fn lenders_stream(&self) -> Option<&Arc<CudaStream>> {
        self.lender.as_ref().map(|lender| &lender.1)
    }

    pub(super) fn context(&self) -> &CudaContext {
        &self.context
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_in(&self, context: &Context) -> bool {
        self.context.cu_ctx() == context.raw.cu_ctx()
    }

    /// The device address of a range, which must lie inside the allocation.
    pub fn address(&self, range: Range<usize>) -> u64 {
        assert!(range.start <= range.end && range.end <= self.bytes, "range outside a device allocation");
        self.address + range.start as u64
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if self.lender.is_none() {
            // SAFETY: the address came from `malloc_sync`, and freeing waits for kernels that use it.
            self.context.bind_to_thread().and_then(|()| unsafe { result::free_sync(self.address) }).ok();
        }
    }
}

/// Bytes for copies to pass through, and then counters that host and device share as they run.
pub(crate) struct Pinned {
    context: Arc<CudaContext>,
    start: *mut u8,
    bytes: usize,
    signals: usize,
}

// SAFETY: the counters are atomic, and the bytes are touched only by the GPU's thread.
unsafe impl Send for Pinned {}
unsafe impl Sync for Pinned {}

impl Pinned {
    pub fn new(context: &Context, bytes: usize, signals: usize) -> Result<Self> {
        let bytes = bytes.next_multiple_of(64);
        // SAFETY: the memory is cleared before anything reads it.
        unsafe {
            let start = result::malloc_host(bytes + 8 * signals, sys::CU_MEMHOSTALLOC_DEVICEMAP);
            let start: *mut u8 =
                start.map_err(fault(&format!("pinning {bytes} bytes of host memory")))?.cast();
            start.write_bytes(0, bytes + 8 * signals);
            Ok(Self { context: context.raw.clone(), start, bytes, signals })
        }
    }

    /// The host's address of a range, which is the device's too.
    pub fn address(&self, range: Range<usize>) -> u64 {
        assert!(range.start <= range.end && range.end <= self.bytes, "range outside pinned memory");
        (self.start.expose_provenance() + range.start) as u64
    }

    /// Lends a range that no copy is using. The context shows that this is the GPU's thread.
    pub fn with_bytes<T>(&self, _: &Context, range: Range<usize>, visit: impl FnOnce(&mut [u8]) -> T) -> T {
        self.address(range.clone());
        // SAFETY: the range is checked, and the engine does not nest these calls.
        visit(unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) })
    }

    pub fn signals(&self) -> &[AtomicU64] {
        // SAFETY: the range is aligned and cleared, and the device writes it in whole words.
        unsafe { std::slice::from_raw_parts(self.start.add(self.bytes).cast(), self.signals) }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: it came from `malloc_host`, and freeing waits for the work that uses it.
        self.context.bind_to_thread().and_then(|()| unsafe { result::free_host(self.start.cast()) }).ok();
    }
}

/// A value whose memory is pinned where it lies, so that uploads need no second copy and do not block.
pub(crate) struct Registered {
    context: Arc<CudaContext>,
    addresses: Vec<usize>,
    _value: Value,
}

impl Registered {
    /// A part that the driver will not pin is still uploaded, only more slowly.
    pub fn new(context: &Context, value: &Value) -> Self {
        let pinned = parts(value, None).into_iter().filter_map(|(_, part)| match part {
            Cow::Borrowed(bytes) if bytes.len() >= 4096 => {
                let start = bytes.as_ptr().cast_mut().cast();
                // SAFETY: the value is kept, and nothing writes one that is shared.
                let result = unsafe {
                    sys::cuMemHostRegister_v2(start, bytes.len(), sys::CU_MEMHOSTREGISTER_PORTABLE)
                };
                result.result().inspect_err(|error| tracing::info!(?error, "could not pin rows")).ok()?;
                Some(start.expose_provenance())
            }
            _ => None,
        });
        Self { context: context.raw.clone(), addresses: pinned.collect(), _value: value.clone() }
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        self.context.synchronize().ok();
        for &address in &self.addresses {
            // SAFETY: it was registered, and no copy from it is under way.
            unsafe { sys::cuMemHostUnregister(std::ptr::with_exposed_provenance_mut(address)) };
        }
    }
}

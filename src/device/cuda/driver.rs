//! A thin safe layer over the CUDA driver: one context, one stream, memory, modules and launches.

#![allow(unsafe_code)]

use std::{
    collections::HashMap,
    ffi::{CString, c_void},
    sync::Arc,
};

use cudarc::driver::{
    CudaContext, CudaStream, DriverError, result,
    sys::{self, CUdevice_attribute as Attribute, CUfunction_attribute, CUresult},
};

use super::{Image, nvrtc};
use crate::{
    GpuError,
    device::{GpuSpec, Launch, Source},
};

type Result<T> = std::result::Result<T, GpuError>;

fn describe(error: DriverError) -> String {
    let text = error.error_string().map(|text| text.to_string_lossy().into_owned());
    text.unwrap_or_else(|_| format!("{:?}", error.0))
}

fn fault(doing: &str) -> impl Fn(DriverError) -> GpuError {
    move |error| GpuError::Fault { doing: doing.into(), cause: describe(error) }
}

/// A context, current on the thread that made it. Its raw handles keep it from leaving that thread.
pub(crate) struct Context {
    context: Arc<CudaContext>,
    stream: Arc<CudaStream>,
    modules: HashMap<Source, sys::CUmodule>,
    functions: Vec<sys::CUfunction>,
    /// [`STAGING_BYTES`] of pinned host memory.
    staging: *mut u8,
}

/// Small results come back through pinned memory, which spares the driver its own staging and wait.
const STAGING_BYTES: usize = 1 << 20;

/// A kernel that a [`Context`] has loaded.
#[derive(Clone, Copy)]
pub(crate) struct Function(usize);

/// A device allocation.
pub(crate) struct Memory {
    context: Arc<CudaContext>,
    address: u64,
    bytes: usize,
}

impl Context {
    pub(super) fn new(ordinal: usize) -> Result<Self> {
        // SAFETY: this only tries to open the library. cudarc panics on any other call without it.
        if !unsafe { sys::is_culib_present() } {
            return Err(GpuError::NoDriver);
        }
        let count = result::init().and_then(|()| result::device::get_count());
        let count = count.map_err(|error| GpuError::NoDevice { ordinal, cause: describe(error) })?;
        if ordinal >= count as usize {
            return Err(GpuError::NoDevice { ordinal, cause: format!("the driver lists {count}") });
        }
        nvrtc::require()?;
        let context = CudaContext::new(ordinal).map_err(fault("creating a context"))?;
        // SAFETY: tracking orders cudarc's own slices across streams, and none is ever made here.
        unsafe { context.disable_event_tracking() };
        let stream = context.new_stream().map_err(fault("creating a stream"))?;
        // SAFETY: the memory is read only after a copy has filled it.
        let staging =
            unsafe { result::malloc_host(STAGING_BYTES, 0) }.map_err(fault("pinning memory"))?.cast();
        Ok(Self { context, stream, modules: HashMap::new(), functions: Vec::new(), staging })
    }

    pub(super) fn name(&self) -> Result<String> {
        self.context.name().map_err(fault("reading its name"))
    }

    pub(super) fn spec(&self) -> Result<GpuSpec> {
        let read = |attribute| self.context.attribute(attribute).map_err(fault("reading its attributes"));
        let (major, minor) = self.context.compute_capability().map_err(fault("reading its capability"))?;
        Ok(GpuSpec {
            capability: (10 * major + minor) as u32,
            multiprocessors: read(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
            shared_bytes: read(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)? as usize,
        })
    }

    pub fn allocate(&self, bytes: usize) -> Result<Memory> {
        // SAFETY: the memory is only ever read through `download`, as plain bytes.
        match unsafe { result::malloc_sync(bytes.max(1)) } {
            Ok(address) => Ok(Memory { context: self.context.clone(), address, bytes }),
            Err(DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY)) => {
                Err(GpuError::Memory { needed: bytes, free: result::mem_get_info().map_or(0, |info| info.0) })
            }
            Err(error) => Err(fault("allocating")(error)),
        }
    }

    pub fn fill(&self, memory: &Memory, byte: u8) -> Result<()> {
        // SAFETY: the range is the allocation's own.
        unsafe { result::memset_d8_async(memory.address, byte, memory.bytes, self.stream.cu_stream()) }
            .map_err(fault("filling memory"))
    }

    pub fn upload(&self, memory: &Memory, offset: usize, bytes: &[u8]) -> Result<()> {
        let address = memory.address(offset, bytes.len());
        // SAFETY: the range is checked, and the driver has read pageable memory by the time it returns.
        unsafe { result::memcpy_htod_async(address, bytes, self.stream.cu_stream()) }
            .map_err(fault("uploading"))
    }

    /// Waits for all work so far, and reads.
    pub fn download(&self, memory: &Memory, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let address = memory.address(offset, bytes.len());
        let (count, staged) = (bytes.len(), bytes.len() <= STAGING_BYTES);
        let target = if staged { self.staging } else { bytes.as_mut_ptr() };
        // SAFETY: both ranges are checked, and nothing reads or frees the target before the wait.
        unsafe { sys::cuMemcpyDtoHAsync_v2(target.cast(), address, count, self.stream.cu_stream()) }
            .result()
            .map_err(fault("running kernels or reading their results"))?;
        self.wait()?;
        if staged {
            // SAFETY: the copy has just filled this much, and only this thread uses the staging memory.
            bytes.copy_from_slice(unsafe { std::slice::from_raw_parts(self.staging, count) });
        }
        Ok(())
    }

    pub fn wait(&self) -> Result<()> {
        self.stream.synchronize().map_err(fault("running kernels"))
    }

    pub fn has_loaded(&self, source: &Source) -> bool {
        self.modules.contains_key(source)
    }

    pub fn load(&mut self, source: Source, image: &Image) -> Result<()> {
        if !self.has_loaded(&source) {
            // SAFETY: an `Image` is NVRTC's whole output: a cubin, or PTX that ends in a NUL.
            let module = unsafe { result::module::load_data(image.bytes().as_ptr().cast()) };
            let module = module.map_err(fault(&format!("loading `{}`", source.name)))?;
            self.modules.insert(source, module);
        }
        Ok(())
    }

    /// Finds the kernel of a launch whose source is loaded, and lets it have the shared memory it asks for.
    pub fn function(&mut self, launch: &Launch) -> Result<Function> {
        let doing = format!("preparing `{}`", launch.entry);
        let entry = CString::new(launch.entry).unwrap_or_default();
        // SAFETY: modules stay loaded until the context is dropped.
        let function = unsafe { result::module::get_function(self.modules[&launch.source], entry) };
        let function = function.map_err(fault(&doing))?;
        let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function is live. The limit is only raised, since other plans share the function.
        unsafe {
            let allowed = result::function::get_function_attribute(function, limit).map_err(fault(&doing))?;
            let wanted = i32::try_from(launch.shared_bytes).unwrap_or(i32::MAX);
            result::function::set_function_attribute(function, limit, allowed.max(wanted))
                .map_err(fault(&doing))?;
        }
        let known = self.functions.iter().position(|&known| known == function);
        Ok(Function(known.unwrap_or_else(|| {
            self.functions.push(function);
            self.functions.len() - 1
        })))
    }

    /// Enqueues a kernel, with the bits of each argument in `args`.
    pub fn launch(&self, function: Function, launch: &Launch, args: &[u64]) -> Result<()> {
        const MOST_ARGS: usize = 64;
        assert!(args.len() <= MOST_ARGS, "`{}` has over {MOST_ARGS} arguments", launch.entry);
        let mut pointers: [*mut c_void; MOST_ARGS] =
            std::array::from_fn(|i| std::ptr::from_ref(args.get(i).unwrap_or(&0)).cast_mut().cast());
        // A size past `u32` saturates, and the driver then refuses it.
        let narrow = |size: usize| u32::try_from(size).unwrap_or(u32::MAX);
        let (grid, block) = (launch.grid.map(narrow).into(), (narrow(launch.threads), 1, 1));
        let (function, stream) = (self.functions[function.0], self.stream.cu_stream());
        // SAFETY: the driver copies eight bytes from each pointer before it returns, as `Arg` promises
        // of every kernel. The kernel is handed no host address, so a fault in it stays on the device.
        unsafe {
            result::launch_kernel(function, grid, block, narrow(launch.shared_bytes), stream, &mut pointers)
        }
        .map_err(|error| fault(&format!("launching `{}`", launch.entry))(error))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // Errors are dropped too: after a fault every call fails, and there is nothing left to free.
        self.wait().ok();
        // SAFETY: it came from `malloc_host`, and the stream is idle.
        unsafe { result::free_host(self.staging.cast()) }.ok();
        for &module in self.modules.values() {
            // SAFETY: the stream is idle, and the module's functions go with `self`.
            unsafe { result::module::unload(module) }.ok();
        }
    }
}

impl Memory {
    /// The device address of a range, which must lie inside the allocation.
    pub fn address(&self, offset: usize, bytes: usize) -> u64 {
        assert!(offset <= self.bytes && bytes <= self.bytes - offset, "range outside a device allocation");
        self.address + offset as u64
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the address came from `malloc_sync`, and freeing waits for kernels that use it.
        self.context.bind_to_thread().and_then(|()| unsafe { result::free_sync(self.address) }).ok();
    }
}

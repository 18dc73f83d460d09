//! The peer: the same kernels in a CUDA graph built directly with the driver.

#![allow(unsafe_code)]

use std::{ffi::CStr, mem, ptr, sync::Arc};

use fitgraph::cudarc::{
    driver::{CudaContext, CudaStream, result, sys},
    nvrtc::{CompileOptions, compile_ptx_with_opts},
};

use crate::Result;

/// Nothing is freed, since the process is short.
pub struct Chain {
    stream: Arc<CudaStream>,
    graph: sys::CUgraphExec,
    device: u64,
    host: *mut f64,
}

impl Chain {
    /// Clears a value and bumps it `nodes` times, in a loop if there is more than one trip.
    pub fn new(nodes: usize, trips: u32) -> Result<Self> {
        let context = CudaContext::new(0)?;
        let (major, minor) = context.compute_capability()?;
        let options =
            CompileOptions { options: vec![format!("-arch=compute_{major}{minor}")], ..Default::default() };
        let ptx = std::ffi::CString::new(compile_ptx_with_opts(include_str!("bump.cu"), options)?.to_src())?;
        // SAFETY: each call gets live handles, and each kernel the 8-byte arguments that it declares.
        unsafe {
            let (module, device) = (result::module::load_data(ptx.as_ptr().cast())?, result::malloc_sync(8)?);
            let add = |graph, after: &[sys::CUgraphNode], name: &CStr, mut args: [u64; 3]| -> Result<_> {
                let (mut node, mut pointers) =
                    (ptr::null_mut(), args.each_mut().map(|arg| ptr::from_mut(arg).cast()));
                let mut params: sys::CUDA_KERNEL_NODE_PARAMS = mem::zeroed();
                (params.func, params.kernelParams) =
                    (result::module::get_function(module, name.into())?, pointers.as_mut_ptr());
                [
                    params.gridDimX,
                    params.gridDimY,
                    params.gridDimZ,
                    params.blockDimX,
                    params.blockDimY,
                    params.blockDimZ,
                ] = [1; 6];
                sys::cuGraphAddKernelNode_v2(&mut node, graph, after.as_ptr(), after.len(), &params)
                    .result()?;
                Ok(vec![node])
            };
            let (mut top, mut condition, mut graph) = (ptr::null_mut(), 0, ptr::null_mut());
            sys::cuGraphCreate(&mut top, 0).result()?;
            let (mut body, mut last) = (top, add(top, &[], c"clear", [device; 3])?);
            if trips > 1 {
                sys::cuGraphConditionalHandleCreate(
                    &mut condition,
                    top,
                    context.cu_ctx(),
                    1,
                    sys::CU_GRAPH_COND_ASSIGN_DEFAULT,
                )
                .result()?;
                let mut params: sys::CUgraphNodeParams = mem::zeroed();
                params.type_ = sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL;
                let own = &mut params.__bindgen_anon_1.conditional;
                (own.handle, own.size, own.ctx) = (condition, 1, context.cu_ctx());
                own.type_ = sys::CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_WHILE;
                sys::cuGraphAddNode_v2(&mut ptr::null_mut(), top, last.as_ptr(), ptr::null(), 1, &mut params)
                    .result()?;
                (body, last) = (*params.__bindgen_anon_1.conditional.phGraph_out, Vec::new());
            }
            for _ in 0..nodes {
                last = add(body, &last, c"bump", [device; 3])?;
            }
            if trips > 1 {
                add(body, &last, c"until", [device, (nodes as f64 * f64::from(trips)).to_bits(), condition])?;
            }
            sys::cuGraphInstantiateWithFlags(&mut graph, top, 0).result()?;
            Ok(Self { stream: context.new_stream()?, graph, device, host: result::malloc_host(8, 0)?.cast() })
        }
    }

    /// Runs, and reads the value back.
    pub fn run(&self) -> Result<f64> {
        // SAFETY: the handles are live, and the pinned value is read only after the wait.
        unsafe {
            result::graph::launch(self.graph, self.stream.cu_stream())?;
            sys::cuMemcpyDtoHAsync_v2(self.host.cast(), self.device, 8, self.stream.cu_stream()).result()?;
            self.stream.synchronize()?;
            Ok(*self.host)
        }
    }
}

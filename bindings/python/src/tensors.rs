//! Arrays in and out: NumPy's by copy, and a GPU's through DLPack, where they lie.

#![allow(unsafe_code)]

use std::{
    borrow::Borrow,
    collections::BTreeMap,
    ffi::c_void,
    ptr,
    sync::{Arc, Mutex, PoisonError},
};

use dlpark::{
    DlpackFlags, Managed, ManagedTensorBase,
    ffi::{DLDataType, DLDevice, DLDeviceType},
    metadata::Dynamic,
    python::{ExportRequest, ImportedDlpack, from_dlpack},
};
use fitgraph::{
    DType, Element, Error, GpuError, Status, Value,
    cudarc::driver::{CudaContext, CudaSlice, CudaStream, DriverError, result::ctx},
    device::gpu_count,
};
use fitgraph_bindings::{Failure, Guarded, check_process};
use numpy::{IntoPyArray, PyReadonlyArrayDyn, ToPyArray, ndarray::ArrayD};
use pyo3::{exceptions::PyBufferError, prelude::*};

use crate::host::raise;

/// The types that DLPack and a buffer share.
const TYPES: [(DType, DLDataType); 4] = [
    (DType::F64, DLDataType::F64),
    (DType::I64, DLDataType::I64),
    (DType::I32, DLDataType::I32),
    (DType::U8, DLDataType::U8),
];

#[pyclass(frozen)]
pub struct Resident {
    inner: Guarded<fitgraph::Resident>,
    /// The tensor that it borrows, if any.
    tensor: Option<Described>,
}

/// Another library's tensor. As a Python object it is freed under the GIL, which its deleter may need, and not on a GPU's thread.
#[pyclass(frozen)]
struct Owner(#[expect(dead_code, reason = "it is only dropped")] dlpark::AllocationDeleter);

/// A slice that is not ours to free.
struct Borrowed<T> {
    slice: Option<CudaSlice<T>>,
    _owner: Py<Owner>,
}

impl<T> Borrow<CudaSlice<T>> for Borrowed<T> {
    fn borrow(&self) -> &CudaSlice<T> {
        self.slice.as_ref().expect("only dropping takes it")
    }
}

impl<T> Drop for Borrowed<T> {
    fn drop(&mut self) {
        self.slice.take().map(CudaSlice::leak);
    }
}

fn refused(problem: impl ToString) -> PyErr {
    raise(Error::Input { name: "tensor".into(), problem: problem.to_string().into() })
}

pub fn value(array: &Bound<'_, PyAny>) -> PyResult<Value> {
    fn of<T: Element + numpy::Element>(array: &Bound<'_, PyAny>) -> Option<Value> {
        array.extract::<PyReadonlyArrayDyn<T>>().ok().map(|array| array.as_array().into())
    }
    let value = of::<f64>(array)
        .or_else(|| of::<i64>(array))
        .or_else(|| of::<i32>(array))
        .or_else(|| of::<u8>(array));
    value.ok_or_else(|| raise(Failure::Option("an array must hold float64, int64, int32 or uint8".into())))
}

/// A status becomes its three fields, along a last axis.
pub fn array<'py>(py: Python<'py>, value: &Value) -> Option<Bound<'py, PyAny>> {
    fn of<'py, T: Element + numpy::Element>(py: Python<'py>, value: &Value) -> Option<Bound<'py, PyAny>> {
        value.view::<T>().map(|view| view.to_pyarray(py).into_any())
    }
    let statuses = || {
        let view = value.view::<Status>()?;
        let fields = ArrayD::from_shape_vec(
            [view.shape(), &[3]].concat(),
            view.iter().flat_map(Status::fields).collect(),
        );
        Some(fields.ok()?.into_pyarray(py).into_any())
    };
    [of::<f64>, of::<i64>, of::<i32>, of::<u8>].into_iter().find_map(|of| of(py, value)).or_else(statuses)
}

/// A device's legacy default stream. It is kept for good, since making or dropping a context changes the thread's current device.
fn default_stream(device: usize) -> Result<Arc<CudaStream>, DriverError> {
    static STREAMS: Mutex<BTreeMap<usize, Arc<CudaStream>>> = Mutex::new(BTreeMap::new());
    let mut streams = STREAMS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(stream) = streams.get(&device) {
        return Ok(stream.clone());
    }
    let current = ctx::get_current()?.unwrap_or(ptr::null_mut());
    let context = CudaContext::new(device)?;
    // SAFETY: the thread's context is put back as it was. The engine orders its work after the stream, so a slice needs no
    // events, whose calls would change that context too.
    unsafe {
        ctx::set_current(current)?;
        context.disable_event_tracking();
    }
    Ok(streams.entry(device).or_insert(context.default_stream()).clone())
}

/// Whether a tensor is in C order. A dimension of one element may have any stride.
fn is_contiguous(shape: &[i64], strides: &[i64]) -> bool {
    let mut long = shape.iter().zip(strides).rev().filter(|(size, _)| **size != 1);
    shape.contains(&0)
        || long.try_fold(1, |step, (size, &stride)| (stride == step).then(|| step * size)).is_some()
}

/// What a tensor's descriptor says.
#[derive(PartialEq)]
struct Described {
    device: usize,
    address: u64,
    shape: Vec<usize>,
    dtype: DType,
}

impl Described {
    fn new(tensor: &ImportedDlpack) -> PyResult<Self> {
        let tensor = tensor.validate().map_err(refused)?;
        let known = TYPES.into_iter().find(|(_, own)| own.matches(tensor.dtype()));
        let (dtype, _) = known
            .ok_or_else(|| refused("must hold float64, int64, int32 or uint8, since it is not copied"))?;
        if tensor.strides().is_some_and(|strides| !is_contiguous(tensor.shape(), strides)) {
            return Err(refused("must be contiguous in C order, since it is not copied"));
        }
        if ![DLDeviceType::CUDA, DLDeviceType::CUDAMANAGED].contains(&tensor.device().device_type) {
            return Err(refused("is not on a GPU, though its owner said so"));
        }
        let shape = tensor.shape().iter().map(|&size| size as usize).collect();
        let address = tensor.data_ptr().expose_provenance() as u64 + tensor.byte_offset();
        Ok(Self { device: tensor.device().device_id as usize, address, shape, dtype })
    }

    fn borrowed<T>(&self, owner: Py<Owner>) -> fitgraph::Result<Arc<Borrowed<T>>> {
        // cudarc panics if it is called with no driver.
        let no_device = |cause: String| GpuError::NoDevice { ordinal: self.device, cause };
        if self.device >= gpu_count() {
            return Err(no_device("a tensor says that it lies there".into()).into());
        }
        let stream = default_stream(self.device).map_err(|error| no_device(error.to_string()))?;
        // SAFETY: DLPack promises so many elements at that address until the deleter runs, and the slice is leaked before then.
        let slice = unsafe { stream.upgrade_device_ptr(self.address, self.shape.iter().product()) };
        Ok(Arc::new(Borrowed { slice: Some(slice), _owner: owner }))
    }
}

impl Resident {
    pub fn of(resident: fitgraph::Resident) -> Self {
        Self { inner: Guarded::new(resident), tensor: None }
    }

    pub fn inner(&self) -> &fitgraph::Resident {
        &self.inner
    }

    /// Where its elements lie, and what keeps them there.
    fn place(&self) -> PyResult<(DLDevice, *mut c_void, Option<Value>)> {
        if let Some((ordinal, address)) = self.inner.address() {
            return Ok((
                DLDevice::cuda(ordinal as i32),
                ptr::with_exposed_provenance_mut(address as usize),
                None,
            ));
        }
        fn start<T: Element>(value: &Value) -> Option<*mut c_void> {
            value.view::<T>().map(|view| view.as_ptr().cast_mut().cast())
        }
        let value = self.inner.on_host();
        let start = value.as_ref().and_then(|value| {
            [start::<f64>, start::<i64>, start::<i32>, start::<u8>].into_iter().find_map(|start| start(value))
        });
        let start = start.ok_or_else(|| {
            PyBufferError::new_err("only an array of numbers that lies whole on one device can be shared")
        })?;
        Ok((DLDevice::CPU, start, value))
    }

    fn export<M: ManagedTensorBase>(&self) -> PyResult<Managed<M>> {
        let (device, start, value) = self.place()?;
        let dtype = TYPES.into_iter().find(|(own, _)| *own == self.inner.dtype());
        let (_, dtype) = dtype.ok_or_else(|| PyBufferError::new_err("a status cannot be shared"))?;
        let owner = Box::new(Guarded::new((self.inner().clone(), value)));
        let shape = Vec::from_iter(self.inner.shape().iter().map(|&size| size as i64));
        let mut tensor = Dynamic::compact(shape).initialize_as::<M>(owner).map_err(refused)?;
        tensor.set_data(start).set_dtype(dtype).set_device(device);
        tensor.set_flags(DlpackFlags::READ_ONLY).map_err(refused)?;
        // SAFETY: the elements are in C order, and the owner keeps them in place until the deleter runs.
        Ok(unsafe { tensor.finish() })
    }
}

#[pymethods]
impl Resident {
    /// Copies a NumPy array.
    #[new]
    fn new(array: Bound<'_, PyAny>) -> PyResult<Self> {
        check_process().map_err(raise)?;
        value(&array).map(|value| Self::of(fitgraph::Resident::new(value)))
    }

    /// Uses the tensor of a DLPack capsule where it lies, on a GPU. Its producer must have ordered CUDA's legacy default stream after it.
    ///
    /// It returns `last` if the tensor still lies there, since a run with another would have to build its CUDA graph again.
    #[staticmethod]
    fn borrow<'py>(
        capsule: Bound<'py, PyAny>,
        is_design: bool,
        is_written: bool,
        last: Option<Bound<'py, Self>>,
    ) -> PyResult<Bound<'py, Self>> {
        check_process().map_err(raise)?;
        let tensor = from_dlpack(capsule.as_borrowed(), None, None)?;
        if is_written && tensor.flags().contains(DlpackFlags::READ_ONLY) {
            return Err(refused("is read-only, so it cannot take an output"));
        }
        let own = Described::new(&tensor)?;
        if let Some(last) = last.filter(|last| last.get().tensor.as_ref() == Some(&own)) {
            return Ok(last);
        }
        let owner = Py::new(capsule.py(), Owner(tensor.into_deleter()))?;
        fn lend<T: Element>(own: &Described, owner: Py<Owner>) -> fitgraph::Result<fitgraph::Resident> {
            fitgraph::Resident::on_device::<T>(own.borrowed::<T>(owner)?, &own.shape)
        }
        let resident = match (own.dtype, &own.shape[..]) {
            (DType::F64, &[rows, columns]) if is_design => own
                .borrowed::<f64>(owner)
                .and_then(|slice| fitgraph::Resident::design_on_device(slice, rows, columns)),
            (DType::F64, _) => lend::<f64>(&own, owner),
            (DType::I64, _) => lend::<i64>(&own, owner),
            (DType::I32, _) => lend::<i32>(&own, owner),
            _ => lend::<u8>(&own, owner),
        };
        Bound::new(capsule.py(), Self { inner: Guarded::new(resident.map_err(raise)?), tensor: Some(own) })
    }

    #[getter]
    fn shape(&self) -> Vec<usize> {
        self.inner.shape().into()
    }

    fn __dlpack_device__(&self) -> PyResult<(u32, i32)> {
        self.place().map(|(device, ..)| (device.device_type.0, device.device_id))
    }

    /// A run is complete when it returns, so no stream has anything to wait for.
    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__(
        &self,
        py: Python<'_>,
        stream: Option<Bound<'_, PyAny>>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(u32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Py<PyAny>> {
        let request = ExportRequest::parse(stream.as_ref(), max_version, dl_device, copy)?;
        // The first version of DLPack cannot say that a tensor is read-only, and JAX asks for no other.
        let flags = if max_version.is_some_and(|(major, _)| major > 0) {
            DlpackFlags::READ_ONLY
        } else {
            DlpackFlags::empty()
        };
        request.export_zero_copy(py, self.place()?.0, flags, || self.export(), || self.export())
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.inner())
    }
}

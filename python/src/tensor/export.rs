//! A finished tensor of bytes, which any number of DLPack consumers may share.

use std::sync::Arc;

use pyo3::ffi;
use pyo3::prelude::*;

use super::Storage;
use super::dlpack::{self, DlTensor, Legacy, Managed, Versioned};
use crate::error::Result;

#[pyclass(frozen, module = "gst_nvcodec._native")]
pub struct Tensor {
    storage: Arc<Storage>,
    #[pyo3(get)]
    shape: Vec<i64>,
}

impl Tensor {
    /// No queued work may still write `storage`.
    pub fn new(storage: Storage, shape: Vec<i64>) -> Self {
        let storage = Arc::new(storage);
        Self { storage, shape }
    }
}

#[pymethods]
impl Tensor {
    /// None for host memory.
    #[getter]
    fn gpu(&self) -> Option<u32> {
        self.storage.gpu()
    }

    /// A copy in host memory, or else in the same kind of memory.
    fn copy(&self, py: Python, to_host: bool) -> Result<Self> {
        let storage = py.detach(|| self.storage.copy(to_host))?;
        Ok(Self::new(storage, self.shape.clone()))
    }

    fn capsule<'py>(
        &self,
        py: Python<'py>,
        versioned: bool,
        is_copy: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        match versioned {
            true => capsule::<Versioned>(py, self, is_copy),
            false => capsule::<Legacy>(py, self, is_copy),
        }
    }
}

/// What a consumer owns. `managed` comes first, so that its address is that of the whole.
#[repr(C)]
struct Export<M> {
    managed: M,
    _shape: Vec<i64>,
    _strides: Vec<i64>,
    _storage: Arc<Storage>,
}

fn capsule<'py, M: Managed>(
    py: Python<'py>,
    tensor: &Tensor,
    is_copy: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let (shape, strides) = (tensor.shape.clone(), dlpack::dense_strides(&tensor.shape));
    let gpu = tensor.storage.gpu();
    let description = DlTensor {
        data: tensor.storage.address() as *mut _,
        device_type: gpu.map_or(dlpack::CPU, |_| dlpack::CUDA),
        device_id: gpu.unwrap_or(0) as i32,
        ndim: shape.len() as i32,
        code: dlpack::UINT,
        bits: 8,
        lanes: 1,
        shape: shape.as_ptr(),
        strides: strides.as_ptr(),
        byte_offset: 0,
    };
    let export = Box::into_raw(Box::new(Export {
        managed: M::new(description, is_copy, Some(delete::<M>)),
        _shape: shape,
        _strides: strides,
        _storage: Arc::clone(&tensor.storage),
    }));
    // SAFETY: the GIL is held and the name is static. The capsule owns the export, unless it was not made.
    unsafe {
        let capsule = ffi::PyCapsule_New(export.cast(), M::CAPSULE.as_ptr(), Some(destroy::<M>));
        Bound::from_owned_ptr_or_err(py, capsule).inspect_err(|_| delete::<M>(export.cast()))
    }
}

/// A consumer may call this on any thread, without the GIL, and after Python has ended.
unsafe extern "C" fn delete<M>(managed: *mut M) {
    // SAFETY: this is the box that `capsule` made, and its owner calls this once.
    drop(unsafe { Box::from_raw(managed.cast::<Export<M>>()) });
}

/// A consumer renames the capsule when it takes the tensor over.
unsafe extern "C" fn destroy<M: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes a capsule with the GIL held. Under its first name it still owns the export.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, M::CAPSULE.as_ptr()) != 0 {
            delete::<M>(ffi::PyCapsule_GetPointer(capsule, M::CAPSULE.as_ptr()).cast());
        }
    }
}

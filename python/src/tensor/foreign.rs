//! A view of another library's tensor.

use gstnvcodec::command::driver::cuda::Stream;
use gstnvcodec::python::Element;
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::dlpack::{self, DlTensor, Legacy, Managed, Versioned};
use crate::error::Result;

pub struct ForeignTensor {
    /// The address of the first element.
    pub address: u64,
    pub shape: Vec<i64>,
    /// In bytes.
    pub strides: Vec<i64>,
    /// For device memory, a stream on which the producer's work on the tensor comes before ours.
    pub stream: Option<Stream>,
    /// DLPack's type code and number of bits.
    kind: (u8, u8),
    /// We only borrow the tensor, so the capsule keeps its name and its own destructor releases the tensor.
    _capsule: Py<PyAny>,
}

impl ForeignTensor {
    /// `stream_on` gives the stream on which a tensor on that GPU will be read.
    pub fn borrow(
        object: &Bound<PyAny>,
        stream_on: impl FnOnce(u32) -> Result<Stream>,
    ) -> Result<Self> {
        if !object.hasattr("__dlpack_device__")? {
            return Err(PyTypeError::new_err(format!(
                "expected a tensor of PyTorch, CuPy, JAX, NumPy or another DLPack library, not {}",
                object.get_type().name()?
            ))
            .into());
        }
        let stream = match object.call_method0("__dlpack_device__")?.extract()? {
            (dlpack::CPU | dlpack::CUDA_HOST, _) => None,
            (dlpack::CUDA | dlpack::CUDA_MANAGED, Some(gpu)) => Some(stream_on(gpu)?),
            (other, _) => {
                return Err(PyBufferError::new_err(format!(
                    "the tensor is on DLPack device type {other}. Move it to the CPU or a CUDA GPU"
                ))
                .into());
            }
        };
        let capsule = request(object, stream.as_ref())?;
        let tensor = open::<Versioned>(&capsule).or_else(|| open::<Legacy>(&capsule));
        let tensor = tensor.filter(|tensor| tensor.lanes == 1).ok_or_else(|| {
            PyBufferError::new_err("__dlpack__ gave no DLPack 1 tensor of scalars")
        })?;
        let list = |values: *const i64| {
            // SAFETY: a tensor's shape and strides have `ndim` values, and live as long as the capsule.
            Vec::from_iter((0..tensor.ndim).map(|index| unsafe { *values.offset(index as isize) }))
        };
        let shape = list(tensor.shape);
        let steps = match tensor.strides.is_null() {
            true => dlpack::dense_strides(&shape),
            false => list(tensor.strides),
        };
        let size = i64::from(tensor.bits / 8);
        Ok(Self {
            address: tensor.data as u64 + tensor.byte_offset,
            shape,
            strides: steps.iter().map(|step| step * size).collect(),
            stream,
            kind: (tensor.code, tensor.bits),
            _capsule: capsule.unbind(),
        })
    }

    /// The type of its values, if pixels may have that.
    pub fn element(&self) -> Option<Element> {
        Some(match self.kind {
            (dlpack::UINT, 8) => Element::U8,
            (dlpack::FLOAT, 16) => Element::F16,
            (dlpack::BFLOAT, 16) => Element::Bf16,
            (dlpack::FLOAT, 32) => Element::F32,
            (dlpack::FLOAT, 64) => Element::F64,
            _ => return None,
        })
    }

    /// Such as `float32`.
    pub fn type_name(&self) -> String {
        let (code, bits) = self.kind;
        match code {
            dlpack::INT => format!("int{bits}"),
            dlpack::UINT => format!("uint{bits}"),
            dlpack::FLOAT => format!("float{bits}"),
            dlpack::BFLOAT => format!("bfloat{bits}"),
            _ => format!("DLPack type {code}"),
        }
    }

    pub fn element_bytes(&self) -> usize {
        usize::from(self.kind.1 / 8)
    }
}

/// The producer makes `stream` wait for its own work on the tensor.
fn request<'py>(
    object: &Bound<'py, PyAny>,
    stream: Option<&Stream>,
) -> PyResult<Bound<'py, PyAny>> {
    let arguments = PyDict::new(object.py());
    if let Some(stream) = stream {
        arguments.set_item("stream", stream.raw().addr())?;
    }
    arguments.set_item("max_version", dlpack::VERSION)?;
    match object.call_method("__dlpack__", (), Some(&arguments)) {
        // Producers from before DLPack 1 do not know that argument.
        Err(error) if error.is_instance_of::<PyTypeError>(object.py()) => {
            arguments.del_item("max_version")?;
            object.call_method("__dlpack__", (), Some(&arguments))
        }
        other => other,
    }
}

fn open<M: Managed>(capsule: &Bound<PyAny>) -> Option<DlTensor> {
    let (capsule, name) = (capsule.as_ptr(), M::CAPSULE.as_ptr());
    // SAFETY: the GIL is held, the first call takes any object, and a capsule of this name holds an `M`.
    unsafe {
        let is_valid = ffi::PyCapsule_IsValid(capsule, name) != 0;
        is_valid.then(|| (*ffi::PyCapsule_GetPointer(capsule, name).cast::<M>()).tensor())?
    }
}

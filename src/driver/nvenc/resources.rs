//! A session's inputs and outputs.

use std::sync::Arc;

use nvidia_video_codec_sdk::sys::nvEncodeAPI::*;

use super::raw_struct::{RawStruct, get, put};
use super::session::{Session, SessionCore};
use crate::error::{Result, error};
use crate::trace::{CopyRoute, Metrics, Stage};

/// A frame in device memory whose planes share one pitch and follow each other without a gap.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct InputLayout {
    pub address: u64,
    pub width: u32,
    pub height: u32,
    pub pitch: u32,
    /// Y444 rather than NV12.
    pub full_chroma: bool,
}

impl InputLayout {
    pub(super) fn format(self) -> NV_ENC_BUFFER_FORMAT {
        if self.full_chroma {
            NV_ENC_BUFFER_FORMAT::NV_ENC_BUFFER_FORMAT_YUV444
        } else {
            NV_ENC_BUFFER_FORMAT::NV_ENC_BUFFER_FORMAT_NV12
        }
    }
}

pub(super) struct RegisteredInput {
    pub handle: usize,
    /// The mapping's handle and how many pictures use it. Upstream may push one buffer several times.
    mapping: Option<(usize, usize)>,
}

/// Device memory that is registered with a session. Drop it before the memory is freed. It does not
/// keep the session open, so it can be cached on the memory.
pub struct Registration {
    core: Arc<SessionCore>,
    id: u64,
    layout: InputLayout,
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut resources = self.core.resources.lock();
        if let Some(entry) = resources.registered.remove(&self.id) {
            self.core.release(self.core.api.unregister, entry.handle);
        }
    }
}

/// An input that the encoder may read.
pub struct MappedInput {
    pub(super) handle: usize,
    pub(super) layout: InputLayout,
    registration: Arc<Registration>,
    session: Arc<Session>,
}

impl Drop for MappedInput {
    fn drop(&mut self) {
        let core = &self.session.core;
        let mut resources = core.resources.lock();
        if let Some(entry) = resources.registered.get_mut(&self.registration.id) {
            entry.mapping = entry
                .mapping
                .map(|(handle, users)| (handle, users - 1))
                .filter(|&(_, users)| users > 0);
            if entry.mapping.is_none() {
                core.release(core.api.unmap, self.handle);
            }
        }
    }
}

/// A buffer for one coded picture. It goes back to the session when dropped.
pub struct Bitstream {
    pub(super) handle: usize,
    session: Arc<Session>,
}

pub struct CodedPicture {
    /// The number that the picture was submitted with. With B-frames, it may have been submitted with
    /// another bitstream buffer.
    pub number: u64,
    pub data: Vec<u8>,
    pub is_idr: bool,
    pub average_qp: u32,
}

impl Bitstream {
    /// Sleeps until the engine has filled the buffer. Retrieve in the order of submission.
    pub fn retrieve(&self, metrics: &Metrics) -> Result<CodedPicture> {
        let core = &self.session.core;
        let mut lock = RawStruct::<NV_ENC_LOCK_BITSTREAM>::new(NV_ENC_LOCK_BITSTREAM_VER);
        put!(lock, outputBitstream = self.handle);
        // SAFETY: the buffer is live. The API lets a second thread lock while the first encodes.
        core.call("nvEncLockBitstream", |session| unsafe {
            (core.api.lock)(session, lock.as_mut_ptr())
        })?;
        let bytes: *const u8 = get!(lock, bitstreamBufferPtr);
        let size: u32 = get!(lock, bitstreamSizeInBytes);
        let picture_type: u32 = get!(lock, pictureType);
        let number = get!(lock, outputTimeStamp);
        let _span = metrics.span(Stage::Readback, number).bytes(size as usize);
        // The engine writes the bitstream across the bus, into the driver's pinned memory.
        metrics.count_copy(CopyRoute::DeviceToHostPinned, size as usize);
        // SAFETY: that many bytes are readable until the unlock.
        let data = (!bytes.is_null())
            .then(|| unsafe { std::slice::from_raw_parts(bytes, size as usize) }.to_vec());
        core.release(core.api.unlock, self.handle);
        Ok(CodedPicture {
            number,
            data: data.unwrap_or_default(),
            is_idr: picture_type == NV_ENC_PIC_TYPE::NV_ENC_PIC_TYPE_IDR as u32,
            average_qp: get!(lock, frameAvgQP),
        })
    }
}

impl Drop for Bitstream {
    fn drop(&mut self) {
        self.session
            .core
            .resources
            .lock()
            .idle_bitstreams
            .push(self.handle);
    }
}

impl Session {
    /// The layout must describe memory of the session's context, which the driver verifies.
    pub fn register(&self, layout: InputLayout) -> Result<Registration> {
        let core = &self.core;
        let mut resource = RawStruct::<NV_ENC_REGISTER_RESOURCE>::new(NV_ENC_REGISTER_RESOURCE_VER);
        put!(
            resource,
            resourceType = NV_ENC_INPUT_RESOURCE_TYPE::NV_ENC_INPUT_RESOURCE_TYPE_CUDADEVICEPTR,
            width = layout.width,
            height = layout.height,
            pitch = layout.pitch,
            resourceToRegister = layout.address,
            bufferFormat = layout.format(),
            bufferUsage = NV_ENC_BUFFER_USAGE::NV_ENC_INPUT_IMAGE,
        );
        let mut resources = core.resources.lock();
        // SAFETY: the parameters are complete, and the host never follows the device address.
        core.call("nvEncRegisterResource", |session| unsafe {
            (core.api.register)(session, resource.as_mut_ptr())
        })?;
        let id = resources.next_id;
        resources.next_id += 1;
        resources.registered.insert(
            id,
            RegisteredInput {
                handle: get!(resource, registeredResource),
                mapping: None,
            },
        );
        Ok(Registration {
            core: Arc::clone(core),
            id,
            layout,
        })
    }

    pub fn map(self: &Arc<Self>, registration: Arc<Registration>) -> Result<MappedInput> {
        let core = &self.core;
        let mut resources = core.resources.lock();
        let entry = (resources.registered.get_mut(&registration.id))
            .filter(|_| Arc::ptr_eq(core, &registration.core))
            .ok_or_else(|| error!(Device, "the frame is registered with another NVENC session"))?;
        let (handle, users) = match entry.mapping {
            Some(mapping) => mapping,
            None => {
                let mut map =
                    RawStruct::<NV_ENC_MAP_INPUT_RESOURCE>::new(NV_ENC_MAP_INPUT_RESOURCE_VER);
                put!(map, registeredResource = entry.handle);
                // SAFETY: the resource is registered with this session and not mapped.
                core.call("nvEncMapInputResource", |session| unsafe {
                    (core.api.map)(session, map.as_mut_ptr())
                })?;
                (get!(map, mappedResource), 0)
            }
        };
        entry.mapping = Some((handle, users + 1));
        Ok(MappedInput {
            handle,
            layout: registration.layout,
            registration,
            session: Arc::clone(self),
        })
    }

    /// An idle bitstream buffer, or else a new one.
    pub fn bitstream(self: &Arc<Self>) -> Result<Bitstream> {
        let core = &self.core;
        let mut resources = core.resources.lock();
        let handle = match resources.idle_bitstreams.pop() {
            Some(handle) => handle,
            None => {
                let mut create = RawStruct::<NV_ENC_CREATE_BITSTREAM_BUFFER>::new(
                    NV_ENC_CREATE_BITSTREAM_BUFFER_VER,
                );
                // SAFETY: the struct needs only its version.
                core.call("nvEncCreateBitstreamBuffer", |session| unsafe {
                    (core.api.create_bitstream)(session, create.as_mut_ptr())
                })?;
                get!(create, bitstreamBuffer)
            }
        };
        Ok(Bitstream {
            handle,
            session: Arc::clone(self),
        })
    }
}

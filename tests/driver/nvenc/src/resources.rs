//! Registered device memory, the driver's own input buffers, and bitstream buffers.

use std::collections::BTreeMap;

use nvidia_video_codec_sdk::sys::nvEncodeAPI::*;

use crate::config::{both, revised};
use crate::entry::{new_handle, with_session};
use crate::{Handle, SUCCESS, Status, control, cuda};

pub const NV12: u32 = 1;
pub const YUV444: u32 = 0x1000;
const CUDA_DEVICE_POINTER: u32 = 1;

#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Shape {
    pub width: u32,
    pub height: u32,
    pub pitch: u32,
    pub format: u32,
}

impl Shape {
    /// The bytes in a row, and the rows of all planes, which follow each other directly.
    pub fn extent(self) -> (usize, usize) {
        let rows = if self.format == NV12 {
            self.height + self.height.div_ceil(2)
        } else {
            self.height * 3
        };
        (self.width as usize, rows as usize)
    }

    fn check(self) -> Self {
        require!(
            matches!(self.format, NV12 | YUV444),
            "format {:#x} was not offered",
            self.format
        );
        require!(
            self.pitch.is_multiple_of(4) && self.pitch >= self.width,
            "{self:?} has a wrong pitch"
        );
        self
    }
}

pub enum Pixels {
    Device {
        registration: Handle,
        address: usize,
    },
    Host {
        bytes: Vec<u8>,
        locked: bool,
    },
}

/// What a picture may name as its `inputBuffer`.
pub struct Input {
    pub shape: Shape,
    pub pixels: Pixels,
    /// The pictures that have been submitted with it and not yet locked.
    pub users: usize,
}

#[derive(Default)]
pub enum Bitstream {
    #[default]
    Idle,
    Submitted,
    Locked(#[expect(dead_code, reason = "the caller holds a pointer to it")] Vec<u8>),
}

#[derive(Default)]
pub struct Resources {
    registered: BTreeMap<Handle, (usize, Shape)>,
    pub inputs: BTreeMap<Handle, Input>,
    pub bitstreams: BTreeMap<Handle, Bitstream>,
}

pub fn find<'a, T>(table: &'a mut BTreeMap<Handle, T>, handle: Handle, what: &str) -> &'a mut T {
    table.get_mut(&handle).unwrap_or_else(|| {
        control::violation(format_args!("{handle:#x} is no {what} of this session"))
    })
}

impl Resources {
    pub fn is_empty(&self) -> bool {
        self.registered.is_empty() && self.inputs.is_empty() && self.bitstreams.is_empty()
    }

    fn is_mapped(&self, wanted: Handle) -> bool {
        let maps = |input: &Input| matches!(input.pixels, Pixels::Device { registration, .. } if registration == wanted);
        self.inputs.values().any(maps)
    }

    fn add_input(&mut self, shape: Shape, pixels: Pixels) -> *mut std::ffi::c_void {
        let handle = new_handle();
        self.inputs.insert(
            handle,
            Input {
                shape,
                pixels,
                users: 0,
            },
        );
        handle as _
    }
}

pub unsafe extern "C" fn register(
    session: Handle,
    resource: *mut NV_ENC_REGISTER_RESOURCE,
) -> Status {
    // SAFETY: the API's caller passes a whole struct.
    with_session("nvEncRegisterResource", session, |session| unsafe {
        check!(
            resource,
            revised(NV_ENC_REGISTER_RESOURCE_VER, 3, false),
            subResourceIndex,
            bufferUsage,
            reserved1,
            reserved2
        );
        require!(
            word!(resource, resourceType) == CUDA_DEVICE_POINTER,
            "the resource is no device pointer"
        );
        session.config();
        let (width, height, pitch) = ((*resource).width, (*resource).height, (*resource).pitch);
        let shape = Shape {
            width,
            height,
            pitch,
            format: word!(resource, bufferFormat),
        }
        .check();
        let address = (*resource).resourceToRegister as usize;
        let (row_bytes, rows) = shape.extent();
        let room = cuda::bytes_from(session.context, address);
        require!(
            room >= Some((rows - 1) * pitch as usize + row_bytes),
            "{shape:?} exceeds its {room:?} bytes"
        );
        let handle = new_handle();
        session
            .resources
            .registered
            .insert(handle, (address, shape));
        (*resource).registeredResource = handle as _;
        control::log(format_args!("register address={address}"));
        SUCCESS
    })
}

pub extern "C" fn unregister(session: Handle, handle: Handle) -> Status {
    with_session("nvEncUnregisterResource", session, |session| {
        let (address, _) = *find(&mut session.resources.registered, handle, "registration");
        require!(
            !session.resources.is_mapped(handle),
            "a mapped resource is unregistered"
        );
        require!(
            cuda::bytes_from(session.context, address).is_some(),
            "memory was freed while registered"
        );
        session.resources.registered.remove(&handle);
        control::log("unregister");
        SUCCESS
    })
}

pub unsafe extern "C" fn map(session: Handle, map: *mut NV_ENC_MAP_INPUT_RESOURCE) -> Status {
    // SAFETY: the API's caller passes a whole struct.
    with_session("nvEncMapInputResource", session, |session| unsafe {
        check!(
            map,
            both(NV_ENC_MAP_INPUT_RESOURCE_VER),
            subResourceIndex,
            inputResource,
            reserved1,
            reserved2
        );
        let (resources, registration) =
            (&mut session.resources, (*map).registeredResource as Handle);
        let (address, shape) = *find(&mut resources.registered, registration, "registration");
        require!(
            !resources.is_mapped(registration),
            "a resource is mapped twice"
        );
        (*map).mappedResource = resources.add_input(
            shape,
            Pixels::Device {
                registration,
                address,
            },
        );
        (&raw mut (*map).mappedBufferFmt)
            .cast::<u32>()
            .write(shape.format);
        SUCCESS
    })
}

/// Unmaps a resource, or destroys an input buffer.
pub extern "C" fn release_input(session: Handle, handle: Handle) -> Status {
    with_session("nvEncUnmapInputResource", session, |session| {
        let users = find(&mut session.resources.inputs, handle, "input").users;
        require!(
            users == 0 || session.failed,
            "an input is released before its bitstream was locked"
        );
        session.resources.inputs.remove(&handle);
        SUCCESS
    })
}

pub unsafe extern "C" fn create_input(
    session: Handle,
    buffer: *mut NV_ENC_CREATE_INPUT_BUFFER,
) -> Status {
    // SAFETY: the API's caller passes a whole struct.
    with_session("nvEncCreateInputBuffer", session, |session| unsafe {
        check!(
            buffer,
            both(NV_ENC_CREATE_INPUT_BUFFER_VER),
            reserved,
            reserved1,
            reserved2
        );
        let (width, height) = ((*buffer).width, (*buffer).height);
        let shape = Shape {
            width,
            height,
            pitch: width.next_multiple_of(256),
            format: word!(buffer, bufferFmt),
        }
        .check();
        let bytes = vec![0; shape.extent().1 * shape.pitch as usize];
        (*buffer).inputBuffer = session.resources.add_input(
            shape,
            Pixels::Host {
                bytes,
                locked: false,
            },
        );
        SUCCESS
    })
}

pub unsafe extern "C" fn lock_input(
    session: Handle,
    lock: *mut NV_ENC_LOCK_INPUT_BUFFER,
) -> Status {
    // SAFETY: the API's caller passes a whole struct.
    with_session("nvEncLockInputBuffer", session, |session| unsafe {
        check!(
            lock,
            both(NV_ENC_LOCK_INPUT_BUFFER_VER),
            reserved1,
            reserved2
        );
        let input = find(
            &mut session.resources.inputs,
            (*lock).inputBuffer as Handle,
            "input",
        );
        let Pixels::Host {
            bytes,
            locked: locked @ false,
        } = &mut input.pixels
        else {
            control::violation(format_args!("only an unlocked input buffer can be locked"))
        };
        *locked = true;
        ((*lock).bufferDataPtr, (*lock).pitch) = (bytes.as_mut_ptr().cast(), input.shape.pitch);
        SUCCESS
    })
}

pub extern "C" fn unlock_input(session: Handle, handle: Handle) -> Status {
    with_session("nvEncUnlockInputBuffer", session, |session| {
        match &mut find(&mut session.resources.inputs, handle, "input").pixels {
            Pixels::Host {
                locked: locked @ true,
                ..
            } => *locked = false,
            _ => control::violation(format_args!("only a locked input buffer can be unlocked")),
        }
        SUCCESS
    })
}

pub unsafe extern "C" fn create_bitstream(
    session: Handle,
    buffer: *mut NV_ENC_CREATE_BITSTREAM_BUFFER,
) -> Status {
    // SAFETY: the API's caller passes a whole struct.
    with_session("nvEncCreateBitstreamBuffer", session, |session| unsafe {
        check!(
            buffer,
            both(NV_ENC_CREATE_BITSTREAM_BUFFER_VER),
            size,
            memoryHeap,
            reserved,
            reserved1,
            reserved2
        );
        session.config();
        let handle = new_handle();
        session.resources.bitstreams.insert(handle, Bitstream::Idle);
        (*buffer).bitstreamBuffer = handle as _;
        control::log("bitstream");
        SUCCESS
    })
}

pub extern "C" fn destroy_bitstream(session: Handle, handle: Handle) -> Status {
    with_session("nvEncDestroyBitstreamBuffer", session, |session| {
        let idle = matches!(
            find(&mut session.resources.bitstreams, handle, "bitstream"),
            Bitstream::Idle
        );
        require!(
            idle || session.failed,
            "a bitstream buffer is destroyed while in use"
        );
        session.resources.bitstreams.remove(&handle);
        SUCCESS
    })
}

pub extern "C" fn unlock_bitstream(session: Handle, handle: Handle) -> Status {
    with_session("nvEncUnlockBitstream", session, |session| {
        let before = std::mem::take(find(&mut session.resources.bitstreams, handle, "bitstream"));
        require!(
            matches!(before, Bitstream::Locked(_)),
            "a bitstream buffer is unlocked twice"
        );
        SUCCESS
    })
}

//! Loads the library, checks its version, and names its status codes.

use std::ffi::{c_char, c_void};

use nvidia_video_codec_sdk::sys::nvEncodeAPI::*;
use once_cell::sync::Lazy;

use super::raw_struct::{RawStruct, get};
use crate::driver::library;
use crate::error::{Error, Kind, Result, error};

const LIBRARY: &str = library::NVENC.name;
/// The first Linux driver with the API version of the bindings.
const FIRST_DRIVER: &str = "530.41.03";

/// An `NVENCSTATUS`. Newer drivers may return codes that the bindings' enum lacks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Status(u32);

impl Status {
    pub const SUCCESS: Self = Self(0);
    pub const NO_ENCODE_DEVICE: Self = Self(1);
    pub const UNSUPPORTED_DEVICE: Self = Self(2);
    pub const INVALID_PARAM: Self = Self(8);
    pub const OUT_OF_MEMORY: Self = Self(10);
    pub const UNSUPPORTED_PARAM: Self = Self(12);
    pub const NEED_MORE_INPUT: Self = Self(17);
    pub const ENCODER_BUSY: Self = Self(18);
    pub const INCOMPATIBLE_CLIENT_KEY: Self = Self(21);

    /// `detail` is the text of `nvEncGetLastErrorString`, or empty.
    pub fn to_error(self, call: &str, detail: &str) -> Error {
        let kind = match self {
            Self::OUT_OF_MEMORY => Kind::OutOfMemory,
            Self::INVALID_PARAM | Self::UNSUPPORTED_PARAM => Kind::Unsupported,
            _ => Kind::Device,
        };
        let detail = detail.trim_end_matches(['.', '\n']);
        let colon = if detail.is_empty() { "" } else { ": " };
        crate::driver::failure(kind, format_args!("{call} failed: {self}{colon}{detail}"))
    }
}

impl std::fmt::Display for Status {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        const MEANINGS: &str = "success,no encode device,unsupported device,invalid encoder device,\
            invalid device,device does not exist,invalid pointer,invalid event,invalid parameter,\
            invalid call,out of memory,encoder not initialised,unsupported parameter,lock busy,\
            not enough buffer,invalid version,map failed,need more input,encoder busy,\
            event not registered,generic error,incompatible client key,unimplemented,\
            resource registration failed,resource not registered,resource not mapped,need more output";
        let meaning = MEANINGS
            .split(',')
            .nth(self.0 as usize)
            .unwrap_or("unknown error");
        write!(formatter, "{meaning} (NVENC status {})", self.0)
    }
}

pub type Handle = *mut c_void;

macro_rules! functions {
    ($($name:ident = $entry:ident: fn($($argument:ty),+) -> $result:ty;)+) => {
        /// The entry points in use. The library is never unloaded.
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($argument),+) -> $result,)+
        }

        impl Api {
            fn from_list(list: &RawStruct<NV_ENCODE_API_FUNCTION_LIST>) -> Result<Self> {
                Ok(Self {
                    $($name: {
                        let entry: Option<_> = get!(list, $entry);
                        entry.ok_or_else(|| error!(Unavailable, "{LIBRARY} lacks {}", stringify!($entry)))?
                    },)+
                })
            }
        }
    };
}

functions! {
    open = nvEncOpenEncodeSessionEx: fn(*mut NV_ENC_OPEN_ENCODE_SESSION_EX_PARAMS, *mut Handle) -> Status;
    destroy = nvEncDestroyEncoder: fn(Handle) -> Status;
    last_error = nvEncGetLastErrorString: fn(Handle) -> *const c_char;
    capability = nvEncGetEncodeCaps: fn(Handle, GUID, *mut NV_ENC_CAPS_PARAM, *mut i32) -> Status;
    profile_count = nvEncGetEncodeProfileGUIDCount: fn(Handle, GUID, *mut u32) -> Status;
    profiles = nvEncGetEncodeProfileGUIDs: fn(Handle, GUID, *mut GUID, u32, *mut u32) -> Status;
    preset = nvEncGetEncodePresetConfigEx:
        fn(Handle, GUID, GUID, NV_ENC_TUNING_INFO, *mut NV_ENC_PRESET_CONFIG) -> Status;
    initialize = nvEncInitializeEncoder: fn(Handle, *mut NV_ENC_INITIALIZE_PARAMS) -> Status;
    reconfigure = nvEncReconfigureEncoder: fn(Handle, *mut NV_ENC_RECONFIGURE_PARAMS) -> Status;
    set_streams = nvEncSetIOCudaStreams: fn(Handle, *mut usize, *mut usize) -> Status;
    parameter_sets = nvEncGetSequenceParams: fn(Handle, *mut NV_ENC_SEQUENCE_PARAM_PAYLOAD) -> Status;
    register = nvEncRegisterResource: fn(Handle, *mut NV_ENC_REGISTER_RESOURCE) -> Status;
    unregister = nvEncUnregisterResource: fn(Handle, Handle) -> Status;
    map = nvEncMapInputResource: fn(Handle, *mut NV_ENC_MAP_INPUT_RESOURCE) -> Status;
    unmap = nvEncUnmapInputResource: fn(Handle, Handle) -> Status;
    create_bitstream = nvEncCreateBitstreamBuffer: fn(Handle, *mut NV_ENC_CREATE_BITSTREAM_BUFFER) -> Status;
    destroy_bitstream = nvEncDestroyBitstreamBuffer: fn(Handle, Handle) -> Status;
    encode = nvEncEncodePicture: fn(Handle, *mut NV_ENC_PIC_PARAMS) -> Status;
    lock = nvEncLockBitstream: fn(Handle, *mut NV_ENC_LOCK_BITSTREAM) -> Status;
    unlock = nvEncUnlockBitstream: fn(Handle, Handle) -> Status;
}

static LOADED: Lazy<Result<&libloading::Library>> = Lazy::new(|| library::open(library::NVENC));

static API: Lazy<Result<Api>> = Lazy::new(|| {
    let (major, minor) = version()?;
    if (major, minor) < (NVENCAPI_MAJOR_VERSION, NVENCAPI_MINOR_VERSION) {
        return Err(error!(
            Unavailable,
            "the driver has NVENC API {major}.{minor}, and {NVENCAPI_MAJOR_VERSION}.{NVENCAPI_MINOR_VERSION} \
             is needed. Update the driver to {FIRST_DRIVER} or newer"
        ));
    }
    let mut list = RawStruct::new(NV_ENCODE_API_FUNCTION_LIST_VER);
    fill("NvEncodeAPICreateInstance", list.as_mut_ptr())?;
    Api::from_list(&list)
});

pub fn api() -> Result<&'static Api> {
    API.as_ref().map_err(Clone::clone)
}

/// Whether the library is there and new enough. It opens no GPU.
pub fn available() -> Result<()> {
    api().map(drop)
}

/// Whether the library is there but older than the bindings. It opens no GPU.
pub fn driver_is_too_old() -> bool {
    version().is_ok_and(|found| found < (NVENCAPI_MAJOR_VERSION, NVENCAPI_MINOR_VERSION))
}

fn version() -> Result<(u32, u32)> {
    let mut packed = 0u32;
    fill("NvEncodeAPIGetMaxSupportedVersion", &raw mut packed)?;
    Ok((packed >> 4, packed & 0xf))
}

/// Calls one of the library's two exports, each of which fills in what its argument points to.
fn fill<T>(name: &str, target: *mut T) -> Result<()> {
    let library = LOADED.as_ref().map_err(Clone::clone)?;
    // SAFETY: both callers pass the type that the export takes.
    let function =
        unsafe { library.get::<unsafe extern "C" fn(*mut T) -> Status>(name) }.map_err(|_| {
            error!(
                Unavailable,
                "{LIBRARY} lacks {name}. Update the driver to {FIRST_DRIVER} or newer"
            )
        })?;
    // SAFETY: the target is writable.
    match unsafe { function(target) } {
        Status::SUCCESS => Ok(()),
        status => Err(error!(Unavailable, "{name} failed: {status}")),
    }
}

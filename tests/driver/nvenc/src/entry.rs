//! The library's two exports, its function table, and the table of sessions.

use std::collections::BTreeMap;
use std::ffi::c_char;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use nvidia_video_codec_sdk::sys::nvEncodeAPI::*;

use crate::card::Card;
use crate::config::{API_12_0, API_12_1, both};
use crate::resources::find;
use crate::session::{self, Session};
use crate::{
    Handle, INCOMPATIBLE_CLIENT_KEY, INVALID_PARAM, INVALID_VERSION, SUCCESS, Status,
    UNSUPPORTED_DEVICE, control, cuda, queries, resources,
};

const CUDA_DEVICE: u32 = 1;
const ENCODER_BUSY: Status = 18;
const DEFAULT_API: u32 = 13 << 4;

static SESSIONS: Mutex<BTreeMap<Handle, Arc<Mutex<Session>>>> = Mutex::new(BTreeMap::new());

/// No handle is used twice, so a stale one is always caught.
pub fn new_handle() -> Handle {
    static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
    NEXT.fetch_add(16, Ordering::Relaxed)
}

pub fn with_session(
    call: &str,
    handle: Handle,
    work: impl FnOnce(&mut Session) -> Status,
) -> Status {
    let session = Arc::clone(find(&mut SESSIONS.lock().unwrap(), handle, "session"));
    let mut session = session.lock().unwrap();
    match control::injected(call) {
        Some(status) => {
            // A caller cannot retry a release, so a release takes effect even when it is made to fail.
            if ["nvEncUn", "nvEncDestroy"]
                .iter()
                .any(|verb| call.starts_with(verb))
            {
                work(&mut session);
            }
            session.failed |= !matches!(status, ENCODER_BUSY | INVALID_PARAM);
            status
        }
        None => work(&mut session),
    }
}

fn newest_api() -> u32 {
    control::number("api").unwrap_or(DEFAULT_API)
}

unsafe extern "C" fn open(
    params: *mut NV_ENC_OPEN_ENCODE_SESSION_EX_PARAMS,
    opened: *mut Handle,
) -> Status {
    // SAFETY: the API's caller passes a whole struct and a writable handle.
    unsafe {
        check!(
            params,
            both(NV_ENC_OPEN_ENCODE_SESSION_EX_PARAMS_VER),
            reserved,
            reserved1,
            reserved2
        );
        require!(
            [API_12_0, API_12_1].contains(&(*params).apiVersion),
            "the API version is unknown"
        );
        require!(
            word!(params, deviceType) == CUDA_DEVICE,
            "the device is no CUDA context"
        );
        if let Some(status) = control::injected("nvEncOpenEncodeSessionEx") {
            return status;
        }
        let context = (*params).device as usize;
        let Some(gpu) = cuda::device(context) else {
            return NVENCSTATUS::NV_ENC_ERR_INVALID_DEVICE as Status;
        };
        let Some(card) = Card::of_gpu(gpu as usize) else {
            return UNSUPPORTED_DEVICE;
        };
        let mut sessions = SESSIONS.lock().unwrap();
        if control::number("sessions").is_some_and(|limit| sessions.len() >= limit as usize) {
            return INCOMPATIBLE_CLIENT_KEY;
        }
        let handle = new_handle();
        sessions.insert(handle, Arc::new(Mutex::new(Session::new(context, card))));
        control::log(format_args!("open gpu={gpu}"));
        opened.write(handle);
    }
    SUCCESS
}

extern "C" fn destroy(handle: Handle) -> Status {
    with_session("nvEncDestroyEncoder", handle, |session| {
        require!(
            session.held() == 0 || session.failed,
            "the encoder is destroyed without a flush"
        );
        require!(
            session.resources.is_empty(),
            "the encoder is destroyed before its resources"
        );
        SUCCESS
    });
    SESSIONS.lock().unwrap().remove(&handle);
    control::log("destroy");
    SUCCESS
}

extern "C" fn last_error(_session: Handle) -> *const c_char {
    c"The test asked for this failure.".as_ptr()
}

extern "C" fn not_offered() -> Status {
    control::violation(format_args!(
        "a function was called that is deprecated or not for Linux"
    ))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn NvEncodeAPIGetMaxSupportedVersion(version: *mut u32) -> Status {
    // SAFETY: the API's caller passes a writable number.
    unsafe { version.write(newest_api()) };
    SUCCESS
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn NvEncodeAPICreateInstance(
    list: *mut NV_ENCODE_API_FUNCTION_LIST,
) -> Status {
    macro_rules! fill {
        ($($entry:ident = $function:path),+ $(,)?) => {
            $((&raw mut (*list).$entry).cast::<*const ()>().write($function as *const ());)+
        };
    }
    // SAFETY: the API's caller passes a whole struct, and each function has the entry's ABI.
    unsafe {
        check!(
            list,
            both(NV_ENCODE_API_FUNCTION_LIST_VER),
            reserved,
            reserved2
        );
        let version = (*list).version;
        if (version & 0xff) << 4 | (version >> 24 & 0xf) > newest_api() {
            return INVALID_VERSION;
        }
        fill! {
            nvEncOpenEncodeSessionEx = open, nvEncDestroyEncoder = destroy, nvEncGetLastErrorString = last_error,
            nvEncGetEncodeGUIDCount = queries::codec_count, nvEncGetEncodeGUIDs = queries::codecs,
            nvEncGetEncodeProfileGUIDCount = queries::profile_count, nvEncGetEncodeProfileGUIDs = queries::profiles,
            nvEncGetEncodePresetCount = queries::preset_count, nvEncGetEncodePresetGUIDs = queries::presets,
            nvEncGetInputFormatCount = queries::format_count, nvEncGetInputFormats = queries::formats,
            nvEncGetEncodeCaps = queries::caps, nvEncGetEncodePresetConfigEx = queries::preset,
            nvEncInitializeEncoder = session::initialize, nvEncReconfigureEncoder = session::reconfigure,
            nvEncSetIOCudaStreams = session::set_streams, nvEncGetSequenceParams = session::parameter_sets,
            nvEncEncodePicture = session::encode, nvEncLockBitstream = session::lock,
            nvEncRegisterResource = resources::register, nvEncUnregisterResource = resources::unregister,
            nvEncMapInputResource = resources::map, nvEncUnmapInputResource = resources::release_input,
            nvEncCreateInputBuffer = resources::create_input, nvEncDestroyInputBuffer = resources::release_input,
            nvEncLockInputBuffer = resources::lock_input, nvEncUnlockInputBuffer = resources::unlock_input,
            nvEncCreateBitstreamBuffer = resources::create_bitstream,
            nvEncDestroyBitstreamBuffer = resources::destroy_bitstream,
            nvEncUnlockBitstream = resources::unlock_bitstream,
            nvEncOpenEncodeSession = not_offered, nvEncGetEncodePresetConfig = not_offered,
            nvEncRegisterAsyncEvent = not_offered, nvEncUnregisterAsyncEvent = not_offered,
        }
    }
    SUCCESS
}

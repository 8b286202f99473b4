//! An encode session in synchronous mode, the only one on Linux.

use std::collections::HashMap;
use std::ffi::CStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use nvidia_video_codec_sdk::sys::nvEncodeAPI::*;
use parking_lot::Mutex;

use super::api::{Api, Handle, Status, api};
use super::chip::has_engine;
use super::limits::Limits;
use super::params::{EncoderParams, FieldOrder, RawParams};
use super::raw_struct::{RawStruct, put};
use super::resources::{Bitstream, MappedInput, RegisteredInput};
use crate::driver::cuda::{Context, Stream};
use crate::error::{Error, Result, error};

/// The API asks for a retry "after a few milliseconds" when the engine's queue is full.
const BUSY_PAUSE: Duration = Duration::from_millis(2);
const BUSY_RETRIES: u32 = 1000;

/// What must be released before the session is destroyed. Handles are kept as addresses.
#[derive(Default)]
pub(super) struct Handles {
    pub registered: HashMap<u64, RegisteredInput>,
    pub next_id: u64,
    pub idle_bitstreams: Vec<usize>,
}

/// The part of a session that registrations share. They are cached on memories, so this can outlive the
/// session. Its `resources` are then empty, and its handle is no longer used.
pub(super) struct SessionCore {
    pub api: &'static Api,
    context: Context,
    handle: usize,
    /// This lock also serialises all calls to the driver, except those that lock and unlock a
    /// bitstream.
    pub resources: Mutex<Handles>,
}

impl SessionCore {
    /// Makes one call with the context current.
    pub fn status_of(&self, call: impl FnOnce(Handle) -> Status) -> Result<Status> {
        let _current = self.context.enter()?;
        Ok(call(self.handle as Handle))
    }

    pub fn call(&self, name: &str, call: impl FnOnce(Handle) -> Status) -> Result<()> {
        match self.status_of(call)? {
            Status::SUCCESS => Ok(()),
            status => Err(self.failure(name, status)),
        }
    }

    /// For a call that frees something: if it fails, nothing more can be done.
    pub fn release(&self, function: unsafe extern "C" fn(Handle, Handle) -> Status, object: usize) {
        // SAFETY: each caller passes a live object of this session, of the function's kind, once.
        let _ = self.status_of(|session| unsafe { function(session, object as Handle) });
    }

    fn failure(&self, name: &str, status: Status) -> Error {
        // SAFETY: the session is live, and the string is its own or null.
        let detail = unsafe {
            let text = (self.api.last_error)(self.handle as Handle);
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
        };
        status.to_error(name, &detail.unwrap_or_default())
    }
}

/// One picture for [`Session::encode`].
pub struct PictureParams<'a> {
    pub input: &'a MappedInput,
    pub output: &'a Bitstream,
    /// Comes back with the picture's bitstream.
    pub number: u64,
    pub force_idr: bool,
    pub fields: Option<FieldOrder>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SubmitStatus {
    /// Work has gone to the engine, for this picture or for earlier ones.
    Started,
    /// The picture waits for later ones, and its bitstream must not be locked yet.
    NeedMoreInput,
}

pub struct Session {
    pub(super) core: Arc<SessionCore>,
    id: u64,
    /// The driver is given the address of the stream's handle, and may keep it.
    stream_handle: Box<Mutex<usize>>,
    _stream: Stream,
}

fn open_handle(api: &Api, context: &Context) -> Result<Result<Handle, Status>> {
    let mut params = RawStruct::<NV_ENC_OPEN_ENCODE_SESSION_EX_PARAMS>::new(
        NV_ENC_OPEN_ENCODE_SESSION_EX_PARAMS_VER,
    );
    put!(
        params,
        deviceType = NV_ENC_DEVICE_TYPE::NV_ENC_DEVICE_TYPE_CUDA,
        device = context.raw(),
        apiVersion = NVENCAPI_VERSION,
    );
    let _current = context.enter()?;
    let mut handle: Handle = std::ptr::null_mut();
    // SAFETY: the parameters are complete and name a live context.
    let status = unsafe { (api.open)(params.as_mut_ptr(), &mut handle) };
    if status == Status::SUCCESS {
        return Ok(Ok(handle));
    }
    if !handle.is_null() {
        // SAFETY: the API demands this after a failed open.
        unsafe { (api.destroy)(handle) };
    }
    Ok(Err(status))
}

fn refusal(status: Status, context: &Context) -> Error {
    let gpu = &context.device().name;
    match status {
        Status::NO_ENCODE_DEVICE | Status::UNSUPPORTED_DEVICE if !has_engine(context.device()) => {
            error!(Unavailable, "{gpu} has no NVENC encoder: {status}")
        }
        Status::NO_ENCODE_DEVICE | Status::UNSUPPORTED_DEVICE => error!(
            Unavailable,
            "the driver withholds NVENC on {gpu}: {status}. Some drivers do so in a container that is given \
             only some of the host's GPUs. Give the container every GPU, or update the driver and the \
             NVIDIA Container Toolkit"
        ),
        Status::OUT_OF_MEMORY | Status::INCOMPATIBLE_CLIENT_KEY => error!(
            Unavailable,
            "{gpu} refused another NVENC session: {status}. This usually means that the driver's limit on \
             concurrent encoders on a GeForce is reached. Stop another encoder, or use backend=cuda"
        ),
        _ => error!(Unavailable, "cannot open NVENC on {gpu}: {status}"),
    }
}

impl Session {
    /// Opens a session that reads each input after the work already queued on `stream`.
    pub fn open(context: &Context, stream: &Stream) -> Result<Arc<Self>> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let api = api()?;
        let handle = open_handle(api, context)?.map_err(|status| refusal(status, context))?;
        let core = SessionCore {
            api,
            context: context.clone(),
            handle: handle as usize,
            resources: Mutex::default(),
        };
        Ok(Arc::new(Self {
            core: Arc::new(core),
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            stream_handle: Box::new(Mutex::new(stream.raw() as usize)),
            _stream: stream.clone(),
        }))
    }

    /// Differs from that of every other session of the process, past or present.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Makes a call under the session's lock.
    fn call(&self, name: &str, call: impl FnOnce(&Api, Handle) -> Status) -> Result<()> {
        let _exclusive = self.core.resources.lock();
        self.core.call(name, |session| call(self.core.api, session))
    }

    fn profiles(&self) -> Result<Vec<GUID>> {
        let mut count = 0;
        // SAFETY: the count is writable.
        self.call("nvEncGetEncodeProfileGUIDCount", |api, session| unsafe {
            (api.profile_count)(session, NV_ENC_CODEC_H264_GUID, &mut count)
        })?;
        let mut profiles = vec![GUID::default(); count as usize];
        let (first, capacity) = (profiles.as_mut_ptr(), count);
        // SAFETY: the list has that capacity, and the count is writable.
        self.call("nvEncGetEncodeProfileGUIDs", |api, session| unsafe {
            (api.profiles)(session, NV_ENC_CODEC_H264_GUID, first, capacity, &mut count)
        })?;
        profiles.truncate(count as usize);
        Ok(profiles)
    }

    pub fn limits(&self) -> Result<Limits> {
        Limits::query(self.profiles()?, |capability| {
            let mut query = RawStruct::<NV_ENC_CAPS_PARAM>::new(NV_ENC_CAPS_PARAM_VER);
            put!(query, capsToQuery = capability);
            let mut value = 0;
            // SAFETY: the query is complete and the value writable.
            self.call("nvEncGetEncodeCaps", |api, session| unsafe {
                (api.capability)(
                    session,
                    NV_ENC_CODEC_H264_GUID,
                    query.as_mut_ptr(),
                    &mut value,
                )
            })?;
            Ok(value.max(0) as u32)
        })
    }

    pub fn raw_params(&self, params: &EncoderParams) -> Result<RawParams> {
        let mut preset = RawStruct::<NV_ENC_PRESET_CONFIG>::new(NV_ENC_PRESET_CONFIG_VER);
        put!(preset, presetCfg.version = NV_ENC_CONFIG_VER);
        // SAFETY: the struct has both of its versions.
        self.call("nvEncGetEncodePresetConfigEx", |api, session| unsafe {
            (api.preset)(
                session,
                NV_ENC_CODEC_H264_GUID,
                params.preset,
                params.tuning,
                preset.as_mut_ptr(),
            )
        })?;
        Ok(RawParams::new(preset, params))
    }

    pub fn initialize(&self, raw: &mut RawParams) -> Result<()> {
        // SAFETY: the parameters are complete and outlive the call.
        self.call("nvEncInitializeEncoder", |api, session| unsafe {
            (api.initialize)(session, raw.for_initialize())
        })?;
        let stream = self.stream_handle.data_ptr();
        // SAFETY: the stream, and the box that holds its handle, outlive the session.
        self.call("nvEncSetIOCudaStreams", |api, session| unsafe {
            (api.set_streams)(session, stream, stream)
        })
    }

    /// With `restart`, the next picture is an IDR and rate control begins anew.
    pub fn reconfigure(&self, raw: &mut RawParams, restart: bool) -> Result<()> {
        // SAFETY: the parameters are complete and outlive the call.
        self.call("nvEncReconfigureEncoder", |api, session| unsafe {
            (api.reconfigure)(session, raw.for_reconfigure(restart))
        })
    }

    /// The SPS and PPS in Annex B. Call it on the thread that encodes.
    pub fn parameter_sets(&self) -> Result<Vec<u8>> {
        let (mut bytes, mut size) = (vec![0u8; 1024], 0u32);
        let mut payload =
            RawStruct::<NV_ENC_SEQUENCE_PARAM_PAYLOAD>::new(NV_ENC_SEQUENCE_PARAM_PAYLOAD_VER);
        put!(
            payload,
            inBufferSize = bytes.len() as u32,
            spsppsBuffer = bytes.as_mut_ptr(),
            outSPSPPSPayloadSize = &raw mut size,
        );
        // SAFETY: the payload points to a buffer of the stated size, and to a writable size.
        self.call("nvEncGetSequenceParams", |api, session| unsafe {
            (api.parameter_sets)(session, payload.as_mut_ptr())
        })?;
        bytes.truncate(size as usize);
        Ok(bytes)
    }

    /// The caller keeps the input and the output until the picture has been retrieved.
    pub fn encode(&self, frame: &PictureParams) -> Result<SubmitStatus> {
        use NV_ENC_PIC_FLAGS::NV_ENC_PIC_FLAG_FORCEIDR;
        let structure = match frame.fields {
            None => NV_ENC_PIC_STRUCT::NV_ENC_PIC_STRUCT_FRAME,
            Some(FieldOrder::TopFirst) => NV_ENC_PIC_STRUCT::NV_ENC_PIC_STRUCT_FIELD_TOP_BOTTOM,
            Some(FieldOrder::BottomFirst) => NV_ENC_PIC_STRUCT::NV_ENC_PIC_STRUCT_FIELD_BOTTOM_TOP,
        };
        let layout = frame.input.layout;
        let mut picture = RawStruct::<NV_ENC_PIC_PARAMS>::new(NV_ENC_PIC_PARAMS_VER);
        put!(
            picture,
            inputWidth = layout.width,
            inputHeight = layout.height,
            inputPitch = layout.pitch,
            encodePicFlags = if frame.force_idr {
                NV_ENC_PIC_FLAG_FORCEIDR as u32
            } else {
                0
            },
            frameIdx = frame.number as u32,
            inputTimeStamp = frame.number,
            inputBuffer = frame.input.handle,
            outputBitstream = frame.output.handle,
            bufferFmt = layout.format(),
            pictureStruct = structure,
        );
        self.submit(picture)
    }

    /// Sends every held picture to the engine.
    pub fn end_stream(&self) -> Result<()> {
        let mut picture = RawStruct::<NV_ENC_PIC_PARAMS>::new(NV_ENC_PIC_PARAMS_VER);
        put!(
            picture,
            encodePicFlags = NV_ENC_PIC_FLAGS::NV_ENC_PIC_FLAG_EOS
        );
        self.submit(picture).map(drop)
    }

    fn submit(&self, mut picture: RawStruct<NV_ENC_PIC_PARAMS>) -> Result<SubmitStatus> {
        let core = &self.core;
        for _ in 0..BUSY_RETRIES {
            let exclusive = core.resources.lock();
            // SAFETY: the parameters are complete, and their handles are live ones of this session.
            let encode = |session| unsafe { (core.api.encode)(session, picture.as_mut_ptr()) };
            match core.status_of(encode)? {
                Status::SUCCESS => return Ok(SubmitStatus::Started),
                Status::NEED_MORE_INPUT => return Ok(SubmitStatus::NeedMoreInput),
                Status::ENCODER_BUSY => drop(exclusive),
                status => return Err(core.failure("nvEncEncodePicture", status)),
            }
            std::thread::sleep(BUSY_PAUSE);
        }
        Err(Status::ENCODER_BUSY.to_error("nvEncEncodePicture", ""))
    }
}

impl Drop for Session {
    /// Every mapping and busy bitstream holds the session, so only idle resources are left.
    fn drop(&mut self) {
        let core = &self.core;
        let mut resources = core.resources.lock();
        for (_, entry) in resources.registered.drain() {
            core.release(core.api.unregister, entry.handle);
        }
        for bitstream in resources.idle_bitstreams.drain(..) {
            core.release(core.api.destroy_bitstream, bitstream);
        }
        // SAFETY: nothing of the session is left, and registrations find their entries gone.
        let _ = core.status_of(|session| unsafe { (core.api.destroy)(session) });
    }
}

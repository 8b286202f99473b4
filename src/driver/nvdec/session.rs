//! A decoder session: its surfaces, decoding into them, and mapping them for CUDA.

use std::ffi::c_ulong;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::{fmt, ptr};

use nvidia_video_codec_sdk::sys::cuviddec::{
    CUVIDDECODECREATEINFO, CUVIDGETDECODESTATUS, CUVIDPROCPARAMS, CUVIDRECONFIGUREDECODERINFO,
    CUvideodecoder, cudaVideoCreateFlags, cudaVideoDeinterlaceMode, cudaVideoSurfaceFormat,
    cuvidDecodeStatus,
};

use super::api::{self, Api, call};
use super::{ChromaFormat, CodecType, CodedPicture, DisplayInfo, Profile};
use crate::driver::cuda::{Context, Stream, check};
use crate::error::Result;

/// `CUDA_ERROR_NOT_SUPPORTED`.
const NOT_SUPPORTED: u32 = 801;

/// What a session is opened with. Sizes are coded widths and heights.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SessionConfig {
    pub profile: Profile,
    pub size: (u32, u32),
    /// The size up to which it can be reconfigured in place.
    pub max_size: (u32, u32),
    /// The rows of a picture that reach an output surface, from the top.
    pub rows: u32,
    pub decode_surfaces: u32,
    pub output_surfaces: u32,
}

impl SessionConfig {
    /// Whether a session with this configuration can decode `wanted` without being reconfigured.
    pub fn satisfies(&self, wanted: &Self) -> bool {
        self.has_room_for(wanted) && (self.size, self.rows) == (wanted.size, wanted.rows)
    }

    /// Whether it can be reconfigured for `wanted`.
    pub fn has_room_for(&self, wanted: &Self) -> bool {
        wanted.profile == self.profile
            && wanted.decode_surfaces <= self.decode_surfaces
            && wanted.output_surfaces <= self.output_surfaces
            && wanted.size.0 <= self.max_size.0
            && wanted.size.1 <= self.max_size.1
    }

    /// The size of an output surface, which has to be even. The picture fills its top left.
    fn output_size(&self) -> (u32, u32) {
        (
            self.size.0.next_multiple_of(2),
            self.rows.next_multiple_of(2),
        )
    }

    /// The driver rounds an odd display area down, and would leave out the last row and column.
    fn display_corner(&self) -> (i16, i16) {
        let (width, height) = self.output_size();
        (width as i16, height as i16)
    }
}

impl fmt::Display for SessionConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Profile {
            codec,
            chroma,
            depth,
        } = self.profile;
        let ((width, height), (max_width, max_height)) = (self.size, self.max_size);
        write!(
            f,
            "{codec:?}, {chroma:?}, {depth}-bit, {width}x{height} (up to {max_width}x{max_height}), \
             {} output rows, {} decode and {} output surfaces",
            self.rows, self.decode_surfaces, self.output_surfaces
        )
    }
}

struct Decoder {
    api: &'static Api,
    raw: CUvideodecoder,
    context: Context,
}

// SAFETY: a session belongs to no thread, and NVIDIA documents unmapping beside decoding as safe.
unsafe impl Send for Decoder {}
// SAFETY: as above. All other calls go through `&mut Session`.
unsafe impl Sync for Decoder {}

impl Drop for Decoder {
    fn drop(&mut self) {
        let _current = self.context.enter();
        // SAFETY: the session is live, every mapping has been dropped, and its stream has read them all.
        unsafe { (self.api.cuvidDestroyDecoder)(self.raw) };
    }
}

/// Writes the output surfaces, and may still be reading one that has been unmapped.
struct OutputStream(Stream);

impl Drop for OutputStream {
    fn drop(&mut self) {
        let _ = self.0.synchronize();
    }
}

struct Handle {
    /// First, so that its work ends before the surfaces are freed.
    stream: OutputStream,
    decoder: Decoder,
}

pub struct Session {
    handle: Arc<Handle>,
    config: SessionConfig,
    /// The driver has refused to decode or to map a picture.
    has_failed: bool,
}

/// A session that has no stream and nothing mapped.
pub struct IdleSession {
    decoder: Decoder,
    config: SessionConfig,
}

impl IdleSession {
    pub fn config(&self) -> SessionConfig {
        self.config
    }

    pub fn context(&self) -> &Context {
        &self.decoder.context
    }

    /// `stream` is of the session's context.
    pub fn resume(self, stream: &Stream) -> Session {
        let (stream, decoder) = (OutputStream(stream.clone()), self.decoder);
        Session {
            handle: Arc::new(Handle { stream, decoder }),
            config: self.config,
            has_failed: false,
        }
    }
}

/// What the engine says of a picture.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DecodeStatus {
    Clean,
    Damaged,
    /// The picture is unfinished, or this GPU gives no status for the codec.
    Unknown,
}

impl Session {
    /// `stream` is the one on which all its surfaces are mapped.
    pub fn open(stream: &Stream, config: SessionConfig) -> Result<Self> {
        use cudaVideoSurfaceFormat::*;
        let Profile {
            codec,
            chroma,
            depth,
        } = config.profile;
        let (width, height) = config.size;
        let mut info = CUVIDDECODECREATEINFO {
            ulWidth: width.into(),
            ulHeight: height.into(),
            ulMaxWidth: config.max_size.0.into(),
            ulMaxHeight: config.max_size.1.into(),
            ulTargetWidth: config.output_size().0.into(),
            ulTargetHeight: config.output_size().1.into(),
            ulNumDecodeSurfaces: config.decode_surfaces.into(),
            ulNumOutputSurfaces: config.output_surfaces.into(),
            CodecType: codec,
            ChromaFormat: chroma,
            bitDepthMinus8: (depth - 8).into(),
            OutputFormat: match (chroma == ChromaFormat::cudaVideoChromaFormat_444, depth > 8) {
                (false, false) => cudaVideoSurfaceFormat_NV12,
                (false, true) => cudaVideoSurfaceFormat_P016,
                (true, false) => cudaVideoSurfaceFormat_YUV444,
                (true, true) => cudaVideoSurfaceFormat_YUV444_16Bit,
            },
            DeinterlaceMode: cudaVideoDeinterlaceMode::cudaVideoDeinterlaceMode_Weave,
            ulCreationFlags: cudaVideoCreateFlags::cudaVideoCreate_PreferCUVID as c_ulong,
            ..Default::default()
        };
        (info.display_area.right, info.display_area.bottom) = config.display_corner();
        let api = api::get()?;
        let _current = stream.context().enter()?;
        let mut raw = ptr::null_mut();
        // SAFETY: both pointers are valid and a context is current.
        unsafe { call!(api, cuvidCreateDecoder(&mut raw, &mut info)) }?;
        let context = stream.context().clone();
        let decoder = Decoder { api, raw, context };
        Ok(IdleSession { decoder, config }.resume(stream))
    }

    /// Waits for its stream and lets go of that. A session that has a surface mapped, or has had a failure, is
    /// dropped instead.
    pub fn into_idle(self) -> Option<IdleSession> {
        let Handle { stream, decoder } = Arc::into_inner(self.handle)?;
        let is_sound = stream.0.synchronize().is_ok() && !self.has_failed;
        let config = self.config;
        is_sound.then_some(IdleSession { decoder, config })
    }

    pub fn config(&self) -> SessionConfig {
        self.config
    }

    /// Changes the size in place, and returns whether it did. The size must be within the session's maximum,
    /// and no surface may be mapped. Call it from the parser's sequence callback.
    pub fn reconfigure(&mut self, wanted: &SessionConfig) -> bool {
        let is_unmapped = Arc::strong_count(&self.handle) == 1;
        is_unmapped && self.config.has_room_for(wanted) && self.resize(wanted).is_ok()
    }

    fn resize(&mut self, wanted: &SessionConfig) -> Result<()> {
        let ((width, height), rows) = (wanted.size, wanted.rows);
        let mut info = CUVIDRECONFIGUREDECODERINFO {
            ulWidth: width,
            ulHeight: height,
            ulTargetWidth: wanted.output_size().0,
            ulTargetHeight: wanted.output_size().1,
            ulNumDecodeSurfaces: self.config.decode_surfaces,
            ..Default::default()
        };
        (info.display_area.right, info.display_area.bottom) = wanted.display_corner();
        self.handle.stream.0.synchronize()?;
        let Decoder { api, raw, context } = &self.handle.decoder;
        let _current = context.enter()?;
        // SAFETY: the session is live, the size is within its maximum, and nothing reads its surfaces.
        unsafe { call!(api, cuvidReconfigureDecoder(*raw, &mut info)) }?;
        (self.config.size, self.config.rows) = (wanted.size, rows);
        Ok(())
    }

    /// Queues a picture on the engine.
    pub fn decode(&mut self, picture: CodedPicture) -> Result<()> {
        let Decoder { api, raw, context } = &self.handle.decoder;
        let _current = context.enter()?;
        // SAFETY: the session is live, and the parameters are the parser's own.
        unsafe { call!(api, cuvidDecodePicture(*raw, picture.0)) }
            .inspect_err(|_| self.has_failed = true)
    }

    /// Waits for a surface to be decoded, and queues its conversion to linear memory on the session's stream.
    pub fn map(&mut self, display: DisplayInfo) -> Result<MappedSurface> {
        let mut params = CUVIDPROCPARAMS {
            progressive_frame: display.progressive.into(),
            top_field_first: display.top_field_first.into(),
            unpaired_field: (display.repeated_fields < 0).into(),
            output_stream: self.handle.stream.0.raw().cast(),
            ..Default::default()
        };
        let Decoder { api, raw, context } = &self.handle.decoder;
        let _current = context.enter()?;
        let (mut address, mut pitch) = (0, 0);
        // SAFETY: the session and the stream are live, and the pointers are valid.
        unsafe {
            call!(
                api,
                cuvidMapVideoFrame64(*raw, display.surface, &mut address, &mut pitch, &mut params)
            )
        }
        .inspect_err(|_| self.has_failed = true)?;
        Ok(MappedSurface {
            handle: Arc::clone(&self.handle),
            address,
            pitch: pitch as usize,
            size: self.config.output_size(),
        })
    }

    /// Whether the engine found errors in a surface that it has finished. NVIDIA promises an answer only for
    /// H.264 and H.265, from Maxwell on.
    pub fn status(&mut self, surface: i32) -> Result<DecodeStatus> {
        let Decoder { api, raw, context } = &self.handle.decoder;
        let _current = context.enter()?;
        let mut report = MaybeUninit::<CUVIDGETDECODESTATUS>::zeroed();
        // SAFETY: the session is live, and the pointer is valid.
        let result = unsafe { (api.cuvidGetDecodeStatus)(*raw, surface, report.as_mut_ptr()) };
        let is_vp9 = self.config.profile.codec == CodecType::cudaVideoCodec_VP9;
        if result == NOT_SUPPORTED || (is_vp9 && result != 0) {
            return Ok(DecodeStatus::Unknown);
        }
        check("cuvidGetDecodeStatus", result)?;
        // SAFETY: the status is the first field, read as the integer it is in C.
        let status = unsafe { report.as_ptr().cast::<u32>().read() };
        Ok(
            if status >= cuvidDecodeStatus::cuvidDecodeStatus_Error as u32 {
                DecodeStatus::Damaged
            } else if status == cuvidDecodeStatus::cuvidDecodeStatus_Success as u32 {
                DecodeStatus::Clean
            } else {
                DecodeStatus::Unknown
            },
        )
    }
}

/// A decoded picture in device memory. Its planes follow one another without a gap.
///
/// It may be dropped as soon as its readers are queued on the session's stream. Unmapping only lets a later
/// mapping write the surface, which that does on the same stream. Upstream's decoders rely on this too.
pub struct MappedSurface {
    handle: Arc<Handle>,
    address: u64,
    pitch: usize,
    size: (u32, u32),
}

impl MappedSurface {
    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn pitch(&self) -> usize {
        self.pitch
    }

    pub fn size(&self) -> (u32, u32) {
        self.size
    }
}

impl Drop for MappedSurface {
    fn drop(&mut self) {
        let Decoder { api, raw, context } = &self.handle.decoder;
        let _current = context.enter();
        // SAFETY: the session is live and the address is mapped.
        unsafe { (api.cuvidUnmapVideoFrame64)(*raw, self.address) };
    }
}

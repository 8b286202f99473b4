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
use super::{ChromaFormat, CodedPicture, DisplayInfo, Profile};
use crate::driver::cuda::{Stream, check};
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

    fn has_room_for(&self, wanted: &Self) -> bool {
        wanted.profile == self.profile
            && wanted.decode_surfaces <= self.decode_surfaces
            && wanted.size.0 <= self.max_size.0
            && wanted.size.1 <= self.max_size.1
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

struct Handle {
    api: &'static Api,
    raw: CUvideodecoder,
    /// Writes the output surfaces, and may still be reading one that has been unmapped.
    stream: Stream,
}

// SAFETY: a session belongs to no thread, and NVIDIA documents unmapping beside decoding as safe.
unsafe impl Send for Handle {}
// SAFETY: as above. All other calls go through `&mut Session`.
unsafe impl Sync for Handle {}

impl Drop for Handle {
    fn drop(&mut self) {
        let _ = self.stream.synchronize();
        let _current = self.stream.context().enter();
        // SAFETY: the session is live, every mapping has been dropped, and the stream has read them all.
        unsafe { (self.api.cuvidDestroyDecoder)(self.raw) };
    }
}

pub struct Session {
    handle: Arc<Handle>,
    config: SessionConfig,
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
            ulTargetWidth: width.into(),
            ulTargetHeight: config.rows.into(),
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
        (info.display_area.right, info.display_area.bottom) = (width as i16, config.rows as i16);
        let api = api::get()?;
        let _current = stream.context().enter()?;
        let mut raw = ptr::null_mut();
        // SAFETY: both pointers are valid and a context is current.
        unsafe { call!(api, cuvidCreateDecoder(&mut raw, &mut info)) }?;
        let handle = Arc::new(Handle {
            api,
            raw,
            stream: stream.clone(),
        });
        Ok(Self { handle, config })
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
            ulTargetWidth: width,
            ulTargetHeight: rows,
            ulNumDecodeSurfaces: self.config.decode_surfaces,
            ..Default::default()
        };
        (info.display_area.right, info.display_area.bottom) = (width as i16, rows as i16);
        let Handle { api, raw, stream } = &*self.handle;
        stream.synchronize()?;
        let _current = stream.context().enter()?;
        // SAFETY: the session is live, the size is within its maximum, and nothing reads its surfaces.
        unsafe { call!(api, cuvidReconfigureDecoder(*raw, &mut info)) }?;
        (self.config.size, self.config.rows) = (wanted.size, rows);
        Ok(())
    }

    /// Queues a picture on the engine.
    pub fn decode(&mut self, picture: CodedPicture) -> Result<()> {
        let Handle { api, raw, stream } = &*self.handle;
        let _current = stream.context().enter()?;
        // SAFETY: the session is live, and the parameters are the parser's own.
        unsafe { call!(api, cuvidDecodePicture(*raw, picture.0)) }
    }

    /// Waits for a surface to be decoded, and queues its conversion to linear memory on the session's stream.
    pub fn map(&mut self, display: DisplayInfo) -> Result<MappedSurface> {
        let mut params = CUVIDPROCPARAMS {
            progressive_frame: display.progressive.into(),
            top_field_first: display.top_field_first.into(),
            unpaired_field: (display.repeated_fields < 0).into(),
            output_stream: self.handle.stream.raw().cast(),
            ..Default::default()
        };
        let Handle { api, raw, stream } = &*self.handle;
        let _current = stream.context().enter()?;
        let (mut address, mut pitch) = (0, 0);
        // SAFETY: the session and the stream are live, and the pointers are valid.
        unsafe {
            call!(
                api,
                cuvidMapVideoFrame64(*raw, display.surface, &mut address, &mut pitch, &mut params)
            )
        }?;
        Ok(MappedSurface {
            handle: Arc::clone(&self.handle),
            address,
            pitch: pitch as usize,
            size: (self.config.size.0, self.config.rows),
        })
    }

    /// Whether the engine found errors in a surface that it has finished. GPUs before Maxwell do not say.
    pub fn is_damaged(&mut self, surface: i32) -> Result<bool> {
        let Handle { api, raw, stream } = &*self.handle;
        let _current = stream.context().enter()?;
        let mut report = MaybeUninit::<CUVIDGETDECODESTATUS>::zeroed();
        // SAFETY: the session is live, and the pointer is valid.
        let result = unsafe { (api.cuvidGetDecodeStatus)(*raw, surface, report.as_mut_ptr()) };
        if result == NOT_SUPPORTED {
            return Ok(false);
        }
        check("cuvidGetDecodeStatus", result)?;
        // SAFETY: the status is the first field, read as the integer it is in C.
        let status = unsafe { report.as_ptr().cast::<u32>().read() };
        Ok(status >= cuvidDecodeStatus::cuvidDecodeStatus_Error as u32)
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
        let Handle { api, raw, stream } = &*self.handle;
        let _current = stream.context().enter();
        // SAFETY: the session is live and the address is mapped.
        unsafe { (api.cuvidUnmapVideoFrame64)(*raw, self.address) };
    }
}

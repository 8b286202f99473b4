//! Decoder sessions.

use std::ffi::{CStr, c_char, c_void};
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use libloading::Library;
use nvidia_video_codec_sdk::sys::cuviddec::*;

const OUT_OF_MEMORY: u32 = 2;
const NO_DEVICE: u32 = 100;
const NOT_SUPPORTED: u32 = 801;
/// Makes the decoder the slowest part of a test's pipeline.
const DECODE_TIME: Duration = Duration::from_millis(2);

/// A target has an even size, and is scaled to unless its rectangle is as large as the display area.
macro_rules! assert_unscaled {
    ($info:expr) => {
        let (area, rectangle) = (&$info.display_area, &$info.target_rect);
        let target = ($info.ulTargetWidth as i16, $info.ulTargetHeight as i16);
        let filled = if rectangle.right == 0 {
            target
        } else {
            (rectangle.right, rectangle.bottom)
        };
        assert_eq!((area.right, area.bottom), filled, "the output is scaled");
        assert!(
            target.0 % 2 == 0 && target.1 % 2 == 0 && filled.0 <= target.0 && filled.1 <= target.1
        );
    };
}

static LIVE: AtomicUsize = AtomicUsize::new(0);
static OPENED: AtomicUsize = AtomicUsize::new(0);

/// Calls libcuda, which checks that a context is current, and returns its status if it fails.
macro_rules! cuda {
    ($name:literal, $($value:expr => $type:ty),*) => {{
        // SAFETY: each use states the function's documented signature and meets its rules.
        let status = unsafe { CUDA.get::<unsafe extern "C" fn($($type),*) -> u32>($name).unwrap()($($value),*) };
        check!(status);
    }};
}

// SAFETY: the plugin has loaded this library already.
static CUDA: LazyLock<Library> = LazyLock::new(|| unsafe { Library::new("libcuda.so.1") }.unwrap());

/// Counts a call that needs nothing else of libcuda, so that a test can make it fail.
pub fn step(function: &CStr) -> u32 {
    cuda!("test_cuda_step", function.as_ptr() => *const c_char);
    0
}

fn allocate(address: &mut u64, bytes: usize) -> u32 {
    cuda!("cuMemAlloc_v2", address => *mut u64, bytes => usize);
    0
}

#[derive(Clone)]
enum Picture {
    Pattern(u8),
    Stored(Vec<u8>),
}

impl Picture {
    fn of(access_unit: &[u8]) -> Self {
        let file = |folder| Path::new(&folder).join(crate::picture_name(access_unit));
        let stored =
            std::env::var_os(crate::PICTURES).and_then(|folder| std::fs::read(file(folder)).ok());
        stored.map_or(Self::Pattern(crate::seed(access_unit)), Self::Stored)
    }

    fn byte(&self, (width, height): (usize, usize), plane: usize, column: usize, row: usize) -> u8 {
        match self {
            Self::Pattern(seed) => crate::pattern(*seed, plane, column, row),
            Self::Stored(bytes) => bytes[(plane * height + row) * width + column],
        }
    }
}

pub struct Session {
    codec: cudaVideoCodec,
    size: (usize, usize),
    max_size: (usize, usize),
    /// The rows that reach an output surface.
    rows: usize,
    pictures: Vec<Option<Picture>>,
    decoded: usize,
    /// The surfaces that hold a damaged picture.
    damaged: Vec<i32>,
    /// The output surfaces, in one allocation. A mapping overwrites the first that is free.
    output: u64,
    mapped: Vec<bool>,
}

impl Session {
    fn address(&self, index: usize) -> u64 {
        self.output + (index * surface_bytes(self.max_size)) as u64
    }

    fn assert_unmapped(&self) {
        assert!(
            !self.mapped.contains(&true),
            "a session was changed or destroyed with a surface mapped"
        );
    }
}

fn surface_bytes((width, height): (usize, usize)) -> usize {
    pitch(width) * height.next_multiple_of(2) * 3 / 2
}

type Handle = Mutex<Session>;

fn pitch(width: usize) -> usize {
    width.next_multiple_of(256)
}

#[unsafe(no_mangle)]
pub extern "C" fn test_nvdec_sessions(live: &mut usize, opened: &mut usize) {
    (*live, *opened) = (LIVE.load(SeqCst), OPENED.load(SeqCst));
}

#[unsafe(no_mangle)]
pub extern "C" fn cuvidGetDecoderCaps(caps: &mut CUVIDDECODECAPS) -> u32 {
    let mut device = 0;
    cuda!("cuCtxGetDevice", &mut device => *mut i32);
    let gpus = std::env::var(crate::GPUS).unwrap_or_default();
    let gpu = gpus.split(',').nth(device as usize);
    match gpu {
        Some("none") => return 0,
        Some("refusing") => return NO_DEVICE,
        _ => {}
    }
    if (caps.eCodecType == cudaVideoCodec::cudaVideoCodec_H264 || gpu == Some("all"))
        && caps.eChromaFormat as u32 <= cudaVideoChromaFormat::cudaVideoChromaFormat_420 as u32
        && caps.nBitDepthMinus8 == 0
    {
        (caps.bIsSupported, caps.nNumNVDECs) = (1, 4);
        (caps.nMinWidth, caps.nMinHeight) = (48, 16);
        (caps.nMaxWidth, caps.nMaxHeight, caps.nMaxMBCount) = (4096, 4096, 65536);
    }
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuvidCreateDecoder(
    handle: &mut *mut Handle,
    info: &CUVIDDECODECREATEINFO,
) -> u32 {
    let limit = std::env::var(crate::MAX_SESSIONS).map_or(usize::MAX, |text| text.parse().unwrap());
    if LIVE
        .fetch_update(SeqCst, SeqCst, |live| (live < limit).then_some(live + 1))
        .is_err()
    {
        return OUT_OF_MEMORY;
    }
    assert!(info.ulNumDecodeSurfaces <= 32 && (1..=64).contains(&info.ulNumOutputSurfaces));
    assert!(info.ulWidth <= info.ulMaxWidth && info.ulMaxWidth <= 4096);
    assert!(info.ulHeight <= info.ulMaxHeight && info.ulMaxHeight <= 4096);
    let max_size = (info.ulMaxWidth as usize, info.ulMaxHeight as usize);
    assert_unscaled!(info);
    let (mut output, outputs) = (0, info.ulNumOutputSurfaces as usize);
    let status = allocate(&mut output, outputs * surface_bytes(max_size));
    if status != 0 {
        LIVE.fetch_sub(1, SeqCst);
        return status;
    }
    OPENED.fetch_add(1, SeqCst);
    *handle = Box::into_raw(Box::new(Mutex::new(Session {
        codec: info.CodecType,
        size: (info.ulWidth as usize, info.ulHeight as usize),
        rows: info.ulTargetHeight as usize,
        max_size,
        pictures: vec![None; info.ulNumDecodeSurfaces as usize],
        decoded: 0,
        damaged: Vec::new(),
        output,
        mapped: vec![false; outputs],
    })));
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuvidReconfigureDecoder(
    handle: &Handle,
    info: &CUVIDRECONFIGUREDECODERINFO,
) -> u32 {
    check!(step(c"cuvidReconfigureDecoder"));
    assert!(
        crate::parser::IN_SEQUENCE_CALLBACK.get(),
        "a session is reconfigured from the sequence callback"
    );
    assert_unscaled!(info);
    let mut session = handle.lock().unwrap();
    session.assert_unmapped();
    session.size = (info.ulWidth as usize, info.ulHeight as usize);
    session.rows = info.ulTargetHeight as usize;
    assert!(session.size.0 <= session.max_size.0 && session.size.1 <= session.max_size.1);
    // The header does not say that this clears the surfaces.
    session
        .pictures
        .iter_mut()
        .for_each(|old| _ = old.take_if(|it| matches!(it, Picture::Stored(_))));
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuvidDestroyDecoder(handle: Box<Handle>) -> u32 {
    let session = handle.into_inner().unwrap();
    session.assert_unmapped();
    LIVE.fetch_sub(1, SeqCst);
    cuda!("cuMemFree_v2", session.output => u64);
    0
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuvidDecodePicture(handle: &Handle, picture: &CUVIDPICPARAMS) -> u32 {
    check!(step(c"cuvidDecodePicture"));
    let mut session = handle.lock().unwrap();
    let size = (
        16 * picture.PicWidthInMbs as usize,
        16 * picture.FrameHeightInMbs as usize,
    );
    let own = (
        session.size.0.next_multiple_of(16),
        session.size.1.next_multiple_of(16),
    );
    assert_eq!(size, own, "the picture does not fit the session");
    // SAFETY: the parser's parameters describe its packet.
    let data = unsafe {
        std::slice::from_raw_parts(picture.pBitstreamData, picture.nBitstreamDataLen as usize)
    };
    let is_undecodable =
        data.ends_with(crate::DAMAGE_MARK) || picture.Reserved[0] == crate::parser::LACKS_REFERENCE;
    let surface = &mut session.pictures[picture.CurrPicIdx as usize];
    *surface = Some(match is_undecodable {
        true => surface.take().unwrap_or(Picture::Pattern(0)),
        false => Picture::of(data),
    });
    session
        .damaged
        .retain(|&surface| surface != picture.CurrPicIdx);
    if crate::is_chosen(crate::DAMAGED, &mut session.decoded) || is_undecodable {
        session.damaged.push(picture.CurrPicIdx);
    }
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuvidGetDecodeStatus(
    handle: &Handle,
    surface: i32,
    status: &mut CUVIDGETDECODESTATUS,
) -> u32 {
    check!(step(c"cuvidGetDecodeStatus"));
    let session = handle.lock().unwrap();
    if session.codec == cudaVideoCodec::cudaVideoCodec_VP9 {
        return NOT_SUPPORTED;
    }
    status.decodeStatus = match session.damaged.contains(&surface) {
        true => cuvidDecodeStatus::cuvidDecodeStatus_Error_Concealed,
        false => cuvidDecodeStatus::cuvidDecodeStatus_Success,
    };
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuvidMapVideoFrame64(
    handle: &Handle,
    surface: i32,
    address: &mut u64,
    pitch_out: &mut u32,
    params: &CUVIDPROCPARAMS,
) -> u32 {
    std::thread::sleep(DECODE_TIME);
    let mut session = handle.lock().unwrap();
    let free = session.mapped.iter().position(|mapped| !mapped);
    let free = free.expect("too many surfaces are mapped");
    let picture = session.pictures[surface as usize].as_ref();
    let picture = picture.expect("the surface was never decoded");
    let (width, height) = (session.size.0.next_multiple_of(2), session.rows);
    let mut bytes = vec![0; surface_bytes((width, height))];
    for (row, line) in bytes.chunks_mut(pitch(width)).enumerate() {
        for (column, byte) in line[..width].iter_mut().enumerate() {
            *byte = picture.byte(session.size, row / height, column, row % height);
        }
    }
    let stream = params.output_stream.cast::<c_void>();
    assert!(!stream.is_null(), "the NULL stream stalls all others");
    // A copy from pageable memory has read its source when it returns.
    cuda!("cuMemcpyHtoDAsync_v2", session.address(free) => u64, bytes.as_ptr() => *const u8, bytes.len() => usize, stream => *mut c_void);
    session.mapped[free] = true;
    (*address, *pitch_out) = (session.address(free), pitch(width) as u32);
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuvidUnmapVideoFrame64(handle: &Handle, address: u64) -> u32 {
    let mut session = handle.lock().unwrap();
    let index = (0..session.mapped.len()).find(|&index| session.address(index) == address);
    assert!(std::mem::take(&mut session.mapped[index.unwrap()]));
    // A caller cannot repeat a release that failed.
    step(c"cuvidUnmapVideoFrame64")
}

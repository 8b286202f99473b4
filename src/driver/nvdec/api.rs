//! The entry points of libnvcuvid, opened at run time.

use std::ffi::c_int;

use nvidia_video_codec_sdk::sys::cuviddec::{
    CUVIDDECODECAPS, CUVIDDECODECREATEINFO, CUVIDGETDECODESTATUS, CUVIDPICPARAMS, CUVIDPROCPARAMS,
    CUVIDRECONFIGUREDECODERINFO, CUvideodecoder,
};
use nvidia_video_codec_sdk::sys::nvcuvid::{
    CUVIDPARSERPARAMS, CUVIDSOURCEDATAPACKET, CUvideoparser,
};
use once_cell::sync::Lazy;

use crate::driver::cuda::Status;
use crate::driver::library;
use crate::driver::library::function_table;
use crate::error::{Result, error};

const LIBRARY: &str = library::NVDEC.name;

function_table! {
    pub struct Api {
        fn cuvidGetDecoderCaps(*mut CUVIDDECODECAPS) -> Status;
        fn cuvidCreateDecoder(*mut CUvideodecoder, *mut CUVIDDECODECREATEINFO) -> Status;
        fn cuvidReconfigureDecoder(CUvideodecoder, *mut CUVIDRECONFIGUREDECODERINFO) -> Status;
        fn cuvidDestroyDecoder(CUvideodecoder) -> Status;
        fn cuvidDecodePicture(CUvideodecoder, *mut CUVIDPICPARAMS) -> Status;
        fn cuvidGetDecodeStatus(CUvideodecoder, c_int, *mut CUVIDGETDECODESTATUS) -> Status;
        fn cuvidMapVideoFrame64(CUvideodecoder, c_int, *mut u64, *mut u32, *mut CUVIDPROCPARAMS) -> Status;
        fn cuvidUnmapVideoFrame64(CUvideodecoder, u64) -> Status;
        fn cuvidCreateVideoParser(*mut CUvideoparser, *mut CUVIDPARSERPARAMS) -> Status;
        fn cuvidParseVideoData(CUvideoparser, *mut CUVIDSOURCEDATAPACKET) -> Status;
        fn cuvidDestroyVideoParser(CUvideoparser) -> Status;
    }
}

pub fn get() -> Result<&'static Api> {
    static API: Lazy<Result<Api>> = Lazy::new(|| {
        Api::load(library::open(library::NVDEC)?).map_err(|symbol| {
            error!(
                Unavailable,
                "{LIBRARY} has no {symbol}. Update the NVIDIA driver"
            )
        })
    });
    API.as_ref().map_err(Clone::clone)
}

/// Calls an entry point, and names it in the error.
macro_rules! call {
    ($api:expr, $name:ident($($argument:expr),*)) => {
        $crate::driver::cuda::check(stringify!($name), ($api.$name)($($argument),*))
    };
}
pub(super) use call;

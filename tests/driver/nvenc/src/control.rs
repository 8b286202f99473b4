//! What a test can change and see.
//!
//! Options are `name=value` pairs separated by spaces, from `TEST_NVENC` or `test_nvenc_set`:
//!
//! | Option | Meaning |
//! |---|---|
//! | `log=PATH` | Append a line to this file for each event |
//! | `api=N` | The driver's API version, as major * 16 + minor |
//! | `cards=NAME,...` | The card of each GPU: `pascal`, `turing`, `ada` (the default), `blackwell`, or `none` for a GPU without NVENC. The last name holds for all further GPUs |
//! | `sessions=N` | How many sessions may be open at once |
//! | `profiles=N` | How many of the H.264 profiles it has. The last two are the subsets of High |
//! | `preset_bypass=0` | The lossless presets leave `qpPrimeYZeroTransformBypassFlag` to the caller, as the header allows |
//! | `hrd=1` | The SPS has HRD parameters, which name the bitrate. NVIDIA does not say when the driver writes them |
//! | `defect=NAME` | Encode wrongly and report success: `swap-chroma`, `swap-timestamps` (among the B-frames of a group) or `ignore-reconfigure` |
//! | `NV_ENC_CAPS_...=N` | The answer for that capability |
//! | `nvEncSomeCall=STATUS[,SKIP[,TIMES]]` | After SKIP good calls, fail TIMES (else all) with STATUS |
//!
//! A failure that a test asks of the libcuda stand-in can strike these calls too.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::io::Write;
use std::sync::{LazyLock, Mutex};

use nvidia_video_codec_sdk::sys::nvEncodeAPI::NVENCSTATUS;

use crate::Status;

const CUDA_OUT_OF_MEMORY: u32 = 2;
const CUDA_LAUNCH_FAILED: u32 = 719;

static OPTIONS: LazyLock<Mutex<BTreeMap<String, String>>> =
    LazyLock::new(|| Mutex::new(parse(&std::env::var("TEST_NVENC").unwrap_or_default()).collect()));

fn parse(text: &str) -> impl Iterator<Item = (String, String)> {
    let pairs = text
        .split_whitespace()
        .filter_map(|pair| pair.split_once('='));
    pairs.map(|(name, value)| (name.into(), value.into()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn test_nvenc_set(options: *const c_char) {
    // SAFETY: the caller passes a string.
    let text = unsafe { CStr::from_ptr(options) }.to_string_lossy();
    OPTIONS.lock().unwrap().extend(parse(&text));
}

pub fn text(name: &str) -> Option<String> {
    OPTIONS.lock().unwrap().get(name).cloned()
}

pub fn number(name: &str) -> Option<u32> {
    text(name)?.parse().ok()
}

pub fn has_defect(name: &str) -> bool {
    text("defect").is_some_and(|defect| defect == name)
}

/// The status with which this call is to fail, if any.
pub fn injected(call: &str) -> Option<Status> {
    planned(call).or_else(|| {
        Some(match crate::cuda::injected(call)? {
            CUDA_OUT_OF_MEMORY => NVENCSTATUS::NV_ENC_ERR_OUT_OF_MEMORY as Status,
            CUDA_LAUNCH_FAILED => NVENCSTATUS::NV_ENC_ERR_DEVICE_NOT_EXIST as Status,
            unlisted => unlisted,
        })
    })
}

fn planned(call: &str) -> Option<Status> {
    let mut options = OPTIONS.lock().unwrap();
    let plan = options.get_mut(call)?;
    let mut numbers = plan.split(',').map(|number| number.parse::<u32>().unwrap());
    let (status, skip, times) = (
        numbers.next()?,
        numbers.next().unwrap_or(0),
        numbers.next().unwrap_or(u32::MAX),
    );
    let fails = status != 0 && skip == 0 && times > 0;
    *plan = format!(
        "{status},{},{}",
        skip.saturating_sub(1),
        times - u32::from(fails)
    );
    fails.then_some(status)
}

pub fn log(line: impl std::fmt::Display) {
    if let Some(path) = OPTIONS.lock().unwrap().get("log") {
        let mut file = std::fs::File::options()
            .create(true)
            .append(true)
            .open(path)
            .unwrap();
        file.write_all(format!("{line}\n").as_bytes()).unwrap();
    }
}

pub fn violation(rule: std::fmt::Arguments) -> ! {
    eprintln!("NVENC contract broken: {rule}");
    std::process::abort()
}

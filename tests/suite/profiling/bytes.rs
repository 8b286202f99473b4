//! Our byte counts against an independent count of the same run: CUPTI's, or the test driver's.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gst::prelude::*;
use libloading::Library;

use super::{clip, pageable, pictures};
use crate::case;
use crate::support::{Level, driver, level, run, skip};

const DIRECTIONS: [&str; 3] = ["host-to-device", "device-to-host", "device-to-device"];
const BUFFER_BYTES: usize = 1 << 20;

static CUPTI: OnceLock<Library> = OnceLock::new();
static CUPTI_BYTES: [AtomicU64; 3] = [const { AtomicU64::new(0) }; 3];

/// The start of every version of `CUpti_ActivityMemcpy`.
#[repr(C)]
struct Copy {
    activity_kind: u32,
    copy_kind: u8,
    bytes: u64,
}

/// # Safety
/// `F` must be the function's type.
unsafe fn cupti<F: std::marker::Copy>(name: &str) -> F {
    // SAFETY: the caller gives the type, and the library is never closed.
    *unsafe { CUPTI.get().unwrap().get(name) }.unwrap()
}

extern "C" fn give_buffer(buffer: &mut *mut c_void, size: &mut usize, most_records: &mut usize) {
    // SAFETY: malloc has no preconditions.
    (*buffer, *size, *most_records) = (unsafe { libc::malloc(BUFFER_BYTES) }, BUFFER_BYTES, 0);
}

extern "C" fn take_buffer(_: *mut c_void, _: u32, buffer: *mut c_void, _: usize, filled: usize) {
    type Next = unsafe extern "C" fn(*mut c_void, usize, &mut *const Copy) -> u32;
    let mut record = std::ptr::null();
    // SAFETY: CUPTI has filled the buffer with copy records, the only kind enabled, and is done with it.
    unsafe {
        while cupti::<Next>("cuptiActivityGetNextRecord")(buffer, filled, &mut record) == 0 {
            let direction = match (*record).copy_kind {
                1 | 3 => 0,
                2 | 4 => 1,
                _ => 2,
            };
            CUPTI_BYTES[direction].fetch_add((*record).bytes, Relaxed);
        }
        libc::free(buffer);
    }
}

fn start_cupti() {
    const COPIES: u32 = 1;
    let folders = [
        "",
        "/usr/local/cuda/lib64/",
        "/usr/local/cuda/extras/CUPTI/lib64/",
    ];
    // SAFETY: CUPTI's initialisers have no preconditions.
    let open = |folder| unsafe { Library::new(format!("{folder}libcupti.so")) }.ok();
    let library = folders.into_iter().find_map(open);
    CUPTI.get_or_init(|| library.unwrap_or_else(|| skip("CUPTI is not installed")));
    type Register = unsafe extern "C" fn(*const c_void, *const c_void) -> u32;
    // SAFETY: the types and the callbacks are as cupti_activity.h declares them.
    unsafe {
        assert_eq!(
            cupti::<Register>("cuptiActivityRegisterCallbacks")(give_buffer as _, take_buffer as _),
            0
        );
        assert_eq!(
            cupti::<unsafe extern "C" fn(u32) -> u32>("cuptiActivityEnable")(COPIES),
            0
        );
    }
}

fn counted_by_others() -> [u64; 3] {
    if level() == Level::TestDriver {
        return DIRECTIONS.map(|direction| driver::count(&format!("bytes.{direction}")));
    }
    // SAFETY: this is the function's type.
    let status = unsafe { cupti::<unsafe extern "C" fn(u32) -> u32>("cuptiActivityFlushAll")(1) };
    assert_eq!(status, 0);
    CUPTI_BYTES.each_ref().map(|bytes| bytes.load(Relaxed))
}

/// Bytes in each direction: by the elements' `stats`, and by the other count.
fn both_counts(line: &str) -> [[u64; 3]; 2] {
    let before = counted_by_others();
    let outcome = run(&format!("{line} ! fakesink"));
    let mut ours = [0; 3];
    for element in outcome.pipeline.children() {
        if element.type_().name().starts_with("GstRs") {
            for (field, value) in element.property::<gst::Structure>("stats").iter() {
                if let Some(direction) = DIRECTIONS.iter().position(|it| field.starts_with(it)) {
                    ours[direction] += value.get::<u64>().unwrap();
                }
            }
        }
    }
    drop(outcome);
    let after = counted_by_others();
    [
        ours,
        std::array::from_fn(|direction| after[direction] - before[direction]),
    ]
}

case!(byte_counts_agree_with_the_drivers, [TestDriver, Gpu], {
    if level() == Level::Gpu {
        start_cupti();
    }
    let cuda = "video/x-raw(memory:CUDAMemory)";
    let mut lines = vec![
        format!(
            "{} ! cudaupload ! {cuda} ! cudadownload ! video/x-raw",
            pictures(30)
        ),
        format!("{} ! cudaupload ! {cuda}", pageable(30, 1280, 720)),
    ];
    // The stand-in for NVDEC uploads the pictures that it makes up.
    if level() == Level::Gpu {
        lines
            .extend([cuda, "video/x-raw"].map(|caps| format!("{} ! nvh264dec ! {caps}", clip(30))));
    }
    let counts: Vec<_> = lines.iter().map(|line| both_counts(line)).collect();
    for (line, [ours, others]) in lines.iter().zip(&counts) {
        println!("ours {ours:?}, the driver's {others:?}: {line}");
    }
    for [ours, others] in counts {
        assert!(ours.iter().sum::<u64>() > 0);
        assert_eq!(ours, others);
    }
});

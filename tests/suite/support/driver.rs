//! Steers and inspects the libcuda stand-in of `tests/driver/cuda`, in cases at the `TestDriver` level.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{CString, c_char, c_void};
use std::process::Command;
use std::sync::LazyLock;

use libloading::Library;

/// A result code of the CUDA driver.
pub type Status = u32;

pub const OUT_OF_MEMORY: Status = 2;
/// What every call returns once a context has crashed or its GPU is gone.
pub const DEVICE_LOST: Status = 719;
/// A code that no driver has defined yet.
pub const UNLISTED_STATUS: Status = 4242;

/// Looks up a function of the stand-in.
///
/// # Safety
/// The function must have the type `F`.
pub unsafe fn function<F: Copy>(name: &str) -> F {
    static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
        // SAFETY: the library has no initialisers.
        unsafe { Library::new("libcuda.so.1") }.expect("the test driver is not on the library path")
    });
    // SAFETY: the caller gives the type, and the library is never closed.
    *unsafe { LIBRARY.get(name) }.expect("libcuda.so.1 is not the test driver")
}

/// Stands for every function but those that push, pop or read the current context.
pub const ANY_CALL: &str = "";

/// Lets `skip` calls of the function (named without `_v2`) succeed, and fails the next one.
pub fn fail_once(name: &str, skip: u64, status: Status) {
    inject(name, skip, status, false);
}

/// Lets `skip` calls succeed, and fails all later ones until `stop_failing`.
pub fn keep_failing(name: &str, skip: u64, status: Status) {
    inject(name, skip, status, true);
}

pub fn stop_failing() {
    inject(ANY_CALL, 0, 0, false);
}

fn inject(name: &str, skip: u64, status: Status, lasting: bool) {
    type Fail = unsafe extern "C" fn(*const c_char, u64, Status, bool);
    let name = CString::new(name).unwrap();
    // SAFETY: this is the function's type, and it only reads the string.
    unsafe { function::<Fail>("test_cuda_fail")(name.as_ptr(), skip, status, lasting) }
}

/// What the stand-in has seen since the process began.
#[derive(Debug, Default)]
pub struct Report {
    counters: BTreeMap<String, u64>,
    /// The calls that broke the driver's contract.
    pub violations: Vec<String>,
}

impl Report {
    /// One counter, or zero if it never counted:
    /// - `calls`, `calls.cuMemAlloc`, `injected`, `injected.cuMemAlloc`, `launches.KERNEL`
    /// - `bytes.host-to-device`, `bytes.device-to-host`, `bytes.device-to-device`, `bytes.pageable`
    /// - `work.gpu0` (copies, fills and kernels), `contexts` (ever made)
    /// - `live.` and one of `contexts`, `device-memory`, `pinned-memory`, `registrations`, `streams`,
    ///   `events`, `modules`, `textures`
    pub fn count(&self, counter: &str) -> u64 {
        self.counters.get(counter).copied().unwrap_or(0)
    }

    /// The counters in a group such as `live` or `injected` that are not zero.
    pub fn group(&self, group: &str) -> BTreeMap<&str, u64> {
        let counters = self.counters.iter().filter(|(_, value)| **value > 0);
        counters
            .filter_map(|(name, value)| {
                Some((name.strip_prefix(group)?.strip_prefix('.')?, *value))
            })
            .collect()
    }
}

pub fn report() -> Report {
    type Receive = extern "C" fn(*mut c_void, *const u8, usize);
    extern "C" fn receive(bytes: *mut c_void, text: *const u8, length: usize) {
        // SAFETY: `bytes` is the vector below, and the stand-in passes `length` bytes of text.
        unsafe { (*bytes.cast::<Vec<u8>>()).extend(std::slice::from_raw_parts(text, length)) };
    }
    // SAFETY: this is the function's type.
    let fetch = unsafe { function::<extern "C" fn(Receive, *mut c_void)>("test_cuda_report") };
    let mut bytes = Vec::<u8>::new();
    fetch(receive, (&raw mut bytes).cast());

    let mut report = Report::default();
    for line in String::from_utf8(bytes).unwrap().lines() {
        match line.split_once(' ').unwrap() {
            ("violation", text) => report.violations.push(text.into()),
            (name, value) => drop(report.counters.insert(name.into(), value.parse().unwrap())),
        }
    }
    report
}

/// Shorthand for one counter of a fresh [`report`].
pub fn count(counter: &str) -> u64 {
    report().count(counter)
}

/// The violations so far, which then no longer fail the case.
pub fn take_violations() -> Vec<String> {
    let violations = report().violations;
    // SAFETY: this is the function's type.
    let forget = unsafe { function::<extern "C" fn()>("test_cuda_forget_violations") };
    forget();
    violations
}

#[track_caller]
pub fn assert_no_violations() {
    let violations = report().violations;
    assert!(
        violations.is_empty(),
        "calls broke the CUDA driver's contract: {violations:#?}"
    );
}

/// Fails unless every handle is [`soon`](super::soon) freed.
#[track_caller]
pub fn assert_nothing_lives() {
    let freed = super::soon(|| report().group("live").is_empty());
    assert!(freed, "still alive: {:?}", report().group("live"));
}

/// Makes `command` see no GPU and none of the stand-ins, which upstream's plugin must not load.
pub fn hide_stand_ins(command: &mut Command) -> &mut Command {
    // The harness puts their folder first.
    let folders = env::var_os("LD_LIBRARY_PATH").unwrap();
    let others = env::join_paths(env::split_paths(&folders).skip(1)).unwrap();
    command
        .env("LD_LIBRARY_PATH", others)
        .env("CUDA_VISIBLE_DEVICES", "-1")
}

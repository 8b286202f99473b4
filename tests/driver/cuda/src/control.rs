//! The functions through which a test steers and inspects the stand-in.

use std::ffi::{CStr, c_char, c_void};
use std::fmt::Write;

use crate::driver::{Driver, call, lock};
use crate::memory::Kind;
use crate::status::Status;

/// A failure that a test has asked for.
pub struct Injection {
    /// Only calls of this function count, or all if it is empty.
    function: String,
    calls_to_skip: u64,
    status: Status,
    /// All later calls that count fail too.
    lasting: bool,
    struck: bool,
}

impl Injection {
    pub fn status_for(&mut self, name: &str) -> Option<Status> {
        // "Any call" leaves out the context stack, which works even with a lost device. It also leaves
        // out `cuMemGetAddressRange`, which only the other stand-ins call, to check their callers.
        let counts = match self.function.as_str() {
            "" => !name.ends_with("Current") && name != "cuMemGetAddressRange",
            function => function == name,
        };
        if !counts || (self.struck && !self.lasting) {
            return None;
        }
        if self.calls_to_skip > 0 {
            self.calls_to_skip -= 1;
            return None;
        }
        self.struck = true;
        Some(self.status)
    }
}

/// Makes a call fail with `status`, after `calls_to_skip` have succeeded. Status 0 ends the failures.
///
/// `function` is a name without its `_v2`, or empty for any call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn test_cuda_fail(
    function: *const c_char,
    calls_to_skip: u64,
    status: Status,
    lasting: bool,
) {
    // SAFETY: the caller passes a C string.
    let function = unsafe { CStr::from_ptr(function) }
        .to_string_lossy()
        .into_owned();
    lock().injection = (status != 0).then_some(Injection {
        function,
        calls_to_skip,
        status,
        lasting,
        struck: false,
    });
}

/// Counts a call of another stand-in's `function`, and gives the status that a test wants from it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn test_cuda_step(function: *const c_char) -> Status {
    // SAFETY: the caller passes a C string.
    let function = unsafe { CStr::from_ptr(function) }.to_string_lossy();
    call(&function, |_| Ok(()))
}

/// For the tests that break the contract on purpose.
#[unsafe(no_mangle)]
pub extern "C" fn test_cuda_forget_violations() {
    lock().violations.clear();
}

/// Hands `receive` a text with a line `name value` for each counter and `violation text` for each breach.
#[unsafe(no_mangle)]
pub extern "C" fn test_cuda_report(
    receive: extern "C" fn(*mut c_void, *const u8, usize),
    receiver: *mut c_void,
) {
    let driver = lock();
    let mut text = String::new();
    for (name, value) in &driver.counters {
        writeln!(text, "{name} {value}").unwrap();
    }
    for (name, value) in live_handles(&driver) {
        writeln!(text, "live.{name} {value}").unwrap();
    }
    for violation in &driver.violations {
        writeln!(text, "violation {violation}").unwrap();
    }
    receive(receiver, text.as_ptr(), text.len());
}

fn live_handles(driver: &Driver) -> [(&'static str, usize); 8] {
    let regions = |kind| {
        driver
            .regions
            .values()
            .filter(|region| region.kind == kind)
            .count()
    };
    [
        ("contexts", driver.contexts.len()),
        ("device-memory", regions(Kind::Device)),
        ("pinned-memory", regions(Kind::Pinned)),
        ("registrations", regions(Kind::Registered)),
        (
            "streams",
            driver
                .streams
                .values()
                .filter(|stream| stream.has_handle)
                .count(),
        ),
        ("events", driver.events.len()),
        ("modules", driver.modules.len()),
        ("textures", driver.textures.len()),
    ]
}

//! Stands where Nsight would: NVTX loads the library named in `NVTX_INJECTION64_PATH`.
//!
//! Each call becomes a line of the file named in `TEST_NVTX_LOG`, with tabs between the call, the
//! thread, the domain, a number that identifies the subject, the payload and the text.

use std::ffi::{CStr, c_char, c_void};
use std::fs::File;
use std::io::Write;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Domains and registered strings are handed out as pointers to a copy of their text.
type Text = *const c_char;

const MESSAGE_IS_UNICODE: i32 = 2;

/// `nvtxEventAttributes_t`.
#[repr(C)]
struct Event {
    unread: [u32; 6],
    payload: u64,
    message_type: i32,
    message: Text,
}

/// `nvtxResourceAttributes_t`.
#[repr(C)]
struct Resource {
    unread: u32,
    identifier_type: i32,
    identifier: u64,
    message_type: i32,
    message: Text,
}

/// `NvtxExportTableCallbacks`.
#[repr(C)]
pub struct Callbacks {
    size: usize,
    module_table: unsafe extern "C" fn(u32, &mut *const *mut *const c_void, &mut u32) -> i32,
}

fn text(pointer: Text) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: NVTX passes C strings, and the handles that `keep` made are C strings too.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into()
}

fn log(call: &str, domain: Text, subject: u64, payload: u64, message: Text) {
    static LOG: LazyLock<File> = LazyLock::new(|| {
        let path = std::env::var_os("TEST_NVTX_LOG").expect("TEST_NVTX_LOG is not set");
        File::options()
            .create(true)
            .append(true)
            .open(path)
            .unwrap()
    });
    // SAFETY: gettid takes no arguments and cannot fail.
    let thread = unsafe { libc::gettid() };
    let (domain, message) = (text(domain), text(message));
    let line = format!("{call}\t{thread}\t{domain}\t{subject}\t{payload}\t{message}\n");
    (&*LOG).write_all(line.as_bytes()).unwrap();
}

fn log_event(call: &str, domain: Text, subject: u64, event: &Event) {
    assert_ne!(event.message_type, MESSAGE_IS_UNICODE);
    log(call, domain, subject, event.payload, event.message);
}

extern "C" fn keep(name: Text) -> Text {
    // SAFETY: NVTX passes a C string.
    unsafe { libc::strdup(name) }
}

extern "C" fn register_string(_domain: Text, string: Text) -> Text {
    keep(string)
}

extern "C" fn name_thread(thread: u32, name: Text) {
    log("thread", std::ptr::null(), thread.into(), 0, name);
}

extern "C" fn mark(domain: Text, event: &Event) {
    log_event("mark", domain, 0, event);
}

extern "C" fn start(domain: Text, event: &Event) -> u64 {
    // Past 32 bits, to show a caller that cuts the id short.
    static NEXT: AtomicU64 = AtomicU64::new(1 << 40);
    let id = NEXT.fetch_add(1, Relaxed);
    log_event("start", domain, id, event);
    id
}

extern "C" fn end(domain: Text, id: u64) {
    log("end", domain, id, 0, std::ptr::null());
}

extern "C" fn push(domain: Text, event: &Event) -> i32 {
    log_event("push", domain, 0, event);
    0
}

extern "C" fn pop(domain: Text) -> i32 {
    log("pop", domain, 0, 0, std::ptr::null());
    0
}

extern "C" fn name_resource(domain: Text, resource: &Resource) -> u64 {
    assert_ne!(resource.message_type, MESSAGE_IS_UNICODE);
    let kind = resource.identifier_type as u64;
    log(
        "resource",
        domain,
        resource.identifier,
        kind,
        resource.message,
    );
    resource.identifier
}

extern "C" fn forget_resource(identifier: u64) {
    log("forget", std::ptr::null(), identifier, 0, std::ptr::null());
}

/// # Safety
/// For NVTX to call, with its function that gives export tables.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn InitializeInjectionNvtx2(
    export_table: unsafe extern "C" fn(u32) -> *const Callbacks,
) -> i32 {
    // The numbers are those of nvtxTypes.h.
    const CALLBACKS: u32 = 1;
    const CORE: u32 = 1;
    const DOMAINS: u32 = 5;
    for (module, slot, function) in [
        (CORE, 14, name_thread as *const c_void),
        (DOMAINS, 1, mark as _),
        (DOMAINS, 2, start as _),
        (DOMAINS, 3, end as _),
        (DOMAINS, 4, push as _),
        (DOMAINS, 5, pop as _),
        (DOMAINS, 6, name_resource as _),
        (DOMAINS, 7, forget_resource as _),
        (DOMAINS, 10, register_string as _),
        (DOMAINS, 12, keep as _),
    ] {
        let (mut table, mut size) = (std::ptr::null(), 0);
        // SAFETY: NVTX gives a table of pointers to its function pointers, which a tool overwrites.
        unsafe {
            ((*export_table(CALLBACKS)).module_table)(module, &mut table, &mut size);
            **table.add(slot) = function;
        }
    }
    1
}

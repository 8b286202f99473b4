//! Threads as profilers see them.

use std::cell::Cell;
use std::thread::JoinHandle;

use super::clock::Nanos;
use super::format::HOST_PROCESS;
use super::{Note, note, nvtx, recorder};

thread_local! {
    /// The number of the recording to which this thread's name was last written.
    static ANNOUNCED_TO: Cell<u32> = const { Cell::new(0) };
}

/// Starts a thread whose name shows in profilers, traces and (cut to 15 bytes) `top`.
///
/// # Panics
/// If the system cannot start a thread, like [`std::thread::spawn`].
pub fn spawn<T: Send + 'static>(
    name: impl Into<String>,
    work: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    let named_work = || {
        current_id();
        work()
    };
    let builder = std::thread::Builder::new().name(name.into());
    builder.spawn(named_work).expect("cannot start a thread")
}

/// The kernel's id of the calling thread. A thread's first call gives its name to NVTX.
pub fn current_id() -> u32 {
    thread_local! {
        static ID: u32 = {
            // SAFETY: gettid takes no arguments and cannot fail.
            let id = unsafe { libc::gettid() } as u32;
            nvtx::name_thread(id, &current_name());
            id
        };
    }
    ID.with(|id| *id)
}

/// Like [`current_id`], and makes sure that the trace has the thread's name.
pub fn announced_id() -> u32 {
    let (track, generation) = (current_id(), recorder::generation());
    if ANNOUNCED_TO.replace(generation) != generation {
        note(|| Note::TrackName {
            process: HOST_PROCESS,
            track,
            name: current_name(),
        });
    }
    track
}

/// Has the trace read the calling thread's name again. GStreamer renames its pooled threads.
pub fn thread_reused() {
    ANNOUNCED_TO.set(0);
}

/// The CPU time that the calling thread has used. This is a system call, of a microsecond or more.
pub fn cpu_time() -> Nanos {
    let mut time = libc::timespec::default();
    // SAFETY: `time` is a valid place for the result.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    time.tv_sec as Nanos * 1_000_000_000 + time.tv_nsec as Nanos
}

/// Rust knows the full names of its own threads; GStreamer names its threads through the kernel.
fn current_name() -> String {
    match std::thread::current().name() {
        Some(name) => name.to_owned(),
        None => {
            let name = std::fs::read("/proc/thread-self/comm").unwrap_or_default();
            String::from_utf8_lossy(&name).trim_end().to_owned()
        }
    }
}

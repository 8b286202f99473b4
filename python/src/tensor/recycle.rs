//! Device memory that is used again only when no kernel can still read it.
//!
//! DLPack tells us when a consumer drops a tensor, but not which streams still have work queued on it. So a
//! thread waits for all the work of the context before it calls such memory spare. The consumer does not wait.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use gstnvcodec::command::driver::cuda::{Context, DeviceBuffer};
use gstnvcodec::command::error::Kind;
use parking_lot::Mutex;

use crate::error::Result;
use crate::runtime::ForkGuard;

/// The most bytes that are kept spare, and also the most that wait for the GPU before an allocation waits too.
const LIMIT: usize = 512 << 20;
/// Spare memory is freed when no tensor has been dropped for this long.
const IDLE_TIME: Duration = Duration::from_secs(2);

struct Allocation {
    buffer: DeviceBuffer,
    context: Context,
}

enum Request {
    Recycle(Allocation),
    /// The thread drops this sender when it has dealt with all earlier requests.
    Flush(#[expect(dead_code, reason = "only its drop matters")] Sender<()>),
}

/// Oldest first.
static SPARE: Mutex<Vec<Allocation>> = Mutex::new(Vec::new());
static WAITING_BYTES: AtomicUsize = AtomicUsize::new(0);
static REQUESTS: LazyLock<Sender<Request>> = LazyLock::new(|| {
    let (sender, receiver) = crossbeam_channel::unbounded();
    // If the thread cannot start, requests are dropped at once. Freeing a buffer waits for the GPU too.
    let thread = std::thread::Builder::new().name("nv-recycle".into());
    thread.spawn(move || serve(&receiver)).ok();
    sender
});

pub struct RecycledBuffer(ForkGuard<Option<Allocation>>);

impl RecycledBuffer {
    pub fn new(context: &Context, len: usize) -> Result<Self> {
        if WAITING_BYTES.load(Ordering::Relaxed) > LIMIT {
            flush();
        }
        let allocation = match take_spare(context, len) {
            Some(spare) => spare,
            None => Allocation {
                buffer: allocate(context, len)?,
                context: context.clone(),
            },
        };
        Ok(Self(ForkGuard::new(Some(allocation))))
    }

    fn allocation(&self) -> &Allocation {
        self.0.as_ref().expect("only drop takes it")
    }

    pub fn address(&self) -> u64 {
        self.allocation().buffer.ptr()
    }

    pub fn context(&self) -> &Context {
        &self.allocation().context
    }
}

impl Drop for RecycledBuffer {
    fn drop(&mut self) {
        if !self.0.is_inherited()
            && let Some(allocation) = self.0.take()
        {
            WAITING_BYTES.fetch_add(allocation.buffer.len(), Ordering::Relaxed);
            REQUESTS.send(Request::Recycle(allocation)).ok();
        }
    }
}

fn take_spare(context: &Context, len: usize) -> Option<Allocation> {
    let mut spare = SPARE.lock();
    let fits = |it: &Allocation| it.context == *context && it.buffer.len() == len;
    let place = spare.iter().rposition(fits)?;
    Some(spare.remove(place))
}

fn allocate(context: &Context, len: usize) -> Result<DeviceBuffer> {
    match DeviceBuffer::new(context, len) {
        Err(error) if error.kind() == Kind::OutOfMemory => {
            flush();
            trim_spare(0);
            Ok(DeviceBuffer::new(context, len)?)
        }
        other => Ok(other?),
    }
}

fn flush() {
    let (sender, receiver) = crossbeam_channel::bounded(0);
    REQUESTS.send(Request::Flush(sender)).ok();
    receiver.recv().ok();
}

/// Frees the oldest spare buffers, outside the lock because that waits for the GPU.
fn trim_spare(limit: usize) {
    let mut spare = SPARE.lock();
    let mut total = 0;
    let newest_surplus = spare.iter().rposition(|it| {
        total += it.buffer.len().max(1);
        total > limit
    });
    let surplus = Vec::from_iter(spare.drain(..newest_surplus.map_or(0, |place| place + 1)));
    drop(spare);
    drop(surplus);
}

fn serve(receiver: &Receiver<Request>) {
    loop {
        let first = match receiver.recv_timeout(IDLE_TIME) {
            Err(RecvTimeoutError::Timeout) => {
                trim_spare(0);
                receiver.recv().ok()
            }
            other => other.ok(),
        };
        let Some(first) = first else { return };
        // The list is complete before the first wait, so one wait covers all its buffers on that GPU.
        let requests = Vec::from_iter(std::iter::once(first).chain(receiver.try_iter()));
        let mut finished = Vec::new();
        for request in requests {
            let Request::Recycle(allocation) = request else {
                continue;
            };
            let (context, len) = (allocation.context.clone(), allocation.buffer.len());
            if finished.contains(&context) || context.synchronize().is_ok() {
                finished.push(context);
                SPARE.lock().push(allocation);
                trim_spare(LIMIT);
            }
            WAITING_BYTES.fetch_sub(len, Ordering::Relaxed);
        }
    }
}

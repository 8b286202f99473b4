//! Keeps sessions open for a short time after their use, for a seek or the next stream of the process.
//! Opening one takes the driver about 40 ms, and holds up every other session meanwhile.

use std::sync::Once;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::inheritance::History;
use super::session_bytes;
use crate::driver::cuda::Context;
use crate::driver::nvdec::{IdleSession, SessionConfig};
use crate::trace;

const MAX_SESSIONS: usize = 32;
/// A GPU must have this many times the memory of its idle sessions free, or the oldest are closed.
const FREE_MEMORY_FACTOR: usize = 8;
const MEMORY_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// A stream takes no session that has more than this many times the memory that it needs.
const MAX_OVERSIZE: usize = 4;

struct Entry {
    session: IdleSession,
    history: History,
    expiry: Instant,
}

struct State {
    /// The oldest first.
    entries: Vec<Entry>,
    has_thread: bool,
    is_exiting: bool,
}

/// Sessions are closed under this lock, so whoever has it knows that none is being closed.
static STATE: Mutex<State> = Mutex::new(State {
    entries: Vec::new(),
    has_thread: false,
    is_exiting: false,
});
static CHANGED: Condvar = Condvar::new();

/// What a stream asks of a session.
pub struct Request<'a> {
    pub context: &'a Context,
    pub config: SessionConfig,
    pub stream: u64,
    /// It may have a session that still holds pictures of another stream.
    pub may_inherit: bool,
}

impl Request<'_> {
    fn accepts(
        &self,
        Entry {
            session, history, ..
        }: &Entry,
    ) -> bool {
        let (has, wanted) = (session.config(), self.config);
        session.context() == self.context
            && has.has_room_for(&wanted)
            && has.max_size.0 >= wanted.max_size.0
            && has.max_size.1 >= wanted.max_size.1
            && session_bytes(&has) <= MAX_OVERSIZE * session_bytes(&wanted)
            && history.allows(self.stream, self.may_inherit)
    }
}

pub fn keep(session: IdleSession, history: History, time: Duration) {
    static EXIT_HANDLER: Once = Once::new();
    // SAFETY: the function lives as long as the library, whose unloading would run it too.
    EXIT_HANDLER.call_once(|| _ = unsafe { libc::atexit(stop_closing) });
    let (mut state, expiry) = (STATE.lock(), Instant::now() + time);
    state.entries.push(Entry {
        session,
        history,
        expiry,
    });
    if !std::mem::replace(&mut state.has_thread, true) {
        trace::spawn("nvdec-idle", close_in_time);
    }
    CHANGED.notify_one();
}

/// The smallest session that will do.
pub fn take(request: &Request) -> Option<(IdleSession, History)> {
    let mut state = STATE.lock();
    let suitable = (state.entries.iter().enumerate()).filter(|(_, entry)| request.accepts(entry));
    let (index, _) = suitable.min_by_key(|(_, entry)| session_bytes(&entry.session.config()))?;
    let entry = state.entries.remove(index);
    Some((entry.session, entry.history))
}

pub fn count(request: &Request) -> usize {
    let state = STATE.lock();
    (state.entries.iter())
        .filter(|entry| request.accepts(entry))
        .count()
}

/// Closes the idle sessions whose context `matches`, and says whether there were any.
pub fn close(matches: impl Fn(&Context) -> bool) -> bool {
    let mut state = STATE.lock();
    let before = state.entries.len();
    (state.entries).retain(|entry| !matches(entry.session.context()));
    state.entries.len() < before
}

/// No call may go to the driver while the process's exit takes that down. The sessions end with the process.
extern "C" fn stop_closing() {
    // The child of a `fork` may have inherited the lock without the thread that holds it.
    if let Some(mut state) = STATE.try_lock_for(Duration::from_secs(1)) {
        state.is_exiting = true;
    }
}

/// It logs nothing, because it may outlast `gst_deinit`.
fn close_in_time() {
    let mut state = STATE.lock();
    while !state.is_exiting
        && let Some(next) = state.entries.iter().map(|entry| entry.expiry).min()
    {
        if let Some(index) = state.next_to_close() {
            state.entries.remove(index);
            parking_lot::MutexGuard::bump(&mut state);
        } else {
            CHANGED.wait_until(&mut state, next.min(Instant::now() + MEMORY_CHECK_INTERVAL));
        }
    }
    state.has_thread = false;
}

impl State {
    fn next_to_close(&self) -> Option<usize> {
        let now = Instant::now();
        if let Some(index) = self.entries.iter().position(|entry| entry.expiry <= now) {
            return Some(index);
        }
        if self.entries.len() > MAX_SESSIONS {
            return Some(0);
        }
        let gpu_of = |entry: &Entry| entry.session.context().device().id;
        let is_short = |index: &usize| {
            let (entry, earlier) = (&self.entries[*index], &self.entries[..*index]);
            let on_same_gpu = |other: &&Entry| gpu_of(other) == gpu_of(entry);
            let bytes = |entry: &Entry| session_bytes(&entry.session.config());
            let idle: usize = self.entries.iter().filter(on_same_gpu).map(bytes).sum();
            // Each GPU is asked once, for its oldest session.
            !earlier.iter().any(|other| on_same_gpu(&other))
                && entry.session.context().free_memory().unwrap_or(0) < FREE_MEMORY_FACTOR * idle
        };
        (0..self.entries.len()).find(is_short)
    }
}

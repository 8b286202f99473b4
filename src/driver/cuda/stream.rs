//! Streams, and the events that order them.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cudarc::driver::sys::{CUevent, CUstream};
use parking_lot::Mutex;

use super::Context;
use super::api::{NOT_READY, api, call, check};
use super::timing::Timeline;
use crate::error::Result;

const STREAM_NON_BLOCKING: u32 = 1;
const EVENT_BLOCKING_SYNC: u32 = 1;
const EVENT_DISABLE_TIMING: u32 = 2;
/// About the CPU time that it takes to sleep on an event and be woken.
const POLLING: Duration = Duration::from_micros(100);

/// A queue of GPU work. Clones share the queue.
#[derive(Clone)]
pub struct Stream(Arc<StreamInner>);

struct StreamInner {
    raw: CUstream,
    context: Context,
    timeline: Timeline,
    /// Keeps `raw` alive, if somebody else made it.
    owner: Option<Box<dyn Any + Send + Sync>>,
}

// SAFETY: the driver allows a stream to be used from any thread, and locks it internally.
unsafe impl Send for StreamInner {}
// SAFETY: as above.
unsafe impl Sync for StreamInner {}

impl Stream {
    /// A stream that does not serialise with the NULL stream. `name` labels it in profiles.
    pub fn new(context: &Context, name: &str) -> Result<Self> {
        let _current = context.enter()?;
        let mut raw = std::ptr::null_mut();
        // SAFETY: the context is current, and `raw` is a valid place for the result.
        unsafe { call!(cuStreamCreate(&mut raw, STREAM_NON_BLOCKING)) }?;
        Ok(Self::from_raw(raw, context, name, None))
    }

    /// The same, for short work that others wait for. Its thread blocks start before those of other streams.
    pub fn urgent(context: &Context, name: &str) -> Result<Self> {
        // Lower numbers come first, and the driver clamps them to the GPU's range.
        const PRIORITY: i32 = -1;
        let _current = context.enter()?;
        let mut raw = std::ptr::null_mut();
        // SAFETY: the context is current, and `raw` is a valid place for the result.
        unsafe {
            call!(cuStreamCreateWithPriority(
                &mut raw,
                STREAM_NON_BLOCKING,
                PRIORITY
            ))
        }?;
        Ok(Self::from_raw(raw, context, name, None))
    }

    /// Uses a stream that libgstcuda made. Those are blocking: they serialise with the NULL stream.
    ///
    /// # Safety
    /// `raw` must be a stream of `context` for as long as `owner` lives.
    pub(in crate::driver) unsafe fn adopt(
        raw: CUstream,
        context: &Context,
        name: &str,
        owner: impl Any + Send + Sync,
    ) -> Self {
        Self::from_raw(raw, context, name, Some(Box::new(owner)))
    }

    fn from_raw(
        raw: CUstream,
        context: &Context,
        name: &str,
        owner: Option<Box<dyn Any + Send + Sync>>,
    ) -> Self {
        Self(Arc::new(StreamInner {
            raw,
            context: context.clone(),
            timeline: Timeline::new(name, raw.addr()),
            owner,
        }))
    }

    pub fn raw(&self) -> CUstream {
        self.0.raw
    }

    pub fn context(&self) -> &Context {
        &self.0.context
    }

    pub(super) fn timeline(&self) -> &Timeline {
        &self.0.timeline
    }

    /// An event that completes with everything queued so far. Cheap: events are recycled.
    ///
    /// On failure it first waits for that work, so the caller may let go of what the work uses.
    pub fn record(&self) -> Result<Event> {
        // SAFETY: the stream is alive and belongs to the context.
        unsafe { Event::record_on(self.context(), self.raw()) }.inspect_err(|_| self.0.drain())
    }

    /// Like [`Stream::record`], for use with [`Event::since`].
    pub fn record_timed(&self) -> Result<Event> {
        let event = Event::new(self.context(), true)?;
        // SAFETY: the stream is alive and belongs to the event's context.
        unsafe { event.record(self.raw()) }
    }

    /// Makes later work on this stream wait for `event`, without blocking the caller.
    pub fn wait(&self, event: &Event) -> Result<()> {
        let _current = self.context().enter()?;
        // SAFETY: both handles are alive; the driver captures the event's state during the call.
        unsafe { call!(cuStreamWaitEvent(self.raw(), event.raw, 0)) }
    }

    /// Makes later work on this stream wait for what is queued on the context's NULL stream.
    pub fn wait_for_null_stream(&self) -> Result<()> {
        // An adopted stream is a blocking one, which the driver orders after the NULL stream itself.
        if self.0.owner.is_some() {
            return Ok(());
        }
        Event::after_null_stream(self.context())?.map_or(Ok(()), |event| self.wait(&event))
    }

    /// Sleeps until everything queued so far is done.
    pub fn synchronize(&self) -> Result<()> {
        // cuStreamSynchronize busy-waits, so it is used only if waiting on an event fails.
        self.record()?.wait().inspect_err(|_| self.0.drain())
    }

    /// Like [`Stream::synchronize`], for work that should end sooner than a sleeping thread could
    /// be woken. It polls for that long, and only then sleeps.
    pub fn finish_short_work(&self) -> Result<()> {
        let (_current, began) = (self.context().enter()?, Instant::now());
        while began.elapsed() < POLLING {
            // SAFETY: the stream is alive.
            match unsafe { (api()?.cuStreamQuery)(self.raw()) } {
                NOT_READY => std::hint::spin_loop(),
                status => return check("cuStreamQuery", status).inspect_err(|_| self.0.drain()),
            }
        }
        self.synchronize()
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        self.0.raw == other.0.raw
    }
}

impl StreamInner {
    fn drain(&self) {
        // SAFETY: the stream is alive.
        self.context
            .release(|| unsafe { call!(cuStreamSynchronize(self.raw)) });
    }
}

impl Drop for StreamInner {
    fn drop(&mut self) {
        self.drain();
        self.timeline.collect();
        if self.owner.is_none() {
            // SAFETY: this is the handle's only owner.
            self.context
                .release(|| unsafe { call!(cuStreamDestroy_v2(self.raw)) });
        }
    }
}

/// A point in a stream's work.
pub struct Event {
    raw: CUevent,
    timed: bool,
    context: Context,
}

// SAFETY: the driver allows an event to be used from any thread, and it is recorded only before it is shared.
unsafe impl Send for Event {}
// SAFETY: as above.
unsafe impl Sync for Event {}

impl Event {
    /// An event that completes with the work on the context's NULL stream, or none if that is idle.
    pub(in crate::driver) fn after_null_stream(context: &Context) -> Result<Option<Self>> {
        let (_current, null) = (context.enter()?, std::ptr::null_mut());
        // SAFETY: the context is current, and every context has a NULL stream.
        unsafe {
            // A query costs less than recording an event.
            match (api()?.cuStreamQuery)(null) {
                NOT_READY => Self::record_on(context, null).map(Some),
                status => check("cuStreamQuery", status).map(|()| None),
            }
        }
    }

    fn new(context: &Context, timed: bool) -> Result<Self> {
        let spare = context.spare_events().0[usize::from(timed)].lock().pop();
        let mut raw = spare.unwrap_or(std::ptr::null_mut());
        if raw.is_null() {
            let _current = context.enter()?;
            let flags = EVENT_BLOCKING_SYNC | if timed { 0 } else { EVENT_DISABLE_TIMING };
            // SAFETY: the context is current, and `raw` is a valid place for the result.
            unsafe { call!(cuEventCreate(&mut raw, flags)) }?;
        }
        let context = context.clone();
        Ok(Self {
            raw,
            timed,
            context,
        })
    }

    /// # Safety
    /// `stream` must be a live stream of `context`.
    pub(in crate::driver) unsafe fn record_on(context: &Context, stream: CUstream) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::new(context, false)?.record(stream) }
    }

    /// # Safety
    /// `stream` must be a live stream of the event's context.
    unsafe fn record(self, stream: CUstream) -> Result<Self> {
        {
            let _current = self.context.enter()?;
            // SAFETY: the event is alive, and the caller vouches for the stream.
            unsafe { call!(cuEventRecord(self.raw, stream)) }?;
        }
        Ok(self)
    }

    /// Sleeps until the event has completed.
    pub fn wait(&self) -> Result<()> {
        let _current = self.context.enter()?;
        // SAFETY: the event is alive.
        unsafe { call!(cuEventSynchronize(self.raw)) }
    }

    pub fn is_done(&self) -> Result<bool> {
        let _current = self.context.enter()?;
        // SAFETY: the event is alive.
        match unsafe { (api()?.cuEventQuery)(self.raw) } {
            NOT_READY => Ok(false),
            status => check("cuEventQuery", status).map(|()| true),
        }
    }

    /// GPU time from `start` to this event. Both must be timed and complete.
    pub fn since(&self, start: &Event) -> Result<Duration> {
        let _current = self.context.enter()?;
        let mut milliseconds = 0.0;
        // SAFETY: both events are alive, and `milliseconds` is a valid place for the result.
        unsafe { call!(cuEventElapsedTime(&mut milliseconds, start.raw, self.raw)) }?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // Recording it again does not disturb a stream that still waits for this recording.
        self.context.spare_events().0[usize::from(self.timed)]
            .lock()
            .push(self.raw);
    }
}

/// A context's events that are not in use: untimed, then timed.
#[derive(Default)]
pub(super) struct SpareEvents([Mutex<Vec<CUevent>>; 2]);

impl SpareEvents {
    pub(super) fn destroy(&mut self) {
        for raw in self.0.iter_mut().flat_map(|list| list.get_mut().drain(..)) {
            // SAFETY: the list is the handle's only owner.
            let _ = unsafe { call!(cuEventDestroy_v2(raw)) };
        }
    }
}

//! Tracks buffers through every element of the process. It records how long each chain call took, and
//! which input buffer each output buffer came from.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use gst::prelude::*;
use parking_lot::{Mutex, RwLock};

use super::describe;
use super::pending_inputs::PendingInputs;
use crate::trace::clock::Nanos;
use crate::trace::format::{Fact, Role};
use crate::trace::{self, Event, EventSource, Moment, Note, Sampler, note};

thread_local! {
    static THREAD: RefCell<ThreadState> = RefCell::default();
}

#[derive(Default)]
struct ThreadState {
    /// The elements that are handling a buffer on this thread, outermost first.
    calls: Vec<ChainCall>,
    /// When the outermost call last returned.
    returned: Option<PushReturn>,
    /// Reading the CPU time is a system call, so it is done only for a sample of the gaps between
    /// pushes.
    gaps: Sampler,
    /// The CPU time of the last sampled gap. It is also reported for the gaps that are not sampled.
    gap_cpu: Nanos,
}

/// A chain call that has not returned yet.
struct ChainCall {
    pad: usize,
    link: Arc<TrackedLink>,
    pts: Option<gst::ClockTime>,
    from: Option<Moment>,
    start: Moment,
}

/// The return of a push `to` the element that owns the thread.
struct PushReturn {
    to: Arc<TrackedElement>,
    at: Moment,
    cpu: Option<Nanos>,
}

/// The elements on both sides of a sink pad.
struct TrackedLink {
    from: Option<Arc<TrackedElement>>,
    to: Arc<TrackedElement>,
}

/// What is kept for each element that has handled a buffer.
struct TrackedElement {
    source: EventSource,
    own_time: OwnTime,
    pending_inputs: Mutex<PendingInputs>,
}

/// How to time an element on its own thread, between its pushes.
#[derive(Clone, Copy, PartialEq)]
enum OwnTime {
    /// It does no work there, or reports that work itself.
    Untimed,
    /// It is a source, so all of the time is its own.
    Wall,
    /// It also waits there for input, which CPU time leaves out.
    Cpu,
}

/// What is known about pads and elements, by their address, until they are destroyed.
#[derive(Default)]
pub struct BufferTracker {
    links: RwLock<HashMap<usize, Option<Arc<TrackedLink>>>>,
    nodes: Mutex<HashMap<usize, Arc<TrackedElement>>>,
}

impl BufferTracker {
    /// A buffer is about to enter `pad`.
    pub fn enter(&self, pad: &gst::Pad, buffer: Option<&gst::BufferRef>) {
        let Some(link) = self.link(pad, buffer) else {
            return;
        };
        let pts = buffer.and_then(gst::BufferRef::pts);
        let start = Moment::now();
        link.to.pending_inputs.lock().add(pts, start);
        THREAD.with_borrow_mut(|thread| {
            // If a pad has no chain-list function, GStreamer chains a list's buffers one by one inside
            // the call for the list. Those inner calls get no arrow of their own.
            let nested = thread
                .calls
                .last()
                .is_some_and(|call| call.pad == address(pad));
            let from = link.from.as_ref().filter(|_| !nested);
            let from = from.and_then(|from| thread.origin(from, pts, start));
            thread.calls.push(ChainCall {
                pad: address(pad),
                link,
                pts,
                from,
                start,
            });
        });
    }

    /// The link into `pad` has to be described again, at its next buffer.
    pub fn renegotiated(&self, pad: &gst::Pad) {
        self.links.write().remove(&address(pad));
    }

    pub fn forget(&self, object: usize) {
        self.links.write().remove(&object);
        self.nodes.lock().remove(&object);
    }

    fn link(&self, pad: &gst::Pad, buffer: Option<&gst::BufferRef>) -> Option<Arc<TrackedLink>> {
        if let Some(known) = self.links.read().get(&address(pad)) {
            return known.clone();
        }
        let link = describe::owner(pad).map(|owner| {
            let to = self.node(&owner);
            let from = describe::upstream_element(pad).map(|element| self.node(&element));
            if let Some(from) = &from {
                let fact = describe::link(&from.source.name(), &to.source.name(), pad, buffer);
                note(|| Note::fact(Fact::Link(fact)));
            }
            Arc::new(TrackedLink { from, to })
        });
        self.links.write().insert(address(pad), link.clone());
        link
    }

    fn node(&self, element: &gst::Element) -> Arc<TrackedElement> {
        // Described with no lock held, as reading its properties runs the element's code.
        let description = describe::element(element);
        let own_time = match description.role {
            Role::Source | Role::LiveSource => OwnTime::Wall,
            _ if describe::is_plain_queue(&description.factory) => OwnTime::Untimed,
            _ if describe::is_ours(element) => OwnTime::Untimed,
            _ => OwnTime::Cpu,
        };
        let mixes = element.is::<gst_base::Aggregator>() || element.num_sink_pads() > 1;
        let mut nodes = self.nodes.lock();
        let node = nodes.entry(address(element)).or_insert_with(|| {
            let source = EventSource::default();
            source.set_name(&description.name);
            note(|| Note::fact(Fact::Element(description)));
            Arc::new(TrackedElement {
                source,
                own_time,
                pending_inputs: Mutex::new(PendingInputs::new(mixes)),
            })
        });
        node.clone()
    }
}

/// The buffer that entered `pad` has been handled.
pub fn leave(pad: &gst::Pad) {
    THREAD.with_borrow_mut(|thread| {
        let Some(call) = thread.calls.pop_if(|call| call.pad == address(pad)) else {
            return;
        };
        let now = Moment::now();
        call.link.to.source.record(|| Event::Buffer {
            pts_ns: call.pts.map(gst::ClockTime::nseconds),
            from: call.from,
            start: call.start,
            duration: now.time.saturating_sub(call.start.time),
        });
        if thread.calls.is_empty() {
            thread.returned = call.link.from.clone().map(|to| PushReturn {
                cpu: (to.own_time == OwnTime::Cpu && thread.gaps.choose(now.time).is_some())
                    .then(trace::cpu_time),
                to,
                at: now,
            });
        }
    });
}

/// The calling thread begins a new task.
pub fn thread_started() {
    THREAD.with_borrow_mut(|thread| thread.returned = None);
    trace::thread_reused();
}

impl ThreadState {
    /// When and on which thread `node` received or made the frame that it pushes at `now`.
    fn origin(
        &mut self,
        node: &Arc<TrackedElement>,
        pts: Option<gst::ClockTime>,
        now: Moment,
    ) -> Option<Moment> {
        let current = match self.calls.last() {
            Some(call) => Arc::ptr_eq(&call.link.to, node).then_some(call.start),
            None => self.record_own_time(node, now),
        };
        node.pending_inputs
            .lock()
            .take_match(pts, current.is_some())
            .or(current)
    }

    /// Records the time since `node`'s last push returned. For a source it also returns the start of
    /// that time, because the frame was made in it.
    fn record_own_time(&mut self, node: &Arc<TrackedElement>, now: Moment) -> Option<Moment> {
        let last = self.returned.take()?;
        if !Arc::ptr_eq(&last.to, node) || node.own_time == OwnTime::Untimed {
            return None;
        }
        if let Some(before) = last.cpu {
            self.gap_cpu = trace::cpu_time().saturating_sub(before);
        }
        let duration = now.time.saturating_sub(last.at.time);
        node.source.record(|| Event::Produce {
            start: last.at,
            duration,
            cpu: (node.own_time == OwnTime::Cpu).then_some(self.gap_cpu.min(duration)),
        });
        (node.own_time == OwnTime::Wall).then_some(last.at)
    }
}

fn address(object: &impl IsA<gst::Object>) -> usize {
    object.as_ref().as_ptr().addr()
}

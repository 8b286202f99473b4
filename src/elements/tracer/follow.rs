//! Follows buffers through every element, ours or not: how long each held the thread, and which
//! input each output came from.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use gst::prelude::*;
use parking_lot::{Mutex, RwLock};

use super::arrivals::Arrivals;
use super::describe;
use crate::trace::clock::Nanos;
use crate::trace::format::{Fact, Role};
use crate::trace::{
    Event, Moment, Note, Sampler, Subject, note, {self},
};

thread_local! {
    static THREAD: RefCell<Thread> = RefCell::default();
}

#[derive(Default)]
struct Thread {
    /// The elements that are handling a buffer on this thread, outermost first.
    calls: Vec<Call>,
    /// When the outermost call last returned.
    returned: Option<Return>,
    /// Chooses the gaps between pushes whose CPU time is read.
    gaps: Sampler,
    /// The CPU time in the last of those, which stands for the others until the next.
    gap_cpu: Nanos,
}

struct Call {
    pad: usize,
    inlet: Arc<Inlet>,
    pts: Option<gst::ClockTime>,
    from: Option<Moment>,
    start: Moment,
}

struct Return {
    to: Arc<Node>,
    at: Moment,
    cpu: Option<Nanos>,
}

/// A linked sink pad.
struct Inlet {
    from: Option<Arc<Node>>,
    to: Arc<Node>,
}

/// An element.
struct Node {
    subject: Subject,
    own_time: OwnTime,
    arrivals: Mutex<Arrivals>,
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
pub struct Follower {
    inlets: RwLock<HashMap<usize, Option<Arc<Inlet>>>>,
    nodes: Mutex<HashMap<usize, Arc<Node>>>,
}

impl Follower {
    /// A buffer is about to enter `pad`.
    pub fn enter(&self, pad: &gst::Pad, buffer: Option<&gst::BufferRef>) {
        let Some(inlet) = self.inlet(pad, buffer) else {
            return;
        };
        let pts = buffer.and_then(gst::BufferRef::pts);
        let start = Moment::now();
        inlet.to.arrivals.lock().add(pts, start);
        THREAD.with_borrow_mut(|thread| {
            // A sink pad with no list function gets the list's buffers within the list's call.
            let nested = thread
                .calls
                .last()
                .is_some_and(|call| call.pad == address(pad));
            let from = inlet.from.as_ref().filter(|_| !nested);
            let from = from.and_then(|from| thread.origin(from, pts, start));
            thread.calls.push(Call {
                pad: address(pad),
                inlet,
                pts,
                from,
                start,
            });
        });
    }

    /// The link into `pad` has to be described again, at its next buffer.
    pub fn renegotiated(&self, pad: &gst::Pad) {
        self.inlets.write().remove(&address(pad));
    }

    pub fn forget(&self, object: usize) {
        self.inlets.write().remove(&object);
        self.nodes.lock().remove(&object);
    }

    fn inlet(&self, pad: &gst::Pad, buffer: Option<&gst::BufferRef>) -> Option<Arc<Inlet>> {
        if let Some(known) = self.inlets.read().get(&address(pad)) {
            return known.clone();
        }
        let inlet = describe::owner(pad).map(|owner| {
            let to = self.node(&owner);
            let from = describe::feeder(pad).map(|feeder| self.node(&feeder));
            if let Some(from) = &from {
                let link = describe::link(&from.subject.name(), &to.subject.name(), pad, buffer);
                note(|| Note::fact(Fact::Link(link)));
            }
            Arc::new(Inlet { from, to })
        });
        self.inlets.write().insert(address(pad), inlet.clone());
        inlet
    }

    fn node(&self, element: &gst::Element) -> Arc<Node> {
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
            let subject = Subject::default();
            subject.set_name(&description.name);
            note(|| Note::fact(Fact::Element(description)));
            Arc::new(Node {
                subject,
                own_time,
                arrivals: Mutex::new(Arrivals::new(mixes)),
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
        call.inlet.to.subject.record(|| Event::Buffer {
            pts_ns: call.pts.map(gst::ClockTime::nseconds),
            from: call.from,
            start: call.start,
            duration: now.time.saturating_sub(call.start.time),
        });
        if thread.calls.is_empty() {
            thread.returned = call.inlet.from.clone().map(|to| Return {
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

impl Thread {
    /// Where `node` got the frame that it pushes at `now`.
    fn origin(
        &mut self,
        node: &Arc<Node>,
        pts: Option<gst::ClockTime>,
        now: Moment,
    ) -> Option<Moment> {
        let current = match self.calls.last() {
            Some(call) => Arc::ptr_eq(&call.inlet.to, node).then_some(call.start),
            None => self.record_own_time(node, now),
        };
        node.arrivals
            .lock()
            .claim(pts, current.is_some())
            .or(current)
    }

    /// Records the time since `node` last pushed, and gives its start if the frame was made in it.
    fn record_own_time(&mut self, node: &Arc<Node>, now: Moment) -> Option<Moment> {
        let last = self.returned.take()?;
        if !Arc::ptr_eq(&last.to, node) || node.own_time == OwnTime::Untimed {
            return None;
        }
        if let Some(before) = last.cpu {
            self.gap_cpu = trace::cpu_time().saturating_sub(before);
        }
        let duration = now.time.saturating_sub(last.at.time);
        node.subject.record(|| Event::Produce {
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

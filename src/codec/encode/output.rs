//! The output thread: redeems tickets in order and hands the finished frames to the element.

use std::collections::HashMap;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::backend::{Packet, PendingPacket, PendingPackets};
use super::packaging::{AccessUnit, Packager};
use super::timeline::Timeline;
use crate::error;
use crate::error::{Flow, Result, ends_stream};
use crate::trace::{
    Counter, LatencySpan, Metrics, Stage, {self},
};

/// Takes each finished frame, or the failure to make it, on the output thread.
pub type Sink = Box<dyn FnMut(Result<Coded>) -> Flow + Send>;

pub struct Coded {
    /// The [`Submitted::id`] of the frame.
    pub id: u32,
    pub unit: AccessUnit,
    pub dts: Option<gst::ClockTime>,
    pub average_qp: Option<u32>,
}

/// What must be remembered of a frame until its packet comes out.
pub struct Submitted {
    pub id: u32,
    pub pts: Option<gst::ClockTime>,
    pub sei: Vec<Vec<u8>>,
    pub latency_span: LatencySpan,
}

/// The thread's work, in the order in which it happened upstream.
enum Job {
    Start {
        packager: Box<Packager>,
        reorder: u32,
        frame_duration: gst::ClockTime,
    },
    Expect(u64, Submitted),
    Redeem(Box<dyn PendingPacket>),
}

struct Progress {
    unredeemed: usize,
    /// Once this is an error, packets are discarded.
    flow: Flow,
}

struct Shared {
    progress: Mutex<Progress>,
    advanced: Condvar,
}

pub struct Output {
    jobs: Option<mpsc::Sender<Job>>,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Output {
    pub fn new(sink: Sink, metrics: Metrics) -> Self {
        let progress = Mutex::new(Progress {
            unredeemed: 0,
            flow: Ok(gst::FlowSuccess::Ok),
        });
        let shared = Arc::new(Shared {
            progress,
            advanced: Condvar::new(),
        });
        let (jobs, queue) = mpsc::channel();
        let mut worker = Worker {
            sink,
            metrics,
            shared: Arc::clone(&shared),
            packager: None,
            timeline: Timeline::default(),
            expected: HashMap::new(),
            redeemed: 0,
        };
        let thread = trace::spawn("encode-output", move || {
            queue.into_iter().for_each(|job| worker.run(job))
        });
        Self {
            jobs: Some(jobs),
            shared,
            thread: Some(thread),
        }
    }

    /// Announces a new stream, which begins with the next picture.
    pub fn start(&self, packager: Packager, reorder: u32, frame_duration: gst::ClockTime) {
        self.send(Job::Start {
            packager: Box::new(packager),
            reorder,
            frame_duration,
        });
    }

    pub fn expect(&self, number: u64, frame: Submitted) {
        self.send(Job::Expect(number, frame));
    }

    pub fn redeem(&self, tickets: PendingPackets) {
        self.shared.progress.lock().unredeemed += tickets.len();
        tickets
            .into_iter()
            .for_each(|ticket| self.send(Job::Redeem(ticket)));
    }

    /// Sleeps until fewer than `depth` tickets are unredeemed, and tells how downstream is faring.
    pub fn wait_below(&self, depth: usize) -> Flow {
        let mut progress = self.progress_below(depth);
        let flow = progress.flow;
        if flow == Err(gst::FlowError::NotLinked) {
            // Upstream decides whether that is fatal, and the pad may be linked again.
            progress.flow = Ok(gst::FlowSuccess::Ok);
        }
        flow
    }

    /// Sleeps until every ticket is redeemed. A failure downstream stays on record.
    pub fn settle(&self) {
        drop(self.progress_below(1));
    }

    fn progress_below(&self, depth: usize) -> MutexGuard<'_, Progress> {
        let mut progress = self.shared.progress.lock();
        self.shared
            .advanced
            .wait_while(&mut progress, |progress| progress.unredeemed >= depth);
        progress
    }

    /// Delivers nothing more until [`Self::resume`].
    pub fn discard(&self) {
        self.shared.progress.lock().flow = Err(gst::FlowError::Flushing);
    }

    pub fn resume(&self) {
        self.shared.progress.lock().flow = Ok(gst::FlowSuccess::Ok);
    }

    fn send(&self, job: Job) {
        if let Some(jobs) = &self.jobs {
            // The thread outlives the sender.
            let _ = jobs.send(job);
        }
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        self.discard();
        self.jobs = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

struct Worker {
    sink: Sink,
    metrics: Metrics,
    shared: Arc<Shared>,
    packager: Option<Packager>,
    timeline: Timeline,
    expected: HashMap<u64, Submitted>,
    redeemed: u64,
}

impl Worker {
    fn run(&mut self, job: Job) {
        match job {
            Job::Start {
                packager,
                reorder,
                frame_duration,
            } => {
                self.packager = Some(packager.after(self.packager.take()));
                self.timeline.start(reorder, frame_duration);
                self.expected.clear();
            }
            Job::Expect(number, frame) => {
                self.timeline.push(frame.pts);
                self.expected.insert(number, frame);
            }
            Job::Redeem(ticket) => self.redeem(ticket),
        }
    }

    /// Waits for a packet even to discard it: until then the GPU may be using its buffers.
    fn redeem(&mut self, ticket: Box<dyn PendingPacket>) {
        let span = self.metrics.span(Stage::EncodeWait, self.redeemed);
        let packet = ticket.wait();
        drop(span);
        self.redeemed += 1;
        let coded = packet.and_then(|packet| self.complete(&packet));
        let wanted = !ends_stream(self.shared.progress.lock().flow);
        let flow = wanted.then(|| {
            if coded.is_ok() {
                self.metrics.count(Counter::Frames);
            }
            (self.sink)(coded)
        });

        let mut progress = self.shared.progress.lock();
        progress.unredeemed -= 1;
        if let Some(flow) =
            flow.filter(|flow| flow.is_err() && progress.flow != Err(gst::FlowError::Flushing))
        {
            progress.flow = flow;
        }
        self.shared.advanced.notify_all();
    }

    fn complete(&mut self, packet: &Packet) -> Result<Coded> {
        let number = packet.number;
        let (frame, packager) = (self.expected.remove(&number).zip(self.packager.as_mut()))
            .ok_or_else(|| {
                error!(
                    Device,
                    "the encoder returned picture {number}, which it was not given"
                )
            })?;
        drop(frame.latency_span);
        Ok(Coded {
            id: frame.id,
            unit: packager.package(&packet.data, &frame.sei)?,
            dts: self.timeline.next_dts(frame.pts),
            average_qp: packet.average_qp,
        })
    }
}

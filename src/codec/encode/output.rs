//! The encoder's output thread. It waits for each packet, packages it, and has the element push it.

use std::collections::HashMap;

use super::backend::{Packet, PendingPacket, PendingPackets};
use super::dts::DtsGenerator;
use super::packaging::{AccessUnit, Packager};
use crate::error::{Flow, Result, error};
use crate::trace::{Counter, LatencySpan, Metrics, Stage};
use crate::work_queue::{WorkQueue, Worker};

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
    pub top_field_first: Option<bool>,
    pub latency_span: LatencySpan,
}

/// What the output thread must know before a packet comes.
enum Announcement {
    Stream {
        packager: Box<Packager>,
        reorder: u32,
        frame_duration: gst::ClockTime,
    },
    Picture(u64, Submitted),
}

/// A packet, and what was announced since the one before it.
pub struct QueuedPacket(Vec<Announcement>, Box<dyn PendingPacket>);

pub struct PacketOutput {
    pub queue: WorkQueue<QueuedPacket>,
    announced: Vec<Announcement>,
}

impl PacketOutput {
    pub fn new(element: &gst::Element, sink: Sink, metrics: Metrics) -> Self {
        let worker = PacketWorker {
            sink,
            metrics,
            packager: None,
            dts: DtsGenerator::default(),
            expected: HashMap::new(),
            count: 0,
        };
        Self {
            queue: WorkQueue::new(element, "out", worker),
            announced: Vec::new(),
        }
    }

    /// Announces a new stream, which begins with the next picture.
    pub fn start(&mut self, packager: Packager, reorder: u32, frame_duration: gst::ClockTime) {
        self.announced.push(Announcement::Stream {
            packager: Box::new(packager),
            reorder,
            frame_duration,
        });
    }

    pub fn expect(&mut self, number: u64, frame: Submitted) {
        self.announced.push(Announcement::Picture(number, frame));
    }

    pub fn send(&mut self, packets: PendingPackets) {
        for packet in packets {
            self.queue
                .send(QueuedPacket(std::mem::take(&mut self.announced), packet));
        }
    }
}

struct PacketWorker {
    sink: Sink,
    metrics: Metrics,
    packager: Option<Packager>,
    dts: DtsGenerator,
    expected: HashMap<u64, Submitted>,
    /// The packets so far.
    count: u64,
}

impl Worker for PacketWorker {
    type Item = QueuedPacket;

    fn process(&mut self, packet: QueuedPacket) -> Flow {
        let coded = self.wait(packet);
        if coded.is_ok() {
            self.metrics.count(Counter::Frames);
        }
        (self.sink)(coded)
    }

    /// It waits for the packet all the same, because the GPU may be using its buffers until then.
    fn discard(&mut self, packet: QueuedPacket, _reason: gst::FlowError) {
        let _ = self.wait(packet);
    }
}

impl PacketWorker {
    fn wait(&mut self, QueuedPacket(announced, packet): QueuedPacket) -> Result<Coded> {
        announced.into_iter().for_each(|it| self.note(it));
        let span = self.metrics.span(Stage::EncodeWait, self.count);
        let packet = packet.wait();
        drop(span);
        self.count += 1;
        self.complete(&packet?)
    }

    fn note(&mut self, announcement: Announcement) {
        match announcement {
            Announcement::Stream {
                packager,
                reorder,
                frame_duration,
            } => {
                self.packager = Some(packager.after(self.packager.take()));
                self.dts.start(reorder, frame_duration);
                self.expected.clear();
            }
            Announcement::Picture(number, frame) => {
                self.dts.push(frame.pts);
                self.expected.insert(number, frame);
            }
        }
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
            unit: packager.package(&packet.data, &frame.sei, frame.top_field_first)?,
            dts: self.dts.next_dts(frame.pts),
            average_qp: packet.average_qp,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::work_queue::tests::{assert_panic_was_posted, element_with_bus};

    struct Panics;

    impl PendingPacket for Panics {
        fn wait(self: Box<Self>) -> Result<Packet> {
            panic!("on purpose")
        }
    }

    #[test]
    fn a_panic_in_a_backend_is_an_error() {
        let (element, bus) = element_with_bus();
        let sink = Box::new(|_| Ok(gst::FlowSuccess::Ok));
        let mut output = PacketOutput::new(&element, sink, Metrics::default());
        output.send(vec![Box::new(Panics), Box::new(Panics)]);
        output.queue.drain();
        assert_eq!(output.queue.take_flow(), Err(gst::FlowError::Error));
        assert_panic_was_posted(&bus, "on purpose");
    }
}

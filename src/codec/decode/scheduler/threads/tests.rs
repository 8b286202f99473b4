use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;

use super::*;
use crate::codec::decode::{Budget, Emit, Outcome, Picture};
use crate::codec::syntax::{Access, AccessUnit, Codec, PictureHeader, Reader};
use crate::work_queue::tests::{assert_panic_was_posted, element_with_bus};

const PICTURE_BYTES: usize = 8 << 20;
const BATCH: usize = 3;
const WORKER_BYTES: usize = 5 * PICTURE_BYTES;

/// What the fake decoders of one test have done.
#[derive(Default)]
struct Record {
    opened: AtomicUsize,
    emitted: AtomicUsize,
    refuse_workers: bool,
    fail_at: Option<u32>,
    /// What downstream makes of that failure, if not an error.
    failure_flow: Option<FlowError>,
    panic_at: Option<u32>,
}

/// Keeps two pictures back, and checks that it is fed chunks without holes that start at an IDR.
struct Fake {
    record: Arc<Record>,
    kept: Vec<u32>,
    last: Option<u32>,
    offer: Mutex<Option<Parallel>>,
}

impl Fake {
    fn boxed(record: &Arc<Record>, offer: Option<Parallel>) -> Box<dyn Decoder> {
        record.opened.fetch_add(1, SeqCst);
        Box::new(Self {
            record: Arc::clone(record),
            kept: Vec::new(),
            last: None,
            offer: offer.into(),
        })
    }
}

impl Decoder for Fake {
    fn decode(&mut self, Unit { frame, coded, .. }: Unit, emit: Emit) -> Result<()> {
        assert!(self.record.panic_at != Some(frame), "on purpose");
        if self.record.fail_at == Some(frame) {
            self.drain(emit)?;
            return Err(error!(Device, "failed"));
        }
        match self.last.replace(frame) {
            Some(last) => assert_eq!(last + 1, frame),
            None => assert_eq!(coded.unwrap().header.access, Access::Idr),
        }
        self.kept.push(frame);
        if self.kept.len() > 2 {
            self.emit_delayed(emit)?;
        }
        Ok(())
    }

    fn emit_delayed(&mut self, emit: Emit) -> Result<bool> {
        if self.kept.is_empty() {
            return Ok(false);
        }
        let picture = Picture {
            pixels: Pixels::Finished(gst::Buffer::new()),
            fields: gst_video::VideoBufferFlags::empty(),
            damage: None,
            second_field: None,
        };
        emit(Decoded {
            frame: self.kept.remove(0),
            outcome: Outcome::Picture(picture),
        })?;
        self.record.emitted.fetch_add(1, SeqCst);
        Ok(true)
    }

    fn drain(&mut self, emit: Emit) -> Result<()> {
        while self.emit_delayed(emit)? {}
        self.last = None;
        Ok(())
    }

    fn flush(&mut self) {}

    fn parallel(&self) -> Option<Parallel> {
        self.offer.lock().take()
    }
}

impl DecoderFactory for Arc<Record> {
    fn open(&self) -> Result<Box<dyn Decoder>> {
        if self.refuse_workers {
            return Err(error!(OutOfMemory, "full"));
        }
        Ok(Fake::boxed(self, None))
    }

    fn is_ready(&self) -> bool {
        true
    }

    fn costs(&self) -> Costs {
        Costs {
            decoder_bytes: WORKER_BYTES,
            picture_bytes: PICTURE_BYTES,
            frame_time: Duration::from_millis(1),
        }
    }

    fn idle_decoders(&self) -> usize {
        0
    }

    fn is_one_of_many(&self) -> bool {
        false
    }

    fn free_memory(&self) -> usize {
        usize::MAX
    }
}

fn unit(frame: u32, idr: bool) -> Unit {
    let idr_with_sets =
        b"\0\0\x01\x67\x42\xc0\x0a\xda\x10\x99\0\0\x01\x68\xce\x0f\xc8\0\0\x01\x65\x88\x84\x3a";
    let header = Reader::new(Codec::H264)
        .read(idr_with_sets, false)
        .unwrap()
        .header;
    let access = if idr { Access::Idr } else { Access::None };
    let coded = AccessUnit::empty(PictureHeader { access, ..header });
    Unit::new(frame, Some(coded.into()))
}

impl<F: Fn(Vec<Result<Decoded>>) -> Flow + Send + Sync> Downstream for F {
    fn wants(&self, _frame: u32) -> bool {
        true
    }

    fn output_pool(&self, _frame: u32) -> Option<Arc<OutputPool>> {
        None
    }

    fn deliver(&self, results: Vec<Result<Decoded>>) -> Flow {
        self(results)
    }
}

struct Fixture {
    _element: gst::Element,
    bus: gst::Bus,
    threads: DecodeThreads,
    record: Arc<Record>,
    delivered: mpsc::Receiver<u32>,
    most_waiting: Arc<AtomicUsize>,
}

impl Fixture {
    /// Downstream is taken to want `demand` engines, out of seven.
    fn new(record: Record, demand: usize, max_memory: usize) -> Self {
        let record = Arc::new(record);
        let offer = Parallel {
            claim: Budget::default().claim(),
            engines: 7,
            max_engines: demand,
            max_memory,
            source: Arc::new(Arc::clone(&record)),
        };
        let (sender, delivered) = mpsc::channel();
        let most_waiting = Arc::new(AtomicUsize::new(0));
        let (seen, most) = (Arc::clone(&record), Arc::clone(&most_waiting));
        let deliver = move |results: Vec<Result<Decoded>>| {
            results.into_iter().try_for_each(|result| {
                let frame = result
                    .map_err(|_| seen.failure_flow.unwrap_or(FlowError::Error))?
                    .frame;
                most.fetch_max(
                    seen.emitted.load(SeqCst).saturating_sub(frame as usize),
                    SeqCst,
                );
                sender.send(frame).map_err(|_| FlowError::NotLinked)
            })
        };
        let (element, bus) = element_with_bus();
        let threads = DecodeThreads::start(
            &element,
            Fake::boxed(&record, Some(offer)),
            PICTURE_BYTES,
            deliver,
        );
        threads.shared.state.lock().demand = Some(EngineDemand {
            engines: demand,
            frame_time: Duration::from_millis(1),
            uncertain: false,
        });
        Self {
            _element: element,
            bus,
            threads,
            record,
            delivered,
            most_waiting,
        }
    }

    fn play(&mut self, chunk_lengths: &[u32]) -> Flow {
        let starts = chunk_lengths
            .iter()
            .flat_map(|&length| (0..length).map(|index| index == 0));
        (0..)
            .zip(starts)
            .try_for_each(|(frame, idr)| self.threads.submit(unit(frame, idr), Hints::default()))?;
        self.threads.drain()
    }

    fn assert_delivered(&self, count: u32) {
        assert_eq!(
            self.delivered.try_iter().collect::<Vec<_>>(),
            (0..count).collect::<Vec<_>>()
        );
    }
}

#[test]
fn any_mix_of_chunks_comes_out_in_order_within_the_memory_bound() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let chunks: Vec<_> = (0..30)
            .map(|_| random.choice([1, 5, 16, 30, 120]).unwrap())
            .collect();
        let pictures = random.usize(0..200);
        let mut fixture = Fixture::new(Record::default(), 7, pictures * PICTURE_BYTES);
        fixture.play(&chunks).unwrap();
        fixture.assert_delivered(chunks.iter().sum());
        let extra_workers = (fixture.threads.workers() - 1) * (WORKER_BYTES / PICTURE_BYTES);
        assert!(
            fixture.most_waiting.load(SeqCst) + extra_workers <= pictures + 4 * BATCH,
            "seed {seed}"
        );
    }
}

#[test]
fn a_stream_without_further_idr_or_demand_stays_on_one_decoder() {
    for (chunks, demand) in [(&[3000][..], 7), (&[30; 100][..], 1)] {
        let mut fixture = Fixture::new(Record::default(), demand, usize::MAX);
        fixture.play(chunks).unwrap();
        fixture.assert_delivered(3000);
        assert_eq!(fixture.record.opened.load(SeqCst), 1);
    }
}

#[test]
fn decoders_that_cannot_open_leave_their_chunks_to_the_others() {
    let record = Record {
        refuse_workers: true,
        ..Record::default()
    };
    let mut fixture = Fixture::new(record, 7, usize::MAX);
    fixture.play(&[30; 40]).unwrap();
    fixture.assert_delivered(1200);
}

#[test]
fn a_finished_frame_does_not_wait_for_more_input() {
    let mut fixture = Fixture::new(Record::default(), 7, usize::MAX);
    for frame in 0..100 {
        fixture
            .threads
            .submit(unit(frame, frame % 20 == 0), Hints::default())
            .unwrap();
        assert_eq!(fixture.delivered.recv(), Ok(frame));
    }
    fixture.threads.settle().unwrap();
}

#[test]
fn a_stream_known_to_be_short_gets_fewer_workers() {
    let mut fixture = Fixture::new(Record::default(), 7, usize::MAX);
    let hints = Hints {
        length: Some(300),
        ..Hints::default()
    };
    for frame in 0..300 {
        fixture
            .threads
            .submit(unit(frame, frame % 20 == 0), hints)
            .unwrap();
    }
    fixture.threads.drain().unwrap();
    fixture.assert_delivered(300);
    assert!(fixture.threads.workers() <= 3);
}

#[test]
fn a_failure_comes_after_the_frames_before_it() {
    let record = Record {
        fail_at: Some(200),
        ..Record::default()
    };
    let mut fixture = Fixture::new(record, 7, usize::MAX);
    assert_eq!(fixture.play(&[30; 40]), Err(FlowError::Error));
    fixture.assert_delivered(200);
}

#[test]
fn a_failure_while_downstream_flushes_leaves_no_thread_waiting() {
    let record = Record {
        fail_at: Some(5),
        failure_flow: Some(FlowError::Flushing),
        ..Record::default()
    };
    let mut fixture = Fixture::new(record, 1, usize::MAX);
    assert_eq!(fixture.play(&[30]), Err(FlowError::Flushing));
    assert_eq!(fixture.threads.drain(), Err(FlowError::Flushing));
}

#[test]
fn a_panic_in_a_worker_posts_an_error() {
    let record = Record {
        panic_at: Some(200),
        ..Record::default()
    };
    let mut fixture = Fixture::new(record, 7, usize::MAX);
    assert_eq!(fixture.play(&[30; 40]), Err(FlowError::Error));
    assert_panic_was_posted(&fixture.bus, "on purpose");
}

#[test]
fn cancelling_ends_the_stream_and_gives_the_decoder_back() {
    let mut fixture = Fixture::new(Record::default(), 7, usize::MAX);
    (0..100).for_each(|frame| {
        fixture
            .threads
            .submit(unit(frame, frame % 20 == 0), Hints::default())
            .unwrap()
    });
    fixture.threads.canceller().cancel();
    assert_eq!(fixture.threads.drain(), Err(FlowError::Flushing));
    assert!(fixture.threads.stop().is_some());
}

#[test]
fn long_chunks_open_only_the_workers_that_memory_can_keep_busy() {
    for (chunk, pictures, workers) in [
        (30, 1000, 7),
        (30, 80, 5),
        (120, 200, 4),
        (120, 20, 2),
        (30, 10, 1),
    ] {
        let mut scheduler = GopScheduler::new(BATCH);
        scheduler.set_limits(WorkerLimits {
            workers: 7,
            memory: pictures * PICTURE_BYTES,
            worker_bytes: WORKER_BYTES,
            picture_bytes: PICTURE_BYTES,
        });
        (0..10 * chunk).for_each(|frame| scheduler.add(unit(frame, frame % chunk == 0)));
        while scheduler.add_worker() {}
        assert_eq!(
            scheduler.workers(),
            workers,
            "chunks of {chunk}, room for {pictures}"
        );
    }
}

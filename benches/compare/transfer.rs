//! Uploads and downloads of 1080p NV12, from each kind of buffer that a source can have.

use std::sync::Arc;

use gst::prelude::*;
use gstnvcodec::testing::driver::cuda::{DeviceBuffer, PinnedBuffer, Stream};

use crate::harness::*;

inventory::submit!(Area(cases));

const UPLOAD: &str = "cudaupload ! video/x-raw(memory:CUDAMemory) ! fakesink";
/// A consumer that reads every frame on the CPU, as far as one byte.
const ROUND_TRIP: &str = "cudaupload ! video/x-raw(memory:CUDAMemory) ! cudadownload ! video/x-raw ! fakesink name=reader";
const FROM_GL: &str = "glupload ! video/x-raw(memory:GLMemory) ! cudaupload ! video/x-raw(memory:CUDAMemory) ! fakesink";

const FRAME_BYTES: usize = 1920 * 1080 * 3 / 2;
/// The number of different frames that are sent in rotation. Together they exceed a CPU's cache.
const RING: usize = 32;

#[derive(Clone, Copy, PartialEq)]
enum Source {
    /// Buffers of the pool that the element offers.
    OfferedPool,
    /// The source's own buffers, which it reuses.
    Recycled,
    /// Each buffer is seen once.
    Fresh,
    WriteCombined,
}

fn cases() -> Vec<Case> {
    let against_upstream = |name: &str, chain, source, frames, cpu| {
        Case::new(format!("transfer/{name}"), move |_| {
            feed(chain, source, frames)
        })
        .against_upstream()
        .target(Target::CpuRatio(cpu))
    };
    let against_bus = |name: &str, source| {
        let measure = move |side| {
            if side == Side::Ours {
                feed(UPLOAD, source, 1500)
            } else {
                pinned_copies(1500)
            }
        };
        Case::new(format!("transfer/{name}"), measure)
            .against("pinned copies")
            .target(Target::Ratio(0.8))
    };
    let write_combined = |side| {
        if side == Side::Ours {
            feed(UPLOAD, Source::WriteCombined, 100)
        } else {
            plain_copies(4)
        }
    };
    vec![
        against_upstream("upload-pool", UPLOAD, Source::OfferedPool, 600, 1.0)
            .target(Target::Ratio(2.5)),
        against_upstream("upload-recycled", UPLOAD, Source::Recycled, 600, 1.0)
            .target(Target::Ratio(2.5)),
        against_upstream("upload-fresh", UPLOAD, Source::Fresh, 120, 1.2)
            .target(Target::Ratio(1.5)),
        against_upstream("round-trip", ROUND_TRIP, Source::OfferedPool, 300, 1.0)
            .target(Target::Ratio(4.0)),
        against_upstream("upload-from-gl", FROM_GL, Source::Recycled, 100, 1.0),
        against_bus("bus-pool", Source::OfferedPool),
        against_bus("bus-recycled", Source::Recycled),
        Case::new("transfer/write-combined", write_combined)
            .against("memcpy")
            .target(Target::Ratio(4.0)),
    ]
}

/// Each frame gets other noise, cut from one block.
fn fill(frame: &mut [u8], index: usize) {
    static NOISE: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(|| {
        let mut noise = vec![0; 2 * FRAME_BYTES];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        noise
    });
    frame[..FRAME_BYTES].copy_from_slice(&NOISE[index * 997..][..FRAME_BYTES]);
}

struct WriteCombined(PinnedBuffer);

impl AsMut<[u8]> for WriteCombined {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

fn buffers(source: Source, count: usize, pad: &gst::Pad, caps: &gst::Caps) -> Vec<gst::Buffer> {
    let pool = (source == Source::OfferedPool).then(|| {
        let mut query = gst::query::Allocation::new(Some(caps), true);
        assert!(pad.peer_query(&mut query));
        let pool = query.allocation_pools().next().unwrap().0.unwrap();
        pool.set_active(true).unwrap();
        pool
    });
    let make = |index| {
        let mut buffer = match (&pool, source) {
            (Some(pool), _) => pool.acquire_buffer(None).unwrap(),
            (_, Source::WriteCombined) => gst::Buffer::from_mut_slice(WriteCombined(
                PinnedBuffer::write_combined(context(), FRAME_BYTES).unwrap(),
            )),
            _ => gst::Buffer::with_size(FRAME_BYTES).unwrap(),
        };
        fill(&mut buffer.make_mut().map_writable().unwrap(), index);
        buffer
    };
    (0..count).map(make).collect()
}

/// Pushes prepared frames as fast as the chain takes them, after a warm-up in which pools fill.
fn feed(chain: &str, source: Source, frames: usize) -> Measurement {
    let pipeline = launch(&format!("{chain} sync=false async=false"));
    let sink = pipeline
        .iterate_sinks()
        .into_iter()
        .flatten()
        .next()
        .unwrap();
    let (received, reads) = (
        Arc::new(std::sync::atomic::AtomicUsize::new(0)),
        sink.name() == "reader",
    );
    let counter = received.clone();
    sink.sink_pads()[0].add_probe(gst::PadProbeType::BUFFER, move |_, info| {
        if reads {
            std::hint::black_box(info.buffer().unwrap().map_readable().unwrap()[0]);
        }
        counter.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        gst::PadProbeReturn::Ok
    });
    let pad = gst::Pad::new(gst::PadDirection::Src);
    let first = pipeline.find_unlinked_pad(gst::PadDirection::Sink).unwrap();
    pad.link_full(&first, gst::PadLinkCheck::empty()).unwrap();
    pad.set_active(true).unwrap();
    pipeline.set_state(gst::State::Playing).unwrap();
    let caps = gst_video::VideoInfo::builder(gst_video::VideoFormat::Nv12, 1920, 1080)
        .fps((30, 1))
        .build()
        .unwrap()
        .to_caps()
        .unwrap();
    pad.push_event(gst::event::StreamStart::new("frames"));
    pad.push_event(gst::event::Caps::new(&caps));
    pad.push_event(gst::event::Segment::new(&gst::FormattedSegment::<
        gst::ClockTime,
    >::new()));

    let (warm_up, distinct) = match source {
        Source::Fresh => (16, 16 + frames),
        Source::WriteCombined => (16, 8),
        _ => (2 * RING, RING),
    };
    let buffers = buffers(source, distinct, &pad, &caps);
    let mut turns = buffers.iter().cycle();
    let mut push = |count| {
        turns
            .by_ref()
            .take(count)
            .for_each(|buffer| assert_eq!(pad.push(buffer.clone()), Ok(gst::FlowSuccess::Ok)));
        pad.peer_query(&mut gst::query::Drain::new());
    };
    push(warm_up);
    let stopwatch = Stopwatch::start();
    push(frames);
    assert_eq!(
        received.load(std::sync::atomic::Ordering::Relaxed),
        warm_up + frames
    );
    let measurement = stopwatch.frames(frames as u64);
    check_elements(&pipeline);
    pipeline.set_state(gst::State::Null).unwrap();
    measurement
}

/// The limit of the bus: linear copies from pinned memory, queued back to back.
fn pinned_copies(frames: usize) -> Measurement {
    let context = context();
    let stream = Stream::new(context, "ceiling").unwrap();
    let device = DeviceBuffer::new(context, FRAME_BYTES).unwrap();
    let mut ring: Vec<_> = (0..RING)
        .map(|_| PinnedBuffer::new(context, FRAME_BYTES).unwrap())
        .collect();
    ring.iter_mut()
        .enumerate()
        .for_each(|(index, frame)| fill(frame, index));
    let stopwatch = Stopwatch::start();
    for frame in ring.iter().cycle().take(frames) {
        // SAFETY: both buffers hold a frame and outlive the wait below.
        unsafe { stream.upload_bytes(frame.as_ptr(), device.ptr(), FRAME_BYTES) }.unwrap();
    }
    stream.synchronize().unwrap();
    stopwatch.frames(frames as u64)
}

fn plain_copies(frames: usize) -> Measurement {
    let mut source = PinnedBuffer::write_combined(context(), FRAME_BYTES).unwrap();
    fill(&mut source, 0);
    let mut copy = vec![1; FRAME_BYTES];
    let stopwatch = Stopwatch::start();
    for _ in 0..frames {
        std::hint::black_box(&mut copy).copy_from_slice(&source);
    }
    stopwatch.frames(frames as u64)
}

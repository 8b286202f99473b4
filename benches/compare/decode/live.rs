//! Live streams: the delay of one, and the memory and CPU time of many.

use std::sync::OnceLock;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use gst::prelude::*;

use super::{cold, memory_gauge, stage_times};
use crate::harness::*;

const FRAME_TIME: Duration = Duration::from_nanos(1_000_000_000 / 30);
/// The longest that cameras wait for their decoders to start, or for one frame.
const PATIENCE: Duration = Duration::from_secs(20);
/// More than the 16 frames that H.264 lets a decoder hold.
const WARM_UP_FRAMES: usize = 20;
const CAMERA_GOP: usize = 30;
/// How long each live case measures.
const LIVE_TIME: Duration = Duration::from_secs(3);

/// Cameras: live sources of 1080p30 without B-frames, each into a decoder of its own.
struct Cameras {
    pipeline: gst::Pipeline,
    sources: Vec<gst_app::AppSrc>,
    sent: usize,
    /// The frames that the decoders keep until more input comes.
    held: usize,
    /// When each frame reached its sink.
    arrivals: Receiver<Instant>,
}

impl Cameras {
    fn start(count: usize, side: Side, properties: &str) -> Self {
        camera_gop();
        // A camera cannot wait: it keeps a few frames, and then drops them.
        let source =
            "appsrc is-live=true format=time max-bytes=0 max-buffers=4 leaky-type=upstream";
        let decoder = cold("nvh264dec", side, properties);
        let pipeline = launch(
            &format!("{source} ! {decoder} ! {CUDA} ! fakesink sync=false async=false ")
                .repeat(count),
        );
        let (sender, arrivals) = mpsc::channel();
        for sink in pipeline.iterate_sinks().into_iter().flatten() {
            let sender = sender.clone();
            sink.sink_pads()[0].add_probe(gst::PadProbeType::BUFFER, move |_, _| {
                sender.send(Instant::now()).ok();
                gst::PadProbeReturn::Ok
            });
        }
        let sources = pipeline
            .children()
            .into_iter()
            .filter_map(|child| child.downcast().ok())
            .collect();
        pipeline.set_state(gst::State::Playing).unwrap();
        let mut cameras = Self {
            pipeline,
            sources,
            sent: 0,
            held: 0,
            arrivals,
        };
        cameras.warm_up();
        assert!(
            side == Side::Peer || cameras.held == 0 || properties.contains("max-display-delay"),
            "the decoders hold {} frames back",
            cameras.held
        );
        cameras
    }

    /// Starts the decoders without overrunning a camera, and finds how many frames they hold.
    fn warm_up(&mut self) {
        let deadline = Instant::now() + PATIENCE;
        let is_empty =
            |source: &gst_app::AppSrc| source.property::<u64>("current-level-buffers") == 0;
        for _ in 0..WARM_UP_FRAMES {
            self.send(Duration::ZERO);
            while !self.sources.iter().all(is_empty) {
                if Instant::now() > deadline {
                    self.fail("a decoder takes no input");
                }
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        let sent = WARM_UP_FRAMES * self.sources.len();
        self.held = sent - self.receive(sent, Duration::from_millis(500));
        if self.held == sent {
            self.fail("no frame came out");
        }
    }

    fn fail(&self, what: &str) -> ! {
        let error = self
            .pipeline
            .bus()
            .unwrap()
            .pop_filtered(&[gst::MessageType::Error]);
        panic!("{what} after {} frames (error: {error:?})", self.sent);
    }

    /// Sends the next frame of every camera, evenly over `period`.
    fn send(&mut self, period: Duration) {
        let sample = &camera_gop()[self.sent % CAMERA_GOP];
        let began = Instant::now();
        for (index, source) in (1..).zip(&self.sources) {
            let mut buffer = sample.buffer().unwrap().copy();
            buffer
                .make_mut()
                .set_pts(gst::ClockTime::try_from(FRAME_TIME * self.sent as u32).ok());
            buffer.make_mut().set_dts(None);
            source.set_caps(sample.caps_owned().as_ref());
            source.push_buffer(buffer).unwrap();
            std::thread::sleep(
                (period * index / self.sources.len() as u32).saturating_sub(began.elapsed()),
            );
        }
        self.sent += 1;
    }

    fn receive(&self, frames: usize, patience: Duration) -> usize {
        (0..frames)
            .map_while(|_| self.arrivals.recv_timeout(patience).ok())
            .count()
    }

    fn stop(self) {
        check_elements(&self.pipeline);
    }
}

/// A case that fails must leave no decoders running under the next.
impl Drop for Cameras {
    fn drop(&mut self) {
        self.pipeline.set_state(gst::State::Null).ok();
    }
}

fn camera_gop() -> &'static [gst::Sample] {
    static GOP: OnceLock<Vec<gst::Sample>> = OnceLock::new();
    GOP.get_or_init(encode_camera_gop)
}

fn encode_camera_gop() -> Vec<gst::Sample> {
    let pipeline = launch(&format!(
        "videotestsrc num-buffers={CAMERA_GOP} horizontal-speed=4 \
         ! video/x-raw,format=I420,width=1920,height=1080,framerate=30/1 \
         ! x264enc speed-preset=veryfast tune=zerolatency sliced-threads=false bitrate=8000 key-int-max={CAMERA_GOP} \
         ! video/x-h264,stream-format=byte-stream,profile=high ! appsink name=sink sync=false"
    ));
    let sink: gst_app::AppSink = pipeline.by_name("sink").and_downcast().unwrap();
    pipeline.set_state(gst::State::Playing).unwrap();
    let patience = gst::ClockTime::try_from(PATIENCE).ok();
    let samples = Vec::from_iter(std::iter::from_fn(|| sink.try_pull_sample(patience)));
    pipeline.set_state(gst::State::Null).unwrap();
    assert_eq!(
        samples.len(),
        CAMERA_GOP,
        "x264enc did not make the cameras' GOP"
    );
    samples
}

/// From an access unit going in to its frame coming out, with the GPU idle in between.
/// A decoder that holds frames is fed at the camera's rate, which decides how long each is held.
pub fn latency(side: Side) -> Measurement {
    let mut camera = Cameras::start(1, side, "");
    let held = camera.held;
    let (mut sent, mut delays) = (Vec::<Instant>::new(), Vec::new());
    let began = Instant::now();
    for index in (0usize..).take_while(|_| began.elapsed() < LIVE_TIME) {
        std::thread::sleep(match sent.last() {
            Some(last) if held > 0 => FRAME_TIME.saturating_sub(last.elapsed()),
            _ => Duration::from_millis(1),
        });
        sent.push(Instant::now());
        camera.send(Duration::ZERO);
        let Ok(arrival) = camera.arrivals.recv_timeout(PATIENCE) else {
            camera.fail("the decoder stopped giving frames");
        };
        if let Some(own) = index.checked_sub(held) {
            delays.push((arrival - sent[own]).as_secs_f64() * 1e6);
        }
    }
    camera.stop();
    let [median, p95] = [50.0, 95.0].map(|percent| percentile(&mut delays, percent));
    Measurement::new(percentile(&mut delays, 99.0), Unit::Microseconds).with_note(format!(
        "median {median:.0} us, p95 {p95:.0} us, of {} frames; {held} held",
        delays.len()
    ))
}

/// GPU memory for each stream, and CPU time for each frame over whole GOPs.
pub fn many_streams(side: Side, properties: &str) -> Measurement {
    const STREAMS: usize = 64;
    const FRAMES: usize = LIVE_TIME.as_secs() as usize * CAMERA_GOP;
    let taken = memory_gauge();
    let mut cameras = Cameras::start(STREAMS, side, properties);
    let (stopwatch, sleeps) = (Stopwatch::start(), context_switches());
    (0..FRAMES).for_each(|_| cameras.send(FRAME_TIME));
    let received = cameras.receive(STREAMS * FRAMES, Duration::from_millis(500));
    let timing = stopwatch.frames(received as u64);
    let sleeps = (context_switches() - sleeps) as f64 / received as f64;
    let (megabytes, stages) = (taken() / STREAMS as f64, stage_times(&cameras.pipeline));
    cameras.stop();
    let dropped = STREAMS * FRAMES - received;
    assert!(
        side == Side::Peer || dropped == 0,
        "{dropped} frames were dropped"
    );
    Measurement {
        value: megabytes,
        unit: Unit::Megabytes,
        ..timing
    }
    .with_note(format!(
        "{dropped} frames dropped; {sleeps:.1} sleeps a frame{stages}"
    ))
}

/// How often the threads of the process have gone to sleep.
fn context_switches() -> i64 {
    // SAFETY: all zeros are a valid value, which the call overwrites.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage.ru_nvcsw
    }
}

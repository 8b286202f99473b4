//! Decoding files and live streams.

use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use gst::prelude::*;

use crate::harness::*;

inventory::submit!(Area(cases));

const SYSTEM: &str = "video/x-raw";
const GL: &str =
    "video/x-raw(memory:GLMemory) ! glcolorconvert ! video/x-raw(memory:GLMemory),format=RGBA";
const FRAME_TIME: Duration = Duration::from_nanos(1_000_000_000 / 30);
/// The longest that cameras wait for their decoders to start, or for one frame.
const PATIENCE: Duration = Duration::from_secs(20);
/// More than the 16 frames that H.264 lets a decoder hold.
const WARM_UP_FRAMES: usize = 20;
const CAMERA_GOP: usize = 30;
/// How long each live case measures.
const LIVE_TIME: Duration = Duration::from_secs(3);

fn cases() -> Vec<Case> {
    let full_hd = Clip::new(1920, 1080, 6000);
    let mut cases = vec![
        long_file("1080p", full_hd, CUDA, 5.0),
        long_file("2160p", Clip::new(3840, 2160, 1800), CUDA, 5.0),
        long_file("1080p-to-system", full_hd, SYSTEM, 4.0).target(Target::CpuRatio(1.0)),
        long_file(
            "1080p-gop-250",
            Clip {
                gop: 250,
                frames: 5000,
                ..full_hd
            },
            CUDA,
            2.0,
        ),
        long_file("240p-to-gl", Clip::new(320, 240, 9000), GL, 2.5).target(Target::CpuRatio(1.0)),
        Case::new("decode/1080p-10-seconds", |_| {
            decode(Clip::new(1920, 1080, 300), "", CUDA, 1)
        })
        .against_upstream(),
        Case::new("decode/1080p-30-seconds", |side| {
            let frames = if side == Side::Ours { 900 } else { 300 };
            decode(Clip::new(1920, 1080, frames), "", CUDA, 1)
        })
        .against_upstream(),
        Case::new("decode/one-engine", |side| {
            let limit = if side == Side::Ours {
                "max-engines=1"
            } else {
                ""
            };
            decode(Clip::new(1920, 1080, 300), limit, CUDA, 1)
        })
        .against_upstream()
        .target(Target::Ratio(0.97)),
        seven_files("seven-files", CUDA, 0.97),
        seven_files("seven-files-to-system", SYSTEM, 2.3).target(Target::CpuRatio(1.0)),
        Case::new("decode/live-p99", live_latency)
            .against_upstream()
            .once()
            .target(Target::Ratio(1.0)),
        Case::new("decode/live-64-streams", many_live_streams)
            .against_upstream()
            .once()
            .target(Target::Ratio(1.0))
            .target(Target::CpuRatio(1.0)),
        Case::new("decode/peak-gpu-memory", |side| {
            peak_memory(if side == Side::Ours { 12000 } else { 1200 })
        })
        .against("a tenth of the file")
        .once()
        .target(Target::Ratio(0.9)),
    ];
    let sizes = [
        (320, 240, 3000),
        (1280, 720, 1500),
        (1920, 1080, 900),
        (3840, 2160, 300),
    ];
    cases.extend(sizes.map(|(width, height, frames)| {
        Case::new(format!("decode/gl-or-glupload-{height}p"), move |side| {
            let upload = format!("{SYSTEM} ! glupload ! {GL}");
            decode(
                Clip::new(width, height, frames),
                "",
                if side == Side::Ours { GL } else { &upload },
                1,
            )
        })
        .against("system + glupload")
        .target(Target::Ratio(0.97))
    }));
    cases
}

/// Upstream runs at one rate from its first frame on, so it gets the first tenth of the file. Ours
/// gets all of it, and pays for finding out that more engines would help and for opening them.
fn long_file(name: &str, clip: Clip, output: &'static str, ratio: f64) -> Case {
    let start = Clip {
        frames: (clip.frames / 10).next_multiple_of(clip.gop),
        ..clip
    };
    let measure = move |side| decode(if side == Side::Ours { clip } else { start }, "", output, 1);
    Case::new(format!("decode/{name}"), measure)
        .against_upstream()
        .target(Target::Ratio(ratio))
}

fn seven_files(name: &str, output: &'static str, ratio: f64) -> Case {
    let measure = move |_| decode(Clip::new(1920, 1080, 360), "", output, 7);
    Case::new(format!("decode/{name}"), measure)
        .against_upstream()
        .target(Target::Ratio(ratio))
}

fn branches(clip: Clip, properties: &str, output: &str, files: usize) -> gst::Pipeline {
    context();
    launch(
        &format!(
            "{} ! nvh264dec {properties} ! {output} ! fakesink ",
            clip.source()
        )
        .repeat(files),
    )
}

fn decode(clip: Clip, properties: &str, output: &str, files: usize) -> Measurement {
    let pipeline = branches(clip, properties, output, files);
    throughput_of(&pipeline, clip.frames * files as u64)
}

/// Gives the megabytes of GPU memory that have been taken since it was made.
fn memory_gauge() -> impl Fn() -> f64 + Send + Sync {
    let context = context();
    let before = context.free_memory().unwrap() as f64;
    move || (before - context.free_memory().unwrap() as f64) / 1e6
}

/// Over the first `frames` of one file, since a shorter file would get fewer engines.
fn peak_memory(frames: u64) -> Measurement {
    let pipeline = branches(Clip::new(1920, 1080, 12000), "", CUDA, 1);
    let (taken, peak) = (memory_gauge(), Arc::new(Mutex::new((0, 0.0f64))));
    let seen = Arc::clone(&peak);
    let sink = pipeline.iterate_sinks().next().unwrap().unwrap();
    sink.set_property("num-buffers", frames as i32);
    sink.sink_pads()[0].add_probe(gst::PadProbeType::BUFFER, move |_, _| {
        let (count, peak) = &mut *seen.lock().unwrap();
        *count += 1;
        if *count % 100 == 0 {
            *peak = peak.max(taken());
        }
        gst::PadProbeReturn::Ok
    });
    throughput_of(&pipeline, frames);
    let megabytes = peak.lock().unwrap().1;
    Measurement::new(megabytes, Unit::Megabytes)
}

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
    fn start(count: usize, side: Side) -> Self {
        camera_gop();
        // A camera cannot wait: it keeps a few frames, and then drops them.
        let source =
            "appsrc is-live=true format=time max-bytes=0 max-buffers=4 leaky-type=upstream";
        let pipeline = launch(
            &format!("{source} ! nvh264dec ! {CUDA} ! fakesink sync=false async=false ")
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
            side == Side::Peer || cameras.held == 0,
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
fn live_latency(side: Side) -> Measurement {
    let mut camera = Cameras::start(1, side);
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
fn many_live_streams(side: Side) -> Measurement {
    const STREAMS: usize = 64;
    const FRAMES: usize = LIVE_TIME.as_secs() as usize * CAMERA_GOP;
    let taken = memory_gauge();
    let mut cameras = Cameras::start(STREAMS, side);
    let stopwatch = Stopwatch::start();
    (0..FRAMES).for_each(|_| cameras.send(FRAME_TIME));
    let received = cameras.receive(STREAMS * FRAMES, Duration::from_millis(500));
    let timing = stopwatch.frames(received as u64);
    let megabytes = taken() / STREAMS as f64;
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
    .with_note(format!("{dropped} frames dropped"))
}

//! Streams for the decoder's tests, and what comes out of it.

use gst::prelude::*;
use gst_video::prelude::*;
use gst_video::{VideoBufferFlags, VideoFrameRef, VideoInfo};

use crate::support::{Level, launch, level, primary_context, run_pipeline, scratch};

pub const FRAME: gst::ClockTime = gst::ClockTime::from_mseconds(40);

/// A stream, with the pictures that its encoder or FFmpeg reconstructed from it.
#[derive(Clone)]
pub struct Clip {
    pub caps: gst::Caps,
    /// In decoding order.
    pub units: Vec<gst::Buffer>,
    /// In display order.
    pub digests: Vec<md5::Digest>,
}

impl Clip {
    /// Encodes with x264. `options` are its own, with colons between them. Those that x264enc would overwrite
    /// are given to it in its own way.
    pub fn new(width: u32, height: u32, frames: usize, options: &str) -> Self {
        Self::framed(width, height, frames, options, "byte-stream")
    }

    pub fn framed(
        width: u32,
        height: u32,
        frames: usize,
        options: &str,
        stream_format: &str,
    ) -> Self {
        let recon = tempfile::NamedTempFile::new().unwrap();
        let value = |key| {
            options
                .split(':')
                .find_map(|option| option.strip_prefix(key))
        };
        let keyint = value("keyint=").unwrap_or("250");
        let aspect = value("sar=").unwrap_or("1/1");
        let field_order = [("tff=", "top"), ("bff=", "bottom")]
            .into_iter()
            .find(|(key, _)| value(key).is_some());
        let fields = field_order.map_or(String::new(), |(_, first)| {
            format!(",interlace-mode=interleaved,field-order={first}-field-first")
        });
        let colorimetry = match (value("colormatrix="), value("fullrange=")) {
            (_, Some(_)) => ",colorimetry=(string)1:6:5:7",
            (Some(_), None) => ",colorimetry=bt2020",
            (None, None) => "",
        };
        let options = options.trim_end_matches(':');
        let source = format!(
            "videotestsrc num-buffers={frames} horizontal-speed=3 \
             ! video/x-raw,format=I420,width={width},height={height},framerate=25/1,\
               pixel-aspect-ratio={aspect}{fields}{colorimetry} \
             ! x264enc speed-preset=veryfast threads=1 bitrate=600 key-int-max={keyint} \
               option-string=\"scenecut=0:b-adapt=0:{options}:dump-yuv={}\" \
             ! video/x-h264,stream-format={stream_format}",
            recon.path().display()
        );
        let samples = collect(&source);
        let pictures = std::fs::read(recon.path()).unwrap();
        Self::of(
            &samples,
            pictures
                .chunks(pictures.len() / frames)
                .map(md5::compute)
                .collect(),
        )
    }

    pub fn of(samples: &[gst::Sample], digests: Vec<md5::Digest>) -> Self {
        let origin = samples[0].buffer().unwrap().pts().unwrap();
        let units = samples.iter().map(|sample| {
            let mut buffer = sample.buffer().unwrap().copy();
            let pts = buffer.pts().unwrap() - origin;
            buffer.make_mut().set_pts(pts);
            buffer.make_mut().set_dts(None);
            buffer
        });
        Self {
            caps: samples[0].caps_owned().unwrap(),
            units: units.collect(),
            digests,
        }
    }

    /// The same stream, starting `frames` later.
    pub fn delayed(mut self, frames: u64) -> Self {
        for unit in &mut self.units {
            let pts = unit.pts().unwrap() + FRAME * frames;
            unit.make_mut().set_pts(pts);
        }
        self
    }

    /// Writes the byte stream `times` over, and gives the element that reads it.
    pub fn file(&self, times: usize) -> String {
        let bytes = self
            .units
            .iter()
            .flat_map(|unit| unit.map_readable().unwrap().to_vec());
        let path = scratch("clip.h264");
        std::fs::write(&path, Vec::from_iter(bytes).repeat(times)).unwrap();
        format!("filesrc location={}", path.display())
    }

    /// Asserts that each frame is the picture that belongs at its timestamp.
    pub fn assert_right<'a>(&self, frames: impl IntoIterator<Item = &'a Frame>) {
        for frame in frames {
            assert_eq!(
                frame.digest,
                self.digests[frame.index()],
                "frame {}",
                frame.index()
            );
            assert!(!frame.corrupt, "frame {} is marked corrupt", frame.index());
        }
    }

    pub fn assert_complete(&self, frames: &[Frame]) {
        assert_eq!(indices(frames), Vec::from_iter(0..self.digests.len()));
        self.assert_right(frames);
    }
}

pub struct Frame {
    pub digest: md5::Digest,
    pub info: VideoInfo,
    pub pts: Option<gst::ClockTime>,
    pub corrupt: bool,
    pub fields: VideoBufferFlags,
}

impl Frame {
    pub fn new(buffer: &gst::BufferRef, caps: &gst::CapsRef) -> Self {
        let info = VideoInfo::from_caps(caps).unwrap();
        Self {
            digest: md5::compute(planar(buffer, &info, info.format_info().depth()[0], 3)),
            info,
            pts: buffer.pts(),
            corrupt: buffer.flags().contains(gst::BufferFlags::CORRUPTED),
            fields: buffer.video_flags(),
        }
    }

    pub fn of(sample: &gst::Sample) -> Self {
        Self::new(sample.buffer().unwrap(), sample.caps().unwrap())
    }

    pub fn index(&self) -> usize {
        (self.pts.unwrap().nseconds() / FRAME.nseconds()) as usize
    }
}

pub fn indices(frames: &[Frame]) -> Vec<usize> {
    frames.iter().map(Frame::index).collect()
}

/// The first `components` as planes without padding, in low-aligned samples of `depth` bits.
pub fn planar(buffer: &gst::BufferRef, info: &VideoInfo, depth: u32, components: u32) -> Vec<u8> {
    let frame = VideoFrameRef::from_buffer_ref_readable(buffer, info).unwrap();
    let high_aligned = info.name().starts_with("P01") || info.format_info().depth()[0] == 16;
    let mut bytes = Vec::new();
    for component in 0..components {
        let shift = if high_aligned { 16 - depth } else { 0 };
        let (width, step) = (
            frame.comp_width(component) as usize,
            frame.comp_pstride(component) as usize,
        );
        let plane = frame.plane_data(frame.comp_plane(component)).unwrap();
        let rows = plane.chunks(frame.comp_stride(component) as usize);
        for row in rows.take(frame.comp_height(component) as usize) {
            // GStreamer 1.22 gives the offset of P010's V in samples, not in bytes.
            let row = &row[if frame.comp_poffset(component) > 0 {
                step / 2
            } else {
                0
            }..];
            match (depth, step) {
                (8, 1) => bytes.extend_from_slice(&row[..width]),
                (8, _) => bytes.extend(row.iter().step_by(step).take(width)),
                _ => bytes.extend(row.chunks(step).take(width).flat_map(|sample| {
                    (u16::from_le_bytes([sample[0], sample[1]]) >> shift).to_le_bytes()
                })),
            }
        }
    }
    bytes
}

/// Spares each of a case's pipelines the second that it takes to make a context on a real GPU.
fn keep_gpu_open() {
    if level() == Level::Gpu {
        std::mem::forget(primary_context(0));
    }
}

/// Plays to the end, and panics on an error.
pub fn finish(pipeline: &gst::Pipeline) {
    if let Some(error) = run_pipeline(pipeline).error() {
        panic!("{error}");
    }
}

/// Plays `source` into an appsink, and gives the pipeline and what `inspect` made of each sample.
pub fn play<T: Send + 'static>(
    source: &str,
    mut inspect: impl FnMut(gst::Sample) -> T + Send + 'static,
) -> (gst::Pipeline, Vec<T>) {
    keep_gpu_open();
    let pipeline = launch(&format!("{source} ! appsink name=frames sync=false"));
    let (sender, results) = std::sync::mpsc::channel();
    let callbacks = gst_app::AppSinkCallbacks::builder().new_sample(move |sink| {
        sender.send(inspect(sink.pull_sample().unwrap())).unwrap();
        Ok(gst::FlowSuccess::Ok)
    });
    sink_of(&pipeline).set_callbacks(callbacks.build());
    finish(&pipeline);
    (pipeline, results.try_iter().collect())
}

pub fn collect(source: &str) -> Vec<gst::Sample> {
    play(source, |sample| sample).1
}

pub fn sink_of(pipeline: &gst::Pipeline) -> gst_app::AppSink {
    pipeline.by_name("frames").and_downcast().unwrap()
}

/// A decoder between two pads.
pub struct DecoderFixture {
    pub harness: gst_check::Harness,
    frames: std::sync::mpsc::Receiver<Frame>,
}

impl DecoderFixture {
    pub fn new(decoder: &str, live: bool) -> Self {
        let element = gst::parse::launch(decoder).unwrap();
        let mut harness = gst_check::Harness::with_element(&element, Some("sink"), Some("src"));
        harness.set_live(live);
        harness.set_sink_caps_str("video/x-raw");
        harness.set_drop_buffers(true);
        let (sender, frames) = std::sync::mpsc::channel();
        element.static_pad("src").unwrap().add_probe(
            gst::PadProbeType::BUFFER,
            move |pad, info| {
                let _ = sender.send(Frame::new(
                    info.buffer().unwrap(),
                    &pad.current_caps().unwrap(),
                ));
                gst::PadProbeReturn::Ok
            },
        );
        harness.play();
        Self { harness, frames }
    }

    pub fn push<'a>(&mut self, caps: &gst::Caps, units: impl IntoIterator<Item = &'a gst::Buffer>) {
        match self.harness.srcpad().unwrap().current_caps() {
            None => self.harness.set_src_caps(caps.clone()),
            Some(current) if current != *caps => {
                assert!(self.harness.push_event(gst::event::Caps::new(caps)))
            }
            Some(_) => {}
        }
        for unit in units {
            self.harness.push(unit.clone()).unwrap();
        }
    }

    /// The frames that have come out since the last call.
    pub fn frames(&self) -> Vec<Frame> {
        self.frames.try_iter().collect()
    }

    pub fn end(&mut self) -> Vec<Frame> {
        assert!(self.harness.push_event(gst::event::Eos::new()));
        self.frames()
    }

    pub fn dropped(&self) -> u64 {
        super::dropped_by(&self.harness.element().unwrap())
    }

    pub fn counted(&self, counter: &str) -> u64 {
        let stats: gst::Structure = self.harness.element().unwrap().property("stats");
        stats.get(counter).unwrap()
    }

    pub fn engines(&self) -> u32 {
        super::engines::engines(&self.harness.element().unwrap())
    }

    pub fn key_unit_requests(&mut self) -> usize {
        let events = std::iter::from_fn(|| self.harness.try_pull_upstream_event());
        events
            .filter(|event| gst_video::ForceKeyUnitEvent::is(event))
            .count()
    }
}

/// Runs a check on a live decoder, which works on the streaming thread, and on one with decode threads.
pub fn live_and_not(check: impl Fn(DecoderFixture)) {
    for live in [false, true] {
        println!("live: {live}");
        check(DecoderFixture::new("nvh264dec", live));
    }
}

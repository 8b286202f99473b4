//! Real 1080p footage, in the GOP structures that encoders write.
//!
//! The source is a four-second clip, played forwards and backwards in turn. A stream with open GOPs is encoded for
//! its whole length, so that it has one IDR picture. Closed GOPs are encoded once and repeated.

use std::path::{Path, PathBuf};

use gst::prelude::*;

use crate::harness::{cache, data, launch, wait_for};

const SOURCE: &str = "clips/street.mp4";
const RATE: u64 = 30;
pub const MINUTE: u64 = 60 * RATE;
pub const TEN_SECONDS: u64 = 10 * RATE;

#[derive(Debug, Clone, Copy)]
pub struct Coding {
    pub name: &'static str,
    /// As element names spell it.
    pub codec: &'static str,
    encoder: &'static str,
    /// How many frames are encoded.
    frames: u64,
}

macro_rules! x264 {
    ($options:literal) => {
        concat!("x264enc speed-preset=veryfast pass=qual quantizer=23 vbv-buf-capacity=0 bframes=3 b-pyramid=true ", $options, " ! video/x-h264,profile=high")
    };
}

pub const GOP_30: Coding = Coding {
    name: "gop-30",
    codec: "h264",
    encoder: x264!("key-int-max=30"),
    frames: 240,
};
pub const GOP_250: Coding = Coding {
    name: "gop-250",
    codec: "h264",
    encoder: x264!("key-int-max=250"),
    frames: 250,
};
pub const OPEN_GOP: Coding = Coding {
    name: "open-gop",
    codec: "h264",
    encoder: x264!("key-int-max=30 option-string=open-gop=1"),
    frames: MINUTE,
};
pub const H265: Coding = Coding {
    name: "h265",
    codec: "h265",
    encoder: "x265enc speed-preset=ultrafast log-level=none option-string=crf=28 ! h265parse",
    frames: MINUTE,
};
pub const VP9: Coding = Coding {
    name: "vp9",
    codec: "vp9",
    encoder: "vp9enc deadline=1000000 cpu-used=5 auto-alt-ref=true lag-in-frames=25 keyframe-max-dist=128 \
              target-bitrate=4000000 tile-columns=2 row-mt=true threads=8",
    frames: 128,
};
const ALL: [Coding; 5] = [GOP_30, GOP_250, OPEN_GOP, H265, VP9];

pub fn time_of(frame: u64) -> gst::ClockTime {
    gst::ClockTime::SECOND * frame / RATE
}

impl Coding {
    /// The start of a pipeline that gives `frames` parsed frames from a Matroska file.
    pub fn source(&self, frames: u64) -> String {
        let path = cache().join(format!("street-{}-{frames}.mkv", self.name));
        if !path.exists() {
            encode_all();
            let packets = collect(&format!(
                "filesrc location=\"{}\" ! matroskademux",
                self.encoded().display()
            ));
            let origin = packets[0].buffer().unwrap().pts().unwrap();
            let repeated = (0..frames).map(|index| {
                let mut buffer = packets[(index % self.frames) as usize]
                    .buffer()
                    .unwrap()
                    .copy();
                let pts = buffer.pts().unwrap() - origin + time_of(index - index % self.frames);
                buffer.make_mut().set_pts(pts);
                buffer.make_mut().set_dts(None);
                buffer
            });
            write(
                &path,
                packets[0].caps_owned().unwrap(),
                "identity",
                repeated,
            );
        }
        format!(
            "filesrc location=\"{}\" ! matroskademux ! {}parse",
            path.display(),
            self.codec
        )
    }

    /// `vp9enc` can lose the frames that it holds at the end.
    fn spare_frames(&self) -> u64 {
        if self.codec == "vp9" { 25 } else { 0 }
    }

    fn encoded(&self) -> PathBuf {
        cache().join(format!("street-{}.mkv", self.name))
    }
}

/// Encodes, all at once, those that are not there yet.
pub fn encode_all() {
    let missing = Vec::from_iter(ALL.into_iter().filter(|coding| !coding.encoded().exists()));
    if missing.is_empty() {
        return;
    }
    let pictures = &collect(&format!(
        "filesrc location=\"{}\" ! qtdemux ! h264parse ! nvh264dec ! videoconvert ! video/x-raw,format=I420",
        data(SOURCE).display()
    ));
    let mut caps = pictures[0].caps_owned().unwrap();
    caps.make_mut()
        .set("framerate", gst::Fraction::new(RATE as i32, 1));
    let (last, caps) = (pictures.len() as u64 - 1, &caps);
    let frame = move |index: u64| {
        let mut buffer = pictures[(index % (2 * last)).abs_diff(last).abs_diff(last) as usize]
            .buffer()
            .unwrap()
            .copy();
        buffer.make_mut().set_pts(time_of(index));
        buffer.make_mut().set_duration(time_of(1));
        buffer.make_mut().unset_flags(gst::BufferFlags::DISCONT);
        buffer
    };
    std::thread::scope(|scope| {
        for coding in missing {
            scope.spawn(move || {
                write(
                    &coding.encoded(),
                    caps.clone(),
                    coding.encoder,
                    (0..coding.frames + coding.spare_frames()).map(frame),
                )
            });
        }
    });
}

fn collect(source: &str) -> Vec<gst::Sample> {
    let pipeline = launch(&format!(
        "{source} ! appsink name=sink sync=false wait-on-eos=false"
    ));
    let (sender, samples) = std::sync::mpsc::channel();
    let callbacks = gst_app::AppSinkCallbacks::builder().new_sample(move |sink| {
        sender.send(sink.pull_sample().unwrap()).unwrap();
        Ok(gst::FlowSuccess::Ok)
    });
    let sink: gst_app::AppSink = pipeline.by_name("sink").and_downcast().unwrap();
    sink.set_callbacks(callbacks.build());
    play(&pipeline);
    samples.try_iter().collect()
}

fn write(path: &Path, caps: gst::Caps, encoder: &str, buffers: impl Iterator<Item = gst::Buffer>) {
    let draft = path.with_extension("part");
    let pipeline = launch(&format!(
        "appsrc name=source format=time ! {encoder} ! matroskamux ! filesink location=\"{}\"",
        draft.display()
    ));
    let source: gst_app::AppSrc = pipeline.by_name("source").and_downcast().unwrap();
    source.set_caps(Some(&caps));
    pipeline.set_state(gst::State::Paused).unwrap();
    // The buffers share their memory, so the queue takes next to none.
    buffers.for_each(|buffer| _ = source.push_buffer(buffer));
    let _ = source.end_of_stream();
    play(&pipeline);
    std::fs::rename(draft, path).unwrap();
}

fn play(pipeline: &gst::Pipeline) {
    // A failure arrives on the bus, with its reason.
    pipeline.set_state(gst::State::Playing).ok();
    wait_for(pipeline, gst::MessageType::Eos);
    pipeline.set_state(gst::State::Null).unwrap();
}

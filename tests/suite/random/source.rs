//! Endless, seekable sources whose caps can be changed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use gst::prelude::*;
use gst_app::{AppSrc, AppSrcCallbacks};

use crate::support::{need_elements, run};

pub const VARIANTS: usize = 3;
pub const FRAME: gst::ClockTime = gst::ClockTime::from_mseconds(40);
const GOP: u64 = 6;
/// NVENC takes nothing much smaller.
const RAW: [&str; VARIANTS] = [
    "format=NV12,width=160,height=64",
    "format=UYVY,width=160,height=64",
    "format=I420,width=176,height=80",
];

#[derive(Default)]
pub enum Footage {
    #[default]
    Raw,
    /// A closed GOP for each variant.
    Coded(Arc<[Vec<gst::Sample>; VARIANTS]>),
}

impl Footage {
    /// The last variant is too narrow for NVDEC, so the backend changes too, where libav can take it.
    pub fn h264() -> Self {
        need_elements(&["x264enc"]);
        let narrow = gst::ElementFactory::find("avdec_h264").map_or(64, |_| 32);
        Self::coded(
            [(160, 64), (96, 96), (narrow, 32)],
            "x264enc threads=1 option-string=b-adapt=0:bframes=2:b-pyramid=none \
             ! video/x-h264,stream-format=byte-stream",
        )
    }

    pub fn h265() -> Self {
        need_elements(&["x265enc"]);
        Self::coded(
            [(160, 144), (144, 176), (192, 160)],
            "x265enc speed-preset=ultrafast log-level=none",
        )
    }

    pub fn vp9() -> Self {
        need_elements(&["vp9enc"]);
        Self::coded(
            [(160, 144), (144, 176), (192, 160)],
            "vp9enc deadline=1 cpu-used=8 threads=1",
        )
    }

    fn coded(sizes: [(u32, u32); VARIANTS], encoder: &str) -> Self {
        Self::Coded(Arc::new(sizes.map(|(width, height)| {
            let mut outcome = run(&format!(
                "videotestsrc num-buffers={GOP} pattern=ball \
                 ! video/x-raw,format=I420,width={width},height={height},framerate=25/1 \
                 ! {encoder} ! appsink name=sink"
            ));
            std::mem::take(&mut outcome.samples)
        })))
    }
}

pub struct Source {
    pub bin: gst::Bin,
    variant: Arc<AtomicUsize>,
}

impl Source {
    pub fn new(footage: &Footage, feed: &str, live: bool) -> Self {
        let head = match footage {
            Footage::Raw => format!(
                "videotestsrc is-live={live} pattern=ball foreground-color=0xffe04020 \
                 ! capsfilter name=caps caps-change-mode=delayed"
            ),
            Footage::Coded(_) => {
                format!("appsrc name=reel is-live={live} format=time stream-type=seekable")
            }
        };
        let source = Self {
            bin: gst::parse::bin_from_description(&format!("{head} {feed}"), true).unwrap(),
            variant: Arc::default(),
        };
        if let Footage::Coded(gops) = footage {
            let reel = source.bin.by_name("reel").and_downcast().unwrap();
            play(&reel, gops.clone(), source.variant.clone());
            if live {
                pace(&reel);
            }
        }
        source.choose(0);
        source
    }

    /// Coded footage changes at its next GOP.
    pub fn choose(&self, variant: usize) {
        self.variant.store(variant, Relaxed);
        if let Some(filter) = self.bin.by_name("caps") {
            let caps = format!("video/x-raw,{},framerate=25/1", RAW[variant]);
            filter.set_property_from_str("caps", &caps);
        }
    }
}

/// Waits in the pad, because a live appsrc that is paused and resumed within one `need-data` stops for good.
fn pace(reel: &AppSrc) {
    reel.src_pads()[0].add_probe(gst::PadProbeType::BUFFER, |_, _| {
        std::thread::sleep(Duration::from(FRAME));
        gst::PadProbeReturn::Ok
    });
}

fn play(reel: &AppSrc, gops: Arc<[Vec<gst::Sample>; VARIANTS]>, wanted: Arc<AtomicUsize>) {
    let position = Arc::new(AtomicU64::new(0));
    let (sought, mut variant) = (position.clone(), 0);
    let seek = move |_: &AppSrc, time| {
        sought.store(time / FRAME.nseconds() / GOP * GOP, Relaxed);
        true
    };
    let next = move |reel: &AppSrc, _| {
        let frame = position.fetch_add(1, Relaxed);
        if frame.is_multiple_of(GOP) {
            variant = wanted.load(Relaxed);
        }
        let gop = &gops[variant];
        let sample = &gop[(frame % GOP) as usize];
        let pts = |sample: &gst::Sample| sample.buffer().unwrap().pts().unwrap();
        let mut buffer = sample.buffer().unwrap().copy();
        let labels = buffer.make_mut();
        labels.set_pts(FRAME * (frame / GOP * GOP) + pts(sample) - pts(&gop[0]));
        labels.set_dts(None);
        reel.set_caps(sample.caps_owned().as_ref());
        reel.push_buffer(buffer).ok();
    };
    let callbacks = AppSrcCallbacks::builder().need_data(next).seek_data(seek);
    reel.set_callbacks(callbacks.build());
}

//! The decoder in players: seeks, autoplugging and RTP.

use gst::SeekFlags;
use gst::prelude::*;

use super::clip::{Clip, DecoderFixture, FRAME, Frame, finish, indices, play, sink_of};
use super::ffmpeg::{CLOSED_GOP, H265_OPEN_GOP, OPEN_GOP, Recording};
use crate::case;
use crate::end_of_stream::assert_stops_with_its_sink;
use crate::support::{launch, need_elements};

struct Movie {
    clip: Clip,
    path: std::path::PathBuf,
    codec: &'static str,
}

impl Movie {
    fn new() -> Self {
        Self::of(&CLOSED_GOP)
    }

    fn of(recording: &Recording) -> Self {
        Self {
            clip: recording.clip("byte-stream"),
            path: recording.path(),
            codec: recording.codec(),
        }
    }

    fn source(&self) -> String {
        format!("filesrc location={}", self.path.display())
    }

    fn paused(&self) -> gst::Pipeline {
        let (source, codec) = (self.source(), self.codec);
        let pipeline = launch(&format!(
            "{source} ! qtdemux name=demux {codec}parse name=parse ! nv{codec}dec ! video/x-raw \
             ! appsink name=frames sync=false max-buffers=1"
        ));
        // A link in the description would not be made again after a restart.
        let parser = pipeline.by_name("parse").unwrap();
        pipeline
            .by_name("demux")
            .unwrap()
            .connect_pad_added(move |demux, _| demux.link(&parser).unwrap());
        pipeline.set_state(gst::State::Paused).unwrap();
        pipeline.state(None).0.unwrap();
        pipeline
    }

    /// The frames that a seek gives, each checked.
    fn seek(
        &self,
        pipeline: &gst::Pipeline,
        rate: f64,
        flags: SeekFlags,
        range: [u64; 2],
    ) -> Vec<usize> {
        let [start, stop] = range.map(|frame| FRAME * frame);
        let set = gst::SeekType::Set;
        pipeline
            .seek(rate, flags | SeekFlags::FLUSH, set, start, set, stop)
            .unwrap();
        pipeline.set_state(gst::State::Playing).unwrap();
        let sink = sink_of(pipeline);
        let frames: Vec<_> = std::iter::from_fn(|| sink.pull_sample().ok())
            .map(|sample| frame_of(&sample))
            .collect();
        self.clip.assert_right(&frames);
        indices(&frames)
    }
}

fn frame_of(sample: &gst::Sample) -> Frame {
    let segment = sample
        .segment()
        .unwrap()
        .downcast_ref::<gst::ClockTime>()
        .unwrap();
    let frame = Frame::of(sample);
    Frame {
        pts: segment.to_stream_time(frame.pts),
        ..frame
    }
}

case!(
    accurate_key_unit_reverse_and_trick_mode_seeks,
    [NoGpu, Gpu],
    {
        let movie = Movie::new();
        let pipeline = movie.paused();
        let seek = |rate, flags, range| movie.seek(&pipeline, rate, flags, range);
        assert_eq!(
            seek(1.0, SeekFlags::ACCURATE, [27, 66]),
            Vec::from_iter(27..66)
        );
        assert_eq!(
            seek(1.0, SeekFlags::KEY_UNIT | SeekFlags::SNAP_BEFORE, [47, 80]),
            Vec::from_iter(40..80)
        );
        assert_eq!(
            seek(-1.0, SeekFlags::ACCURATE, [0, 70]),
            Vec::from_iter((0..70).rev())
        );
        let keys_only = SeekFlags::TRICKMODE | SeekFlags::TRICKMODE_KEY_UNITS;
        assert_eq!(seek(2.0, keys_only, [0, 80]), [0, 20, 40, 60]);
        assert_eq!(
            seek(1.0, SeekFlags::ACCURATE, [0, 80]),
            Vec::from_iter(0..80)
        );
        pipeline.set_state(gst::State::Null).unwrap();
    }
);

case!(seeks_into_open_gops, [NoGpu, Gpu], {
    for recording in [OPEN_GOP, H265_OPEN_GOP] {
        let movie = Movie::of(&recording);
        let pipeline = movie.paused();
        let seek = |rate, flags, range| movie.seek(&pipeline, rate, flags, range);
        assert_eq!(
            seek(1.0, SeekFlags::ACCURATE, [27, 55]),
            Vec::from_iter(27..55)
        );
        let keys_only = SeekFlags::TRICKMODE | SeekFlags::TRICKMODE_KEY_UNITS;
        assert_eq!(seek(2.0, keys_only, [0, 60]), [0, 20, 40]);
        pipeline.set_state(gst::State::Null).unwrap();
    }
});

case!(scrubbing_and_restarting_never_hang, [NoGpu, Gpu], {
    let movie = Movie::new();
    let pipeline = movie.paused();
    for round in 0..3 {
        for step in 0..20 {
            let target = FRAME * ((step * 37 + round) % 80);
            pipeline
                .seek_simple(SeekFlags::FLUSH | SeekFlags::ACCURATE, target)
                .unwrap();
        }
        assert_eq!(
            movie.seek(&pipeline, 1.0, SeekFlags::ACCURATE, [70, 80]),
            Vec::from_iter(70..80)
        );
        pipeline.set_state(gst::State::Ready).unwrap();
        pipeline.set_state(gst::State::Paused).unwrap();
        pipeline.state(None).0.unwrap();
    }
    pipeline.set_state(gst::State::Null).unwrap();
});

case!(
    nothing_is_pushed_after_downstream_answers_eos,
    [NoGpu, Gpu],
    {
        let movie = Movie::new();
        let tail = "qtdemux ! h264parse ! nvh264dec name=last";
        assert_stops_with_its_sink(&format!("{} ! {tail}", movie.source()));
    }
);

/// Without a GPU the element has no rank, so a test of autoplugging gives it one.
fn ensure_rank() {
    let factory = gst::ElementFactory::find("nvh264dec").unwrap();
    if factory.rank() == gst::Rank::NONE {
        factory.set_rank(gst::Rank::PRIMARY + 1);
    }
}

fn decoders_added_to(bin: &gst::Bin) -> std::sync::mpsc::Receiver<gst::Element> {
    let (sender, decoders) = std::sync::mpsc::channel();
    bin.connect_deep_element_added(move |_, _, element| {
        if element.type_().name().starts_with("GstRs") {
            sender.send(element.clone()).unwrap();
        }
    });
    decoders
}

case!(decodebin3_and_playbin3_pick_it, [NoGpu, Gpu], {
    ensure_rank();
    let movie = Movie::new();
    let uri = glib::filename_to_uri(&movie.path, None).unwrap();
    for description in [
        format!("{} ! decodebin3 ! fakesink", movie.source()),
        format!("playbin3 uri={uri} video-sink=\"fakesink sync=false\" flags=video+native-video"),
    ] {
        let pipeline = launch(&description);
        let decoders = decoders_added_to(pipeline.upcast_ref());
        finish(&pipeline);
        let stats = decoders
            .try_recv()
            .expect(&description)
            .property::<gst::Structure>("stats");
        assert_eq!(stats.get::<u64>("frames"), Ok(80), "{description}");
    }
});

case!(rtp_loopback, [NoGpu, Gpu], {
    need_elements(&["rtph264pay"]);
    let movie = Movie::new();
    let source = format!(
        "{} ! qtdemux ! rtph264pay mtu=300 ! rtph264depay ! nvh264dec ! video/x-raw",
        movie.source()
    );
    let (_, digests) = play(&source, |sample| Frame::of(&sample).digest);
    assert_eq!(digests, movie.clip.digests);
});

case!(
    frames_that_a_stopped_branch_refuses_are_released,
    [NoGpu, TestDriver],
    {
        let clip = CLOSED_GOP.clip("byte-stream");
        let mut fixture = DecoderFixture::new("nvh264dec", false);
        fixture.push(&clip.caps, &clip.units[..20]);
        fixture
            .harness
            .sinkpad()
            .unwrap()
            .set_active(false)
            .unwrap();
        for unit in &clip.units[20..] {
            let _ = fixture.harness.push(unit.clone());
        }
        fixture.harness.push_event(gst::event::Eos::new());
        let decoder: gst_video::VideoDecoder = fixture.harness.element().and_downcast().unwrap();
        assert_eq!(
            gst_video::prelude::VideoDecoderExtManual::frames(&decoder).len(),
            0
        );
    }
);

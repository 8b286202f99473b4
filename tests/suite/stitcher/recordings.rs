//! Files in step: offsets, seeks and loops. FFmpeg makes the files, in which each frame shows its number.

use std::ops::Range;
use std::sync::mpsc;
use std::time::Duration;

use gst::prelude::*;
use gst::{ClockTime, MessageType, SeekFlags, SeekType};

use super::harness::FRAME;
use crate::case;
use crate::support::{launch, scratch, tool};

const FRAMES: i64 = 50;
const PATIENCE: ClockTime = ClockTime::from_seconds(30);

/// Writes a file with B-frames. `before` and `after` are FFmpeg's options around the video's input.
fn record(name: &str, frames: i64, before: &str, after: &str) {
    let video = "color=s=32x32:r=25,format=yuv420p,geq=lum=32+4*N:cb=128:cr=128";
    let seconds = frames as f64 / 25.0;
    let arguments = format!(
        "-v error -y {before} -f lavfi -t {seconds} -i {video} {after} -c:v libx264 -qp 1 -bf 2 -g 12 \
         -fps_mode passthrough {name}"
    );
    let mut ffmpeg = tool("ffmpeg");
    ffmpeg.args(arguments.split_whitespace());
    assert!(ffmpeg.current_dir(scratch("")).status().unwrap().success());
}

/// The numbers that the two cameras show in an output frame.
type Shown = [Option<i64>; 2];

/// A camera's file, how many frames that has, and the output frame that is to show the first.
type Camera<'a> = (&'a str, i64, i64);

struct Player {
    pipeline: gst::Pipeline,
    sink: gst_app::AppSink,
    /// For each camera, the output frames that show it.
    spans: [Range<i64>; 2],
}

impl Player {
    /// A paused pipeline. `offsets` are the cameras' `ts-offset`, in frames.
    fn new(cameras: [Camera; 2], offsets: [i64; 2], more: &str) -> Self {
        let player = Self::start("hold-time=0", cameras, offsets, more);
        player.await_message(MessageType::AsyncDone);
        player
    }

    /// The same with these `properties` of the stitcher. It may still be on its way to PAUSED.
    fn start(properties: &str, cameras: [Camera; 2], offsets: [i64; 2], more: &str) -> Self {
        let mut line = format!(
            "videostitcher name=st layout=grid {properties} ! video/x-raw,format=I420 \
             ! appsink name=sink sync=false wait-on-eos=false"
        );
        for (pad, (name, ..)) in cameras.iter().enumerate() {
            let demuxer = match name.rsplit('.').next() {
                Some("mkv") => "matroskademux",
                Some("ts") => "tsdemux",
                _ => "qtdemux",
            };
            line += &format!(
                " filesrc location={} ! {demuxer} name=file{pad} ! h264parse ! avdec_h264 max-threads=1 \
                 ! queue max-size-buffers=2 ! st.sink_{pad}",
                scratch(name).display()
            );
        }
        let pipeline = launch(&format!("{line} {more}"));
        for (pad, offset) in (pipeline.by_name("st").unwrap().sink_pads().iter()).zip(offsets) {
            pad.set_property("ts-offset", offset * FRAME.nseconds() as i64);
        }
        pipeline.set_state(gst::State::Paused).unwrap();
        Self {
            sink: pipeline.by_name("sink").and_downcast().unwrap(),
            pipeline,
            spans: cameras.map(|(_, frames, first)| first..first + frames),
        }
    }

    /// Two cameras with the same file, of which the second has an offset.
    fn with_offset(name: &str, offset: i64) -> Self {
        Self::new([(name, FRAMES, 0), (name, FRAMES, offset)], [0, offset], "")
    }

    #[track_caller]
    fn await_message(&self, kind: MessageType) {
        let bus = self.pipeline.bus().unwrap();
        let message = bus.timed_pop_filtered(PATIENCE, &[kind, MessageType::Error]);
        assert_eq!(
            message.as_ref().map(|it| it.type_()),
            Some(kind),
            "{message:?}"
        );
    }

    fn seek(&self, rate: f64, flags: SeekFlags, start: i64, stop: Option<i64>) {
        let (start, stop) = (FRAME * start as u64, stop.map(|it| FRAME * it as u64));
        (self
            .pipeline
            .seek(rate, flags, SeekType::Set, start, SeekType::Set, stop))
        .unwrap();
    }

    /// Plays to the end, and gives each frame with its running time.
    #[track_caller]
    fn play(&self) -> (Vec<Shown>, Vec<ClockTime>) {
        self.pipeline.set_state(gst::State::Playing).unwrap();
        let samples = std::iter::from_fn(|| self.sink.try_pull_sample(PATIENCE));
        let frames = samples.map(|sample| {
            let luma = sample.buffer().unwrap().map_readable().unwrap();
            let number = |x: usize| (f64::from(luma[16 * 64 + x]) / 4.0).round() as i64 - 8;
            let shown = [16, 48].map(|x| Some(number(x)).filter(|it| *it >= 0));
            (shown, running_time(&sample))
        });
        let frames = frames.unzip();
        assert!(self.sink.is_eos(), "no end after {frames:?}");
        frames
    }

    fn expected(&self, frames: impl Iterator<Item = i64>) -> Vec<Shown> {
        let shown = |frame, span: &Range<i64>| span.contains(&frame).then_some(frame - span.start);
        Vec::from_iter(frames.map(|frame| self.spans.each_ref().map(|span| shown(frame, span))))
    }

    fn end(&self) -> i64 {
        self.spans[0].end.max(self.spans[1].end)
    }

    /// Checks that the output is these frames and no others, with no gap in running time.
    #[track_caller]
    fn assert_plays(&self, frames: impl Iterator<Item = i64>) {
        let (shown, times) = self.play();
        assert_eq!(shown, self.expected(frames), "{:?}", self.spans);
        assert_eq!(
            times,
            Vec::from_iter((0..times.len() as u64).map(|it| FRAME * it))
        );
    }

    /// Starts `passes` passes from `start` to `stop`, as a player does. The last ends the stream.
    fn start_loop(&self, passes: usize, start: i64, stop: Option<i64>) {
        self.seek(1.0, SeekFlags::FLUSH | SeekFlags::SEGMENT, start, stop);
        self.pipeline.set_state(gst::State::Playing).unwrap();
        // A seek would keep the pipeline from leaving PAUSED, where it waits for a draining decoder.
        self.pipeline.state(PATIENCE).0.unwrap();
        for pass in 2..=passes {
            self.await_message(MessageType::SegmentDone);
            let mut flags = SeekFlags::empty();
            flags.set(SeekFlags::SEGMENT, pass < passes);
            self.seek(1.0, flags, start, stop);
        }
    }

    /// Tells of each SEGMENT_DONE that reaches the sink.
    fn watch_segment_done(&self) -> mpsc::Receiver<()> {
        let (done, events) = mpsc::channel();
        let pad = self.sink.static_pad("sink").unwrap();
        pad.add_probe(gst::PadProbeType::EVENT_DOWNSTREAM, move |_, info| {
            if info.event().unwrap().type_() == gst::EventType::SegmentDone {
                done.send(()).ok();
            }
            gst::PadProbeReturn::Ok
        });
        events
    }
}

impl Drop for Player {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return std::mem::forget(self.pipeline.clone());
        }
        self.pipeline.set_state(gst::State::Null).unwrap();
    }
}

fn running_time(sample: &gst::Sample) -> ClockTime {
    let segment = sample.segment().unwrap().downcast_ref::<ClockTime>();
    let pts = sample.buffer().unwrap().pts();
    segment.unwrap().to_running_time(pts).unwrap()
}

fn repeated(frames: Range<i64>, passes: usize) -> impl Iterator<Item = i64> {
    std::iter::repeat_n(frames, passes).flatten()
}

case!(
    an_offset_loses_no_frame_in_any_container,
    [NoGpu, TestDriver],
    {
        for name in ["a.mp4", "a.mkv", "a.ts"] {
            record(name, FRAMES, "", "");
            for offset in [15, -15, 60, -60] {
                println!("{name}, {offset}");
                let player = Player::with_offset(name, offset);
                if name != "a.ts" {
                    let duration = player.pipeline.query_duration();
                    assert_eq!(duration, Some(FRAME * player.end() as u64));
                }
                player.assert_plays(0..player.end());
            }
        }
    }
);

case!(
    an_offset_loses_no_frame_after_an_empty_edit,
    [NoGpu, TestDriver],
    {
        record("a.mp4", FRAMES, "", "");
        record("late.mp4", FRAMES, "-itsoffset 1.2", "");
        for offset in [0, 10, -10, -30, -40] {
            let cameras = [("a.mp4", FRAMES, 0), ("late.mp4", FRAMES, 30 + offset)];
            let player = Player::new(cameras, [0, offset], "");
            player.assert_plays(0..player.end());
        }
    }
);

case!(
    a_seek_finds_the_frames_that_an_offset_puts_there,
    [NoGpu, TestDriver],
    {
        for name in ["a.mp4", "a.mkv", "a.ts"] {
            record(name, FRAMES, "", "");
            for offset in [15, -15] {
                let player = Player::with_offset(name, offset);
                // `tsdemux` loses a seek to the very frame at which it has paused.
                player.play();
                let key_unit = SeekFlags::KEY_UNIT | SeekFlags::SNAP_BEFORE;
                for (flags, start, stop) in [
                    (SeekFlags::ACCURATE, 20, None),
                    (key_unit, 20, Some(30)),
                    (SeekFlags::empty(), 5, Some(20)),
                    (SeekFlags::empty(), 2, Some(8)),
                    (SeekFlags::empty(), 40, None),
                ] {
                    println!("{name}, {offset}: {start} to {stop:?}");
                    player.seek(1.0, SeekFlags::FLUSH | flags, start, stop);
                    player.assert_plays(start..stop.unwrap_or(player.end()));
                }
            }
        }
    }
);

case!(an_offset_holds_in_reverse, [NoGpu, TestDriver], {
    // With B-frames, the demuxer and the decoder lose the last frame by themselves.
    record("a.mp4", FRAMES, "", "-x264-params keyint=1:bframes=0");
    for offset in [15, -15] {
        let player = Player::with_offset("a.mp4", offset);
        player.seek(-1.0, SeekFlags::FLUSH, 10, Some(45));
        assert_eq!(player.play().0, player.expected((10..45).rev()), "{offset}");
    }
});

case!(a_segment_loop_loops, [NoGpu, TestDriver], {
    for name in ["a.mp4", "a.mkv"] {
        record(name, FRAMES, "", "");
        for (offset, start, stop) in [
            (0, 0, None),
            (0, 10, Some(25)),
            (15, 10, Some(25)),
            (-15, 10, Some(25)),
            (15, 0, None),
            (-15, 0, None),
            (-15, 40, None),
            (30, 5, Some(20)),
        ] {
            println!("{name}, {offset}: {start} to {stop:?}");
            let player = Player::with_offset(name, offset);
            let done = player.watch_segment_done();
            player.start_loop(3, start, stop);
            player.assert_plays(repeated(start..stop.unwrap_or(player.end()), 3));
            assert_eq!(done.try_iter().count(), 2);
        }
    }
});

case!(
    cameras_of_different_lengths_loop_in_step,
    [NoGpu, TestDriver],
    {
        record("long.mp4", FRAMES, "", "");
        record("short.mp4", 20, "", "");
        let cameras = [("long.mp4", FRAMES, 0), ("short.mp4", 20, 0)];
        for start in [0, 30] {
            let player = Player::new(cameras, [0, 0], "");
            player.start_loop(3, start, None);
            player.assert_plays(repeated(start..FRAMES, 3));
        }
        // Now and then no segment comes from a camera that was sought past its end.
        let player = Player::new(cameras, [0, 0], "");
        let stitcher = player.pipeline.by_name("st").unwrap();
        let source = stitcher.static_pad("sink_1").unwrap().peer().unwrap();
        source.add_probe(gst::PadProbeType::EVENT_DOWNSTREAM, |_, info| {
            match info.event().unwrap().type_() {
                gst::EventType::Segment => gst::PadProbeReturn::Handled,
                _ => gst::PadProbeReturn::Ok,
            }
        });
        player.start_loop(3, 30, None);
        player.assert_plays(repeated(30..FRAMES, 3));
    }
);

case!(a_loop_keeps_a_cameras_sound_in_step, [NoGpu, TestDriver], {
    record("a.mp4", FRAMES, "", "");
    record(
        "sound.mov",
        FRAMES,
        "",
        "-f lavfi -t 2.3 -i sine -c:a pcm_s16le",
    );
    let sound = "file0.audio_0 ! queue ! appsink name=sound sync=false wait-on-eos=false";
    let player = Player::new(
        [("sound.mov", FRAMES, 0), ("a.mp4", FRAMES, 5)],
        [0, 5],
        sound,
    );
    player.start_loop(3, 0, None);
    let (shown, times) = player.play();
    assert_eq!(shown, player.expected(repeated(0..player.end(), 3)));
    let sink: gst_app::AppSink = player.pipeline.by_name("sound").and_downcast().unwrap();
    let starts = std::iter::from_fn(|| sink.try_pull_sample(PATIENCE))
        .filter(|sample| sample.buffer().unwrap().pts() == Some(ClockTime::ZERO));
    assert_eq!(
        Vec::from_iter(times.into_iter().step_by(player.end() as usize)),
        Vec::from_iter(starts.map(|sample| running_time(&sample)))
    );
});

case!(
    a_finished_segment_waits_for_any_seek_or_a_stop,
    [NoGpu, TestDriver],
    {
        record("a.mp4", FRAMES, "", "");
        for flags in [Some(SeekFlags::FLUSH), Some(SeekFlags::empty()), None] {
            let player = Player::with_offset("a.mp4", 0);
            let done = player.watch_segment_done();
            player.start_loop(1, 10, Some(20));
            done.recv_timeout(Duration::from(PATIENCE)).unwrap();
            let Some(flags) = flags else { continue };
            player.seek(1.0, flags, 30, None);
            let before = if flags.is_empty() { 10..20 } else { 0..0 };
            player.assert_plays(before.chain(30..FRAMES));
        }
    }
);

case!(
    a_seek_without_a_flush_keeps_the_cameras_in_step,
    [NoGpu, TestDriver],
    {
        record("a.mp4", FRAMES, "", "");
        let player = Player::with_offset("a.mp4", -5);
        // The sink takes no frame until it is read, so the seek comes in the middle of the stream.
        player.sink.set_max_buffers(1);
        player.pipeline.set_state(gst::State::Playing).unwrap();
        player.pipeline.state(PATIENCE).0.unwrap();
        let (sought, has_sought) = mpsc::channel();
        let peer = player.pipeline.by_name("st").unwrap().sink_pads()[0]
            .peer()
            .unwrap();
        peer.add_probe(gst::PadProbeType::EVENT_UPSTREAM, move |_, info| {
            if info.event().unwrap().type_() == gst::EventType::Seek {
                sought.send(()).ok();
            }
            gst::PadProbeReturn::Ok
        });
        let shown = std::thread::scope(|scope| {
            // Sent to the pipeline, it would hold the state lock, which `play` needs.
            let (set, flags) = (SeekType::Set, SeekFlags::empty());
            let seek = gst::event::Seek::new(1.0, flags, set, FRAME * 30, set, FRAME * 40);
            scope.spawn(|| assert!(player.sink.sink_pads()[0].push_event(seek)));
            has_sought.recv().unwrap();
            player.play().0
        });
        let before = shown.len() as i64 - 10;
        assert_eq!(shown, player.expected((0..before).chain(30..40)));
    }
);

case!(a_gap_shows_the_frame_before_it, [NoGpu], {
    record("a.mkv", FRAMES, "", "");
    record(
        "gap.mkv",
        FRAMES,
        "",
        "-vf select=not(between(n\\,10\\,44))",
    );
    for limit in [None, Some(3)] {
        let nanoseconds = limit.map(|frames| FRAME.nseconds() * frames as u64);
        let player = Player::new([("a.mkv", FRAMES, 0), ("gap.mkv", FRAMES, 0)], [0, 0], "");
        let pad = player.pipeline.by_name("st").unwrap().static_pad("sink_1");
        (pad.unwrap()).set_property("max-last-buffer-repeat", nanoseconds.unwrap_or(u64::MAX));
        let shown = |frame| match frame {
            10..45 => limit.is_none_or(|limit| frame < 10 + limit).then_some(9),
            _ => Some(frame),
        };
        let expected = (0..FRAMES).map(|frame| [Some(frame), shown(frame)]);
        assert_eq!(player.play().0, Vec::from_iter(expected), "{limit:?}");
    }
});

case!(a_start_within_a_gap_shows_the_frame_before_it, [NoGpu], {
    record("a.mkv", FRAMES - 20, "", "");
    record(
        "gap.mkv",
        FRAMES,
        "",
        "-vf select=not(between(n\\,10\\,44))",
    );
    let player = Player::new(
        [("a.mkv", FRAMES - 20, 0), ("gap.mkv", FRAMES, 0)],
        [0, -20],
        "",
    );
    let expected =
        (20..FRAMES).map(|frame| [Some(frame - 20), Some(if frame < 45 { 9 } else { frame })]);
    assert_eq!(player.play().0, Vec::from_iter(expected));
});

case!(
    a_shared_span_has_both_cameras_in_every_frame,
    [NoGpu, TestDriver],
    {
        record("a.mp4", FRAMES, "", "");
        for (offset, shared, short) in [
            (15, 15..50, "sink_0"),
            (-15, 0..35, "sink_1"),
            (-60, 0..0, "sink_1"),
        ] {
            let cameras = [("a.mp4", FRAMES, 0), ("a.mp4", FRAMES, offset)];
            let player = Player::start("span=shared", cameras, [0, offset], "");
            let (shown, times) = player.play();
            assert_eq!(shown, player.expected(shared.clone()), "{offset}");
            assert_eq!(
                times,
                Vec::from_iter(shared.clone().map(|it| FRAME * it as u64))
            );
            assert_eq!(
                player.pipeline.query_duration(),
                Some(FRAME * shared.end as u64)
            );
            let bus = player.pipeline.bus().unwrap();
            let changes = bus.iter_filtered(&[MessageType::Element]);
            let ended = Vec::from_iter(changes.filter_map(|message| {
                let change = message.structure()?;
                (change.get("change") == Ok("ended")).then(|| change.get::<String>("pad").unwrap())
            }));
            assert_eq!(ended, [short]);
        }
    }
);

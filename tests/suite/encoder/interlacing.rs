//! Each frame keeps its own structure: progressive, top field first or bottom field first.

use gst_video::prelude::*;
use gst_video::{VideoBufferFlags, VideoFieldOrder, VideoFormat, VideoInfo, VideoInterlaceMode};

use super::rig::*;
use super::{ffmpeg, stand_in};
use crate::case;
use crate::support::{run, scratch};

fn interlaced(mode: VideoInterlaceMode, order: VideoFieldOrder) -> VideoInfo {
    let info = VideoInfo::builder(VideoFormat::Nv12, SMALL.0, SMALL.1).fps(30);
    info.interlace_mode(mode)
        .field_order(order)
        .build()
        .unwrap()
}

/// Encodes a top-first, a progressive and a bottom-first frame.
fn encode_mixed(backend: &str) -> Vec<gst::Sample> {
    let mut rig = Rig::new(backend, "");
    rig.set_info(interlaced(
        VideoInterlaceMode::Mixed,
        VideoFieldOrder::Unknown,
    ));
    for flags in [
        VideoBufferFlags::INTERLACED | VideoBufferFlags::TFF,
        VideoBufferFlags::empty(),
        VideoBufferFlags::INTERLACED,
    ] {
        let mut frame = rig.next_frame();
        frame.make_mut().set_video_flags(flags);
        rig.push(frame);
    }
    rig.finish()
}

case!(nvenc_codes_progressive_frames_as_frames, [TestDriver], {
    // NV_ENC_PIC_STRUCT: 1 is a frame, 2 is top field first and 3 is bottom field first.
    for (card, expected) in [("pascal", "213"), ("blackwell", "213"), ("ada", "111")] {
        stand_in::set(&format!("cards={card}"));
        let before = stand_in::count("picture");
        assert_eq!(encode_mixed("nvenc").len(), 3);
        let pictures = &stand_in::events("picture")[before..];
        let structures: String = pictures.iter().map(|it| &it["pictureStruct"][..]).collect();
        assert_eq!(structures, expected, "{card}");
    }
});

case!(x264_marks_each_frame, [NoGpu], {
    let mixed = marks(&encode_mixed("software"));
    assert_eq!(
        [&mixed[0], &mixed[1][..1], &mixed[2][..1]],
        ["1,1", "0", "1"]
    );

    for (order, expected) in [
        (VideoFieldOrder::TopFieldFirst, "1,1"),
        (VideoFieldOrder::BottomFieldFirst, "1,0"),
    ] {
        let mut rig = Rig::new("software", "");
        rig.set_info(interlaced(VideoInterlaceMode::Interleaved, order));
        rig.feed(2);
        assert_eq!(marks(&rig.finish()), [expected; 2], "{order:?}");
    }
});

fn marks(samples: &[gst::Sample]) -> Vec<String> {
    ffmpeg::probe(
        &ffmpeg::save(samples),
        "frame=interlaced_frame,top_field_first",
    )
}

// No backend codes fields in this profile.
on_every_encoder!(frames_without_field_coding_state_their_order, |backend| {
    for (order, expected) in [
        (VideoFieldOrder::TopFieldFirst, "1,1"),
        (VideoFieldOrder::BottomFieldFirst, "1,0"),
    ] {
        let mut rig =
            Rig::with_downstream(backend, "", "video/x-h264,profile=constrained-baseline");
        rig.set_info(interlaced(VideoInterlaceMode::Interleaved, order));
        rig.feed(3);
        let samples = rig.finish();
        assert_eq!(marks(&samples), [expected; 3], "{order:?}");
        assert_eq!(ffmpeg::picture_sums(&ffmpeg::save(&samples)).len(), 3);
    }
});

case!(
    frames_without_field_coding_are_decoded_as_interlaced,
    [NoGpu, TestDriver, Gpu],
    env = [(test_nvdec::GPUS, "all")],
    {
        let file = scratch("interlaced.mp4").display().to_string();
        for (order, is_top_first) in [("top-field-first", true), ("bottom-field-first", false)] {
            run(&format!(
                "videotestsrc num-buffers=6 ! video/x-raw,format=NV12,width=320,height=240,\
                 interlace-mode=interleaved,field-order={order} ! nvh264enc \
                 ! video/x-h264,profile=constrained-baseline ! h264parse ! mp4mux ! filesink location={file}"
            ));
            for parser in ["", "! h264parse"] {
                let decoder = format!("filesrc location={file} ! qtdemux {parser} ! nvh264dec");
                let frames = run(&format!("{decoder} ! video/x-raw ! appsink name=sink"));
                assert_eq!(frames.samples.len(), 6);
                for frame in &frames.samples {
                    let info = VideoInfo::from_caps(frame.caps().unwrap()).unwrap();
                    let flags = frame.buffer().unwrap().video_flags();
                    assert!(info.is_interlaced() && flags.contains(VideoBufferFlags::INTERLACED));
                    assert_eq!(flags.contains(VideoBufferFlags::TFF), is_top_first);
                }
                let fields = run(&format!("{decoder} ! cudadeinterlace ! appsink name=sink"));
                assert_eq!(fields.samples.len(), 12, "{order} {parser}");
            }
        }
    }
);

case!(x264_follows_a_new_field_order_but_not_telecine, [NoGpu], {
    let encode = |is_top_first: fn(u64) -> bool| {
        let mut rig = Rig::new("software", "bframes=2");
        rig.set_info(interlaced(
            VideoInterlaceMode::Interleaved,
            VideoFieldOrder::Unknown,
        ));
        for number in 0..20 {
            let mut frame = rig.next_frame();
            if is_top_first(number) {
                frame.make_mut().set_video_flags(VideoBufferFlags::TFF);
            }
            rig.push(frame);
        }
        rig.finish()
    };
    let spliced = encode(|number| number < 10);
    assert_eq!(marks(&spliced), [["1,1"; 10], ["1,0"; 10]].concat());
    assert_dts_is_sound(&spliced);
    let telecine = encode(|number| number % 4 < 2);
    assert!(idrs(&telecine).len() <= 2, "{:?}", idrs(&telecine));
});

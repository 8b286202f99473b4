//! A stream gives the same frames, times, caps and metas with and without a parser in front.

use gst_video::video_meta::VideoSeiUserDataUnregisteredMeta;
use gst_video::{VideoAFDMeta, VideoBarMeta, VideoCaptionMeta, VideoTimeCodeMeta};

use super::clip::{Clip, FRAME, Frame, collect};
use super::ffmpeg::{H265_OPEN_GOP, NO_B_FRAMES};
use super::sei::{self, HDR10, with_messages};
use crate::case;
use crate::support::data;

fn metas(buffer: &gst::BufferRef) -> Vec<String> {
    let captions = buffer
        .iter_meta::<VideoCaptionMeta>()
        .map(|it| format!("{:?} {:?}", it.caption_type(), it.data()));
    let formats = buffer
        .iter_meta::<VideoAFDMeta>()
        .map(|it| format!("{:?} {:?} {}", it.afd(), it.spec(), it.field()));
    let bars = buffer.iter_meta::<VideoBarMeta>().map(|it| {
        format!(
            "bars {} {} {}",
            it.is_letterbox(),
            it.bar_data1(),
            it.bar_data2()
        )
    });
    let codes = buffer
        .iter_meta::<VideoTimeCodeMeta>()
        .map(|it| format!("{} at {}", it.tc(), it.tc().fps()));
    captions.chain(formats).chain(bars).chain(codes).collect()
}

fn user_data(buffer: &gst::BufferRef) -> Vec<Vec<u8>> {
    let metas = buffer.iter_meta::<VideoSeiUserDataUnregisteredMeta>();
    metas.map(|it| it.data().to_vec()).collect()
}

/// The frames of a file without a parser, once they are seen to equal those with one.
fn same_either_way(source: &str, codec: &str) -> Vec<gst::Sample> {
    let [bare, parsed] = [String::new(), format!("{codec}parse !")]
        .map(|parser| collect(&format!("{source} ! {parser} nv{codec}dec ! video/x-raw")));
    let describe = |sample: &gst::Sample| {
        let (buffer, frame) = (sample.buffer().unwrap(), Frame::of(sample));
        // Parsers round each field's time to the nanosecond.
        let times = [buffer.pts(), buffer.duration()]
            .map(|time| time.map(|it| (it.nseconds() + 500) / 1000));
        (
            sample.caps_owned(),
            times,
            frame.digest,
            frame.fields,
            metas(buffer),
            user_data(buffer),
        )
    };
    assert_eq!(bare.len(), parsed.len(), "{source}");
    for (index, (bare, parsed)) in bare.iter().zip(&parsed).enumerate() {
        assert_eq!(
            describe(bare),
            describe(parsed),
            "frame {index} of {source}"
        );
    }
    bare
}

/// 01:02:03 and a count of frames, from `nuit_field_based_flag` or `units_field_based_flag` on.
fn clock(field_based: bool, count_bits: u32, frames: u32) -> [(u32, u32); 8] {
    [
        (1, field_based.into()),
        (5, 0),
        (1, 1),
        (2, 0),
        (count_bits, frames),
        (6, 3),
        (6, 2),
        (5, 1),
    ]
}

case!(
    captions_hdr10_and_other_messages_need_no_parser,
    [NoGpu, TestDriver, Gpu],
    {
        for recording in [NO_B_FRAMES, H265_OPEN_GOP] {
            let (mut clip, codec) = (recording.clip("byte-stream"), recording.codec());
            for (place, unit) in clip.units.iter_mut().enumerate() {
                let index = (unit.pts().unwrap().nseconds() / FRAME.nseconds()) as u8;
                let mut messages = vec![
                    sei::captions(&[0xfc, index, 0x80, 0xfa, 0, 0]),
                    sei::active_format(10),
                    sei::letterbox(20, 120),
                    sei::user_data(&[index, 1, 2]),
                ];
                if !unit.flags().contains(gst::BufferFlags::DELTA_UNIT) || place == 0 {
                    messages.extend(sei::hdr10());
                }
                *unit = with_messages(codec, unit, &messages);
            }
            let file = clip.file(1);
            let frames = same_either_way(&file, codec);
            let mut by_parser: Vec<_> = collect(&format!(
                "{file} ! {codec}parse ! video/x-{codec},alignment=au"
            ));
            by_parser.sort_by_key(|unit| {
                unit.buffer()
                    .unwrap()
                    .meta::<VideoCaptionMeta>()
                    .unwrap()
                    .data()[1]
            });
            assert_eq!((frames.len(), by_parser.len()), (60, 60));
            for (index, (frame, unit)) in (0..).zip(frames.iter().zip(&by_parser)) {
                let buffer = frame.buffer().unwrap();
                assert_eq!(metas(buffer).len(), 3);
                assert_eq!(metas(buffer), metas(unit.buffer().unwrap()));
                assert_eq!(user_data(buffer).last(), Some(&vec![index, 1, 2]));
                for (name, value) in HDR10 {
                    assert_eq!(
                        frame.caps().unwrap().structure(0).unwrap().get(name),
                        Ok(value)
                    );
                }
            }
        }
    }
);

case!(time_codes_and_stereo_layout_need_no_parser, [NoGpu, Gpu], {
    let mut h264 = Clip::new(176, 144, 10, "bframes=0:pic-struct=1");
    for (index, unit) in (0..).zip(&mut h264.units) {
        // x264's own picture timing message becomes a reserved one.
        let mut bytes = unit.map_readable().unwrap().to_vec();
        let own = memchr::memmem::find(&bytes, &[0, 0, 1, 6, 1]).unwrap();
        bytes[own + 4] = 200;
        let timing = [
            &[(4, 0), (1, 1), (2, 0)][..],
            &clock(true, 8, index),
            &[(24, 0)],
        ]
        .concat();
        *unit = with_messages(
            "h264",
            &gst::Buffer::from_slice(bytes),
            &[(1, sei::bits(&timing))],
        );
    }
    h264.units[0] = with_messages("h264", &h264.units[0], &[sei::side_by_side()]);
    let frames = same_either_way(&h264.file(1), "h264");
    for (index, frame) in frames.iter().enumerate() {
        assert_eq!(
            metas(frame.buffer().unwrap()),
            [format!("01:02:03:{index:02} at 25")]
        );
        let mode = Frame::of(frame).info.multiview_mode();
        assert_eq!(mode, gst_video::VideoMultiviewMode::SideBySide);
    }

    let mut h265 = H265_OPEN_GOP.clip("byte-stream");
    for unit in &mut h265.units {
        let index = (unit.pts().unwrap().nseconds() / FRAME.nseconds()) as u32;
        let code = [
            &[(2, 1), (1, 1)][..],
            &clock(false, 9, index % 25),
            &[(5, 0)],
        ]
        .concat();
        *unit = with_messages("h265", unit, &[(136, sei::bits(&code))]);
    }
    for (index, frame) in same_either_way(&h265.file(1), "h265").iter().enumerate() {
        assert_eq!(
            metas(frame.buffer().unwrap()),
            [format!("01:02:03:{:02} at 25", index % 25)]
        );
    }
});

case!(real_streams_need_no_parser, [NoGpu, Gpu], {
    let file = |name| format!("filesrc location={}", data(name).display());
    for name in [
        "h264/BA1_Sony_D.jsv",
        "h264/HCAFF1_HHI.264",
        "h264/FRExt3_Panasonic.avc",
    ] {
        same_either_way(&file(name), "h264");
    }
    same_either_way(&file("h265/bear.h265"), "h265");
    same_either_way(
        &(file("clips/interlaced.ts") + " ! tsdemux ! video/x-h264"),
        "h264",
    );
    // h265parse replaces this file's varying durations with the nominal one.
    let hdr10 = file("clips/hdr10.mp4") + " ! qtdemux ! video/x-h265";
    let [frames, parsed] = ["", "h265parse !"]
        .map(|parser| collect(&format!("{hdr10} ! {parser} nvh265dec ! video/x-raw")));
    assert_eq!(frames[0].caps(), parsed[0].caps());
    let fields = frames[0].caps().unwrap().structure(0).unwrap();
    assert_eq!(fields.get("content-light-level"), Ok("1000:200"));
});

case!(
    captions_of_both_fields_reach_their_frame_in_order,
    [NoGpu, Gpu],
    {
        let source = format!("filesrc location={}", data("h264/freh11.264").display());
        let fields = collect(&format!(
            "{source} ! h264parse ! video/x-h264,stream-format=byte-stream,alignment=au"
        ));
        let units = (0..).zip(&fields).map(|(index, field)| {
            with_messages(
                "h264",
                &field.buffer_owned().unwrap(),
                &[sei::captions(&[0xfc, index, 0x80])],
            )
        });
        let mut clip = Clip {
            caps: fields[0].caps_owned().unwrap(),
            units: units.collect(),
            digests: Vec::new(),
        };
        assert_eq!(clip.units.len(), 200);
        let assert_paired = |frames: Vec<gst::Buffer>| {
            let packets = |frame: &gst::Buffer| {
                Vec::from_iter(frame.iter_meta::<VideoCaptionMeta>().map(|it| it.data()[1]))
            };
            let mut packets: Vec<_> = frames.iter().map(packets).collect();
            packets.sort();
            assert_eq!(
                packets,
                Vec::from_iter((0..100).map(|frame| [2 * frame, 2 * frame + 1]))
            );
        };
        let frames = same_either_way(&clip.file(1), "h264");
        assert_paired(
            frames
                .iter()
                .map(|frame| frame.buffer_owned().unwrap())
                .collect(),
        );

        // An MP4 file has both fields in one sample, and a parser keeps the last message of a sample.
        let join = |(frame, pair): (u8, &[gst::Buffer])| {
            let mut sample = pair[0].copy();
            sample.append(pair[1].clone());
            VideoCaptionMeta::add(
                sample.make_mut(),
                gst_video::VideoCaptionType::Cea708Raw,
                &[0xfc, 2 * frame + 1, 0x80],
            );
            sample
        };
        clip.units = (0..).zip(clip.units.chunks(2)).map(join).collect();
        super::clip::live_and_not(|mut fixture| {
            fixture.harness.set_drop_buffers(false);
            fixture.push(&clip.caps, &clip.units);
            fixture.end();
            assert_paired(std::iter::from_fn(|| fixture.harness.try_pull()).collect());
        });
    }
);

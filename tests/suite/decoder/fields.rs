//! Interlaced H.265, in which each field is a picture, and H.264 that only seems interlaced.

use gst_video::{VideoBufferFlags, VideoInterlaceMode};

use super::clip::{Clip, DecoderFixture, FRAME, Frame, collect, indices, play};
use super::ffmpeg::{H265_BOTTOM_FIELD_FIRST, H265_TOP_FIELD_FIRST, Recording};
use crate::case;
use crate::support::{CUDA, Level, active_backend, bytes_of, level, nvdec, run, scratch};

/// The frames are those of FFmpeg's `weave` filter, in every container and kind of memory.
fn assert_woven(recording: &Recording, top_first: bool, backend: &str) {
    let clip = recording.clip("byte-stream");
    let (mp4, raw) = (
        format!("filesrc location={} ! qtdemux", recording.path().display()),
        clip.file(1),
    );
    let ts = scratch("fields.ts");
    run(&format!(
        "{mp4} ! h265parse ! mpegtsmux ! filesink location={}",
        ts.display()
    ));
    for (source, output) in [
        (mp4.clone(), "video/x-raw".into()),
        (
            format!("{mp4} ! h265parse"),
            format!("{CUDA} ! cudadownload ! video/x-raw"),
        ),
        (
            format!("filesrc location={} ! tsdemux ! h265parse", ts.display()),
            "video/x-raw".into(),
        ),
        (raw.clone(), "video/x-raw,format=I420".into()),
        (format!("{raw} ! h265parse"), "video/x-raw".into()),
    ] {
        let chain = format!("{source} ! nvh265dec name=decoder backend={backend} ! {output}");
        let (pipeline, frames) = play(&chain, |sample| {
            (Frame::of(&sample), sample.buffer().unwrap().duration())
        });
        assert_eq!(active_backend(&super::decoder_of(&pipeline)), backend);
        assert_eq!(frames.len(), 12, "{chain}");
        let start = frames[0].0.pts.unwrap();
        for (index, (frame, duration)) in frames.iter().enumerate() {
            let info = &frame.info;
            assert_eq!(
                (info.width(), info.height(), info.fps()),
                (320, 320, 25.into()),
                "{chain}"
            );
            assert_eq!(info.interlace_mode(), VideoInterlaceMode::Interleaved);
            assert_eq!(frame.fields.contains(VideoBufferFlags::TFF), top_first);
            assert_eq!(
                (frame.pts, *duration),
                (Some(start + FRAME * index as u64), Some(FRAME)),
                "{chain}"
            );
            assert_eq!(
                (frame.digest, frame.corrupt),
                (clip.digests[index], false),
                "{chain}"
            );
        }
    }
    let mut live = DecoderFixture::new(&format!("nvh265dec backend={backend}"), true);
    live.push(&clip.caps, &clip.units);
    clip.assert_complete(&live.end());
}

case!(software_weaves_fields_into_frames, [NoGpu], {
    assert_woven(&H265_TOP_FIELD_FIRST, true, "software");
    assert_woven(&H265_BOTTOM_FIELD_FIRST, false, "software");
});

case!(nvdec_weaves_fields_into_frames, [Gpu], {
    assert_woven(&H265_TOP_FIELD_FIRST, true, "nvdec");
    assert_woven(&H265_BOTTOM_FIELD_FIRST, false, "nvdec");
});

case!(
    fields_in_device_memory_are_woven,
    [TestDriver],
    env = [(test_nvdec::GPUS, "all")],
    {
        let recording = H265_BOTTOM_FIELD_FIRST;
        let frames = collect(&format!(
            "filesrc location={} ! qtdemux ! nvh265dec backend=software ! video/x-raw,format=NV12",
            recording.path().display()
        ));
        let field = |frame: &gst::Sample, first_row| {
            Vec::from_iter(
                bytes_of(frame)
                    .chunks(320)
                    .skip(first_row)
                    .step_by(2)
                    .flatten()
                    .copied(),
            )
        };
        let pictures = frames
            .iter()
            .flat_map(|frame| [field(frame, 1), field(frame, 0)]);
        let folder = nvdec::pictures_folder();
        std::fs::create_dir_all(&folder).unwrap();
        for (unit, picture) in recording.clip("byte-stream").units.iter().zip(pictures) {
            let name = test_nvdec::picture_name(&unit.map_readable().unwrap());
            std::fs::write(folder.join(name), picture).unwrap();
        }
        // SAFETY: no pipeline is running, so no other thread reads the environment.
        unsafe { std::env::set_var(test_nvdec::PICTURES, folder) };
        assert_woven(&recording, false, "nvdec");
    }
);

case!(
    a_lost_field_does_not_shift_the_pairs_after_it,
    [NoGpu, Gpu],
    {
        let clip = H265_BOTTOM_FIELD_FIRST.clip("byte-stream");
        for lost in [4, 5] {
            let mut fixture = DecoderFixture::new("nvh265dec", false);
            fixture.push(
                &clip.caps,
                clip.units[..lost].iter().chain(&clip.units[lost + 1..]),
            );
            let mut frames = fixture.end();
            frames.retain(|frame| !frame.corrupt && frame.index() != 2);
            assert_eq!(indices(&frames), Vec::from_iter((0..2).chain(6..12)));
            clip.assert_right(&frames);
        }
    }
);

case!(
    frames_under_an_sps_that_allows_fields_are_progressive,
    [NoGpu, TestDriver, Gpu],
    {
        let clip = Clip::new(176, 160, 6, "fake-interlaced=1:b-pyramid=none");
        let mut fixture = DecoderFixture::new("nvh264dec", false);
        fixture.push(&clip.caps, &clip.units);
        let frames = fixture.end();
        assert_eq!(indices(&frames), [0, 1, 2, 3, 4, 5]);
        // The stand-in for NVDEC decodes nothing.
        if level() != Level::TestDriver {
            clip.assert_right(&frames);
        }
        for frame in frames {
            assert!(
                !frame.info.is_interlaced() && !frame.fields.contains(VideoBufferFlags::INTERLACED)
            );
        }
    }
);

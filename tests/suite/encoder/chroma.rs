//! Chroma lies where the SPS says, and each field keeps its own.

use gst_video::VideoBufferFlags;
use gst_video::prelude::*;

use super::ffmpeg;
use super::pictures::{Planes, painted};
use super::rig::*;
use crate::case;

const FINE: &str = "qp-const=6";
/// GStreamer's names, with the `chroma_sample_loc_type` of Figure E-1 and FFmpeg's name.
const SITES: [(&str, u32, &str); 4] = [
    ("mpeg2", 0, "left"),
    ("jpeg", 1, "center"),
    ("cosited", 2, "topleft"),
    ("v-cosited", 3, "top"),
];

fn caps(format: &str, height: u32, more: &str) -> gst::Caps {
    let caps =
        format!("video/x-raw,format={format},width=160,height={height},framerate=30/1{more}");
    caps.parse().unwrap()
}

fn location(sample: &gst::Sample) -> u32 {
    let info = sps(sample).vui_parameters.unwrap().chroma_loc_info;
    info.map_or(0, |it| it.chroma_sample_loc_type_top_field)
}

fn encode_sited(backend: &str, site: &str) -> Vec<gst::Sample> {
    let mut rig = Rig::new(backend, "");
    rig.set_caps(caps("NV12", 64, &format!(",chroma-site={site}")));
    rig.feed(1);
    rig.finish()
}

on_every_encoder!(signals_the_siting_that_it_was_given, |backend| {
    for (site, expected, _) in SITES {
        let samples = encode_sited(backend, site);
        assert_eq!(location(&samples[0]), expected);
        assert_eq!(field(&samples[0], "chroma-site").unwrap(), site);
    }
});

case!(caps_with_colours_but_no_siting_are_left_sited, [NoGpu], {
    let mut rig = Rig::new("software", "");
    rig.set_caps(caps("NV12", 64, ",colorimetry=bt709"));
    rig.feed(1);
    assert_eq!(location(&rig.finish()[0]), 0);
});

case!(ffmpeg_reads_the_siting, [NoGpu], {
    for (site, _, name) in SITES {
        let file = ffmpeg::save(&encode_sited("software", site));
        assert_eq!(ffmpeg::probe(&file, "stream=chroma_location"), [name]);
    }
});

/// A wave that rises by 4 for each pixel over 16 pixels, and then falls. A shift therefore adds to one half
/// what it takes from the other, which a rounding error of the matrix does not.
fn wave(position: f64) -> f64 {
    162.0 - 4.0 * (position % 32.0 - 16.0).abs()
}

/// U follows the wave across, and V down.
fn ramps(x: u32, y: u32) -> [u8; 3] {
    [128, wave(x.into()) as u8, wave(y.into()) as u8]
}

/// How far the ramps have moved across and down, in pixels, if chroma is of this location type.
fn shift(picture: &Planes, location: u32) -> [f64; 2] {
    let first = [[0.0, 0.5], [0.5, 0.5], [0.0, 0.0], [0.5, 0.0]][location as usize];
    let [width, height] = picture.size();
    let inner = |side: u32| (0..side / 2).filter(|at| (2..6).contains(&(at % 8)));
    [0, 1].map(|axis| {
        let error = |at: [u32; 2]| {
            let position = f64::from(2 * at[axis]) + first[axis];
            let shown = f64::from(picture.at(1 + axis as u32, at[0], at[1]));
            (shown - wave(position)) / (wave(position + 1.0) - wave(position))
        };
        let places = inner(height).flat_map(|y| inner(width).map(move |x| [x, y]));
        let errors: Vec<_> = places.map(error).collect();
        errors.iter().sum::<f64>() / errors.len() as f64
    })
}

on_every_encoder!(subsampling_does_not_move_chroma, |backend| {
    let converted = "cudaconvert ! video/x-raw(ANY),format=NV12,colorimetry=bt709 !";
    let mut moved = Vec::new();
    for (format, more, before) in [
        ("RGBA", "", ""),
        ("RGBA", "", converted),
        ("VUYA", "", ""),
        ("Y444", "", ""),
        ("UYVY", ",chroma-site=mpeg2", ""),
    ] {
        let chain = format!("{before} nvh264enc name=encoder backend={backend} {FINE}");
        let mut rig = Rig::parse(&chain, "video/x-h264,profile={high,constrained-baseline}");
        rig.set_caps(caps(format, 480, more));
        rig.push(painted(&rig.info, ramps));
        let samples = rig.finish();
        let shift = shift(&Planes::decode(&samples)[0], location(&samples[0]));
        println!("{format} {before}: {shift:.2?}");
        moved.extend(
            shift
                .iter()
                .any(|it| it.abs() > 0.2)
                .then_some((format, before, shift)),
        );
    }
    assert_eq!(moved, []);
});

on_every_encoder!(a_recording_keeps_its_siting, |backend| {
    let mut rig = Rig::with_downstream(backend, FINE, "video/x-h264,stream-format=avc");
    for (site, offset) in [("mpeg2", 0.0), ("jpeg", 0.5)] {
        rig.set_caps(caps("NV12", 64, &format!(",chroma-site={site}")));
        rig.push(painted(&rig.info, |x, y| {
            [128.0, wave(f64::from(x) + offset), wave(f64::from(y) + 0.5)].map(|it| it as u8)
        }));
    }
    let samples = rig.finish();
    assert_eq!(samples[0].caps(), samples[1].caps());
    for picture in Planes::decode(&samples) {
        let shift = shift(&picture, 0);
        assert!(shift.iter().all(|it| it.abs() < 0.2), "{shift:?}");
    }
});

// The top field is bluish and the bottom field yellowish. A progressive frame with such rows is grey in 4:2:0.
on_every_encoder!(subsampling_keeps_the_fields_apart, |backend| {
    let stripes = |_, y: u32| [[110, 168, 128], [150, 88, 128]][y as usize % 2];
    for (format, height) in [("BGRx", 64), ("UYVY", 64), ("Y444", 67)] {
        for mode in ["interleaved", "mixed"] {
            let downstream = "video/x-h264,profile={high,constrained-baseline}";
            let mut rig = Rig::with_downstream(backend, FINE, downstream);
            rig.set_caps(caps(format, height, &format!(",interlace-mode={mode}")));
            let flagged = [true, mode != "mixed", true];
            for is_interlaced in flagged {
                let mut frame = painted(&rig.info, stripes);
                if is_interlaced && mode == "mixed" {
                    frame
                        .make_mut()
                        .set_video_flags(VideoBufferFlags::INTERLACED | VideoBufferFlags::TFF);
                }
                rig.push(frame);
            }
            let pictures = Planes::decode(&rig.finish());
            assert_eq!(pictures.len(), 3);
            for (picture, is_interlaced) in pictures.iter().zip(flagged) {
                let found = [14, 15].map(|row| picture.at(1, 40, row));
                let expected = if is_interlaced { [168, 88] } else { [128; 2] };
                let is_near = found.iter().zip(expected).all(|(a, b)| a.abs_diff(b) < 5);
                assert!(is_near, "{format} {mode}: {found:?} for {expected:?}");
                // The row that makes a height even belongs to the bottom field.
                let last = picture.at(0, 40, picture.size()[1] - 1);
                assert!(
                    !is_interlaced || last.abs_diff(150) < 5,
                    "{format} {mode}: {last}"
                );
            }
        }
    }
});

//! Every caption meta of a frame reaches the stream.

use gst_video::{VideoCaptionMeta, VideoCaptionType};

use super::rig::*;
use super::stream::without_metas;
use super::{ffmpeg, pictures};
use crate::case;
use crate::support::tool;

/// One frame with a meta for each field, and one in each of the other formats.
fn encode(backend: &str) -> Vec<gst::Sample> {
    use VideoCaptionType::*;
    let cdp = [
        0x96, 0x69, 21, 0x4f, 0xc3, 0, 0, 0x71, 0xc0, 0x80, 0, 0, 0x72, 0xe1, 0xfc, 5, 6, 0x74, 0,
        0, 0,
    ];
    let mut rig = Rig::new(backend, "");
    let mut frame = rig.next_frame();
    for (kind, data) in [
        (Cea708Raw, &[0xfc, 1, 2, 0xfa][..]),
        (Cea708Raw, &[0xfd, 3, 4]),
        (Cea708Cdp, &cdp),
        (Cea708Cdp, &cdp[..15]),
        (Cea608Raw, &[7, 8]),
        (Cea608S3341a, &[0x80, 9, 10, 0, 11, 12]),
    ] {
        VideoCaptionMeta::add(frame.make_mut(), kind, data);
    }
    rig.push(frame);
    rig.finish()
}

const PACKETS: [u8; 18] = [
    0xfc, 1, 2, 0xfd, 3, 4, 0xfc, 5, 6, 0xfc, 7, 8, 0xfc, 9, 10, 0xfd, 11, 12,
];

on_every_encoder!(all_metas_of_a_frame_pass_a_parser, |backend| {
    let decoded = pictures::decode(&[without_metas(&encode(backend)[0])], "video/x-raw");
    let metas = decoded[0].buffer().unwrap().iter_meta::<VideoCaptionMeta>();
    let found: Vec<_> = metas.flat_map(|meta| meta.data().to_vec()).collect();
    assert_eq!(found, PACKETS);
});

case!(ffmpeg_reads_all_metas_of_a_frame, [NoGpu], {
    let source = format!(
        "movie={}[out+subcc]",
        ffmpeg::save(&encode("software")).display()
    );
    let mut ffmpeg = tool("ffmpeg");
    ffmpeg.args(["-v", "error", "-f", "lavfi", "-i", &source]);
    ffmpeg.args("-map 0:s -c copy -f data -".split(' '));
    assert_eq!(ffmpeg.output().unwrap().stdout, PACKETS);
});

//! The range, colours and chroma site in the output caps.

use gst_video::{
    VideoChromaSite, VideoColorMatrix, VideoColorRange, VideoInfo, VideoTransferFunction,
};

use super::clip::{Clip, DecoderFixture, Frame, play};
use super::ffmpeg::NO_B_FRAMES;
use super::sei::with_messages;
use crate::case;
use crate::support::{scratch, tool};

/// The output for a clip whose caps have only these fields.
fn decoded_with(clip: &Clip, fields: &str) -> VideoInfo {
    let caps = format!("video/x-h264,stream-format=byte-stream,alignment=au{fields}");
    let mut fixture = DecoderFixture::new("nvh264dec", false);
    fixture.push(&caps.parse().unwrap(), &clip.units[..2]);
    fixture.end().remove(0).info
}

case!(full_range_survives_every_container, [NoGpu], {
    for (codec, encoder) in [("h264", "libx264"), ("h265", "libx265")] {
        for (container, range, expected) in [
            ("mov", "pc", VideoColorRange::Range0_255),
            ("mp4", "pc", VideoColorRange::Range0_255),
            ("mkv", "pc", VideoColorRange::Range0_255),
            ("mov", "tv", VideoColorRange::Range16_235),
        ] {
            let path = scratch(&format!("{codec}-{range}.{container}"));
            let options = format!(
                "-v error -f lavfi -i testsrc2=size=176x144 -frames:v 2 -pix_fmt yuv420p -c:v {encoder} -color_range {range} \
                 -colorspace bt709 -color_primaries bt709 -color_trc bt709 -movflags +write_colr"
            );
            assert!(
                tool("ffmpeg")
                    .args(options.split(' '))
                    .arg(&path)
                    .output()
                    .unwrap()
                    .status
                    .success()
            );
            let demuxer = if container == "mkv" {
                "matroskademux"
            } else {
                "qtdemux"
            };
            for parser in [String::new(), format!("{codec}parse !")] {
                let source = format!(
                    "filesrc location={} ! {demuxer} ! {parser} nv{codec}dec",
                    path.display()
                );
                let info = play(&source, |sample| Frame::of(&sample).info).1.remove(0);
                let colours = info.colorimetry();
                assert_eq!(
                    (colours.range(), colours.matrix()),
                    (expected, VideoColorMatrix::Bt709),
                    "{source}"
                );
                assert_eq!(info.chroma_site(), VideoChromaSite::MPEG2, "{source}");
            }
        }
    }
});

case!(
    caps_correct_the_headers_where_they_know_better,
    [NoGpu, TestDriver, Gpu],
    {
        let full = Clip::new(176, 144, 2, "bframes=0:fullrange=on:colormatrix=bt2020nc");
        let colours = decoded_with(&full, ",colorimetry=bt709").colorimetry();
        assert_eq!(
            (colours.range(), colours.matrix()),
            (VideoColorRange::Range0_255, VideoColorMatrix::Bt709)
        );
        // A colr box may say "unspecified".
        let colours = decoded_with(&full, ",colorimetry=(string)2:0:0:0").colorimetry();
        assert_eq!(colours.matrix(), VideoColorMatrix::Bt2020);

        let mut plain = NO_B_FRAMES.clip("byte-stream");
        let colours = decoded_with(&plain, ",colorimetry=(string)1:3:5:1").colorimetry();
        assert_eq!(colours.range(), VideoColorRange::Range0_255);
        plain.units[0] = with_messages("h264", &plain.units[0], &[(147, vec![18])]);
        assert_eq!(
            decoded_with(&plain, "").colorimetry().transfer(),
            VideoTransferFunction::AribStdB67
        );
    }
);

case!(
    a_stream_that_names_no_chroma_site_is_left_sited,
    [NoGpu, TestDriver, Gpu],
    {
        let site = |clip: &Clip, fields| decoded_with(clip, fields).chroma_site();
        let unnamed = NO_B_FRAMES.clip("byte-stream");
        assert_eq!(site(&unnamed, ""), VideoChromaSite::MPEG2);
        assert_eq!(site(&unnamed, ",chroma-site=jpeg"), VideoChromaSite::MPEG2);
        assert_eq!(
            site(&unnamed, ",chroma-site=cosited"),
            VideoChromaSite::COSITED
        );
        let centred = Clip::new(176, 144, 2, "bframes=0:chromaloc=1");
        assert_eq!(site(&centred, ""), VideoChromaSite::JPEG);
        let tall = Clip::new(320, 592, 2, "bframes=0");
        assert_eq!(site(&tall, ""), VideoChromaSite::MPEG2);
    }
);

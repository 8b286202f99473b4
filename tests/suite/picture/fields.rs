//! Interlaced cameras.

use glam::{DVec2, DVec3, UVec2};
use gst_video::{VideoBufferFlags, VideoInfo};

use super::fixture::*;
use super::frame::{Frame, info};
use crate::case;
use crate::support::psnr;

const SIZE: UVec2 = UVec2::new(96, 48);

/// The scene after this many fields: bars that move on the left, and still lines on the right that neither
/// field shows alone.
fn scene(pixel: DVec2, fields: usize) -> DVec3 {
    DVec3::splat(match pixel.x < 48.0 {
        true => 0.5 + 0.4 * ((pixel.x + 5.0 * fields as f64) * 0.25).sin(),
        false => 0.5 + 0.3 * (pixel.y * 2.2).sin(),
    })
}

/// Four frames, whose first field has the rows of this parity.
fn interlaced(info: &VideoInfo, first: usize) -> Clip {
    let frame = |number: usize| {
        Frame::paint(info, |pixel| {
            scene(pixel, 2 * number + (pixel.y as usize + first) % 2)
        })
    };
    Clip::of(&[0, 1, 2, 3].map(frame))
}

/// The PSNR of the moving half and of the still half, against the scene after this many fields.
fn likeness(frame: &Frame, fields: usize) -> [f64; 2] {
    let truth = Frame::paint(&frame.info, |pixel| scene(pixel, fields));
    [0..48, 48..96].map(|columns| {
        let pixels = columns.flat_map(|x| (0..SIZE.y).map(move |y| (x, y)));
        psnr(pixels.map(|(x, y)| frame.at(0, x, y) - truth.at(0, x, y)))
    })
}

case!(
    an_interlaced_camera_shows_the_moment_of_its_first_field,
    [NoGpu, TestDriver, Gpu],
    {
        let (none, mixed_top) = (
            VideoBufferFlags::empty(),
            VideoBufferFlags::INTERLACED | VideoBufferFlags::TFF,
        );
        let top = "interlace-mode=interleaved,field-order=top-field-first";
        let formats = [
            "NV12", "I420", "YV12", "Y42B", "Y444", "UYVY", "YUY2", "RGBA", "BGRx",
        ];
        let mut kinds = formats
            .map(|format| (format!("{format},{top}"), none, 0))
            .to_vec();
        kinds.extend([
            (
                "NV12,interlace-mode=interleaved,field-order=bottom-field-first".into(),
                none,
                1,
            ),
            ("NV12,interlace-mode=mixed".into(), mixed_top, 0),
            (
                "NV12,interlace-mode=mixed".into(),
                VideoBufferFlags::INTERLACED,
                1,
            ),
        ]);
        for (caps, flags, first) in kinds {
            let clip = Clip {
                flags,
                ..interlaced(&info(&caps, SIZE), first)
            };
            let stitched = stitch_clips("layout=grid", &[vec![clip]], &info("RGBA", SIZE)).0;
            assert_eq!(stitched.len(), 4);
            for (number, frame) in stitched.iter().enumerate() {
                let [moving, still] = likeness(frame, 2 * number);
                // Only the frame before can tell that the lines stand still.
                assert!(
                    moving > 32.0 && (still > 45.0 || number == 0),
                    "{caps}, frame {number}: {moving:.1} and {still:.1} dB"
                );
            }
        }
    }
);

case!(
    an_output_of_twice_the_rate_shows_both_fields,
    [NoGpu, TestDriver, Gpu],
    {
        let input = info(
            "UYVY,interlace-mode=interleaved,field-order=top-field-first",
            SIZE,
        );
        let output = info("RGBA,framerate=60/1", SIZE);
        let stitched = stitch_clips("layout=grid", &[vec![interlaced(&input, 0)]], &output).0;
        assert_eq!(stitched.len(), 8);
        for (field, frame) in stitched.iter().enumerate() {
            let [moving, _] = likeness(frame, field);
            assert!(moving > 30.0, "field {field}: {moving:.1} dB");
        }
    }
);

case!(
    progressive_frames_of_a_mixed_stream_are_left_alone,
    [NoGpu, TestDriver, Gpu],
    {
        let clip = interlaced(&info("RGBA,interlace-mode=mixed", SIZE), 0);
        let stitched = stitch_clips("layout=grid", &[vec![clip.clone()]], &info("RGBA", SIZE)).0;
        assert!((stitched.iter().map(|it| &it.bytes)).eq(clip.frames.iter().map(|it| &it.bytes)));
    }
);

case!(
    no_field_comes_from_the_stream_before,
    [NoGpu, TestDriver, Gpu],
    {
        let clip = interlaced(&info("NV12,interlace-mode=interleaved", SIZE), 1);
        let stitched = stitch_clips("layout=grid", &[vec![clip; 2]], &info("RGBA", SIZE)).0;
        assert_eq!(stitched.len(), 8);
        stitched[4].assert_within(0.0, &stitched[0], "the first frame of each");
    }
);

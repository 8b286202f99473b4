//! One stream after another on the same pads.

use glam::{DVec3, UVec2};

use super::fixture::*;
use super::frame::{Frame, info};
use super::seams::passer_by;
use crate::case;

/// Checks that three frames of `second` look the same after `first` as they do alone.
#[track_caller]
fn assert_unaffected(
    properties: &str,
    first: &[Frame],
    orientation: Option<&'static str>,
    second: &[Frame],
) {
    let (properties, output) = (format!("{} {properties}", fisheyes()), info("NV12", CANVAS));
    let alone = stitch(&properties, second, &output);
    let pads = (first.iter().zip(second)).map(|(first, second)| {
        vec![
            Clip {
                orientation,
                ..Clip::of([first; 3])
            },
            Clip::of([second; 3]),
        ]
    });
    let stitched = stitch_clips(&properties, &pads.collect::<Vec<_>>(), &output).0;
    assert_eq!(stitched.len(), 6);
    for frame in &stitched[3..] {
        frame.assert_within(1.0, &alone, &properties);
    }
}

case!(a_tag_ends_with_its_stream, [NoGpu, TestDriver, Gpu], {
    let frames = capture_all("NV12", [DVec3::ONE; 4], scenery);
    assert_unaffected("blend=feather", &frames, Some("rotate-180"), &frames);
});

case!(exposure_starts_afresh, [NoGpu, TestDriver, Gpu], {
    let [first, second] = [[1.3, 0.8, 1.0, 1.0], [0.8, 1.3, 1.0, 1.0]]
        .map(|gains| capture_all("NV12", gains.map(DVec3::splat), scenery));
    assert_unaffected("blend=feather exposure=auto", &first, None, &second);
});

case!(seams_start_afresh, [NoGpu, TestDriver, Gpu], {
    let plain = capture_all("NV12", [DVec3::ONE; 4], scenery);
    assert_unaffected("blend=multiband", &plain, None, &passer_by());
    assert_unaffected("blend=multiband", &passer_by(), None, &plain);
});

case!(
    a_last_frame_is_not_held_into_the_next_stream,
    [NoGpu, TestDriver, Gpu],
    {
        let frames = info("RGBA", UVec2::splat(16));
        let [first, second] = [0.2, 0.8].map(|grey| Frame::flat(&frames, DVec3::splat(grey)));
        let clips = vec![
            Clip::of([&first; 3]),
            Clip {
                start: 3,
                ..Clip::of([&second; 3])
            },
        ];
        let stitched = stitch_clips("layout=grid", &[clips], &frames).0;
        let greys: Vec<_> = stitched
            .iter()
            .map(|frame| frame.at(0, 8, 8) as u8)
            .collect();
        // The frame after the last is the allowance for cameras of another rate than the output.
        assert_eq!(greys, [51, 51, 51, 51, 0, 0, 204, 204, 204]);
    }
);

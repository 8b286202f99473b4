//! How the command matches the brightness of real cameras.

use super::{command, ends_with, ffmpeg};
use crate::case;
use crate::support::data;

case!(a_gear_360_has_no_dark_band_at_its_seams, [NoGpu], {
    let footage = data("uncalibrated/quad-bike/dual-fisheye.mp4");
    ends_with(0, command("stitch -o out.png --width 720").arg(footage));
    // Clear sky, in columns of 10 degrees, across the seam that is far from the sun. Uncorrected, the ratio is 0.76.
    let sky =
        ffmpeg("-i out.png -vf crop=720:12:0:54,scale=36:1:flags=area -pix_fmt gray -f rawvideo -");
    let ratio = f64::from(sky[27]) / f64::from(sky[24]).midpoint(sky[31].into());
    assert!((0.83..1.05).contains(&ratio), "{ratio} in {sky:?}");
});

case!(stills_of_unequal_exposure_keep_their_highlights, [NoGpu], {
    let photographs = [1, 2, 3].map(|it| data(&format!("uncalibrated/weir/weir_{it}.jpg")));
    ends_with(
        0,
        command("stitch -o out.png --width 640").args(photographs),
    );
    // The sunlit wall.
    let wall =
        ffmpeg("-i out.png -vf crop=iw*0.08:ih*0.3:iw*0.23:ih*0.05 -pix_fmt rgb24 -f rawvideo -");
    let count = |least: u8| wall.chunks(3).filter(|pixel| pixel[0] >= least).count() as f64;
    let [sunlit, clipped] = [200, 254].map(|least| count(least) / count(0));
    assert!(sunlit > 0.8 && clipped <= 0.06, "{sunlit} {clipped}");
});

//! Describes a sequence's pictures in caps. What upstream says wins over the stream's headers,
//! since a container is where people correct them.

use std::sync::Arc;

use gst_video::video_codec_state::Readable;
use gst_video::{
    VideoCodecState, VideoFieldOrder, VideoInfo, VideoInterlaceMode, VideoMultiviewFlags,
    VideoMultiviewMode,
};

use super::colour;
use crate::codec::decode::output_format;
use crate::codec::syntax::Sequence;
use crate::codec::syntax::sei::{FramePacking, Presentation};
use crate::error::{Result, error};

/// What a stream plays at if it has neither a rate nor timestamps.
const UNTIMED_FRAME_RATE: gst::Fraction = gst::Fraction::new_raw(25, 1);

/// Above this, the headers give the clock of a stream with a variable rate.
const HIGHEST_FRAME_RATE: gst::Fraction = gst::Fraction::new_raw(1000, 1);

/// The shape of the widest cinema picture.
const WIDEST_VIEW: f64 = 2.39;

pub type InputState = VideoCodecState<'static, Readable>;

pub struct Format {
    pub info: VideoInfo,
    /// For system memory, with the HDR fields.
    pub caps: gst::Caps,
    pub sequence: Arc<Sequence>,
    pub presentation: Presentation,
    /// A picture may hold two fields, as [`super::scan::ScanDetector`] has found.
    pub interlaced: bool,
    /// Absent if upstream sent no caps.
    pub input: Option<InputState>,
}

impl Format {
    /// `timed` says that the input has timestamps. `earlier_rate` is the frame rate that this stream has had so far.
    pub fn new(
        sequence: Arc<Sequence>,
        presentation: Presentation,
        interlaced: bool,
        input: Option<InputState>,
        timed: bool,
        earlier_rate: Option<gst::Fraction>,
    ) -> Result<Self> {
        let given = input.as_ref().map(InputState::info);
        let fields = input.as_ref().and_then(|state| state.caps()?.structure(0));
        let stated = |name: &str| given.filter(|_| fields.is_some_and(|s| s.has_field(name)));
        let (crop, vui) = (sequence.woven().crop, sequence.vui);
        let refused = |_| {
            error!(
                Unsupported,
                "GStreamer cannot hold frames of {}", sequence.coding
            )
        };
        let plain = || VideoInfo::builder(output_format(&sequence), crop.width, crop.height);
        let usual = plain().build().map_err(refused)?;

        let mut rate = given.map(VideoInfo::fps).filter(|rate| rate.numer() > 0);
        let mut in_headers = vui.frame_rate.and_then(fraction);
        if sequence.field_pictures {
            // The headers and containers count fields. Some versions of h265parse count frames.
            in_headers = in_headers.and_then(halved);
            rate = rate.and_then(|rate| {
                if Some(rate) == in_headers {
                    Some(rate)
                } else {
                    halved(rate)
                }
            });
        }
        // qtdemux says 0/1 wherever it has too few frames to tell, as in the first and last fragments of
        // a file, and muxers take no change of rate. So this too counts as not stated, as it does for libav.
        let rate = rate
            .or(earlier_rate.filter(|_| stated("framerate").is_some()))
            .or(in_headers.filter(|rate| !timed || *rate <= HIGHEST_FRAME_RATE));
        let aspect = stated("pixel-aspect-ratio")
            .map(VideoInfo::par)
            .or(vui.pixel_aspect.and_then(fraction));
        let pixel = aspect.map_or(1.0, |it| f64::from(it.numer()) / f64::from(it.denom()));
        let shape = pixel * f64::from(crop.width) / f64::from(crop.height);
        // `given` has defaults in place of the parts that the caps leave unknown.
        let colorimetry =
            fields.and_then(|fields| fields.get::<&str>("colorimetry").ok()?.parse().ok());
        let colorimetry = colour::colorimetry(colorimetry, &vui, &presentation, &usual);
        // GStreamer 1.28 also leaves the site out of `given` if the caps have no colorimetry.
        let site = fields.and_then(|fields| fields.get::<&str>("chroma-site").ok()?.parse().ok());
        let views = stated("multiview-mode").map(|it| (it.multiview_mode(), it.multiview_flags()));
        let (view_mode, view_flags) = views
            .or(presentation
                .packing
                .and_then(|packing| multiview(packing, shape)))
            .unzip();
        let interleaved = given.filter(|given| {
            interlaced && given.interlace_mode() == VideoInterlaceMode::Interleaved
        });
        let info = plain()
            .fps_if_some(rate.or((!timed).then_some(UNTIMED_FRAME_RATE)))
            .par_if_some(aspect)
            .colorimetry(&colorimetry)
            .chroma_site_if_some(colour::chroma_site(site, &vui, &usual))
            .interlace_mode(match interleaved {
                Some(_) => VideoInterlaceMode::Interleaved,
                None if sequence.field_pictures => VideoInterlaceMode::Interleaved,
                None if interlaced => VideoInterlaceMode::Mixed,
                None => VideoInterlaceMode::Progressive,
            })
            .field_order(interleaved.map_or(VideoFieldOrder::Unknown, VideoInfo::field_order))
            .multiview_mode_if_some(view_mode)
            .multiview_flags_if_some(view_flags)
            .build()
            .map_err(refused)?;
        let mut caps = info.to_caps().map_err(refused)?;
        colour::add_hdr_fields(caps.make_mut(), fields, &presentation);
        Ok(Self {
            info,
            caps,
            sequence,
            presentation,
            interlaced,
            input,
        })
    }

    /// The time that `frames` take, at 25 a second if the rate is not known.
    pub fn duration(&self, frames: u32) -> gst::ClockTime {
        let known = Some(self.info.fps()).filter(|rate| rate.numer() > 0);
        let rate = known.unwrap_or(UNTIMED_FRAME_RATE);
        let ticks = u64::from(frames) * rate.denom() as u64;
        let scaled =
            gst::prelude::MulDiv::mul_div_ceil(gst::ClockTime::SECOND, ticks, rate.numer() as u64);
        scaled.unwrap_or_default()
    }
}

fn fraction((numerator, denominator): (u32, u32)) -> Option<gst::Fraction> {
    Some(gst::Fraction::new(
        numerator.try_into().ok()?,
        denominator.try_into().ok()?,
    ))
}

fn halved(rate: gst::Fraction) -> Option<gst::Fraction> {
    Some(gst::Fraction::new(
        rate.numer(),
        rate.denom().checked_mul(2)?,
    ))
}

/// Table D-8 of H.264. `shape` is the width of the whole picture over its height.
fn multiview(
    packing: FramePacking,
    shape: f64,
) -> Option<(VideoMultiviewMode, VideoMultiviewFlags)> {
    use {VideoMultiviewFlags as Flags, VideoMultiviewMode as Mode};
    let mode = match packing.arrangement {
        0 => Mode::Checkerboard,
        1 => Mode::ColumnInterleaved,
        2 => Mode::RowInterleaved,
        3 if packing.quincunx => Mode::SideBySideQuincunx,
        3 => Mode::SideBySide,
        4 => Mode::TopBottom,
        5 if packing.interpretation == 0 => Mode::MultiviewFrameByFrame,
        5 => Mode::FrameByFrame,
        _ => return None,
    };
    let right_first = packing.interpretation == 2;
    let left_is_mirrored = packing.first_is_mirrored.map(|first| first != right_first);
    let mut flags = match (packing.arrangement, left_is_mirrored) {
        (3, Some(true)) => Flags::LEFT_FLOPPED,
        (3, Some(false)) => Flags::RIGHT_FLOPPED,
        (4, Some(true)) => Flags::LEFT_FLIPPED,
        (4, Some(false)) => Flags::RIGHT_FLIPPED,
        _ => Flags::empty(),
    };
    flags.set(Flags::RIGHT_VIEW_FIRST, right_first);
    // Nothing says whether the views were squeezed into the size of one. This is GStreamer's guess.
    let is_squeezed = match packing.arrangement {
        1 | 3 => shape < WIDEST_VIEW,
        2 | 4 => shape >= 1.0,
        _ => false,
    };
    flags.set(Flags::HALF_ASPECT, is_squeezed);
    Some((mode, flags))
}

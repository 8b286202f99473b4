//! Describes a sequence's pictures in caps. What upstream says wins over the stream's headers,
//! since a container is where people correct them.

use std::sync::Arc;

use gst_video::video_codec_state::Readable;
use gst_video::{
    VideoChromaSite, VideoCodecState, VideoColorMatrix, VideoColorPrimaries, VideoColorRange,
    VideoColorimetry, VideoFieldOrder, VideoInfo, VideoInterlaceMode, VideoTransferFunction,
};

use crate::codec::decode::output_format;
use crate::codec::syntax::{Sequence, Signal};
use crate::error::{Result, error};

/// What an unparsed stream plays at if it states no rate. It has no timestamps of its own.
const UNPARSED_FRAME_RATE: gst::Fraction = gst::Fraction::new_raw(25, 1);

/// Above this, the headers give the clock of a stream with a variable rate.
const HIGHEST_FRAME_RATE: gst::Fraction = gst::Fraction::new_raw(1000, 1);

pub type InputState = VideoCodecState<'static, Readable>;

pub struct Format {
    pub info: VideoInfo,
    /// For system memory, with the HDR fields of the input.
    pub caps: gst::Caps,
    pub sequence: Arc<Sequence>,
    /// Absent if upstream sent no caps.
    pub input: Option<InputState>,
}

impl Format {
    /// `earlier_rate` is the frame rate that this stream has had so far.
    pub fn new(
        sequence: Arc<Sequence>,
        input: Option<InputState>,
        parsed: bool,
        earlier_rate: Option<gst::Fraction>,
    ) -> Result<Self> {
        let given = input.as_ref().map(InputState::info);
        let fields = input.as_ref().and_then(|state| state.caps()?.structure(0));
        let stated = |name: &str| given.filter(|_| fields.is_some_and(|s| s.has_field(name)));
        let (crop, vui) = (sequence.crop, sequence.vui);
        let refused = |_| {
            error!(
                Unsupported,
                "GStreamer cannot hold frames of {}", sequence.coding
            )
        };
        let plain = || VideoInfo::builder(output_format(&sequence), crop.width, crop.height);
        let usual = plain().build().map_err(refused)?;

        let rate = given.map(VideoInfo::fps).filter(|rate| rate.numer() > 0);
        // qtdemux says 0/1 wherever it has too few frames to tell, as in the first and last fragments of
        // a file, and muxers take no change of rate. So this too counts as not stated, as it does for libav.
        let in_headers = vui.frame_rate.and_then(fraction);
        let rate = rate
            .or(earlier_rate.filter(|_| stated("framerate").is_some()))
            .or(in_headers.filter(|rate| !parsed || *rate <= HIGHEST_FRAME_RATE));
        let aspect = stated("pixel-aspect-ratio").map(VideoInfo::par);
        let colorimetry = match stated("colorimetry") {
            Some(given) => given.colorimetry(),
            None => vui.signal.map_or(usual.colorimetry(), from_code_points),
        };
        let colorimetry = completed(colorimetry, &usual);
        let site = stated("chroma-site").map(VideoInfo::chroma_site);
        // Both standards infer location 0 where the VUI has none (E.2.1 of H.264, E.3.1 of H.265).
        // GStreamer's own default is another one for pictures of up to 576 rows.
        let is_subsampled = usual.format_info().w_sub()[1] > 0;
        let location = vui.chroma_location.or(is_subsampled.then_some(0));
        let interleaved = given.filter(|given| {
            sequence.interlaced && given.interlace_mode() == VideoInterlaceMode::Interleaved
        });
        let info = plain()
            .fps_if_some(rate.or((!parsed).then_some(UNPARSED_FRAME_RATE)))
            .par_if_some(aspect.or(vui.pixel_aspect.and_then(fraction)))
            .colorimetry(&colorimetry)
            .chroma_site_if_some(site.or(location.and_then(chroma_site)))
            .interlace_mode(match interleaved {
                Some(_) => VideoInterlaceMode::Interleaved,
                None if sequence.interlaced => VideoInterlaceMode::Mixed,
                None => VideoInterlaceMode::Progressive,
            })
            .field_order(interleaved.map_or(VideoFieldOrder::Unknown, VideoInfo::field_order))
            .multiview_mode_if_some(stated("multiview-mode").map(VideoInfo::multiview_mode))
            .multiview_flags_if_some(stated("multiview-flags").map(VideoInfo::multiview_flags))
            .build()
            .map_err(refused)?;
        let mut caps = info.to_caps().map_err(refused)?;
        for name in ["mastering-display-info", "content-light-level"] {
            if let Some(value) = fields.and_then(|fields| fields.value(name).ok()) {
                caps.make_mut().set_value(name, value.clone());
            }
        }
        Ok(Self {
            info,
            caps,
            sequence,
            input,
        })
    }

    /// The time that `frames` take, at 25 a second if the rate is not known.
    pub fn duration(&self, frames: u32) -> gst::ClockTime {
        let known = Some(self.info.fps()).filter(|rate| rate.numer() > 0);
        let rate = known.unwrap_or(UNPARSED_FRAME_RATE);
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

fn from_code_points(signal: Signal) -> VideoColorimetry {
    VideoColorimetry::new(
        if signal.full_range {
            VideoColorRange::Range0_255
        } else {
            VideoColorRange::Range16_235
        },
        VideoColorMatrix::from_iso(signal.matrix.into()),
        VideoTransferFunction::from_iso(signal.transfer.into()),
        VideoColorPrimaries::from_iso(signal.primaries.into()),
    )
}

/// Fills in what is unknown, or impossible for the format, with what is usual at that size.
fn completed(given: VideoColorimetry, usual: &VideoInfo) -> VideoColorimetry {
    fn known<T: PartialEq>(value: T, unknown: T, usual: T) -> T {
        if value == unknown { usual } else { value }
    }
    let fits = (given.matrix() == VideoColorMatrix::Rgb) == usual.is_rgb();
    let usual = usual.colorimetry();
    let matrix = if fits { given.matrix() } else { usual.matrix() };
    VideoColorimetry::new(
        known(given.range(), VideoColorRange::Unknown, usual.range()),
        known(matrix, VideoColorMatrix::Unknown, usual.matrix()),
        known(
            given.transfer(),
            VideoTransferFunction::Unknown,
            usual.transfer(),
        ),
        known(
            given.primaries(),
            VideoColorPrimaries::Unknown,
            usual.primaries(),
        ),
    )
}

/// Figure E-1 of H.264. GStreamer has no name for the two sites below the luma rows.
fn chroma_site(location: u32) -> Option<VideoChromaSite> {
    use VideoChromaSite as Site;
    [Site::MPEG2, Site::JPEG, Site::COSITED, Site::V_COSITED]
        .get(location as usize)
        .copied()
}

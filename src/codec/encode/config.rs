//! The stream that a backend must produce, worked out from the properties and the caps on both sides.

use gst_video::{VideoChromaSite, VideoColorMatrix, VideoColorRange, VideoColorimetry, VideoInfo};

use super::preset::{RateMode, ResolvedPreset};
use super::quantisers::{DEFAULT_QP, MAX_QP, Qp, constant_qp, qp_bound, within_bounds};
use super::settings::{QpSetting, RcMode, Settings, Tune};
use crate::codec::syntax::h264::levels::{Level, Requirements};
use crate::codec::syntax::h264::profile::Profile;
use crate::codec::syntax::{Signal, Vui};
use crate::error::{Result, error};

/// The frame rate assumed where the caps give none, until the timestamps have shown it.
const NOMINAL_RATE: (u32, u32) = (25, 1);

/// The frame rate that the level allows for where the caps give none. The SPS goes out with the first frame,
/// before timestamps can tell, and this is the most that screens and cameras usually send.
const FASTEST_USUAL_RATE: f64 = 60.0;

/// The part of a [`Config`] that changes without an IDR. `None` leaves the value to the backend.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Rate {
    /// Bits per second.
    pub average: Option<u32>,
    /// Bits per second.
    pub peak: Option<u32>,
    /// Bits.
    pub vbv_size: Option<u32>,
}

impl Rate {
    pub fn new(settings: &Settings) -> Self {
        let bits = |kbit: u32| (kbit > 0).then(|| kbit.saturating_mul(1024));
        Self {
            average: bits(settings.bitrate),
            peak: bits(settings.max_bitrate),
            vbv_size: bits(settings.vbv_buffer_size),
        }
    }
}

/// The streams that downstream's caps allow.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DownstreamCaps {
    /// Best first.
    pub profiles: Vec<Profile>,
    /// The levels that are allowed together with the first profile.
    pub levels: Vec<Level>,
    /// `stream-format=avc` rather than `byte-stream`.
    pub avc: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    pub width: u32,
    pub height: u32,
    /// Numerator and denominator; `None` where the rate is variable or unknown.
    pub frame_rate: Option<(u32, u32)>,
    /// The frame rate by the timestamps, where it differs. Only rate control uses it.
    pub measured_frame_rate: Option<(u32, u32)>,
    pub pixel_aspect: (u32, u32),
    pub interlaced: bool,
    /// 4:4:4 rather than 4:2:0.
    pub full_chroma: bool,
    /// The colorimetry of the coded pictures, which has a YUV matrix even for RGB input.
    pub colorimetry: VideoColorimetry,
    /// One of the four sitings that both H.264 and GStreamer can name.
    pub chroma_site: VideoChromaSite,
    /// The profiles that downstream takes and that can carry this stream, best first. Never empty.
    pub profiles: Vec<Profile>,
    pub avc: bool,
    pub preset: ResolvedPreset,
    pub level: Level,
    /// Whether the backend may not go higher: the level has been sent, or downstream sets a limit.
    pub level_is_fixed: bool,
    /// The values that the rate control mode uses have been lowered to the level's limits.
    pub rate: Rate,
    /// The quantisers of constant-QP mode, where the user gave them.
    pub qp_const: Qp<Option<u32>>,
    pub qp_min: Option<Qp>,
    pub qp_max: Option<Qp>,
    /// Frames from one IDR to the next: 1 is all intra, `None` is endless.
    pub gop: Option<u32>,
    /// With `intra-refresh`, `gop` is endless and this is the number of frames from one refresh to the next.
    pub refresh_period: Option<u32>,
    /// Zero where the profile, the GOP, `zerolatency` or `intra-refresh` rules them out.
    pub bframes: u32,
    /// The properties that were set but that other settings rule out, such as `bframes` in Baseline.
    pub overruled: Vec<&'static str>,
    /// The properties that have no field above. The bitrates and the VBV size are zero here: use
    /// `rate`.
    pub settings: Settings,
}

impl Config {
    /// In frames.
    pub fn lookahead(&self) -> u32 {
        match self.settings.zerolatency {
            true => 0,
            false => self.settings.rc_lookahead,
        }
    }

    /// Whether `temporal-aq` is on, and frames are held back for it to see.
    pub fn temporal_aq_sees_ahead(&self) -> bool {
        self.settings.temporal_aq && self.bframes + self.lookahead() > 0
    }

    /// The quantiser of P pictures in constant-QP mode.
    pub fn constant_p_qp(&self) -> u32 {
        self.qp_const.p.or(self.qp_const.i).unwrap_or(DEFAULT_QP)
    }

    /// The range of quantisers that keeps the bounds of every picture type, for a backend that has only
    /// one range.
    pub fn common_qp_bounds(&self) -> (Option<u32>, Option<u32>) {
        let used = |qp: Qp| [qp.i, qp.p, if self.bframes > 0 { qp.b } else { qp.p }];
        let highest = self.qp_max.and_then(|qp| used(qp).into_iter().min());
        let lowest = self.qp_min.and_then(|qp| used(qp).into_iter().max());
        (lowest.map(|qp| qp.min(highest.unwrap_or(MAX_QP))), highest)
    }

    pub fn new(wanted: &Settings, input: &VideoInfo, downstream: &DownstreamCaps) -> Result<Self> {
        let pixels = u64::from(input.width()) * u64::from(input.height());
        let lossless = ResolvedPreset::new(wanted, pixels).tune == Tune::Lossless;
        let (settings, mut overruled) = match lossless {
            true => for_lossless(wanted),
            false => (wanted.clone(), Vec::new()),
        };
        let preset = ResolvedPreset::new(&settings, pixels);
        let full_chroma = match input.format() {
            gst_video::VideoFormat::Y444 => downstream.profiles.contains(&Profile::High444),
            _ => downstream.profiles == [Profile::High444] && !lossless,
        };
        let profiles = usable_profiles(downstream, full_chroma || lossless)?;
        let gop = u32::try_from(settings.gop_size)
            .ok()
            .map(|frames| frames.max(1));
        let refresh_period = gop.filter(|&frames| settings.intra_refresh && frames > 1);
        overruled.extend(
            (settings.intra_refresh && refresh_period.is_none()).then_some("intra-refresh"),
        );
        let gop = gop.filter(|_| refresh_period.is_none());
        let reorders = profiles[0].allows_b_frames() && !settings.zerolatency;
        // A GOP holds its IDR, the B-frames and at least one P picture for them to refer to.
        let room = gop
            .filter(|_| reorders)
            .map_or(0, |frames| frames.saturating_sub(2));
        overruled.extend((settings.bframes > 0 && room == 0).then_some("bframes"));
        // H.264 crops 4:2:0 pictures in steps of two.
        let codable = |size: u32| size.next_multiple_of(if full_chroma { 1 } else { 2 });
        let (qp_min, qp_max) = (
            qp_bound(settings.qp_min, 0),
            qp_bound(settings.qp_max, MAX_QP),
        );
        let config = Self {
            width: codable(input.width()),
            height: codable(input.height()),
            frame_rate: positive(input.fps()),
            measured_frame_rate: None,
            pixel_aspect: positive(input.par()).unwrap_or((1, 1)),
            interlaced: input.is_interlaced(),
            full_chroma,
            colorimetry: coded_colorimetry(input),
            chroma_site: given_chroma_site(input).unwrap_or(VideoChromaSite::MPEG2),
            profiles,
            avc: downstream.avc,
            preset,
            level: Level::HIGHEST,
            level_is_fixed: false,
            rate: Rate::new(&settings),
            qp_const: within_bounds(constant_qp(settings.qp_const), qp_min, qp_max),
            qp_min,
            qp_max,
            gop,
            refresh_period,
            bframes: settings.bframes.min(room),
            overruled,
            settings: Settings {
                bitrate: 0,
                max_bitrate: 0,
                vbv_buffer_size: 0,
                ..settings
            },
        };
        Ok(config.at_level_among(&downstream.levels))
    }

    fn at_level_among(self, accepted: &[Level]) -> Self {
        let mut requirements = self.requirements();
        if self.preset.rate_mode == RateMode::Variable && self.rate.peak.is_none() {
            // The backend chooses the peak, which needs room above the average.
            requirements.bits_per_second = requirements
                .bits_per_second
                .saturating_add(requirements.bits_per_second / 2);
        }
        let fastest = Requirements {
            frames_per_second: FASTEST_USUAL_RATE,
            ..requirements
        };
        let level = Some(Level::choose(&fastest, accepted))
            .filter(|level| self.frame_rate.is_none() && accepted.contains(level))
            .unwrap_or_else(|| Level::choose(&requirements, accepted));
        Self {
            level_is_fixed: !accepted.contains(&Level::HIGHEST),
            ..self.at_level(level)
        }
    }

    /// The same stream fixed at this level, with its rates lowered to the level's limits.
    pub fn at_level(mut self, level: Level) -> Self {
        let lower = |value: &mut Option<u32>, limit: u32| *value = value.map(|it| it.min(limit));
        if self.preset.rate_mode != RateMode::ConstantQp {
            lower(&mut self.rate.average, level.max_bitrate());
            lower(&mut self.rate.vbv_size, level.max_buffer_bits());
        }
        if self.preset.rate_mode == RateMode::Variable {
            lower(&mut self.rate.peak, level.max_bitrate());
        }
        Self {
            level,
            level_is_fixed: true,
            ..self
        }
    }

    pub fn fits(&self, level: Level) -> bool {
        level.meets(&self.requirements())
    }

    /// What the level must allow: the size, the frame rate, and the rates that the rate control mode
    /// uses.
    fn requirements(&self) -> Requirements {
        let Rate {
            average,
            peak,
            vbv_size,
        } = self.rate;
        let (bits_per_second, cpb_bits) = match self.preset.rate_mode {
            RateMode::ConstantQp => (None, None),
            RateMode::Constant => (average, vbv_size),
            RateMode::Variable => (average.max(peak), vbv_size),
        };
        let (columns, rows) = self.macroblocks();
        Requirements {
            columns,
            rows,
            frames_per_second: per_second(self.nominal_frame_rate()),
            bits_per_second: bits_per_second.unwrap_or(0),
            cpb_bits: cpb_bits.unwrap_or(0),
        }
    }

    /// The width and height in macroblocks. A stream with fields has whole macroblocks in each field.
    pub fn macroblocks(&self) -> (u32, u32) {
        let fields = 1 + u32::from(self.allows_fields());
        (
            self.width.div_ceil(16),
            self.height.div_ceil(16).next_multiple_of(fields),
        )
    }

    /// The best profile that downstream takes.
    pub fn profile(&self) -> Profile {
        self.profiles[0]
    }

    pub fn lossless(&self) -> bool {
        self.preset.tune == Tune::Lossless
    }

    /// Whether to code fields where the backend can. Such a stream is cropped in steps of four rows.
    pub fn allows_fields(&self) -> bool {
        self.interlaced && self.profile().allows_fields() && self.height.is_multiple_of(4)
    }

    pub fn nominal_frame_rate(&self) -> (u32, u32) {
        self.frame_rate.unwrap_or(NOMINAL_RATE)
    }

    /// The frame rate by which a bitrate is divided among the pictures.
    pub fn actual_frame_rate(&self) -> (u32, u32) {
        self.measured_frame_rate
            .unwrap_or(self.nominal_frame_rate())
    }

    /// How many times longer a frame lasts than the nominal frame rate says.
    pub fn slowdown(&self) -> f64 {
        per_second(self.nominal_frame_rate()) / per_second(self.actual_frame_rate())
    }

    /// Whether the size of a picture depends on how long it lasts. The default bitrate is one for each
    /// pixel, and does not.
    pub fn has_bitrate(&self) -> bool {
        self.preset.rate_mode != RateMode::ConstantQp
            && self.rate.average.or(self.rate.peak).is_some()
    }

    pub fn has_quality_target(&self) -> bool {
        self.preset.rate_mode == RateMode::Variable && self.settings.const_quality > 0.0
    }

    pub fn with_measured_frame_rate(&self, measured_frame_rate: Option<(u32, u32)>) -> Self {
        Self {
            measured_frame_rate,
            ..self.clone()
        }
    }

    pub fn frame_duration(&self) -> gst::ClockTime {
        let (frames, seconds) = self.nominal_frame_rate();
        (gst::ClockTime::SECOND * u64::from(seconds) / u64::from(frames))
            .max(gst::ClockTime::NSECOND)
    }

    pub fn wants_low_latency(&self) -> bool {
        self.settings.zerolatency
            || matches!(self.preset.tune, Tune::LowLatency | Tune::UltraLowLatency)
    }

    /// Describes the backend's input frames in this format.
    pub fn coded_info(&self, format: gst_video::VideoFormat) -> Result<VideoInfo> {
        use gst_video::VideoInterlaceMode::{Interleaved, Progressive};
        let fraction = |(numerator, denominator): (u32, u32)| {
            gst::Fraction::new(numerator as i32, denominator as i32)
        };
        VideoInfo::builder(format, self.width, self.height)
            .fps(fraction(self.frame_rate.unwrap_or((0, 1))))
            .par(fraction(self.pixel_aspect))
            .interlace_mode(if self.interlaced {
                Interleaved
            } else {
                Progressive
            })
            .colorimetry(&self.colorimetry)
            .chroma_site(self.chroma_site)
            .build()
            .map_err(|_| {
                error!(
                    Unsupported,
                    "cannot encode frames of {}x{}", self.width, self.height
                )
            })
    }

    /// Bits per second for a backend with no default of its own: 0.1 bit per pixel unless set.
    pub fn average_bitrate(&self) -> u32 {
        self.rate.average.unwrap_or_else(|| {
            let pixels = f64::from(self.width) * f64::from(self.height);
            let automatic = (pixels * per_second(self.actual_frame_rate()) / 10.0) as u32;
            automatic.min(self.rate.peak.unwrap_or(u32::MAX)).max(1024)
        })
    }

    /// Whether `other` is this stream at another rate, which needs no IDR.
    pub fn same_but_for_rate(&self, other: &Self) -> bool {
        let Settings {
            cc_insert,
            emit_frame_stats,
            ..
        } = other.settings;
        let settings = Settings {
            cc_insert,
            emit_frame_stats,
            ..self.settings.clone()
        };
        *other
            == Self {
                rate: other.rate,
                level_is_fixed: other.level_is_fixed,
                settings,
                ..self.clone()
            }
    }

    /// The pixel aspect ratio, scaled down to the 16 bits that the VUI has for each part.
    pub fn sample_aspect(&self) -> (u16, u16) {
        let (mut sar_width, mut sar_height) = self.pixel_aspect;
        while sar_width.max(sar_height) > u32::from(u16::MAX) {
            (sar_width, sar_height) = (sar_width.div_ceil(2), sar_height.div_ceil(2));
        }
        (sar_width as u16, sar_height as u16)
    }

    /// What the SPS must say about showing the pictures, whichever backend writes it.
    pub fn vui(&self) -> Vui {
        let (sar_width, sar_height) = self.sample_aspect();
        // Figure E-1. Type 0 is implied where none is given.
        let location = match self.chroma_site {
            VideoChromaSite::JPEG => Some(1),
            VideoChromaSite::COSITED => Some(2),
            VideoChromaSite::V_COSITED => Some(3),
            _ => None,
        };
        Vui {
            pixel_aspect: Some((sar_width.into(), sar_height.into())),
            frame_rate: self.frame_rate,
            signal: Some(self.signal()),
            chroma_location: location.filter(|_| !self.full_chroma),
        }
    }

    /// The colorimetry as the VUI gives it.
    pub fn signal(&self) -> Signal {
        Signal {
            full_range: self.colorimetry.range() == VideoColorRange::Range0_255,
            primaries: self.colorimetry.primaries().to_iso() as u8,
            transfer: self.colorimetry.transfer().to_iso() as u8,
            matrix: self.colorimetry.matrix().to_iso() as u8,
        }
    }
}

/// The names whose flag is set, for [`super::backend::Capabilities::ignored`].
pub fn named_if_set(properties: &[(&'static str, bool)]) -> Vec<&'static str> {
    properties
        .iter()
        .filter_map(|&(name, set)| set.then_some(name))
        .collect()
}

/// The settings for lossless coding, which is QP 0 throughout, and the properties that this overrules.
fn for_lossless(wanted: &Settings) -> (Settings, Vec<&'static str>) {
    let is_set = |qp: QpSetting| qp.all.max(qp.i).max(qp.p).max(qp.b) > 0;
    let constant = matches!(wanted.rc_mode, RcMode::Default | RcMode::ConstQp);
    let overruled = named_if_set(&[
        ("rc-mode", !constant),
        ("qp-const", is_set(wanted.qp_const)),
        ("qp-min", is_set(wanted.qp_min)),
        ("spatial-aq", wanted.spatial_aq),
        ("temporal-aq", wanted.temporal_aq),
    ]);
    let settings = Settings {
        rc_mode: RcMode::ConstQp,
        qp_const: QpSetting {
            all: 0,
            ..QpSetting::UNSET
        },
        qp_min: QpSetting::UNSET,
        spatial_aq: false,
        temporal_aq: false,
        ..wanted.clone()
    };
    (settings, overruled)
}

pub fn per_second((frames, seconds): (u32, u32)) -> f64 {
    f64::from(frames) / f64::from(seconds)
}

/// The siting that leaves the input's chroma samples where they are, if it is subsampled at all. Where the
/// encoder halves the rows of 4:2:2, the new samples lie between them.
pub(super) fn given_chroma_site(input: &VideoInfo) -> Option<VideoChromaSite> {
    let format = input.format_info();
    let axes = match (format.w_sub()[1], format.h_sub()[1]) {
        (0, _) => return None,
        (_, 0) => VideoChromaSite::H_COSITED,
        _ => VideoChromaSite::COSITED,
    };
    let cosited = input.chroma_site() & axes;
    Some(if cosited.is_empty() {
        VideoChromaSite::JPEG
    } else {
        cosited
    })
}

fn positive(fraction: gst::Fraction) -> Option<(u32, u32)> {
    (fraction.numer() > 0 && fraction.denom() > 0)
        .then(|| (fraction.numer() as u32, fraction.denom() as u32))
}

/// Transform bypass, which lossless coding needs, exists only in High 4:4:4 Predictive.
fn usable_profiles(downstream: &DownstreamCaps, needs_444: bool) -> Result<Vec<Profile>> {
    let usable = |profile: &Profile| !needs_444 || *profile == Profile::High444;
    let profiles: Vec<_> = downstream.profiles.iter().copied().filter(usable).collect();
    if downstream.profiles.is_empty() {
        let names = Profile::ALL.map(Profile::name).join(", ");
        Err(error!(
            Unsupported,
            "downstream takes none of the H.264 profiles {names}"
        ))
    } else if profiles.is_empty() {
        Err(error!(
            Unsupported,
            "lossless coding needs profile high-4:4:4, which downstream does not take"
        ))
    } else {
        Ok(profiles)
    }
}

/// YUV is coded as it is. RGB becomes limited-range BT.709, whatever the size, as upstream tags it.
pub(super) fn coded_colorimetry(input: &VideoInfo) -> VideoColorimetry {
    let source = input.colorimetry();
    if input.is_yuv() {
        return source;
    }
    let transfer = match source.transfer() {
        gst_video::VideoTransferFunction::Srgb => gst_video::VideoTransferFunction::Bt709,
        other => other,
    };
    VideoColorimetry::new(
        VideoColorRange::Range16_235,
        VideoColorMatrix::Bt709,
        transfer,
        source.primaries(),
    )
}

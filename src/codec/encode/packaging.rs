//! Turns a backend's Annex B packets into the access units and caps that downstream asked for. This
//! adds delimiters, parameter sets and SEI messages, and converts to `avc` where needed.

use super::config::{Config, DownstreamCaps};
use crate::codec::syntax::h264::levels::Level;
use crate::codec::syntax::h264::nal_type::{AUD, IDR, PPS, SEI, SPS};
use crate::codec::syntax::h264::parameter_sets::ParameterSets;
use crate::codec::syntax::h264::profile::Profile;
use crate::codec::syntax::h264::sei::{picture_timing, recovery_frame_count};
use crate::codec::syntax::h264::{unit_type, write};
use crate::codec::syntax::nal::{join_byte_stream, join_sample, split_byte_stream};
use crate::error::{Result, error};

impl DownstreamCaps {
    /// Reads the caps that the source pad may have. Downstream's first stream format is taken.
    pub fn new(allowed: &gst::Caps) -> Self {
        let mut first = allowed.clone();
        if !first.is_empty() && !first.is_any() {
            first.fixate();
        }
        let format = first
            .structure(0)
            .and_then(|s| s.get::<&str>("stream-format").ok());
        let avc = format == Some("avc");
        let takes = |profile: &Profile| allowed.can_intersect(&stream_caps(avc, *profile));
        let profiles: Vec<_> = Profile::ALL.into_iter().filter(takes).collect();
        let best = profiles.first().map(|&profile| stream_caps(avc, profile));
        let levels = best.map_or_else(Vec::new, |caps| allowed_levels(allowed, &caps));
        Self {
            profiles,
            levels,
            avc,
        }
    }
}

/// The levels with which `caps` are among `allowed`, lowest first.
fn allowed_levels(allowed: &gst::Caps, caps: &gst::Caps) -> Vec<Level> {
    let is_allowed = |level: &Level| {
        let mut caps = caps.clone();
        caps.make_mut().set("level", level.to_string());
        allowed.can_intersect(&caps)
    };
    Level::all().filter(is_allowed).collect()
}

fn stream_caps(avc: bool, profile: Profile) -> gst::Caps {
    gst::Caps::builder("video/x-h264")
        .field("stream-format", if avc { "avc" } else { "byte-stream" })
        .field("alignment", "au")
        .field("profile", profile.name())
        .build()
}

pub struct AccessUnit {
    pub data: Vec<u8>,
    pub is_idr: bool,
    /// Set on the first access unit, and whenever the parameter sets change.
    pub description: Option<StreamDescription>,
}

pub struct StreamDescription {
    pub caps: gst::Caps,
    /// The coded size, colours and frame rate, which can differ from the input's.
    pub size: (u32, u32),
    pub colorimetry: gst_video::VideoColorimetry,
    pub chroma_site: gst_video::VideoChromaSite,
    pub frame_rate: Option<(u32, u32)>,
}

pub struct Packager {
    config: Config,
    allowed: gst::Caps,
    /// SEI NAL units for every IDR.
    static_sei: Vec<Vec<u8>>,
    /// The parameter sets as the backend last wrote them.
    received: Vec<Vec<u8>>,
    /// The parameter sets as they go downstream, with our level and constraint flags.
    sent: Option<ParameterSets>,
    /// Whether this continues the previous packager's stream, with the same picture format.
    continues: bool,
    /// The next IDR restarts the stream, as after a seek, and brings the parameter sets even in `avc`.
    /// `rtph264depay` forgets them at a flush, and the caps, being the same, are not sent again.
    restarts: bool,
}

impl Packager {
    pub fn new(
        config: &Config,
        allowed: gst::Caps,
        static_sei: Vec<Vec<u8>>,
        continues: bool,
    ) -> Self {
        Self {
            config: config.clone(),
            allowed,
            static_sei,
            received: Vec::new(),
            sent: None,
            continues,
            restarts: false,
        }
    }

    /// Takes over from the previous packager, so that a stream that continues keeps its level.
    pub fn after(self, previous: Option<Self>) -> Self {
        let restarts = previous.is_some();
        let sent = previous.filter(|_| self.continues).and_then(|it| it.sent);
        Self {
            sent,
            restarts,
            ..self
        }
    }

    /// `sei` holds further NAL units for this picture.
    pub fn package(
        &mut self,
        packet: &[u8],
        sei: &[Vec<u8>],
        top_field_first: Option<bool>,
    ) -> Result<AccessUnit> {
        let (sets, mut units): (Vec<_>, Vec<_>) = split_byte_stream(packet)
            .into_iter()
            .partition(|unit| matches!(unit_type(unit), SPS | PPS));
        let delimiter = units.iter().copied().find(|unit| unit_type(unit) == AUD);
        units.retain(|unit| unit_type(unit) != AUD);
        let first_slice = units
            .iter()
            .position(|unit| unit_type(unit) <= IDR)
            .ok_or_else(|| error!(Device, "the encoder returned a packet without a picture"))?;
        let is_idr = unit_type(units[first_slice]) == IDR;
        let changed = !sets.is_empty() && sets != self.received;
        let description = (changed || self.received.is_empty())
            .then(|| self.adopt(&sets))
            .transpose()?;

        let restarts = std::mem::take(&mut self.restarts);
        let Config { avc, settings, .. } = &self.config;
        let needs_timing = self.sent.as_ref().is_some_and(|it| it.needs_picture_timing);
        let timing = needs_timing.then(|| picture_timing(top_field_first));
        let mut parts = Vec::new();
        if settings.aud {
            parts.push(delimiter.unwrap_or(&write::AUD));
        }
        // A decoder may also start where an intra refresh does.
        let is_recovery_point =
            |unit: &&[u8]| unit_type(unit) == SEI && recovery_frame_count(unit).is_some();
        let is_entry = is_idr || units.iter().any(is_recovery_point);
        if (is_entry || changed) && (!avc || restarts || settings.repeat_sequence_header) {
            parts.extend(self.sent.iter().flat_map(ParameterSets::units));
        }
        // The backend's SEI stays in front: a buffering period must be the first message.
        parts.extend(&units[..first_slice]);
        parts.extend(timing.as_deref());
        parts.extend(
            self.static_sei
                .iter()
                .filter(|_| is_entry)
                .chain(sei)
                .map(Vec::as_slice),
        );
        parts.extend(&units[first_slice..]);
        let join = if *avc { join_sample } else { join_byte_stream };
        Ok(AccessUnit {
            data: join(&parts),
            is_idr,
            description,
        })
    }

    /// Takes new parameter sets, and describes the stream that they begin.
    fn adopt(&mut self, units: &[&[u8]]) -> Result<StreamDescription> {
        let mut sets = ParameterSets::new(units, &self.config.vui(), self.config.interlaced)?;
        let mut caps = stream_caps(self.config.avc, self.signal_profile(&mut sets));
        let least = self.least_level(&sets);
        // A stream also conforms to every higher level, so it takes the lowest that downstream allows.
        // If downstream allows only lower ones, the caps name no level, as upstream's never do.
        let allowed = allowed_levels(&self.allowed, &caps)
            .into_iter()
            .find(|&level| level >= least);
        if let Some(level) = allowed {
            caps.make_mut().set("level", level.to_string());
        }
        let sets = sets.with_level(allowed.unwrap_or(least));
        if self.config.avc {
            let record = sets.decoder_configuration(self.config.full_chroma);
            caps.make_mut()
                .set("codec_data", gst::Buffer::from_mut_slice(record));
        }
        self.received = units.iter().map(|unit| unit.to_vec()).collect();
        self.sent = Some(sets);
        Ok(StreamDescription {
            caps,
            size: (self.config.width, self.config.height),
            colorimetry: self.config.colorimetry,
            chroma_site: self.config.chroma_site,
            frame_rate: self.config.frame_rate,
        })
    }

    /// Completes the constraint flags of the SPS, and returns the profile to name in the caps.
    fn signal_profile(&self, sets: &mut ParameterSets) -> Profile {
        sets.add_constraint_flags(self.config.profile());
        let name = gst_pbutils::codec_utils_h264_get_profile(sets.profile_and_level()).ok();
        let exact = self
            .config
            .profiles
            .iter()
            .find(|profile| name.as_deref() == Some(profile.name()));
        // Otherwise the stream uses a subset of the profile that was asked for.
        exact.copied().unwrap_or(self.config.profile())
    }

    /// The lowest level that the SPS may state. At first the backend's own level counts, because it may
    /// know of a need that the config does not, such as more reference pictures. If a later SPS differs
    /// only in its level, the backend has merely followed a change of bitrate. The level already sent
    /// then stays, since the config keeps the rates within it.
    fn least_level(&self, sets: &ParameterSets) -> Level {
        let sent = self
            .sent
            .as_ref()
            .filter(|sent| sent.same_but_for_level(sets));
        sent.unwrap_or(sets).level().max(self.config.level)
    }
}

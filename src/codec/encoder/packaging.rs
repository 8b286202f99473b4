//! Turns a backend's Annex B packets into the access units and caps that downstream asked for.

use super::config::{Config, Peer};
use super::profile::Profile;
use crate::codec::bitstream::nal::{START_CODE, split_byte_stream};
use crate::error;
use crate::error::Result;

const IDR_SLICE: u8 = 5;
const SPS: u8 = 7;
const PPS: u8 = 8;
const DELIMITER: u8 = 9;
/// A delimiter that allows slices of every type.
const ANY_PICTURE: [u8; 2] = [DELIMITER, 0xf0];

/// Where an SPS NAL unit has `profile_idc`, the constraint flags and `level_idc`.
const PROFILE_IDC: usize = 1;
const CONSTRAINTS: usize = 2;
const LEVEL_IDC: usize = 3;
const LEVELS: [u8; 19] = [
    10, 11, 12, 13, 20, 21, 22, 30, 31, 32, 40, 41, 42, 50, 51, 52, 60, 61, 62,
];

impl Peer {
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
        let profiles = Profile::ALL.into_iter().filter(takes).collect();
        Self { profiles, avc }
    }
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
    pub description: Option<Description>,
}

pub struct Description {
    pub caps: gst::Caps,
    /// These two can differ from the input's.
    pub size: (u32, u32),
    pub colorimetry: gst_video::VideoColorimetry,
}

pub struct Packager {
    config: Config,
    allowed: gst::Caps,
    /// SEI NAL units for every IDR.
    static_sei: Vec<Vec<u8>>,
    /// The parameter sets as the backend last wrote them.
    received: Vec<Vec<u8>>,
    /// The same as they are sent.
    parameter_sets: Vec<Vec<u8>>,
}

impl Packager {
    pub fn new(config: &Config, allowed: gst::Caps, static_sei: Vec<Vec<u8>>) -> Self {
        Self {
            config: config.clone(),
            allowed,
            static_sei,
            received: Vec::new(),
            parameter_sets: Vec::new(),
        }
    }

    /// `sei` holds further NAL units for this picture.
    pub fn package(&mut self, packet: &[u8], sei: &[Vec<u8>]) -> Result<AccessUnit> {
        let (sets, mut units): (Vec<_>, Vec<_>) = split_byte_stream(packet)
            .into_iter()
            .partition(|unit| matches!(kind(unit), SPS | PPS));
        let delimiter = units.iter().copied().find(|unit| kind(unit) == DELIMITER);
        units.retain(|unit| kind(unit) != DELIMITER);
        let first_slice = units
            .iter()
            .position(|unit| kind(unit) <= IDR_SLICE)
            .ok_or_else(|| error!(Device, "the encoder returned a packet without a picture"))?;
        let is_idr = kind(units[first_slice]) == IDR_SLICE;
        let changed = !sets.is_empty() && sets != self.received;
        let description = (changed || self.received.is_empty())
            .then(|| self.adopt(&sets))
            .transpose()?;

        let Config { avc, settings, .. } = &self.config;
        let mut parts = Vec::new();
        if settings.aud {
            parts.push(delimiter.unwrap_or(&ANY_PICTURE));
        }
        if (is_idr || changed) && (!avc || settings.repeat_sequence_header) {
            parts.extend(self.parameter_sets.iter().map(Vec::as_slice));
        }
        // The backend's SEI stays in front: a buffering period must be the first message.
        parts.extend(&units[..first_slice]);
        parts.extend(
            self.static_sei
                .iter()
                .filter(|_| is_idr)
                .chain(sei)
                .map(Vec::as_slice),
        );
        parts.extend(&units[first_slice..]);
        Ok(AccessUnit {
            data: join(&parts, *avc),
            is_idr,
            description,
        })
    }

    /// Takes new parameter sets, and describes the stream that they begin.
    fn adopt(&mut self, sets: &[&[u8]]) -> Result<Description> {
        let of_kind = |wanted| sets.iter().filter(move |unit| kind(unit) == wanted);
        let mut sps = of_kind(SPS)
            .find(|unit| unit.len() > LEVEL_IDC)
            .ok_or_else(|| error!(Device, "the encoder returned no sequence parameter set"))?
            .to_vec();
        let mut caps = stream_caps(self.config.avc, self.signal_profile(&mut sps));
        if let Some(level) = self.signal_level(&mut sps, &caps) {
            caps.make_mut().set("level", level);
        }
        self.received = sets.iter().map(|unit| unit.to_vec()).collect();
        self.parameter_sets = std::iter::once(sps)
            .chain(of_kind(PPS).map(|pps| pps.to_vec()))
            .collect();
        if self.config.avc {
            let record = decoder_configuration(&self.parameter_sets, self.config.full_chroma);
            caps.make_mut()
                .set("codec_data", gst::Buffer::from_mut_slice(record));
        }
        Ok(Description {
            caps,
            size: (self.config.width, self.config.height),
            colorimetry: self.config.colorimetry,
        })
    }

    /// Adds the constraint flags that the stream meets and its encoder may have left out.
    fn signal_profile(&self, sps: &mut [u8]) -> Profile {
        sps[CONSTRAINTS] |= match (sps[PROFILE_IDC], self.config.profile()) {
            // No backend uses slice groups, arbitrary slice order or redundant pictures.
            (66, _) => 0x40,
            (100, Profile::ProgressiveHigh) => 0x08,
            (100, Profile::ConstrainedHigh) => 0x0c,
            _ => 0,
        };
        let name = gst_pbutils::codec_utils_h264_get_profile(&sps[PROFILE_IDC..]).ok();
        let exact = self
            .config
            .profiles
            .iter()
            .find(|profile| name.as_deref() == Some(profile.name()));
        // Otherwise the stream uses a subset of the profile that was asked for.
        exact.copied().unwrap_or(self.config.profile())
    }

    /// A stream also conforms to every higher level, so it takes the lowest that downstream allows.
    /// If downstream allows only lower ones, the caps name no level, as upstream's never do.
    fn signal_level(&self, sps: &mut [u8], caps: &gst::Caps) -> Option<glib::GString> {
        let own = sps[LEVEL_IDC];
        let mut candidates =
            std::iter::once(own).chain(LEVELS.into_iter().filter(|&idc| idc > own));
        let (idc, name) = candidates.find_map(|idc| {
            let header = [sps[PROFILE_IDC], sps[CONSTRAINTS], idc];
            let name = gst_pbutils::codec_utils_h264_get_level(&header).ok()?;
            let mut caps = caps.clone();
            caps.make_mut().set("level", &name);
            self.allowed.can_intersect(&caps).then_some((idc, name))
        })?;
        sps[LEVEL_IDC] = idc;
        Some(name)
    }
}

fn kind(unit: &[u8]) -> u8 {
    unit[0] & 0x1f
}

fn join(units: &[&[u8]], avc: bool) -> Vec<u8> {
    let mut data = Vec::with_capacity(units.iter().map(|unit| unit.len() + 4).sum());
    for unit in units {
        data.extend(if avc {
            (unit.len() as u32).to_be_bytes()
        } else {
            START_CODE
        });
        data.extend_from_slice(unit);
    }
    data
}

/// The AVCDecoderConfigurationRecord of ISO/IEC 14496-15, for one SPS followed by its PPSs.
fn decoder_configuration(sets: &[Vec<u8>], full_chroma: bool) -> Vec<u8> {
    let (sps, all_pps) = (&sets[0], &sets[1..]);
    let sized = |unit: &Vec<u8>| [&(unit.len() as u16).to_be_bytes()[..], unit].concat();
    let mut record = vec![
        1,
        sps[PROFILE_IDC],
        sps[CONSTRAINTS],
        sps[LEVEL_IDC],
        0xff,
        0xe1,
    ];
    record.extend(sized(sps));
    record.push(all_pps.len() as u8);
    record.extend(all_pps.iter().flat_map(sized));
    if sps[PROFILE_IDC] >= 100 {
        // Chroma format, eight bits of luma and chroma, and no SPS extension.
        record.extend([if full_chroma { 0xff } else { 0xfd }, 0xf8, 0xf8, 0]);
    }
    record
}

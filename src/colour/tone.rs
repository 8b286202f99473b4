//! Converts R'G'B' to other primaries and another transfer function, with tone mapping where the output
//! cannot show the input's highlights. `convert/cuda/tone.cuh` does the same in a kernel.

use glam::{Mat3, Vec3};
use gst_video::{VideoColorimetry, VideoContentLightLevel, VideoInfo, VideoMasteringDisplayInfo};

use super::primaries::Primaries;
use super::transfer::{Curve, HLG_GAMMA, HLG_PEAK, PQ_PEAK, SDR_WHITE};

/// The luminance of BT.2020's primaries.
const HLG_LUMINANCE: Vec3 = Vec3::new(0.2627, 0.6780, 0.0593);

/// The peak in cd/m² for which most PQ video is graded. Taking the curve's own 10,000 for video that states
/// none would spend the output's range on highlights that are not there, and dim everything else.
const USUAL_PQ_PEAK: f32 = 1000.0;

/// Whether the transfer function is PQ or HLG.
pub fn is_hdr(colorimetry: &VideoColorimetry) -> bool {
    Curve::of(colorimetry.transfer()).is_some_and(Curve::is_hdr)
}

/// Whether a picture looks right when it is taken for BT.709 or sRGB, once the matrix is undone.
pub fn is_ordinary(colorimetry: &VideoColorimetry) -> bool {
    Curve::of(colorimetry.transfer()).is_none_or(Curve::is_ordinary)
        && Primaries::of(colorimetry.primaries()).is_none_or(Primaries::is_ordinary)
}

/// One conversion of full-range R'G'B', by way of the light that a display gives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ToneMap {
    pub from: Curve,
    pub gamut: Mat3,
    pub roll_off: Option<RollOff>,
    pub to: Curve,
}

impl ToneMap {
    /// The conversion between two fixed raw caps, or `None` where the matrix alone is to change.
    pub fn between(input: &gst::CapsRef, output: &gst::CapsRef) -> Option<Self> {
        let colorimetry = |caps| VideoInfo::from_caps(caps).ok().map(|it| it.colorimetry());
        let (from, to) = (colorimetry(input)?, colorimetry(output)?);
        // What GStreamer guesses from a picture's size is no reason to change SDR colours.
        let names_it = |caps: &gst::CapsRef| caps.iter().all(|it| it.has_field("colorimetry"));
        if !(is_hdr(&from) || is_hdr(&to) || (names_it(input) && names_it(output))) {
            return None;
        }
        Self::new(&from, &to, stated_peak(input))
    }

    /// `peak` is the brightest light of a PQ input in cd/m², if that is known.
    ///
    /// Ordinary primaries count as equal, and so do ordinary curves. What is unknown counts as equal to the
    /// other side, except that HDR is never left as it is for an output that does not claim to be HDR.
    pub fn new(
        input: &VideoColorimetry,
        output: &VideoColorimetry,
        peak: Option<f32>,
    ) -> Option<Self> {
        let sides = [input, output];
        let (from, to) = match sides.map(|side| Curve::of(side.transfer())) {
            [Some(from), Some(to)] if from.is_ordinary() && to.is_ordinary() => (from, from),
            [Some(from), Some(to)] => (from, to),
            [Some(from), None] if from.is_hdr() => (from, Curve::BT1886),
            [Some(only), None] | [None, Some(only)] => (only, only),
            [None, None] => (Curve::BT1886, Curve::BT1886),
        };
        let primaries = match sides.map(|side| Primaries::of(side.primaries())) {
            [Some(from), Some(to)] => Some((from, to)),
            [Some(primaries), None] if from.is_hdr() && !to.is_hdr() => {
                Some((primaries, Primaries::BT709))
            }
            _ => None,
        };
        let gamut = primaries
            .filter(|(from, to)| from != to && !(from.is_ordinary() && to.is_ordinary()))
            .map(|(from, to)| from.to(to).as_mat3());
        let peak = match from {
            Curve::Pq => (peak.unwrap_or(USUAL_PQ_PEAK) / SDR_WHITE).min(PQ_PEAK),
            _ => from.peak(),
        };
        (from != to || gamut.is_some()).then(|| Self {
            from,
            gamut: gamut.unwrap_or(Mat3::IDENTITY),
            roll_off: (peak > to.peak()).then(|| RollOff::new(peak, to.peak())),
            to,
        })
    }
}

/// The content's brightest light in cd/m², or else that of the display on which it was graded.
fn stated_peak(caps: &gst::CapsRef) -> Option<f32> {
    let content =
        VideoContentLightLevel::from_caps(caps).map(|it| f32::from(it.max_content_light_level()));
    let display = VideoMasteringDisplayInfo::from_caps(caps)
        .map(|it| it.max_display_mastering_luminance() as f32 / 10_000.0);
    // Zero stands for unknown, and some phones write the display's peak in a unit 10,000 times too large.
    [content, display]
        .into_iter()
        .flatten()
        .find(|peak| *peak >= 100.0)
}

/// The EETF of ITU-R BT.2390. It keeps light up to a knee, and bends the rest to end at the output's peak.
/// The fields are PQ signals.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RollOff {
    pub knee: f32,
    pub input_peak: f32,
    pub output_peak: f32,
}

impl RollOff {
    fn new(input_peak: f32, output_peak: f32) -> Self {
        let [input_peak, output_peak] = [input_peak, output_peak].map(|it| Curve::Pq.to_signal(it));
        Self {
            knee: 1.5 * output_peak - 0.5 * input_peak,
            input_peak,
            output_peak,
        }
    }

    /// The factor for a pixel whose largest component is `light`. One factor for all three keeps the hue, as in
    /// the maxRGB method of ITU-R BT.2408, annex 5.
    fn gain(&self, light: f32) -> f32 {
        let along = (Curve::Pq.to_signal(light) - self.knee) / (self.input_peak - self.knee);
        if along <= 0.0 {
            return 1.0;
        }
        // With this knee, the standard's Hermite spline comes down to a single cube.
        let rest = (1.0 - along).max(0.0);
        Curve::Pq.to_light(self.output_peak - (self.output_peak - self.knee) * rest.powi(3)) / light
    }
}

/// A [`ToneMap`] for the CPU, where a dozen powers for each pixel would be too slow.
pub struct ToneTables {
    to_light: Table,
    /// The factors that HLG applies for a luminance: from scene to display, and back.
    to_display: Option<Table>,
    gamut: Mat3,
    gain: Option<Table>,
    to_scene: Option<Table>,
    to_signal: Table,
}

impl ToneTables {
    pub fn new(map: &ToneMap) -> Self {
        let to_display = |scene: f32| HLG_PEAK * scene.powf(HLG_GAMMA - 1.0);
        let to_scene = |light: f32| (light / HLG_PEAK).powf(1.0 / HLG_GAMMA - 1.0) / HLG_PEAK;
        Self {
            to_light: Table::new(|signal| map.from.to_light(signal)),
            to_display: (map.from == Curve::Hlg).then(|| Table::new(to_display)),
            gamut: map.gamut,
            gain: map.roll_off.map(|it| Table::new(|light| it.gain(light))),
            to_scene: (map.to == Curve::Hlg).then(|| Table::new(to_scene)),
            to_signal: Table::new(|light| map.to.to_signal(light)),
        }
    }

    pub fn apply(&self, signal: Vec3) -> Vec3 {
        let mut light = signal.map(|it| self.to_light.at(it));
        if let Some(factor) = &self.to_display {
            light *= factor.at(light.dot(HLG_LUMINANCE));
        }
        light = (self.gamut * light).max(Vec3::ZERO);
        if let Some(gain) = &self.gain {
            light *= gain.at(light.max_element());
        }
        if let Some(factor) = &self.to_scene {
            light *= factor.at(light.dot(HLG_LUMINANCE));
        }
        light.map(|it| self.to_signal.at(it))
    }
}

/// A function at 256 points in each octave. The upper bits of a float are the index.
struct Table(Vec<f32>);

impl Table {
    /// Black in every 16-bit signal, and brighter than any light.
    const LOWEST: f32 = 1e-14;
    const HIGHEST: f32 = 128.0;
    const FRACTION_BITS: u32 = 15;
    const FIRST: u32 = Self::LOWEST.to_bits() >> Self::FRACTION_BITS;

    fn new(function: impl Fn(f32) -> f32) -> Self {
        let points = Self::FIRST..=(Self::HIGHEST.to_bits() >> Self::FRACTION_BITS) + 1;
        Self(
            points
                .map(|n| function(f32::from_bits(n << Self::FRACTION_BITS)))
                .collect(),
        )
    }

    #[inline]
    fn at(&self, x: f32) -> f32 {
        const STEP: u32 = 1 << Table::FRACTION_BITS;
        let bits = x.clamp(Self::LOWEST, Self::HIGHEST).to_bits();
        let index = (bits / STEP - Self::FIRST) as usize;
        let (below, above) = (self.0[index], self.0[index + 1]);
        below + (above - below) * ((bits % STEP) as f32 / STEP as f32)
    }
}

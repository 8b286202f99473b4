//! Matrices between sets of primaries, for linear light.

use glam::{DMat3, DVec3};
use gst_video::VideoColorPrimaries;

const D65: [f64; 2] = [0.3127, 0.3290];
const ILLUMINANT_C: [f64; 2] = [0.310, 0.316];

/// The CIE 1931 x and y of red, green, blue and white, from ITU-T H.273 table 2.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Primaries([[f64; 2]; 4]);

impl Primaries {
    pub const BT709: Self = Self([[0.64, 0.33], [0.30, 0.60], [0.15, 0.06], D65]);
    const SMPTE_170M: Self = Self([[0.63, 0.34], [0.31, 0.595], [0.155, 0.07], D65]);
    const BT470_BG: Self = Self([[0.64, 0.33], [0.29, 0.60], [0.15, 0.06], D65]);
    const BT470_M: Self = Self([[0.67, 0.33], [0.21, 0.71], [0.14, 0.08], ILLUMINANT_C]);
    const EBU_3213: Self = Self([[0.63, 0.34], [0.295, 0.605], [0.155, 0.077], D65]);

    /// `None` if they are unknown, or are the axes of XYZ and so no colours.
    pub fn of(primaries: VideoColorPrimaries) -> Option<Self> {
        use VideoColorPrimaries::*;
        let p3 = |white| Self([[0.68, 0.32], [0.265, 0.69], [0.15, 0.06], white]);
        Some(match primaries {
            Bt709 => Self::BT709,
            Smpte170m | Smpte240m => Self::SMPTE_170M,
            Bt470bg => Self::BT470_BG,
            Bt470m => Self::BT470_M,
            Ebu3213 => Self::EBU_3213,
            Film => Self([[0.681, 0.319], [0.243, 0.692], [0.145, 0.049], ILLUMINANT_C]),
            Bt2020 => Self([[0.708, 0.292], [0.17, 0.797], [0.131, 0.046], D65]),
            Adobergb => Self([[0.64, 0.33], [0.21, 0.71], [0.15, 0.06], D65]),
            Smpterp431 => p3([0.314, 0.351]),
            Smpteeg432 => p3(D65),
            _ => return None,
        })
    }

    /// Whether they are those of SD or HD television, which all players treat as the same.
    pub fn is_ordinary(self) -> bool {
        [
            Self::BT709,
            Self::SMPTE_170M,
            Self::BT470_BG,
            Self::BT470_M,
            Self::EBU_3213,
        ]
        .contains(&self)
    }

    /// From RGB in these primaries to RGB in `other`. White stays white, by the Bradford transform.
    pub fn to(self, other: Self) -> DMat3 {
        let cones = DMat3::from_cols_array_2d(&[
            [0.8951, -0.7502, 0.0389],
            [0.2664, 1.7135, -0.0685],
            [-0.1614, 0.0367, 1.0296],
        ]);
        let [from, to] = [self, other].map(|primaries| cones * primaries.to_xyz());
        let adaptation = DMat3::from_diagonal((to * DVec3::ONE) / (from * DVec3::ONE));
        to.inverse() * adaptation * from
    }

    fn to_xyz(self) -> DMat3 {
        let [red, green, blue, white] = self.0.map(|[x, y]| DVec3::new(x, y, 1.0 - x - y) / y);
        let unscaled = DMat3::from_cols(red, green, blue);
        unscaled * DMat3::from_diagonal(unscaled.inverse() * white)
    }
}

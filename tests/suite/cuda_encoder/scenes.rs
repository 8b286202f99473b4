//! Made-up NV12 video that is hard on an encoder in different ways.

#[derive(Debug, Clone, Copy)]
pub enum Scene {
    Noise,
    /// Only 0 and 255: the largest coefficients.
    Speckle,
    /// One colour, which jumps between the extremes.
    Flat,
    /// Scrolling glyphs.
    Text,
    /// Those, with dark banners between them, so that the mean brightness changes.
    Page,
    /// A landscape that moves by this many quarter pixels a frame, behind a square that goes the other way.
    Pan(i32, i32),
    /// A cut to another scene at every third frame.
    Cuts,
    /// The landscape, standing still and rising out of black.
    Fade,
    /// Single dark and light pixels in turn, which take many bins and few bits.
    Chequers,
    /// Faint clouds.
    Haze,
    /// Still text for two seconds, then a cut to a slow pan.
    Awakening,
    /// A slow pan, which is much brighter for this many frames from the fifth on.
    Flash(i32),
    /// The landscape, sinking into black within five frames and staying there.
    FadeOut,
}

pub const ALL: [Scene; 6] = [
    Scene::Noise,
    Scene::Speckle,
    Scene::Flat,
    Scene::Text,
    Scene::Pan(-93, 50),
    Scene::Cuts,
];

fn hash(x: i32, y: i32, seed: i32) -> u8 {
    let mixed = (x as u32).wrapping_mul(0x9e37_79b1)
        ^ (y as u32).wrapping_mul(0x85eb_ca6b)
        ^ (seed as u32).wrapping_mul(0xc2b2_ae35);
    ((mixed ^ mixed >> 15).wrapping_mul(0x2c1b_3c6d) >> 24) as u8
}

/// Random values `1 << shift` apart, interpolated.
fn hills(x: i32, y: i32, shift: i32, seed: i32) -> i32 {
    let mix = |a: i32, b: i32, at: i32| a + (((b - a) * (at & ((1 << shift) - 1))) >> shift);
    let corner = |right, down| i32::from(hash((x >> shift) + right, (y >> shift) + down, seed));
    mix(
        mix(corner(0, 0), corner(1, 0), x),
        mix(corner(0, 1), corner(1, 1), x),
        y,
    )
}

impl Scene {
    /// `component` is 0 for luma. Positions are in luma pixels.
    fn sample(self, x: i32, y: i32, component: i32, time: i32) -> u8 {
        match self {
            Self::Noise => hash(x, y, 3 * time + component),
            Self::Speckle => (hash(x, y, 3 * time + component) >> 7) * 255,
            Self::Flat => [0, 255, 255, 128, 16][((time + component) % 5) as usize],
            Self::Text if component > 0 => 128,
            Self::Text => {
                let y = y + 3 * time;
                let glyph = i32::from(hash(x / 7, y / 11, 0) % 20);
                if x % 7 < 5 && y % 11 < 8 && hash(x % 7, y % 11, glyph) > 140 {
                    0
                } else {
                    255
                }
            }
            Self::Page if component > 0 => 128,
            Self::Page => match (y + 8 * time) % 200 {
                row @ ..110 => 160 + Self::Text.sample(x, row, 0, 0) / 4,
                _ => 40,
            },
            Self::Pan(across, down) => {
                let on_square = (x + time).rem_euclid(128) < 21 && (y - time).rem_euclid(128) < 21;
                let (across, down) = if on_square { (4, -4) } else { (across, down) };
                let (x, y) = (4 * x + across * time, 4 * y + down * time);
                ((4 * hills(x, y, 8, component)
                    + 3 * hills(x, y, 6, component)
                    + hills(x, y, 4, component))
                    / 8) as u8
            }
            Self::Fade => {
                let black = if component > 0 { 128 } else { 16 };
                let detail = hills(x, y, 3, component) - black;
                (black + detail * (4 + time).min(24) / 24) as u8
            }
            Self::Awakening if time < 61 => Self::Text.sample(x, y, component, 0),
            Self::Awakening => Self::Pan(5, -3).sample(x, y, component, time),
            Self::Flash(length) => {
                let is_lit = component == 0 && (4..4 + length).contains(&time);
                Self::Pan(5, -3)
                    .sample(x, y, component, time)
                    .saturating_add(64 * u8::from(is_lit))
            }
            Self::FadeOut => Self::Fade.sample(
                x,
                y,
                component,
                20 - 5 * time.min(4) - 4 * i32::from(time > 4),
            ),
            Self::Haze => (120 + hills(x, y, 3, component) / 20) as u8,
            Self::Chequers => [88, 168][((x + y) % 2) as usize],
            Self::Cuts => [Self::Pan(5, -3), Self::Text, Self::Flat, Self::Noise]
                [(time / 3 % 4) as usize]
                .sample(x, y, component, time),
        }
    }

    /// Without padding.
    pub fn frame(self, (width, height): (u32, u32), time: usize) -> Vec<u8> {
        let (width, height, time) = (width as i32, height as i32, time as i32);
        let luma = (0..width * height).map(|at| self.sample(at % width, at / width, 0, time));
        let chroma = (0..width * height / 2)
            .map(|at| self.sample((at % width) & !1, at / width * 2, 1 + at % 2, time));
        luma.chain(chroma).collect()
    }
}

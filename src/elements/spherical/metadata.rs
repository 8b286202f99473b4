//! The boxes of Google's Spherical Video RFCs, for a monoscopic equirectangular picture.

use super::boxes::{write, write_full};

const SOFTWARE: &str = env!("CARGO_PKG_NAME");
const VERSION_1_UUID: u128 = 0xffcc8263_f855_4a93_8814_587a02521fdd;

/// The degrees of the sphere that lie beyond each edge of the picture.
#[derive(Debug, Clone, Copy, Default)]
pub struct Crop {
    pub top: f64,
    pub bottom: f64,
    pub left: f64,
    pub right: f64,
}

impl Crop {
    pub fn leaves_a_picture(&self) -> bool {
        self.top + self.bottom < 180.0 && self.left + self.right < 360.0
    }

    /// Top, bottom, left and right, as shares of the whole panorama.
    fn shares(&self) -> [f64; 4] {
        let (high, wide) = (180.0, 360.0);
        [
            self.top / high,
            self.bottom / high,
            self.left / wide,
            self.right / wide,
        ]
    }
}

/// The `uuid` box of a track whose frames are `width` by `height`.
pub fn version_1(crop: &Crop, width: u64, height: u64) -> Vec<u8> {
    let [top, bottom, left, right] = crop.shares();
    let whole_width = width as f64 / (1.0 - left - right);
    let whole_height = height as f64 / (1.0 - top - bottom);
    let pixels = |count: f64| count.round().to_string();
    let fields = [
        ("Spherical", "true".into()),
        ("Stitched", "true".into()),
        ("StitchingSoftware", SOFTWARE.into()),
        ("ProjectionType", "equirectangular".into()),
        ("FullPanoWidthPixels", pixels(whole_width)),
        ("FullPanoHeightPixels", pixels(whole_height)),
        ("CroppedAreaImageWidthPixels", width.to_string()),
        ("CroppedAreaImageHeightPixels", height.to_string()),
        ("CroppedAreaLeftPixels", pixels(left * whole_width)),
        ("CroppedAreaTopPixels", pixels(top * whole_height)),
    ]
    .map(|(name, value)| format!("<GSpherical:{name}>{value}</GSpherical:{name}>"));
    let xml = format!(
        "<?xml version=\"1.0\"?><rdf:SphericalVideo \
         xmlns:rdf=\"http://www.w3.org/1999/02/22-rdf-syntax-ns#\" \
         xmlns:GSpherical=\"http://ns.google.com/videos/1.0/spherical/\">{}</rdf:SphericalVideo>",
        fields.concat()
    );
    write(b"uuid", &[&VERSION_1_UUID.to_be_bytes(), xml.as_bytes()])
}

/// The `st3d` and `sv3d` boxes of a sample entry.
pub fn version_2(crop: &Crop) -> Vec<u8> {
    const MONOSCOPIC: [u8; 1] = [0];
    const NO_YAW_PITCH_OR_ROLL: [u8; 12] = [0; 12];
    let fixed_point = |share: f64| ((share * 2f64.powi(32)) as u32).to_be_bytes();
    let pose = write_full(b"prhd", &NO_YAW_PITCH_OR_ROLL);
    let bounds = write_full(b"equi", crop.shares().map(fixed_point).as_flattened());
    let source = write_full(b"svhd", format!("{SOFTWARE}\0").as_bytes());
    let projection = write(b"proj", &[&pose, &bounds]);
    [
        write_full(b"st3d", &MONOSCOPIC),
        write(b"sv3d", &[&source, &projection]),
    ]
    .concat()
}

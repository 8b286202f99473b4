//! How both renderers let cameras show through each other's transparent pixels.
//!
//! Alpha only changes the weights. A frame with any transparent pixel is drawn from the plan's full mesh,
//! with weights that are made for that frame. Each camera keeps its usual weight times its alpha. What it gives
//! up goes to the other cameras that see the pixel, as far as they are opaque, and the rest is black.
//!
//! A layer's alpha at a pixel is the least of the samples that its colour is mixed from. A mean would let the
//! colour that lies under transparent pixels draw a line round them.

/// A sample that has less than this share in a bilinear tap does not count for its alpha.
pub const LEAST_SHARE: f32 = 1.0 / 64.0;

/// A texel of the overlap map with less alpha than this is not compared with other cameras.
pub const OPAQUE: f32 = 0.98;

/// One layer at one pixel. All values run from 0 to 255.
#[derive(Clone, Copy)]
pub struct LayerPixel {
    /// The weight in the plan's usual mesh.
    pub usual: u8,
    /// The weight in the full mesh.
    pub fill: u8,
    pub alpha: u8,
}

impl LayerPixel {
    fn given_up(&self) -> u32 {
        u32::from(self.usual) * u32::from(u8::MAX - self.alpha)
    }
}

/// The weight of each of a pixel's layers. This is the reference for `stitch_weigh` in `stitch_alpha.cu`.
pub fn weights(layers: &[LayerPixel]) -> impl Iterator<Item = u8> {
    let given_up: u32 = layers.iter().map(LayerPixel::given_up).sum();
    let alpha = |layer: &LayerPixel| f32::from(layer.alpha) / 255.0;
    let kept = move |layer: &LayerPixel| f32::from(layer.usual) * alpha(layer);
    // No camera fills in for itself.
    let claim = move |layer: &LayerPixel| {
        f32::from(layer.fill) * alpha(layer) * (given_up - layer.given_up()) as f32
    };
    let seeing = layers.iter().filter(|layer| layer.fill > 0);
    let uncovered: f32 = seeing.map(|layer| 1.0 - alpha(layer)).product();
    let spare = 255.0 * (1.0 - uncovered) - layers.iter().map(kept).sum::<f32>();
    let per_claim = spare.max(0.0) / layers.iter().map(claim).sum::<f32>().max(1e-6);
    // Rounding the running sum, not each weight, is what makes them add up.
    let (mut sum, mut given) = (0.5, 0);
    layers.iter().map(move |layer| {
        sum += kept(layer) + claim(layer) * per_claim;
        sum as u8 - std::mem::replace(&mut given, sum as u8)
    })
}

//! Masks painted as a PNG, as PTGui stores them: red excludes an area, and green forces it to be included.

use std::io::Cursor;
use std::sync::Arc;

use base64::Engine;
use glam::{DVec2, UVec2};

use super::frame_size;
use crate::error::{Result, error};
use crate::stitch::rig::{Bitmap, Camera, Shape};

#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
enum MaskColour {
    Clear,
    Red,
    Green,
}

/// A mask, downsampled to the resolution of a [`Bitmap`]. It is stretched over a frame of any size.
pub(super) struct MaskImage {
    size: UVec2,
    paint: Vec<MaskColour>,
}

impl MaskImage {
    pub fn from_base64(text: &str) -> Result<Self> {
        let text: String = text.split_whitespace().collect();
        let bytes = base64::engine::general_purpose::STANDARD.decode(text);
        Self::from_png(
            &bytes.map_err(|cause| error!(Settings, "the mask is not valid base64: {cause}"))?,
        )
    }

    pub fn from_png(bytes: &[u8]) -> Result<Self> {
        let damaged = |cause| error!(Settings, "the mask is not a valid PNG: {cause}");
        let mut decoder = png::Decoder::new(Cursor::new(bytes));
        decoder.set_transformations(png::Transformations::ALPHA | png::Transformations::STRIP_16);
        let mut reader = decoder.read_info().map_err(damaged)?;
        let full = frame_size(reader.info().width.into(), reader.info().height.into())?;
        if reader.info().interlaced || reader.output_color_type().0 != png::ColorType::Rgba {
            return Err(error!(
                Settings,
                "the mask must be a colour PNG without interlacing"
            ));
        }
        let size = Bitmap::cells_for(full);
        let middle =
            |cell: u32, cells: u32, side: u32| ((2 * cell + 1) * side / (2 * cells)) as usize;
        let (mut paint, mut kept_rows) = (Vec::new(), 0);
        for y in 0..full.y as usize {
            let row = reader.next_row().map_err(damaged)?;
            let row = row.ok_or_else(|| error!(Settings, "the mask's PNG ends early"))?;
            if kept_rows < size.y && y == middle(kept_rows, size.y, full.y) {
                let pixels = row.data().as_chunks::<4>().0;
                paint.extend(
                    (0..size.x).map(|x| match pixels[middle(x, size.x, full.x)] {
                        [128..=255, ..128, _, 1..=255] => MaskColour::Red,
                        [..128, 128..=255, _, 1..=255] => MaskColour::Green,
                        _ => MaskColour::Clear,
                    }),
                );
                kept_rows += 1;
            }
        }
        Ok(Self { size, paint })
    }

    /// Draws a camera's crop, exclude masks and include masks into one image.
    pub fn of(camera: &Camera) -> Self {
        let size = Bitmap::cells_for(camera.size);
        let cell = camera.size.as_dvec2() / size.as_dvec2();
        let paint = (0..size.element_product()).map(|index| {
            let pixel = (UVec2::new(index % size.x, index / size.x).as_dvec2() + 0.5) * cell - 0.5;
            match (
                camera.edge_distance(pixel) > 0.0,
                camera.include_distance(pixel) > 0.0,
            ) {
                (false, _) => MaskColour::Red,
                (true, true) => MaskColour::Green,
                (true, false) => MaskColour::Clear,
            }
        });
        Self {
            size,
            paint: paint.collect(),
        }
    }

    /// `None` if nothing is painted.
    pub fn to_png(&self) -> Result<Option<Vec<u8>>, png::EncodingError> {
        if self.paint.iter().all(|&paint| paint == MaskColour::Clear) {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        let mut encoder = png::Encoder::new(&mut bytes, self.size.x, self.size.y);
        encoder.set_color(png::ColorType::Indexed);
        encoder.set_palette(&[0, 0, 0, 255, 0, 0, 0, 255, 0][..]);
        let indices: Vec<u8> = self.paint.iter().map(|&paint| paint as u8).collect();
        let mut writer = encoder.write_header()?;
        writer.write_image_data(&indices)?;
        writer.finish()?;
        Ok(Some(bytes))
    }

    pub fn apply(&self, camera: &mut Camera) {
        let frame = camera.calibrated_size;
        let scale = self.size.as_dvec2() / frame.as_dvec2();
        let shape = |colour: MaskColour| {
            let painted = |pixel: DVec2| {
                let at = ((pixel + 0.5) * scale).as_uvec2().min(self.size - 1);
                self.paint[(at.y * self.size.x + at.x) as usize] == colour
            };
            let bitmap = self
                .paint
                .contains(&colour)
                .then(|| Bitmap::sample(frame, painted))?;
            Some(Shape::Bitmap(Arc::new(bitmap)))
        };
        camera.area.masks.extend(shape(MaskColour::Red));
        camera.area.include_masks.extend(shape(MaskColour::Green));
    }
}

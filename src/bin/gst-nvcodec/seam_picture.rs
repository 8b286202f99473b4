//! The picture that `gst-nvcodec rig check` draws.

use std::collections::HashSet;
use std::fs::File;
use std::io::BufReader;

use glam::UVec2;
use gstnvcodec::command::stitch::plan::Depth;
use gstnvcodec::command::stitch::rig::{MAX_CAMERAS, Rig, View};
use rayon::prelude::*;

const PICTURE_SIZE: UVec2 = UVec2::new(1440, 720);
const SOFTWARE: &str = "gst-nvcodec rig check";
const GAP: [u8; 3] = [0; 3];
const SEAM: [u8; 3] = [255; 3];

/// A PNG of the whole sphere: a colour for each camera, paler in overlaps, with white seams and black gaps.
pub fn draw(rig: &Rig) -> Vec<u8> {
    let (view, width) = (View::sphere(PICTURE_SIZE), PICTURE_SIZE.x as usize);
    let depths: Vec<Depth> = rig.cameras.iter().map(Depth::of).collect();
    let owner_and_count = |index: usize| {
        let ray = view.ray((index % width) as f64, (index / width) as f64)?;
        let depth = |camera: usize| Some((camera, depths[camera].at(rig.locate(camera, ray)?)));
        let seeing: Vec<_> = (0..depths.len())
            .filter_map(depth)
            .filter(|&(_, depth)| depth > 0.0)
            .collect();
        Some((
            seeing.iter().max_by(|a, b| a.1.total_cmp(&b.1))?.0,
            seeing.len(),
        ))
    };
    let owners: Vec<_> = (0..PICTURE_SIZE.element_product() as usize)
        .into_par_iter()
        .map(owner_and_count)
        .collect();
    let colour = |index: usize| {
        let Some((owner, count)) = owners[index] else {
            return GAP;
        };
        let right = index - index % width + (index + 1) % width;
        let differs =
            |other| matches!(owners.get(other), Some(&Some((other, _))) if other != owner);
        if differs(right) || differs(index + width) {
            return SEAM;
        }
        camera_colour(owner, count > 1)
    };
    let pixels: Vec<u8> = (0..owners.len()).flat_map(colour).collect();
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, PICTURE_SIZE.x, PICTURE_SIZE.y);
    encoder.set_color(png::ColorType::Rgb);
    (encoder
        .add_text_chunk("Software".into(), SOFTWARE.into())
        .and_then(|()| encoder.write_header())
        .and_then(|mut writer| writer.write_image_data(&pixels)))
    .expect("pixels of the stated size go into memory");
    bytes
}

fn camera_colour(camera: usize, in_overlap: bool) -> [u8; 3] {
    // Steps of the golden angle keep the hues of any number of cameras apart.
    let (hue, base) = (
        camera as f64 * 137.5,
        if in_overlap { 165.0 } else { 110.0 },
    );
    [0.0, 120.0, 240.0].map(|phase| (base + 70.0 * (hue - phase).to_radians().cos()) as u8)
}

/// Whether [`draw`] made this file, so that it may be overwritten. Version 0.1.0 wrote no `Software` chunk,
/// so its pictures are recognised by their colours.
pub fn is_ours(file: &File) -> bool {
    let Ok(mut picture) = png::Decoder::new(BufReader::new(file)).read_info() else {
        return false;
    };
    let info = picture.info();
    let format = (info.size(), info.color_type, info.bit_depth);
    if format
        != (
            PICTURE_SIZE.into(),
            png::ColorType::Rgb,
            png::BitDepth::Eight,
        )
    {
        return false;
    }
    if (info.uncompressed_latin1_text.iter()).any(|chunk| chunk.text == SOFTWARE) {
        return true;
    }
    let mut pixels = vec![0; 3 * PICTURE_SIZE.element_product() as usize];
    let colours: HashSet<_> = (0..MAX_CAMERAS)
        .flat_map(|camera| [false, true].map(|in_overlap| camera_colour(camera, in_overlap)))
        .collect();
    picture.next_frame(&mut pixels).is_ok() && {
        let pixels = pixels.as_chunks().0.iter();
        let mut seen = pixels
            .filter(|pixel| ![GAP, SEAM].contains(pixel))
            .peekable();
        seen.peek().is_some() && seen.all(|pixel| colours.contains(pixel))
    }
}

//! The look-up table file, whose layout is in `docs/calibration.md`.

use std::path::Path;
use std::sync::Arc;

use glam::{UVec2, Vec2};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::canvas::Canvas;
use super::mask::MaskImage;
use super::rig_file::check_input;
use super::{Calibration, check_image_count, file, frame_size};
use crate::error::{Result, error};
use crate::stitch::rig::{Camera, Optics, Rig, Table};

/// How every map starts.
pub const MAGIC: &[u8] = b"GSTNVMAP";
const VERSION: u32 = 1;
const MAX_FILE_BYTES: u64 = 512 << 20;
/// Half a degree apart, which keeps interpolation within a few hundredths of a pixel.
const EXPORTED_NODES: UVec2 = UVec2::new(721, 361);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    #[serde(default)]
    output: Canvas,
    cameras: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    #[serde(default)]
    name: String,
    input: usize,
    size: [u32; 2],
    nodes: [u32; 2],
    #[serde(default)]
    mask_bytes: u32,
}

pub fn load(path: &Path) -> Result<Calibration> {
    parse(&file::read(path, MAX_FILE_BYTES)?, path)
}

pub fn parse(bytes: &[u8], path: &Path) -> Result<Calibration> {
    Ok(read(bytes)
        .map_err(|error| error.context(path.display()))?
        .located_at(path))
}

fn read(bytes: &[u8]) -> Result<Calibration> {
    let foreign = || {
        error!(
            Settings,
            "not a look-up table of this plugin; make one with `gst-nvcodec rig export-map`"
        )
    };
    let mut rest = Reader(bytes.strip_prefix(MAGIC).ok_or_else(foreign)?);
    let version = rest.word()?;
    if version != VERSION {
        return Err(error!(
            Settings,
            "this is a version {version} map, and only version {VERSION} is supported"
        ));
    }
    let length = rest.word()?;
    let header: Header = serde_json::from_slice(rest.take(length.into())?)
        .map_err(|cause| error!(Settings, "the map's header is not valid: {cause}"))?;
    check_image_count(header.cameras.len())?;
    let cameras = header
        .cameras
        .into_iter()
        .enumerate()
        .map(|(index, entry)| {
            rest.camera(entry)
                .map(Some)
                .map_err(|error| error.context(format_args!("camera {index}")))
        });
    let mut calibration = Calibration::new("look-up table");
    calibration.set_images(cameras.collect::<Result<_>>()?)?;
    if !rest.0.is_empty() {
        return Err(error!(
            Settings,
            "{} bytes follow the last table; check the header's sizes",
            rest.0.len()
        ));
    }
    calibration.rig.canvas = header.output.view()?;
    Ok(calibration)
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: u64) -> Result<&'a [u8]> {
        let taken = usize::try_from(count)
            .ok()
            .and_then(|count| self.0.split_off(..count));
        taken.ok_or_else(|| error!(Settings, "the file ends early; copy or export it again"))
    }

    fn word(&mut self) -> Result<u32> {
        Ok(u32::from_le_bytes(self.take(4)?.as_chunks().0[0]))
    }

    fn camera(&mut self, entry: Entry) -> Result<Camera> {
        let size = frame_size(entry.size[0].into(), entry.size[1].into())?;
        let nodes = UVec2::from(entry.nodes);
        let words = self
            .take(nodes.as_u64vec2().element_product().saturating_mul(8))?
            .as_chunks::<4>()
            .0;
        let positions = words
            .as_chunks()
            .0
            .iter()
            .map(|pair| Vec2::from(pair.map(f32::from_le_bytes)));
        let table = Table::new(nodes, positions.collect());
        let table = table.ok_or_else(|| error!(Settings, "a table needs at least 2 x 2 nodes"))?;
        let mut camera = Camera::new(
            check_input(entry.input)?,
            size,
            Optics::Table(Arc::new(table)),
        );
        camera.name = entry.name;
        if entry.mask_bytes > 0 {
            MaskImage::from_png(self.take(entry.mask_bytes.into())?)?.apply(&mut camera);
        }
        Ok(camera)
    }
}

/// The contents of a map file with the geometry and masks of `rig`.
pub fn export(rig: &Rig) -> Result<Vec<u8>> {
    let failed = |cause: &dyn std::fmt::Display| error!(Device, "cannot encode the map: {cause}");
    let (mut cameras, mut body) = (Vec::new(), Vec::new());
    for camera in &rig.cameras {
        body.extend(
            tabulate(camera)
                .iter()
                .flat_map(Vec2::to_array)
                .flat_map(f32::to_le_bytes),
        );
        let mask = MaskImage::of(camera)
            .to_png()
            .map_err(|cause| failed(&cause))?
            .unwrap_or_default();
        cameras.push(Entry {
            name: camera.name.clone(),
            input: camera.pad,
            size: camera.size.into(),
            nodes: EXPORTED_NODES.into(),
            mask_bytes: mask.len() as u32,
        });
        body.extend(mask);
    }
    let header = Header {
        output: Canvas::of(&rig.canvas),
        cameras,
    };
    let header = serde_json::to_vec(&header).map_err(|cause| failed(&cause))?;
    Ok([
        MAGIC,
        &VERSION.to_le_bytes(),
        &(header.len() as u32).to_le_bytes(),
        &header,
        &body,
    ]
    .concat())
}

/// Whether a file with these first bytes came from [`export`], and so may be overwritten. Other programs may
/// write maps too.
pub fn is_exported(start: &[u8]) -> bool {
    let UVec2 { x, y } = EXPORTED_NODES;
    let mark = format!("\"nodes\":[{x},{y}],\"mask_bytes\":");
    let header = start.strip_prefix(MAGIC).and_then(|rest| rest.get(8..));
    header.is_some_and(|header| {
        header.starts_with(b"{\"output\":{")
            && memchr::memmem::find(header, mark.as_bytes()).is_some()
    })
}

fn tabulate(camera: &Camera) -> Vec<Vec2> {
    let columns = EXPORTED_NODES.x;
    let exact: Vec<Vec2> = (0..EXPORTED_NODES.element_product())
        .into_par_iter()
        .map(|index| {
            camera.project(Table::ray(
                EXPORTED_NODES,
                UVec2::new(index % columns, index / columns),
            ))
        })
        .map(|pixel| pixel.map_or(Vec2::NAN, |pixel| pixel.as_vec2()))
        .collect();
    // Positions jump behind a fisheye and at the seam of a panoramic lens. Interpolating across the jump
    // would sweep through the whole picture.
    let jump = camera.size.min_element() as f32 / 4.0;
    let smooth = |(index, &position): (usize, &Vec2)| {
        let neighbours = [1, columns as usize]
            .into_iter()
            .filter_map(|step| exact.get(index + step));
        let at_row_end = (index + 1) % columns as usize == 0;
        let jumps = neighbours
            .skip(usize::from(at_row_end))
            .any(|other| other.distance(position) > jump);
        if jumps { Vec2::NAN } else { position }
    };
    exact.iter().enumerate().map(smooth).collect()
}

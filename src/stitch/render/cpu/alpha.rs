//! The mesh for a frame with transparent pixels. `stitch/render/alpha.rs` explains the method.

use glam::Vec2;
use gst_video::prelude::*;
use rayon::prelude::*;

use super::Frame;
use super::camera::CameraSource;
use super::sample::{Channel, Sites};
use super::shifts_of;
use super::sphere_sites::SphereSites;
use super::strip::{ROWS, read_field};
use crate::stitch::plan::{Field, Layer, Mesh, NONE, PerPixel, TILE};
use crate::stitch::render::alpha::{self, LayerPixel};

const FULL: PerPixel<u8> = [[u8::MAX; TILE]; TILE];
const EMPTY: PerPixel<u8> = [[0; TILE]; TILE];

/// Whether any pixel is less than opaque. The input formats that have alpha keep it in the last of four bytes.
pub fn has_transparency(frame: &Frame) -> bool {
    let Some(bytes) = frame
        .plane_data(0)
        .ok()
        .filter(|_| frame.info().has_alpha())
    else {
        return false;
    };
    let rows = bytes.par_chunks((frame.plane_stride()[0] as usize).max(1));
    (rows.take(frame.height() as usize).with_min_len(64)).any(|row| {
        let pixels = row.as_chunks().0.iter().take(frame.width() as usize);
        pixels.fold(u32::MAX, |all, pixel| all & u32::from_le_bytes(*pixel)) >> 24 != 0xff
    })
}

/// A plan's full mesh, with the weights for these frames.
pub fn weighted_mesh(
    usual: &Mesh,
    full: &Mesh,
    sources: &[Option<CameraSource>],
    shifts: &[Vec2],
) -> Mesh {
    let tiles = (0..full.tiles.len()).into_par_iter();
    Mesh {
        weights: (tiles.flat_map_iter(|tile| weigh(usual, full, tile, sources, shifts))).collect(),
        tiles: full.tiles.clone(),
        layers: full.layers.clone(),
        spheres: full.spheres.clone(),
        tables: full.tables.clone(),
    }
}

/// The weights of a tile's layers in the full mesh.
fn weigh(
    usual: &Mesh,
    full: &Mesh,
    tile: usize,
    sources: &[Option<CameraSource>],
    shifts: &[Vec2],
) -> Vec<PerPixel<u8>> {
    let layers = full.layers_of(tile);
    let usual_weights = |layer: &Layer| {
        let same = (usual.layers_of(tile).iter()).find(|other| other.camera == layer.camera);
        same.map_or(EMPTY, |same| match same.weights {
            NONE => FULL,
            index => usual.weights[index as usize],
        })
    };
    let alpha_of = |layer: &Layer| {
        let channel = sources[layer.camera as usize].as_ref();
        (channel.and_then(|source| source.alpha.as_ref()))
            .map_or(FULL, |channel| sample(full, tile, layer, channel, shifts))
    };
    let mut weights: Vec<_> = layers.iter().map(usual_weights).collect();
    let mut alphas: Vec<_> = (layers.iter().zip(&weights))
        .map(|(layer, weights)| (*weights != EMPTY).then(|| alpha_of(layer)))
        .collect();
    if alphas.iter().flatten().all(|alpha| *alpha == FULL) {
        return weights;
    }
    let alphas: Vec<_> = (alphas.iter_mut().zip(layers))
        .map(|(alpha, layer)| &*alpha.get_or_insert_with(|| alpha_of(layer)))
        .collect();
    let mut pixel = Vec::new();
    for (row, column) in (0..TILE * TILE).map(|index| (index / TILE, index % TILE)) {
        pixel.clear();
        pixel.extend(layers.iter().enumerate().map(|(index, layer)| LayerPixel {
            usual: weights[index][row][column],
            fill: full.weights[layer.weights as usize][row][column],
            alpha: alphas[index][row][column],
        }));
        for (weights, weight) in weights.iter_mut().zip(alpha::weights(&pixel)) {
            weights[row][column] = weight;
        }
    }
    weights
}

/// A layer's alpha at each pixel.
fn sample(
    mesh: &Mesh,
    tile: usize,
    layer: &Layer,
    channel: &Channel,
    shifts: &[Vec2],
) -> PerPixel<u8> {
    let (mut alphas, mut sites, mut sphere) = (FULL, Sites::default(), SphereSites::new());
    for (top, alphas) in (0..).step_by(ROWS).zip(alphas.chunks_mut(ROWS)) {
        read_field(mesh, layer, Field::X, top, &mut sites.x);
        read_field(mesh, layer, Field::Y, top, &mut sites.y);
        if layer.is_shifted != 0 {
            sphere.locate(mesh, tile, top);
            sphere.shift(shifts_of(shifts, layer.camera as usize), &mut sites);
        }
        for (offset, _) in layer.filter.taps() {
            for (pixel, alpha) in alphas.as_flattened_mut().iter_mut().enumerate() {
                let at = Vec2::new(sites.x[pixel], sites.y[pixel]) + offset;
                *alpha = channel.least_around(at).min(*alpha);
            }
        }
    }
    alphas
}

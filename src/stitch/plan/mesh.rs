//! The baked form of a view.
//!
//! The canvas is cut into tiles. A tile has a layer for every camera that it shows, with source positions as
//! polynomials and a weight for each pixel. A renderer only samples and sums, and needs no lens model.

use glam::UVec2;
use rayon::prelude::*;

use super::tile::{BLOCK, Tile};
use super::{Field, Layer, NONE, PerPixel, Scene, TILE};
use crate::stitch::rig::View;

pub fn tile_counts(view: &View) -> UVec2 {
    view.size().map(|side| side.div_ceil(TILE as u32))
}

/// The tiles of a view, in flat arrays that are uploaded to the GPU unchanged.
#[derive(Debug, Default)]
pub struct Mesh {
    /// For each tile, row by row, its range in `layers`.
    pub tiles: Vec<[u32; 2]>,
    pub layers: Vec<Layer>,
    /// For each tile, its positions on the overlap map. Empty without multiband blending and flow.
    pub spheres: Vec<Layer>,
    /// Blending weights, from 0 to 255.
    pub weights: Vec<PerPixel<u8>>,
    /// Exact values for the layers that polynomials do not fit.
    pub tables: Vec<PerPixel<f32>>,
}

impl Mesh {
    pub(super) fn new(scene: &Scene, view: &View) -> Self {
        let blocks = tile_counts(view).map(|side| side.div_ceil(BLOCK as u32));
        let candidates: Vec<_> = (0..blocks.element_product())
            .into_par_iter()
            .map(|block| UVec2::new(block % blocks.x, block / blocks.x) * (BLOCK * TILE) as u32)
            .map(|origin| Tile::candidates(scene, view, origin))
            .collect();
        Self::of_tiles(view, |tile, mesh| {
            let block = tile / BLOCK as u32;
            let candidates = &candidates[(block.y * blocks.x + block.x) as usize];
            Tile::new(scene, view, tile * TILE as u32).plan(candidates, mesh);
        })
    }

    /// See [`super::Plan::full_mesh`].
    pub(super) fn full(scene: &Scene, view: &View) -> Self {
        Self::of_tiles(view, |tile, mesh| {
            Tile::new(scene, view, tile * TILE as u32).plan_in_full(mesh);
        })
    }

    fn of_tiles(view: &View, append: impl Fn(UVec2, &mut Self) + Sync) -> Self {
        let tiles = tile_counts(view);
        let rows = (0..tiles.y).into_par_iter().with_max_len(1).map(|row| {
            let mut mesh = Self::default();
            (0..tiles.x).for_each(|column| append(UVec2::new(column, row), &mut mesh));
            mesh
        });
        Self::joined(&rows.collect::<Vec<_>>())
    }

    pub fn layers_of(&self, tile: usize) -> &[Layer] {
        let [start, end] = self.tiles[tile];
        &self.layers[start as usize..end as usize]
    }

    /// One row of one of a layer's fields.
    #[inline(always)]
    pub fn row(&self, layer: &Layer, field: Field, row: usize) -> [f32; TILE] {
        match layer.table {
            NONE => layer.patches[field as usize].row(row),
            table => self.tables[table as usize + field as usize][row],
        }
    }

    fn joined(parts: &[Self]) -> Self {
        let mut all = Self::default();
        all.layers
            .reserve(parts.iter().map(|part| part.layers.len()).sum());
        all.weights
            .reserve(parts.iter().map(|part| part.weights.len()).sum());
        for part in parts {
            let (weights, tables) = (all.weights.len() as u32, all.tables.len() as u32);
            // Adding to `NONE` leaves it as it is.
            let moved = |layer: &Layer| Layer {
                weights: layer.weights.saturating_add(weights),
                table: layer.table.saturating_add(tables),
                ..*layer
            };
            let first = all.layers.len() as u32;
            (all.tiles).extend(
                part.tiles
                    .iter()
                    .map(|tile| tile.map(|index| index + first)),
            );
            all.layers.extend(part.layers.iter().map(moved));
            all.spheres.extend(part.spheres.iter().map(moved));
            all.weights.extend_from_slice(&part.weights);
            all.tables.extend_from_slice(&part.tables);
        }
        all
    }
}

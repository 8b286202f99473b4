//! The plan: everything about a stitched frame that can be computed before its pixels arrive.
//!
//! The canvas is cut into tiles. A tile has a layer for every camera that it shows, with source positions as
//! polynomials and a weight for each pixel. A renderer only samples and sums, and needs no lens model.

mod depth;
mod layer;
mod overlap;
mod patch;
mod seam_weights;
mod settings;
pub mod sphere;
mod tile;

use std::sync::{Arc, OnceLock};

pub use depth::Depth;
use glam::{DVec2, UVec2};
pub use layer::{Field, Filter, Layer, NONE};
pub use overlap::{NO_OWNER, OverlapMap, Overlaps, Pair, SamplePoint, reduce_all};
pub use patch::Patch;
use rayon::prelude::*;
pub use settings::{Blend, Exposure, Interpolation, Seams, Settings};
use tile::{BLOCK, Tile};

use super::rig::{Photometry, Rig, View};

/// The side of a tile, in pixels.
pub const TILE: usize = 32;

/// A value for each pixel of a tile, by row and column.
pub type PerPixel<T> = [[T; TILE]; TILE];

/// How to draw one view of one rig.
#[derive(Debug)]
pub struct Plan {
    scene: Arc<Scene>,
    view: View,
    mesh: Mesh,
    full_mesh: FullMesh,
}

/// Where [`Plan::full_mesh`] is kept once it is made. Plans that differ only in their seams share it.
pub type FullMesh = Arc<OnceLock<Mesh>>;

impl Plan {
    /// `rig` must be fitted to the frames that will arrive. `present` says which pads have one; the other
    /// cameras are left out, and their neighbours fill in.
    pub fn new(rig: &Rig, view: View, settings: Settings, present: &[bool]) -> Self {
        Self::of(Arc::new(Scene::new(rig, settings, present)), view)
    }

    /// The same cameras in another view. This is quick enough to do for every frame.
    pub fn with_view(&self, view: View) -> Self {
        Self::of(self.scene.clone(), view)
    }

    /// The same view with other seams. `owners` gives the camera for each texel of the overlap map.
    pub fn with_seams(&self, owners: Vec<u8>) -> Self {
        let scene = &*self.scene;
        let scene = Scene {
            rig: scene.rig.clone(),
            present: scene.present.clone(),
            overlap_map: (scene.overlap_map.as_ref())
                .map(|overlap_map| overlap_map.with_seams(owners)),
            depths: scene.depths.clone(),
            ..*scene
        };
        Self {
            full_mesh: self.full_mesh.clone(),
            ..Self::of(Arc::new(scene), self.view)
        }
    }

    fn of(scene: Arc<Scene>, view: View) -> Self {
        let tiles = tile_counts(&view);
        let blocks = tiles.map(|side| side.div_ceil(BLOCK as u32));
        let candidates: Vec<_> = (0..blocks.element_product())
            .into_par_iter()
            .map(|block| UVec2::new(block % blocks.x, block / blocks.x) * (BLOCK * TILE) as u32)
            .map(|origin| Tile::candidates(&scene, &view, origin))
            .collect();
        let rows = (0..tiles.y).into_par_iter().with_max_len(1).map(|row| {
            let mut mesh = Mesh::default();
            for tile in (0..tiles.x).map(|column| UVec2::new(column, row)) {
                let block = tile / BLOCK as u32;
                let candidates = &candidates[(block.y * blocks.x + block.x) as usize];
                Tile::new(&scene, &view, tile * TILE as u32).plan(candidates, &mut mesh);
            }
            mesh
        });
        let mesh = Mesh::joined(&rows.collect::<Vec<_>>());
        Self {
            scene,
            view,
            mesh,
            full_mesh: FullMesh::default(),
        }
    }

    /// A mesh with every camera that sees a tile, for frames with transparent pixels. It is made on first use.
    ///
    /// Layer N has weights N. They do not add up to 255, but say how gladly the camera fills in for a
    /// transparent one: 0 where it sees nothing, and more with the distance from its border.
    pub fn full_mesh(&self) -> &Mesh {
        self.full_mesh.get_or_init(|| {
            let tiles = self.tile_counts();
            let rows = (0..tiles.y).into_par_iter().map(|row| {
                let mut mesh = Mesh::default();
                for origin in (0..tiles.x).map(|column| UVec2::new(column, row) * TILE as u32) {
                    Tile::new(&self.scene, &self.view, origin).plan_in_full(&mut mesh);
                }
                mesh
            });
            Mesh::joined(&rows.collect::<Vec<_>>())
        })
    }

    /// Identifies the full mesh without making it.
    pub fn full_mesh_handle(&self) -> &FullMesh {
        &self.full_mesh
    }

    pub fn view(&self) -> &View {
        &self.view
    }

    pub fn settings(&self) -> Settings {
        self.scene.settings
    }

    pub fn scene(&self) -> &Arc<Scene> {
        &self.scene
    }

    pub fn mesh(&self) -> &Mesh {
        &self.mesh
    }

    /// The number of tiles across and down.
    pub fn tile_counts(&self) -> UVec2 {
        tile_counts(&self.view)
    }
}

fn tile_counts(view: &View) -> UVec2 {
    view.size().map(|side| side.div_ceil(TILE as u32))
}

/// The part of a plan that all views share.
#[derive(Debug)]
pub struct Scene {
    pub rig: Rig,
    pub settings: Settings,
    /// The cameras that have a frame.
    pub present: Vec<usize>,
    pub overlap_map: Option<OverlapMap>,
    /// Whether the calibration's exposure, white balance or vignetting is applied and is not neutral.
    pub has_photometry: bool,
    depths: Vec<Depth>,
    has_include_masks: bool,
}

impl Scene {
    fn new(rig: &Rig, settings: Settings, present: &[bool]) -> Self {
        let (cameras, neutral) = (&rig.cameras, Photometry::default());
        let corrects =
            |it: &Photometry| (it.gain, it.vignetting) != (neutral.gain, neutral.vignetting);
        let mut scene = Self {
            rig: rig.clone(),
            settings,
            present: (0..cameras.len())
                .filter(|&camera| present.get(cameras[camera].pad) == Some(&true))
                .collect(),
            overlap_map: None,
            has_photometry: settings.exposure == Exposure::Project
                && cameras.iter().any(|camera| corrects(&camera.photometry)),
            depths: cameras.iter().map(Depth::of).collect(),
            has_include_masks: cameras
                .iter()
                .any(|camera| !camera.area.include_masks.is_empty()),
        };
        // The include masks of a camera without a frame would keep the other cameras from filling in.
        for (index, camera) in scene.rig.cameras.iter_mut().enumerate() {
            if !scene.present.contains(&index) {
                camera.area.include_masks.clear();
            }
        }
        scene.overlap_map = OverlapMap::new(&scene);
        scene
    }

    pub fn is_multiband(&self) -> bool {
        (self.overlap_map.as_ref()).is_some_and(|overlap_map| !overlap_map.shares.is_empty())
    }

    /// Whether the seams are to follow the content.
    pub fn has_content_seams(&self) -> bool {
        self.is_multiband() && self.settings.seams == Seams::Content
    }

    /// The value of each [`Field`] at a camera's pixel.
    fn fields(&self, camera: usize, pixel: DVec2) -> [f64; 3] {
        let vignetting = if self.has_photometry {
            self.rig.cameras[camera].vignetting(pixel)
        } else {
            1.0
        };
        [pixel.x + 0.5, pixel.y + 0.5, 1.0 / vignetting]
    }
}

/// The tiles of a view, in flat arrays that are uploaded to the GPU unchanged.
#[derive(Debug, Default)]
pub struct Mesh {
    /// For each tile, row by row, its range in `layers`.
    pub tiles: Vec<[u32; 2]>,
    pub layers: Vec<Layer>,
    /// For each tile, its positions on the overlap map. Empty unless blending is multiband.
    pub spheres: Vec<Layer>,
    /// Blending weights, from 0 to 255.
    pub weights: Vec<PerPixel<u8>>,
    /// Exact values for the layers that polynomials do not fit.
    pub tables: Vec<PerPixel<f32>>,
}

impl Mesh {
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

/// Rounds a value between 0 and 2^22. Unlike a cast, this vectorises.
#[inline(always)]
pub(super) fn round_to_u32(value: f32) -> u32 {
    (value + 8_388_608.0).to_bits() & 0x7f_ffff
}

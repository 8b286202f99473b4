//! Plans one tile: which cameras it shows, from where, and with what weights.

use std::array::from_fn;

use glam::{DVec2, DVec3, UVec2, Vec2};

use super::layer::NO_POSITION;
use super::patch::{CHECKS, NODES, node};
use super::seam_weights::{SECURE_DEPTH, SeamWeights};
use super::{Layer, Mesh, Patch, PerPixel, Scene, TILE, depth, sphere};
use crate::stitch::rig::{Hit, View};

/// Tiles are grouped into square blocks of this many a side, so that most cameras can be ruled out for a
/// whole block at once.
pub const BLOCK: usize = 4;

/// The largest error allowed at a patch's check points, in source pixels.
const TOLERANCE: f64 = 0.04;
/// The same for a patch of positions on the overlap map, in texels.
const SPHERE_TOLERANCE: f64 = 0.1;

/// A square of the canvas, and the rays at which patches over it are fitted and checked.
pub struct Tile<'a> {
    scene: &'a Scene,
    view: &'a View,
    origin: DVec2,
    /// [`TILE`], unless it only serves to find the cameras of a [`BLOCK`].
    side: usize,
    nodes: [DVec3; NODES],
    checks: [DVec3; CHECKS.len()],
    /// Whether the tile lies within one panel of the canvas.
    smooth: bool,
}

/// One camera as it appears at the nodes of a tile.
struct TileCoverage {
    camera: usize,
    hits: [Option<Hit>; NODES],
    depths: [f64; NODES],
    /// How much the depth may differ between a pixel and the nearest node.
    slack: f64,
}

/// The source positions of a tile's pixels in one camera: polynomials where they fit, and otherwise tables.
enum Warp {
    Smooth([Patch; 3]),
    Tabulated(Box<[PerPixel<f32>; 3]>),
}

impl<'a> Tile<'a> {
    pub fn new(scene: &'a Scene, view: &'a View, origin: UVec2) -> Self {
        Self::with_side(scene, view, origin, TILE)
    }

    /// The cameras that may have weight in the block that starts at `origin`.
    pub fn candidates(scene: &'a Scene, view: &'a View, origin: UVec2) -> Vec<usize> {
        if scene
            .overlap_map
            .as_ref()
            .and_then(SeamWeights::of)
            .is_some()
        {
            return scene.present.clone();
        }
        let block = Self::with_side(scene, view, origin, BLOCK * TILE);
        let coverages = block.cameras_by_depth(&scene.present);
        coverages.iter().map(|coverage| coverage.camera).collect()
    }

    fn with_side(scene: &'a Scene, view: &'a View, origin: UVec2, side: usize) -> Self {
        let last = (origin + side as u32).min(view.size()) - 1;
        let panel_of = |pixel: UVec2| {
            view.panels()
                .find(|panel| pixel.cmplt(panel.origin + panel.size).all())
                .expect("panels cover the canvas")
        };
        let panel = panel_of(origin);
        let origin = origin.as_dvec2();
        let ray = |place: DVec2| {
            // The nodes stay just inside the tile, because its border may be a pole, where longitude is
            // undefined.
            let pixel = origin + (place * (1.0 - 1e-7) + 1.0) * (side / 2) as f64 - 0.5;
            view.ray_in(&panel, pixel.x, pixel.y)
        };
        Self {
            scene,
            view,
            origin,
            side,
            nodes: from_fn(|index| ray(node(index))),
            checks: CHECKS.map(ray),
            smooth: panel == panel_of(last),
        }
    }

    /// Appends the tile to `mesh`. `candidates` are those of its block.
    pub fn plan(&self, candidates: &[usize], mesh: &mut Mesh) {
        let first = mesh.layers.len();
        let on_sphere = self.scene.reads_sphere().then(|| self.on_sphere());
        let seam_weights =
            (self.scene.overlap_map.as_ref().and_then(SeamWeights::of)).zip(on_sphere.as_ref());
        let coverages = match seam_weights {
            Some((seam_weights, on_sphere)) => {
                self.cameras_by_share(candidates, seam_weights, on_sphere)
            }
            None => self.cameras_by_depth(candidates),
        };
        let sole = match &coverages[..] {
            [only] if only.is_deeper_than(0.0) && self.is_all_shown() => {
                self.fit(only).map(|(patches, _)| (only.camera, patches))
            }
            _ => None,
        };
        match sole {
            Some((camera, patches)) => mesh.push(camera, Warp::Smooth(patches), None),
            None => self.push_blended(&coverages, seam_weights, mesh),
        }
        mesh.end_tile(self.scene, first, on_sphere);
    }

    /// Appends the tile to a mesh that is to be [`super::Plan::full_mesh`].
    pub fn plan_in_full(&self, mesh: &mut Mesh) {
        let first = mesh.layers.len();
        let coverages = (self.scene.present.iter()).map(|&camera| self.coverage(camera));
        for coverage in coverages.filter(TileCoverage::may_be_seen) {
            let (warp, depths) = self.warp(&coverage);
            let weights = depth::fill_weights(&depths);
            if weights != [[0; TILE]; TILE] {
                mesh.push(coverage.camera, warp, Some(&weights));
            }
        }
        mesh.end_tile(
            self.scene,
            first,
            self.scene.reads_sphere().then(|| self.on_sphere()),
        );
    }

    /// Appends a layer with per-pixel weights for each camera that shows in the tile.
    fn push_blended(
        &self,
        coverages: &[TileCoverage],
        seam_weights: Option<(SeamWeights, &Warp)>,
        mesh: &mut Mesh,
    ) {
        let (warps, mut depths): (Vec<_>, Vec<_>) =
            coverages.iter().map(|coverage| self.warp(coverage)).unzip();
        if let Some((seam_weights, on_sphere)) = seam_weights.filter(|_| coverages.len() > 1) {
            let positions = on_sphere.positions();
            for (coverage, depths) in coverages.iter().zip(&mut depths) {
                seam_weights.rank(coverage.camera, &positions, on_sphere.bounds(), depths);
            }
        }
        if !self.is_all_shown() {
            self.each_pixel(|row, column, at| {
                if self.view.edge_distance(at.x, at.y) < 0.0 {
                    (depths.iter_mut()).for_each(|depth| depth[row][column] = -1.0);
                }
            });
        }
        let weights = depth::weights(&depths, self.scene.settings.blend);
        for ((coverage, warp), weights) in coverages.iter().zip(warps).zip(&weights) {
            if *weights != [[0; TILE]; TILE] {
                let partial = (*weights != [[u8::MAX; TILE]; TILE]).then_some(weights);
                mesh.push(coverage.camera, warp, partial);
            }
        }
    }

    /// The cameras that may have weight somewhere in the tile, with geometric seams.
    fn cameras_by_depth(&self, candidates: &[usize]) -> Vec<TileCoverage> {
        let mut coverages: Vec<_> = (candidates.iter())
            .map(|&camera| self.coverage(camera))
            .collect();
        let fade_width = f64::from(self.scene.settings.blend.fade_width());
        let needed: [f64; NODES] = from_fn(|node| {
            let assured = coverages
                .iter()
                .map(|it| it.depths[node] - it.slack - fade_width);
            assured.fold(0.0, f64::max)
        });
        coverages.retain(|it| {
            it.slack.is_infinite()
                || (0..NODES).any(|node| it.depths[node] + it.slack > needed[node])
        });
        coverages
    }

    /// The cameras that may have weight somewhere in the tile, with moved seams.
    fn cameras_by_share(
        &self,
        candidates: &[usize],
        seam_weights: SeamWeights,
        on_sphere: &Warp,
    ) -> Vec<TileCoverage> {
        let bounds = on_sphere.bounds();
        let has_share =
            |camera: usize| bounds.is_none_or(|bounds| seam_weights.has_share(camera, bounds));
        let coverages = |with_share: bool| {
            (candidates.iter())
                .filter(move |camera| has_share(**camera) == with_share)
                .map(|&camera| self.coverage(camera))
        };
        let mut found: Vec<_> = coverages(true).collect();
        if found.is_empty() || !found.iter().all(|it| it.is_deeper_than(SECURE_DEPTH)) {
            found.extend(coverages(false));
            found.retain(TileCoverage::may_be_seen);
        }
        found
    }

    fn coverage(&self, camera: usize) -> TileCoverage {
        // The diagonals between the four inner nodes are the longest gaps between neighbouring nodes.
        let is_coarse = self.side > TILE
            || [(5, 10), (6, 9)]
                .iter()
                .any(|&(a, b)| self.nodes[a].distance_squared(self.nodes[b]) >= 0.2 * 0.2);
        let camera_depth = &self.scene.depths[camera];
        let hits = self.nodes.map(|ray| self.scene.rig.locate(camera, ray));
        let mut longest = 0f64;
        for line in 0..4 {
            for step in 0..3 {
                let (across, down) = (4 * line + step, 4 * step + line);
                for (a, b) in [(across, across + 1), (down, down + 4)] {
                    if let (Some(a), Some(b)) = (&hits[a], &hits[b]) {
                        longest = longest.max(a.pixel.distance_squared(b.pixel));
                    }
                }
            }
        }
        let slack = longest.sqrt() * camera_depth.per_pixel();
        let slack = match is_coarse {
            _ if !self.smooth => f64::INFINITY,
            // A whole camera could lie between the nodes.
            true if hits.iter().any(Option::is_none) => f64::INFINITY,
            true => slack,
            // Positions run off to infinity at the horizon of a lens, far from anything usable.
            false => slack.min(0.5),
        };
        TileCoverage {
            camera,
            hits,
            depths: hits.map(|hit| hit.map_or(f64::NEG_INFINITY, |hit| camera_depth.at(hit))),
            slack,
        }
    }

    /// Fits a camera's patches, and also returns its hits at the check points. `None` if the error is too
    /// large.
    fn fit(&self, coverage: &TileCoverage) -> Option<([Patch; 3], [Hit; CHECKS.len()])> {
        let hits = all(coverage.hits).filter(|_| self.smooth)?;
        let checks = all(self
            .checks
            .map(|ray| self.scene.rig.locate(coverage.camera, ray)))?;
        let fields = hits.map(|hit| self.scene.fields(coverage.camera, hit.pixel));
        let patches = from_fn(|field| Patch::through(|node| fields[node][field]));
        let exact = checks.map(|hit| hit.pixel + 0.5);
        (error(&patches, exact) <= TOLERANCE).then_some((patches, checks))
    }

    /// A camera's warp, and its depth at each pixel.
    fn warp(&self, coverage: &TileCoverage) -> (Warp, PerPixel<f32>) {
        let (rig, camera) = (&self.scene.rig, coverage.camera);
        let camera_depth = &self.scene.depths[camera];
        let mut depths = [[-1.0; TILE]; TILE];
        if let Some((patches, checks)) = self.fit(coverage) {
            let depth = Patch::through(|node| coverage.depths[node]);
            let follows_edge = (CHECKS.iter().zip(checks)).all(|(place, hit)| {
                (depth.at(*place) - camera_depth.at(hit)).abs()
                    <= TOLERANCE * camera_depth.per_pixel()
            });
            // A small mask may lie between the checks, where a border that is closer to them hides it.
            let reach = coverage.slack / camera_depth.per_pixel();
            let is_near_mask =
                || (self.nodes.iter()).any(|&ray| rig.is_near_mask(camera, ray, reach));
            if coverage.is_deeper_than(0.0) || (follows_edge && !is_near_mask()) {
                return (Warp::Smooth(patches), depth.pixels());
            }
            if !self.scene.has_include_masks {
                let (x, y) = (patches[0].pixels(), patches[1].pixels());
                self.each_pixel(|row, column, _| {
                    let pixel = DVec2::new(x[row][column].into(), y[row][column].into()) - 0.5;
                    let edge = rig.cameras[camera].edge_distance(pixel);
                    depths[row][column] = camera_depth.at(Hit { pixel, edge }) as f32;
                });
                return (Warp::Smooth(patches), depths);
            }
        }
        let tables = self.tabulate(|row, column, ray| {
            let hit = rig.locate(camera, ray)?;
            depths[row][column] = camera_depth.at(hit) as f32;
            Some(self.scene.fields(camera, hit.pixel))
        });
        (tables, depths)
    }

    /// The tile's positions on the overlap map. Longitudes continue past 180 degrees, so that patches can fit
    /// them.
    fn on_sphere(&self) -> Warp {
        let middle = sphere::position(self.checks[0]);
        let position = |ray: DVec3| sphere::position_near(ray, middle);
        let nodes = self.nodes.map(position);
        let patches = [
            Patch::through(|node| nodes[node].x),
            Patch::through(|node| nodes[node].y),
            Patch::default(),
        ];
        if self.smooth && error(&patches, self.checks.map(position)) <= SPHERE_TOLERANCE {
            return Warp::Smooth(patches);
        }
        self.tabulate(|_, _, ray| Some(sphere::position(ray).extend(0.0).into()))
    }

    fn tabulate(&self, mut fields: impl FnMut(usize, usize, DVec3) -> Option<[f64; 3]>) -> Warp {
        let mut tables =
            Box::new([NO_POSITION, NO_POSITION, 1.0].map(|value| [[value; TILE]; TILE]));
        self.each_pixel(|row, column, at| {
            let values = (self.view.ray(at.x, at.y)).and_then(|ray| fields(row, column, ray));
            for (table, value) in tables.iter_mut().zip(values.into_iter().flatten()) {
                table[row][column] = (value as f32).clamp(NO_POSITION, -NO_POSITION);
            }
        });
        Warp::Tabulated(tables)
    }

    /// Visits the row, column and canvas position of each pixel that lies on the canvas.
    fn each_pixel(&self, mut visit: impl FnMut(usize, usize, DVec2)) {
        let size = (self.view.size().as_dvec2() - self.origin).min(DVec2::splat(TILE as f64));
        for row in 0..size.y as usize {
            for column in 0..size.x as usize {
                visit(
                    row,
                    column,
                    self.origin + DVec2::new(column as f64, row as f64),
                );
            }
        }
    }

    /// Whether every pixel lies within the projection, such as a fisheye's circle. That area is convex, so
    /// testing the corners is enough.
    fn is_all_shown(&self) -> bool {
        let last = (self.origin + TILE as f64).min(self.view.size().as_dvec2()) - 1.0;
        [self.origin.x, last.x].into_iter().all(|x| {
            [self.origin.y, last.y]
                .into_iter()
                .all(|y| self.view.edge_distance(x, y) >= 0.0)
        })
    }
}

impl TileCoverage {
    fn may_be_seen(&self) -> bool {
        self.slack.is_infinite() || self.depths.iter().any(|depth| *depth > -self.slack)
    }

    /// Whether the camera's depth is certain to exceed `least` at every pixel of the tile.
    fn is_deeper_than(&self, least: f64) -> bool {
        self.depths.iter().all(|depth| *depth > least + self.slack)
    }
}

impl Warp {
    fn positions(&self) -> [PerPixel<f32>; 2] {
        match self {
            Self::Smooth(patches) => from_fn(|axis| patches[axis].pixels()),
            Self::Tabulated(tables) => from_fn(|axis| tables[axis]),
        }
    }

    /// The bounding box of the positions. `None` for tables.
    fn bounds(&self) -> Option<[Vec2; 2]> {
        let Self::Smooth([x, y, _]) = self else {
            return None;
        };
        let ([left, right], [top, bottom]) = (x.bounds(), y.bounds());
        Some([Vec2::new(left, top), Vec2::new(right, bottom)])
    }
}

impl Mesh {
    /// Makes a tile of the layers from `first` on.
    fn end_tile(&mut self, scene: &Scene, first: usize, on_sphere: Option<Warp>) {
        self.tiles.push([first as u32, self.layers.len() as u32]);
        if let Some(on_sphere) = on_sphere {
            if let Some(flow_map) = &scene.flow_map {
                for layer in &mut self.layers[first..] {
                    layer.is_shifted = flow_map.shifts(layer.camera, on_sphere.bounds()).into();
                }
            }
            let layer = self.layer(on_sphere);
            self.spheres.push(layer);
        }
    }

    fn push(&mut self, camera: usize, warp: Warp, weights: Option<&PerPixel<u8>>) {
        let mut layer = self.layer(warp);
        layer.camera = camera as u32;
        if let Some(weights) = weights {
            layer.weights = self.weights.len() as u32;
            self.weights.push(*weights);
        }
        self.layers.push(layer);
    }

    fn layer(&mut self, warp: Warp) -> Layer {
        match warp {
            Warp::Smooth(patches) => Layer::smooth(patches),
            Warp::Tabulated(tables) => {
                let layer = Layer::tabulated(self.tables.len(), &tables[0], &tables[1]);
                self.tables.extend_from_slice(&*tables);
                layer
            }
        }
    }
}

/// The largest distance between the positions that patches give at the checks and the exact ones.
fn error([x, y, _]: &[Patch; 3], exact: [DVec2; CHECKS.len()]) -> f64 {
    let errors = (CHECKS.iter().zip(exact))
        .map(|(&place, exact)| DVec2::new(x.at(place), y.at(place)).distance(exact));
    errors.map(f64::abs).max_by(f64::total_cmp).unwrap_or(0.0)
}

fn all<const N: usize>(hits: [Option<Hit>; N]) -> Option<[Hit; N]> {
    let first = hits[0]?;
    (hits.iter().all(Option::is_some)).then(|| hits.map(|hit| hit.unwrap_or(first)))
}

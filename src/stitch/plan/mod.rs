//! The plan: everything about a stitched frame that can be computed before its pixels arrive.
//!
//! It has three inputs, each with its own rate of change: the cameras' warps, the seams and flow on the
//! sphere, and the view. While all three stand still, they are baked into a [`Mesh`].

mod depth;
pub mod flow_map;
mod layer;
mod mesh;
mod overlap;
mod patch;
mod scene;
mod seam_weights;
mod settings;
pub mod sphere;
mod tile;
mod warps;

use std::sync::{Arc, OnceLock};

pub use depth::Depth;
pub use flow_map::FlowMap;
use glam::UVec2;
pub use layer::{Field, Filter, Layer, NONE};
pub use mesh::Mesh;
pub use overlap::{NO_OWNER, OverlapMap, Overlaps, Pair, SamplePoint, reduce_all};
pub use patch::Patch;
pub use scene::Scene;
pub use settings::{Blend, Exposure, Interpolation, Parallax, Seams, Settings};
pub use warps::Warps;

use super::rig::{Rig, View};

/// The side of a tile, in pixels.
pub const TILE: usize = 32;

/// A value for each pixel of a tile, by row and column.
pub type PerPixel<T> = [[T; TILE]; TILE];

/// How to draw one view of one rig.
#[derive(Debug)]
pub struct Plan {
    scene: Arc<Scene>,
    view: View,
    is_moving: bool,
    mesh: OnceLock<Mesh>,
    full_mesh: FullMesh,
}

/// Where [`Plan::full_mesh`] is kept once it is made. Plans that differ only in their seams share it.
pub type FullMesh = Arc<OnceLock<Mesh>>;

impl Plan {
    /// `rig` must be fitted to the frames that will arrive. `present` says which pads have one; the other
    /// cameras are left out, and their neighbours fill in.
    pub fn new(rig: &Rig, view: View, settings: Settings, present: &[bool]) -> Self {
        Self::moving(Arc::new(Scene::new(rig, settings, present)), view).baked()
    }

    /// The same cameras in another view. It is a moving plan, and costs nothing to make.
    pub fn with_view(&self, view: View) -> Self {
        Self::moving(self.scene.clone(), view)
    }

    /// The same view with other seams, which moves only if this plan does. `owners` gives the camera for each
    /// texel of the overlap map.
    pub fn with_seams(&self, owners: Vec<u8>) -> Self {
        let plan = self.with_moving_seams(owners);
        if self.is_moving { plan } else { plan.baked() }
    }

    /// The same for seams that will be somewhere else in the next frame.
    pub fn with_moving_seams(&self, owners: Vec<u8>) -> Self {
        Self {
            full_mesh: self.full_mesh.clone(),
            ..Self::moving(Arc::new(self.scene.with_seams(owners)), self.view)
        }
    }

    /// The same plan for when it has stopped moving, with its mesh made.
    pub fn baked(&self) -> Self {
        Self {
            is_moving: false,
            mesh: Mesh::new(&self.scene, &self.view).into(),
            full_mesh: self.full_mesh.clone(),
            ..self.with_view(self.view)
        }
    }

    fn moving(scene: Arc<Scene>, view: View) -> Self {
        Self {
            scene,
            view,
            is_moving: true,
            mesh: OnceLock::new(),
            full_mesh: FullMesh::default(),
        }
    }

    /// Whether the plan is likely to last only a frame or so. Its mesh is then made only if it is asked for,
    /// and a renderer that can do without one should.
    pub fn is_moving(&self) -> bool {
        self.is_moving
    }

    pub fn mesh(&self) -> &Mesh {
        (self.mesh).get_or_init(|| Mesh::new(&self.scene, &self.view))
    }

    /// A mesh with every camera that sees a tile, for frames with transparent pixels. It is made on first use.
    ///
    /// Layer N has weights N. They do not add up to 255, but say how gladly the camera fills in for a
    /// transparent one: 0 where it sees nothing, and more with the distance from its border.
    pub fn full_mesh(&self) -> &Mesh {
        (self.full_mesh).get_or_init(|| Mesh::full(&self.scene, &self.view))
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

    /// The number of tiles across and down.
    pub fn tile_counts(&self) -> UVec2 {
        mesh::tile_counts(&self.view)
    }
}

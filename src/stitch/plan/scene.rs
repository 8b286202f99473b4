//! The cameras and what is known about them on the sphere, whatever the view.

use std::sync::{Arc, OnceLock};

use glam::DVec2;

use super::{Depth, Exposure, FlowMap, OverlapMap, Seams, Settings, Warps};
use crate::stitch::rig::{Photometry, Rig};

/// The part of a plan that all views share.
#[derive(Debug)]
pub struct Scene {
    pub rig: Rig,
    pub settings: Settings,
    /// The cameras that have a frame.
    pub present: Vec<usize>,
    pub overlap_map: Option<OverlapMap>,
    /// `None` unless parallax is corrected and some cameras overlap.
    pub flow_map: Option<Arc<FlowMap>>,
    /// Whether the calibration's exposure, white balance or vignetting is applied and is not neutral.
    pub has_photometry: bool,
    pub(super) depths: Vec<Depth>,
    pub(super) has_include_masks: bool,
    warps: Arc<OnceLock<Option<Arc<Warps>>>>,
}

impl Scene {
    pub(super) fn new(rig: &Rig, settings: Settings, present: &[bool]) -> Self {
        let (mut own, neutral) = (rig.clone(), Photometry::default());
        if settings.exposure == Exposure::Vignetting {
            (own.cameras.iter_mut()).for_each(|camera| camera.photometry.gain = neutral.gain);
        }
        let cameras = &rig.cameras;
        let corrects =
            |it: &Photometry| (it.gain, it.vignetting) != (neutral.gain, neutral.vignetting);
        let has_photometry = matches!(settings.exposure, Exposure::Project | Exposure::Vignetting)
            && own
                .cameras
                .iter()
                .any(|camera| corrects(&camera.photometry));
        let mut scene = Self {
            rig: own,
            settings,
            present: (0..cameras.len())
                .filter(|&camera| present.get(cameras[camera].pad) == Some(&true))
                .collect(),
            overlap_map: None,
            flow_map: None,
            warps: Arc::default(),
            has_photometry,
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
        (scene.overlap_map, scene.flow_map) = rayon::join(
            || OverlapMap::new(&scene),
            || FlowMap::new(&scene).map(Arc::new),
        );
        scene
    }

    pub(super) fn with_seams(&self, owners: Vec<u8>) -> Self {
        Self {
            rig: self.rig.clone(),
            present: self.present.clone(),
            overlap_map: (self.overlap_map.as_ref()).map(|map| map.with_seams(owners)),
            flow_map: self.flow_map.clone(),
            depths: self.depths.clone(),
            warps: self.warps.clone(),
            ..*self
        }
    }

    /// The cameras as a kernel evaluates them, made on first use. `None` if only a mesh can draw them.
    pub fn warps(&self) -> Option<&Arc<Warps>> {
        (self.warps.get_or_init(|| Warps::new(self).map(Arc::new))).as_ref()
    }

    /// Whether drawing reads anything from the sphere: multiband corrections, or the shifts of the flow.
    pub(super) fn reads_sphere(&self) -> bool {
        self.is_multiband() || self.flow_map.is_some()
    }

    pub fn is_multiband(&self) -> bool {
        (self.overlap_map.as_ref()).is_some_and(|overlap_map| !overlap_map.shares.is_empty())
    }

    /// Whether the seams are to follow the content.
    pub fn has_content_seams(&self) -> bool {
        self.is_multiband() && self.settings.seams == Seams::Content
    }

    /// The value of each [`Field`] at a camera's pixel.
    pub(super) fn fields(&self, camera: usize, pixel: DVec2) -> [f64; 3] {
        let vignetting = if self.has_photometry {
            self.rig.cameras[camera].vignetting(pixel)
        } else {
            1.0
        };
        [pixel.x + 0.5, pixel.y + 0.5, 1.0 / vignetting]
    }
}

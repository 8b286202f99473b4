//! What the GPU holds to draw a moving plan without a mesh.

use std::sync::Arc;

use super::arena::{Arena, ArenaPart};
use super::kernels::ViewArgs;
use super::overlap::OverlapArgs;
use crate::driver::cuda::Stream;
use crate::error::Result;
use crate::stitch::plan::{OverlapMap, Plan, Warps};
use crate::stitch::rig::ViewParams;

/// Stands in for the fade width of a hard cut. The deepest camera would get no weight with zero.
const LEAST_FADE_WIDTH: f32 = 1e-6;

#[derive(Default)]
pub struct ViewPass {
    arena: Arena,
    /// The warps that are loaded, with the addresses of their cameras and nodes.
    loaded: Option<(Arc<Warps>, Vec<u64>)>,
}

impl ViewPass {
    /// `warps` and `overlap_args` must be those of the plan's scene.
    pub fn args(
        &mut self,
        stream: &Stream,
        plan: &Plan,
        warps: &Arc<Warps>,
        overlap_args: Option<&OverlapArgs>,
    ) -> Result<ViewArgs> {
        let addresses = match self.loaded.take() {
            Some((loaded, addresses)) if Arc::ptr_eq(&loaded, warps) => addresses,
            _ => self.arena.load(
                stream,
                &[ArenaPart::of(&warps.cameras), ArenaPart::of(&warps.nodes)],
            )?,
        };
        let has_moved = (plan.scene().overlap_map.as_ref()).is_some_and(OverlapMap::has_moved);
        let args = ViewArgs {
            view: ViewParams::of(plan.view()),
            warps: addresses[0],
            nodes: addresses[1],
            shares: overlap_args
                .filter(|_| has_moved)
                .map_or(0, |it| it.bands[1].shares),
            count: warps.cameras.len() as u32,
            fade_width: plan.settings().blend.fade_width().max(LEAST_FADE_WIDTH),
        };
        self.loaded = Some((warps.clone(), addresses));
        Ok(args)
    }
}

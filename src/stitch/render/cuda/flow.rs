//! What the GPU holds for the flow: the scene's flow map, working memory, and the frame before.

use std::sync::Arc;

use bytemuck::Zeroable;

use super::arena::{Arena, ArenaPart};
use super::kernels::FlowArgs;
use crate::driver::cuda::Stream;
use crate::error::Result;
use crate::stitch::plan::flow_map::LABELS;
use crate::stitch::plan::sphere::Level;
use crate::stitch::plan::{FlowMap, Scene};

#[derive(Default)]
pub struct FlowPass {
    arena: Arena,
    shifts_arena: Arena,
    /// The map that is loaded, and the arguments for its next frame.
    loaded: Option<(Arc<FlowMap>, FlowArgs)>,
    /// Whether the previous luma and flow in those arguments hold a frame.
    has_previous: bool,
}

impl FlowPass {
    /// The arguments for the stream's next frame, whose results the frame after it will start from. `None` if
    /// the scene has no flow.
    pub fn next_frame(&mut self, stream: &Stream, scene: &Scene) -> Result<Option<FlowArgs>> {
        let lone = self.lone_frame(stream, scene)?;
        let Some((_, next)) = &mut self.loaded else {
            return Ok(None);
        };
        let args = if self.has_previous { Some(*next) } else { lone };
        std::mem::swap(&mut next.luma, &mut next.previous_luma);
        std::mem::swap(&mut next.flow, &mut next.previous_flow);
        self.has_previous = true;
        Ok(args)
    }

    /// The arguments for a frame that neither reads nor changes what is remembered.
    pub fn lone_frame(&mut self, stream: &Stream, scene: &Scene) -> Result<Option<FlowArgs>> {
        let is_current = |(loaded, _): &(Arc<FlowMap>, _)| {
            (scene.flow_map.as_ref()).is_some_and(|map| Arc::ptr_eq(loaded, map))
        };
        self.loaded = self.loaded.take().filter(is_current);
        if let (None, Some(map)) = (&self.loaded, &scene.flow_map) {
            self.has_previous = false;
            self.loaded = Some((
                map.clone(),
                self.load(stream, map, scene.rig.cameras.len())?,
            ));
        }
        Ok(self.loaded.as_ref().map(|(_, args)| FlowArgs {
            previous_luma: 0,
            previous_flow: 0,
            ..*args
        }))
    }

    pub fn forget_stream(&mut self) {
        self.has_previous = false;
    }

    fn load(&mut self, stream: &Stream, map: &FlowMap, cameras: usize) -> Result<FlowArgs> {
        let per_pixel = |bytes: usize| ArenaPart::Scratch(map.pixels.len() * bytes);
        let per_cell = |bytes: usize| ArenaPart::Scratch(map.width * map.height() / 4 * bytes);
        let mut args = FlowArgs {
            width: map.width as u32,
            height: map.height() as u32,
            most_disparity: map.most_disparity,
            point_count: map.points.len() as u32,
            ..FlowArgs::zeroed()
        };
        let (addresses, parts): (Vec<_>, Vec<_>) = [
            (&mut args.pixels, ArenaPart::of(&map.pixels)),
            (&mut args.cameras, ArenaPart::of(&map.cameras)),
            (&mut args.points, ArenaPart::of(&map.points)),
            (&mut args.luma, per_pixel(size_of::<u16>())),
            (&mut args.previous_luma, per_pixel(size_of::<u16>())),
            (&mut args.census, per_pixel(size_of::<u64>())),
            (&mut args.costs, per_cell(LABELS)),
            (&mut args.paths, per_cell(4 * LABELS)),
            (&mut args.matches, per_cell(size_of::<[f32; 4]>())),
            (&mut args.weighted, per_cell(size_of::<[f32; 4]>())),
            (&mut args.rows, per_cell(size_of::<[f32; 4]>())),
            (&mut args.flow, per_cell(size_of::<[f32; 2]>())),
            (&mut args.previous_flow, per_cell(size_of::<[f32; 2]>())),
        ]
        .into_iter()
        .unzip();
        for (field, address) in addresses.into_iter().zip(self.arena.load(stream, &parts)?) {
            *field = address;
        }
        // The kernels write the shifts only at the map's points.
        let shifts = ArenaPart::Scratch(cameras * Level::FINEST.texels() * size_of::<[f32; 2]>());
        args.shifts = self.shifts_arena.load(stream, &[shifts])?[0];
        self.shifts_arena.clear(stream)?;
        Ok(args)
    }
}

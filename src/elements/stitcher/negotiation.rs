//! Which caps the stitcher's pads take and give.

use glam::UVec2;
use gst_base::prelude::*;
use gst_video::VideoFormat;
use gst_video::prelude::*;
use gst_video::subclass::prelude::*;

use super::caps;
use super::imp::Stitcher;
use super::state::shapes;
use crate::elements::base::KernelBackend;
use crate::error::{Result, error};
use crate::memory::{self, MemoryKind, OutputChoice};

/// The size that cameras are taken to have until one of them tells.
const ASSUMED_SIZE: UVec2 = UVec2::new(640, 360);

impl Stitcher {
    /// Answers queries for contexts and caps. The base class would hold each input to the output's size,
    /// format and memory. Each list of `formats` is preferred to the next, whatever order the peer asks in.
    pub fn answer(&self, formats: &[&[VideoFormat]], query: &mut gst::QueryRef) -> bool {
        let mut possible = (formats.iter())
            .map(|it| caps::limited(memory::template_caps(self.memory_kinds(), it)));
        match query.view_mut() {
            gst::QueryViewMut::Caps(query) => {
                let mut result = gst::Caps::new_empty();
                for caps in possible {
                    result.merge(match query.filter() {
                        Some(filter) => {
                            filter.intersect_with_mode(&caps, gst::CapsIntersectMode::First)
                        }
                        None => caps,
                    });
                }
                query.set_result(&result);
            }
            gst::QueryViewMut::AcceptCaps(query) => {
                query.set_result(possible.any(|caps| query.caps().can_intersect(&caps)))
            }
            _ => return self.contexts.answer(&*self.obj(), query),
        }
        true
    }

    /// The output caps, from those that downstream `offered`. `None` while it waits for an input to have caps.
    pub fn choose_caps(&self, offered: &gst::Caps) -> Result<Option<gst::Caps>> {
        let cameras = self.cameras();
        let inputs: Vec<_> = cameras.iter().filter_map(|pad| pad.video_info()).collect();
        let lacked_caps = {
            let lacks_caps = &mut self.live_start.lock().lacks_caps;
            std::mem::replace(lacks_caps, *lacks_caps && inputs.is_empty())
        };
        if inputs.is_empty() && !lacked_caps {
            return Ok(None);
        }
        let settings = *self.settings.lock();
        let mut allowed = caps::sized(offered, settings.width, settings.height);
        if allowed.is_empty() {
            let (width, height) = (settings.width, settings.height);
            return Err(error!(
                Settings,
                "downstream takes no progressive video with width={width} and height={height}; change those properties, or downstream's caps: {offered}"
            ));
        }
        // Cameras that join or change must not restart an encoder or a recording downstream.
        if let Some(mut current) = self
            .obj()
            .src_pad()
            .current_caps()
            .filter(|current| current.can_intersect(&allowed))
        {
            if !lacked_caps || inputs.is_empty() {
                return Ok(Some(current));
            }
            // What had to be assumed follows the first camera.
            for structure in current.make_mut().iter_mut() {
                structure.remove_fields(["framerate", "width", "height"]);
            }
            allowed = allowed.intersect_with_mode(&current, gst::CapsIntersectMode::First);
        }
        let mut shapes = shapes(&cameras);
        if inputs.is_empty() {
            (shapes.values_mut()).for_each(|shape| *shape = Some(ASSUMED_SIZE.into()));
        }
        let options = settings.options(*self.active.lock());
        let natural = self.with_planner(|planner| planner.natural_size(&shapes, &options))?;
        let element = self.obj();
        let choice = OutputChoice {
            pad: element.src_pad().upcast_ref(),
            contexts: &self.contexts,
            frames: &gst::Caps::new_any(),
            kinds: self.memory_kinds(),
        };
        caps::fixate(choice.among(&allowed).unwrap_or(allowed), natural, &inputs).map(Some)
    }

    /// The kinds of memory that the pads take and give, best first.
    fn memory_kinds(&self) -> &'static [MemoryKind] {
        let wanted = self.settings.lock().backend;
        let active = *self.active.lock();
        MemoryKind::preferred(wanted != KernelBackend::Cpu && active != KernelBackend::Cpu)
    }
}

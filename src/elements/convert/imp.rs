use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use gst::prelude::*;
use gst::subclass::prelude::*;
use gst_base::prelude::*;
use gst_base::subclass::BaseTransformMode;
use gst_base::subclass::prelude::*;
use gst_video::video_meta::{VideoMetaTransformScale, tags};
use gst_video::{VideoCropMeta, VideoRegionOfInterestMeta};
use once_cell::sync::Lazy;
use parking_lot::Mutex;

use super::operation::ConvertOperation;
use super::orientation_tags::OrientationTags;
use super::settings::Settings;
use super::{Scope, colours, fixate};
use crate::colour::ToneMap;
use crate::convert::{ConvertStream, Framing, Rect};
use crate::driver::meta::MatrixTransform;
use crate::elements::base::filter::{self, Filter, FilterImpl};
use crate::memory::MemoryKind;

#[derive(Default)]
pub struct Base {
    pub(super) scope: Mutex<Scope>,
    pub(super) wanted: Mutex<Settings>,
    /// Follows `wanted` only between frames, so that the caps and the picture always agree.
    applied: Mutex<Settings>,
    tags: Mutex<OrientationTags>,
    /// Whether the latest frame had a crop meta, which rules out passing frames through.
    is_cropped: AtomicBool,
    stream: Mutex<Arc<ConvertStream>>,
    conversion: Mutex<Option<Arc<ConvertOperation>>>,
}

#[glib::object_subclass]
impl ObjectSubclass for Base {
    const NAME: &'static str = "GstRsCudaConvertBase";
    const ABSTRACT: bool = true;
    type Type = super::Base;
    type ParentType = Filter;
}

impl ObjectImpl for Base {}
impl GstObjectImpl for Base {}
impl FilterImpl for Base {}

impl ElementImpl for Base {
    filter::kernel_element!(std::convert::identity);
}

impl BaseTransformImpl for Base {
    const MODE: BaseTransformMode = BaseTransformMode::NeverInPlace;
    const PASSTHROUGH_ON_SAME_CAPS: bool = false;
    const TRANSFORM_IP_ON_PASSTHROUGH: bool = false;

    fn stop(&self) -> Result<(), gst::ErrorMessage> {
        self.forget_tags();
        *self.conversion.lock() = None;
        *self.stream.lock() = Arc::default();
        self.parent_stop()
    }

    fn transform_caps(
        &self,
        direction: gst::PadDirection,
        caps: &gst::Caps,
        filter: Option<&gst::Caps>,
    ) -> Option<gst::Caps> {
        let opened = fixate::open(caps, *self.scope.lock());
        self.parent_transform_caps(direction, &opened, filter)
    }

    fn fixate_caps(
        &self,
        direction: gst::PadDirection,
        caps: &gst::Caps,
        other: gst::Caps,
    ) -> gst::Caps {
        let orientation = self.applied.lock().orientation();
        let closest = fixate::closest(caps, &other, *self.scope.lock(), orientation);
        self.parent_fixate_caps(direction, caps, closest)
    }

    fn set_caps(&self, input: &gst::Caps, output: &gst::Caps) -> Result<(), gst::LoggableError> {
        self.parent_set_caps(input, output)?;
        Ok(self.configure(input, output)?)
    }

    fn propose_allocation(
        &self,
        decided: Option<&gst::query::Allocation>,
        query: &mut gst::query::Allocation,
    ) -> Result<(), gst::LoggableError> {
        self.parent_propose_allocation(decided, query)?;
        // In CUDA memory `videocrop` has no other way to crop, so this is offered in passthrough too.
        let is_cuda = query
            .get()
            .0
            .is_some_and(|caps| MemoryKind::of_caps(caps) == MemoryKind::Cuda);
        if (decided.is_some() || is_cuda) && query.find_allocation_meta::<VideoCropMeta>().is_none()
        {
            query.add_allocation_meta::<VideoCropMeta>(None);
        }
        Ok(())
    }

    fn sink_event(&self, event: gst::Event) -> bool {
        match event.view() {
            gst::EventView::StreamStart(_) => self.forget_tags(),
            gst::EventView::Caps(_) => self.apply_settings(),
            gst::EventView::Tag(tags) => {
                return self.parent_sink_event(self.follow_orientation_tag(tags));
            }
            _ => {}
        }
        self.parent_sink_event(event)
    }

    fn submit_input_buffer(&self, discont: bool, input: gst::Buffer) -> crate::error::Flow {
        let element = self.obj();
        if element.has_active_control_bindings()
            && let Ok(segment) = element.segment().downcast::<gst::ClockTime>()
            && let Some(time) = segment.to_stream_time(input.pts())
        {
            // A binding without a value at this time leaves its property as it is.
            let _ = element.sync_values(time);
        }
        self.apply_settings();
        let follows_tag = self.applied.lock().follows_tag();
        let corrections = self.tags.lock().corrections(follows_tag);
        for event in corrections {
            self.parent_sink_event(event);
        }
        let is_cropped = input.meta::<VideoCropMeta>().is_some();
        if self.is_cropped.swap(is_cropped, Ordering::Relaxed) != is_cropped
            && (self.filter()).configure_again(|input, output| self.configure(input, output))
        {
            element.reconfigure_src();
        }
        self.parent_submit_input_buffer(discont, input)
    }

    /// Keeps the metas that still hold, moves those that can be with the picture, and drops the rest.
    fn transform_meta<'a>(
        &self,
        output: &mut gst::BufferRef,
        meta: gst::MetaRef<'a, gst::Meta>,
        input: &'a gst::BufferRef,
    ) -> bool {
        let Some(conversion) = self.conversion.lock().clone() else {
            return false;
        };
        if meta.api() == VideoCropMeta::meta_api()
            || (meta.has_tag::<tags::Colorspace>() && !conversion.keeps_colour())
        {
            return false;
        }
        let cropped = input.meta::<VideoCropMeta>().is_some();
        let placed = meta.has_tag::<tags::Size>() || meta.has_tag::<tags::Orientation>();
        if !placed || (conversion.keeps_geometry() && !cropped) {
            return self.parent_transform_meta(output, meta, input);
        }
        let Ok((frame, crop)) = conversion.source(input) else {
            return false;
        };
        let framing = Framing {
            crop,
            ..conversion.framing
        };
        // A meta that does not support the transform is dropped.
        if let Some(region) = meta.downcast_ref::<VideoRegionOfInterestMeta>() {
            place_region(region, &framing, output);
        } else if framing == Framing::whole(&frame, &conversion.output) {
            let _ = meta.transform(
                output,
                &VideoMetaTransformScale::new(&frame, &conversion.output),
            );
        } else {
            let [from, to] = [crop, framing.picture]
                .map(|it| [it.start[0], it.start[1], it.size[0], it.size[1]]);
            let matrix =
                MatrixTransform::new((&frame, from), (&conversion.output, to), framing.matrix());
            let _ = meta.transform(output, &matrix);
        }
        false
    }
}

impl Base {
    fn configure(&self, input: &gst::Caps, output: &gst::Caps) -> Result<(), glib::BoolError> {
        let filter = &self.filter();
        let (from, to) = (colours::describe(input)?, colours::describe(output)?);
        let framing = self.applied.lock().framing(&from, &to);
        let tone = ToneMap::between(input, output);
        let conversion = Arc::new(ConvertOperation::new(
            filter,
            self.stream.lock().clone(),
            from,
            to,
            framing,
            tone,
        ));
        let same_memory = MemoryKind::of_caps(input) == MemoryKind::of_caps(output);
        filter.set_passthrough(
            same_memory
                && conversion.keeps_geometry()
                && conversion.keeps_colour()
                && !self.is_cropped.load(Ordering::Relaxed),
        );
        let passthrough = filter.is_passthrough();
        gst::debug!(
            filter::CAT,
            imp = self,
            "Converting with {framing:?} and {tone:?}, passthrough: {passthrough}"
        );
        filter.set_operation(conversion.clone());
        *self.conversion.lock() = Some(conversion);
        Ok(())
    }

    fn apply_settings(&self) {
        let wanted = *self.wanted.lock();
        let before = std::mem::replace(&mut *self.applied.lock(), wanted);
        if before != wanted {
            self.filter()
                .renegotiate(|input, output| self.configure(input, output));
        }
    }

    fn filter(&self) -> Filter {
        self.obj().clone().upcast()
    }

    fn forget_tags(&self) {
        self.wanted.lock().tagged = Default::default();
        *self.tags.lock() = OrientationTags::default();
    }

    /// Notes the orientation in a tag event, and returns the event to pass on.
    fn follow_orientation_tag(&self, event: &gst::event::Tag) -> gst::Event {
        let (mut wanted, mut tags) = (self.wanted.lock(), self.tags.lock());
        let passed_on = tags.note(event, wanted.follows_tag());
        wanted.tagged = tags.orientation();
        passed_on
    }
}

/// Adds a region of the input to `output`, unless it is cropped away.
fn place_region(
    region: &VideoRegionOfInterestMeta,
    framing: &Framing,
    output: &mut gst::BufferRef,
) {
    let (x, y, width, height) = region.rect();
    let rect = Rect {
        start: [x, y],
        size: [width, height],
    };
    let Some(Rect {
        start: [x, y],
        size: [width, height],
    }) = framing.place(rect)
    else {
        return;
    };
    let mut placed =
        VideoRegionOfInterestMeta::add(output, region.roi_type(), (x, y, width, height));
    placed.set_id(region.id());
    placed.set_parent_id(region.parent_id());
    for param in region.params() {
        placed.add_param(param.to_owned());
    }
}

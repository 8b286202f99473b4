use gst::prelude::*;
use gst::subclass::prelude::*;
use gst_base::prelude::*;
use gst_base::subclass::BaseTransformMode;
use gst_base::subclass::prelude::*;
use gst_video::{VideoInfo, VideoInterlaceMode};
use once_cell::sync::Lazy;
use parking_lot::{Mutex, MutexGuard};

use super::history::History;
use super::settings::{Mode, Settings};
use super::weave::Weave;
use super::{caps, timing};
use crate::elements::base;
use crate::elements::base::filter::{self, Filter, FilterImpl};
use crate::elements::base::properties::{
    HasProperties, Property, enumeration, object_properties, setting,
};
use crate::error::{Flow, error};
use crate::memory::{MemoryKind, with_kinds};

#[derive(Default)]
pub struct Deinterlace {
    wanted: Mutex<Settings>,
    /// Follows `wanted` only between frames, so that the caps and the frames always agree. It is absent
    /// until there is a stream.
    applied: Mutex<Option<Settings>>,
    latency: Mutex<gst::ClockTime>,
}

#[glib::object_subclass]
impl ObjectSubclass for Deinterlace {
    const NAME: &'static str = "GstRsCudaDeinterlace";
    type Type = super::Deinterlace;
    type ParentType = Filter;
}

impl HasProperties for Deinterlace {
    fn declare() -> Vec<Property<Self>> {
        vec![
            setting!(
                enumeration("mode").mutable_playing(),
                mode,
                "Mode",
                "Which frames to deinterlace"
            ),
            setting!(
                enumeration("fields").mutable_playing(),
                fields,
                "Fields",
                "Which fields become frames"
            ),
            setting!(
                enumeration("tff").mutable_playing(),
                layout,
                "Field order",
                "Which field of a frame is the earlier"
            ),
        ]
    }
}

impl ObjectImpl for Deinterlace {
    object_properties!();

    fn constructed(&self) {
        self.parent_constructed();
        // Upstream would else be offered downstream's frame rate before the one that doubles to it.
        self.obj().set_prefer_passthrough(false);
    }
}

impl GstObjectImpl for Deinterlace {}
impl FilterImpl for Deinterlace {}

impl ElementImpl for Deinterlace {
    base::element_metadata!(
        "CUDA deinterlacer",
        "Filter/Effect/Video/Deinterlace/Hardware",
        "Makes progressive video from interlaced video on the GPU, adapting to motion"
    );

    filter::kernel_element!(caps::with_alternate);
}

impl BaseTransformImpl for Deinterlace {
    const MODE: BaseTransformMode = BaseTransformMode::NeverInPlace;
    const PASSTHROUGH_ON_SAME_CAPS: bool = false;
    const TRANSFORM_IP_ON_PASSTHROUGH: bool = false;

    fn stop(&self) -> Result<(), gst::ErrorMessage> {
        *self.applied.lock() = None;
        *self.latency.lock() = gst::ClockTime::ZERO;
        self.parent_stop()
    }

    fn transform_caps(
        &self,
        direction: gst::PadDirection,
        caps: &gst::Caps,
        filter: Option<&gst::Caps>,
    ) -> Option<gst::Caps> {
        let transformed = caps::transform(&self.in_force(), direction, &caps::woven(caps));
        if direction == gst::PadDirection::Sink {
            return self.parent_transform_caps(direction, &transformed, filter);
        }
        let all =
            caps::with_alternate(self.parent_transform_caps(direction, &transformed, None)?);
        Some(match filter {
            Some(filter) => filter.intersect_with_mode(&all, gst::CapsIntersectMode::First),
            None => all,
        })
    }

    /// Only here is it known that `input` is a stream's own caps, in which no interlace mode means progressive.
    fn fixate_caps(
        &self,
        direction: gst::PadDirection,
        input: &gst::Caps,
        allowed: gst::Caps,
    ) -> gst::Caps {
        let (gst::PadDirection::Sink, Ok(info)) = (direction, VideoInfo::from_caps(input)) else {
            return self.parent_fixate_caps(direction, input, allowed);
        };
        let (settings, input) = (self.in_force(), &caps::woven(input));
        let deinterlaces = settings.applies_to(&info)
            && (settings.mode == Mode::Interlaced || self.downstream_takes_progressive(input));
        let frames = match deinterlaces {
            true => caps::deinterlaced(settings.fields, input),
            false => input.clone(),
        };
        // With `fields=auto` there are two frame rates, the better one first.
        let possible = frames
            .iter_with_features()
            .find_map(|(structure, features)| {
                let frames = gst::Caps::from_iter([(structure.to_owned(), features.to_owned())]);
                let offered = with_kinds(&frames, &MemoryKind::ALL);
                let common = allowed.intersect_with_mode(&offered, gst::CapsIntersectMode::First);
                (!common.is_empty()).then_some((frames, common))
            });
        match possible {
            Some((frames, common)) => self.parent_fixate_caps(direction, &frames, common),
            None => {
                if deinterlaces {
                    let refusal = error!(
                        Settings,
                        "the next element does not take the frame rate of {frames}. Set fields=auto, or add videorate"
                    );
                    self.post_error_message(refusal.to_message());
                }
                gst::Caps::new_empty()
            }
        }
    }

    fn set_caps(&self, input: &gst::Caps, output: &gst::Caps) -> Result<(), gst::LoggableError> {
        self.parent_set_caps(input, output)?;
        Ok(self.configure(input, output)?)
    }

    fn query(&self, direction: gst::PadDirection, query: &mut gst::QueryRef) -> bool {
        let answered = BaseTransformImplExt::parent_query(self, direction, query);
        if let (true, gst::QueryViewMut::Latency(query)) = (answered, query.view_mut()) {
            let ((live, min, max), ours) = (query.result(), *self.latency.lock());
            query.set(live, min.saturating_add(ours), max.opt_saturating_add(ours));
        }
        answered
    }

    fn sink_event(&self, event: gst::Event) -> bool {
        if event.type_() == gst::EventType::Caps {
            self.apply_settings();
        }
        self.parent_sink_event(event)
    }

    fn submit_input_buffer(&self, discont: bool, input: gst::Buffer) -> Flow {
        self.apply_settings();
        self.parent_submit_input_buffer(discont, input)
    }
}

impl Deinterlace {
    fn settings(&self) -> MutexGuard<'_, Settings> {
        self.wanted.lock()
    }

    fn in_force(&self) -> Settings {
        let applied = *self.applied.lock();
        applied.unwrap_or_else(|| *self.settings())
    }

    fn downstream_takes_progressive(&self, input: &gst::Caps) -> bool {
        let progressive = with_kinds(&caps::progressive_at_any_rate(input), &MemoryKind::ALL);
        let accepted = self.obj().src_pad().peer_query_caps(Some(&progressive));
        accepted.can_intersect(&progressive)
    }

    fn configure(&self, input: &gst::Caps, output: &gst::Caps) -> Result<(), glib::BoolError> {
        let (element, settings) = (self.obj(), self.in_force());
        let (given, to) = (VideoInfo::from_caps(input)?, VideoInfo::from_caps(output)?);
        let from = VideoInfo::from_caps(&caps::woven(input))?;
        let weaves = given.interlace_mode() == VideoInterlaceMode::Alternate;
        let deinterlaces = settings.applies_to(&from) && !to.is_interlaced();
        gst::debug!(
            filter::CAT,
            imp = self,
            "Deinterlacing: {deinterlaces}, with {settings:?}"
        );
        let fields_waited = 2 * u64::from(deinterlaces) + u64::from(weaves);
        let latency = timing::latency(&from) * fields_waited / 2;
        let history =
            deinterlaces.then(|| Box::new(History::new(settings, from.clone(), &to)) as _);
        element.upcast_ref::<Filter>().set_sequence(match weaves {
            true => Some(Box::new(Weave::new(given, from, history))),
            false => history,
        });
        let same_memory = MemoryKind::of_caps(input) == MemoryKind::of_caps(output);
        element.set_passthrough(same_memory && !deinterlaces && !weaves);
        if std::mem::replace(&mut *self.latency.lock(), latency) != latency {
            // Without a bus there is no pipeline to tell.
            let _ = element.post_message(gst::message::Latency::builder().src(&*element).build());
        }
        Ok(())
    }

    fn apply_settings(&self) {
        let wanted = *self.settings();
        let before = self.applied.lock().replace(wanted);
        if before.is_some_and(|before| before != wanted) {
            let filter = self.obj().clone().upcast::<Filter>();
            filter.renegotiate(|input, output| self.configure(input, output));
        }
    }
}

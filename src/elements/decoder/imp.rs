//! The virtual methods.

use std::marker::PhantomData;
use std::sync::Arc;

use gst::prelude::*;
use gst::subclass::ElementMetadata;
use gst_video::prelude::*;
use gst_video::subclass::prelude::*;
use gst_video::{VideoCodecFrame, VideoDecoder};
use parking_lot::{Mutex, MutexGuard};

use super::backend::{self, Chooser, Status};
use super::format::InputState;
use super::input::DecoderInput;
use super::output::{self, DecoderOutput};
use super::runner::{Flow, SharedCanceller};
use super::selection::{Selection, WantedTimes};
use super::settings::{Backend, Settings};
use super::variants::Variant;
use super::{CAT, hardware, negotiation};
use crate::codec::decode::nvdec;
use crate::codec::stream_lock::unlocked;
use crate::codec::syntax::{Coding, Cut, Framer};
use crate::elements::base;
use crate::elements::base::per_gpu;
use crate::elements::base::properties::object_properties;
use crate::elements::base::segment_done::SegmentDone;
use crate::error::error;
use crate::fallback;
use crate::memory::{Contexts, MemoryKind};
use crate::trace::Metrics;

/// An unparsed stream is searched for the next access unit this much at a time.
const PARSE_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct NvDecoder<V> {
    settings: Mutex<Settings>,
    pub(super) status: Arc<Mutex<Status>>,
    pub(super) contexts: Arc<Contexts>,
    pub(super) wanted_times: WantedTimes,
    /// The streaming thread keeps it locked while it waits for the output.
    input: Mutex<Option<DecoderInput>>,
    output: Mutex<Option<Arc<DecoderOutput>>>,
    framer: Mutex<Option<Framer>>,
    canceller: SharedCanceller,
    segment_done: SegmentDone,
    metrics: Metrics,
    variant: PhantomData<V>,
}

/// An [`NvDecoder`] that has a GType.
pub trait Registered:
    ObjectSubclass<Type: IsA<VideoDecoder> + IsA<gst::Element> + IsA<gst::Object> + IsA<glib::Object>>
{
}

impl<T> Registered for T where
    T: ObjectSubclass<
        Type: IsA<VideoDecoder> + IsA<gst::Element> + IsA<gst::Object> + IsA<glib::Object>,
    >
{
}

impl<V: Variant> NvDecoder<V>
where
    Self: Registered,
{
    pub(super) fn settings(&self) -> MutexGuard<'_, Settings> {
        self.settings.lock()
    }

    pub(super) fn stats(&self) -> gst::Structure {
        let mut stats = self.metrics.stats();
        stats.set("engines", self.status.lock().engines);
        stats
    }

    fn element(&self) -> VideoDecoder {
        self.obj().upcast_ref::<VideoDecoder>().clone()
    }

    fn with_input(
        &self,
        work: impl FnOnce(&mut DecoderInput, &VideoDecoder) -> Flow,
    ) -> crate::error::Flow {
        let mut input = self.input.lock();
        let input = input.as_mut().ok_or(gst::FlowError::Flushing)?;
        work(input, &self.element()).map(|()| gst::FlowSuccess::Ok)
    }

    fn output(&self) -> Result<Arc<DecoderOutput>, gst::LoggableError> {
        self.output
            .lock()
            .clone()
            .ok_or_else(|| gst::loggable_error!(CAT, "Not started"))
    }

    fn cancel(&self) {
        if let Some(canceller) = &*self.canceller.lock() {
            canceller.cancel();
        }
    }

    /// The stream that `caps` describe, if the element refuses it because the GPU cannot decode it.
    ///
    /// It does so where the CPU is ruled out, and where `decodebin` offers it a new stream. That bin then
    /// tries another GPU's decoder, or else the software decoder that we would have used.
    fn declined(&self, caps: &gst::CapsRef) -> Option<Coding> {
        let (element, gpu) = (self.element(), self.contexts.likely_device());
        let autoplugger_is_probing = !element.sink_pad().has_current_caps()
            && hardware::gpus_for(V::CODEC).contains(&gpu)
            && negotiation::is_autoplugged(&element);
        let is_auto = self.settings.lock().backend == Backend::Auto;
        hardware::unsupported_stream(gpu, V::CODEC, caps)
            .filter(|_| is_auto && (autoplugger_is_probing || !fallback::cpu_allowed()))
    }

    /// A pad refuses caps that it does not accept with no more than "not negotiated". This says why.
    fn explain_declined_caps(&self) {
        let explain = |pad: &gst::Pad, info: &mut gst::PadProbeInfo| {
            if let Some(gst::EventView::Caps(event)) = info.event().map(|event| event.view())
                && let Some(element) = pad
                    .parent()
                    .and_downcast::<<Self as ObjectSubclass>::Type>()
                && let Some(coding) = Self::from_obj(&element).declined(event.caps())
            {
                let refusal = error!(Unsupported, "NVDEC on this GPU does not decode {coding}");
                let check = |backend| match backend {
                    Backend::Nvdec => Err(refusal.clone()),
                    _ => Ok(()),
                };
                let _ =
                    fallback::choose(Backend::Auto, check).map_err(|error| error.post(&element));
            }
            gst::PadProbeReturn::Ok
        };
        self.element()
            .sink_pad()
            .add_probe(gst::PadProbeType::EVENT_DOWNSTREAM, explain);
    }

    /// Delivers finished frames ahead of an event or query. A failure can be ignored here, because the
    /// next buffer meets it again.
    fn settle(&self) {
        let _ = self.with_input(DecoderInput::settle);
    }
}

impl<V: Variant> ObjectImpl for NvDecoder<V>
where
    Self: Registered,
{
    object_properties!();

    fn constructed(&self) {
        self.parent_constructed();
        base::name_after_factory(&*self.obj());
        let element = self.element();
        element.set_use_default_pad_acceptcaps(true);
        element
            .sink_pad()
            .set_pad_flags(gst::PadFlags::ACCEPT_TEMPLATE | gst::PadFlags::ACCEPT_INTERSECT);
        self.contexts
            .set_device_id(per_gpu::default_device_id(&element));
        self.contexts.set_suitable(hardware::gpus_for(V::CODEC));
        if !fallback::cpu_allowed() {
            self.explain_declined_caps();
        }
    }
}

impl<V: Variant> GstObjectImpl for NvDecoder<V> where Self: Registered {}

impl<V: Variant> ElementImpl for NvDecoder<V>
where
    Self: Registered,
{
    fn metadata() -> Option<&'static ElementMetadata> {
        Some(Box::leak(Box::new(ElementMetadata::new(
            &format!("NVDEC {} decoder", V::CODEC),
            "Codec/Decoder/Video/Hardware",
            &format!(
                "Decodes {} on all of a GPU's decode engines, or in software",
                V::CODEC
            ),
            base::AUTHOR,
        ))))
    }

    fn pad_templates() -> &'static [gst::PadTemplate] {
        let pads = [
            ("sink", gst::PadDirection::Sink, V::sink_caps()),
            ("src", gst::PadDirection::Src, negotiation::template_caps()),
        ];
        let templates = pads.map(|(name, direction, caps)| {
            gst::PadTemplate::new(name, direction, gst::PadPresence::Always, &caps)
                .expect("the caps are valid")
        });
        Box::leak(Box::new(templates))
    }

    fn change_state(
        &self,
        transition: gst::StateChange,
    ) -> Result<gst::StateChangeSuccess, gst::StateChangeError> {
        if transition == gst::StateChange::PausedToReady {
            self.cancel();
        }
        self.parent_change_state(transition)
    }

    fn post_message(&self, message: gst::Message) -> bool {
        base::count_qos_drop(&message, *CAT, &self.metrics);
        self.parent_post_message(message)
    }
}

impl<V: Variant> VideoDecoderImpl for NvDecoder<V>
where
    Self: Registered,
{
    /// Applications and autopluggers go to READY to learn whether a decoder can be used.
    fn open(&self) -> Result<(), gst::ErrorMessage> {
        let backend = self.settings.lock().backend;
        Ok(backend::check_available(
            backend,
            V::CODEC,
            self.contexts.likely_device(),
        )?)
    }

    fn start(&self) -> Result<(), gst::ErrorMessage> {
        let element = self.element();
        self.metrics.reset();
        self.metrics.set_name(&element.name());
        self.metrics.set_memory_in(MemoryKind::System.name());
        let settings = *self.settings.lock();
        let chooser = Chooser::new(
            &element,
            settings,
            &self.contexts,
            Arc::clone(&self.status),
            self.metrics.clone(),
        )
        .inspect_err(|_| self.contexts.release())?;
        let output = Arc::new(DecoderOutput::new(
            Arc::clone(&self.contexts),
            self.metrics.clone(),
        ));
        let canceller = Arc::clone(&self.canceller);
        *self.input.lock() = Some(DecoderInput::new(
            V::CODEC,
            chooser,
            Selection::new(Arc::clone(&self.wanted_times)),
            Arc::clone(&output),
            canceller,
            self.metrics.clone(),
        ));
        *self.output.lock() = Some(output);
        // Until caps say otherwise, as when a file is linked straight in.
        element.set_packetized(V::CODEC.nal().is_none());
        Ok(())
    }

    fn stop(&self) -> Result<(), gst::ErrorMessage> {
        unlocked(&self.element(), || self.segment_done.wait());
        self.flush();
        self.input.lock().take();
        self.output.lock().take();
        if let Some(gpu) = self.contexts.held_gpu() {
            nvdec::leave(gpu.context());
        }
        self.contexts.release();
        Ok(())
    }

    fn set_format(&self, state: &InputState) -> Result<(), gst::LoggableError> {
        gst::debug!(
            CAT,
            imp = self,
            "Negotiated {} in",
            state.caps_owned().unwrap_or_else(gst::Caps::new_any)
        );
        let configured = self.with_input(|input, element| {
            let parsed = input
                .set_state(state)
                .map_err(|error| error.post(element))?;
            element.set_packetized(parsed);
            Ok(())
        });
        configured
            .map(drop)
            .map_err(|_| gst::loggable_error!(CAT, "Unusable caps"))
    }

    fn parse(
        &self,
        _frame: &VideoCodecFrame,
        adapter: &gst_base::Adapter,
        at_eos: bool,
    ) -> crate::error::Flow {
        let available = adapter.available();
        if available == 0 {
            return Ok(gst_video::VIDEO_DECODER_FLOW_NEED_DATA);
        }
        let mut data = vec![0; available.min(PARSE_BYTES)];
        adapter
            .copy(0, &mut data)
            .map_err(|_| gst::FlowError::Error)?;
        let whole = data.len() == available;
        let codec = V::CODEC.nal().ok_or(gst::FlowError::NotNegotiated)?;
        let cut = self
            .framer
            .lock()
            .get_or_insert_with(|| Framer::new(codec))
            .cut(&data, at_eos && whole);
        let (Cut::End(length) | Cut::More(length)) = cut;
        let element = self.element();
        element.add_to_frame(length as i32);
        match cut {
            Cut::End(_) => element.have_frame(),
            Cut::More(_) if whole => Ok(gst_video::VIDEO_DECODER_FLOW_NEED_DATA),
            Cut::More(_) => Ok(gst::FlowSuccess::Ok),
        }
    }

    fn handle_frame(&self, frame: VideoCodecFrame) -> crate::error::Flow {
        self.with_input(|input, element| input.handle(element, frame))
    }

    fn drain(&self) -> crate::error::Flow {
        self.with_input(DecoderInput::drain)
    }

    fn finish(&self) -> crate::error::Flow {
        base::check_last_frames(&*self.obj(), self.with_input(DecoderInput::finish))
    }

    fn flush(&self) -> bool {
        self.framer.lock().take();
        if let Some(input) = &mut *self.input.lock() {
            input.flush(&self.element());
        }
        true
    }

    fn negotiate(&self) -> Result<(), gst::LoggableError> {
        if self.output()?.defer_negotiation() {
            Ok(())
        } else {
            self.parent_negotiate()
        }
    }

    fn decide_allocation(
        &self,
        query: &mut gst::query::Allocation,
    ) -> Result<(), gst::LoggableError> {
        let element = self.element();
        self.output()?
            .decide_allocation(&element, query)
            .map_err(|error| {
                let _ = output::post(&element, &error);
                gst::loggable_error!(CAT, "{error}")
            })
    }

    fn caps(&self, filter: Option<&gst::Caps>) -> gst::Caps {
        // A capsfilter after a file needs one fixed answer, not the choice of two alignments.
        let template = self.element().sink_pad().pad_template_caps();
        match filter.filter(|filter| filter.is_fixed() && filter.is_subset(&template)) {
            Some(fixed) => fixed.clone(),
            None => self.parent_caps(filter),
        }
    }

    fn sink_event(&self, event: gst::Event) -> bool {
        match event.view() {
            gst::EventView::FlushStart(_) => self.cancel(),
            gst::EventView::Gap(_) => self.settle(),
            gst::EventView::StreamStart(start) => {
                let identity = (start.stream_id().to_owned(), start.group_id());
                // The base class first drains the old stream, whose last bytes may be still unread.
                let handled = self.parent_sink_event(event);
                if let Some(input) = &mut *self.input.lock() {
                    input.begin_stream(&self.element(), identity);
                }
                return handled;
            }
            gst::EventView::SegmentDone(_) => {
                let this = self.ref_counted();
                let handle = move || _ = this.parent_sink_event(event);
                self.segment_done.defer(self.element().sink_pad(), handle);
                return true;
            }
            gst::EventView::Segment(segment) => {
                self.settle();
                if let Ok(output) = self.output() {
                    output.next_segment();
                }
                // A capsfilter can claim alignment for a file that it never looked into.
                if segment.segment().format() == gst::Format::Bytes {
                    self.element().set_packetized(V::CODEC.nal().is_none());
                    if let Some(input) = &mut *self.input.lock() {
                        input.note_untimed();
                    }
                }
            }
            _ => {}
        }
        self.parent_sink_event(event)
    }

    fn sink_query(&self, query: &mut gst::QueryRef) -> bool {
        match query.view_mut() {
            gst::QueryViewMut::Drain(_) => self.settle(),
            gst::QueryViewMut::AcceptCaps(query) if self.declined(query.caps()).is_some() => {
                gst::debug!(
                    CAT,
                    imp = self,
                    "Refusing {}, which the GPU does not decode",
                    query.caps()
                );
                query.set_result(false);
                return true;
            }
            _ => {}
        }
        self.contexts.answer(&*self.obj(), query) || self.parent_sink_query(query)
    }

    fn src_query(&self, query: &mut gst::QueryRef) -> bool {
        self.contexts.answer(&*self.obj(), query) || self.parent_src_query(query)
    }
}

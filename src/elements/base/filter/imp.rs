use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use gst::prelude::*;
use gst::subclass::prelude::*;
use gst_base::prelude::*;
use gst_base::subclass::BaseTransformMode;
use gst_base::subclass::base_transform::GenerateOutputSuccess;
use gst_base::subclass::prelude::*;
use gst_video::VideoInfo;
use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use super::order::Order;
use super::{CAT, Io, Operation, SEQUENCE_HOLDS, Sequence};
use crate::driver::gstcuda;
use crate::elements::base::output_queue::{OutputFrame, OutputQueue};
use crate::elements::base::properties::{HasProperties, Property, object_properties};
use crate::elements::base::segment_done::SegmentDone;
use crate::elements::base::{self, FallbackWarning, KernelBackend};
use crate::error::{Error, Flow, error};
use crate::fallback::{self, Backend};
use crate::memory::{
    Contexts, Exporter, FrameWork, Gpu, Importer, MemoryKind, OutputChoice, with_kinds,
};
use crate::trace::{Counter, Metrics};

/// Frames in flight: enough to keep the bus busy while a sleeping thread wakes.
const DEPTH: usize = 6;
/// With GL memory at either end, enough for one batch to be copied while the next is queued.
const GL_DEPTH: usize = 16;

/// What exists between `start` and `stop`.
struct Running {
    output_queue: OutputQueue,
    importer: Importer,
    exporter: Mutex<Option<Arc<Exporter>>>,
    frames: AtomicU64,
    /// The timestamp at which the latest frame ends, unless the base class has pushed that frame.
    position: Mutex<Option<gst::ClockTime>>,
    /// A copy for queries. Reading the base class's takes the stream lock, which a paused push holds.
    segment: Mutex<gst::Segment>,
}

impl Running {
    /// Gives the next output frame its number, and moves the position to its end.
    fn number(&self, frame: &gst::BufferRef) -> u64 {
        let duration = frame.duration().unwrap_or_default();
        *self.position.lock() = frame.pts().map(|pts| pts.saturating_add(duration));
        self.frames.fetch_add(1, Ordering::Relaxed)
    }
}

#[derive(Default)]
pub struct Filter {
    contexts: Contexts,
    pub(super) metrics: Metrics,
    pub(super) operation: Mutex<Option<Arc<dyn Operation>>>,
    /// It is locked while its frames are pushed, so only serialised calls may wait for it.
    sequence: Mutex<Option<Box<dyn Sequence>>>,
    has_sequence: AtomicBool,
    pub(super) preferred_kind: OnceCell<MemoryKind>,
    fallback_warning: FallbackWarning,
    running: Mutex<Option<Arc<Running>>>,
    segment_done: SegmentDone,
    pub(super) order: Mutex<Order>,
}

#[glib::object_subclass]
impl ObjectSubclass for Filter {
    const NAME: &'static str = "GstRsCudaFilter";
    const ABSTRACT: bool = true;
    type Type = super::Filter;
    type ParentType = gst_base::BaseTransform;
}

impl HasProperties for Filter {
    fn declare() -> Vec<Property<Self>> {
        Property::<Self>::common(|it| &it.contexts, |it| it.metrics.stats()).into()
    }
}

impl ObjectImpl for Filter {
    object_properties!();

    fn constructed(&self) {
        self.parent_constructed();
        base::name_after_factory(&*self.obj());
        self.obj().set_gap_aware(true);
    }
}

impl GstObjectImpl for Filter {}

impl ElementImpl for Filter {
    fn post_message(&self, message: gst::Message) -> bool {
        base::count_qos_drop(&message, *CAT, &self.metrics);
        self.parent_post_message(message)
    }
}

impl BaseTransformImpl for Filter {
    const MODE: BaseTransformMode = BaseTransformMode::NeverInPlace;
    const PASSTHROUGH_ON_SAME_CAPS: bool = false;
    const TRANSFORM_IP_ON_PASSTHROUGH: bool = false;

    fn start(&self) -> Result<(), gst::ErrorMessage> {
        let element = self.obj();
        self.metrics.set_name(&element.name());
        self.metrics.reset();
        self.fallback_warning.reset();
        let importer = self
            .choose_backend()
            .and_then(|()| Importer::new(&self.contexts, &*element, &self.metrics))
            .inspect_err(|_| self.contexts.release())?;
        let push = |pad: &gst::Pad, buffer| pad.push(buffer);
        *self.running.lock() = Some(Arc::new(Running {
            output_queue: OutputQueue::new(element.src_pad(), &self.metrics, *CAT, push),
            importer,
            exporter: Mutex::default(),
            frames: AtomicU64::new(0),
            position: Mutex::default(),
            segment: Mutex::default(),
        }));
        Ok(())
    }

    fn stop(&self) -> Result<(), gst::ErrorMessage> {
        self.segment_done.wait();
        let running = self.running.lock().take();
        drop(running);
        self.set_sequence(None);
        *self.operation.lock() = None;
        *self.order.lock() = Order::default();
        self.contexts.release();
        Ok(())
    }

    fn transform_caps(
        &self,
        _direction: gst::PadDirection,
        caps: &gst::Caps,
        filter: Option<&gst::Caps>,
    ) -> Option<gst::Caps> {
        let mut all = caps.clone();
        all.merge(with_kinds(caps, MemoryKind::preferred(true)));
        Some(filter.map_or_else(
            || all.clone(),
            |filter| filter.intersect_with_mode(&all, gst::CapsIntersectMode::First),
        ))
    }

    /// Prefers the subclass's kind of memory, if it has one, and then that of the input, which saves a copy.
    fn fixate_caps(
        &self,
        direction: gst::PadDirection,
        caps: &gst::Caps,
        other: gst::Caps,
    ) -> gst::Caps {
        let element = self.obj();
        let kinds: Vec<_> = (self.preferred_kind.get().copied().into_iter())
            .chain([MemoryKind::of_caps(caps)])
            .chain(MemoryKind::preferred(true).iter().copied())
            .collect();
        let choice = OutputChoice {
            pad: element.src_pad(),
            contexts: &self.contexts,
            frames: caps,
            kinds: &kinds,
        };
        let best = (direction == gst::PadDirection::Sink).then(|| choice.among(&other));
        self.parent_fixate_caps(direction, caps, best.flatten().unwrap_or(other))
    }

    fn set_caps(&self, input: &gst::Caps, output: &gst::Caps) -> Result<(), gst::LoggableError> {
        let running = self.running()?;
        self.finish_sequence();
        running.output_queue.drain();
        // The templates allow any size, but GStreamer cannot describe a frame of 4 GB.
        let describe = |caps| {
            VideoInfo::from_caps(caps).map_err(|_| {
                self.refuse(&error!(
                    Unsupported,
                    "cannot make frames of {caps}. Use a smaller size"
                ))
            })
        };
        describe(output)?;
        describe(input)?;
        self.metrics.set_memory_in(MemoryKind::behind(input).name());
        self.metrics
            .set_memory_out(MemoryKind::behind(output).name());
        gst::debug!(CAT, imp = self, "Negotiated {input} in, and {output} out");
        self.obj().set_passthrough(input == output);
        Ok(())
    }

    fn propose_allocation(
        &self,
        decided: Option<&gst::query::Allocation>,
        query: &mut gst::query::Allocation,
    ) -> Result<(), gst::LoggableError> {
        if decided.is_none() {
            return self.parent_propose_allocation(decided, query);
        }
        // The importer adds two buffers for the copies that are under way.
        let held = DEPTH as u32 - 2
            + SEQUENCE_HOLDS * u32::from(self.has_sequence.load(Ordering::Relaxed));
        let proposed = self
            .running()?
            .importer
            .propose_allocation(&self.contexts, query, held);
        proposed.map_err(|error| gst::loggable_error!(CAT, "{error}"))
    }

    fn decide_allocation(
        &self,
        query: &mut gst::query::Allocation,
    ) -> Result<(), gst::LoggableError> {
        let running = self.running()?;
        // Downstream may offer the same pool again, which has to be inactive by then.
        *running.exporter.lock() = None;
        let open =
            match self.operation.lock().is_some() || self.has_sequence.load(Ordering::Relaxed) {
                true => Exporter::ordered,
                false => Exporter::new,
            };
        let exporter = open(
            &self.contexts,
            self.obj().upcast_ref::<gst::Element>(),
            &self.metrics,
            query,
        )
        .map_err(|error| self.refuse(&error))?;
        *running.exporter.lock() = Some(Arc::new(exporter));
        // The base class would deactivate the pool at the next negotiation, even if it is chosen again.
        while query.allocation_pools().next().is_some() {
            query.remove_nth_allocation_pool(0);
        }
        Ok(())
    }

    fn query(&self, direction: gst::PadDirection, query: &mut gst::QueryRef) -> bool {
        if direction == gst::PadDirection::Sink && query.is_serialized() {
            if let gst::QueryView::Drain(_) = query.view() {
                self.finish_sequence();
            }
            self.drain();
        }
        // The base class moves its position only for buffers that it pushes itself.
        if let gst::QueryViewMut::Position(query) = query.view_mut()
            && query.format() == gst::Format::Time
            && let Ok(running) = self.running()
            && let Some(end) = { *running.position.lock() }
            && let Ok(segment) = { running.segment.lock().clone() }.downcast::<gst::ClockTime>()
            && let Some(position) = segment.to_stream_time(end.min(segment.stop().unwrap_or(end)))
        {
            query.set(position);
            return true;
        }
        self.contexts.answer(&*self.obj(), query)
            || BaseTransformImplExt::parent_query(self, direction, query)
    }

    fn sink_event(&self, event: gst::Event) -> bool {
        if event.type_() == gst::EventType::SegmentDone {
            let this = self.ref_counted();
            self.segment_done.defer(self.obj().sink_pad(), move || {
                this.finish_sequence();
                this.drain();
                this.parent_sink_event(event);
            });
            return true;
        }
        if let (true, Ok(running)) = (event.is_serialized(), self.running()) {
            if ends_sequence(&event) {
                self.finish_sequence();
            } else if event.type_() == gst::EventType::FlushStop
                && let Some(sequence) = &mut *self.sequence.lock()
            {
                sequence.discard(&self.obj());
            }
            running.output_queue.drain_before(event.type_());
            if let gst::EventType::Segment | gst::EventType::FlushStop = event.type_() {
                *running.position.lock() = None;
                *self.order.lock() = Order::default();
            }
            if let gst::EventView::Segment(event) = event.view() {
                *running.segment.lock() = event.segment().clone();
            }
            self.drain();
        }
        self.parent_sink_event(event)
    }

    fn submit_input_buffer(&self, discont: bool, input: gst::Buffer) -> Flow {
        let element = self.obj();
        let pad = element.src_pad();
        if pad.needs_reconfigure() {
            self.drain();
            // Downstream may want what only an element further up can make, such as another size.
            // That one has been asked too, and its frames in flight go on under the old caps.
            if self.downstream_rejects_current_input() && pad.check_reconfigure() {
                let flow = self.parent_submit_input_buffer(discont, input);
                pad.mark_reconfigure();
                return flow;
            }
        }
        self.parent_submit_input_buffer(discont, input)
    }

    fn generate_output(&self) -> Result<GenerateOutputSuccess, gst::FlowError> {
        let Some(mut input) = self.take_queued_buffer() else {
            return Ok(GenerateOutputSuccess::NoOutput);
        };
        if self.obj().is_passthrough() {
            if let Ok(running) = self.running() {
                *running.position.lock() = None;
            }
            self.order.lock().keep(&mut input);
            self.count_passthrough(&input);
            return Ok(GenerateOutputSuccess::Buffer(input));
        }
        self.process(input).map(|_| GenerateOutputSuccess::NoOutput)
    }

    /// The picture is unchanged, so every meta still holds but those tied to the input's memory.
    fn transform_meta<'a>(
        &self,
        _output: &mut gst::BufferRef,
        meta: gst::MetaRef<'a, gst::Meta>,
        _input: &'a gst::BufferRef,
    ) -> bool {
        ![
            gst_gl::GLSyncMeta::meta_api(),
            gst::ParentBufferMeta::meta_api(),
        ]
        .contains(&meta.api())
    }
}

impl Filter {
    fn choose_backend(&self) -> Result<(), Error> {
        // This is the one exception to `fallback`. On a machine without a GPU the transfers pass frames
        // through, which is nothing to warn of. A converter warns when it first has work to do.
        if let Err(reason) = gstcuda::available() {
            gst::debug!(CAT, imp = self, "Chose backend=cpu: {reason}");
            self.metrics.set_backend(KernelBackend::Cpu.nick());
            return Ok(());
        }
        self.open_backend(|_| Ok(()), || Ok(()))
    }

    pub(super) fn open_backend<T>(
        &self,
        on_gpu: impl Fn(&Gpu) -> Result<T, Error>,
        on_cpu: impl Fn() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let element = self.obj();
        let (choice, opened) = fallback::choose(KernelBackend::Auto, |backend| match backend {
            KernelBackend::Cuda => on_gpu(&self.contexts.gpu(&*element)?),
            _ => on_cpu(),
        })?;
        self.metrics.set_backend(choice.backend.nick());
        self.fallback_warning.announce(&*element, *CAT, &choice);
        Ok(opened)
    }

    fn count_passthrough(&self, buffer: &gst::BufferRef) {
        gst::log!(
            CAT,
            imp = self,
            "Passing the frame at {} through",
            buffer.pts().display()
        );
        self.metrics.count(Counter::Frames);
    }

    fn running(&self) -> Result<Arc<Running>, gst::LoggableError> {
        self.running
            .lock()
            .clone()
            .ok_or_else(|| gst::loggable_error!(CAT, "not started"))
    }

    /// Waits until every frame has been pushed, and every input released.
    pub(super) fn drain(&self) {
        let Ok(running) = self.running() else { return };
        running.output_queue.drain();
        let exporter = running.exporter.lock().clone();
        if let Some(Err(error)) = exporter.map(|exporter| exporter.settle()) {
            let _ = error.post(&*self.obj());
        }
    }

    /// Whether output caps are set, and downstream now takes nothing that the input can be made into.
    fn downstream_rejects_current_input(&self) -> bool {
        let element = self.obj();
        let input = element.sink_pad().current_caps();
        element.src_pad().has_current_caps()
            && input.is_some_and(|caps| element.sink_pad().query_caps(Some(&caps)).is_empty())
    }

    fn refuse(&self, error: &Error) -> gst::LoggableError {
        self.post_error_message(error.to_message());
        gst::loggable_error!(CAT, "{error}")
    }

    pub(super) fn set_sequence(&self, sequence: Option<Box<dyn Sequence>>) {
        self.has_sequence
            .store(sequence.is_some(), Ordering::Relaxed);
        *self.sequence.lock() = sequence;
    }

    /// No buffer can take a refusal of these frames upstream. If it lasts, the next frame meets it too.
    pub(super) fn finish_sequence(&self) {
        if let Some(sequence) = &mut *self.sequence.lock() {
            let flow = sequence.finish(&self.obj());
            let _ = base::check_last_frames(&*self.obj(), flow);
        }
    }

    fn process(&self, input: gst::Buffer) -> Flow {
        if let Some(sequence) = &mut *self.sequence.lock() {
            return sequence.push(input, &self.obj());
        }
        let Some(operation) = self.operation.lock().clone() else {
            return self.forward(input);
        };
        let (kind, metadata) = (MemoryKind::of_buffer(&input), self.metadata_of(&input)?);
        self.send(kind, metadata, |io| operation.process(input, io))
    }

    pub(super) fn forward(&self, mut input: gst::Buffer) -> Flow {
        let (running, exporter) = self.output()?;
        let kind = MemoryKind::of_buffer(&input);
        if !exporter.passes(&input) {
            return self.send(kind, self.metadata_of(&input)?, |io| {
                io.exporter.transfer(input, io.frame).map(FrameWork::Queued)
            });
        }
        self.order.lock().keep(&mut input);
        let _latency_span = self.metrics.latency_span(running.number(&input));
        self.metrics.set_memory_in(kind.name());
        running.output_queue.drain();
        self.count_passthrough(&input);
        self.obj().src_pad().push(input)
    }

    pub(super) fn metadata_of(
        &self,
        input: &gst::BufferRef,
    ) -> Result<gst::Buffer, gst::FlowError> {
        let mut metadata = gst::Buffer::new();
        self.parent_copy_metadata(input, metadata.make_mut())
            .map_err(|_| gst::FlowError::Error)?;
        Ok(metadata)
    }

    fn output(&self) -> Result<(Arc<Running>, Arc<Exporter>), gst::FlowError> {
        let running = self.running().map_err(|_| gst::FlowError::Flushing)?;
        let exporter = running.exporter.lock().clone();
        Ok((running, exporter.ok_or(gst::FlowError::NotNegotiated)?))
    }

    pub(super) fn send(
        &self,
        input_kind: MemoryKind,
        mut metadata: gst::Buffer,
        work: impl FnOnce(&Io<'_>) -> Result<FrameWork, Error>,
    ) -> Flow {
        let (running, exporter) = self.output()?;
        self.order.lock().keep(&mut metadata);
        let frame = running.number(&metadata);
        let latency_span = self.metrics.latency_span(frame);
        self.metrics.set_memory_in(input_kind.name());
        let io = Io {
            importer: &running.importer,
            exporter: &exporter,
            frame,
        };
        let work = work(&io).map_err(|error| error.post(&*self.obj()))?;
        let depth = match [input_kind, exporter.kind()].contains(&MemoryKind::Gl) {
            true => GL_DEPTH,
            false => DEPTH,
        };
        running.output_queue.send(
            OutputFrame {
                work,
                metadata,
                latency_span,
            },
            depth,
        )
    }
}

/// Whether no frame soon follows `event`, or none that belongs with those before it.
fn ends_sequence(event: &gst::EventRef) -> bool {
    use gst::EventType::{Eos, Gap, Segment, StreamGroupDone, StreamStart};
    matches!(
        event.type_(),
        Eos | Gap | Segment | StreamGroupDone | StreamStart
    ) || event.has_name("GstEventStillFrame")
}

//! Finding and sharing an element's CUDA and GL contexts through GstContext.

use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};

use gst::prelude::*;
use gst_gl::prelude::*;
use parking_lot::Mutex;

use super::element_handle::{ElementHandle, Reported};
use super::gl::copy_queue::GlCopyQueue;
use super::{CAT, Gpu};
use crate::driver::gstcuda::{self, CONTEXT_TYPE};
use crate::error::{Result, error};
use crate::trace::Metrics;

const GL_DISPLAY: &str = "gst.gl.GLDisplay";
const GL_APPLICATION: &str = "gst.gl.app_context";
const GL_LOCAL: &str = "gst.gl.local_context";

/// The contexts of one element. It needs no `set_context` of its own: GstElement stores what it is given.
///
/// [`Contexts::gpu`] and [`Contexts::gl`] query neighbours and post messages, so call them with no
/// lock held that a query or a property getter takes.
pub struct Contexts {
    device_id: AtomicI32,
    suitable: Mutex<Vec<u32>>,
    /// A failure is kept too, so that all parts of the element agree on whether it has a GPU.
    gpu: Mutex<Option<Result<Gpu>>>,
    gl: Mutex<Option<gst_gl::GLContext>>,
    gl_copy_queue: Mutex<Arc<GlCopyQueue>>,
    reported: Reported,
}

impl Default for Contexts {
    fn default() -> Self {
        Self {
            device_id: AtomicI32::new(-1),
            suitable: Mutex::default(),
            gpu: Mutex::default(),
            gl: Mutex::default(),
            gl_copy_queue: Mutex::default(),
            reported: Reported::default(),
        }
    }
}

impl Contexts {
    /// The value of `cuda-device-id`; -1 follows the shared context.
    pub fn device_id(&self) -> i32 {
        self.device_id.load(Ordering::Relaxed)
    }

    /// Applies from the next [`Contexts::gpu`] after a [`Contexts::release`].
    pub fn set_device_id(&self, id: i32) {
        self.device_id.store(id, Ordering::Relaxed);
    }

    /// The GPUs that have the engine that the element needs. Unless `cuda-device-id` says otherwise, it
    /// follows a shared context only on one of these, and else takes the first. With none, any will do.
    pub fn set_suitable(&self, gpus: Vec<u32>) {
        *self.suitable.lock() = gpus;
    }

    /// The GPU that the element holds, or would take by itself.
    pub fn likely_device(&self) -> u32 {
        let held = self.held_gpu().map(|gpu| gpu.context().device().id);
        held.or(self.candidates().first().copied()).unwrap_or(0)
    }

    /// The element's GPU. At the first call it takes a context that is offered. If there is none, it opens
    /// the device's primary context and announces that to the pipeline.
    pub fn gpu(&self, element: &impl IsA<gst::Element>) -> Result<Gpu> {
        if let Some(gpu) = self.gpu.lock().clone() {
            return gpu;
        }
        gstcuda::available()?;
        let element = element.upcast_ref();
        let candidates = self.candidates();
        let take = |offer: &gst::ContextRef| offered_on(offer, &candidates);
        // A bin hands all its elements the context that was announced last. With several GPUs that
        // may be another branch's, and every frame would then cross between them.
        let neighbour_on_other_gpu = || {
            let stored = take(&*element.context(CONTEXT_TYPE)?)?;
            let neighbours = ask_neighbours(element, CONTEXT_TYPE, take)?;
            Some(neighbours).filter(|gpu| gpu.context().device().id != stored.context().device().id)
        };
        let offered = neighbour_on_other_gpu().or_else(|| find(element, CONTEXT_TYPE, take));
        let created = offered.is_none();
        let gpu = offered.map_or_else(|| Gpu::primary(self.likely_device()), Ok);
        let gpu = self.gpu.lock().get_or_insert(gpu).clone()?;
        let origin = if created { "its own" } else { "a shared" };
        let device = gpu.context().device();
        gst::debug!(
            CAT,
            obj = element,
            "Using {origin} CUDA context on GPU {} ({})",
            device.id,
            device.name
        );
        if created {
            announce(element, gpu.offer());
        }
        Ok(gpu)
    }

    /// The GPUs that the element may take, best first. Empty if any will do.
    fn candidates(&self) -> Vec<u32> {
        u32::try_from(self.device_id()).map_or_else(|_| self.suitable.lock().clone(), |id| vec![id])
    }

    /// The GPU to offer a neighbour that asks before this element has started. There is one if
    /// `cuda-device-id` is set, or if GPU 0, which the neighbour would take, does not suit this element.
    fn gpu_to_offer_before_start(&self, element: &gst::Element) -> Option<Gpu> {
        let candidates = self.candidates();
        let id = *candidates
            .first()
            .filter(|&&id| id > 0 || self.device_id() == 0)?;
        let take = |offer: &gst::ContextRef| offered_on(offer, &candidates);
        let stored = element.context(CONTEXT_TYPE).and_then(|offer| take(&offer));
        stored
            .or_else(|| ask_application(element, CONTEXT_TYPE, take))
            .or_else(|| Gpu::primary(id).ok())
    }

    /// The GPU, if [`Contexts::gpu`] has found one.
    pub fn held_gpu(&self) -> Option<Gpu> {
        self.gpu.lock().as_ref()?.as_ref().ok().cloned()
    }

    /// A neighbour's GL context, or a new one that shares with the application's.
    pub fn gl(&self, element: &impl IsA<gst::Element>) -> Result<gst_gl::GLContext> {
        if let Some(context) = self.gl.lock().clone() {
            return Ok(context);
        }
        let element = element.upcast_ref();
        let context = match ask_neighbours(element, GL_LOCAL, gl_context_in) {
            Some(context) => context,
            None => create_gl_context(element)?,
        };
        Ok(self.gl.lock().get_or_insert(context).clone())
    }

    /// Answers a context query, on any pad. False for other queries, and for contexts that are neither held nor named.
    pub fn answer(&self, element: &impl IsA<gst::Element>, query: &mut gst::QueryRef) -> bool {
        let gst::QueryViewMut::Context(query) = query.view_mut() else {
            return false;
        };
        let gl = self.gl.lock().clone();
        let offer = match query.context_type() {
            CONTEXT_TYPE => self
                .held_gpu()
                .or_else(|| self.gpu_to_offer_before_start(element.upcast_ref()))
                .map(|gpu| gpu.offer()),
            GL_DISPLAY => gl.map(|gl| offer_display(&gl.display())),
            GL_LOCAL => gl.map(|gl| {
                let mut offer = gst::Context::new(GL_LOCAL, false);
                offer.make_mut().structure_mut().set("context", gl);
                offer
            }),
            _ => None,
        };
        offer.map(|offer| query.set_context(&offer)).is_some()
    }

    /// Lets go of the contexts. Call it when the element closes.
    pub fn release(&self) {
        *self.gl_copy_queue.lock() = Arc::default();
        self.reported.lock().clear();
        *self.gl.lock() = None;
        *self.gpu.lock() = None;
    }

    pub(super) fn element_handle(
        &self,
        element: &impl IsA<gst::Element>,
        metrics: &Metrics,
    ) -> ElementHandle {
        ElementHandle::new(element.upcast_ref(), metrics, self.reported.clone())
    }

    pub(super) fn gl_copy_queue(&self) -> Arc<GlCopyQueue> {
        self.gl_copy_queue.lock().clone()
    }
}

/// GStreamer's order: a context already set, downstream, upstream, then the bin and the application.
fn find<T>(
    element: &gst::Element,
    context_type: &str,
    take: impl Fn(&gst::ContextRef) -> Option<T>,
) -> Option<T> {
    (element.context(context_type).and_then(|offer| take(&offer)))
        .or_else(|| ask_neighbours(element, context_type, &take))
        .or_else(|| ask_application(element, context_type, &take))
}

fn ask_application<T>(
    element: &gst::Element,
    context_type: &str,
    take: impl Fn(&gst::ContextRef) -> Option<T>,
) -> Option<T> {
    let _ = element.post_message(
        gst::message::NeedContext::builder(context_type)
            .src(element)
            .build(),
    );
    element.context(context_type).and_then(|offer| take(&offer))
}

fn offered_on(offer: &gst::ContextRef, candidates: &[u32]) -> Option<Gpu> {
    Gpu::offered_by(offer)
        .filter(|gpu| candidates.is_empty() || candidates.contains(&gpu.context().device().id))
}

fn ask_neighbours<T>(
    element: &gst::Element,
    context_type: &str,
    take: impl Fn(&gst::ContextRef) -> Option<T>,
) -> Option<T> {
    element
        .src_pads()
        .into_iter()
        .chain(element.sink_pads())
        .find_map(|pad| {
            let mut query = gst::query::Context::new(context_type);
            pad.peer_query(&mut query)
                .then(|| query.context().and_then(&take))?
        })
}

fn announce(element: &gst::Element, offer: gst::Context) {
    // Outside a bin there is no bus, and nobody to tell.
    let _ = element.post_message(
        gst::message::HaveContext::builder(offer)
            .src(element)
            .build(),
    );
}

fn gl_context_in(offer: &gst::ContextRef) -> Option<gst_gl::GLContext> {
    offer.structure().get("context").ok()
}

fn offer_display(display: &gst_gl::GLDisplay) -> gst::Context {
    let mut offer = gst::Context::new(GL_DISPLAY, true);
    offer.make_mut().set_gl_display(display);
    offer
}

fn create_gl_context(element: &gst::Element) -> Result<gst_gl::GLContext> {
    let display = find(element, GL_DISPLAY, |offer| offer.gl_display()).unwrap_or_else(|| {
        let display = gst_gl::GLDisplay::new();
        announce(element, offer_display(&display));
        display
    });
    let application = find(element, GL_APPLICATION, gl_context_in);
    let display = display.object_lock();
    let context = gst_gl::GLDisplay::create_context(&display, application.as_ref()).map_err(|cause| {
        error!(
            Unavailable,
            "cannot create a GL context ({cause}). Without a display, set GST_GL_PLATFORM=egl GST_GL_WINDOW=egl-device"
        )
    })?;
    // This fails only when the thread has a context already, and a new context has a new thread.
    let _ = gst_gl::GLDisplay::add_context(&display, &context);
    Ok(context)
}

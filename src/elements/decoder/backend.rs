//! Chooses the backend for each sequence.

use std::sync::Arc;

use gst::prelude::*;
use gst_video::VideoDecoder;
use gst_video::prelude::*;
use parking_lot::Mutex;

use super::hardware;
use super::settings::{Backend, Settings};
use crate::codec::decode::software::{
    Software, {self},
};
use crate::codec::decode::{Decoder, nvdec};
use crate::codec::syntax::{Codec, Coding, Sequence};
use crate::driver::{cuda, gstcuda};
use crate::elements::base::{
    Fallback, {self},
};
use crate::error;
use crate::error::{Kind, Result};
use crate::memory::{Contexts, Gpu, SurfaceWrapper};
use crate::trace::Metrics;

/// What the element's read-only properties tell. It outlasts the stream.
#[derive(Debug, Default, Clone, Copy)]
pub struct Status {
    /// `Auto` until the first picture.
    pub backend: Backend,
    /// The most decoders that have run at once.
    pub engines: u32,
}

/// Fails if `backend` can decode no stream of `codec` on this machine. It opens no GPU.
pub fn check_available(backend: Backend, codec: Codec, gpu: u32) -> Result<()> {
    let on_nvdec = || {
        gstcuda::available()?;
        let name = &cuda::device(gpu)?.name;
        nvdec::load()?;
        match hardware::gpus_for(codec).contains(&gpu) {
            true => Ok(()),
            false => Err(error!(
                Unavailable,
                "the driver reports no {codec} decoder on the {name}. gst-nvcodec doctor lists what each GPU decodes"
            )),
        }
    };
    match backend {
        Backend::Nvdec => on_nvdec(),
        Backend::Software => software::available(codec),
        Backend::Auto => on_nvdec().or_else(|reason| match reason.kind() {
            Kind::Settings => Err(reason),
            _ => base::check_cpu_allowed(&reason).and_then(|()| software::available(codec)),
        }),
    }
}

pub struct Chooser {
    settings: Settings,
    /// The GPU, or why NVDEC cannot be used at all.
    gpu: Result<Gpu>,
    live: bool,
    /// What the open decoder was made for, if it is on NVDEC.
    on_nvdec: Option<Coding>,
    fallback: Fallback,
    status: Arc<Mutex<Status>>,
    metrics: Metrics,
}

impl Chooser {
    /// Fails if it is clear already that no permitted backend can run.
    pub fn new(
        element: &VideoDecoder,
        settings: Settings,
        contexts: &Contexts,
        status: Arc<Mutex<Status>>,
        metrics: Metrics,
    ) -> Result<Self> {
        let gpu = match settings.backend {
            Backend::Software => Err(error!(Unavailable, "backend=software was chosen")),
            _ => contexts
                .gpu(element)
                .and_then(|gpu| nvdec::load().map(|()| gpu)),
        };
        let fallback = Fallback::default();
        match (&gpu, settings.backend) {
            (Err(reason), Backend::Auto) if reason.kind() == Kind::Unavailable => {
                fallback.to_cpu(element, reason)?
            }
            (Err(reason), Backend::Auto | Backend::Nvdec) => return Err(reason.clone()),
            _ => {}
        }
        *status.lock() = Status::default();
        Ok(Self {
            settings,
            gpu,
            live: false,
            on_nvdec: None,
            fallback,
            status,
            metrics,
        })
    }

    /// `previous` is the drained decoder of the sequence before, which is kept if it will do.
    pub fn open(
        &mut self,
        element: &VideoDecoder,
        sequence: &Sequence,
        previous: Option<Box<dyn Decoder>>,
    ) -> Result<Box<dyn Decoder>> {
        if previous.is_none() {
            let mut query = gst::query::Latency::new();
            self.live = element.sink_pad().peer_query(&mut query) && query.result().0;
        }
        let continues = |from: Coding| nvdec::can_continue(&from, &sequence.coding);
        let previous = previous.filter(|_| self.on_nvdec.is_some_and(continues));
        self.on_nvdec = None;
        if self.settings.backend != Backend::Software {
            let may_fall_back = |kind| {
                self.settings.backend == Backend::Auto
                    && matches!(kind, Kind::Unavailable | Kind::Unsupported)
            };
            match self.open_nvdec(element, sequence, previous) {
                Ok(decoder) => {
                    self.on_nvdec = Some(sequence.coding);
                    self.announce(element, Backend::Nvdec, "nvdec");
                    return Ok(decoder);
                }
                Err(reason) if may_fall_back(reason.kind()) => {
                    self.fallback.to_cpu(element, &reason)?
                }
                Err(error) => return Err(error),
            }
        }
        let decoder = Software::new(sequence, self.live, self.metrics.clone())?;
        self.announce(element, Backend::Software, "software");
        Ok(Box::new(decoder))
    }

    fn open_nvdec(
        &self,
        element: &VideoDecoder,
        sequence: &Sequence,
        previous: Option<Box<dyn Decoder>>,
    ) -> Result<Box<dyn Decoder>> {
        let context = self.gpu.as_ref().map_err(Clone::clone)?.context();
        match previous {
            Some(decoder) => nvdec::check(context, sequence).map(|_| decoder),
            None => nvdec::open(
                context,
                sequence,
                self.settings
                    .for_nvdec(self.live, SurfaceWrapper::may_suit(element.src_pad())),
                self.metrics.clone(),
            ),
        }
    }

    fn announce(&self, element: &VideoDecoder, backend: Backend, nick: &str) {
        self.metrics.set_backend(nick);
        if std::mem::replace(&mut self.status.lock().backend, backend) != backend {
            element.notify("active-backend");
        }
    }

    pub fn is_live(&self) -> bool {
        self.live
    }

    /// The frames that go in before the first comes out.
    pub fn delay(&self, sequence: &Sequence) -> u32 {
        // Off the live path, frames that were kept back go out as soon as the input pauses.
        let kept = self
            .on_nvdec
            .filter(|_| self.live)
            .map(|_| self.settings.display_delay(true));
        sequence.reorder_delay(self.live) + kept.unwrap_or(0)
    }

    pub fn note_engines(&self, engines: usize) {
        let mut status = self.status.lock();
        status.engines = status.engines.max(engines as u32);
    }
}

//! Chooses the backend for each sequence.

use std::sync::Arc;

use gst::prelude::*;
use gst_video::VideoDecoder;
use gst_video::prelude::*;
use parking_lot::Mutex;

use super::settings::{Backend, Settings};
use super::{CAT, hardware};
use crate::codec::decode::software::{self, Software};
use crate::codec::decode::{Decoder, FieldWeaver, nvdec};
use crate::codec::syntax::{Codec, Coding, Sequence};
use crate::driver::{cuda, gstcuda};
use crate::elements::base::FallbackWarning;
use crate::error::{Result, error};
use crate::fallback::{self, Backend as _};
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
    let check = |backend| match backend {
        Backend::Nvdec => on_nvdec(),
        _ => software::available(codec),
    };
    fallback::choose(backend, check).map(drop)
}

pub fn upstream_is_live(element: &VideoDecoder) -> bool {
    let mut query = gst::query::Latency::new();
    element.sink_pad().peer_query(&mut query) && query.result().0
}

pub struct Chooser {
    settings: Settings,
    /// The GPU, or why NVDEC cannot be used at all.
    gpu: Result<Gpu>,
    live: bool,
    /// What the open decoder was made for, if it is on NVDEC.
    on_nvdec: Option<Coding>,
    /// The open decoder is inside a [`FieldWeaver`].
    weaves: bool,
    fallback_warning: FallbackWarning,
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
        let (choice, ()) = fallback::choose(settings.backend, |backend| match backend {
            Backend::Nvdec => gpu.clone().map(drop),
            _ => Ok(()),
        })?;
        let fallback_warning = FallbackWarning::default();
        if choice.reason.is_some() {
            fallback_warning.announce(element, *CAT, &choice);
        }
        *status.lock() = Status::default();
        Ok(Self {
            settings,
            gpu,
            live: false,
            on_nvdec: None,
            weaves: false,
            fallback_warning,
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
            self.live = upstream_is_live(element);
        }
        let continues = |from: Coding| nvdec::can_continue(&from, &sequence.coding);
        let mut previous =
            previous.filter(|_| !self.weaves && self.on_nvdec.is_some_and(continues));
        self.on_nvdec = None;
        let (choice, decoder) = fallback::choose(self.settings.backend, |backend| match backend {
            Backend::Nvdec => self.open_nvdec(element, sequence, previous.take()),
            _ => Ok(Box::new(Software::new(
                sequence,
                self.live,
                self.metrics.clone(),
            )?)),
        })?;
        gst::debug!(
            CAT,
            obj = element,
            "Decoding {}, live: {}",
            sequence.coding,
            self.live
        );
        self.on_nvdec = (choice.backend == Backend::Nvdec).then_some(sequence.coding);
        self.fallback_warning.announce(element, *CAT, &choice);
        self.metrics.set_backend(choice.backend.nick());
        if std::mem::replace(&mut self.status.lock().backend, choice.backend) != choice.backend {
            element.notify("active-backend");
        }
        self.weaves = sequence.field_pictures;
        Ok(match self.weaves {
            true => Box::new(FieldWeaver::new(decoder)),
            false => decoder,
        })
    }

    pub fn is_on_nvdec(&self) -> bool {
        self.on_nvdec.is_some()
    }

    pub fn starts_on_all_engines(&self) -> bool {
        self.settings.eager_engines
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

    pub fn is_live(&self) -> bool {
        self.live
    }

    /// The frames that go in before the first comes out.
    pub fn delay(&self, sequence: &Sequence) -> u32 {
        // The display delay adds latency only to a live stream. A file's frames go out whenever its input pauses.
        let kept = self
            .on_nvdec
            .filter(|_| self.live)
            .map(|_| self.settings.display_delay(true));
        let pictures = sequence.reorder_delay(self.live) + kept.unwrap_or(0);
        match sequence.field_pictures {
            // A first field also waits for its second.
            true => (pictures + 1).div_ceil(2),
            false => pictures,
        }
    }

    pub fn note_engines(&self, element: &VideoDecoder, engines: usize) {
        let mut status = self.status.lock();
        if engines as u32 > status.engines {
            status.engines = engines as u32;
            gst::debug!(CAT, obj = element, "Decoders in use: {engines}");
        }
    }
}

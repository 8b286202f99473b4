//! Runs a backend: on the streaming thread if the stream is live, where a hand-over between
//! threads would only add delay, and on [`DecodeThreads`] otherwise.

use std::sync::Arc;

use gst::prelude::*;
use parking_lot::Mutex;

use super::output::DecoderOutput;
use crate::codec::decode::{
    Canceller, DecodeThreads, Decoded, Decoder, Downstream, Emit, Hints, OutputPool, Unit,
};
use crate::codec::stream_lock::unlocked;
use crate::error::Result;

pub type Flow = Result<(), gst::FlowError>;

/// Lets another thread wake the streaming thread when it waits for the decode threads.
pub type SharedCanceller = Arc<Mutex<Option<Canceller>>>;

/// The element's source pad, as the decode threads see it.
struct Source {
    output: Arc<DecoderOutput>,
    element: glib::WeakRef<gst_video::VideoDecoder>,
}

impl Downstream for Source {
    fn wants(&self, frame: u32) -> bool {
        self.output.wants(frame)
    }

    fn output_pool(&self, frame: u32) -> Option<Arc<OutputPool>> {
        self.output.output_pool_ahead(frame)
    }

    fn deliver(&self, results: Vec<Result<Decoded>>) -> Flow {
        let element = self.element.upgrade().ok_or(gst::FlowError::Flushing)?;
        self.output.deliver(&element, results)
    }
}

pub struct Runner {
    /// Absent while the threads have it, and after it has failed.
    decoder: Option<Box<dyn Decoder>>,
    threads: Option<DecodeThreads>,
    live: bool,
    /// A live frame could not be delivered. Later ones would follow a gap, so none is until a flush.
    failed: bool,
    picture_bytes: usize,
    output: Arc<DecoderOutput>,
    canceller: SharedCanceller,
}

impl Runner {
    pub fn new(
        decoder: Box<dyn Decoder>,
        live: bool,
        picture_bytes: usize,
        output: Arc<DecoderOutput>,
        canceller: SharedCanceller,
    ) -> Self {
        Self {
            decoder: Some(decoder),
            threads: None,
            live,
            failed: false,
            picture_bytes,
            output,
            canceller,
        }
    }

    pub fn submit(&mut self, element: &gst_video::VideoDecoder, unit: Unit, hints: Hints) -> Flow {
        if self.live {
            return self.run_here(element, |decoder, emit| decoder.decode(unit, emit));
        }
        if let Some(decoder) = self.decoder.take() {
            let source = Source {
                output: Arc::clone(&self.output),
                element: element.downgrade(),
            };
            let threads =
                DecodeThreads::start(element.upcast_ref(), decoder, self.picture_bytes, source);
            *self.canceller.lock() = Some(threads.canceller());
            self.threads = Some(threads);
        }
        let threads = self.threads.as_mut().ok_or(gst::FlowError::Error)?;
        unlocked(element, || threads.submit(unit, hints))
    }

    pub fn drain(&mut self, element: &gst_video::VideoDecoder) -> Flow {
        match &mut self.threads {
            Some(threads) => unlocked(element, || threads.drain()),
            None => self.run_here(element, |decoder, emit| decoder.drain(emit)),
        }
    }

    /// Like [`Runner::drain`], but waits for nothing.
    pub fn restart(&mut self, element: &gst_video::VideoDecoder) -> Flow {
        match &mut self.threads {
            Some(threads) => {
                threads.restart();
                Ok(())
            }
            None => self.drain(element),
        }
    }

    /// Delivers all that needs no further input, so that an event cannot overtake it.
    pub fn settle(&mut self, element: &gst_video::VideoDecoder) -> Flow {
        match &mut self.threads {
            Some(threads) => unlocked(element, || threads.settle()),
            None => self.run_here(element, |decoder, emit| {
                while decoder.emit_delayed(emit)? {}
                Ok(())
            }),
        }
    }

    /// Discards all work. Extra decoders go idle, and the first stays for what follows.
    pub fn flush(&mut self, element: &gst_video::VideoDecoder) {
        self.failed = false;
        if let Some(threads) = self.threads.take() {
            self.canceller.lock().take();
            if threads.workers() > 1 {
                // The pool has grown by the frames that they finished early.
                self.output.renew_pool();
            }
            self.decoder = unlocked(element, || threads.stop());
        }
        if let Some(decoder) = &mut self.decoder {
            decoder.flush();
        }
    }

    pub fn into_decoder(mut self, element: &gst_video::VideoDecoder) -> Option<Box<dyn Decoder>> {
        self.flush(element);
        self.decoder
    }

    pub fn engines(&self) -> usize {
        self.threads.as_ref().map_or(1, DecodeThreads::workers)
    }

    fn run_here(
        &mut self,
        element: &gst_video::VideoDecoder,
        work: impl FnOnce(&mut dyn Decoder, Emit) -> Result<()>,
    ) -> Flow {
        let decoder = self.decoder.as_deref_mut().ok_or(gst::FlowError::Error)?;
        let failure = Err(gst::FlowError::Error);
        let mut flow = if self.failed { failure } else { Ok(()) };
        let outcome = work(decoder, &mut |decoded| {
            if flow != failure {
                flow = flow.and(self.output.deliver(element, vec![Ok(decoded)]));
            }
            Ok(())
        });
        flow = outcome.map_err(|error| error.post(element)).and(flow);
        self.failed = flow == failure;
        flow
    }
}

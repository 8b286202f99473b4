use std::path::Path;
use std::ptr::NonNull;
use std::sync::{OnceLock, RwLock};

use gst::prelude::*;
use gst::subclass::prelude::*;

use super::buffer_tracker::{self, BufferTracker};
use crate::error::{Flow, Result};
use crate::trace::format::Fact;
use crate::trace::{Note, Recorder, note};

const DEFAULT_FILE: &str = "nvtrace.json";

#[derive(Default, glib::Properties)]
#[properties(wrapper_type = super::NvTrace)]
pub struct NvTrace {
    #[property(get, set, construct, default = Some(DEFAULT_FILE), blurb = "Where to write the trace; %p becomes the process id")]
    file: RwLock<Option<String>>,
    #[property(name = "error", get = Self::error, type = Option<String>, blurb = "Why the trace could not be written, or has ended early")]
    recorder: OnceLock<Result<Recorder>>,
    tracker: BufferTracker,
}

impl NvTrace {
    fn error(&self) -> Option<String> {
        match self.recorder.get()? {
            Ok(recorder) => recorder.failure().map(|error| error.to_string()),
            Err(error) => Some(error.to_string()),
        }
    }
}

#[glib::object_subclass]
impl ObjectSubclass for NvTrace {
    const NAME: &str = "GstRsNvTrace";
    type Type = super::NvTrace;
    type ParentType = gst::Tracer;
}

#[glib::derived_properties]
impl ObjectImpl for NvTrace {
    fn constructed(&self) {
        self.parent_constructed();
        let file = self.obj().file().unwrap_or(DEFAULT_FILE.into());
        let file = file.replace("%p", &std::process::id().to_string());
        if let Err(error) = self
            .recorder
            .get_or_init(|| Recorder::start(Path::new(&file)))
        {
            return glib::g_warning!("nvtrace", "{error}");
        }
        for hook in [
            TracerHook::PadChainPre,
            TracerHook::PadChainPost,
            TracerHook::PadChainListPre,
            TracerHook::PadChainListPost,
            TracerHook::PadPushEventPre,
            TracerHook::ElementPostMessagePre,
            TracerHook::ElementChangeStatePost,
            TracerHook::ObjectDestroyed,
        ] {
            self.register_hook(hook);
        }
    }
}

impl GstObjectImpl for NvTrace {}

impl TracerImpl for NvTrace {
    const USE_STRUCTURE_PARAMS: bool = true;

    fn pad_chain_pre(&self, _: u64, pad: &gst::Pad, buffer: &gst::Buffer) {
        self.tracker.enter(pad, Some(buffer));
    }

    fn pad_chain_post(&self, _: u64, pad: &gst::Pad, _: Flow) {
        buffer_tracker::leave(pad);
    }

    fn pad_chain_list_pre(&self, _: u64, pad: &gst::Pad, list: &gst::BufferList) {
        self.tracker.enter(pad, list.iter().next());
    }

    fn pad_chain_list_post(&self, _: u64, pad: &gst::Pad, _: Flow) {
        buffer_tracker::leave(pad);
    }

    fn pad_push_event_pre(&self, _: u64, pad: &gst::Pad, event: &gst::Event) {
        if event.type_() == gst::EventType::Caps
            && let Some(peer) = pad.peer()
        {
            self.tracker.renegotiated(&peer);
        }
    }

    fn element_post_message_pre(&self, _: u64, element: &gst::Element, message: &gst::Message) {
        // Each bin above the element posts the message again.
        if element.is::<gst::Bin>() && message.src() != Some(element.upcast_ref()) {
            return;
        }
        match message.view() {
            gst::MessageView::Warning(warning) => note(|| {
                Note::fact(Fact::Warning {
                    element: element.name().into(),
                    text: warning.error().to_string(),
                })
            }),
            gst::MessageView::StreamStatus(status)
                if status.type_() == gst::StreamStatusType::Enter =>
            {
                buffer_tracker::thread_started();
            }
            _ => {}
        }
    }

    /// Few applications call `gst_deinit`, so the end of a pipeline is the time to complete the file.
    fn element_change_state_post(
        &self,
        _: u64,
        element: &gst::Element,
        change: gst::StateChange,
        _: Result<gst::StateChangeSuccess, gst::StateChangeError>,
    ) {
        if element.is::<gst::Pipeline>()
            && change.next() < change.current()
            && let Some(Ok(recorder)) = self.recorder.get()
        {
            recorder.flush();
        }
    }

    fn object_destroyed(&self, _: u64, object: NonNull<gst::ffi::GstObject>) {
        self.tracker.forget(object.addr().get());
    }
}

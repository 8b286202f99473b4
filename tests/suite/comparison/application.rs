//! Plays one scenario, as an application would.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use gst::prelude::*;
use gst::{ClockTime, MessageView, PadProbeReturn, PadProbeType, SeekFlags, SeekType, State};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::frames::Frame;
use super::graph::{Graph, PAD_BLOCKED};
use super::scenario::{Action, Scenario};

/// The frame at which the application performs the scenario's action. It is not a key frame.
const ACTION_FRAME: usize = 13;
/// The name of the bus message that tells the application that this frame has arrived.
const ACTION_FRAME_REACHED: &str = "turning-point";

/// The part of the clip that is looped, or played in reverse.
const START: ClockTime = ClockTime::from_mseconds(200);
const STOP: ClockTime = ClockTime::from_mseconds(920);

#[derive(Serialize, Deserialize)]
pub struct Report {
    /// The frames since the last flush or restart.
    pub frames: Vec<Frame>,
    /// How many frames the tail accepted since the last restart.
    pub decoded: usize,
    pub used_our_decoder: bool,
}

struct Application {
    graph: Graph,
    frames: Arc<Mutex<Vec<Frame>>>,
    decoded: Arc<AtomicUsize>,
    /// The flags of the seeks that will answer SEGMENT_DONE, last first.
    loops: Mutex<Vec<SeekFlags>>,
}

pub fn run(scenario: &Scenario, context: Option<&gst::Context>) -> Result<Report, String> {
    let application = Application {
        graph: Graph::new(scenario)?,
        frames: Arc::default(),
        decoded: Arc::default(),
        loops: Mutex::default(),
    };
    if let Some(context) = context {
        application.graph.pipeline.set_context(context);
    }
    let used_our_decoder = application.watch_for_our_decoder();
    application.record();
    let outcome = application.perform(scenario);
    application.graph.stop();
    outcome.map(|()| Report {
        frames: std::mem::take(&mut application.frames.lock()),
        decoded: application.decoded.load(SeqCst),
        used_our_decoder: used_our_decoder.load(SeqCst),
    })
}

/// Calls `act` on the streaming thread, just before [`ACTION_FRAME`] passes `pad`.
fn at_action_frame(pad: &gst::Pad, act: impl Fn(&gst::Element) + Send + Sync + 'static) {
    let count = AtomicUsize::new(0);
    pad.add_probe(PadProbeType::BUFFER, move |pad, _| {
        if count.fetch_add(1, SeqCst) == ACTION_FRAME {
            act(&pad.parent_element().unwrap());
        }
        PadProbeReturn::Ok
    });
}

impl Application {
    fn watch_for_our_decoder(&self) -> Arc<AtomicBool> {
        let is_ours = |element: &gst::Element| {
            element.is::<gst_video::VideoDecoder>() && element.type_().name().starts_with("GstRs")
        };
        let pipeline = &self.graph.pipeline;
        let found = pipeline
            .iterate_recurse()
            .into_iter()
            .flatten()
            .any(|it| is_ours(&it));
        let found = Arc::new(AtomicBool::new(found));
        let flag = Arc::clone(&found);
        pipeline.connect_deep_element_added(move |_, _, element| {
            flag.fetch_or(is_ours(element), SeqCst);
        });
        found
    }

    fn record(&self) {
        let decoded = Arc::clone(&self.decoded);
        let count = move |pad: &gst::Pad, tail: Option<&gst::Object>, buffer| {
            let ghost = pad.downcast_ref::<gst::GhostPad>().unwrap();
            let flow = gst::ProxyPad::chain_default(ghost, tail, buffer);
            if matches!(flow, Ok(_) | Err(gst::FlowError::Eos)) {
                decoded.fetch_add(1, SeqCst);
            }
            flow
        };
        // SAFETY: the pipeline has not started, so no thread is in the pad's chain function.
        unsafe { self.graph.entry().set_chain_function(count) };
        let frames = Arc::clone(&self.frames);
        let kinds = PadProbeType::BUFFER | PadProbeType::EVENT_FLUSH;
        self.graph
            .sink_pad("out")
            .add_probe(kinds, move |pad, info| {
                match (info.buffer(), info.event().map(|event| event.type_())) {
                    (Some(buffer), _) => frames.lock().push(Frame::new(pad, buffer)),
                    (_, Some(gst::EventType::FlushStop)) => frames.lock().clear(),
                    _ => {}
                }
                PadProbeReturn::Ok
            });
    }

    fn perform(&self, scenario: &Scenario) -> Result<(), String> {
        let accurate = SeekFlags::FLUSH | SeekFlags::ACCURATE;
        match scenario.action {
            Action::Play => {}
            Action::SeekWhilePaused => self.seek_paused(1.0, accurate, 520.mseconds(), None)?,
            Action::KeyUnitSeek => {
                let flags = SeekFlags::FLUSH | SeekFlags::KEY_UNIT | SeekFlags::SNAP_BEFORE;
                self.seek_paused(1.0, flags, 600.mseconds(), None)?;
            }
            Action::Reverse => self.seek_paused(-1.0, accurate, START, Some(STOP))?,
            Action::SeekWhilePlaying => {
                self.play_to_action_frame()?;
                self.seek(1.0, accurate, START, None)?;
            }
            Action::SegmentLoop => {
                *self.loops.lock() = vec![SeekFlags::empty(), SeekFlags::SEGMENT];
                self.seek_paused(1.0, accurate | SeekFlags::SEGMENT, START, Some(STOP))?;
                // Elements that read ahead let the demuxer finish the segment while still paused.
                while self.next_message(Some(50.mseconds()))?.is_some() {}
            }
            Action::PauseAndResume => {
                let probe = self.play_to_action_frame()?;
                self.set_state(State::Paused)?;
                self.graph.entry().remove_probe(probe);
                self.wait_until_prerolled()?;
            }
            Action::Restart => {
                self.play_to_action_frame()?;
                self.graph.stop();
                self.frames.lock().clear();
                self.decoded.store(0, SeqCst);
            }
            Action::ChangeProperty => {
                let (name, value) = scenario.tail().change.unwrap();
                at_action_frame(&self.graph.sink_pad("it"), move |it| {
                    it.set_property_from_str(name, value)
                });
            }
            Action::RequestKeyFrame => at_action_frame(&self.graph.sink_pad("it"), |encoder| {
                let request = gst_video::UpstreamForceKeyUnitEvent::builder().all_headers(true);
                encoder
                    .static_pad("src")
                    .unwrap()
                    .send_event(request.build());
            }),
        }
        self.set_state(State::Playing)?;
        self.wait_for(|message| message.type_() == gst::MessageType::Eos)
    }

    fn set_state(&self, state: State) -> Result<(), String> {
        crate::support::pipeline::prepare(&self.graph.pipeline);
        match self.graph.pipeline.set_state(state) {
            Ok(_) => Ok(()),
            // The element that failed has posted the reason.
            Err(_) => self.wait_for(|_| false),
        }
    }

    /// Plays until [`ACTION_FRAME`] reaches the tail. A pad probe blocks it there until a flush, a stop
    /// or the probe's removal, so the stream cannot end before the application has acted.
    fn play_to_action_frame(&self) -> Result<gst::PadProbeId, String> {
        let count = AtomicUsize::new(0);
        let kinds = PadProbeType::BLOCK | PadProbeType::BUFFER;
        let probe = self.graph.entry().add_probe(kinds, move |pad, _| {
            if count.fetch_add(1, SeqCst) != ACTION_FRAME {
                return PadProbeReturn::Pass;
            }
            let notice =
                gst::message::Application::new(gst::Structure::new_empty(ACTION_FRAME_REACHED));
            let _ = pad.parent_element().unwrap().post_message(notice);
            PadProbeReturn::Ok
        });
        self.set_state(State::Playing)?;
        self.wait_for(|message| message.has_name(ACTION_FRAME_REACHED))?;
        // A bin that is told to pause just as it finishes its way to PLAYING can stay in between for good.
        self.wait_until_prerolled()?;
        Ok(probe.unwrap())
    }

    fn seek_paused(
        &self,
        rate: f64,
        flags: SeekFlags,
        start: ClockTime,
        stop: Option<ClockTime>,
    ) -> Result<(), String> {
        self.set_state(State::Paused)?;
        self.wait_until_prerolled()?;
        self.seek(rate, flags, start, stop)?;
        self.wait_until_prerolled()
    }

    fn wait_until_prerolled(&self) -> Result<(), String> {
        let is_prerolled = || !self.frames.lock().is_empty();
        while !is_prerolled()
            || self.graph.pipeline.state(ClockTime::ZERO).0 == Ok(gst::StateChangeSuccess::Async)
        {
            self.next_message(Some(5.mseconds()))?;
        }
        Ok(())
    }

    fn seek(
        &self,
        rate: f64,
        flags: SeekFlags,
        start: ClockTime,
        stop: Option<ClockTime>,
    ) -> Result<(), String> {
        let pipeline = &self.graph.pipeline;
        let sought = pipeline.seek(rate, flags, SeekType::Set, Some(start), SeekType::Set, stop);
        sought.map_err(|_| "the seek was refused".into())
    }

    fn wait_for(&self, is_awaited: impl Fn(&gst::Message) -> bool) -> Result<(), String> {
        while !self.next_message(None)?.is_some_and(|it| is_awaited(&it)) {}
        Ok(())
    }

    /// Fails at an error, links the tail when a pad waits for it, and loops the segment.
    fn next_message(&self, timeout: Option<ClockTime>) -> Result<Option<gst::Message>, String> {
        let message = self.graph.pipeline.bus().unwrap().timed_pop(timeout);
        match message.as_ref().map(|message| message.view()) {
            Some(MessageView::Error(error)) => {
                let detail = error.debug().unwrap_or_default().replace('\n', " ");
                return Err(format!("{} ({detail})", error.error()));
            }
            Some(MessageView::Application(notice)) if notice.has_name(PAD_BLOCKED) => {
                self.graph.link_late()?
            }
            Some(MessageView::SegmentDone(_)) => {
                let flags = self
                    .loops
                    .lock()
                    .pop()
                    .ok_or("a segment too many was done")?;
                self.seek(1.0, SeekFlags::ACCURATE | flags, START, Some(STOP))?;
            }
            _ => {}
        }
        Ok(message)
    }
}

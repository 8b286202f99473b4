//! Waiting for the cameras at the start of a stream. `docs/stitching.md` gives the rule to users.
//!
//! The base class waits only for the pads that exist, but a decodebin's pad is requested when that
//! has data. So a stream that is not live stays queued on the pads until the others are there. A
//! live one starts without them.

use std::time::{Duration, Instant};

use crossbeam_channel::RecvTimeoutError;
use gst_base::AGGREGATOR_FLOW_NEED_DATA;
use gst_base::prelude::*;
use gst_video::subclass::prelude::*;

use super::CAT;
use super::imp::Stitcher;
use super::pad::CameraPad;
use super::seek::DeferredSeek;
use super::topology::{self, Topology};
use crate::elements::base::KernelBackend;
use crate::error::{Error, Flow, error};
use crate::stitch::planner::PadMatch;
use crate::trace;
use crate::work_queue::catch_panic;

/// How long a pipeline in which nothing is under way has to request a pad.
const IDLE_LIMIT: Duration = Duration::from_secs(5);
/// How long it has to link a source to a pad that it has requested.
const UNLINKED_LIMIT: Duration = Duration::from_secs(30);
/// How long frames are held for a pad that an element may add. That element may have nothing to do
/// with the stitcher, or lack data because the stitcher holds up a demuxer that feeds both.
const HOLD_LIMIT: Duration = Duration::from_secs(60);
/// How long `aggregate` sleeps before it returns to the base class, which sees to flushes and stops.
const HOLD_STEP: Duration = Duration::from_millis(10);
const WATCH_PERIOD: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Startup {
    phase: Phase,
    timers: Timers,
    pub seek: DeferredSeek,
    /// Dropping it ends the thread that watches the pads.
    _watchdog: Option<crossbeam_channel::Sender<()>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    /// Nothing is negotiated or stitched.
    #[default]
    Holding,
    /// A live stream runs, and the calibration may name a camera that has no pad yet.
    Incomplete,
    Complete,
}

impl Startup {
    pub fn is_holding(&self) -> bool {
        self.phase == Phase::Holding
    }
}

/// When the pipeline last showed progress.
#[derive(Default)]
struct Timers {
    most_pads: usize,
    elements: usize,
    last_pad: Option<Instant>,
    last_activity: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Waited {
    /// Since the last pad came.
    for_pad: Duration,
    /// Since a pad came, the elements changed, or one of them was about to add a pad.
    idle: Duration,
}

impl Timers {
    fn update(&mut self, now: Instant, pads: usize, topology: Topology) -> Waited {
        if pads > self.most_pads {
            (self.most_pads, self.last_pad, self.last_activity) = (pads, None, None);
        }
        if topology.expects_pad || topology.elements != self.elements {
            (self.elements, self.last_activity) = (topology.elements, None);
        }
        Waited {
            for_pad: now - *self.last_pad.get_or_insert(now),
            idle: now - *self.last_activity.get_or_insert(now),
        }
    }
}

impl Waited {
    /// The limit that has passed, if a camera that the calibration needs is not coming.
    fn exceeded(self, live: bool) -> Option<Duration> {
        if self.idle >= IDLE_LIMIT {
            Some(IDLE_LIMIT)
        } else {
            (!live && self.for_pad >= HOLD_LIMIT).then_some(HOLD_LIMIT)
        }
    }
}

impl Stitcher {
    /// `Ok` if a frame may be stitched now. Every pad has a buffer or has ended, unless `timeout`.
    pub fn await_cameras(&self, cameras: &[CameraPad], timeout: bool) -> Flow {
        let phase = self.startup.lock().phase;
        if phase == Phase::Complete {
            return Ok(gst::FlowSuccess::Ok);
        }
        let live = timeout || phase == Phase::Incomplete || self.obj().latency().is_some();
        let topology = Topology::around(self.obj().upcast_ref());
        // An element that has linked its pad since `cameras` was taken is in neither.
        if phase == Phase::Holding && self.cameras() != cameras {
            return Err(AGGREGATOR_FLOW_NEED_DATA);
        }
        // A live stream times out before its first camera has begun, which is no wait for the others.
        let begun = cameras
            .iter()
            .any(|pad| pad.has_current_caps() || pad.is_eos());
        let waited = {
            let timers = &mut self.startup.lock().timers;
            if !begun {
                *timers = Timers::default();
            }
            timers.update(Instant::now(), cameras.len(), topology)
        };
        let next = match self.match_cameras(cameras) {
            PadMatch::TooFew(mismatch) => {
                let ended = live && begun && cameras.iter().all(|pad| pad.is_eos());
                match waited.exceeded(live) {
                    Some(limit) => return Err(not_coming(&mismatch, limit).post(&*self.obj())),
                    None if ended && !topology.expects_pad => {
                        return Err(mismatch.post(&*self.obj()));
                    }
                    None if live => Phase::Incomplete,
                    None => Phase::Holding,
                }
            }
            PadMatch::Enough if !live && topology.expects_pad && waited.for_pad < IDLE_LIMIT => {
                Phase::Holding
            }
            PadMatch::Enough | PadMatch::All => Phase::Complete,
        };
        if next == Phase::Holding || !self.enter(next) {
            std::thread::sleep(HOLD_STEP);
        }
        match phase {
            // The base class negotiates before it calls again.
            Phase::Holding => Err(AGGREGATOR_FLOW_NEED_DATA),
            _ => Ok(gst::FlowSuccess::Ok),
        }
    }

    /// Ends the hold, unless a seek has to be made first.
    fn enter(&self, phase: Phase) -> bool {
        let mut startup = self.startup.lock();
        if self.send_deferred_seek(&mut startup.seek) {
            return false;
        }
        startup.phase = phase;
        true
    }

    pub fn match_cameras(&self, cameras: &[CameraPad]) -> PadMatch {
        let options = self.settings.lock().options(KernelBackend::Auto);
        let pads = cameras.iter().map(CameraPad::number).collect();
        self.with_planner(|planner| Ok(planner.pad_match(&pads, &options)))
            .unwrap_or(PadMatch::All)
    }

    /// Begins the wait. A pad with no data keeps the base class from calling `aggregate`, so a thread
    /// logs those, and until the hold ends looks for any that have no source.
    pub fn begin_startup(&self) {
        let (watchdog, stopped) = crossbeam_channel::bounded(0);
        *self.startup.lock() = Startup {
            _watchdog: Some(watchdog),
            ..Startup::default()
        };
        let weak = self.obj().downgrade();
        // It is not joined, because a handler of its error may stop the element from this thread.
        trace::spawn(format!("{}:wait", self.obj().name()), move || {
            let (mut timers, mut awaited) = (Timers::default(), Vec::new());
            while stopped.recv_timeout(WATCH_PERIOD) == Err(RecvTimeoutError::Timeout)
                && let Some(element) = weak.upgrade()
            {
                let find = || {
                    let stitcher = element.imp();
                    stitcher.log_awaited(&mut awaited);
                    let is_holding = stitcher.startup.lock().is_holding();
                    is_holding.then(|| stitcher.find_unlinked(&mut timers))?
                };
                match catch_panic(&element.upcast_ref::<gst::Element>().downgrade(), find) {
                    Some(None) => {}
                    Some(Some(error)) => return element.post_error_message(error.into()),
                    None => return,
                }
            }
        });
    }

    /// Logs the pads that have sent nothing since the last call, which left its findings in `awaited`.
    fn log_awaited(&self, awaited: &mut Vec<(usize, u64)>) {
        if !CAT.above_threshold(gst::DebugLevel::Debug) {
            return;
        }
        let (cameras, before) = (self.cameras(), std::mem::take(awaited));
        awaited
            .extend((cameras.iter()).filter_map(|pad| Some((pad.number(), pad.awaited_after()?))));
        for (number, buffers) in awaited.iter().filter(|pad| before.contains(pad)) {
            gst::debug!(
                CAT,
                imp = self,
                "Waiting for a frame on sink_{number}, which has had {buffers}"
            );
        }
        if let PadMatch::TooFew(mismatch) = self.match_cameras(&cameras) {
            gst::debug!(CAT, imp = self, "Waiting for more pads: {mismatch}");
        }
    }

    fn find_unlinked(&self, timers: &mut Timers) -> Option<Error> {
        let (fed, unlinked): (Vec<_>, Vec<_>) =
            (self.obj().sink_pads().into_iter()).partition(topology::has_source);
        let holds_up_a_camera = fed.iter().any(|pad| pad.has_current_caps());
        if unlinked.is_empty() || !holds_up_a_camera || fed.iter().any(is_live) {
            *timers = Timers::default();
            return None;
        }
        let topology = Topology::around(self.obj().upcast_ref());
        (timers.update(Instant::now(), fed.len(), topology).idle >= UNLINKED_LIMIT).then(|| {
            error!(
                Settings,
                "no source has been linked to {} for {} s, and the other cameras wait for it; link one, or release the pad",
                unlinked[0].name(),
                UNLINKED_LIMIT.as_secs()
            )
        })
    }
}

fn is_live(pad: &gst::Pad) -> bool {
    let mut query = gst::query::Latency::new();
    pad.peer_query(&mut query) && query.result().0
}

fn not_coming(mismatch: &Error, limit: Duration) -> Error {
    error!(
        Settings,
        "{mismatch}. No other came in {} s; for a camera that takes longer, request its pad at the start",
        limit.as_secs()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which the stitcher gives up, given the pads and the pipeline at each second.
    fn gives_up_at(live: bool, at: impl Fn(u64) -> (usize, usize, bool)) -> Option<u64> {
        let (start, mut timers) = (Instant::now(), Timers::default());
        (0..1000).find(|&second| {
            let (pads, elements, expects_pad) = at(second);
            let topology = Topology {
                elements,
                expects_pad,
            };
            let waited = timers.update(start + Duration::from_secs(second), pads, topology);
            waited.exceeded(live).is_some()
        })
    }

    #[test]
    fn the_wait_lasts_while_the_pipeline_makes_progress() {
        for live in [false, true] {
            assert_eq!(gives_up_at(live, |_| (1, 3, false)), Some(5));
            assert_eq!(gives_up_at(live, |time| (1, 3, time <= 20)), Some(25));
            let grows = |time: u64| time.min(12) as usize / 4;
            assert_eq!(gives_up_at(live, |it| (1, grows(it), false)), Some(17));
            assert_eq!(gives_up_at(live, |it| (grows(it), 3, false)), Some(17));
        }
    }

    #[test]
    fn frames_are_never_held_for_ever() {
        assert_eq!(gives_up_at(false, |_| (1, 3, true)), Some(60));
        assert_eq!(gives_up_at(false, |it| (1, it as usize, false)), Some(60));
        assert_eq!(gives_up_at(true, |_| (1, 3, true)), None);
    }
}

//! A seek that comes before the cameras do.
//!
//! Sent at once, it would move only those that are linked, and the others would start from their
//! beginning. It is kept until all are there. No frame has gone out by then.

use gst_base::prelude::*;
use gst_video::subclass::prelude::*;

use super::imp::Stitcher;
use super::topology::{self, Topology};
use crate::stitch::planner::PadMatch;

#[derive(Default)]
pub struct DeferredSeek {
    waiting: Option<gst::Event>,
    /// The one that is on its way upstream.
    sending: Option<gst::Seqnum>,
}

impl Stitcher {
    /// The answer to a seek that must not reach the base class now.
    pub fn defer_seek(&self, seek: &gst::event::Seek) -> Option<bool> {
        let (rate, flags, start_type, start, stop_type, stop) = seek.get();
        if flags.contains(gst::SeekFlags::INSTANT_RATE_CHANGE) || !self.startup.lock().is_holding()
        {
            return None;
        }
        let (early, seekable) = (self.lacks_a_camera(), self.is_seekable());
        let mut startup = self.startup.lock();
        let sending = startup.seek.sending;
        let follows_one = startup.seek.waiting.is_some() || sending.is_some();
        if !startup.is_holding() || sending == Some(seek.seqnum()) || !(early || follows_one) {
            return None;
        }
        if seekable {
            // The flush drops the frames that are queued. The new event has a new seqnum, because a
            // demuxer ignores one that it has already had from another sink.
            let flags = flags | gst::SeekFlags::FLUSH;
            let seek = gst::event::Seek::new(rate, flags, start_type, start, stop_type, stop);
            startup.seek.waiting = Some(seek);
        }
        Some(seekable)
    }

    /// Starts the seek that waits, and says whether one is under way.
    pub fn send_deferred_seek(&self, deferred: &mut DeferredSeek) -> bool {
        if deferred.sending.is_none()
            && let Some(seek) = deferred.waiting.take()
        {
            deferred.sending = Some(seek.seqnum());
            // A flushing seek joins the streaming thread, so it cannot be made from there.
            self.obj()
                .call_async(|element| element.imp().send_seek(seek));
        }
        deferred.sending.is_some()
    }

    fn send_seek(&self, seek: gst::Event) {
        let seqnum = seek.seqnum();
        let is_wanted = || self.startup.lock().seek.sending == Some(seqnum);
        // After a flushing seek that fails, the base class never restarts its thread.
        let done = is_wanted() && self.is_seekable() && self.obj().src_pad().send_event(seek);
        if !done && is_wanted() && self.obj().src_pad().is_active() {
            gst::element_imp_error!(
                self,
                gst::CoreError::Seek,
                ("a camera that came after the seek cannot follow it; use sources that can seek, or do not seek")
            );
            return;
        }
        let mut startup = self.startup.lock();
        startup.seek.sending.take_if(|sending| *sending == seqnum);
    }

    fn lacks_a_camera(&self) -> bool {
        let expects_pad = Topology::around(self.obj().upcast_ref()).expects_pad;
        let cameras = self.cameras();
        let too_few = match self.match_cameras(&cameras) {
            PadMatch::TooFew(_) => true,
            PadMatch::Enough => expects_pad,
            PadMatch::All => false,
        };
        too_few || !(cameras.iter()).all(|pad| topology::has_source(pad.upcast_ref()))
    }

    /// False if a camera says that it cannot seek.
    pub fn is_seekable(&self) -> bool {
        self.obj().sink_pads().iter().all(|pad| {
            let mut query = gst::query::Seeking::new(gst::Format::Time);
            !pad.has_current_caps() || !pad.peer_query(&mut query) || query.result().0
        })
    }
}

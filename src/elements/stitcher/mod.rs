//! `videostitcher`: joins the frames of several cameras into one picture. See `docs/stitching.md`.
//!
//! ```text
//! gst-launch-1.0 videostitcher name=st ! videoconvert ! autovideosink \
//!     videotestsrc ! st.  videotestsrc pattern=ball ! st.
//! ```

mod camera_seek;
mod cameras;
mod caps;
mod frame_time;
mod imp;
mod live_start;
mod nearest_frame;
mod negotiation;
mod pace;
mod pad;
mod properties;
mod seek;
mod segments;
mod startup;
mod state;
mod timeline;
mod topology;

use glib::prelude::*;
use once_cell::sync::Lazy;

use super::base;

static CAT: Lazy<gst::DebugCategory> = Lazy::new(|| {
    gst::DebugCategory::new(
        "rsvideostitcher",
        gst::DebugColorFlags::empty(),
        Some("Video stitcher"),
    )
});

glib::wrapper! {
    pub struct VideoStitcher(ObjectSubclass<imp::Stitcher>)
        @extends gst_video::VideoAggregator, gst_base::Aggregator, gst::Element, gst::Object,
        @implements gst::ChildProxy;
}

pub fn register(plugin: &gst::Plugin) -> Result<(), glib::BoolError> {
    base::register(
        plugin,
        "videostitcher",
        gst::Rank::NONE,
        VideoStitcher::static_type(),
        base::check_kernels().is_ok(),
    )
}

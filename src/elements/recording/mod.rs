//! The elements that the stitch command needs round the stitcher, to read recordings and to keep their sound.
//! They are in the plugin so that the command's gst-launch line can use them too.

mod clock;
mod retime;
mod source;
mod trim;

use gst::prelude::*;

pub fn register(plugin: &gst::Plugin) -> Result<(), glib::BoolError> {
    let classes = [
        ("avtrim", trim::AvTrim::static_type()),
        ("recordingsrc", source::RecordingSrc::static_type()),
        ("videoretime", retime::VideoRetime::static_type()),
    ];
    (classes.into_iter()).try_for_each(|(name, class)| {
        gst::Element::register(Some(plugin), name, gst::Rank::NONE, class)
    })
}

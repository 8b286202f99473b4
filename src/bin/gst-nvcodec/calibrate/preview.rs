//! Stitches one of the moments that a rig was calibrated on.

use std::path::Path;

use gst::prelude::*;
use gst_app::AppSrc;
use gstnvcodec::command::error::Result;
use gstnvcodec::command::stitch::rig::Rig;

use crate::footage::moments::Frames;
use crate::launch::Line;
use crate::picture::PictureFormat;
use crate::playback::bus_error;

const LONGEST_SIDE: u32 = 1600;

pub fn draw(
    rig: &Rig,
    rig_file: &Path,
    tracks: &[Frames],
    format: PictureFormat,
    picture: &Path,
) -> Result<()> {
    let size = rig.canvas.size();
    let width = (size.x * LONGEST_SIDE / size.max_element()).clamp(1, size.x);
    let mut line = Line::default();
    line.words("videostitcher name=st blend=multiband exposure=vignetting")
        .path("pts", rig_file)?
        .words(format_args!(
            "width={width} ! {} ! filesink",
            format.elements()
        ))
        .path("location", picture)?;
    for pad in 0..tracks.len() {
        line.words(format_args!(
            "appsrc name=in{pad} format=time ! st.sink_{pad}"
        ));
    }
    let pipeline = line.build()?;
    // A failure is posted on the bus.
    pipeline.set_state(gst::State::Playing).ok();
    for (pad, track) in tracks.iter().enumerate() {
        let source = pipeline.by_name(&format!("in{pad}"));
        let source: AppSrc = source.and_downcast().expect("the line has it");
        let sample = &track.samples[track.samples.len() / 2];
        let mut buffer = sample.buffer_owned().expect("a frame has one");
        buffer.make_mut().set_pts(gst::ClockTime::ZERO);
        buffer.make_mut().set_duration(gst::ClockTime::SECOND);
        source.set_caps(sample.caps_owned().as_ref());
        source.push_buffer(buffer).ok();
        source.end_of_stream().ok();
    }
    let ends = [gst::MessageType::Eos, gst::MessageType::Error];
    let bus = pipeline.bus().expect("a pipeline has a bus");
    let end = bus.timed_pop_filtered(gst::ClockTime::NONE, &ends);
    pipeline.set_state(gst::State::Null).ok();
    match end.as_ref().map(|message| message.view()) {
        Some(gst::MessageView::Error(failure)) => {
            Err(bus_error(failure).context("cannot draw the preview"))
        }
        _ => Ok(()),
    }
}

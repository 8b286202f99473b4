//! The backend that each element takes, found by running it.

use std::fmt;

use gst::prelude::*;
use serde::Serialize;

use super::{field, finding};
use crate::output::Finding;

const TIMEOUT: gst::ClockTime = gst::ClockTime::from_seconds(60);
const PICTURES: &str = "videotestsrc num-buffers=1 ! video/x-raw,format=NV12,width=256,height=144";
/// One grey 176x144 picture from x264.
const H264: &str = "dataurisrc uri=\"data:video/x-h264;base64,\
    AAAAAWdCwAvZAsTsBEAAAAMAQAAADIPFCpIAAAABaMuDyyAAAAFliIQK8mKAAXk5OTk5OTk5OTk666666666666666\
    66666666666666666666666666666666666666666666666666666666666666666666666668\" ! h264parse";

#[derive(Serialize)]
pub struct BackendCheck {
    element: &'static str,
    /// `None` if the element failed.
    backend: Option<String>,
    /// The element's own warning or error.
    message: Option<String>,
}

pub fn check(has_gpu: bool, findings: &mut Vec<Finding>) -> Vec<BackendCheck> {
    let uploaded = format!("{PICTURES} ! rscudaupload");
    let cameras = format!("{PICTURES} ! it. {PICTURES} ! it.");
    let checks = [
        ("nvh264dec", format!("{H264} ! rsnvh264dec")),
        ("nvh264enc", format!("{PICTURES} ! rsnvh264enc")),
        (
            "videostitcher",
            format!("{cameras} videostitcher layout=grid width=256 height=128"),
        ),
        ("cudaupload", uploaded.clone()),
        ("cudadownload", format!("{uploaded} ! rscudadownload")),
        (
            "cudaconvertscale",
            format!("{uploaded} ! rscudaconvertscale"),
        ),
    ];
    if crate::plugin::tracer_factory().is_none() {
        return Vec::new();
    }
    let checks = checks.map(|(element, line)| run(element, &format!("{line} name=it ! fakesink")));
    for BackendCheck {
        element,
        backend,
        message,
    } in &checks
    {
        let kind = if backend.is_some() {
            "fallback"
        } else {
            "element-fails"
        };
        // Without a GPU every element falls back, and the `no-gpu` finding has already said why.
        if let Some(message) = message.as_ref().filter(|_| has_gpu || backend.is_none()) {
            findings.push(finding(kind, element, &format!("{element}: {message}")));
        }
    }
    checks.into()
}

fn run(element: &'static str, line: &str) -> BackendCheck {
    let mut warning = None;
    match play(line, &mut warning) {
        Ok(backend) => BackendCheck {
            element,
            backend: Some(backend),
            message: warning,
        },
        Err(failure) => BackendCheck {
            element,
            backend: None,
            message: Some(failure),
        },
    }
}

fn play(line: &str, warning: &mut Option<String>) -> Result<String, String> {
    use gst::{MessageType, MessageView};
    let pipeline =
        gst::parse::launch_full(line, None, gst::ParseFlags::FATAL_ERRORS).map_err(|cause| {
            format!("cannot be tried, with {cause}. Install gstreamer1.0-plugins-base and -bad")
        })?;
    let element = pipeline
        .downcast_ref::<gst::Bin>()
        .and_then(|bin| bin.by_name("it"));
    let element = element.expect("each line names its element");
    let bus = pipeline.bus().expect("a pipeline has a bus");
    // A failure here is on the bus too, with its cause.
    pipeline.set_state(gst::State::Playing).ok();
    let wanted = [MessageType::Eos, MessageType::Error, MessageType::Warning];
    let outcome = loop {
        let message = bus.timed_pop_filtered(TIMEOUT, &wanted);
        match message.as_ref().map(|message| message.view()) {
            Some(MessageView::Warning(posted)) if posted.src() == Some(element.upcast_ref()) => {
                warning.get_or_insert(posted.error().to_string());
            }
            Some(MessageView::Warning(_)) => {}
            Some(MessageView::Error(failure)) => break Err(failure.error().to_string()),
            Some(_) => {
                let stats = element.property::<gst::Structure>("stats");
                break stats.get("backend").map_err(|cause| cause.to_string());
            }
            None => break Err("no frame came out in a minute. Look for Xid lines in dmesg".into()),
        }
    };
    pipeline.set_state(gst::State::Null).ok();
    outcome
}

impl fmt::Display for BackendCheck {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        field(
            out,
            self.element,
            self.backend.as_deref().unwrap_or("fails"),
        )
    }
}

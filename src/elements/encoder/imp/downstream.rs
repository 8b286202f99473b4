//! Whether the elements downstream survive a new SPS or PPS in the middle of the stream.
//!
//! Caps cannot tell. A parser, a caps filter or a tee hides the muxer behind it, and muxers accept
//! the new caps and then stop or write a file that cannot be read. So the links are followed to each
//! element that consumes the H.264.

use gst::prelude::*;

use crate::codec::encode::session::Consumer;
use crate::pads::internal_links;

/// The consumer behind the source pad `start` that is least able to follow new parameter sets.
pub fn worst_consumer(start: &gst::Pad) -> Consumer {
    let (mut sources, mut visited) = (vec![start.clone()], Vec::new());
    let mut worst = Consumer::Follows;
    while let Some(source) = sources.pop() {
        match source.peer() {
            // The frames that wait here may be meant for a recorder that is linked later.
            None if source.is_blocked() => worst = worst.max(Consumer::Unknown),
            Some(sink) if !visited.contains(&sink) => {
                match step(&sink) {
                    Step::Ends(consumer) => worst = worst.max(consumer),
                    Step::PassesOn(pads) => sources.extend(pads),
                }
                visited.push(sink);
            }
            _ => {}
        }
    }
    worst
}

/// The source pads of the depayloaders, if any, that take a payloader's packets within this pipeline.
fn past_depayloaders(payloader: &gst::Pad) -> Vec<gst::Pad> {
    let (mut sources, mut visited, mut found) = (internal_links(payloader), Vec::new(), Vec::new());
    while let Some(source) = sources.pop() {
        let Some(sink) = source.peer().filter(|sink| !visited.contains(sink)) else {
            continue;
        };
        let factory = sink.parent_element().and_then(|element| element.factory());
        match factory.is_some_and(|factory| factory.klass().contains("Depayloader")) {
            true => found.extend(internal_links(&sink)),
            false => sources.extend(internal_links(&sink)),
        }
        visited.push(sink);
    }
    found
}

/// What becomes of the stream at a sink pad.
enum Step {
    Ends(Consumer),
    /// It leaves through these source pads.
    PassesOn(Vec<gst::Pad>),
}

fn step(sink: &gst::Pad) -> Step {
    let follows_if = |follows| match follows {
        true => Step::Ends(Consumer::Follows),
        false => Step::Ends(Consumer::Unknown),
    };
    let with_format = |format: &str| {
        gst::Caps::builder("video/x-h264")
            .field("stream-format", format)
            .build()
    };
    let factory = sink.parent_element().and_then(|element| element.factory());
    let is_named = |name| {
        factory
            .as_ref()
            .is_some_and(|factory| factory.name() == name)
    };
    if sink.parent().is_none() || is_named("appsink") {
        // The application takes the stream. A byte stream carries its parameter sets with it.
        let caps = sink.current_caps().unwrap_or_else(|| sink.query_caps(None));
        return follows_if(caps.can_intersect(&with_format("byte-stream")));
    }
    // A bin is judged by the elements in it.
    let element = sink.parent_element().filter(|it| !it.is::<gst::Bin>());
    let class = element
        .as_ref()
        .and_then(|it| it.metadata(gst::ELEMENT_METADATA_KLASS));
    let is = |word| class.is_some_and(|class| class.split('/').any(|part| part == word));
    let template = sink.pad_template_caps();
    if is("Decoder") {
        Step::Ends(Consumer::Follows)
    } else if is("Payloader") {
        Step::PassesOn(past_depayloaders(sink))
    } else if is("Muxer") {
        // Containers such as MPEG-TS, which take only a byte stream, have no copy of the parameter sets.
        // FLV can repeat them, which RTMP senders use to change the size, but not every reader follows.
        Step::Ends(match template.can_intersect(&with_format("avc")) {
            false => Consumer::Follows,
            true if is_named("flvmux") || is_named("eflvmux") => Consumer::Unknown,
            true => Consumer::Recorder,
        })
    } else if is("Sink") {
        // These write the bytes as they are, or discard them. Others may feed any muxer.
        let writes_bytes = (is("File") || is("Network")) && template.is_any();
        follows_if(writes_bytes || is_named("fakesink"))
    } else {
        match internal_links(sink) {
            pads if pads.is_empty() => Step::Ends(Consumer::Unknown),
            pads => Step::PassesOn(pads),
        }
    }
}

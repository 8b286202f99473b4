//! Builds a scenario's pipeline, and links its decoded pad when that appears.

use std::sync::Arc;

use gst::prelude::*;
use gst::{PadProbeReturn, PadProbeType};
use parking_lot::Mutex;

use super::scenario::{Branch, Front, Link, Scenario, Source};
use super::tails::{self, ENCODER};

/// The name of the message that asks the application's thread to link the tail.
pub const PAD_BLOCKED: &str = "pad-blocked";

type Blocked = Arc<Mutex<Option<(gst::Pad, gst::PadProbeId)>>>;

pub struct Graph {
    pub pipeline: gst::Pipeline,
    /// All that follows the front. With a late link it joins the pipeline only then.
    tail: gst::Bin,
    blocked: Blocked,
}

fn parse(description: &str) -> Result<gst::Element, String> {
    gst::parse::launch_full(description, None, gst::ParseFlags::FATAL_ERRORS)
        .map_err(|error| error.to_string())
}

fn tail_bin(scenario: &Scenario) -> Result<gst::Bin, String> {
    let tail = scenario.tail().description();
    let beside = |other: &str| format!("tee name=tee ! queue ! {tail} tee. ! queue ! {other}");
    let description = match scenario.branch {
        Branch::Direct => tail.clone(),
        Branch::Queue => format!("queue ! {tail}"),
        Branch::Tee => beside("fakesink"),
        Branch::TeeWithEncoder => beside(&tails::installed(&format!("{ENCODER} ! fakesink"))),
    };
    let flags = gst::ParseFlags::FATAL_ERRORS;
    let bin = gst::parse::bin_from_description_full(&description, false, None, flags);
    let bin: gst::Bin = bin.map_err(|error| error.to_string())?.downcast().unwrap();
    let pads = bin
        .children()
        .into_iter()
        .flat_map(|element| element.sink_pads());
    let entry = pads
        .into_iter()
        .find(|pad| !pad.is_linked() && pad.name() != "text_sink");
    let ghost = gst::GhostPad::builder_with_target(&entry.unwrap()).unwrap();
    bin.add_pad(&ghost.name("sink").build()).unwrap();
    for sink in bin.iterate_sinks().into_iter().flatten() {
        // Nothing is to be dropped for being late.
        sink.set_properties(&[("sync", &false), ("qos", &false)]);
        if let Some(sink) = sink.downcast_ref::<gst_app::AppSink>() {
            let discard = |sink: &gst_app::AppSink| {
                let _ = sink.pull_sample();
                Ok(gst::FlowSuccess::Ok)
            };
            sink.set_callbacks(
                gst_app::AppSinkCallbacks::builder()
                    .new_sample(discard)
                    .build(),
            );
        }
    }
    Ok(bin)
}

/// The elements up to the decoded pad. The last is named `front`.
fn front(scenario: &Scenario) -> String {
    let (codec, file) = (scenario.clip.codec(), scenario.clip.path(scenario.source));
    let (source, uri) = match scenario.source {
        Source::Rtp | Source::Appsrc => ("appsrc name=source".into(), "appsrc://".into()),
        _ => (
            format!("filesrc location={}", file.display()),
            format!("file://{}", file.display()),
        ),
    };
    let demuxer = match scenario.source {
        Source::Mp4 => "qtdemux".into(),
        Source::Matroska => "matroskademux".into(),
        Source::TransportStream => "tsdemux".into(),
        Source::Rtp => format!("rtp{codec}depay"),
        Source::ByteStream | Source::Appsrc => "identity".into(),
    };
    let decoder = Some(format!("nv{codec}dec"))
        .filter(|name| gst::ElementFactory::find(name).is_some())
        .unwrap_or(format!("avdec_{codec}"));
    let name = format!("{:?}", scenario.front).to_lowercase();
    match scenario.front {
        Front::Explicit => format!(
            "{source} ! {demuxer} name=demuxer ! {codec}parse name=parser ! {decoder} name=front"
        ),
        Front::Decodebin | Front::Decodebin3 => format!("{source} ! {name} name=front"),
        Front::Uridecodebin | Front::Uridecodebin3 => {
            format!("pipeline.( {name} name=front uri={uri} )")
        }
        Front::Playbin | Front::Playbin3 => {
            format!("{name} uri={uri} audio-sink=\"fakesink sync=false\"")
        }
    }
}

/// Has `source` push the scenario's packets or access units.
fn feed(source: &gst::Element, scenario: &Scenario) {
    let Some(source) = source.downcast_ref::<gst_app::AppSrc>() else {
        return;
    };
    let samples = scenario.clip.samples(scenario.source);
    source.set_caps(samples[0].caps_owned().as_ref());
    source.set_format(gst::Format::Time);
    source.set_is_live(scenario.source == Source::Rtp && !scenario.tail().has_mixer());
    let mut buffers = samples
        .into_iter()
        .map(|sample| sample.buffer_owned().unwrap());
    let push = move |source: &gst_app::AppSrc, _| {
        let _ = buffers
            .next()
            .map_or_else(|| source.end_of_stream(), |it| source.push_buffer(it));
    };
    source.set_callbacks(gst_app::AppSrcCallbacks::builder().need_data(push).build());
}

fn is_video(pad: &gst::Pad) -> bool {
    let caps = pad.current_caps().unwrap_or_else(|| pad.query_caps(None));
    pad.name().starts_with("video")
        || caps
            .structure(0)
            .is_some_and(|it| it.name().starts_with("video/"))
}

fn block(pad: &gst::Pad, link: Link, blocked: &Blocked) {
    let kinds = match link {
        Link::AtFirstFrame => PadProbeType::BLOCK | PadProbeType::BUFFER,
        _ => PadProbeType::BLOCK_DOWNSTREAM,
    };
    let mut blocked = blocked.lock();
    let probe = pad.add_probe(kinds, |pad, _| {
        let notice = gst::message::Application::new(gst::Structure::new_empty(PAD_BLOCKED));
        let _ = pad.parent_element().unwrap().post_message(notice);
        PadProbeReturn::Ok
    });
    *blocked = Some((pad.clone(), probe.unwrap()));
}

impl Graph {
    pub fn new(scenario: &Scenario) -> Result<Self, String> {
        let scenario = *scenario;
        let graph = Self {
            pipeline: parse(&front(&scenario))?.downcast().unwrap(),
            tail: tail_bin(&scenario)?,
            blocked: Blocked::default(),
        };
        let front = graph.pipeline.by_name("front");
        if let Some(source) = graph.pipeline.by_name("source") {
            feed(&source, &scenario);
        } else if matches!(scenario.source, Source::Rtp | Source::Appsrc) {
            let owner = front.clone().unwrap_or(graph.pipeline.clone().upcast());
            owner.connect("source-setup", false, move |arguments| {
                feed(&arguments[1].get().unwrap(), &scenario);
                None
            });
        }
        match front {
            Some(front) => graph.link_when_ready(&front, scenario.link),
            None => graph.pipeline.set_property("video-sink", &graph.tail),
        }
        Ok(graph)
    }

    fn link_when_ready(&self, front: &gst::Element, link: Link) {
        if link == Link::Early {
            self.pipeline.add(&self.tail).unwrap();
        }
        let (entry, blocked) = (self.entry(), Arc::clone(&self.blocked));
        let on_pad = move |pad: &gst::Pad| match link {
            Link::Early => {
                if let Err(refusal) = pad.link(&entry) {
                    let front = pad.parent_element().unwrap();
                    gst::element_error!(front, gst::CoreError::Pad, ("Cannot link: {refusal}"));
                }
            }
            _ => block(pad, link, &blocked),
        };
        front.src_pads().iter().for_each(&on_pad);
        front.connect_pad_added(move |_, pad| {
            if pad.direction() == gst::PadDirection::Src && is_video(pad) {
                on_pad(pad);
            }
        });
        // gst-launch's own link to a demuxer is made only once, and not again after a restart.
        if let (Some(demuxer), Some(parser)) = (
            self.pipeline.by_name("demuxer"),
            self.pipeline.by_name("parser"),
        ) {
            demuxer.connect_pad_added(move |_, pad| {
                let _ = pad.link(&parser.static_pad("sink").unwrap());
            });
        }
    }

    /// The answer to [`PAD_BLOCKED`].
    pub fn link_late(&self) -> Result<(), String> {
        let Some((pad, probe)) = self.blocked.lock().take() else {
            return Ok(());
        };
        self.pipeline.add(&self.tail).unwrap();
        let started = self
            .tail
            .sync_state_with_parent()
            .map_err(|error| error.to_string());
        let linked = pad
            .link(&self.entry())
            .map_err(|refusal| format!("cannot link: {refusal}"));
        pad.remove_probe(probe);
        started.and(linked).map(drop)
    }

    /// Where frames enter the tail.
    pub fn entry(&self) -> gst::Pad {
        self.tail.static_pad("sink").unwrap()
    }

    /// The sink pad of one of the tail's elements.
    pub fn sink_pad(&self, element: &str) -> gst::Pad {
        self.tail.by_name(element).unwrap().sink_pads().remove(0)
    }

    pub fn stop(&self) {
        // An error that an element posts meanwhile makes the first try fail.
        let stop = || self.pipeline.set_state(gst::State::Null);
        stop().or_else(|_| stop()).unwrap();
    }
}

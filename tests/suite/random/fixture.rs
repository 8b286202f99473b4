//! The pipeline of a [`PipelineSpec`], and what an application can do to it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gst::prelude::*;

use super::PipelineSpec;
use super::sink::{self, Received};
use super::source::Source;
use crate::support::launch;

pub struct Fixture<'a> {
    spec: &'a PipelineSpec,
    pub live: bool,
    /// The state that was last asked for.
    pub state: gst::State,
    /// The last seek gave the stream an end.
    pub bounded: bool,
    pub pipeline: gst::Pipeline,
    /// By the number of their pad.
    pub sources: BTreeMap<usize, Source>,
    pub received: Arc<Mutex<Received>>,
    /// A second consumer, and its pad on the tee.
    branch: Option<(gst::Element, gst::Pad)>,
}

impl<'a> Fixture<'a> {
    pub fn new(spec: &'a PipelineSpec, live: bool, queued: bool) -> Self {
        let pipeline = launch(&format!(
            "{} ! capsfilter name=out caps-change-mode=delayed {} ! tee name=tee \
             ! fakesink name=sink",
            spec.chain,
            if queued {
                "! queue max-size-buffers=3"
            } else {
                ""
            }
        ));
        let mut fixture = Self {
            spec,
            live,
            state: gst::State::Null,
            bounded: false,
            received: sink::watch(&pipeline.by_name("sink").unwrap()),
            pipeline,
            sources: BTreeMap::new(),
            branch: None,
        };
        // A camera keeps its place in the ring once it has had one, so the last is added later.
        fixture.set_up(spec.cameras.saturating_sub(1));
        fixture
    }

    pub fn element(&self, name: &str) -> gst::Element {
        self.pipeline.by_name(name).unwrap()
    }

    /// Plugs in every camera, and goes back to the first caps and settings.
    pub fn restore(&mut self) {
        self.set_up(self.spec.cameras);
    }

    fn set_up(&mut self, cameras: usize) {
        for number in 0..cameras.max(1) {
            if !self.sources.contains_key(&number) {
                self.toggle_source(number);
            }
        }
        self.sources.values().for_each(|source| source.choose(0));
        self.set_output_caps(&self.spec.outputs[0]);
        for (name, values) in self.spec.settings {
            self.element("it").set_property_from_str(name, values[0]);
        }
    }

    pub fn set_output_caps(&self, caps: &str) {
        self.element("out").set_property_from_str("caps", caps);
    }

    /// Plugs in a source, or takes it away.
    pub fn toggle_source(&mut self, number: usize) {
        self.wait_for_state();
        let it = self.element("it");
        if let Some(Source { bin, .. }) = self.sources.remove(&number) {
            // Any error that the source posts from now on is only about being unlinked.
            bin.set_bus(None);
            it.release_request_pad(&bin.src_pads()[0].peer().unwrap());
            bin.set_state(gst::State::Null).unwrap();
            return self.pipeline.remove(&bin).unwrap();
        }
        let source = Source::new(&self.spec.footage, self.spec.feed, self.live);
        let pad = it.static_pad("sink");
        let pad = pad.or_else(|| it.request_pad_simple(&format!("sink_{number}")));
        self.pipeline.add(&source.bin).unwrap();
        source.bin.src_pads()[0].link(&pad.unwrap()).unwrap();
        source.bin.sync_state_with_parent().unwrap();
        self.sources.insert(number, source);
    }

    /// Adds or removes a second branch on the tee. Both send a reconfigure event upstream.
    pub fn toggle_branch(&mut self) {
        self.wait_for_state();
        let tee = self.element("tee");
        if let Some((branch, pad)) = self.branch.take() {
            tee.release_request_pad(&pad);
            branch.set_state(gst::State::Null).unwrap();
            return self.pipeline.remove(&branch).unwrap();
        }
        // It is no sink, so that it takes no part in prerolling.
        let branch = gst::ElementFactory::make("valve").property("drop", true);
        let branch = branch.build().unwrap();
        self.pipeline.add(&branch).unwrap();
        branch.sync_state_with_parent().unwrap();
        let pad = tee.request_pad_simple("src_%u").unwrap();
        pad.link(&branch.sink_pads()[0]).unwrap();
        self.branch = Some((branch, pad));
    }

    pub fn set_state(&mut self, state: gst::State) {
        if state.min(self.state) >= gst::State::Paused {
            self.wait_for_state();
        }
        self.state = state;
        let changed = self.pipeline.set_state(state);
        self.check();
        changed.unwrap();
        if state <= gst::State::Ready {
            self.received.lock().unwrap().restart();
            self.bounded = false;
        }
    }

    /// Waits for a pending state change. A bin mishandles a further change, or a new child, that comes
    /// before that has finished.
    pub fn wait_for_state(&self) {
        let now = gst::ClockTime::ZERO;
        self.wait_until(|_| self.pipeline.state(now).0 != Ok(gst::StateChangeSuccess::Async));
    }

    pub fn wait_for_frames(&self, count: u64) {
        let target = self.received.lock().unwrap().frames + count;
        self.wait_until(|received| {
            let received = received.lock().unwrap();
            received.frames >= target || received.ended
        });
    }

    pub fn wait_until(&self, done: impl Fn(&Mutex<Received>) -> bool) {
        while !done(&self.received) {
            self.check();
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    pub fn check(&self) {
        for message in self.pipeline.bus().unwrap().iter() {
            match message.view() {
                gst::MessageView::Error(error) => panic!("{error:?}"),
                gst::MessageView::Latency(_) => drop(self.pipeline.recalculate_latency()),
                _ => {}
            }
        }
        assert_eq!(self.received.lock().unwrap().faults, [""; 0]);
    }
}

impl Drop for Fixture<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            // GStreamer aborts at the disposal of a running pipeline, which would hide the failure.
            std::mem::forget(self.pipeline.clone());
        }
    }
}

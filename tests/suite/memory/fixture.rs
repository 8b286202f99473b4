//! A chain of elements that a test feeds from a pad of its own.

use gst::prelude::*;
use gst_video::VideoInfo;

use super::frames::picture;
use crate::support::launch;
pub use crate::support::{CUDA, GL};

pub const SYSTEM: &str = "video/x-raw";

/// To the GPU and back, through elements named `up` and `down`.
pub fn round_trip() -> String {
    format!("cudaupload name=up ! {CUDA} ! cudadownload name=down ! {SYSTEM}")
}

pub struct PipelineFixture {
    pub pipeline: gst::Pipeline,
    pub pad: gst::Pad,
    pub sink: gst_app::AppSink,
}

impl PipelineFixture {
    pub fn new(chain: &str, info: &VideoInfo) -> Self {
        Self::prepared(chain, info, |_| {})
    }

    pub fn prepared(chain: &str, info: &VideoInfo, prepare: impl FnOnce(&gst::Pipeline)) -> Self {
        let pipeline = launch(&format!(
            "{chain} ! appsink name=sink sync=false async=false enable-last-sample=false wait-on-eos=false"
        ));
        let pad = gst::Pad::new(gst::PadDirection::Src);
        let first = pipeline.find_unlinked_pad(gst::PadDirection::Sink).unwrap();
        pad.link_full(&first, gst::PadLinkCheck::empty()).unwrap();
        pad.set_active(true).unwrap();
        prepare(&pipeline);
        pipeline.set_state(gst::State::Playing).unwrap();
        let sink = pipeline.by_name("sink").and_downcast().unwrap();
        let fixture = Self {
            pipeline,
            pad,
            sink,
        };
        fixture.pad.push_event(gst::event::StreamStart::new("line"));
        fixture.set_info(info);
        fixture.begin_segment();
        fixture
    }

    pub fn begin_segment(&self) {
        self.pad
            .push_event(gst::event::Segment::new(&gst::FormattedSegment::<
                gst::ClockTime,
            >::new()));
    }

    pub fn set_info(&self, info: &VideoInfo) {
        self.pad
            .push_event(gst::event::Caps::new(&info.to_caps().unwrap()));
    }

    #[track_caller]
    pub fn push(&self, buffer: gst::Buffer) {
        if let Err(flow) = self.pad.push(buffer) {
            panic!("{flow:?}: {:?}", self.messages(gst::MessageType::Error));
        }
    }

    #[track_caller]
    pub fn pull(&self) -> gst::Sample {
        let sample = self.sink.try_pull_sample(gst::ClockTime::from_seconds(60));
        sample.unwrap_or_else(|| {
            panic!(
                "no frame came: {:?}",
                self.messages(gst::MessageType::Error)
            )
        })
    }

    #[track_caller]
    pub fn pull_picture(&self) -> Vec<u8> {
        let sample = self.pull();
        picture(
            sample.buffer().unwrap(),
            &VideoInfo::from_caps(sample.caps().unwrap()).unwrap(),
        )
    }

    /// Pushes them all, so that several are in flight, and checks that the same pictures come out.
    #[track_caller]
    pub fn check(&self, info: &VideoInfo, buffers: impl IntoIterator<Item = gst::Buffer>) {
        let mut expected = Vec::new();
        for buffer in buffers {
            expected.push(picture(&buffer, info));
            self.push(buffer);
        }
        for (index, expected) in expected.iter().enumerate() {
            assert!(
                self.pull_picture() == *expected,
                "frame {index} of {} {}x{} differs",
                info.format(),
                info.width(),
                info.height()
            );
        }
    }

    /// The pool that the first element offers, active.
    pub fn offered_pool(&self, info: &VideoInfo) -> gst::BufferPool {
        let caps = info.to_caps().unwrap();
        let mut query = gst::query::Allocation::new(Some(&caps), true);
        assert!(self.pad.peer_query(&mut query));
        let (pool, size, ..) = query.allocation_pools().next().unwrap();
        let pool = pool.unwrap();
        // As sources do: they set the allocator of the query, which is none.
        let mut config = pool.config();
        config.set_params(Some(&caps), size, 0, 0);
        config.set_allocator(
            gst::Allocator::NONE,
            Some(&gst::AllocationParams::default()),
        );
        pool.set_config(config).unwrap();
        pool.set_active(true).unwrap();
        pool
    }

    /// Bytes that an element moved by all routes whose names start with `route`.
    pub fn count_copy(&self, element: &str, route: &str) -> u64 {
        let stats = self
            .pipeline
            .by_name(element)
            .unwrap()
            .property::<gst::Structure>("stats");
        let routes = stats.iter().filter(|(name, _)| name.starts_with(route));
        let total = routes
            .map(|(_, bytes)| bytes.get::<u64>().unwrap())
            .reduce(|a, b| a + b);
        total.unwrap_or_else(|| panic!("no {route} in {stats}"))
    }

    /// The text of the errors or warnings posted since the last call.
    pub fn messages(&self, kind: gst::MessageType) -> Vec<String> {
        let text = |message: gst::Message| match message.view() {
            gst::MessageView::Error(error) => format!("{} ({:?})", error.error(), error.debug()),
            gst::MessageView::Warning(warning) => warning.error().to_string(),
            _ => String::new(),
        };
        self.pipeline
            .bus()
            .unwrap()
            .iter_filtered(&[kind])
            .map(text)
            .collect()
    }
}

impl Drop for PipelineFixture {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.pipeline.set_state(gst::State::Null).unwrap();
        }
    }
}

//! What the `nvtrace` tracer saw inside an application.

use std::collections::BTreeSet;

use gst::ClockTime;
use gstnvcodec::testing::trace::format::{Category, Fact, Record};

use super::setup::Setup;

pub struct Trace {
    setup: Setup,
    /// In the order of time.
    records: Vec<Record<'static>>,
}

impl Trace {
    /// `json` is empty where there was no plugin, or no buffer flowed.
    pub fn new(setup: Setup, json: &str) -> Self {
        let mut records: Vec<Record> = match json {
            "" => Vec::new(),
            _ => serde_json::from_str(json).unwrap(),
        };
        records.sort_by(|a, b| a.ts.total_cmp(&b.ts));
        Self { setup, records }
    }

    fn facts(&self) -> impl Iterator<Item = &Fact> {
        self.records.iter().filter_map(|it| it.args.fact.as_deref())
    }

    /// The names of the factory's elements that handled a buffer.
    fn elements(&self, factory: &str) -> BTreeSet<&str> {
        let names = self.facts().filter_map(|fact| match fact {
            Fact::Element(element) if element.factory == factory => Some(element.name.as_str()),
            _ => None,
        });
        names.collect()
    }

    /// Fails unless elements of `factory` ran, and all of them on `expected`.
    #[track_caller]
    fn assert_backend(&self, factory: &str, expected: &str) {
        let elements = self.elements(factory);
        let backends = self.facts().filter_map(|fact| match fact {
            Fact::Backend { element, backend } if elements.contains(element.as_str()) => {
                Some(backend.as_str())
            }
            _ => None,
        });
        let (found, setup) = (BTreeSet::from_iter(backends), self.setup);
        assert_eq!(found, [expected].into(), "{setup:?}: backends of {factory}");
    }

    /// Fails unless our decoder of this name ran, and no parser fed one of libav's beside it.
    #[track_caller]
    pub fn assert_decoded_by(&self, factory: &str) {
        self.assert_backend(factory, self.setup.decoder_backend());
        for fact in self.facts() {
            if let Fact::Link(link) = fact
                && link.to.starts_with("avdec_h26")
            {
                panic!("{:?}: {} fed {}", self.setup, link.from, link.to);
            }
        }
    }

    #[track_caller]
    pub fn assert_encoded_by_nvh264enc(&self) {
        self.assert_backend("nvh264enc", self.setup.encoder_backend());
    }

    /// Of each buffer that reached an element of `factory`.
    pub fn timestamps_at(&self, factory: &str) -> Vec<ClockTime> {
        let elements = self.elements(factory);
        let arrivals = (self.records.iter())
            .filter(|it| it.cat == Category::Element && elements.contains(&*it.name));
        let pts = |it: &Record| it.args.pts_ns.expect("a buffer has no timestamp");
        arrivals.map(pts).map(ClockTime::from_nseconds).collect()
    }
}

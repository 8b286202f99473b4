//! The pipeline's shape, as the trace's facts give it.

use std::collections::{BTreeMap, HashMap};

use gstnvcodec::command::trace::format::{Element, Fact, Link, Memory, Role};

#[derive(Default)]
pub struct Graph {
    pub elements: BTreeMap<String, Element>,
    pub links: Vec<Link>,
    /// The last backend of each of our elements.
    pub backends: BTreeMap<String, String>,
    /// The first warning of each element.
    pub warnings: HashMap<String, String>,
    depths: HashMap<String, usize>,
}

impl Graph {
    pub fn add_fact(&mut self, fact: Fact) {
        match fact {
            Fact::Element(element) => drop(self.elements.insert(element.name.clone(), element)),
            Fact::Link(link) if !self.links.contains(&link) => self.links.push(link),
            Fact::Backend { element, backend } => drop(self.backends.insert(element, backend)),
            Fact::Warning { element, text } => drop(self.warnings.entry(element).or_insert(text)),
            Fact::Link(_) | Fact::Lost { .. } => {}
        }
    }

    pub fn measure_depths(&mut self) {
        // The depths settle early, unless equal element names in two pipelines make the graph cyclic.
        for _ in 0..self.links.len() {
            let before = self.depths.clone();
            for link in &self.links {
                let from = *self.depths.entry(link.from.clone()).or_default();
                let to = self.depths.entry(link.to.clone()).or_default();
                *to = (from + 1).max(*to);
            }
            if self.depths == before {
                break;
            }
        }
    }

    /// The most links between a source and the element. An element with no link is not part of the
    /// pipeline: it is the software codec inside one of ours.
    pub fn depth(&self, element: &str) -> Option<usize> {
        self.depths.get(element).copied()
    }

    pub fn role(&self, element: &str) -> Role {
        self.elements
            .get(element)
            .map_or(Role::Worker, |element| element.role)
    }

    pub fn factory(&self, element: &str) -> &str {
        self.elements
            .get(element)
            .map_or("", |element| &element.factory)
    }

    pub fn inputs<'a>(&'a self, element: &'a str) -> impl Iterator<Item = &'a Link> {
        self.links.iter().filter(move |link| link.to == element)
    }

    pub fn outputs<'a>(&'a self, element: &'a str) -> impl Iterator<Item = &'a Link> {
        self.links.iter().filter(move |link| link.from == element)
    }

    pub fn is_sink(&self, element: &str) -> bool {
        self.depth(element).is_some() && self.outputs(element).next().is_none()
    }

    /// Whether the element hands on the buffers that it gets, whatever their memory.
    pub fn only_forwards(&self, element: &str) -> bool {
        matches!(
            self.factory(element),
            "queue"
                | "queue2"
                | "multiqueue"
                | "tee"
                | "identity"
                | "capsfilter"
                | "valve"
                | "videorate"
                | "clocksync"
                | "funnel"
                | "input-selector"
                | "output-selector"
        )
    }

    pub fn runs_on_cpu_backend(&self, element: &str) -> bool {
        let backend = self.backends.get(element);
        backend.is_some_and(|backend| matches!(backend.as_str(), "software" | "cpu"))
    }

    /// Whether the element has its frames on the GPU on one side at least.
    pub fn works_on_gpu(&self, element: &str) -> bool {
        if self.runs_on_cpu_backend(element) || self.only_forwards(element) {
            return false;
        }
        let mut links = self.inputs(element).chain(self.outputs(element));
        let backend = self.backends.get(element).map(String::as_str);
        matches!(backend, Some("nvdec" | "nvenc" | "cuda"))
            && !self.factory(element).contains("cuda")
            || backend.is_none() && self.factory(element).starts_with("nv")
            || links.any(|link| link.caps_memory != Memory::System)
    }
}

/// Whether a link carries pictures in system memory. A source may leave the caps to a filter after it.
pub fn is_on_host(link: &Link) -> bool {
    matches!(link.media_type.as_str(), "video/x-raw" | "") && link.memory == Memory::System
}

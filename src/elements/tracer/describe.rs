//! The facts about elements and links that a report needs to explain the timings.

use gst::prelude::*;

use crate::trace::format::{Element, Link, Memory, Role};

pub fn element(element: &gst::Element) -> Element {
    let factory = element.factory();
    let factory = factory.map_or(element.type_().name().into(), |factory| factory.name());
    let backend = (is_ours(element) && element.has_property("backend"))
        .then(|| element.property_value("backend"));
    let backend = backend.as_ref().and_then(glib::EnumValue::from_value);
    Element {
        name: element.name().into(),
        role: role(element, &factory),
        factory: factory.into(),
        requested_backend: backend.map(|(_, value)| value.nick().into()),
    }
}

/// Whether it is one of this plugin's elements, which report their own stages.
pub fn is_ours(element: &gst::Element) -> bool {
    element.type_().name().starts_with("GstRs") && element.has_property("cuda-device-id")
}

/// Whether the element does nothing to the buffers that it holds.
pub fn is_plain_queue(factory: &str) -> bool {
    matches!(factory, "queue" | "queue2" | "multiqueue")
}

fn role(element: &gst::Element, factory: &str) -> Role {
    let source = element.downcast_ref::<gst_base::BaseSrc>();
    let sink = element.downcast_ref::<gst_base::BaseSink>();
    if source.is_some_and(gst_base::prelude::BaseSrcExt::is_live) {
        Role::LiveSource
    } else if element.element_flags().contains(gst::ElementFlags::SOURCE) {
        Role::Source
    } else if sink.is_some_and(gst_base::prelude::BaseSinkExt::is_sync) {
        Role::ClockedSink
    } else if is_plain_queue(factory) || element.is::<gst_base::Aggregator>() {
        Role::Queue
    } else {
        Role::Worker
    }
}

/// The element that owns a pad, unless that is a bin, whose pads only forward.
pub fn owner(pad: &gst::Pad) -> Option<gst::Element> {
    let parent = pad.parent()?.downcast::<gst::Element>().ok()?;
    (!parent.is::<gst::Bin>()).then_some(parent)
}

/// The element that feeds a sink pad, through any ghost pads.
pub fn upstream_element(sink: &gst::Pad) -> Option<gst::Element> {
    let mut source = sink.peer()?;
    while let Some(proxy) = source.downcast_ref::<gst::ProxyPad>() {
        source = proxy.internal()?.peer()?;
    }
    owner(&source)
}

pub fn link(from: &str, to: &str, sink: &gst::Pad, buffer: Option<&gst::BufferRef>) -> Link {
    let caps = sink.current_caps();
    let structure = caps.as_ref().and_then(|caps| caps.structure(0));
    let features = caps.as_ref().and_then(|caps| caps.features(0));
    let memory = buffer.and_then(|buffer| buffer.iter_memories().next());
    let is = |memory_type| memory.is_some_and(|memory| memory.is_type(memory_type));
    let promises = |feature| features.is_some_and(|features| features.contains(feature));
    Link {
        from: from.into(),
        to: to.into(),
        media_type: structure.map_or(String::new(), |structure| structure.name().to_string()),
        caps_memory: kind(promises("memory:CUDAMemory"), promises("memory:GLMemory")),
        memory: kind(is("gst.cuda.memory"), promises("memory:GLMemory")),
        width: structure.and_then(|structure| structure.get("width").ok()),
        height: structure.and_then(|structure| structure.get("height").ok()),
    }
}

fn kind(cuda: bool, gl: bool) -> Memory {
    match (cuda, gl) {
        (true, _) => Memory::Cuda,
        (_, true) => Memory::Gl,
        _ => Memory::System,
    }
}

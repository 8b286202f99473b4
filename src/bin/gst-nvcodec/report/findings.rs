//! The faults that a trace can prove, each with its remedy.

use std::collections::BTreeSet;

use gstnvcodec::command::trace::format::{Link, Memory};
use gstnvcodec::command::trace::{CopyRoute, Counter, Stage};

use super::graph::{Graph, is_on_host};
use super::load::Trace;
use super::timing::Timing;
use crate::output::{Finding, percent, size};

/// The share of the run from which staging copies are worth removing.
const SLOW_STAGING: f64 = 0.2;
/// The share of the run from which calls into the GL thread are reported.
const GL_DOMINATES: f64 = 0.3;
/// With larger frames, the time of those calls is mostly the copy and not their fixed cost.
const GL_FIXED_COST_PIXELS: i64 = 1920 * 1088;

pub fn all(trace: &Trace, timing: &Timing) -> Vec<Finding> {
    let graph = &trace.graph;
    let mut findings = Vec::new();
    for element in graph.elements.keys() {
        findings.extend(damaged_stream(trace, element));
        findings.extend(cpu_fallback(graph, element));
        if graph.works_on_gpu(element) {
            for input in graph.inputs(element).filter(|link| is_on_host(link)) {
                let path = host_path(graph, input);
                let found = round_trip(graph, &path);
                findings.extend(found.or_else(|| pageable_source(trace, timing, &path)));
            }
        }
        findings.extend(gl_fixed_cost(trace, timing, element));
    }
    let mut seen = BTreeSet::new();
    findings.retain(|finding| seen.insert(finding.problem.clone()));
    findings
}

/// The run of elements that are linked in system memory and end with the link `last`. It starts at the
/// element that downloaded or made the frames.
fn host_path<'a>(graph: &'a Graph, last: &'a Link) -> Vec<&'a str> {
    fn extend<'a>(
        graph: &'a Graph,
        path: Vec<&'a str>,
        seen: &mut BTreeSet<&'a str>,
    ) -> Vec<&'a str> {
        let first = path[0];
        if left_gpu(graph, first) || !seen.insert(first) {
            return path;
        }
        let longer = graph.inputs(first).filter(|link| is_on_host(link));
        let longer =
            longer.map(|link| extend(graph, [&[link.from.as_str()], &path[..]].concat(), seen));
        // Of a mixer's inputs, one that was on the GPU matters most.
        longer
            .max_by_key(|path| left_gpu(graph, path[0]))
            .unwrap_or(path)
    }
    extend(graph, vec![&last.from, &last.to], &mut BTreeSet::new())
}

/// Whether frames that leave the element in system memory were on the GPU before.
fn left_gpu(graph: &Graph, element: &str) -> bool {
    let mapped = graph
        .inputs(element)
        .any(|link| link.memory != Memory::System);
    graph.works_on_gpu(element) || mapped && !graph.runs_on_cpu_backend(element)
}

fn round_trip(graph: &Graph, path: &[&str]) -> Option<Finding> {
    let first = path[0];
    if !left_gpu(graph, first) {
        return None;
    }
    let before_last = || path[..path.len() - 1].iter().copied();
    let with_factory = |name| before_last().find(|element| graph.factory(element).contains(name));
    let cpu_worker = before_last().find(|element| {
        let transfer = graph.factory(element).contains("load");
        !graph.works_on_gpu(element) && !graph.only_forwards(element) && !transfer
    });
    let (at_fault, cause, remedy) = if let Some(element) = cpu_worker {
        (
            element,
            "works only on system memory",
            replacement(graph.factory(element), element),
        )
    } else if let Some(element) = with_factory("download") {
        let remedy = format!("Remove {element}, and any caps after it that ask for system memory.");
        (element, "downloads them", remedy)
    } else if let Some(element) = with_factory("capsfilter") {
        let remedy = "Write those caps as video/x-raw(memory:CUDAMemory), or remove them.";
        (element, "asks for system memory", remedy.into())
    } else {
        let remedy = format!(
            "Ask for video/x-raw(memory:CUDAMemory) after {first}. After a tee, put cudadownload \
             in each branch that needs system memory."
        );
        (
            first,
            "agreed on system memory with the elements after it",
            remedy,
        )
    };
    Some(Finding {
        kind: "host-round-trip",
        subject: at_fault.into(),
        problem: format!(
            "Frames leave the GPU and come back ({}), because {at_fault} {cause}.",
            path.join(" -> ")
        ),
        remedy,
    })
}

fn replacement(factory: &str, element: &str) -> String {
    let gpu_factory = match factory {
        "videoconvert" => "cudaconvert",
        "videoscale" => "cudascale",
        "videoconvertscale" => "cudaconvertscale",
        "compositor" => "cudacompositor",
        _ => return format!("Remove {element}, or use a CUDA or OpenGL element in its place."),
    };
    format!("Remove {element}, or use {gpu_factory} in its place.")
}

fn pageable_source(trace: &Trace, timing: &Timing, path: &[&str]) -> Option<Finding> {
    let (&uploader, before) = path.split_last()?;
    let staged = trace.total(uploader, CopyRoute::HostToDeviceStaged.name());
    let pinned = trace.total(uploader, CopyRoute::HostToDevicePinned.name());
    let share = timing.share_in(uploader, &[Stage::Staging]);
    if staged <= pinned / 8 || share < SLOW_STAGING {
        return None;
    }
    let source = before
        .iter()
        .rfind(|element| !trace.graph.only_forwards(element));
    let source = source.unwrap_or(&path[0]);
    Some(Finding {
        kind: "pageable-source",
        subject: source.to_string(),
        problem: format!(
            "{uploader} spends {} of the run copying {} into pinned memory, because frames from \
             {source} are in pageable memory, which the GPU cannot read directly.",
            percent(share),
            size(staged)
        ),
        remedy: format!(
            "Have {source} fill buffers from the pool that {uploader} offers in the allocation \
             query, and remove anything between them that drops that query. An application should \
             reuse a few buffers, or push CUDA memory."
        ),
    })
}

fn gl_fixed_cost(trace: &Trace, timing: &Timing, element: &str) -> Option<Finding> {
    let mut links = trace
        .graph
        .inputs(element)
        .chain(trace.graph.outputs(element));
    let link = links.find(|link| link.memory == Memory::Gl)?;
    let (width, height) = link.width.zip(link.height)?;
    let mut share = timing.share_in(element, &[Stage::GlDispatch, Stage::GlMap]);
    if link.from == element {
        // On output the call into the GL thread returns at once. The cost shows later, as a wait for
        // the frame while the GPU switches contexts. So waiting that GPU work does not explain counts
        // too.
        let waiting = timing.share_in(element, &[Stage::Wait]);
        share = (share + (waiting - timing.share_on_gpu(element)).max(0.0)).min(1.0);
    }
    let small = i64::from(width) * i64::from(height) <= GL_FIXED_COST_PIXELS;
    (small && share >= GL_DOMINATES).then(|| Finding {
        kind: "gl-fixed-cost",
        subject: element.into(),
        problem: format!(
            "{element} spends {} of the run handing {width}x{height} frames between CUDA and \
             OpenGL. Each hand-over has a fixed cost, which at this size outweighs the copy.",
            percent(share)
        ),
        remedy:
            "Keep the frames in CUDA memory, with cudaconvertscale in place of GL filters, and \
                 cross to OpenGL only to display them."
                .into(),
    })
}

fn cpu_fallback(graph: &Graph, element: &str) -> Option<Finding> {
    let requested = graph.elements.get(element)?.requested_backend.as_deref();
    if requested != Some("auto") || !graph.runs_on_cpu_backend(element) {
        return None;
    }
    let backend = &graph.backends[element];
    let reason = graph.warnings.get(element);
    let reason = reason.map_or(String::new(), |reason| format!(" It said: {reason}"));
    Some(Finding {
        kind: "cpu-fallback",
        subject: element.into(),
        problem: format!("{element} fell back to the CPU.{reason}"),
        remedy: format!(
            "Run `gst-nvcodec doctor` to see what this machine lacks and what its GPU can do. If \
             the CPU is what you want, set backend={backend}."
        ),
    })
}

fn damaged_stream(trace: &Trace, element: &str) -> Option<Finding> {
    let [lost, corrupt] =
        [Counter::Lost, Counter::Corrupt].map(|it| trace.total(element, it.name()));
    (lost > 0 || corrupt > 0).then(|| Finding {
        kind: "damaged-stream",
        subject: element.into(),
        problem: format!(
            "The input of {element} is damaged or incomplete. Pictures that it could not decode: {lost}. \
             Frames that it flagged as corrupt: {corrupt}."
        ),
        remedy: "Check the source for lost packets or a bad cut, and have it repeat its parameter sets \
                 at each key frame. GST_DEBUG=rsnvdec:5 gives the reason for each picture that is left out."
            .into(),
    })
}

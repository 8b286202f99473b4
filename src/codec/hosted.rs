//! Drives an installed software codec element through a pair of pads, outside any pipeline.
//!
//! The element runs on the caller's thread: what it has produced is ready for [`Hosted::pull`]
//! when [`Hosted::push`] or [`Hosted::drain`] returns.

use std::collections::VecDeque;
use std::sync::Arc;

use gst::prelude::*;
use parking_lot::Mutex;

use crate::error::{Error, Kind, Result, error};

/// A software codec element, and the Debian package that has it.
#[derive(Debug, Clone, Copy)]
pub struct Candidate {
    pub factory: &'static str,
    pub package: &'static str,
}

/// A buffer that the element produced, with the caps that describe it.
#[derive(Debug)]
pub struct HostedOutput {
    pub buffer: gst::Buffer,
    pub caps: gst::Caps,
}

#[derive(Default)]
struct Collected {
    outputs: VecDeque<HostedOutput>,
    error: Option<Error>,
}

pub struct Hosted {
    name: &'static str,
    element: gst::Element,
    src_pad: gst::Pad,
    sink_pad: gst::Pad,
    collected: Arc<Mutex<Collected>>,
    needs_segment: bool,
}

impl Hosted {
    /// Makes the first candidate that is installed. If none is, the error asks for a `description` such
    /// as "H.264 encoder". The element may produce any of `output_caps`.
    ///
    /// It starts at the first [`Self::set_caps`], so set its properties before that.
    pub fn new(
        description: &str,
        candidates: &[Candidate],
        output_caps: gst::Caps,
    ) -> Result<Self> {
        let (name, element) = candidates
            .iter()
            .find_map(|c| {
                Some((
                    c.factory,
                    gst::ElementFactory::make(c.factory).build().ok()?,
                ))
            })
            .ok_or_else(|| missing(description, candidates))?;
        let collected = Arc::default();
        element.set_bus(Some(&error_bus(name, &collected)));
        let hosted = Self {
            name,
            element,
            src_pad: new_src_pad(),
            sink_pad: new_sink_pad(output_caps, &collected),
            collected,
            needs_segment: true,
        };
        hosted
            .link()
            .ok_or_else(|| error!(Unsupported, "{name} cannot produce the format needed"))?;
        Ok(hosted)
    }

    fn link(&self) -> Option<()> {
        self.src_pad.link(&self.element.static_pad("sink")?).ok()?;
        self.element.static_pad("src")?.link(&self.sink_pad).ok()?;
        self.sink_pad.set_active(true).ok()?;
        self.src_pad.set_active(true).ok()
    }

    /// The name of the factory that was chosen.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The element, for its properties.
    pub fn element(&self) -> &gst::Element {
        &self.element
    }

    /// The properties that differ from their defaults, as they would be given to `gst-launch-1.0`.
    pub fn changed_properties(&self) -> String {
        let describe = |spec: &glib::ParamSpec| {
            let value = self.element.property_value(spec.name()).serialize().ok()?;
            let is_default = spec.default_value().serialize().is_ok_and(|it| it == value);
            (!is_default).then(|| format!("{}={value}", spec.name()))
        };
        let specs = self.element.list_properties();
        let settable = specs
            .iter()
            .filter(|spec| spec.flags().contains(glib::ParamFlags::READWRITE));
        settable.filter_map(describe).collect::<Vec<_>>().join(" ")
    }

    /// Describes the buffers that follow.
    pub fn set_caps(&mut self, caps: &gst::Caps) -> Result<()> {
        let name = self.name;
        if self.element.current_state() != gst::State::Playing {
            self.element
                .set_state(gst::State::Playing)
                .map_err(|_| self.posted_error_or(error!(Device, "{name} did not start")))?;
            self.src_pad.push_event(gst::event::StreamStart::new(name));
        }
        // Pushing a sticky event succeeds even if the peer refuses it.
        self.src_pad.push_event(gst::event::Caps::new(caps));
        let accepted = self.src_pad.peer().and_then(|pad| pad.current_caps());
        if accepted.as_ref() != Some(caps) {
            return Err(self.posted_error_or(error!(Unsupported, "{name} does not accept {caps}")));
        }
        Ok(())
    }

    /// Feeds one buffer. Timestamps belong to a time segment that starts at zero and has no end.
    pub fn push(&mut self, buffer: gst::Buffer) -> Result<()> {
        self.open_segment();
        let name = self.name;
        self.src_pad.push(buffer).map(drop).map_err(|flow| {
            self.posted_error_or(match flow {
                gst::FlowError::NotNegotiated => {
                    error!(Unsupported, "{name} does not support this format")
                }
                _ => error!(Device, "{name} failed: {flow}"),
            })
        })
    }

    /// Sends an event in line with the buffers.
    pub fn send(&mut self, event: gst::Event) {
        self.open_segment();
        self.src_pad.push_event(event);
    }

    /// The oldest output that has not been taken.
    pub fn pull(&mut self) -> Option<HostedOutput> {
        self.collected.lock().outputs.pop_front()
    }

    /// Makes the element output every frame that it holds, and leaves it ready for a new key frame.
    pub fn drain(&mut self) -> Result<()> {
        if self.needs_segment {
            return Ok(());
        }
        self.src_pad.push_event(gst::event::Eos::new());
        self.restart();
        self.collected.lock().error.take().map_or(Ok(()), Err)
    }

    /// Discards all that the element holds, and all output that has not been taken.
    pub fn flush(&mut self) {
        if !self.needs_segment {
            self.restart();
        }
        *self.collected.lock() = Collected::default();
    }

    /// The delay that the element reports between a frame going in and coming out.
    pub fn latency(&self) -> gst::ClockTime {
        let mut query = gst::query::Latency::new();
        if self.sink_pad.peer_query(&mut query) {
            query.result().1
        } else {
            gst::ClockTime::ZERO
        }
    }

    fn restart(&mut self) {
        self.src_pad.push_event(gst::event::FlushStart::new());
        self.src_pad.push_event(gst::event::FlushStop::new(true));
        self.needs_segment = true;
    }

    fn open_segment(&mut self) {
        if std::mem::take(&mut self.needs_segment) {
            let segment = gst::FormattedSegment::<gst::ClockTime>::new();
            self.src_pad.push_event(gst::event::Segment::new(&segment));
        }
    }

    /// The error that the element posted on its bus, or `fallback` if it posted none.
    fn posted_error_or(&self, fallback: Error) -> Error {
        self.collected.lock().error.take().unwrap_or(fallback)
    }
}

impl Drop for Hosted {
    fn drop(&mut self) {
        // Neither can fail on the way down, and there is nobody left to tell.
        let _ = self.element.set_state(gst::State::Null);
        let _ = self.sink_pad.set_active(false);
    }
}

fn missing(description: &str, candidates: &[Candidate]) -> Error {
    let choices: Vec<_> = candidates
        .iter()
        .map(|c| format!("{} (package {})", c.factory, c.package))
        .collect();
    let choices = choices.join(" or ");
    error!(
        MissingPlugin,
        "No software {description} is installed. Install {choices}"
    )
}

fn new_src_pad() -> gst::Pad {
    gst::Pad::builder(gst::PadDirection::Src)
        .name("feed")
        .query_function(|pad, parent, query| match query.view_mut() {
            // Codecs add their own latency only to an answer from upstream.
            gst::QueryViewMut::Latency(latency) => {
                latency.set(false, gst::ClockTime::ZERO, gst::ClockTime::NONE);
                true
            }
            _ => gst::Pad::query_default(pad, parent, query),
        })
        .build()
}

fn new_sink_pad(caps: gst::Caps, collected: &Arc<Mutex<Collected>>) -> gst::Pad {
    let collected = Arc::clone(collected);
    gst::Pad::builder(gst::PadDirection::Sink)
        .name("collector")
        .chain_function(move |pad, _, buffer| {
            let caps = pad.current_caps().ok_or(gst::FlowError::NotNegotiated)?;
            collected
                .lock()
                .outputs
                .push_back(HostedOutput { buffer, caps });
            Ok(gst::FlowSuccess::Ok)
        })
        .event_function(|_, _, _| true)
        .query_function(move |pad, parent, query| match query.view_mut() {
            gst::QueryViewMut::Caps(query) => {
                let allowed = match query.filter() {
                    Some(filter) => caps.intersect_with_mode(filter, gst::CapsIntersectMode::First),
                    None => caps.clone(),
                };
                query.set_result(&allowed);
                true
            }
            gst::QueryViewMut::AcceptCaps(query) => {
                query.set_result(query.caps().can_intersect(&caps));
                true
            }
            // Lets a decoder hand out its padded frames without copying them.
            gst::QueryViewMut::Allocation(query) => {
                query.add_allocation_meta::<gst_video::VideoMeta>(None);
                true
            }
            _ => gst::Pad::query_default(pad, parent, query),
        })
        .build()
}

/// A bus that keeps the first error and drops everything else.
fn error_bus(name: &'static str, collected: &Arc<Mutex<Collected>>) -> gst::Bus {
    let collected = Arc::clone(collected);
    let bus = gst::Bus::new();
    bus.set_sync_handler(move |_, message| {
        if let gst::MessageView::Error(posted) = message.view() {
            collected
                .lock()
                .error
                .get_or_insert(translate(name, posted));
        }
        gst::BusSyncReply::Drop
    });
    bus
}

fn translate(name: &str, posted: &gst::message::Error) -> Error {
    let cause = posted.error();
    let kind = match cause.kind::<gst::StreamError>() {
        Some(gst::StreamError::Decode) => Kind::Corrupt,
        Some(gst::StreamError::Format) => Kind::Unsupported,
        _ if cause.matches(gst::CoreError::Negotiation) => Kind::Unsupported,
        _ => Kind::Device,
    };
    // The first line of the debug text is a source location.
    let debug = posted.debug().unwrap_or_default();
    match debug.split_once('\n') {
        Some((_, detail)) => Error::new(kind, format!("{name}: {cause} ({detail})")),
        None => Error::new(kind, format!("{name}: {cause}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ABSENT: Candidate = Candidate {
        factory: "absentenc",
        package: "absent-plugins",
    };
    const X264: Candidate = Candidate {
        factory: "x264enc",
        package: "gstreamer1.0-plugins-ugly",
    };

    fn host(candidates: &[Candidate]) -> Result<Hosted> {
        gst::init().unwrap();
        Hosted::new("encoder", candidates, gst::Caps::new_any())
    }

    #[test]
    fn names_the_package_when_nothing_is_installed() {
        let error = host(&[ABSENT]).err().unwrap();
        assert_eq!(error.kind(), Kind::MissingPlugin);
        assert!(error.to_string().contains("absent-plugins"));
    }

    #[test]
    fn reports_refused_caps() {
        let mut hosted = host(&[X264]).unwrap();
        let refused = hosted.set_caps(&gst::Caps::new_empty_simple("audio/x-raw"));
        assert_eq!(refused.unwrap_err().kind(), Kind::Unsupported);
    }

    #[test]
    fn drains_flushes_and_carries_on() {
        let mut hosted = host(&[ABSENT, X264]).unwrap();
        let info = gst_video::VideoInfo::builder(gst_video::VideoFormat::I420, 64, 64)
            .fps(25)
            .build()
            .unwrap();
        hosted.set_caps(&info.to_caps().unwrap()).unwrap();
        assert!(hosted.latency() > gst::ClockTime::ZERO);
        for keep in [true, false, true] {
            for index in 0..5 {
                let mut buffer = gst::Buffer::from_slice(vec![128; info.size()]);
                buffer.make_mut().set_pts(40.mseconds() * index);
                hosted.push(buffer).unwrap();
            }
            if keep {
                hosted.drain().unwrap();
            } else {
                hosted.flush();
            }
            let count = std::iter::from_fn(|| hosted.pull()).count();
            assert_eq!(count, if keep { 5 } else { 0 });
        }
    }
}

//! Pushes the encoded frames, on the output thread, and posts the session's notices on the bus.

use gst::prelude::*;
use gst::subclass::prelude::*;
use gst_video::prelude::*;

use super::CAT;
use super::imp::H264Encoder;
use crate::codec::encode::output::Coded;
use crate::codec::encode::packaging::StreamDescription;
use crate::codec::encode::sei;
use crate::codec::encode::session::Notice;
use crate::codec::encode::settings::{BackendChoice, CaptionMode};
use crate::error::{Flow, Result};

pub const FRAME_STATS: &str = "frame-stats";

impl H264Encoder {
    /// Runs on the output thread.
    pub(super) fn deliver(&self, coded: Result<Coded>) -> Flow {
        let element = self.obj();
        let Coded {
            id,
            unit,
            dts,
            average_qp,
        } = coded.map_err(|error| error.post(&*element))?;
        if let Some(qp) = average_qp.filter(|_| self.settings.lock().emit_frame_stats) {
            let stats = gst::Structure::builder("application/x-nvenc-stats")
                .field("frame-idx", id)
                .field("frame-avg-qp", qp);
            element.emit_by_name::<()>(FRAME_STATS, &[&stats.build()]);
        }
        if let Some(description) = unit.description {
            self.set_output_caps(description, id)?;
        }
        // The base class has forgotten the frame if the element is stopping.
        let mut frame = element.frame(id as i32).ok_or(gst::FlowError::Flushing)?;
        if unit.is_idr {
            frame.set_flags(gst_video::VideoCodecFrameFlags::SYNC_POINT);
            self.key_units.answer(id);
        }
        frame.set_dts(dts);
        gst::log!(
            CAT,
            imp = self,
            "Pushing frame {id} at {}: {} bytes, IDR: {}, QP: {average_qp:?}",
            frame.pts().display(),
            unit.data.len(),
            unit.is_idr
        );
        let mut buffer = gst::Buffer::from_mut_slice(unit.data);
        // It ends an access unit, so a parser need not wait for the next.
        buffer.make_mut().set_flags(gst::BufferFlags::MARKER);
        frame.set_output_buffer(buffer);
        element.finish_frame(frame)
    }

    /// Stands for the base class's `pre_push`, which a Rust subclass cannot override.
    pub(super) fn before_push(&self, buffer: &mut gst::Buffer) {
        if !buffer.flags().contains(gst::BufferFlags::DELTA_UNIT) {
            self.key_units.announce(self.obj().src_pad(), buffer);
        }
        // The base class has copied the input's caption metas.
        if self.settings.lock().cc_insert == CaptionMode::InsertAndDrop {
            sei::remove_captions(buffer.make_mut());
        }
    }

    /// `finish_frame` negotiates them, after it has sent the events that precede the frame.
    fn set_output_caps(&self, description: StreamDescription, id: u32) -> Flow {
        let element = self.obj();
        // Holding the frame holds the stream lock, so the element cannot stop meanwhile.
        let _frame = element.frame(id as i32).ok_or(gst::FlowError::Flushing)?;
        let input = self
            .input_state
            .lock()
            .clone()
            .ok_or(gst::FlowError::Flushing)?;
        let StreamDescription {
            caps,
            size: (width, height),
            colorimetry,
            chroma_site,
            frame_rate,
        } = description;
        let (frames, seconds) = frame_rate.unwrap_or((0, 1));
        gst::debug!(CAT, imp = self, "Negotiated {caps} out");
        let mut state = element.set_output_state(caps, Some(&input))?;
        // The base class writes the size, rate and colorimetry of this info into the caps.
        let given = state.info();
        let info = gst_video::VideoInfo::builder(given.format(), width, height)
            .colorimetry(&colorimetry)
            .chroma_site(chroma_site)
            .par(given.par())
            .fps((frames as i32, seconds as i32))
            .interlace_mode(given.interlace_mode())
            .field_order(given.field_order())
            .multiview_mode(given.multiview_mode())
            .multiview_flags(given.multiview_flags());
        state.set_info(info.build().map_err(|_| gst::FlowError::NotNegotiated)?);
        Ok(gst::FlowSuccess::Ok)
    }

    pub(super) fn announce(&self, notice: Notice) {
        let element = self.obj();
        match notice {
            Notice::Backend { choice, has_nvenc } => {
                let backend = choice.backend;
                choice.log(element.upcast_ref(), *CAT);
                *self.active_backend.lock() = backend;
                element.notify("active-backend");
                let name = format!("nvh264enc ({})", backend.nick());
                let mut tags = gst::TagList::new();
                tags.make_mut()
                    .add::<gst::tags::Encoder>(&name.as_str(), gst::TagMergeMode::Replace);
                element.merge_tags(Some(&tags), gst::TagMergeMode::Replace);
                let Some(reason) = choice.reason else { return };
                let text = format!("Encoding with backend={}: {reason}", backend.nick());
                // On a GPU without NVENC, the CUDA encoder is the best that the machine has.
                if backend == BackendChoice::Cuda && !has_nvenc {
                    gst::element_imp_info!(self, gst::LibraryError::Init, ("{text}"));
                } else {
                    self.fallback_warning.post(&*element, text);
                }
            }
            Notice::Ignored(backend, names) => {
                let (backend, names) = (backend.nick(), names.join(", "));
                gst::element_imp_warning!(
                    self,
                    gst::LibraryError::Settings,
                    ("These properties have no effect on backend={backend} with this stream: {names}")
                );
            }
            Notice::Refused(property, reason) => {
                gst::element_imp_warning!(
                    self,
                    gst::LibraryError::Settings,
                    ("The stream goes on without the new value of {property}: {reason}")
                );
            }
            Notice::RateLimited(level) => {
                let (rate, buffer) = (level.max_bitrate() / 1024, level.max_buffer_bits() / 1024);
                gst::element_imp_warning!(
                    self,
                    gst::LibraryError::Settings,
                    ("The stream's level, {level}, limits the bitrate to {rate} kbit/s and the buffer to {buffer} kbit. \
                      For more, name a higher level in the caps after the encoder before the stream starts")
                );
            }
            Notice::Fitted(input, stream) => {
                gst::element_imp_warning!(
                    self,
                    gst::StreamError::Format,
                    ("The input has changed while recording, and is converted to the size and colours that the file has"),
                    ["From {input} to {stream}"]
                );
            }
            Notice::Latency { min, max } => {
                if element.latency() != (min, Some(max)) {
                    element.set_latency(min, max);
                }
            }
        }
    }
}

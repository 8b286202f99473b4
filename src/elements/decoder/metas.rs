//! Gives a frame the metas that a parser would make of its SEI messages.
//!
//! They go on the input buffer, from which the base class copies them. They replace the parser's own,
//! because a parser keeps only one message of each kind, and its versions differ.

use glib::translate::IntoGlib;
use gst::meta::MetaAPI;
use gst_video::video_meta::VideoSeiUserDataUnregisteredMeta;
use gst_video::{
    ValidVideoTimeCode, VideoAFDMeta, VideoAFDSpec, VideoAFDValue, VideoBarMeta, VideoCaptionMeta,
    VideoCaptionType, VideoCodecFrame, VideoTimeCode, VideoTimeCodeFlags, VideoTimeCodeMeta,
};

use crate::codec::decode::input_buffer_mut;
use crate::codec::syntax::AccessUnit;
use crate::codec::syntax::sei::{Annotations, TimeCode};

/// Whether [`attach`] has anything to do.
pub fn has_any(unit: &AccessUnit) -> bool {
    let found = &unit.annotations;
    !(found.captions.is_empty() && found.user_data.is_empty())
        || found.active_format.is_some()
        || found.bars.is_some()
        || !unit.header.timing.time_codes.is_empty()
}

pub fn attach(frame: &mut VideoCodecFrame, unit: &AccessUnit, rate: gst::Fraction) {
    let Some(buffer) = input_buffer_mut(frame) else {
        return;
    };
    let Annotations {
        captions,
        active_format,
        bars,
        user_data,
    } = &unit.annotations;
    // Captions that the stream does not have were put there on purpose, and stay in place of its own.
    let from_stream = |data: &[u8]| captions.iter().any(|own| own == data);
    if (buffer.iter_meta::<VideoCaptionMeta>()).all(|meta| from_stream(meta.data())) {
        replace::<VideoCaptionMeta, _>(buffer, captions, |buffer, packets| {
            VideoCaptionMeta::add(buffer, VideoCaptionType::Cea708Raw, packets);
        });
    }
    replace::<VideoSeiUserDataUnregisteredMeta, _>(buffer, user_data, |buffer, (uuid, data)| {
        VideoSeiUserDataUnregisteredMeta::add(buffer, uuid, data);
    });
    let field = u8::from(unit.header.timing.pic_struct == Some(2));
    replace::<VideoAFDMeta, _>(buffer, active_format.and_then(afd), |buffer, value| {
        VideoAFDMeta::add(buffer, field, VideoAFDSpec::AtscA53, value);
    });
    replace::<VideoBarMeta, _>(buffer, bars, |buffer, bars| {
        VideoBarMeta::add(buffer, field, bars.letterbox, bars.edges[0], bars.edges[1]);
    });
    let time_codes = unit.header.timing.time_codes.iter();
    let time_codes = time_codes.filter_map(|code| time_code(code, rate));
    replace::<VideoTimeCodeMeta, _>(buffer, time_codes, |buffer, code| {
        VideoTimeCodeMeta::add(buffer, &code);
    });
}

/// Adds the captions and user data of a frame's second field to those of its first.
pub fn append_second_field(frame: &mut VideoCodecFrame, second: &VideoCodecFrame) {
    let Some(second) = second.input_buffer() else {
        return;
    };
    for meta in second.iter_meta::<VideoCaptionMeta>() {
        if let Some(buffer) = input_buffer_mut(frame) {
            VideoCaptionMeta::add(buffer, meta.caption_type(), meta.data());
        }
    }
    for meta in second.iter_meta::<VideoSeiUserDataUnregisteredMeta>() {
        if let Some(buffer) = input_buffer_mut(frame).filter(|_| !meta.data().is_empty()) {
            VideoSeiUserDataUnregisteredMeta::add(buffer, &meta.uuid(), meta.data());
        }
    }
}

/// If there are any `values`, they take the place of the buffer's metas of type `M`.
fn replace<M: MetaAPI, T>(
    buffer: &mut gst::BufferRef,
    values: impl IntoIterator<Item = T>,
    add: impl Fn(&mut gst::BufferRef, T),
) {
    let mut values = values.into_iter().peekable();
    if values.peek().is_some() {
        while buffer
            .meta_mut::<M>()
            .is_some_and(|meta| meta.remove().is_ok())
        {}
    }
    values.for_each(|value| add(buffer, value));
}

/// `None` for the codes that ATSC A/53 reserves.
fn afd(code: u8) -> Option<VideoAFDValue> {
    use VideoAFDValue::*;
    let defined = [
        Unavailable,
        _169TopAligned,
        _149TopAligned,
        GreaterThan169,
        _43Full169Full,
        _43Full43Pillar,
        _169Letter169Full,
        _149Letter149Pillar,
        _43Full149Center,
        _169Letter149Center,
        _169Letter43Center,
    ];
    defined
        .into_iter()
        .find(|value| value.into_glib() as u8 == code)
}

fn time_code(code: &TimeCode, rate: gst::Fraction) -> Option<ValidVideoTimeCode> {
    let mut flags = VideoTimeCodeFlags::empty();
    flags.set(VideoTimeCodeFlags::DROP_FRAME, code.drop_frame);
    flags.set(VideoTimeCodeFlags::INTERLACED, code.interlaced);
    let ([seconds, minutes, hours], frames) = (code.clock, code.frames);
    let code = VideoTimeCode::new(
        rate, None, flags, hours, minutes, seconds, frames, code.field,
    );
    code.try_into().ok()
}

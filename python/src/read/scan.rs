//! Demuxes a whole video, without decoding it, to make its [`Index`].

use std::collections::HashSet;

use gst::ClockTime;
use gstnvcodec::python::{
    Access, Codec, Damage, Dependence, LeadingPicture, NoPicture, Reader, Structure,
};

use super::demux::{Demuxer, Source, encrypted, unsupported};
use super::index::{Index, Packet, Start, digest};
use crate::error::{Result, failed};
use crate::interrupt::Check;

/// The duration of a frame where nothing tells it.
const DEFAULT_DURATION: u64 = 40_000_000;

/// What a packet's headers say.
#[derive(Clone, Copy, Default)]
struct Picture {
    is_idr: bool,
    is_intra: bool,
    /// It needs no parameter set from an earlier packet.
    has_own_headers: bool,
    is_shown: bool,
    is_second_field: bool,
    /// It cannot be decoded from the key frame before it, if it is shown before that.
    may_lead_open_gop: bool,
    /// The picture order count, in a stream that reorders its pictures.
    order: Option<i32>,
    dependence: Dependence,
    /// A part of it is missing, or a reference picture before it.
    shows_loss: bool,
}

/// What decides a packet's place in display order.
struct Entry {
    picture: Picture,
    /// Counts the IDR pictures and edits. All frames before one are shown before all after it.
    epoch: u32,
    is_in_edit: bool,
    pts: Option<ClockTime>,
    time: Option<ClockTime>,
    duration: Option<ClockTime>,
}

pub fn scan(source: Source, check: Check) -> Result<Index> {
    let mut demuxer = Demuxer::new(&source, check)?;
    let has_edits = demuxer.edits().is_some();
    let mut fragment_times = demuxer.fragment_times(check)?;
    let mut headers = Headers::default();
    let (mut packets, mut entries) = (Vec::new(), Vec::new());
    let (mut offset, mut epoch, mut edit, mut edit_start) = (0, 0, 0, None);
    let (mut direction, mut latest_order) = (None, None);
    while let Some(sample) = demuxer.next(check)? {
        let segment = sample
            .segment()
            .and_then(|it| it.downcast_ref::<ClockTime>());
        let (Some(buffer), Some(caps), Some(segment)) = (sample.buffer(), sample.caps(), segment)
        else {
            return Err(failed!("its video stream has no format. It may be damaged"));
        };
        direction.get_or_insert_with(|| demuxer.direction());
        let data = buffer.map_readable()?;
        let mut picture = headers.read(caps, &data)?;
        picture.shows_loss |= buffer.flags().contains(gst::BufferFlags::CORRUPTED);
        let start = (segment.start(), segment.time());
        let is_key = picture.is_intra && !buffer.flags().contains(gst::BufferFlags::DELTA_UNIT);
        // A key frame is shown after all that is decoded before it. If its order says otherwise, two cuts of open
        // GOPs were joined there.
        let is_joint = (is_key && picture.has_own_headers && !picture.is_idr)
            && picture.order.is_some_and(|it| Some(it) <= latest_order);
        let begins_segment = has_edits && edit_start.replace(start).is_some_and(|old| old != start);
        let is_new_edit = is_joint || begins_segment;
        edit += u32::from(is_new_edit);
        if is_new_edit || picture.is_idr {
            (epoch, latest_order) = (epoch + 1, None);
        }
        latest_order = latest_order.max(picture.order);
        packets.push(Packet {
            pts: buffer.pts(),
            stream_time: segment.to_stream_time(buffer.pts()),
            position: buffer.offset(),
            digest: digest(&data),
            offset,
            slot: 0,
            edit,
            start: match (picture.has_own_headers, picture.is_idr, is_key) {
                (true, true, _) => Start::Certain,
                (true, _, true) => Start::Likely,
                _ => Start::No,
            },
            is_flagged_in_error: false,
        });
        let corrected = (fragment_times.as_mut()).and_then(|it| it.pts(buffer, begins_segment));
        let pts = corrected.or(buffer.pts());
        entries.push(Entry {
            picture,
            epoch,
            is_in_edit: (demuxer.edits()).is_none_or(|edits| edits.shows(segment, pts)),
            pts,
            // Other segments differ only by the demuxer's guesses.
            time: segment.to_stream_time(pts).filter(|_| has_edits).or(pts),
            duration: buffer.duration(),
        });
        offset += data.len() as u64;
    }
    let frames = arrange(&mut packets, &entries);
    let Some((size, decoder)) = (headers.size.zip(headers.decoder)).filter(|_| !frames.is_empty())
    else {
        let hint = match headers.reader.map(|it| it.codec()) {
            Some(Codec::Vp9) => ". If it is VP9 with 4:4:0 chroma, convert it to 4:2:0",
            _ => "",
        };
        return Err(failed!(
            "it has no key frame that can be decoded. It may be damaged, or cut where there is none{hint}"
        ));
    };
    Ok(Index {
        times: times(&entries, &frames),
        may_be_cut_off: demuxer.may_be_cut_off(),
        source: source.into(),
        decoder,
        size,
        uncropped_size: headers.uncropped_size,
        direction: direction.unwrap_or("identity"),
        packets,
        frames,
    })
}

/// Gives each packet its slot, and returns the packets of the frames in display order.
fn arrange(packets: &mut [Packet], entries: &[Entry]) -> Vec<usize> {
    let is_frame =
        |&it: &usize| entries[it].picture.is_shown && !entries[it].picture.is_second_field;
    let mut frames = Vec::from_iter((0..packets.len()).filter(is_frame));
    // A decoder goes by the order counts. Timestamps may be in decoding order, repeat or be missing.
    for epoch in frames.chunk_by_mut(|&a, &b| entries[a].epoch == entries[b].epoch) {
        let orders =
            HashSet::<i32>::from_iter(epoch.iter().flat_map(|&it| entries[it].picture.order));
        if orders.len() == epoch.len() {
            epoch.sort_by_key(|&it| entries[it].picture.order);
        } else if epoch.iter().all(|&it| entries[it].pts.is_some()) {
            epoch.sort_by_key(|&it| entries[it].pts);
        }
    }
    for (slot, &frame) in (1..).zip(&frames) {
        packets[frame].slot = slot;
    }
    for other in (1..packets.len()).filter(|it| !is_frame(it)) {
        packets[other].slot = packets[other - 1].slot;
    }

    let mut is_decodable = Vec::with_capacity(packets.len());
    for edit in packets.chunk_by_mut(|a, b| a.edit == b.edit) {
        let own = &entries[is_decodable.len()..][..edit.len()];
        is_decodable.extend(decodable(edit, own));
    }
    frames.retain(|&frame| entries[frame].is_in_edit && is_decodable[frame]);
    frames
}

/// Which packets of an edit give a right picture, if it is decoded from its start, like a stream.
fn decodable(packets: &mut [Packet], entries: &[Entry]) -> Vec<bool> {
    let pictures = || entries.iter().map(|entry| entry.picture);
    let mut damage = Damage::Corrupt;
    // The first right picture is an intra picture, or the one that completes a gradual refresh.
    let is_right =
        |it: Picture| it.is_intra || (!it.is_second_field && !damage.next(it.dependence, false));
    let Some(first) = pictures().position(is_right) else {
        return vec![false; packets.len()];
    };
    let (entry, slot) = (entries[first].picture, packets[first].slot);
    if entry.is_intra {
        let is_decodable = |(number, picture): (usize, Picture)| {
            let leads = packets[number].slot < slot && !entry.is_idr;
            first <= number && !(leads && picture.may_lead_open_gop)
        };
        return pictures().enumerate().map(is_decodable).collect();
    }
    // A recovery point vouches for all that is shown from there on (H.264, D.2.8). The decoder goes by decoding
    // order, and flags all up to the end of the B-frames that follow.
    let following = (pictures().skip(first + 1)).take_while(|it| it.may_lead_open_gop);
    let flagged = first + 1 + following.count();
    let refresh = (pictures().take(flagged)).skip_while(|it| it.dependence.recovery.is_none());
    let is_intact = !refresh.skip(1).any(|it| it.shows_loss);
    for packet in &mut packets[..flagged] {
        packet.is_flagged_in_error = is_intact && packet.slot > slot;
    }
    packets.iter().map(|packet| packet.slot >= slot).collect()
}

/// Times go on without a gap over a break in the timestamps, as between joined transport streams.
fn times(entries: &[Entry], frames: &[usize]) -> Vec<u64> {
    let mut stamps = Vec::with_capacity(frames.len());
    for epoch in frames.chunk_by(|&a, &b| entries[a].epoch == entries[b].epoch) {
        let first = stamps.len();
        stamps.extend(epoch.iter().map(|&it| entries[it].time));
        if stamps[first..].iter().all(Option::is_some) {
            stamps[first..].sort();
        }
    }
    fill_in(&mut stamps);
    let mut times = Vec::with_capacity(frames.len() + 1);
    let (mut previous, mut end, mut step) = (None, 0, DEFAULT_DURATION);
    for (&frame, stamp) in frames.iter().zip(stamps) {
        let gap = (stamp.zip(previous)).and_then(|(now, before)| now.checked_sub(before));
        let time = (gap.zip(times.last())).map_or(end, |(gap, last)| last + gap.nseconds());
        step = (gap.filter(|it| !it.is_zero())).map_or(step, ClockTime::nseconds);
        // The duration of a first field is not that of its frame.
        let is_field = (entries.get(frame + 1)).is_some_and(|it| it.picture.is_second_field);
        let own = entries[frame]
            .duration
            .filter(|it| !it.is_zero() && !is_field);
        end = time + own.map_or(step, ClockTime::nseconds);
        previous = stamp;
        times.push(time);
    }
    times.push(end);
    times
}

/// Spaces frames without a timestamp evenly between those around them. A transport stream need not stamp each.
fn fill_in(stamps: &mut [Option<ClockTime>]) {
    let known = Vec::from_iter((0..stamps.len()).filter_map(|it| Some((it, stamps[it]?))));
    for (&(first, start), &(last, end)) in known.iter().zip(known.iter().skip(1)) {
        let step = end.checked_sub(start).map(|it| it / (last - first) as u64);
        for (count, stamp) in (1..).zip(&mut stamps[first + 1..last]) {
            *stamp = step.map(|step| start + step * count);
        }
    }
}

/// Reads the headers of a stream's packets with the decoders' own parser.
#[derive(Default)]
struct Headers {
    caps: Option<gst::Caps>,
    /// None for VP8, which the plugin does not decode.
    reader: Option<Reader>,
    decoder: Option<&'static str>,
    size: Option<(u32, u32)>,
    uncropped_size: Option<(u32, u32)>,
}

impl Headers {
    fn read(&mut self, caps: &gst::CapsRef, data: &[u8]) -> Result<Picture> {
        let format = caps
            .structure(0)
            .ok_or_else(|| failed!("it has no format"))?;
        if self.caps.as_deref() != Some(caps) {
            self.configure(format)?;
            self.caps = Some(caps.to_owned());
        }
        let Some(reader) = &mut self.reader else {
            return Ok(self.read_vp8(data));
        };
        let unit = match reader.read(data, false) {
            Ok(unit) => unit,
            // A damaged picture keeps its index, and fails when it is read.
            Err(reason) => {
                return Ok(Picture {
                    is_shown: reason == NoPicture::Unreadable && self.size.is_some(),
                    ..Picture::default()
                });
            }
        };
        let (header, sequence) = (&unit.header, &unit.header.sequence);
        if sequence.field_pictures {
            return Err(failed!(
                "it is H.265 with a picture for each field. Deinterlace it first"
            ));
        }
        let is_second_field = header.structure == Structure::SecondField;
        let is_intra = header.access.is_key() && !is_second_field;
        if header.access != Access::None && self.size.is_none() {
            let own = (sequence.crop.width, sequence.crop.height);
            let stated = container_crop(format, own).filter(|_| reader.codec() == Codec::H264);
            (self.size, self.uncropped_size) = (stated.or(Some(own)), stated.and(Some(own)));
        }
        let has_own_headers = is_intra && {
            let mut alone = Reader::new(reader.codec());
            describe(&mut alone, format)?;
            (alone.read(data, false)).is_ok_and(|it| it.parameter_sets() == unit.parameter_sets())
        };
        Ok(Picture {
            is_idr: is_intra && header.access == Access::Idr,
            is_intra,
            has_own_headers,
            is_shown: header.shown,
            is_second_field,
            may_lead_open_gop: header.leading != LeadingPicture::Closed,
            order: header.order.filter(|_| sequence.reorder > 0),
            dependence: header.dependence,
            shows_loss: header.follows_loss || header.incomplete,
        })
    }

    fn configure(&mut self, format: &gst::StructureRef) -> Result<()> {
        let (codec, decoder) = match format.name().as_str() {
            "video/x-h264" => (Some(Codec::H264), "rsnvh264dec"),
            "video/x-h265" => (Some(Codec::H265), "rsnvh265dec"),
            "video/x-vp9" => (Some(Codec::Vp9), "rsnvvp9dec"),
            "video/x-vp8" => (None, "vp8dec"),
            "video/mpeg" if format.get("mpegversion") == Ok(4) => {
                return Err(unsupported("MPEG-4 Part 2"));
            }
            "video/mpeg" => return Err(unsupported("MPEG-1 or MPEG-2")),
            "application/x-cenc" | "application/x-webm-enc" => return Err(encrypted()),
            other => return Err(unsupported(other)),
        };
        if *self.decoder.get_or_insert(decoder) != decoder {
            return Err(failed!(
                "its codec changes part of the way through. Split it there"
            ));
        }
        match codec {
            Some(codec) => describe(
                self.reader.get_or_insert_with(|| Reader::new(codec)),
                format,
            ),
            None => Ok(()),
        }
    }

    /// RFC 6386, section 9.1.
    fn read_vp8(&mut self, data: &[u8]) -> Picture {
        let size = match *data {
            [tag, _, _, 0x9d, 0x01, 0x2a, w0, w1, h0, h1, ..] if tag & 1 == 0 => {
                let side = |bytes| u32::from(u16::from_le_bytes(bytes) & 0x3fff);
                Some((side([w0, w1]), side([h0, h1])))
            }
            _ => None,
        };
        self.size = self.size.or(size);
        Picture {
            is_idr: size.is_some(),
            is_intra: size.is_some(),
            has_own_headers: true,
            is_shown: data.first().is_some_and(|tag| tag & 0x10 != 0),
            ..Picture::default()
        }
    }
}

/// Some cameras code whole macroblocks, and state the true size only in the container: 854x480 for 864x480.
fn container_crop(format: &gst::StructureRef, coded: (u32, u32)) -> Option<(u32, u32)> {
    let side = |name, coded| {
        let stated = u32::try_from(format.get::<i32>(name).ok()?).ok()?;
        (stated.next_multiple_of(16) == coded).then_some(stated)
    };
    Some((side("width", coded.0)?, side("height", coded.1)?)).filter(|stated| *stated != coded)
}

/// Tells the reader how the stream is framed.
fn describe(reader: &mut Reader, format: &gst::StructureRef) -> Result<()> {
    let codec_data = format.get::<gst::Buffer>("codec_data").ok();
    let codec_data = codec_data.as_ref().and_then(|it| it.map_readable().ok());
    let framing = format.get::<&str>("stream-format");
    let byte_stream = framing.map_or(codec_data.is_none(), |name| name == "byte-stream");
    Ok(reader.configure(byte_stream, codec_data.as_deref())?)
}

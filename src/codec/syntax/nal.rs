//! Splits and joins NAL units, as an Annex B byte stream or as MP4 samples, and escapes their payload.

use std::io::Write;

use h264_reader::rbsp::ByteWriter;

pub const START_CODE: [u8; 4] = [0, 0, 0, 1];

/// Where each three-byte start code begins.
pub fn start_codes(data: &[u8]) -> impl Iterator<Item = usize> {
    memchr::memmem::find_iter(data, &START_CODE[1..])
}

/// The NAL units of an Annex B byte stream.
pub fn split_byte_stream(data: &[u8]) -> Vec<&[u8]> {
    let mut bounds: Vec<_> = start_codes(data).collect();
    bounds.push(data.len());
    let units = bounds.windows(2).filter_map(|pair| {
        let padded = &data[pair[0] + 3..pair[1]];
        let last = padded.iter().rposition(|&byte| byte != 0)?;
        Some(&padded[..=last])
    });
    units.collect()
}

/// The NAL units of a sample in which each follows its length, and whether all of it was there.
pub fn split_sample(mut data: &[u8], length_size: usize) -> (Vec<&[u8]>, bool) {
    let (mut units, has_room) = (Vec::new(), data.len() > length_size);
    while let Some((length, rest)) = data.split_at_checked(length_size) {
        let length = length
            .iter()
            .fold(0, |sum, &byte| sum << 8 | usize::from(byte));
        let (unit, rest) = rest.split_at(length.min(rest.len()));
        // Some Android phones put several units under one length, with start codes between them.
        let first = &unit[..start_codes(unit).next().unwrap_or(unit.len())];
        if !first.is_empty() {
            units.push(first);
        }
        units.extend(split_byte_stream(&unit[first.len()..]));
        if unit.len() < length {
            return (units, false);
        }
        data = rest;
    }
    // Zeros are what is left where a file was never written.
    let is_zeros = has_room && units.is_empty();
    (units, !is_zeros)
}

/// Joins NAL units into an Annex B byte stream.
pub fn join_byte_stream(units: &[&[u8]]) -> Vec<u8> {
    join(units, |_| START_CODE)
}

/// Joins NAL units into an MP4 sample, in which each follows its length in four bytes.
pub fn join_sample(units: &[&[u8]]) -> Vec<u8> {
    join(units, |unit| (unit.len() as u32).to_be_bytes())
}

fn join(units: &[&[u8]], prefix: impl Fn(&[u8]) -> [u8; 4]) -> Vec<u8> {
    let mut data = Vec::with_capacity(units.iter().map(|unit| unit.len() + 4).sum());
    for unit in units {
        data.extend(prefix(unit));
        data.extend_from_slice(unit);
    }
    data
}

/// Appends the payload that `parts` make up, with emulation prevention: `00 00 01`, which would read
/// as a start code, becomes `00 00 03 01`.
pub fn append_escaped(unit: &mut Vec<u8>, parts: &[&[u8]]) {
    let length: usize = parts.iter().map(|part| part.len()).sum();
    unit.reserve(length + length / 64);
    let mut writer = ByteWriter::new(unit);
    for part in parts {
        writer.write_all(part).expect("a Vec takes any bytes");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn byte_stream_padding_and_empty_units_are_dropped() {
        let data = [9, 0, 0, 0, 1, 7, 7, 0, 0, 0, 0, 1, 0, 0, 1, 8];
        assert_eq!(split_byte_stream(&data), [&[7, 7][..], &[8]]);
    }

    #[test]
    fn escapes_runs_of_zeros_wherever_the_parts_meet() {
        let payload = [0, 0, 0, 0, 0, 1, 0, 0, 4, 0, 0, 3, 0x80];
        for at in 0..payload.len() {
            let mut unit = Vec::new();
            append_escaped(&mut unit, &[&payload[..at], &payload[at..]]);
            assert_eq!(unit, [0, 0, 3, 0, 0, 3, 0, 1, 0, 0, 4, 0, 0, 3, 3, 0x80]);
        }
    }

    #[test]
    fn units_may_share_one_length() {
        let (units, whole) = split_sample(&[0, 6, 7, 0, 0, 1, 8, 8, 0, 1, 9], 2);
        assert_eq!(units, [&[7][..], &[8, 8], &[9]]);
        assert!(whole);
    }

    #[test]
    fn a_cut_sample_keeps_what_is_there() {
        let (units, whole) = split_sample(&[0, 1, 7, 0, 9, 8, 8], 2);
        assert_eq!(units, [&[7][..], &[8, 8]]);
        assert!(!whole);
    }
}

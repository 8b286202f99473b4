//! Independent decoders: NVDEC on a GPU, and FFmpeg at its strictest elsewhere.

use std::fs;

use gst_video::prelude::*;

use crate::support::{Level, level, run, scratch, tool};

/// The frames of an Annex B stream, as NV12 without padding, end to end.
pub fn decode(stream: &[u8]) -> Vec<u8> {
    let path = scratch("stream.264");
    fs::write(&path, stream).unwrap();
    if level() == Level::Gpu {
        let source = format!("filesrc location={} ! h264parse", path.display());
        let outcome = run(&format!(
            "{source} ! nvh264dec backend=nvdec ! video/x-raw,format=NV12 ! appsink name=sink"
        ));
        return outcome.samples.iter().flat_map(unpadded).collect();
    }
    let output = tool("ffmpeg")
        .args("-v error -xerror -threads 1 -err_detect +crccheck+bitstream+buffer+explode+careful+compliant+aggressive -f h264 -i".split(' '))
        .arg(&path)
        .args("-fps_mode passthrough -pix_fmt nv12 -f rawvideo -".split(' '))
        .output()
        .unwrap();
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && complaints.is_empty(),
        "{complaints}"
    );
    output.stdout
}

/// For each picture and each row of its macroblocks, those that FFmpeg finds to be intra.
pub fn intra_maps(stream: &[u8], (width, height): (u32, u32)) -> Vec<Vec<Vec<bool>>> {
    let path = scratch("types.264");
    fs::write(&path, stream).unwrap();
    let mut ffmpeg = tool("ffmpeg");
    ffmpeg.args("-nostats -v repeat+debug -threads 1 -debug mb_type -f h264 -i".split(' '));
    let output = ffmpeg
        .arg(&path)
        .args(["-f", "null", "-"])
        .output()
        .unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    // Before this it probes the stream. Each macroblock takes three characters, the first its type.
    let (_, decoding) = log.split_once("Stream mapping").unwrap();
    let row = |line: &str| {
        let cells = line.split_once("] ")?.1.as_bytes();
        let types = cells.rchunks_exact(3).take(width as usize / 16).rev();
        let types: Vec<_> = types.map(|cell| cell[0]).collect();
        let known = types.iter().all(|kind| b"iIPS>".contains(kind));
        known.then(|| types.iter().map(|kind| b"iIP".contains(kind)).collect())
    };
    let picture = |text: &str| {
        text.lines()
            .filter_map(row)
            .take(height as usize / 16)
            .collect()
    };
    decoding.split("New frame").skip(1).map(picture).collect()
}

pub fn unpadded(sample: &gst::Sample) -> Vec<u8> {
    let info = gst_video::VideoInfo::from_caps(sample.caps().unwrap()).unwrap();
    let frame = gst_video::VideoFrameRef::from_buffer_ref_readable(sample.buffer().unwrap(), &info)
        .unwrap();
    let mut bytes = Vec::new();
    for plane in 0..2 {
        let lines = frame
            .plane_data(plane)
            .unwrap()
            .chunks(frame.plane_stride()[plane as usize] as usize);
        for line in lines.take(info.height() as usize >> plane) {
            bytes.extend_from_slice(&line[..info.width() as usize]);
        }
    }
    bytes
}

pub fn psnr(a: &[u8], b: &[u8]) -> f64 {
    assert_eq!(a.len(), b.len());
    crate::support::psnr(a.iter().zip(b).map(|(&a, &b)| a.abs_diff(b).into()))
}

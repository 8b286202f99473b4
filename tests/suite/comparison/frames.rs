//! What is kept of each frame that comes out, and how two runs are compared.

use gst_video::prelude::*;
use gst_video::{VideoFrameRef, VideoInfo};
use serde::{Deserialize, Serialize};

use super::scenario::{Action, Scenario};
use crate::support::component_rows;

/// A thumbnail has this many cells across and down, in each colour component.
const CELLS: usize = 6;
/// How far the mean of a cell may be off, in 8-bit codes, after lossy coding or another scaler.
const TOLERANCE: u8 = 10;
/// Containers round times in different ways.
const TIME_TOLERANCE_NS: u64 = 1000;

#[derive(Debug, Serialize, Deserialize)]
pub struct Frame {
    /// In nanoseconds. An encoder may shift PTS and segment together, which this does not show.
    running_time: Option<u64>,
    duration: Option<u64>,
    is_key: bool,
    picture: Option<Picture>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Picture {
    size: (u32, u32),
    is_rgb: bool,
    /// It is in system memory and laid out as its caps alone say, so a sink can write it to a file as it is.
    has_default_layout: bool,
    /// Of the samples, whatever their arrangement in planes.
    digest: String,
    thumbnail: Vec<u8>,
}

impl Frame {
    pub fn new(pad: &gst::Pad, buffer: &gst::BufferRef) -> Self {
        let segment = pad.sticky_event::<gst::event::Segment>(0);
        let segment = segment.and_then(|it| it.segment().clone().downcast::<gst::ClockTime>().ok());
        let running_time = segment.and_then(|segment| segment.to_running_time(buffer.pts()));
        let caps = pad.current_caps();
        let raw = caps.filter(|caps| caps.structure(0).unwrap().name() == "video/x-raw");
        Self {
            running_time: running_time.map(gst::ClockTime::nseconds),
            duration: buffer.duration().map(gst::ClockTime::nseconds),
            is_key: !buffer.flags().contains(gst::BufferFlags::DELTA_UNIT),
            picture: raw.map(|caps| Picture::new(buffer, &caps)),
        }
    }
}

impl Picture {
    fn new(buffer: &gst::BufferRef, caps: &gst::Caps) -> Self {
        let info = VideoInfo::from_caps(caps).unwrap();
        let frame = VideoFrameRef::from_buffer_ref_readable(buffer, &info).unwrap();
        let features = caps.features(0).unwrap();
        let (mut digest, mut thumbnail) = (md5::Context::new(), Vec::new());
        for component in 0..3 {
            let rows = component_rows(&frame, component);
            rows.iter()
                .for_each(|row| digest.consume(bytemuck::cast_slice(row)));
            thumbnail.extend(cell_means(&rows, info.comp_depth(component)));
        }
        Self {
            size: (info.width(), info.height()),
            is_rgb: info.is_rgb(),
            has_default_layout: features.contains("memory:SystemMemory")
                && (frame.plane_stride(), frame.plane_offset()) == (info.stride(), info.offset())
                && buffer.size() == info.size(),
            digest: format!("{:x}", digest.finalize()),
            thumbnail,
        }
    }
}

fn cell_means(rows: &[Vec<u16>], depth: u32) -> impl Iterator<Item = u8> {
    let part = |length: usize, cell: usize| cell * length / CELLS..(cell + 1) * length / CELLS;
    (0..CELLS * CELLS).map(move |cell| {
        let (down, across) = (
            part(rows.len(), cell / CELLS),
            part(rows[0].len(), cell % CELLS),
        );
        let count = down.len() * across.len();
        let samples = rows[down].iter().flat_map(|row| &row[across.clone()]);
        let mean = samples.map(|&sample| usize::from(sample)).sum::<usize>() / count;
        (mean >> (depth - 8)) as u8
    })
}

/// Describes the first way in which `ours` is not as good as `stock`.
pub fn compare(scenario: &Scenario, stock: &[Frame], ours: &[Frame]) -> Result<(), String> {
    if stock.len() != ours.len() {
        let times = |frames: &[Frame]| {
            let milliseconds = |it: &Frame| it.running_time.map_or(-1, |ns| ns as i64 / 1_000_000);
            frames.iter().map(milliseconds).collect::<Vec<_>>()
        };
        let (count, expected) = (ours.len(), stock.len());
        return Err(format!(
            "{count} frames, not {expected}: at {:?} ms, not {:?}",
            times(ours),
            times(stock)
        ));
    }
    // New caps apply from the next frame that the scaler begins, and others may be on their way by then.
    let changes_caps = scenario.action == Action::ChangeProperty
        && scenario
            .tail()
            .change
            .is_some_and(|(name, _)| name == "caps");
    let size = |frame: &Frame| frame.picture.as_ref().map(|picture| picture.size);
    for (index, (expected, found)) in stock.iter().zip(ours).enumerate() {
        let lags = changes_caps && size(found) != size(expected) && index + 1 < stock.len();
        let pictures = || compare_pictures(scenario, expected, found);
        compare_times(scenario, expected, found)
            .and_then(|()| if lags { Ok(()) } else { pictures() })
            .map_err(|fault| format!("frame {index} {fault}"))?;
    }
    Ok(())
}

fn compare_times(scenario: &Scenario, stock: &Frame, ours: &Frame) -> Result<(), String> {
    for (what, expected, found) in [
        ("time", stock.running_time, ours.running_time),
        ("duration", stock.duration, ours.duration),
    ] {
        let near =
            |expected: u64| found.is_some_and(|it| it.abs_diff(expected) <= TIME_TOLERANCE_NS);
        if !expected.is_none_or(near) {
            return Err(format!("has the {what} {found:?}, not {expected:?}"));
        }
    }
    if scenario.action == Action::RequestKeyFrame && stock.is_key != ours.is_key {
        return Err(format!("is a key frame: {}", ours.is_key));
    }
    Ok(())
}

fn compare_pictures(scenario: &Scenario, stock: &Frame, ours: &Frame) -> Result<(), String> {
    let (stock, ours) = match (&stock.picture, &ours.picture) {
        (Some(stock), Some(ours)) => (stock, ours),
        (None, None) => return Ok(()),
        _ => return Err("is raw video on one side only".into()),
    };
    if stock.size != ours.size {
        return Err(format!(
            "has the size {:?}, not {:?}",
            ours.size, stock.size
        ));
    }
    if scenario.tail().ignores_video_meta() && stock.has_default_layout && !ours.has_default_layout
    {
        return Err("does not have the default layout".into());
    }
    // Where the format is left open, the two sides may settle on different colour models.
    if stock.is_rgb != ours.is_rgb {
        return Ok(());
    }
    let cells = stock.thumbnail.iter().zip(&ours.thumbnail);
    let furthest = cells.map(|(a, b)| a.abs_diff(*b)).max().unwrap();
    if furthest > TOLERANCE || (scenario.tail().is_exact() && stock.digest != ours.digest) {
        return Err(format!(
            "has other pixels, with a cell's mean {furthest} off"
        ));
    }
    Ok(())
}

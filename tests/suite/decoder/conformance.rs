//! The streams of the data folder against the MD5s of their manifests.

use std::sync::{Arc, Mutex};

use gst::prelude::*;

use super::clip::{planar, play};
use super::engines::copied_bytes;
use super::surfaces::can_wrap_surfaces;
use super::{decoder_of, dropped_by};
use crate::case;
use crate::support::active_backend;

/// What NVDEC may leave to software, depending on the GPU. Without libav they are then refused.
pub const BEYOND_SOME_GPUS: [&str; 7] = [
    "PPH10I3_Panasonic_A.264",
    "HPCAMOLQ_BRCM_B.264",
    "10bit_128x128.h265",
    "main10_422_176x144.h265",
    "main12_176x144.h265",
    "mono_176x144.h265",
    "yuv444_176x144.h265",
];

/// The elements before and after the decoder.
#[derive(Clone, Copy, PartialEq)]
enum Setup {
    Parsed,
    Unparsed,
    /// A file whose surfaces go downstream. Frames that are ready before the first negotiation are still
    /// copied.
    Surfaces,
    /// A live stream whose surfaces go downstream. No frame is copied.
    LiveSurfaces,
}

impl Setup {
    fn chain(self, codec: &str) -> String {
        let decoder = format!("nv{codec}dec name=decoder");
        let lending = "num-output-surfaces=4 ! video/x-raw(memory:CUDAMemory);video/x-raw";
        match self {
            Self::Parsed => format!("{codec}parse ! {decoder} ! video/x-raw"),
            Self::Unparsed => format!("{decoder} ! video/x-raw"),
            Self::Surfaces => format!("{decoder} {lending}"),
            Self::LiveSurfaces => format!("identity sync=true ! {decoder} {lending}"),
        }
    }
}

pub struct Stream {
    pub path: std::path::PathBuf,
    pub name: String,
    frames: usize,
    depth: u32,
    components: u32,
    md5: String,
}

pub fn manifest(codec: &str) -> Vec<Stream> {
    let folder = crate::support::data(codec);
    let text = std::fs::read_to_string(folder.join("manifest.tsv")).unwrap();
    let rows = text.lines().skip(1).map(|line| {
        let cells: Vec<_> = line.split('\t').collect();
        let depth = [10, 12]
            .into_iter()
            .find(|depth| cells[4].ends_with(&format!("p{depth}le")));
        Stream {
            path: folder.join(cells[0]),
            name: cells[0].to_owned(),
            frames: cells[3].parse().unwrap(),
            depth: depth.unwrap_or(8),
            components: if cells[4] == "gray" { 1 } else { 3 },
            md5: cells[5].to_owned(),
        }
    });
    rows.collect()
}

/// Gives the backend that decoded the stream, or what went wrong.
fn check(stream: &Stream, codec: &str, setup: Setup) -> Result<String, String> {
    let source = format!(
        "filesrc location={} ! {}",
        stream.path.display(),
        setup.chain(codec)
    );
    let sum = Arc::new(Mutex::new(md5::Context::new()));
    let (feed, depth, components) = (Arc::clone(&sum), stream.depth, stream.components);
    let played = std::panic::catch_unwind(|| {
        play(&source, move |sample| {
            let info = gst_video::VideoInfo::from_caps(sample.caps().unwrap()).unwrap();
            feed.lock().unwrap().consume(planar(
                sample.buffer().unwrap(),
                &info,
                depth,
                components,
            ));
            sample
                .buffer()
                .unwrap()
                .flags()
                .contains(gst::BufferFlags::CORRUPTED)
        })
    });
    let (pipeline, corrupt) = played.map_err(|panic| *panic.downcast::<String>().unwrap())?;
    let decoder = decoder_of(&pipeline);
    let (backend, copied) = (active_backend(&decoder), copied_bytes(&decoder));
    let md5 = format!("{:x}", sum.lock().unwrap().clone().finalize());
    let flagged = corrupt.iter().filter(|&&corrupt| corrupt).count();
    let copies_wrongly = setup == Setup::LiveSurfaces && can_wrap_surfaces() && copied > 0;
    let dropped = dropped_by(&decoder);
    let counts = (corrupt.len(), flagged, dropped);
    if (&md5, counts) == (&stream.md5, (stream.frames, 0, 0)) && !copies_wrongly {
        Ok(backend)
    } else {
        Err(format!(
            "{backend} gave {} of {} frames, {flagged} flagged, {dropped} dropped, MD5 {md5}, {copied} bytes copied",
            corrupt.len(),
            stream.frames
        ))
    }
}

fn check_all(codec: &str, setup: Setup) {
    let decoder = format!("nv{codec}dec");
    let on_gpu = gst::ElementFactory::find(&decoder).unwrap().rank() > gst::Rank::NONE;
    let mut failures = Vec::new();
    for stream in manifest(codec) {
        // h264parse itself rejects this one.
        if setup == Setup::Parsed && stream.name == "FRExt2_Panasonic.avc" {
            continue;
        }
        let optional = on_gpu && BEYOND_SOME_GPUS.contains(&stream.name.as_str());
        match check(&stream, codec, setup) {
            Ok(backend) if backend == "nvdec" || !on_gpu || optional => {
                println!("{}: {backend}", stream.name)
            }
            Err(error) if optional && error.contains("gstreamer1.0-libav") => {
                println!("{}: needs libav", stream.name)
            }
            other => failures.push(format!("{}: {other:?}", stream.name)),
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

case!(h264_after_a_parser, [NoGpu, Gpu], {
    check_all("h264", Setup::Parsed)
});
case!(h264_unparsed, [NoGpu, Gpu], {
    check_all("h264", Setup::Unparsed)
});
case!(h265_after_a_parser, [NoGpu, Gpu], {
    check_all("h265", Setup::Parsed)
});
case!(h265_unparsed, [NoGpu, Gpu], {
    check_all("h265", Setup::Unparsed)
});
case!(every_stream_in_nvdecs_own_surfaces, [Gpu], {
    check_all("h264", Setup::Surfaces);
    check_all("h265", Setup::LiveSurfaces);
});

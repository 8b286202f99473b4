//! Lets the NVDEC stand-in, which decodes nothing, give the true pictures of a clip.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use gst_video::prelude::*;
use gst_video::{VideoFrameRef, VideoInfo};

use super::{bytes_of, run, scratch};

/// The value for [`test_nvdec::PICTURES`] in a process that is to decode the stored clips.
pub fn pictures_folder() -> PathBuf {
    scratch("pictures")
}

/// Stores what libav makes of each access unit of an MP4 file with 8-bit H.264.
pub fn store_pictures(mp4: &Path) {
    let parsed = format!("filesrc location={} ! qtdemux ! h264parse", mp4.display());
    let units = run(&format!("{parsed} ! appsink name=sink"));
    let pictures = run(&format!(
        "{parsed} ! avdec_h264 ! videoconvert chroma-mode=none ! video/x-raw,format=NV12 ! appsink name=sink"
    ));
    let mut units = units.samples.clone();
    units.sort_by_key(|unit| unit.buffer().unwrap().pts());
    assert_eq!(units.len(), pictures.samples.len());
    fs::create_dir_all(pictures_folder()).unwrap();
    for (unit, picture) in units.iter().zip(&pictures.samples) {
        let path = pictures_folder().join(test_nvdec::picture_name(&bytes_of(unit)));
        let mut file = fs::File::create_new(path).expect("no two access units end alike");
        file.write_all(&in_whole_macroblocks(picture)).unwrap();
    }
}

fn in_whole_macroblocks(picture: &gst::Sample) -> Vec<u8> {
    let info = VideoInfo::from_caps(picture.caps().unwrap()).unwrap();
    let frame = VideoFrameRef::from_buffer_ref_readable(picture.buffer().unwrap(), &info).unwrap();
    let (width, height) = (info.width() as usize, info.height() as usize);
    let (coded_width, coded_height) = (width.next_multiple_of(16), height.next_multiple_of(16));
    let mut coded = vec![0; coded_width * coded_height * 3 / 2];
    let (luma, chroma) = coded.split_at_mut(coded_width * coded_height);
    for (index, plane) in [luma, chroma].into_iter().enumerate() {
        let rows = frame
            .plane_data(index as u32)
            .unwrap()
            .chunks(frame.plane_stride()[index] as usize);
        for (to, from) in plane.chunks_mut(coded_width).zip(rows) {
            to[..width].copy_from_slice(&from[..width]);
        }
    }
    coded
}

//! `mp4spherical`, checked by FFmpeg, which reads both versions of the metadata.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::case;
use crate::support::{bytes_of, launch, need_elements, run, run_pipeline, scratch, tool};

const MODES: [&str; 8] = [
    "mp4mux",
    "qtmux",
    "mp4mux faststart=true",
    "mp4mux fragment-duration=200",
    "mp4mux fragment-duration=200 streamable=true",
    "mp4mux fragment-duration=200 fragment-mode=first-moov-then-finalise",
    "mp4mux reserved-max-duration=10000000000 reserved-moov-update-period=200000000",
    "qtmux faststart=true force-chunks=true",
];

/// A second of video and sound through `muxer`, which may be several elements.
fn record(muxer: &str, name: &str) -> PathBuf {
    need_elements(&["x264enc", "avenc_aac"]);
    let (path, muxer) = (scratch(name), muxer.replacen("mux", "mux name=mux", 1));
    let outcome = run(&format!(
        "videotestsrc num-buffers=30 pattern=ball ! video/x-raw,format=I420,width=160,height=80 \
         ! x264enc key-int-max=5 threads=1 ! {muxer} ! filesink location={} \
         audiotestsrc num-buffers=40 ! avenc_aac ! queue max-size-time=0 ! mux.",
        path.display()
    ));
    assert_eq!(outcome.warnings(), [""; 0], "{muxer}");
    path
}

/// The times and checksums of all packets.
fn packets(path: &Path) -> Vec<String> {
    let mut ffmpeg = tool("ffmpeg");
    ffmpeg.args(["-v", "error"]);
    let output = (ffmpeg
        .arg("-i")
        .arg(path)
        .args(["-c", "copy", "-f", "framecrc", "-"]))
    .output();
    let output = output.unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    // Further columns have the side data, which is where the metadata shows.
    let text = String::from_utf8(output.stdout).unwrap();
    text.lines()
        .map(|line| line.split(',').take(6).collect())
        .collect()
}

/// What ffprobe says of the projection of the first video track.
pub fn mapping(path: &Path) -> Option<Value> {
    let options = "-v error -select_streams v:0 -show_streams -of json".split(' ');
    let output = tool("ffprobe").args(options).arg(path).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let mut entries = report["streams"][0]["side_data_list"].as_array()?.iter();
    (entries.find(|it| it["side_data_type"] == "Spherical Mapping")).cloned()
}

fn places<'a>(bytes: &'a [u8], kind: &'a [u8]) -> impl Iterator<Item = usize> + 'a {
    (0..bytes.len()).filter(move |&at| bytes[at..].starts_with(kind))
}

/// A copy in which every box of this kind is a `free` box.
fn without(kind: &[u8], path: &Path) -> PathBuf {
    let (mut bytes, copy) = (fs::read(path).unwrap(), scratch("copy.mp4"));
    for at in Vec::from_iter(places(&bytes, kind)) {
        bytes[at..at + 4].copy_from_slice(b"free");
    }
    fs::write(&copy, bytes).unwrap();
    copy
}

case!(
    every_mode_of_the_muxer_is_marked_and_loses_nothing,
    [NoGpu],
    {
        for mode in MODES {
            let plain = record(mode, "plain.mp4");
            let marked = record(&format!("{mode} ! mp4spherical"), "marked.mp4");
            assert_eq!(mapping(&plain), None);
            let all = packets(&marked);
            assert!(all.len() > 70 && all == packets(&plain), "{mode}");
            for other_version in [b"sv3d", b"uuid"] {
                let found = mapping(&without(other_version, &marked));
                assert_eq!(
                    found.expect(mode)["projection"],
                    "equirectangular",
                    "{mode}"
                );
            }
            let [plain, marked] = [plain, marked].map(|path| {
                let source = format!("filesrc location={}", path.display());
                let frames = run(&format!(
                    "{source} ! qtdemux ! video/x-h264 ! appsink name=sink"
                ));
                Vec::from_iter(frames.samples.iter().map(bytes_of))
            });
            assert!(marked.len() > 25 && marked == plain, "{mode}");
        }
    }
);

case!(
    the_index_of_a_fragmented_file_points_at_its_fragments,
    [NoGpu],
    {
        let bytes = fs::read(record(
            "mp4mux fragment-duration=200 ! mp4spherical",
            "it.mp4",
        ))
        .unwrap();
        let number = |at: usize| u32::from_be_bytes(bytes[at..at + 4].try_into().unwrap()) as usize;
        let mut checked = 0;
        for table in places(&bytes, b"tfra") {
            let (size, count) = (number(table - 4), number(table + 16));
            for entry in (0..count).map(|it| table + 20 + it * (size - 24) / count) {
                let offset = number(entry + if bytes[table + 4] == 1 { 12 } else { 4 });
                // The muxer leaves the entry of a track's last fragment at 0.
                if offset > 0 {
                    assert_eq!(&bytes[offset + 4..offset + 8], b"moof");
                    checked += 1;
                }
            }
        }
        assert!(checked >= 10, "{checked}");
    }
);

case!(a_cropped_sphere_says_what_it_lacks, [NoGpu], {
    let crop = "crop-top=20 crop-bottom=70 crop-left=135 crop-right=45";
    let path = record(&format!("mp4mux ! mp4spherical {crop}"), "it.mp4");
    let found = mapping(&path).unwrap();
    assert_eq!(found["projection"], "tiled equirectangular");
    // The picture is half of a panorama of 320x160 each way.
    for (side, pixels) in [("top", 18), ("bottom", 62), ("left", 120), ("right", 40)] {
        let bound = found[format!("bound_{side}")].as_i64().unwrap();
        assert!((bound - pixels).abs() <= 1, "{found}");
    }
    let text = String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned();
    for field in [
        "FullPanoWidthPixels>320<",
        "FullPanoHeightPixels>160<",
        "LeftPixels>120<",
        "TopPixels>18<",
    ] {
        assert!(text.contains(field), "{field}");
    }
});

case!(misuse_is_reported, [NoGpu], {
    let (plain, copy) = (record("mp4mux", "plain.mp4"), scratch("copy.mp4"));
    let (from, to) = (plain.display(), copy.display());
    let outcome = run(&format!(
        "filesrc location={from} ! mp4spherical ! filesink location={to}"
    ));
    assert!(outcome.warnings()[0].contains("directly after mp4mux"));
    assert!(fs::read(plain).unwrap() == fs::read(copy).unwrap());

    let pipeline = launch("fakesrc ! mp4spherical crop-top=90 crop-bottom=90 ! fakesink");
    assert!(
        run_pipeline(&pipeline)
            .error()
            .unwrap()
            .contains("leaves no picture")
    );
});

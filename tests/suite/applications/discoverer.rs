//! `gst-discoverer-1.0`, whose report comes partly from the decoder's caps.

use std::path::{Path, PathBuf};

use super::ffmpeg;
use super::footage::{Clip, H264, WIDTH};
use super::process::{self, Finished};
use super::setup::Setup;
use crate::case;
use crate::support::{Level, level, scratch, tool};

fn discover(setup: Setup, file: &Path) -> Finished {
    process::run(setup, tool("gst-discoverer-1.0").arg("-v").arg(file))
}

/// Leaves out what depends on the timing of threads, with any decoder:
/// - the tags of the whole file, which are merged from those that are also listed with each stream;
/// - the duration of a bare stream, which the parser may not have estimated yet.
fn steady_lines<'a>(report: &'a str, file: &Path) -> Vec<&'a str> {
    let is_bare = file.extension().is_some_and(|it| it == "h264");
    let mut is_merged = false;
    let is_steady = |line: &&str| {
        is_merged = line.starts_with("  Tags:") || is_merged && line.starts_with("      ");
        !(is_merged || is_bare && line.starts_with("  Duration:"))
    };
    report.lines().filter(is_steady).collect()
}

/// `decoder` is the one of ours that must have been chosen.
fn check_report(file: &Path, decoder: Option<&str>) {
    let ours = discover(Setup::for_decoding(), file);
    let mut expected = discover(Setup::Stock, file).printed;
    // The command succeeds even where it finds nothing.
    assert!(expected.contains(&format!("Width: {WIDTH}")), "{expected}");
    if let Some(decoder) = decoder {
        ours.trace.assert_decoded_by(decoder);
        // It counts the bits of the raw format. Like upstream's nvcodec we give 10-bit video as P010,
        // which it takes for 16 bits, and libav as I420_10LE.
        expected = expected.replace("Depth: 30", "Depth: 48");
    }
    let [found, expected] = [&ours.printed, &expected].map(|it| steady_lines(it, file));
    for (found, expected) in found.iter().zip(&expected) {
        assert_eq!(found, expected, "{}", file.display());
    }
    assert_eq!(found.len(), expected.len(), "{}", ours.printed);
}

fn converted(clip: &Clip, name: &str, options: &str) -> PathBuf {
    let file = scratch(name);
    let (from, to) = (clip.path.display(), file.display());
    ffmpeg::run(&format!("-i {from} -an {options} {to}"));
    file
}

case!(reports_the_same_of_h264, [NoGpu, TestDriver], {
    let clip = Clip::new();
    let mut files = vec![
        clip.path.clone(),
        converted(&clip, "wide.mkv", &format!("{H264} -vf setsar=4/3")),
        converted(&clip, "bare.h264", "-c:v copy"),
    ];
    // The NVDEC stand-in follows only progressive streams.
    if level() == Level::NoGpu {
        let options = format!("{H264} -flags +ildct -top 1");
        files.push(converted(&clip, "interlaced.ts", &options));
    }
    for file in files {
        check_report(&file, Some("nvh264dec"));
    }
});

case!(reports_the_same_of_10_bits, [NoGpu, TestDriver], {
    let clip = Clip::new();
    let h265 = "-c:v libx265 -preset ultrafast -x265-params log-level=error";
    for (decoder, options) in [("nvh264dec", H264), ("nvh265dec", h265)] {
        let file = converted(
            &clip,
            "deep.mp4",
            &format!("{options} -pix_fmt yuv420p10le"),
        );
        // The test driver decodes neither, and our decoders must then leave them to another.
        check_report(&file, (level() == Level::NoGpu).then_some(decoder));
    }
});

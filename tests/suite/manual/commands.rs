//! Runs the manual's pipelines and commands as they are written. `docs/testing.md` has the convention.

use std::fs;
use std::path::{Path, PathBuf};

use super::pages;
use crate::case;
use crate::support::files::built;
use crate::support::{Level, level, need_elements, run, scratch, tool};

const PROGRAMS: [&str; 3] = ["gst-launch-1.0", "gst-inspect-1.0", "gst-nvcodec"];
const NEEDS_GPU: &str = "<!-- needs a GPU -->";
const NOT_RUN: &str = "<!-- not run: ";
/// What would reach outside the case's folder.
const FORBIDDEN: [&str; 10] = [
    "://",
    "udps",
    "tcpclient",
    "tcpserver",
    "rtspsrc",
    "sudo ",
    "apt ",
    "cargo ",
    "docker ",
    "scripts/",
];

/// The fenced blocks of a page that start one of the programs, and are meant for this level.
fn blocks(page: &str) -> Vec<&str> {
    let starts_program = |line: &str| {
        let first = line.split_whitespace().find(|word| !word.contains('='));
        first.is_some_and(|word| PROGRAMS.contains(&word))
    };
    let parts: Vec<_> = page.split("```").collect();
    let fenced = parts.chunks_exact(2).filter_map(|pair| {
        let line_before = pair[0].trim_end().lines().last().unwrap_or_default().trim();
        let (_language, block) = pair[1].split_once('\n')?;
        let meant = (line_before == NEEDS_GPU) == (level() == Level::TestDriver);
        (meant && !line_before.starts_with(NOT_RUN)).then_some(block)
    });
    fenced
        .filter(|block| block.lines().any(starts_program))
        .collect()
}

/// Makes the recordings that the pages name, and gives their folder.
fn recordings() -> PathBuf {
    need_elements(&["x264enc", "x265enc"]);
    let folder = scratch("recordings");
    fs::create_dir(&folder).unwrap();
    let h264 = "x264enc ! h264parse";
    let bare = "x264enc ! video/x-h264,stream-format=byte-stream";
    for (names, coding) in [
        (
            &["in.mp4", "front.mp4", "back.mp4"][..],
            format!("{h264} ! mp4mux"),
        ),
        (&["in.ts"], format!("{h264} ! mpegtsmux")),
        (&["in.h264", "front.h264", "back.h264"], bare.into()),
        (&["in.h265"], "x265enc".into()),
        (&["in.webm"], "vp9enc deadline=1 ! webmmux".into()),
    ] {
        for name in names {
            run(&format!(
                "videotestsrc num-buffers=3 ! video/x-raw,format=I420,width=320,height=180 ! {coding} ! filesink location={}",
                folder.join(name).display()
            ));
        }
    }
    folder
}

/// Fills `folder` with the recordings, and a rig with as many cameras as the block links.
fn write_inputs(folder: &Path, recordings: &Path, block: &str) {
    fs::create_dir(folder).unwrap();
    for file in fs::read_dir(recordings).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), folder.join(file.file_name())).unwrap();
    }
    let cameras = block.matches("! st.").count().max(2);
    let image = |n| format!("i w320 h180 f3 v220 y{} n\"{n}.png\"\n", 360 * n / cameras);
    let images: String = (0..cameras).map(image).collect();
    let project = format!("p f2 w640 h320 v360\n{images}");
    fs::write(folder.join("rig.pto"), project).unwrap();
}

/// Runs a block in `folder`, and gives its output if it fails.
fn failure(block: &str, folder: &Path) -> Option<String> {
    if let Some(word) = FORBIDDEN.iter().find(|word| block.contains(**word)) {
        return Some(format!(
            "It has `{word}`, so put `{NOT_RUN}REASON -->` before it."
        ));
    }
    let mut path = built("..").into_os_string();
    path.push(":");
    path.push(std::env::var_os("PATH").unwrap());
    let output = tool("bash")
        .args(["-e", "-o", "pipefail", "-c"])
        .arg([include_str!("stand_ins.sh"), block].concat())
        .current_dir(folder)
        .env("PATH", path)
        // So that autovideosink takes the one sink that can draw off the screen.
        .env("GST_PLUGIN_FEATURE_RANK", "glimagesink:MAX")
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    (!output.status.success()).then(|| format!("{text}{}", output.status))
}

fn run_pages(least: usize) {
    let (recordings, mut count, mut failures) = (recordings(), 0, Vec::new());
    for (path, text) in pages() {
        for block in blocks(&text) {
            count += 1;
            let folder = scratch(&count.to_string());
            write_inputs(&folder, &recordings, block);
            if let Some(output) = failure(block, &folder) {
                failures.push(format!("{}:\n{block}{output}", path.display()));
            }
        }
    }
    assert!(count >= least, "only {count} blocks were found");
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

case!(every_pipeline_in_the_manual_runs, [NoGpu], timeout = 900, {
    run_pages(15);
});

case!(
    those_that_need_a_gpu_run_on_the_stand_ins,
    [TestDriver],
    env = [("TEST_CUDA_GPUS", "discrete,discrete")],
    timeout = 300,
    {
        run_pages(2);
    }
);

case!(a_wrong_pipeline_in_a_page_is_noticed, [NoGpu], {
    let page = "```sh\ngst-launch-1.0 videotestsrc ! nvh264enc no-such=1 ! fakesink\ntrue\n```\n\
                ```sh\nA=1 gst-nvcodec profile -- videotestsrc ! nvh264dec ! fakesink\n```\n\
                <!-- not run: it needs a network -->\n```sh\ngst-launch-1.0 absent\n```\n";
    let blocks = blocks(page);
    assert_eq!(blocks.len(), 2);
    for block in blocks {
        assert!(failure(block, &scratch("")).is_some(), "{block}");
    }
});

use serde_json::Value;

use super::{FOUND_PROBLEMS, json_of, kinds, list, text};
use crate::case;
use crate::support::files::{built, link};
use crate::support::{Level, gst_nvcodec, level, scratch};

fn backend<'a>(report: &'a Value, element: &str) -> &'a Value {
    let mut trials = list(&report["elements"]).iter();
    &trials.find(|trial| trial["element"] == element).unwrap()["backend"]
}

/// Each clip that was tried, as `backend GPU clip`, with the decoder that judged it.
fn clips(report: &Value) -> Vec<(String, &str)> {
    let mut tried = Vec::new();
    for encoder in list(&report["encoders"]) {
        for clip in list(&encoder["clips"]) {
            let name = format!("{} {} {}", encoder["backend"], encoder["gpu"], clip["clip"]);
            tried.extend(
                clip["decoder"]
                    .as_str()
                    .map(|decoder| (name.replace('"', ""), decoder)),
            );
        }
    }
    tried
}

fn clip_names(report: &Value) -> Vec<String> {
    clips(report).into_iter().map(|(name, _)| name).collect()
}

case!(with_no_gpu_it_says_so_once, [NoGpu], {
    let report = json_of(gst_nvcodec().args(["doctor", "--json"]));
    assert_eq!(kinds(&report), [("no-gpu", "libcuda.so.1")]);
    assert_eq!(report["nvh264dec"]["owner"], "ours");
    assert_ne!(report["nvh264dec"]["decodebin_choice"], "nvh264dec");
    assert_eq!(backend(&report, "nvh264dec"), "software");
    assert_eq!(backend(&report, "videostitcher"), "cpu");
    assert_eq!(clip_names(&report), ["software null default settings"]);
    assert!(report["gl"]["renderer"].is_string(), "{report}");
});

case!(
    without_our_plugin_it_says_how_to_get_it,
    [NoGpu],
    timeout = 300,
    {
        let mut doctor = gst_nvcodec();
        doctor
            .arg("doctor")
            .env_remove("GST_PLUGIN_PATH")
            .env("XDG_DATA_HOME", scratch("data"));
        let output = doctor.output().unwrap();
        assert_eq!(output.status.code(), Some(FOUND_PROBLEMS));
        assert!(
            text(&output.stdout).contains("scripts/install"),
            "{output:?}"
        );
    }
);

case!(a_healthy_gpu_is_described, [TestDriver, Gpu], {
    let report = json_of(gst_nvcodec().args(["doctor", "--json"]));
    assert_eq!(kinds(&report), [], "{report}");
    assert_eq!(report["nvh264dec"]["decodebin_choice"], "nvh264dec");
    let gpu = &report["gpus"][0];
    assert_eq!(gpu["nvdec"][0]["max_size"][0], 4096);
    assert!(gpu["pinned"]["to_gpu"].as_f64().unwrap() > 0.0);
    assert_eq!(backend(&report, "nvh264dec"), "nvdec");
    assert_eq!(backend(&report, "videostitcher"), "cuda");
    let has_nvenc = gpu["nvenc"]["max_size"].is_array();
    assert!(has_nvenc || level() == Level::Gpu);
    assert_eq!(
        backend(&report, "nvh264enc"),
        if has_nvenc { "nvenc" } else { "cuda" }
    );
    let tried = clip_names(&report);
    assert!(
        tried.contains(&"cuda 0 default settings".into()),
        "{tried:?}"
    );
    assert_eq!(tried.contains(&"nvenc 0 B-frames".into()), has_nvenc);
});

case!(
    a_container_without_the_video_libraries_is_told_the_fix,
    [TestDriver],
    {
        let folder = scratch("compute-only");
        std::fs::create_dir(&folder).unwrap();
        link(&built("libtest_cuda.so"), &folder.join("libcuda.so.1"));
        // An empty file keeps the loader from going on to a real driver's library.
        for library in ["libnvcuvid.so.1", "libnvidia-encode.so.1"] {
            std::fs::write(folder.join(library), "").unwrap();
        }
        let path = format!(
            "{}:{}",
            folder.display(),
            std::env::var("LD_LIBRARY_PATH").unwrap()
        );
        let report = json_of(
            gst_nvcodec()
                .args(["doctor", "--json"])
                .env("LD_LIBRARY_PATH", path),
        );
        assert_eq!(kinds(&report)[0], ("missing-library", "libnvcuvid.so.1"));
        assert!(
            report["findings"][0]["remedy"]
                .as_str()
                .unwrap()
                .contains("NVIDIA_DRIVER_CAPABILITIES")
        );
        assert_eq!(backend(&report, "nvh264dec"), "software");
        assert_eq!(backend(&report, "videostitcher"), "cuda");
    }
);

case!(
    every_backend_of_every_gpu_encodes_its_clips,
    [TestDriver],
    env = [
        ("TEST_CUDA_GPUS", "discrete,discrete"),
        ("TEST_CUDA_A100", "0"),
        ("TEST_NVENC", "cards=none,pascal"),
    ],
    {
        let report = json_of(gst_nvcodec().args(["doctor", "--json"]));
        assert_eq!(kinds(&report), [], "{report}");
        let expected = [
            "cuda 0 default settings",
            "nvenc 1 default settings",
            "nvenc 1 B-frames",
            "nvenc 1 bitrate change",
            "nvenc 1 size change",
            "cuda 1 default settings",
            "software null default settings",
        ];
        assert_eq!(clip_names(&report), expected);
    }
);

case!(a_wrong_encoder_is_caught, [TestDriver], {
    for (option, clip, words) in [
        (
            "defect=swap-chroma",
            "default settings",
            "frame 0 does not show its input",
        ),
        (
            "defect=swap-timestamps",
            "B-frames",
            "frame 1 has the timestamp",
        ),
        (
            "defect=ignore-reconfigure",
            "bitrate change",
            "after the change down to 400 kbit/s",
        ),
        (
            "nvEncGetSequenceParams=20",
            "B-frames",
            "nvEncGetSequenceParams failed",
        ),
    ] {
        let output = gst_nvcodec()
            .arg("doctor")
            .env("TEST_NVENC", option)
            .output()
            .unwrap();
        let said = text(&output.stdout)
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        assert_eq!(
            output.status.code(),
            Some(FOUND_PROBLEMS),
            "{option}: {said}"
        );
        assert!(
            said.contains(&format!("backend=nvenc on GPU 0 fails the {clip} clip")),
            "{said}"
        );
        assert!(said.contains(words), "{said}");
        assert!(
            said.contains("cuda on GPU 0 default settings: correct"),
            "{said}"
        );
    }
});

/// The doctor's report on a machine without libav.
fn report_without_libav() -> Value {
    let folder = scratch("plugins");
    std::fs::create_dir(&folder).unwrap();
    let plugins = gst::Registry::get().plugins();
    let wanted = plugins
        .iter()
        .filter(|plugin| !["libav", "nvcodec"].contains(&plugin.plugin_name().as_str()));
    for file in wanted.filter_map(gst::Plugin::filename) {
        link(&file, &folder.join(file.file_name().unwrap()));
    }
    let mut doctor = gst_nvcodec();
    doctor
        .args(["doctor", "--json"])
        .env("GST_PLUGIN_SYSTEM_PATH", folder);
    json_of(doctor.env("GST_REGISTRY", scratch("without-libav.bin")))
}

case!(
    without_libav_or_a_gpu_openh264_judges,
    [NoGpu],
    timeout = 300,
    {
        let report = report_without_libav();
        assert_eq!(
            clips(&report),
            [("software null default settings".into(), "openh264dec")]
        );
        assert_eq!(report["encoders"][0]["clips"][0]["problem"], Value::Null);
    }
);

// The NVDEC stand-in paints patterns, so all that is checked before the pixels must pass, and they must not.
case!(without_libav_nvdec_judges, [TestDriver], timeout = 300, {
    let report = report_without_libav();
    let tried = clips(&report);
    assert!(
        tried.iter().all(|(_, decoder)| *decoder == "rsnvh264dec"),
        "{tried:?}"
    );
    let findings = list(&report["findings"]);
    assert_eq!((tried.len(), findings.len()), (6, 6), "{report}");
    for finding in findings {
        let problem = finding["problem"].as_str().unwrap();
        assert!(
            problem.contains("frame 0 does not show its input"),
            "{problem}"
        );
    }
});

//! What `build.rs` does: the check for stale PTX, and the version stamp.

use std::fs;
use std::path::{Path, PathBuf};

use crate::case;
use crate::support::files::gst_nvcodec;
use crate::support::{scratch, tool};

#[path = "../../build/stale_ptx.rs"]
mod stale_ptx;

/// A crate with two kernels and fresh PTX. Only `blur` includes the header.
fn fresh_crate(name: &str) -> PathBuf {
    let root = scratch(name);
    fs::create_dir_all(root.join("src/filter")).unwrap();
    fs::create_dir(root.join("ptx")).unwrap();
    for (kernel, sources) in [
        ("blur", &["src/filter/blur.cu", "src/pixel.cuh"][..]),
        ("copy", &["src/copy.cu"]),
    ] {
        for source in sources {
            fs::write(root.join(source), format!("// {source}\n")).unwrap();
        }
        let ptx = format!("ptx/{kernel}.ptx");
        fs::write(root.join(&ptx), ".version 6.3\n").unwrap();
        let mut sha256sum = tool("sha256sum");
        let hashes = sha256sum.arg(ptx).args(sources).current_dir(&root).output();
        let list = root.join(format!("ptx/{kernel}.sha256"));
        fs::write(list, hashes.unwrap().stdout).unwrap();
    }
    root
}

fn assert_only_problem(root: &Path, start: &str, kernel: &str) {
    let (problems, remedy) = (
        stale_ptx::problems(root),
        format!("`scripts/kernels {kernel}`"),
    );
    assert!(
        matches!(&problems[..], [only] if only.starts_with(start) && only.ends_with(&remedy)),
        "{start}: {problems:?}"
    );
}

case!(
    a_source_that_is_written_again_unchanged_is_not_stale,
    [NoGpu],
    {
        let root = fresh_crate("crate");
        fs::write(root.join("src/pixel.cuh"), "// src/pixel.cuh\n").unwrap();
        assert_eq!(stale_ptx::problems(&root), [""; 0]);
    }
);

case!(a_changed_file_is_named_with_the_remedy, [NoGpu], {
    let changes = [
        (
            "src/filter/blur.cu",
            Some("// new\n"),
            "ptx/blur.ptx is older than src/filter/blur.cu",
        ),
        (
            "src/pixel.cuh",
            Some("// new\n"),
            "ptx/blur.ptx is older than src/pixel.cuh",
        ),
        (
            "src/pixel.cuh",
            None,
            "ptx/blur.ptx is older than src/pixel.cuh",
        ),
        (
            "ptx/blur.ptx",
            Some(".version 7.0\n"),
            "ptx/blur.ptx was changed after it was compiled",
        ),
        ("ptx/blur.ptx", None, "ptx/blur.ptx is missing"),
        ("ptx/blur.sha256", None, "cannot read ptx/blur.sha256"),
        (
            "ptx/blur.sha256",
            Some(""),
            "ptx/blur.ptx was not compiled from src/filter/blur.cu",
        ),
        (
            "ptx/blur.sha256",
            Some("<<<<<<< HEAD\n"),
            "ptx/blur.sha256 is damaged",
        ),
    ];
    for (number, (file, content, message)) in changes.into_iter().enumerate() {
        let root = fresh_crate(&number.to_string());
        match content {
            Some(content) => fs::write(root.join(file), content).unwrap(),
            None => fs::remove_file(root.join(file)).unwrap(),
        }
        assert_only_problem(&root, message, "blur");
    }
});

case!(a_new_kernel_needs_its_ptx, [NoGpu], {
    let root = fresh_crate("crate");
    fs::write(root.join("src/filter/sharpen.cu"), "").unwrap();
    assert_only_problem(&root, "ptx/sharpen.ptx is missing", "sharpen");
});

case!(the_plugin_and_the_command_show_their_commit, [NoGpu], {
    let (commit, date) = (env!("COMMIT_ID"), env!("BUILD_REL_DATE"));
    let registry = gst::Registry::get();
    let plugin = registry.find_plugin("nvcodec").unwrap();
    assert!(plugin.version().ends_with(commit), "{}", plugin.version());
    assert_eq!(plugin.release_date_string().as_deref(), Some(date));
    assert!(registry.check_feature_version("nvh264dec", 1, 28, 0));
    assert!(!registry.check_feature_version("nvh264dec", 1, 28, 1));

    let output = gst_nvcodec().arg("--version").output();
    let text = String::from_utf8(output.unwrap().stdout).unwrap();
    assert!(text.contains(commit) && text.contains(date), "{text}");
});

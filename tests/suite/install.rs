//! `scripts/install`, the Debian package and static registration. Nothing here leaves the case's folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use crate::case;
use crate::support::files::{PLUGIN_FILE, built, link, link_plugin};
use crate::support::{run, scratch, tool};

const UPSTREAM: &[u8] = b"upstream's plugin";

/// One of the scripts, set to take this build's files.
fn script(name: &str) -> Command {
    let files = scratch("built");
    link_plugin(&files);
    link(&built("../gst-nvcodec"), &files.join("gst-nvcodec"));
    let mut command = Command::new(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("scripts")
            .join(name),
    );
    command.arg("--from").arg(files);
    command
}

#[track_caller]
fn succeed(command: &mut Command) -> String {
    let output: Output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn write(path: &Path, content: &[u8]) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

case!(
    a_default_install_needs_no_plugin_path_and_can_be_undone,
    [NoGpu],
    timeout = 300,
    {
        let as_user = |mut command: Command| {
            command
                .env("HOME", scratch("my home"))
                .env_remove("XDG_DATA_HOME");
            command
                .env_remove("GST_PLUGIN_PATH")
                .env_remove("GST_PLUGIN_SYSTEM_PATH");
            command
        };
        let is_found = || {
            let mut inspect = as_user(tool("gst-inspect-1.0"));
            inspect
                .arg("videostitcher")
                .output()
                .unwrap()
                .status
                .success()
        };
        let before = is_found();
        succeed(&mut as_user(script("install")));
        assert!(is_found());
        let command = scratch("my home/.local/bin/gst-nvcodec");
        succeed(Command::new(&command).arg("--version"));

        succeed(as_user(script("install")).arg("--uninstall"));
        assert_eq!(is_found(), before);
        assert!(!command.exists());
    }
);

case!(
    a_prefix_prints_its_plugin_path_and_never_loses_upstreams_file,
    [NoGpu],
    {
        let advice = succeed(script("install").arg("--prefix").arg(scratch("opt")));
        let folder = scratch("opt/lib/gstreamer-1.0");
        assert!(folder.join(PLUGIN_FILE).is_file());
        assert!(
            advice.contains(&format!("GST_PLUGIN_PATH={}", folder.display())),
            "{advice}"
        );

        let theirs = scratch("usr/lib/gstreamer-1.0").join(PLUGIN_FILE);
        write(&theirs, UPSTREAM);
        for action in [&[][..], &["--uninstall"]] {
            let output = script("install")
                .arg("--prefix")
                .arg(scratch("usr"))
                .args(action)
                .output();
            assert_eq!(output.unwrap().status.code(), Some(1));
            assert_eq!(fs::read(&theirs).unwrap(), UPSTREAM);
        }
    }
);

/// Uses a plugin file in place of this build's, with a fresh registry.
fn assert_loads_and_encodes(plugin: &Path) {
    let with_plugin = |name| {
        let mut command = tool(name);
        command
            .env("GST_PLUGIN_PATH", plugin.parent().unwrap())
            .env("GST_REGISTRY", scratch("fresh-registry.bin"));
        command
    };
    let details = succeed(with_plugin("gst-inspect-1.0").arg("videostitcher"));
    assert!(details.contains(plugin.to_str().unwrap()), "{details}");

    let clip = scratch("clip.h264");
    let line = "videotestsrc num-buffers=3 ! videostitcher width=128 height=64 ! nvh264enc \
                ! video/x-h264,stream-format=byte-stream ! filesink";
    succeed(
        with_plugin("gst-launch-1.0")
            .args(line.split(' '))
            .arg(format!("location={}", clip.display())),
    );
    let parsed = run(&format!(
        "filesrc location={} ! h264parse ! video/x-h264,alignment=au ! appsink name=sink",
        clip.display()
    ));
    assert_eq!(parsed.samples.len(), 3);
}

case!(
    the_package_moves_upstreams_file_aside_and_puts_it_back,
    [NoGpu],
    timeout = 300,
    {
        let root = scratch("root");
        let multiarch = succeed(tool("dpkg-architecture").arg("-qDEB_HOST_MULTIARCH"));
        let libraries: PathBuf = root.join("usr/lib").join(multiarch.trim());
        let [usual, diverted] = ["gstreamer-1.0", "gstreamer-1.0-upstream"]
            .map(|folder| libraries.join(folder).join(PLUGIN_FILE));
        write(&usual, UPSTREAM);
        write(&usual.with_file_name("libgstcoreelements.so"), b"");
        write(&root.join("var/lib/dpkg/status"), b"");
        let dpkg = |action: &str, subject: &str| {
            let mut command = tool("dpkg");
            command
                .arg("--root")
                .arg(&root)
                .arg("--log")
                .arg(scratch("dpkg.log"));
            command.arg("--force-script-chrootless,depends,not-root,bad-path");
            succeed(command.args([action, subject]));
        };
        let package = succeed(script("deb").arg("--output").arg(scratch("")));

        // The second time is an upgrade.
        for _ in 0..2 {
            dpkg("--install", package.trim());
            assert_eq!(fs::read(&diverted).unwrap(), UPSTREAM);
            assert!(fs::read(&usual).unwrap().starts_with(b"\x7fELF"));
        }
        assert_loads_and_encodes(&usual);
        dpkg("--purge", "gst-plugin-nvcodec");
        assert_eq!(fs::read(&usual).unwrap(), UPSTREAM);
        assert!(!diverted.parent().unwrap().exists());
    }
);

case!(
    an_application_can_register_the_plugin_statically,
    [NoGpu],
    {
        use gst::prelude::*;
        gstnvcodec::plugin_register_static().unwrap();
        let outcome = run(
            "videotestsrc num-buffers=3 ! video/x-raw,width=64,height=48 ! videostitcher name=it width=64 height=32 ! appsink name=sink",
        );
        assert_eq!(outcome.samples.len(), 3);
        let plugin = outcome.element("it").factory().unwrap().plugin().unwrap();
        assert_eq!(plugin.filename(), None);
    }
);

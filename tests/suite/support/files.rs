//! Where the build's products, the test data and other programs are.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use super::skip;

pub const PLUGIN_FILE: &str = "libgstnvcodec.so";

/// A file that Cargo built beside this binary.
pub fn built(name: &str) -> PathBuf {
    env::current_exe().unwrap().with_file_name(name)
}

/// The `gst-nvcodec` command of this build.
pub fn gst_nvcodec() -> Command {
    Command::new(built("../gst-nvcodec"))
}

/// One of the examples of this build. Skips the case if it is not built.
pub fn example(name: &str) -> Command {
    let path = built("../examples").join(name);
    if !path.exists() {
        skip("the examples are not built");
    }
    Command::new(path)
}

/// A path in the folder that `NVCODEC_TEST_DATA` names. Skips the case if there is no such folder.
pub fn data(path: &str) -> PathBuf {
    let Some(folder) = env::var_os("NVCODEC_TEST_DATA") else {
        skip("NVCODEC_TEST_DATA is not set");
    };
    let path = Path::new(&folder).join(path);
    assert!(path.exists(), "{} is missing", path.display());
    path
}

/// A path in the case's own folder, which is removed afterwards.
pub fn scratch(name: &str) -> PathBuf {
    env::temp_dir().join(name)
}

/// An installed program. Skips the case if it is missing.
pub fn tool(name: &str) -> Command {
    match glib::find_program_in_path(name) {
        Some(path) => Command::new(path),
        None => skip(format_args!("{name} is not installed")),
    }
}

/// What FFmpeg writes to standard output, in the case's folder. It must find nothing wrong with its input.
#[track_caller]
pub fn ffmpeg(arguments: &str) -> Vec<u8> {
    let mut ffmpeg = tool("ffmpeg");
    ffmpeg
        .args(["-v", "error", "-y"])
        .args(arguments.split_whitespace());
    let output = ffmpeg.current_dir(scratch("")).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "", "{arguments}");
    assert!(output.status.success(), "{arguments}");
    output.stdout
}

/// Makes a folder for `GST_PLUGIN_PATH` that holds only our plugin.
pub fn link_plugin(folder: &Path) {
    fs::create_dir_all(folder).unwrap();
    link(&built(PLUGIN_FILE), &folder.join(PLUGIN_FILE));
}

/// Makes or replaces a symbolic link in one step, as another run may be using it.
pub fn link(target: &Path, name: &Path) {
    let fresh = name.with_extension(std::process::id().to_string());
    std::os::unix::fs::symlink(target, &fresh).unwrap();
    fs::rename(fresh, name).unwrap();
}

/// Chromium without a window or traffic of its own. A page's console goes to standard error.
pub fn browser() -> std::process::Command {
    let mut browser = super::tool("chromium");
    browser.args([
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--enable-logging=stderr",
    ]);
    browser.args([
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]);
    browser.arg(format!(
        "--user-data-dir={}",
        super::scratch("browser").display()
    ));
    // SAFETY: geteuid takes no arguments and cannot fail.
    if unsafe { libc::geteuid() } == 0 {
        browser.arg("--no-sandbox");
    }
    browser
}

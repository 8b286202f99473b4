//! Stamps the commit and its date into the plugin, and refuses to build with stale PTX.

use std::path::Path;
use std::process::Command;

#[path = "build/stale_ptx.rs"]
mod stale_ptx;

fn main() {
    // Sets COMMIT_ID and BUILD_REL_DATE for `env!`.
    gst_plugin_version_helper::info();

    // All of `src` is watched, to notice a new kernel and to keep the `+` of a modified checkout right.
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rerun-if-changed=ptx");
    if Path::new(".git").exists() {
        watch_commit();
    }

    for problem in stale_ptx::problems(Path::new(".")) {
        println!("cargo::error={problem}");
    }
}

/// Has Cargo run this script again when the checkout moves to another commit.
fn watch_commit() {
    let branch = git(&["symbolic-ref", "--quiet", "HEAD"]);
    // The reflog covers a branch that `git gc` has packed, and which so has no file of its own.
    for name in ["HEAD", "logs/HEAD"].into_iter().chain(branch.as_deref()) {
        // In a worktree these files are not under `.git`, so git is asked where they are.
        let path = git(&["rev-parse", "--git-path", name]);
        // Cargo would take a missing file for a changed one, and rebuild every time.
        if let Some(path) = path.filter(|path| Path::new(path).exists()) {
            println!("cargo::rerun-if-changed={path}");
        }
    }
}

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    output.status.success().then(|| text.trim_end().into())
}

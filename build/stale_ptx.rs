//! Finds checked-in PTX that was not compiled from the present sources.
//!
//! Git and `cargo package` keep no modification times, so the check goes by content. Beside each
//! `ptx/NAME.ptx`, `scripts/kernels` writes `ptx/NAME.sha256`: the output of `sha256sum` for the
//! kernel's `.cu` file, every header that it includes, and the PTX itself.

use std::fs;
use std::path::Path;

use sha2::{Digest, Sha256};

/// One message for each `.cu` file of the crate at `root` whose PTX is missing or stale.
pub fn problems(root: &Path) -> Vec<String> {
    let entries = walkdir::WalkDir::new(root.join("src")).sort_by_file_name();
    entries
        .into_iter()
        .flatten()
        .filter_map(|entry| {
            let source = entry.path().strip_prefix(root).ok()?.to_str()?;
            let name = entry.file_name().to_str()?.strip_suffix(".cu")?;
            let problem = check(root, source, name).err()?;
            Some(format!("{problem}: run `scripts/kernels {name}`"))
        })
        .collect()
}

fn check(root: &Path, source: &str, name: &str) -> Result<(), String> {
    let (ptx, list) = (format!("ptx/{name}.ptx"), format!("ptx/{name}.sha256"));
    if !root.join(&ptx).is_file() {
        return Err(format!("{ptx} is missing"));
    }
    let hashes = fs::read_to_string(root.join(&list));
    let hashes = hashes.map_err(|cause| format!("cannot read {list}: {cause}"))?;
    let hashes: Option<Vec<_>> = hashes.lines().map(|line| line.split_once("  ")).collect();
    let hashes = hashes.ok_or_else(|| format!("{list} is damaged"))?;
    if !hashes.iter().any(|(_, file)| *file == source) {
        return Err(format!("{ptx} was not compiled from {source}"));
    }
    for (hash, file) in hashes {
        let content = fs::read(root.join(file));
        if !content.is_ok_and(|content| format!("{:x}", Sha256::digest(content)) == hash) {
            return Err(if file == ptx {
                format!("{ptx} was changed after it was compiled")
            } else {
                format!("{ptx} is older than {file}")
            });
        }
    }
    Ok(())
}

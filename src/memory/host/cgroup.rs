//! The memory limit of the process's control group, which is how a container or a service is limited.

use std::fs;
use std::path::{Path, PathBuf};

use procfs_core::process::MountInfo;
use procfs_core::{FromRead, ProcessCGroup, ProcessCGroups};

/// The lowest limit, in bytes, on the group and its ancestors. `process` is its folder in `/proc`.
pub fn memory_limit(process: &Path) -> Option<usize> {
    let groups = ProcessCGroups::from_file(process.join("cgroup")).ok()?.0;
    let mounts = fs::read(process.join("mountinfo")).ok()?;
    // Line by line, so that an unrelated mount with an odd name hides nothing.
    let mounts = String::from_utf8_lossy(&mounts);
    let mounts = (mounts.lines()).filter_map(|line| MountInfo::from_line(line).ok());
    let limit_in = |mount: MountInfo| {
        let group = groups.iter().find(|group| limits_memory(&mount, group))?;
        // A container often sees its own group as the top of the mount.
        let from_buffer = Path::new(&group.pathname).strip_prefix(unescape(&mount.root));
        let top = unescape(mount.mount_point.to_str()?);
        let folders = from_buffer.ok()?.ancestors().map(|group| top.join(group));
        folders.filter_map(|folder| limit_of(&folder)).min()
    };
    mounts.filter_map(limit_in).min()
}

fn limits_memory(mount: &MountInfo, group: &ProcessCGroup) -> bool {
    match mount.fs_type.as_str() {
        "cgroup2" => group.hierarchy == 0,
        "cgroup" => {
            mount.super_options.contains_key("memory")
                && group.controllers.iter().any(|name| name == "memory")
        }
        _ => false,
    }
}

/// mountinfo writes a space or a backslash in octal. systemd puts backslashes in the names of groups.
fn unescape(path: &str) -> PathBuf {
    path.replace("\\040", " ").replace("\\134", "\\").into()
}

fn limit_of(group: &Path) -> Option<usize> {
    let read = |name| fs::read_to_string(group.join(name)).unwrap_or_default();
    // Version 1 states the lowest limit of all ancestors, even of those above the mount.
    let stat = read("memory.stat");
    let inherited = (stat.lines()).find_map(|line| line.strip_prefix("hierarchical_memory_limit "));
    // Above `memory.high` the kernel stalls the group until it has reclaimed memory, and it cannot
    // reclaim what is pinned. A file says "max" where there is no limit.
    let own = ["memory.max", "memory.high", "memory.limit_in_bytes"].map(read);
    let limits = own.iter().map(String::as_str).chain(inherited);
    limits.filter_map(|text| text.trim().parse().ok()).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    const V2: &str = "cgroup2 cgroup2 rw";
    const V1: &str = "cgroup cgroup rw,memory";

    /// The limit of a process in `groups`, which sees the group `root` and these files below it.
    fn limit(groups: &str, root: &str, kind: &str, files: &[(&str, &str)]) -> Option<usize> {
        let folder = tempfile::tempdir().unwrap();
        let (process, top) = (folder.path(), folder.path().join("top"));
        for (name, text) in files {
            fs::create_dir_all(top.join(name).parent().unwrap()).unwrap();
            fs::write(top.join(name), format!("{text}\n")).unwrap();
        }
        let mount = format!("40 36 0:36 {root} {} rw - {kind}\n", top.display());
        let other = b"1 0 8:1 / /media/\xe9 rw - ext4 /dev/sda1 rw\n";
        fs::write(
            process.join("mountinfo"),
            [other, mount.as_bytes()].concat(),
        )
        .unwrap();
        fs::write(process.join("cgroup"), groups).unwrap();
        memory_limit(process)
    }

    #[test]
    fn version_2_gives_the_lowest_limit_up_to_the_top() {
        let files = [
            ("memory.max", "900"),
            ("pod/memory.max", "500"),
            ("pod/app/memory.max", "max"),
            ("pod/slow/memory.high", "300"),
            ("other/memory.max", "100"),
        ];
        assert_eq!(limit("0::/\n", "/", V2, &files), Some(900));
        assert_eq!(limit("0::/pod/app\n", "/", V2, &files), Some(500));
        assert_eq!(limit("0::/pod/slow\n", "/", V2, &files), Some(300));
        assert_eq!(limit("0::/\n", "/", V2, &[("memory.max", "max")]), None);
    }

    #[test]
    fn version_1_counts_ancestors_that_the_container_cannot_see() {
        let groups = "5:cpu:/elsewhere\n4:memory:/a\\x2db/app\n0::/\n";
        let root = "/a\\134x2db/app";
        let own = ("memory.limit_in_bytes", "800");
        let stat = ("memory.stat", "rss 1\nhierarchical_memory_limit 600");
        assert_eq!(limit(groups, root, V1, &[own]), Some(800));
        assert_eq!(limit(groups, root, V1, &[own, stat]), Some(600));
        assert_eq!(limit(groups, "/another", V1, &[own]), None);
    }
}

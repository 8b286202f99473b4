//! `scripts/setup`, with the real apt-get confined to the case's folder.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use crate::case;
use crate::support::{scratch, tool};

const LOCKS: [&str; 4] = [
    "var/lib/apt/lists/lock",
    "var/lib/dpkg/lock-frontend",
    "var/lib/dpkg/lock",
    "var/cache/apt/archives/lock",
];

fn write(name: &str, text: &str) {
    fs::create_dir_all(scratch(name).parent().unwrap()).unwrap();
    fs::write(scratch(name), text).unwrap();
}

fn write_program(name: &str, script: &str) {
    let name = format!("bin/{name}");
    write(&name, &format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(scratch(&name), fs::Permissions::from_mode(0o755)).unwrap();
}

/// The script on a system that lacks only curl. Its dpkg only writes its arguments to `dpkg.log`.
fn setup() -> Command {
    tool("apt-get");
    let root = scratch("").display().to_string();
    for folder in [
        "etc/apt/apt.conf.d",
        "etc/apt/preferences.d",
        "var/log/apt",
        "var/lib/apt/lists/partial",
        "var/cache/apt/archives/partial",
    ] {
        fs::create_dir_all(scratch(folder)).unwrap();
    }
    write("var/lib/dpkg/status", "");
    write("repository/curl.deb", "x");
    let sum = glib::compute_checksum_for_data(glib::ChecksumType::Sha256, b"x").unwrap();
    write(
        "repository/Packages",
        &format!(
            "Package: curl\nVersion: 1\nArchitecture: all\nFilename: curl.deb\nSize: 1\nSHA256: {sum}\n"
        ),
    );
    write(
        "etc/apt/sources.list",
        &format!("deb [trusted=yes] file:{root}repository ./\n"),
    );
    write(
        "apt.conf",
        &format!(
            "Dir \"{root}\"; Dir::State::status \"{root}var/lib/dpkg/status\"; \
             Dir::Bin::dpkg \"{root}bin/dpkg\"; APT::Sandbox::User \"root\";\n"
        ),
    );
    write_program("dpkg", &format!("echo \"$@\" >>{root}dpkg.log"));
    write_program("dpkg-query", r#"[ "$3" = curl ] || echo installed"#);
    // The real one would drop APT_CONFIG.
    write_program("sudo", r#"exec "$@""#);
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/setup"));
    let path = format!("{root}bin:{}", std::env::var("PATH").unwrap());
    command
        .env("PATH", path)
        .env("APT_CONFIG", scratch("apt.conf"));
    command
}

/// Holds a lock as apt does, until the file is dropped.
fn hold(lock: &str) -> File {
    let file = File::create(scratch(lock)).unwrap();
    // SAFETY: the descriptor is open, and lockf takes no pointers.
    let status = unsafe { libc::lockf(file.as_raw_fd(), libc::F_TLOCK, 0) };
    assert_eq!(status, 0);
    file
}

fn installed_curl() -> bool {
    fs::read_to_string(scratch("dpkg.log")).is_ok_and(|log| log.contains("curl.deb"))
}

case!(setup_waits_for_each_of_apts_locks, [NoGpu], {
    for lock in LOCKS {
        let mut command = setup();
        write("dpkg.log", "");
        let held = hold(lock);
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap())
            .lines()
            .map(Result::unwrap);
        let notice = lines.find(|line| line.starts_with("Waiting"));
        assert!(notice.is_some_and(|it| it.contains(lock)), "{lock}");
        assert!(!installed_curl());
        drop(held);
        assert!(
            child.wait().unwrap().success() && installed_curl(),
            "{lock}"
        );
    }
});

case!(
    setup_gives_up_in_the_end_and_waits_for_no_other_failure,
    [NoGpu],
    {
        let mut command = setup();
        let held = hold(LOCKS[0]);
        let output = command.env("NVCODEC_APT_WAIT", "1").output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1));
        assert!(
            error.contains("still busy") && error.contains(LOCKS[0]),
            "{error}"
        );
        drop(held);

        let mut command = setup();
        write("repository/Packages", "");
        let output = command.output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1));
        assert!(error.contains("Unable to locate package curl"), "{error}");
    }
);

case!(setup_spares_an_environment_that_it_did_not_make, [NoGpu], {
    let mut command = setup();
    write_program("micromamba", &format!("touch {}", scratch("ran").display()));
    write("mine/conda-meta/history", "");
    command
        .arg("--tests")
        .env("NVCODEC_GST_128", scratch("mine"));
    let output = command.output().unwrap();
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("mine is in use"),
        "{output:?}"
    );
    assert!(!scratch("ran").exists());
});

//! Nothing replaces a file that we did not write, and a failed run leaves the previous output.

mod command;
mod programs;
mod tracer;

use std::collections::BTreeMap;
use std::fs;
use std::process::{Command, Output};

use crate::support::scratch;

const THEIRS: &[u8] = b"the only copy of a recording";

fn read(name: &str) -> Vec<u8> {
    fs::read(scratch(name)).unwrap()
}

fn write(name: &str, contents: impl AsRef<[u8]>) {
    fs::create_dir_all(scratch(name).parent().unwrap()).unwrap();
    fs::write(scratch(name), contents).unwrap();
}

/// Every name in a folder, with a digest of what a regular file holds.
fn snapshot(folder: &str) -> BTreeMap<String, Option<md5::Digest>> {
    let entries = fs::read_dir(scratch(folder)).unwrap().map(Result::unwrap);
    let describe = |entry: fs::DirEntry| {
        let path = entry.path();
        let digest = path
            .is_file()
            .then(|| md5::compute(fs::read(path).unwrap()));
        (entry.file_name().into_string().unwrap(), digest)
    };
    entries
        .map(describe)
        .filter(|(name, _)| name != "registry.bin")
        .collect()
}

/// The command after a line of shell, such as a limit or a redirection, in the case's folder.
fn after(shell: &str, command: &Command) -> Command {
    let mut wrapped = Command::new("bash");
    wrapped.args(["-c", &format!("{shell}; exec \"$@\""), "bash"]);
    wrapped.arg(command.get_program()).args(command.get_args());
    wrapped.envs(
        command
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    wrapped.current_dir(scratch(""));
    wrapped
}

/// The command on a disk that takes only so many kilobytes of each file.
fn with_room_for(kilobytes: u32, command: &Command) -> Command {
    after(&format!("trap '' XFSZ; ulimit -f {kilobytes}"), command)
}

#[track_caller]
fn succeeds(command: &mut Command) -> Output {
    let output = command.current_dir(scratch("")).output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    output
}

/// The command fails for this cause, and leaves the folder as it was. Gives its standard error.
#[track_caller]
fn fails_in(folder: &str, command: &mut Command, cause: &str) -> String {
    let before = snapshot(folder);
    let output = command.current_dir(scratch("")).output().unwrap();
    let [printed, error] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert_eq!(output.status.code(), Some(1), "{command:?}: {error}");
    assert!(error.contains(cause), "{command:?}: {error}");
    assert!(!printed.contains("No problems"), "{command:?}");
    assert_eq!(snapshot(folder), before, "{command:?}");
    error.into()
}

#[track_caller]
fn fails(command: &mut Command, cause: &str) -> String {
    fails_in("", command, cause)
}

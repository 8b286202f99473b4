//! The processes that measure: one with our plugin, and one for each version of upstream's.
//!
//! Each serves all cases, one at a time, because starting CUDA and upstream's plugin takes seconds.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::{env, fs, io};

use super::case::Peer;
use super::{Case, Measurement, Side, cache, percentile};

const ROLE_VARIABLE: &str = "NVCODEC_COMPARE_ROLE";
const OURS: &str = "ours";
/// The role of upstream's plugin where the only GStreamer is the one that runs this program.
const INSTALLED: &str = "installed";
/// The prefix of a worker's answers, which tells them from lines that libraries print.
const ANSWER: &str = "answer: ";
/// A run that takes longer than this many seconds has hung.
const TIMEOUT: u32 = 120;

pub type Outcome = Result<Measurement, String>;

pub fn has_our_plugin() -> bool {
    env::var(ROLE_VARIABLE).is_ok_and(|role| role == OURS)
}

/// In a worker, answers requests until its input ends. Elsewhere it returns false.
pub fn serve_if_asked(cases: &[Case]) -> bool {
    if env::var_os(ROLE_VARIABLE).is_none() {
        return false;
    }
    // A pipeline that failed may still run and disturb later cases, so the worker ends with it.
    std::panic::set_hook(Box::new(|panic| {
        answer(Err::<(), _>(panic.payload_as_str().unwrap_or("panic")));
        // SAFETY: ends the process without running exit handlers beside the streaming threads.
        unsafe { libc::_exit(1) }
    }));
    gst::init().unwrap();
    let plugin = gst::Plugin::load_by_name("nvcodec").expect("an nvcodec plugin is installed");
    let (source, file) = (plugin.source(), plugin.filename().unwrap_or_default());
    let ours = source == env!("CARGO_PKG_NAME");
    assert!(
        ours == has_our_plugin(),
        "{} is from {source}",
        file.display()
    );
    let (major, minor, ..) = gst::version();
    answer(Ok::<_, ()>(format!("{major}.{minor}")));

    for line in io::stdin().lines() {
        let (name, side, runs): (String, Side, u32) = serde_json::from_str(&line.unwrap()).unwrap();
        let case = cases.iter().find(|case| case.name == name).unwrap();
        answer(Ok::<_, ()>(median(case, side, runs)));
    }
    true
}

fn answer(answer: impl serde::Serialize) {
    println!("\n{ANSWER}{}", serde_json::to_string(&answer).unwrap());
}

fn median(case: &Case, side: Side, runs: u32) -> Measurement {
    // SAFETY: the call only sets a timer, whose signal ends the process.
    let alarm = |seconds| unsafe { libc::alarm(seconds) };
    let run = |_| {
        alarm(TIMEOUT);
        (case.measure)(side)
    };
    let mut all: Vec<_> = (0..if case.once { 1 } else { runs }).map(run).collect();
    alarm(0);
    let mut cpu: Vec<_> = all.iter().filter_map(|run| run.cpu_us_per_frame).collect();
    all.sort_by(|a, b| a.value.total_cmp(&b.value));
    Measurement {
        cpu_us_per_frame: (!cpu.is_empty()).then(|| percentile(&mut cpu, 50.0)),
        ..all.swap_remove((all.len() - 1) / 2)
    }
}

struct Worker {
    child: Child,
    output: BufReader<ChildStdout>,
    /// Its GStreamer version, once it has started.
    version: Option<Result<String, String>>,
}

impl Worker {
    fn spawn(role: &str, environment: &[(&str, String)]) -> Self {
        let program = env::current_exe().unwrap();
        let mut command = Command::new("env");
        if ![OURS, INSTALLED].contains(&role) {
            command.args(["with-gst", role, "env"]);
        }
        command.args([
            "-u",
            "GST_PLUGIN_PATH",
            "-u",
            "GST_PLUGIN_PATH_1_0",
            "-u",
            "GST_REGISTRY_1_0",
        ]);
        if role == OURS {
            let link = cache().join("plugin/libgstnvcodec.so");
            fs::create_dir_all(cache().join("plugin")).unwrap();
            std::os::unix::fs::symlink("../../libgstnvcodec.so", link).ok();
            command.arg(format!("GST_PLUGIN_PATH={}/plugin", cache().display()));
        }
        let mut child = command
            .arg(format!(
                "GST_REGISTRY={}/registry-{role}.bin",
                cache().display()
            ))
            .arg(program)
            .env(ROLE_VARIABLE, role)
            .env("GST_NVCODEC_UPSTREAM", "off")
            .envs(environment.iter().cloned())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Self {
            child,
            output,
            version: None,
        }
    }

    fn wait_until_started(&mut self) -> Result<String, String> {
        let version = self.version.take().unwrap_or_else(|| self.read());
        self.version.insert(version).clone()
    }

    fn read<T: serde::de::DeserializeOwned>(&mut self) -> Result<T, String> {
        for line in (&mut self.output).lines().map_while(Result::ok) {
            match line.strip_prefix(ANSWER) {
                Some(json) => {
                    return serde_json::from_str(json)
                        .map_err(|error| format!("{error}: {json}"))?;
                }
                None if line.is_empty() => {}
                None => eprintln!("{line}"),
            }
        }
        Err(format!("crashed or hung ({})", self.child.wait().unwrap()))
    }

    fn measure(&mut self, case: &Case, side: Side, runs: u32) -> Outcome {
        self.wait_until_started()?;
        let request = serde_json::to_string(&(&case.name, side, runs)).unwrap();
        // If the worker is gone, reading says why.
        writeln!(self.child.stdin.as_ref().unwrap(), "{request}").ok();
        self.read()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // Waiting closes its input first.
        self.child.wait().ok();
    }
}

pub struct Workers {
    by_role: BTreeMap<&'static str, Worker>,
    runs: u32,
}

impl Workers {
    /// Starts all that the cases need at once, and waits, so that none starts during a measurement.
    pub fn start(cases: &[Case], runs: u32) -> Self {
        let mut by_role = BTreeMap::new();
        for role in cases.iter().flat_map(upstream_roles).chain(&[OURS]) {
            by_role
                .entry(*role)
                .or_insert_with(|| Worker::spawn(role, &[]));
        }
        for (role, worker) in &mut by_role {
            match worker.wait_until_started() {
                Ok(version) if *role == OURS => eprintln!("Ours runs on GStreamer {version}."),
                _ => {}
            }
        }
        Self { by_role, runs }
    }

    pub fn ours(&mut self, case: &Case) -> Outcome {
        if !case.environment.is_empty() {
            return Worker::spawn(OURS, &case.environment).measure(case, Side::Ours, self.runs);
        }
        self.measure(OURS, case, Side::Ours).1
    }

    /// The name and the outcome of each of the case's peers.
    pub fn peers(&mut self, case: &Case) -> Vec<(String, Outcome)> {
        if let Peer::Other(name) = case.peer {
            return vec![(name.into(), self.measure(OURS, case, Side::Peer).1)];
        }
        let upstream = |role: &&'static str| {
            let (version, outcome) = self.measure(role, case, Side::Peer);
            (format!("upstream {version}"), outcome)
        };
        upstream_roles(case).iter().map(upstream).collect()
    }

    fn measure(&mut self, role: &'static str, case: &Case, side: Side) -> (String, Outcome) {
        let mut worker = match self.by_role.entry(role) {
            Entry::Occupied(worker) => worker,
            vacant => vacant.insert_entry(Worker::spawn(role, &[])),
        };
        let version = worker.get_mut().wait_until_started().unwrap_or(role.into());
        let outcome = worker.get_mut().measure(case, side, self.runs);
        if outcome.is_err() {
            worker.remove();
        }
        (version, outcome)
    }
}

/// The GPU bundle has `with-gst`, and with it a choice of versions.
fn upstream_roles(case: &Case) -> &'static [&'static str] {
    match case.peer {
        Peer::Upstream(versions) if glib::find_program_in_path("with-gst").is_some() => versions,
        Peer::Upstream(_) => &[INSTALLED],
        _ => &[],
    }
}

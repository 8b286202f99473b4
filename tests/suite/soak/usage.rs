//! What the process holds of the things that a leak would use up.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use gstnvcodec::testing::driver::cuda::{Context, DeviceBuffer, PinnedBuffer};

use crate::support::{Level, driver, level, soon};

const GPU_MEMORY: &str = "GPU memory";
const PINNED_MEMORY: &str = "pinned memory";
const HEAP: &str = "heap";
const FILES: &str = "file descriptors";
/// GLib keeps some freed blocks in caches of its own.
const HEAP_SLACK_BYTES: u64 = 1 << 20;
/// GLib ends an idle pool thread after 15 seconds.
const SETTLING: Duration = Duration::from_secs(20);

#[derive(Debug)]
pub struct Usage(BTreeMap<String, u64>);

impl Usage {
    pub fn now(gpu: Option<&Context>) -> Self {
        let entries = |folder| fs::read_dir(folder).unwrap().count() as u64;
        let mut amounts = BTreeMap::from([
            ("threads".into(), entries("/proc/self/task")),
            (FILES.into(), entries("/proc/self/fd")),
            (HEAP.into(), heap_bytes()),
        ]);
        match (level(), gpu) {
            (Level::Gpu, Some(gpu)) => {
                let all = || (gpu.device().memory_bytes - gpu.free_memory().unwrap()) as u64;
                amounts.insert(GPU_MEMORY.into(), own_gpu_bytes().unwrap_or_else(all));
                amounts.insert(PINNED_MEMORY.into(), shared_mapping_bytes());
            }
            (Level::TestDriver, _) => {
                let report = driver::report();
                let live = report.group("live").into_iter();
                amounts.extend(live.map(|(kind, count)| (kind.into(), count)));
            }
            _ => {}
        }
        Self(amounts)
    }

    /// For a pipeline that the caller holds up. Its other threads go on until their queues are full, and may be
    /// between closing one decoder and opening the next, so this waits until the open files stay the same.
    pub fn at_rest(gpu: Option<&Context>) -> Self {
        let mut before = Self::now(gpu);
        loop {
            std::thread::sleep(Duration::from_millis(300));
            let now = Self::now(gpu);
            if now.0[FILES] == before.0[FILES] {
                return now;
            }
            before = now;
        }
    }

    /// The usage now, after making sure that the gauges of a real GPU move when they should.
    pub fn baseline(gpu: Option<&Context>) -> Self {
        // Idle NVDEC sessions would raise the baseline. Their thread ends with the last of them.
        let name = |thread: fs::DirEntry| fs::read_to_string(thread.path().join("comm")).ok();
        let names = || {
            fs::read_dir("/proc/self/task")
                .unwrap()
                .flatten()
                .filter_map(name)
        };
        assert!(soon(|| names().all(|name| name.trim() != "nvdec-idle")));
        if let (Level::Gpu, Some(context)) = (level(), gpu) {
            let before = Self::now(gpu);
            let _device = DeviceBuffer::new(context, 64 << 20).unwrap();
            let _pinned = PinnedBuffer::new(context, 64 << 20).unwrap();
            let after = Self::now(gpu);
            for gauge in [GPU_MEMORY, PINNED_MEMORY] {
                assert!(after.0[gauge] > before.0[gauge], "cannot see {gauge} here");
            }
        }
        Self::now(gpu)
    }

    /// Waits for threads that are still ending, and fails if anything stays above this baseline.
    #[track_caller]
    pub fn assert_back_at_baseline(&self, gpu: Option<&Context>) {
        let start = Instant::now();
        loop {
            let now = Self::now(gpu);
            let grown = now.above(self, |gauge, _| match gauge {
                HEAP => HEAP_SLACK_BYTES,
                // An open context keeps as many spare events as were ever in use at once.
                "events" => 32,
                _ => 0,
            });
            if grown.is_empty() {
                return println!("from {:?}\nto   {:?}", self.0, now.0);
            }
            assert!(start.elapsed() < SETTLING, "{grown:#?}");
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// Compares two readings from one running pipeline, whose queues and pools fill and empty.
    #[track_caller]
    pub fn assert_same_as(&self, earlier: &Self) {
        let grown = self.above(earlier, |gauge, amount| match gauge {
            HEAP => 8 * HEAP_SLACK_BYTES,
            GPU_MEMORY | PINNED_MEMORY => 32 << 20,
            "threads" | FILES => 4,
            _ => amount.max(32),
        });
        assert!(grown.is_empty(), "{grown:#?}");
        println!("from {:?}\nto   {:?}", earlier.0, self.0);
    }

    fn above(&self, base: &Self, slack: impl Fn(&str, u64) -> u64) -> Vec<String> {
        let describe = |(gauge, &amount): (&String, &u64)| {
            let before = base.0.get(gauge).copied().unwrap_or(0);
            (amount > before + slack(gauge, before))
                .then(|| format!("{gauge} went from {before} to {amount}"))
        };
        self.0.iter().filter_map(describe).collect()
    }
}

/// The GPU memory of this process alone. A container may hide its number from nvidia-smi.
fn own_gpu_bytes() -> Option<u64> {
    let query = [
        "--query-compute-apps=pid,used_memory",
        "--format=csv,noheader,nounits",
    ];
    let listing = Command::new("nvidia-smi").args(query).output().ok()?.stdout;
    let own = format!("{}, ", std::process::id());
    let mut lines = str::from_utf8(&listing).ok()?.lines();
    let mebibytes: u64 = lines
        .find_map(|line| line.strip_prefix(&own))?
        .parse()
        .ok()?;
    Some(mebibytes << 20)
}

/// The bytes that `malloc` has handed out, which leaves out the free space that it keeps.
fn heap_bytes() -> u64 {
    // SAFETY: takes no arguments, and locks each arena while it reads it.
    let info = unsafe { libc::mallinfo2() };
    (info.uordblks + info.hblkhd) as u64
}

/// The driver allocates pinned memory as writable shared mappings.
fn shared_mapping_bytes() -> u64 {
    let size = |line: &str| {
        let (range, _) = line.split_once(" rw-s ")?;
        let (start, end) = range.split_once('-')?;
        Some(u64::from_str_radix(end, 16).ok()? - u64::from_str_radix(start, 16).ok()?)
    };
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    maps.lines().filter_map(size).sum()
}

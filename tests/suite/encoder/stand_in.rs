//! Steers the NVENC stand-in of `tests/driver/nvenc` and reads its log.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use libloading::Library;

use crate::support::files::built;
use crate::support::scratch;

/// Loaded before the plugin, it answers for the driver's library at the GPU level too.
static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
    // SAFETY: the library has no initialisers.
    unsafe { Library::new(built("libtest_nvenc.so")) }.unwrap()
});

/// The environment of a machine with an A100 and then an Ada card.
pub const ONLY_THE_SECOND_GPU_HAS_NVENC: [(&str, &str); 3] = [
    ("TEST_CUDA_GPUS", "discrete,discrete"),
    ("TEST_CUDA_A100", "0"),
    ("TEST_NVENC", "cards=none,ada"),
];

pub fn is_real() -> bool {
    std::env::var_os("NVCODEC_TEST_REAL_NVENC").is_some()
}

pub fn load_unless_real() {
    if !is_real() {
        set("");
    }
}

fn log_path() -> PathBuf {
    scratch("nvenc.log")
}

/// Sets options (see the stand-in's `control` module), and turns the log on.
pub fn set(options: &str) {
    let options = CString::new(format!("log={} {options}", log_path().display())).unwrap();
    // SAFETY: this is the function's type, and it only reads the string.
    unsafe {
        LIBRARY
            .get::<unsafe extern "C" fn(*const c_char)>("test_nvenc_set")
            .unwrap()(options.as_ptr())
    }
}

pub type Fields = BTreeMap<String, String>;

/// The fields of each logged event of one kind.
pub fn events_in(log: &Path, kind: &str) -> Vec<Fields> {
    let text = std::fs::read_to_string(log).unwrap_or_default();
    let fields = |line: &str| {
        let pairs = line.split(' ').filter_map(|word| word.split_once('='));
        pairs
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    };
    text.lines()
        .filter(|line| line.split(' ').next() == Some(kind))
        .map(fields)
        .collect()
}

pub fn events(kind: &str) -> Vec<Fields> {
    events_in(&log_path(), kind)
}

pub fn count(kind: &str) -> usize {
    events(kind).len()
}

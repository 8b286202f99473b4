//! The NVIDIA driver, and the libraries that the plugin opens at run time.

use std::fmt;

use gstnvcodec::command::driver::{cuda, library};
use serde::Serialize;

use super::{field, finding};
use crate::output::Finding;

const LIBRARIES: [library::Needed; 4] = [
    library::CUDA,
    library::NVDEC,
    library::NVENC,
    library::GSTCUDA,
];

#[derive(Serialize)]
pub struct Driver {
    version: Option<String>,
    /// The newest CUDA that the driver supports.
    cuda: Option<String>,
    libraries: Vec<Library>,
}

#[derive(Serialize)]
struct Library {
    name: &'static str,
    found: bool,
}

pub fn check(findings: &mut Vec<Finding>) -> Driver {
    let devices = cuda::devices();
    if let Err(cause) = &devices {
        let mut finding = finding("no-gpu", library::CUDA.name, &cause.to_string());
        finding.problem = format!("No GPU can be used: {}", finding.problem);
        findings.push(finding);
    }
    let libraries = LIBRARIES.map(|needed| {
        let (name, missing) = (needed.name, library::open(needed).err());
        // Without a GPU, missing libraries would only repeat the `no-gpu` finding.
        if let Some(cause) = missing.as_ref().filter(|_| devices.is_ok()) {
            findings.push(finding("missing-library", name, &cause.to_string()));
        }
        Library {
            name,
            found: missing.is_none(),
        }
    });
    Driver {
        version: kernel_module_version(),
        cuda: cuda::driver_version()
            .ok()
            .map(|(major, minor)| format!("{major}.{minor}")),
        libraries: libraries.into(),
    }
}

fn kernel_module_version() -> Option<String> {
    let text = std::fs::read_to_string("/proc/driver/nvidia/version").ok()?;
    let is_version = |word: &&str| word.contains('.') && word.starts_with(char::is_numeric);
    text.split_whitespace().find(is_version).map(String::from)
}

impl fmt::Display for Driver {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "NVIDIA driver")?;
        field(
            out,
            "Kernel module",
            self.version.as_deref().unwrap_or("not found"),
        )?;
        field(out, "CUDA", self.cuda.as_deref().unwrap_or("none"))?;
        for library in &self.libraries {
            field(
                out,
                library.name,
                if library.found { "found" } else { "missing" },
            )?;
        }
        Ok(())
    }
}

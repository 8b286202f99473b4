//! The state behind all calls, and the steps that every call goes through.

use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use crate::context::Context;
use crate::control::Injection;
use crate::device::{self, Gpu};
use crate::event::Event;
use crate::graphics::Resource;
use crate::launch::{Function, Module};
use crate::memory::Region;
use crate::status::{Failure, Result, SUCCESS, Status, require};
use crate::stream::Stream;
use crate::texture::Texture;

/// A context, stream, event, module or function. No value is given out twice.
pub type Handle = usize;

#[derive(Default)]
pub struct Driver {
    pub initialised: bool,
    pub gpus: Vec<Gpu>,
    pub contexts: BTreeMap<Handle, Context>,
    /// Device and pinned memory, by first address.
    pub regions: BTreeMap<usize, Region>,
    pub streams: BTreeMap<Handle, Stream>,
    pub events: BTreeMap<Handle, Event>,
    pub modules: BTreeMap<Handle, Module>,
    pub functions: BTreeMap<Handle, Function>,
    pub textures: BTreeMap<u64, &'static mut Texture>,
    pub resources: BTreeMap<Handle, Resource>,
    pub counters: BTreeMap<String, u64>,
    pub violations: Vec<String>,
    pub injection: Option<Injection>,
    handles_given: usize,
}

static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(|| {
    let gpus = device::parse(&std::env::var("TEST_CUDA_GPUS").unwrap_or("discrete".into()));
    Mutex::new(Driver {
        gpus,
        ..Driver::default()
    })
});

pub fn lock() -> MutexGuard<'static, Driver> {
    DRIVER.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs the body of the driver function `name`, unless the test wants this call to fail.
pub fn call(name: &str, body: impl FnOnce(&mut Driver) -> Result) -> Status {
    let mut driver = lock();
    driver.count("calls", 1);
    driver.count(&format!("calls.{name}"), 1);
    let injected = driver
        .injection
        .as_mut()
        .and_then(|injection| injection.status_for(name));
    if let Some(status) = injected {
        driver.count("injected", 1);
        driver.count(&format!("injected.{name}"), 1);
        if !acts_despite_failure(name) {
            return status;
        }
    }
    let status = match driver
        .check_initialised(name)
        .and_then(|()| body(&mut driver))
    {
        Ok(()) => SUCCESS,
        Err(Failure::Refusal(status)) => status,
        Err(Failure::Violation(status, why)) => {
            driver.report(format!("{name}: {why}"));
            status
        }
    };
    injected.unwrap_or(status)
}

/// Whether a call takes effect even when it is made to fail. Releases do, because a caller cannot retry
/// them. Waits do, because a real failed wait leaves no work running.
fn acts_despite_failure(name: &str) -> bool {
    [
        "Destroy",
        "Free",
        "Release",
        "Unload",
        "Unmap",
        "Unregister",
        "PopCurrent",
        "Synchronize",
    ]
    .iter()
    .any(|verb| name.contains(verb))
}

impl Driver {
    fn check_initialised(&self, name: &str) -> Result {
        let exempt = matches!(name, "cuInit" | "cuDriverGetVersion");
        require!(
            self.initialised || exempt,
            NOT_INITIALIZED,
            "cuInit has not succeeded"
        );
        Ok(())
    }

    pub fn new_handle(&mut self) -> Handle {
        self.handles_given += 1;
        0x1000 + 16 * self.handles_given
    }

    pub fn count(&mut self, counter: &str, amount: usize) {
        *self.counters.entry(counter.into()).or_default() += amount as u64;
    }

    pub fn report(&mut self, violation: String) {
        eprintln!("test driver: {violation}");
        self.violations.push(violation);
    }
}

//! Modules and kernel launches. A module's PTX only names the kernels: their host builds run.

use std::ffi::{CStr, c_char, c_void};

use crate::device::{MAX_BLOCK, MAX_GRID};
use crate::driver::{Driver, Handle, call};
use crate::memory::{Kind, Region};
use crate::status::{Out, Result, Status, give, require, violation};

/// Mirrors `Kernel` in `host/grid.h`.
#[repr(C)]
struct Kernel {
    run: unsafe extern "C" fn(*const *const c_void),
    argument_sizes: [usize; 33],
}

include!(concat!(env!("OUT_DIR"), "/kernels.rs"));

unsafe extern "C" {
    fn host_run_grid(
        kernel: &Kernel,
        grid: &[u32; 3],
        block: &[u32; 3],
        arguments: *const *const c_void,
        context: Handle,
    ) -> *const c_char;
}

pub struct Module {
    context: Handle,
    ptx: String,
}

#[derive(Clone, Copy)]
pub struct Function {
    module: Handle,
    name: &'static str,
    kernel: &'static Kernel,
    max_threads: u32,
}

/// One argument's bytes, aligned for any type.
type Argument = Vec<u128>;

impl Driver {
    fn module(&self, handle: Handle) -> Result<&Module> {
        let module = self.modules.get(&handle).ok_or(violation!(
            INVALID_HANDLE,
            "the module is unloaded or never existed"
        ))?;
        self.check_current(module.context, "module")
            .map(|()| module)
    }

    /// Kernels reach all pinned memory, but only their own context's device memory.
    pub fn check_reachable(&self, region: Region) -> Result {
        if region.kind == Kind::Device {
            self.check_current(region.context, "device memory")
        } else {
            Ok(())
        }
    }

    fn load_module(&mut self, out: Out<Handle>, image: &CStr) -> Result {
        let module = Module {
            context: self.current()?,
            ptx: image.to_string_lossy().into_owned(),
        };
        require!(
            module.ptx.contains(".target"),
            INVALID_PTX,
            "the image is not PTX"
        );
        let handle = self.new_handle();
        self.modules.insert(handle, module);
        give(out, handle)
    }
}

impl Function {
    fn find(module: Handle, ptx: &str, name: &str) -> Result<Self> {
        let entry = ptx
            .split_once(&format!(".entry {name}("))
            .and_then(|(_, rest)| rest.split('{').next());
        let entry = entry.ok_or(violation!(
            NOT_FOUND,
            "the PTX has no {name}; run scripts/kernels"
        ))?;
        let host = KERNELS.iter().find(|(known, _)| *known == name);
        let &(name, kernel) =
            host.ok_or(violation!(NOT_FOUND, "no .cu file in src defines {name}"))?;
        let bounds = entry.lines().find_map(|line| line.strip_prefix(".maxntid"));
        let max_threads = bounds.map_or(MAX_BLOCK[0], |bounds| {
            bounds
                .split(',')
                .filter_map(|size| size.trim().parse::<u32>().ok())
                .product()
        });
        Ok(Self {
            module,
            name,
            kernel,
            max_threads,
        })
    }

    fn check_shape(&self, grid: [u32; 3], block: [u32; 3]) -> Result {
        let within = |sizes: [u32; 3], limits: [u32; 3]| {
            (0..3).all(|axis| (1..=limits[axis]).contains(&sizes[axis]))
        };
        let valid = within(grid, MAX_GRID)
            && within(block, MAX_BLOCK)
            && block.iter().product::<u32>() <= self.max_threads;
        require!(
            valid,
            INVALID_VALUE,
            "{} cannot run as {grid:?} blocks of {block:?}",
            self.name
        );
        Ok(())
    }

    /// `values` must point to a value for each of the kernel's parameters.
    unsafe fn copy_arguments(&self, values: *const *const u8) -> Vec<Argument> {
        let sizes = self
            .kernel
            .argument_sizes
            .iter()
            .take_while(|size| **size > 0);
        let copy = |(index, &size): (usize, &usize)| {
            let mut argument = vec![0; size.div_ceil(size_of::<u128>())];
            // SAFETY: the caller's value has the parameter's size, and `argument` is no smaller.
            unsafe {
                argument
                    .as_mut_ptr()
                    .cast::<u8>()
                    .copy_from(*values.add(index), size)
            };
            argument
        };
        sizes.enumerate().map(copy).collect()
    }

    fn run(
        &self,
        driver: &mut Driver,
        context: Handle,
        shape: [[u32; 3]; 2],
        arguments: &[Argument],
    ) {
        let pointers: Vec<_> = arguments
            .iter()
            .map(|argument| argument.as_ptr().cast())
            .collect();
        // SAFETY: the shape was checked, the arguments have the kernel's sizes, and the driver's lock
        // keeps a second grid from running.
        let fault = unsafe {
            host_run_grid(
                self.kernel,
                &shape[0],
                &shape[1],
                pointers.as_ptr(),
                context,
            )
        };
        if !fault.is_null() {
            // SAFETY: a fault's reason is a string literal.
            let reason = unsafe { CStr::from_ptr(fault) }.to_string_lossy();
            driver.report(format!("{}: {reason}", self.name));
        }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuModuleLoadData(out: Out<Handle>, image: *const c_char) -> Status {
    // SAFETY: PTX is a C string.
    let image = unsafe { CStr::from_ptr(image) };
    call("cuModuleLoadData", |driver| driver.load_module(out, image))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuModuleUnload(module: Handle) -> Status {
    call("cuModuleUnload", |driver| {
        driver.finish_context(driver.module(module)?.context);
        driver.modules.remove(&module);
        driver
            .functions
            .retain(|_, function| function.module != module);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuModuleGetFunction(
    out: Out<Handle>,
    module: Handle,
    name: *const c_char,
) -> Status {
    call("cuModuleGetFunction", |driver| {
        // SAFETY: the name is a C string.
        let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
        let function = Function::find(module, &driver.module(module)?.ptx, &name)?;
        let is_it = |known: &Function| (known.module, known.name) == (module, function.name);
        let known = driver.functions.iter().find(|(_, known)| is_it(known));
        let known = known.map(|(handle, _)| *handle);
        let handle = known.unwrap_or_else(|| driver.new_handle());
        driver.functions.insert(handle, function);
        give(out, handle)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuLaunchKernel(
    function: Handle,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    shared_bytes: u32,
    stream: Handle,
    values: *const *const u8,
    extra: usize,
) -> Status {
    call("cuLaunchKernel", |driver| {
        let function = driver.functions.get(&function).copied();
        let function = function.ok_or(violation!(
            INVALID_HANDLE,
            "the function is unloaded or never existed"
        ))?;
        let context = driver.module(function.module)?.context;
        let shape = [[grid_x, grid_y, grid_z], [block_x, block_y, block_z]];
        function.check_shape(shape[0], shape[1])?;
        require!(
            shared_bytes == 0 && extra == 0,
            NOT_SUPPORTED,
            "the test driver lacks dynamic shared memory and `extra`"
        );
        // SAFETY: the caller passes the kernel's arguments.
        let arguments = unsafe { function.copy_arguments(values) };
        // The arguments have no types here, so any word that lies in known memory counts as a pointer.
        for word in arguments
            .iter()
            .flatten()
            .flat_map(|pair| [*pair as u64, (*pair >> 64) as u64])
        {
            driver
                .region_at(word as usize)
                .map_or(Ok(()), |region| driver.check_reachable(region))?;
        }
        driver.enqueue(driver.stream(stream)?, move |driver| {
            function.run(driver, context, shape, &arguments)
        });
        driver.count(&format!("launches.{}", function.name), 1);
        driver.count_work()
    })
}

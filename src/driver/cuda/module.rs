//! Loading PTX and launching its kernels.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::{CStr, c_void};

use cudarc::driver::sys::{CUfunction, CUmodule};
use parking_lot::Mutex;

use super::api::call;
use super::{Context, Stream};
use crate::error::Result;

/// The PTX of one `.cu` file, made by `ptx!`.
pub struct Ptx {
    pub name: &'static str,
    pub text: &'static str,
}

/// Embeds `ptx/NAME.ptx`: `static STITCH: Ptx = ptx!("stitch");`.
macro_rules! ptx {
    ($name:literal) => {
        $crate::driver::cuda::Ptx {
            name: $name,
            text: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/ptx/", $name, ".ptx")),
        }
    };
}
pub(crate) use ptx;

/// The modules that a context has loaded, by name. They stay until it goes.
#[derive(Default)]
pub(super) struct Modules(Mutex<HashMap<&'static str, CUmodule>>);

impl Modules {
    pub(super) fn unload(&mut self) {
        for (_, module) in self.0.get_mut().drain() {
            // SAFETY: every `Function` holds the context, so none is left.
            let _ = unsafe { call!(cuModuleUnload(module)) };
        }
    }
}

/// A kernel.
#[derive(Clone)]
pub struct Function {
    raw: CUfunction,
    _context: Context,
}

// SAFETY: the handle is immutable and may be launched from any thread.
unsafe impl Send for Function {}
// SAFETY: as above.
unsafe impl Sync for Function {}

impl Context {
    /// The kernel `name` of `ptx`. The first use of a module has the driver compile it, or fetch it from its cache.
    pub fn function(&self, ptx: &Ptx, name: &CStr) -> Result<Function> {
        self.device().check_kernels()?;
        let _current = self.enter()?;
        let module = match self.modules().0.lock().entry(ptx.name) {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(entry) => {
                let text = [ptx.text.as_bytes(), &[0]].concat();
                let mut module = std::ptr::null_mut();
                // SAFETY: the context is current, and the text is terminated.
                unsafe { call!(cuModuleLoadData(&mut module, text.as_ptr().cast())) }.map_err(
                    |error| error.context(format_args!("cannot load the {} kernels", ptx.name)),
                )?;
                *entry.insert(module)
            }
        };
        let mut raw = std::ptr::null_mut();
        // SAFETY: the module is loaded in the current context, and `name` is terminated.
        unsafe { call!(cuModuleGetFunction(&mut raw, module, name.as_ptr())) }?;
        Ok(Function {
            raw,
            _context: self.clone(),
        })
    }
}

/// The shape of a launch.
#[derive(Debug, Clone, Copy)]
pub struct Launch {
    pub grid: [u32; 3],
    pub block: [u32; 3],
}

impl Launch {
    /// A grid of `blocks` across and down, each a row of `threads`.
    pub fn new(blocks: [u32; 2], threads: u32) -> Self {
        Self {
            grid: [blocks[0], blocks[1], 1],
            block: [threads, 1, 1],
        }
    }

    /// Enough blocks of `block` threads for a thread at each point of `threads`.
    pub fn covering(threads: [u32; 2], block: [u32; 2]) -> Self {
        Self {
            grid: [
                threads[0].div_ceil(block[0]),
                threads[1].div_ceil(block[1]),
                1,
            ],
            block: [block[0], block[1], 1],
        }
    }
}

/// A value that a kernel takes as one parameter.
pub trait Argument {
    fn address(&self) -> *mut c_void;
}

impl<T: Copy> Argument for T {
    fn address(&self) -> *mut c_void {
        std::ptr::from_ref(self).cast_mut().cast()
    }
}

impl Stream {
    /// Queues a kernel.
    ///
    /// # Safety
    /// `arguments` must match the kernel's parameters in number and layout, and all that it reaches
    /// through them must stay valid until the stream has passed it.
    pub unsafe fn launch(
        &self,
        function: &Function,
        shape: Launch,
        arguments: &[&dyn Argument],
    ) -> Result<()> {
        let mut pointers: Vec<_> = arguments
            .iter()
            .map(|argument| (**argument).address())
            .collect();
        let ([gx, gy, gz], [bx, by, bz]) = (shape.grid, shape.block);
        let (parameters, extra) = (pointers.as_mut_ptr(), std::ptr::null_mut());
        let _current = self.context().enter()?;
        // SAFETY: the caller's promise; the driver copies the arguments during the call.
        unsafe {
            call!(cuLaunchKernel(
                function.raw,
                gx,
                gy,
                gz,
                bx,
                by,
                bz,
                0,
                self.raw(),
                parameters,
                extra
            ))
        }
    }
}

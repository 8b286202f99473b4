//! Opening a shared library at run time and filling a table of its functions.

use std::path::PathBuf;

use crate::error::{Result, error};

/// A library that is opened at run time, and how the user can get it.
#[derive(Clone, Copy)]
pub struct Needed<'a> {
    pub name: &'a str,
    pub remedy: &'static str,
}

pub const CUDA: Needed = Needed {
    name: "libcuda.so.1",
    remedy: "Install the NVIDIA driver; in a container, pass the GPU in (docker run --gpus all)",
};
pub const NVDEC: Needed = Needed {
    name: "libnvcuvid.so.1",
    remedy: "Install the driver's decode library (libnvcuvid1 on Debian, libnvidia-decode-* on \
             Ubuntu). In a container, set NVIDIA_DRIVER_CAPABILITIES=compute,video,utility",
};
pub const NVENC: Needed = Needed {
    name: "libnvidia-encode.so.1",
    remedy: "Install the driver's encode library (libnvidia-encode1 on Debian, libnvidia-encode-* on \
             Ubuntu). In a container, set NVIDIA_DRIVER_CAPABILITIES=compute,video,utility",
};
pub const GSTCUDA: Needed = Needed {
    name: "libgstcuda-1.0.so.0",
    remedy: "Install GStreamer's \"bad\" libraries, 1.22 or newer (Debian and Ubuntu: libgstreamer-plugins-bad1.0-0)",
};

/// Opens the library for the life of the process.
pub fn open(Needed { name, remedy }: Needed) -> Result<&'static libloading::Library> {
    let file = private_copy(name).unwrap_or_else(|| name.into());
    // SAFETY: the libraries opened here are NVIDIA's and GStreamer's, whose initialisers may run on
    // any thread. They are never closed, so function pointers taken from them stay valid.
    match unsafe { libloading::Library::new(&file) } {
        Ok(library) => Ok(Box::leak(Box::new(library))),
        Err(cause) => {
            let detail = std::error::Error::source(&cause).unwrap_or(&cause);
            Err(error!(
                Unavailable,
                "cannot load {name} ({detail}). {remedy}"
            ))
        }
    }
}

/// The Python wheel has a GStreamer of its own, whose file names have a prefix so that the system's can be in
/// the same process. A further GStreamer library must then come from that set.
fn private_copy(name: &str) -> Option<PathBuf> {
    let core = super::plugin::gstreamer_library()?;
    let (prefix, _) = core.file_name()?.to_str()?.split_once("libgstreamer-")?;
    let is_private = !prefix.is_empty() && name.starts_with("libgst");
    is_private.then(|| core.with_file_name(format!("{prefix}{name}")))
}

/// Declares a struct of C function pointers, named as their symbols, with a `load` that resolves them all.
macro_rules! function_table {
    ($(#[$doc:meta])* $vis:vis struct $table:ident {
        $(fn $name:ident($($argument:ty),* $(,)?) $(-> $result:ty)?;)*
    }) => {
        $(#[$doc])*
        #[allow(non_snake_case)]
        $vis struct $table {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl $table {
            /// Fails with the name of the first symbol that `library` lacks.
            fn load(library: &'static ::libloading::Library) -> ::std::result::Result<Self, &'static str> {
                Ok(Self {$(
                    // SAFETY: the declared type is the symbol's prototype in the library's header.
                    $name: *unsafe { library.get(stringify!($name)) }.map_err(|_| stringify!($name))?,
                )*})
            }
        }
    };
}
pub(crate) use function_table;

//! The calls into other GStreamer plugins and into GObject that registration needs.

use std::ffi::{CStr, CString, OsStr, c_char, c_uint};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use glib::gobject_ffi;
use glib::translate::{FromGlib, IntoGlib};
use gst::prelude::*;

use crate::error::{Result, error};

/// An opened plugin file whose plugin is named `nvcodec`. It is never unloaded.
pub struct NvcodecFile {
    path: PathBuf,
    descriptor: &'static gst::ffi::GstPluginDesc,
}

impl NvcodecFile {
    pub fn open(path: &Path) -> Result<Self> {
        type Describe = unsafe extern "C" fn() -> *const gst::ffi::GstPluginDesc;
        let name = &path.to_string_lossy();
        let library = super::library::open(super::library::Needed { name, remedy: "" })?;
        // SAFETY: GST_PLUGIN_DEFINE gives the symbol this type, and it returns a static descriptor.
        let descriptor = unsafe {
            let describe = library.get::<Describe>("gst_plugin_nvcodec_get_desc");
            describe.ok().and_then(|describe| describe().as_ref())
        };
        descriptor
            .filter(|descriptor| !descriptor.source.is_null())
            .map(|descriptor| Self {
                path: path.to_owned(),
                descriptor,
            })
            .ok_or_else(|| error!(Settings, "{} is not an nvcodec plugin", path.display()))
    }

    /// The name of the project that the file was built from.
    pub fn source(&self) -> &CStr {
        // SAFETY: `open` saw that this static string is not null.
        unsafe { CStr::from_ptr(self.descriptor.source) }
    }

    /// Keeps this file from registering over the factories whose author is `author`. Until the result
    /// is dropped, its calls of `gst_element_register` for those names succeed and do nothing.
    ///
    /// Registering a name again changes the existing factory in place, with no lock and no signal, so
    /// another thread could create the wrong element meanwhile. GStreamer has no way to prevent that,
    /// so the call is redirected in the file's PLT.
    pub fn protect_factories_by(&self, author: &'static str) -> Result<plthook::Replacement> {
        static AUTHOR: OnceLock<&str> = OnceLock::new();
        unsafe extern "C" fn register(
            plugin: *mut gst::ffi::GstPlugin,
            name: *const c_char,
            rank: c_uint,
            class: glib::ffi::GType,
        ) -> glib::ffi::gboolean {
            // SAFETY: the caller passes a string, as it would to the real function.
            let factory =
                gst::ElementFactory::find(&unsafe { CStr::from_ptr(name) }.to_string_lossy());
            if factory.is_some_and(|factory| Some(&factory.author()) == AUTHOR.get()) {
                return glib::ffi::GTRUE;
            }
            // SAFETY: the arguments go on to the function that they were meant for.
            unsafe { gst::ffi::gst_element_register(plugin, name, rank, class) }
        }
        AUTHOR.get_or_init(|| author);
        plthook::ObjectFile::open_file(&self.path)
            // SAFETY: `register` has the prototype of the function that it replaces, and is never unloaded.
            .and_then(|file| unsafe { file.replace("gst_element_register", register as *const _) })
            .map_err(|cause| {
                error!(
                    Device,
                    "cannot redirect gst_element_register in {}: {cause}",
                    self.path.display()
                )
            })
    }

    /// Runs the file's init function, which adds its features to `plugin`.
    pub fn init(&self, plugin: &gst::Plugin) -> bool {
        // SAFETY: this is the call that GStreamer makes when it loads the file itself.
        (self.descriptor.plugin_init).is_some_and(|init| unsafe { init(plugin.as_ptr()) } != 0)
    }
}

/// The folder of the GStreamer library that this process runs on.
pub fn gstreamer_library_folder() -> Option<PathBuf> {
    Some(gstreamer_library()?.parent()?.into())
}

/// The file of that library.
pub(super) fn gstreamer_library() -> Option<PathBuf> {
    let mut info = MaybeUninit::<libc::Dl_info>::zeroed();
    // SAFETY: `info` is a valid place for the result, whose file name lives as long as the library.
    let name = unsafe {
        libc::dladdr(gst::ffi::gst_version as *const _, info.as_mut_ptr());
        CStr::from_ptr(info.assume_init().dli_fname.as_ref()?)
    };
    Some(OsStr::from_bytes(name.to_bytes()).into())
}

/// Registers a subclass that adds nothing but a name.
pub fn empty_subclass(parent: glib::Type, name: &str) -> glib::Type {
    if let Some(known) = glib::Type::from_name(name) {
        return known;
    }
    let name = CString::new(name).expect("type names hold no NUL");
    let mut sizes = MaybeUninit::zeroed();
    // SAFETY: the subclass has its parent's sizes and no init functions, so it is a copy of it.
    unsafe {
        gobject_ffi::g_type_query(parent.into_glib(), sizes.as_mut_ptr());
        let sizes = sizes.assume_init();
        glib::Type::from_glib(gobject_ffi::g_type_register_static_simple(
            parent.into_glib(),
            name.as_ptr(),
            sizes.class_size,
            None,
            sizes.instance_size,
            None,
            0,
        ))
    }
}

/// Marks a class as a GstVideoDirection, which has no Rust binding. It must have a `video-direction` property.
pub fn implement_video_direction(class: glib::Type) {
    let no_methods = gobject_ffi::GInterfaceInfo {
        interface_init: None,
        interface_finalize: None,
        interface_data: std::ptr::null_mut(),
    };
    // SAFETY: the interface has no methods to fill in, and GObject checks the class and copies the description.
    unsafe {
        let interface = gst_video::ffi::gst_video_direction_get_type();
        gobject_ffi::g_type_add_interface_static(class.into_glib(), interface, &no_methods);
    }
}

/// Implements `IsSubclassable` for `$class`, so that types which implement the trait `$subclass` can
/// derive from it. It overrides no virtual method.
macro_rules! derivable {
    ($class:ty, $subclass:path) => {
        #[allow(
            unsafe_code,
            reason = "sound for any class, so the macro is safe to use"
        )]
        // SAFETY: the trait's default methods only chain up, and so write nothing of `$class` itself.
        unsafe impl<T: $subclass> glib::subclass::types::IsSubclassable<T> for $class {}
    };
}
pub(crate) use derivable;

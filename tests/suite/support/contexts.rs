//! CUDA contexts made as an application or upstream's elements make them.

use glib::translate::from_glib_full;
use gst::ffi::{GstContext, GstObject};
use gstnvcodec::testing::driver::{cuda, library};

/// A GPU's primary context. Holding it spares each of a case's pipelines the making of a context,
/// which takes a second on a real GPU.
pub fn primary_context(device: u32) -> cuda::Context {
    cuda::Context::primary(cuda::device(device).unwrap()).unwrap()
}

/// The offer of a new, private `GstCudaContext` on a GPU.
pub fn private_context(device: u32) -> gst::Context {
    type Load = unsafe extern "C" fn() -> glib::ffi::gboolean;
    type New = unsafe extern "C" fn(u32) -> *mut GstObject;
    type Offer = unsafe extern "C" fn(*mut GstObject) -> *mut GstContext;
    let library = library::open(library::GSTCUDA).unwrap();
    // SAFETY: the types are those of libgstcuda's headers, and both constructors pass ownership.
    unsafe {
        assert_ne!(library.get::<Load>("gst_cuda_load_library").unwrap()(), 0);
        let object: gst::Object =
            from_glib_full(library.get::<New>("gst_cuda_context_new").unwrap()(device));
        let offer = library
            .get::<Offer>("gst_context_new_cuda_context")
            .unwrap();
        from_glib_full(offer(glib::object::ObjectType::as_ptr(&object)))
    }
}

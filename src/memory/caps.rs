//! The three kinds of memory, and how caps name them.

use gst_video::VideoFormat::{self, *};
use once_cell::sync::Lazy;

use crate::driver::gstcuda::{self, CudaMemory};

const CUDA_FEATURE: &str = "memory:CUDAMemory";
const GL_FEATURE: &str = "memory:GLMemory";

/// Every format that libgstcuda allocates in some version, in upstream's order.
pub static FORMATS: Lazy<Vec<VideoFormat>> = Lazy::new(|| {
    let known = [
        I420,
        Yv12,
        Nv12,
        Nv21,
        P01010le,
        P012Le,
        P016Le,
        I42010le,
        I42012le,
        Y444,
        Y44410le,
        Y44412le,
        Y44416le,
        Bgra,
        Rgba,
        Rgbx,
        Bgrx,
        Argb,
        Abgr,
        Rgb,
        Bgr,
        Bgr10a2Le,
        Rgb10a2Le,
        Y42b,
        I42210le,
        I42212le,
        Yuy2,
        Uyvy,
        Rgbp,
        Bgrp,
        Gbr,
        Gbra,
        Gbr10le,
        Gbr12le,
        gbr_16le(),
        Vuya,
    ];
    known
        .into_iter()
        .filter(|&format| format != Unknown)
        .collect()
});

/// Added in GStreamer 1.24, and `Unknown` before.
fn gbr_16le() -> VideoFormat {
    VideoFormat::from_string("GBR_16LE")
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MemoryKind {
    System,
    Gl,
    Cuda,
}

impl MemoryKind {
    /// All kinds, best first for work on the GPU.
    pub const ALL: [Self; 3] = [Self::Cuda, Self::Gl, Self::System];

    /// The kinds that caps can name, best first for a backend on the GPU or on the CPU.
    pub fn preferred(on_gpu: bool) -> &'static [Self] {
        match (gstcuda::available().is_ok(), on_gpu) {
            (true, true) => &Self::ALL,
            (true, false) => &[Self::System, Self::Cuda, Self::Gl],
            (false, _) => &[Self::System, Self::Gl, Self::Cuda],
        }
    }

    /// The kind that the first structure of `caps` names.
    pub fn of_caps(caps: &gst::CapsRef) -> Self {
        Self::of_features(caps.features(0))
    }

    /// The kind that buffers under `caps` are made of. Without a GPU, CUDA caps carry system memory,
    /// so that a pipeline that spells them out between our elements still runs.
    pub fn behind(caps: &gst::CapsRef) -> Self {
        match Self::of_caps(caps) {
            Self::Cuda if gstcuda::available().is_err() => Self::System,
            kind => kind,
        }
    }

    /// The structures of `caps` that name this kind.
    pub fn select(self, caps: &gst::CapsRef) -> gst::Caps {
        caps.iter_with_features()
            .filter(|(_, features)| Self::of_features(Some(features)) == self)
            .map(|(structure, features)| (structure.to_owned(), features.to_owned()))
            .collect()
    }

    pub(super) fn of_features(features: Option<&gst::CapsFeaturesRef>) -> Self {
        match features.filter(|features| !features.is_any()) {
            Some(features) if features.contains(CUDA_FEATURE) => Self::Cuda,
            Some(features) if features.contains(GL_FEATURE) => Self::Gl,
            _ => Self::System,
        }
    }

    /// Where a buffer really is. Caps can say system memory and still carry the other kinds.
    pub fn of_buffer(buffer: &gst::BufferRef) -> Self {
        if CudaMemory::of(buffer).is_some() {
            Self::Cuda
        } else if buffer.n_memory() > 0
            && buffer
                .iter_memories()
                .all(|memory| memory.is_memory_type::<gst_gl::GLMemory>())
        {
            Self::Gl
        } else {
            Self::System
        }
    }

    /// The name in `stats` and in traces.
    pub fn name(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::Gl => "gl",
            Self::Cuda => "cuda",
        }
    }

    /// Whether this version of GStreamer can allocate `format` in this kind of memory.
    pub fn holds(self, format: VideoFormat) -> bool {
        let minor = gst::version().1;
        match (self, format) {
            (Self::System, _) => true,
            (Self::Gl, Y42b | I42010le | I42012le | I42210le | I42212le) => false,
            (Self::Gl, Y44410le | Y44412le | Y44416le | Gbr10le | Gbr12le) => false,
            (Self::Gl, format) => format != gbr_16le(),
            (Self::Cuda, P012Le | I42012le | Y44410le | Y44412le | Gbr10le | Gbr12le) => {
                minor >= 24
            }
            (Self::Cuda, Vuya) => minor >= 26,
            (Self::Cuda, _) => true,
        }
    }

    fn features(self, others: &gst::CapsFeaturesRef) -> gst::CapsFeatures {
        let mut features = gst::CapsFeatures::new([match self {
            Self::System => "memory:SystemMemory",
            Self::Gl => GL_FEATURE,
            Self::Cuda => CUDA_FEATURE,
        }]);
        for other in others.iter().filter(|name| !name.starts_with("memory:")) {
            features.add(other);
        }
        features
    }
}

/// Raw video of any size in each of `kinds`, with those of `formats` that the kind holds.
pub fn template_caps(kinds: &[MemoryKind], formats: &[VideoFormat]) -> gst::Caps {
    let caps_of = |&kind: &MemoryKind| {
        let held = formats.iter().copied().filter(|&format| kind.holds(format));
        with_kinds(
            &gst_video::VideoCapsBuilder::new().format_list(held).build(),
            &[kind],
        )
    };
    kinds.iter().map(caps_of).collect()
}

/// All of `caps` in each of `kinds`, in that order.
pub fn with_kinds(caps: &gst::CapsRef, kinds: &[MemoryKind]) -> gst::Caps {
    if caps.is_any() {
        return with_kinds(&gst::Caps::new_empty_simple("video/x-raw"), kinds);
    }
    let mut result = gst::Caps::new_empty();
    for &kind in kinds {
        for (structure, features) in caps.iter_with_features() {
            let mut structure = structure.to_owned();
            match kind {
                MemoryKind::Gl => structure.set("texture-target", "2D"),
                _ => structure.remove_field("texture-target"),
            }
            result.merge_structure_full(structure, Some(kind.features(features)));
        }
    }
    result
}

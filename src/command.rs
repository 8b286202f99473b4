//! The items that the `gst-nvcodec` command imports. They are listed one by one, so that the compiler can
//! still tell which of the others are unused.

pub mod driver {
    pub mod cuda {
        pub use crate::driver::cuda::{
            Context, Device, DeviceBuffer, PinnedBuffer, Stream, devices, driver_version,
        };
    }
    pub mod library {
        pub use crate::driver::library::{CUDA, GSTCUDA, NVDEC, NVENC, Needed, open};
    }
    pub mod nvdec {
        pub use crate::driver::nvdec::{ChromaFormat, CodecType, Limits, Profile, limits};
    }
    pub mod nvenc {
        pub use crate::driver::nvenc::{Limits, Session};
    }
}

pub mod error {
    pub use crate::error::{Error, Kind, Result};
}

pub mod hosted {
    pub use crate::codec::hosted::{Candidate, Hosted, HostedOutput};
}

pub mod output_file {
    pub use crate::output_file::{Draft, OutputFile, is_same_file, start_of};
}

pub mod stitch {
    pub mod calibration {
        pub use crate::stitch::calibration::{Calibration, Fault, map};
    }
    pub mod plan {
        pub use crate::stitch::plan::Depth;
    }
    pub mod rig {
        pub use crate::stitch::rig::{
            Camera, Coverage, MAX_CAMERAS, MAX_SIDE, Projection, Rig, View, centre_of, rotation,
        };
    }
    pub mod solver {
        pub use crate::stitch::solver::{
            Crop, Hints, Input, LensKind, MOMENTS, Picture, Projection, Solution, calibrate,
            picture_size,
        };
    }
    pub mod virtual_camera {
        pub use crate::stitch::virtual_camera::Keyframes;
    }
}

pub mod trace {
    pub use crate::trace::{CopyRoute, Counter, Stage, format, trace_file};
}

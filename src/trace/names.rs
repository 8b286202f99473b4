//! What can be timed and counted, and the names that `stats`, NVTX and trace files give it.

macro_rules! named_enum {
    ($(#[$doc:meta])* $type:ident { $($(#[$variant_doc:meta])* $variant:ident = $name:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $type {
            $($(#[$variant_doc])* $variant,)+
        }

        impl $type {
            pub const ALL: &[Self] = &[$(Self::$variant,)+];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }
        }
    };
}

named_enum! {
    /// A step in an element's work on a frame.
    Stage {
        Parse = "parse",
        Decode = "decode",
        /// Mapping a decoded surface, which waits for the decoding engine.
        SurfaceMap = "surface-map",
        Upload = "upload",
        /// A CPU copy between pageable and pinned memory.
        Staging = "staging",
        /// Making memory known to CUDA or NVENC.
        Registration = "registration",
        Download = "download",
        DeviceCopy = "device-copy",
        /// A call into the GL thread, including the wait for that thread.
        GlDispatch = "gl-hop",
        /// Mapping GL textures for CUDA.
        GlMap = "gl-map",
        Convert = "convert",
        Stitch = "stitch",
        EncodeSubmit = "encode-submit",
        EncodeWait = "encode-wait",
        /// Copying the encoded bitstream to the host.
        Readback = "readback",
        /// Sleeping until the GPU has finished earlier work.
        Wait = "wait",
        /// From a frame's submission to its completion.
        /// [`Metrics::latency_span`](super::Metrics::latency_span) times it.
        Latency = "flight",
    }
}

named_enum! {
    /// The route of a copy. A staged copy goes through a CPU copy to or from pinned memory.
    CopyRoute {
        HostToDevicePinned = "host-to-device-pinned-bytes",
        HostToDeviceStaged = "host-to-device-staged-bytes",
        DeviceToHostPinned = "device-to-host-pinned-bytes",
        DeviceToHostStaged = "device-to-host-staged-bytes",
        DeviceToDevice = "device-to-device-bytes",
    }
}

named_enum! {
    /// What became of a frame.
    Counter {
        Frames = "frames",
        Dropped = "dropped",
        Corrupt = "corrupt",
        Lost = "lost",
    }
}

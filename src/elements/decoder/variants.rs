//! What each codec adds to the element: a type, and caps.

use gst::prelude::*;
use gst::subclass::prelude::*;

use super::hardware;
use super::imp::NvDecoder;
use crate::codec::syntax::Codec;
use crate::fallback;

pub trait Variant: Default + Send + Sync + 'static {
    const CODEC: Codec;
    /// The `stream-format`s in which each NAL unit follows its length.
    const SAMPLE_FORMATS: [&str; 2];

    /// Profile and size are open where software may take what NVDEC does not.
    fn sink_caps() -> gst::Caps {
        let [first, second] = Self::SAMPLE_FORMATS;
        let structure = || gst::Structure::builder(Self::CODEC.media_type());
        let formats = gst::List::new([first, second, "byte-stream"]);
        // Parsers go by the first structure, and so give whole access units.
        let open = gst::Caps::builder_full()
            .structure(
                structure()
                    .field("stream-format", formats)
                    .field("alignment", "au")
                    .build(),
            )
            .structure(structure().field("stream-format", "byte-stream").build())
            .build();
        match fallback::cpu_allowed() {
            true => open,
            false => hardware::limited(Self::CODEC, open),
        }
    }
}

macro_rules! variant {
    ($codec:ident, $element:ident, $imp:ident, $type_name:literal, $sample_formats:expr) => {
        #[derive(Default)]
        pub struct $codec;

        impl Variant for $codec {
            const CODEC: Codec = Codec::$codec;
            const SAMPLE_FORMATS: [&str; 2] = $sample_formats;
        }

        glib::wrapper! {
            pub struct $element(ObjectSubclass<NvDecoder<$codec>>)
                @extends gst_video::VideoDecoder, gst::Element, gst::Object;
        }

        type $imp = NvDecoder<$codec>;

        #[glib::object_subclass]
        impl ObjectSubclass for $imp {
            const NAME: &'static str = $type_name;
            type Type = $element;
            type ParentType = gst_video::VideoDecoder;
        }
    };
}

variant!(
    H264,
    H264Decoder,
    H264Imp,
    "GstRsNvH264Dec",
    ["avc", "avc3"]
);
variant!(
    H265,
    H265Decoder,
    H265Imp,
    "GstRsNvH265Dec",
    ["hev1", "hvc1"]
);

/// The start of each codec's element names, the codec, and its type.
pub fn all() -> [(&'static str, Codec, glib::Type); 2] {
    [
        ("nvh264", Codec::H264, H264Decoder::static_type()),
        ("nvh265", Codec::H265, H265Decoder::static_type()),
    ]
}

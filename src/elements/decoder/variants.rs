//! What each codec adds to the element: a type, and caps.

use gst::prelude::*;
use gst::subclass::prelude::*;

use super::hardware;
use super::imp::NvDecoder;
use crate::codec::syntax::Codec;
use crate::fallback;

pub trait Variant: Default + Send + Sync + 'static {
    const CODEC: Codec;

    /// Profile and size are open where software may take what NVDEC does not.
    fn sink_caps() -> gst::Caps {
        let open = match Self::CODEC {
            Codec::H264 => nal_caps(Codec::H264, ["avc", "avc3"]),
            Codec::H265 => nal_caps(Codec::H265, ["hev1", "hvc1"]),
            // Superframes may be whole or split.
            Codec::Vp9 => gst::Caps::new_empty_simple(Codec::Vp9.media_type()),
        };
        match fallback::cpu_allowed() {
            true => open,
            false => hardware::limited(Self::CODEC, open),
        }
    }
}

/// The two formats are the `stream-format`s in which each NAL unit follows its length.
fn nal_caps(codec: Codec, [first, second]: [&str; 2]) -> gst::Caps {
    let structure = || gst::Structure::builder(codec.media_type());
    let formats = gst::List::new([first, second, "byte-stream"]);
    // Parsers go by the first structure, and so give whole access units.
    gst::Caps::builder_full()
        .structure(
            structure()
                .field("stream-format", formats)
                .field("alignment", "au")
                .build(),
        )
        .structure(structure().field("stream-format", "byte-stream").build())
        .build()
}

macro_rules! variant {
    ($codec:ident, $element:ident, $imp:ident, $type_name:literal) => {
        #[derive(Default)]
        pub struct $codec;

        impl Variant for $codec {
            const CODEC: Codec = Codec::$codec;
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

variant!(H264, H264Decoder, H264Imp, "GstRsNvH264Dec");
variant!(H265, H265Decoder, H265Imp, "GstRsNvH265Dec");
variant!(Vp9, Vp9Decoder, Vp9Imp, "GstRsNvVp9Dec");

/// The start of each codec's element names, the codec, and its type.
pub fn all() -> [(&'static str, Codec, glib::Type); 3] {
    [
        ("nvh264", Codec::H264, H264Decoder::static_type()),
        ("nvh265", Codec::H265, H265Decoder::static_type()),
        ("nvvp9", Codec::Vp9, Vp9Decoder::static_type()),
    ]
}

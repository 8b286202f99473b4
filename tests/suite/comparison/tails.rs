//! What follows the decoder.

use crate::support::{Level, level, scratch};

/// Elements in gst-launch's syntax. Frames are recorded at the sink pad of the one named `out`.
pub struct Tail {
    pub name: &'static str,
    description: &'static str,
    exact: bool,
    /// A property of the element named `it` that an application changes while playing, and the value.
    pub change: Option<(&'static str, &'static str)>,
}

const fn close(name: &'static str, description: &'static str) -> Tail {
    Tail {
        name,
        description,
        exact: false,
        change: None,
    }
}

const fn exact(name: &'static str, description: &'static str) -> Tail {
    Tail {
        exact: true,
        ..close(name, description)
    }
}

/// An encoder of the plugin's, or what a user without the plugin has in its place.
pub const ENCODER: &str = "nvh264enc";

/// The replacement for each element that is missing without the plugin. Neither encoder makes a key
/// frame unless asked.
const SUBSTITUTES: [(&str, &str); 6] = [
    (
        ENCODER,
        "capsfilter caps=\"video/x-raw,format={I420,NV12}\" \
         ! x264enc tune=zerolatency speed-preset=veryfast threads=1 option-string=scenecut=0",
    ),
    ("cudaupload", "identity"),
    ("cudadownload", "identity"),
    ("cudaconvertscale", "videoconvertscale"),
    ("cudascale", "videoscale"),
    ("cudadeinterlace", "deinterlace"),
];

/// `description` with the elements that this process has.
pub fn installed(description: &str) -> String {
    let is_missing = |name| gst::ElementFactory::find(name).is_none();
    let mut description = description.to_owned();
    if is_missing("cudaupload") || (description.contains(ENCODER) && is_missing(ENCODER)) {
        description = description.replace("(memory:CUDAMemory)", "(ANY)");
    }
    if level() == Level::NoGpu && !is_missing(ENCODER) {
        // It drives x264 here, which otherwise holds frames back where the substitute holds none.
        description = description.replace(ENCODER, "nvh264enc zerolatency=true");
    }
    for (name, substitute) in SUBSTITUTES {
        if is_missing(name) {
            description = description.replace(name, substitute);
        }
    }
    description
}

impl Tail {
    const fn changing(self, property: &'static str, value: &'static str) -> Self {
        Self {
            change: Some((property, value)),
            ..self
        }
    }

    pub fn description(&self) -> String {
        let file = scratch(&format!("output-{}", std::process::id()));
        installed(self.description).replace("FILE", file.to_str().unwrap())
    }

    fn has(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.description.contains(word))
    }

    /// Whether `it` is an H.264 encoder that makes key frames only on request.
    pub fn is_h264(&self) -> bool {
        self.has(&["nvh264enc name=it"])
    }

    /// Whether `out` takes a buffer's bytes as they are.
    pub fn ignores_video_meta(&self) -> bool {
        self.has(&["fakesink name=out", "filesink name=out", "appsink name=out"])
    }

    /// Whether it has the plugin's encoder, which takes only 8 bits.
    pub fn has_encoder(&self) -> bool {
        self.has(&[ENCODER])
    }

    pub fn takes_whole_clip(&self) -> bool {
        !self.has(&["imagefreeze"])
    }

    /// Whether both sides only move samples about, and so must agree in every one. Upstream's converter
    /// resamples what it crops.
    pub fn is_exact(&self) -> bool {
        self.exact && !(level() == Level::Gpu && self.has(&["cudaconvertscale"]))
    }

    pub fn has_mixer(&self) -> bool {
        self.has(&["compositor", "mixer"])
    }

    pub fn can_seek(&self) -> bool {
        !self.has(&["mux", "videotestsrc", "imagefreeze"])
    }

    pub fn can_reverse(&self) -> bool {
        self.can_seek() && !self.has_mixer() && !self.has(&["enc", "pay"])
    }
}

#[rustfmt::skip]
pub const TAILS: &[Tail] = &[
    // Sinks.
    exact("fakesink", "fakesink name=out"),
    exact("filesink", "filesink name=out location=FILE"),
    exact("fakevideosink", "fakevideosink name=out"),
    exact("appsink", "appsink name=out"),
    exact("appsink-raw", "appsink name=out caps=video/x-raw"),
    exact("appsink-planar", "appsink name=out caps=\"video/x-raw,format={I420,I420_10LE}\""),
    close("appsink-bgr", "videoconvert ! appsink name=out caps=video/x-raw,format=BGR"),
    exact("plumbing", "valve ! input-selector ! funnel ! multiqueue ! identity ! fakesink name=out"),
    // Filters in system memory.
    exact("videoconvert", "videoconvert ! fakesink name=out"),
    close("videoscale", "videoscale ! capsfilter name=it caps=video/x-raw,width=192,height=144 ! fakesink name=out")
        .changing("caps", "video/x-raw,width=144,height=108"),
    exact("videorate", "videorate ! video/x-raw,framerate=10/1 ! fakesink name=out"),
    exact("videocrop", "videocrop name=it left=16 top=8 ! fakesink name=out").changing("right", "32"),
    exact("aspectratiocrop", "aspectratiocrop aspect-ratio=1/1 ! fakesink name=out"),
    close("videobox", "videobox left=-8 top=8 ! fakesink name=out"),
    exact("videoflip", "videoflip name=it method=clockwise ! fakesink name=out").changing("method", "none"),
    exact("videobalance", "videobalance name=it ! fakesink name=out").changing("brightness", "0.2"),
    exact("gamma", "gamma name=it gamma=1.5 ! fakesink name=out").changing("gamma", "1"),
    exact("deinterlace", "deinterlace ! fakesink name=out"),
    exact("timecodestamper", "timecodestamper ! fakesink name=out"),
    close("textoverlay", "textoverlay name=it text=Hello ! fakesink name=out").changing("text", "Bye"),
    exact("imagefreeze", "imagefreeze num-buffers=5 ! fakesink name=out"),
    close("compositor", "identity ! compositor ! video/x-raw,format=I420,colorimetry=bt709 ! fakesink name=out"),
    close("picture-in-picture", "identity ! compositor name=mix sink_1::xpos=20 ! video/x-raw,format=I420,colorimetry=bt709 ! fakesink name=out \
        videotestsrc num-buffers=20 ! video/x-raw,format=I420,width=64,height=48,framerate=25/1 ! mix.sink_1"),
    // Stock encoders, payloaders and muxers.
    close("jpegenc", "videoconvert ! jpegenc ! jpegdec ! fakesink name=out"),
    close("jpegenc-direct", "jpegenc ! fakesink name=out"),
    close("pngenc", "videoconvert ! pngenc ! fakesink name=out"),
    close("x264-mp4", "x264enc speed-preset=ultrafast tune=zerolatency ! h264parse name=out ! mp4mux ! filesink location=FILE"),
    close("openh264", "openh264enc ! fakesink name=out"),
    close("vp8-webm", "vp8enc deadline=1 ! identity name=out ! webmmux ! filesink location=FILE"),
    exact("raw-matroska", "capsfilter caps=video/x-raw ! identity name=out ! matroskamux ! filesink location=FILE"),
    exact("raw-rtp", "rtpvrawpay ! rtpvrawdepay ! fakesink name=out"),
    close("y4m", "y4menc ! fakesink name=out"),
    // GL memory.
    exact("glupload", "glupload ! gldownload ! video/x-raw ! fakesink name=out"),
    close("glcolorconvert", "glupload ! glcolorconvert ! gldownload ! video/x-raw,format=RGBA ! fakesink name=out"),
    close("glvideoflip", "glupload ! glcolorconvert ! glvideoflip method=rotate-180 ! gldownload ! video/x-raw,format=RGBA ! fakesink name=out"),
    close("glcolorbalance", "glupload ! glcolorconvert ! glcolorbalance name=it ! gldownload ! video/x-raw,format=RGBA ! fakesink name=out")
        .changing("contrast", "0.5"),
    close("glvideomixer", "identity ! glvideomixer ! gldownload ! video/x-raw,format=RGBA ! fakesink name=out"),
    exact("glimagesink", "glimagesink name=out"),
    exact("videocrop-gl", "videocrop left=16 top=8 ! glupload ! gldownload ! video/x-raw ! fakesink name=out"),
    exact("videobalance-gl", "videobalance name=it ! glupload ! gldownload ! video/x-raw ! fakesink name=out")
        .changing("brightness", "0.2"),
    // The plugin's own elements, between stock ones.
    exact("transfers", "cudaupload ! video/x-raw(memory:CUDAMemory) ! cudadownload ! video/x-raw ! fakesink name=out"),
    exact("download-planar", "cudadownload ! video/x-raw,format={I420,I420_10LE} ! fakesink name=out"),
    close("cudascale", "cudaupload ! cudascale ! cudadownload ! capsfilter name=it caps=video/x-raw,width=192,height=144 ! fakesink name=out")
        .changing("caps", "video/x-raw,width=144,height=108"),
    close("cudaconvert", "cudaupload ! cudaconvertscale ! cudadownload ! video/x-raw,format=BGRx ! fakesink name=out"),
    exact("videocrop-convert", "videocrop name=it left=16 top=8 ! cudaconvertscale ! cudadownload ! video/x-raw ! fakesink name=out")
        .changing("right", "32"),
    exact("cudadeinterlace", "cudadeinterlace ! fakesink name=out"),
    exact("videocrop-download", "videocrop left=16 top=8 ! cudadownload ! video/x-raw ! fakesink name=out"),
    close("encode", "nvh264enc name=it ! fakesink name=out").changing("bitrate", "1000"),
    close("encode-mp4", "videoconvert ! nvh264enc name=it ! h264parse name=out ! mp4mux ! filesink location=FILE")
        .changing("bitrate", "4000"),
    close("encode-matroska", "cudaupload ! video/x-raw(memory:CUDAMemory) ! nvh264enc name=it ! h264parse name=out ! matroskamux ! filesink location=FILE")
        .changing("bitrate", "4000"),
    close("encode-ts", "videorate drop-only=true ! nvh264enc name=it ! h264parse name=out ! mpegtsmux ! filesink location=FILE"),
    close("encode-rtp", "nvh264enc name=it ! rtph264pay ! rtph264depay ! video/x-h264,alignment=au ! fakesink name=out"),
    close("videocrop-encode", "videocrop left=16 top=8 ! nvh264enc bitrate=2000 ! video/x-h264,profile=constrained-baseline ! openh264dec ! fakesink name=out"),
    close("videobalance-encode", "videobalance name=it ! nvh264enc ! fakesink name=out").changing("brightness", "0.2"),
    close("videoflip-encode", "videoflip name=it ! nvh264enc ! fakesink name=out").changing("method", "clockwise"),
    close("deinterlace-encode", "deinterlace ! videoscale ! nvh264enc bitrate=2000 ! video/x-h264,profile=constrained-baseline ! openh264dec ! fakesink name=out"),
    close("textoverlay-encode", "textoverlay text=Hello font-desc=\"Sans 90\" ! nvh264enc bitrate=2000 ! video/x-h264,profile=constrained-baseline ! openh264dec ! fakesink name=out"),
    close("compositor-encode", "identity ! compositor ! nvh264enc name=it ! fakesink name=out"),
    close("gl-encode", "glupload ! glcolorconvert ! gldownload ! nvh264enc name=it ! fakesink name=out"),
];

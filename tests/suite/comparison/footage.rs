//! The clips, in each container.

use std::path::PathBuf;

use super::scenario::{Clip, Source};
use crate::support::{Level, launch, level, nvdec, run, run_pipeline, scratch};

pub const FRAMES: usize = 30;
/// Neither is a multiple of 8, so every picture is cropped and its rows are padded somewhere.
const SIZE: (usize, usize) = (212, 156);

impl Clip {
    /// As it appears in the names of elements.
    pub fn codec(self) -> &'static str {
        match self {
            Self::H264 | Self::H264High10 => "h264",
            Self::H265 | Self::H265Main10 => "h265",
        }
    }

    /// Closed GOPs of ten, with B-frames that are not references, as the test driver needs.
    fn encoded(self) -> String {
        let format = match self {
            Self::H264 | Self::H265 => "I420",
            Self::H264High10 | Self::H265Main10 => "I420_10LE",
        };
        let encoder = match self.codec() {
            "h264" => {
                "x264enc bframes=2 b-adapt=false threads=1 option-string=scenecut=0:b-pyramid=none"
            }
            _ => "x265enc option-string=scenecut=0:open-gop=0:log-level=error",
        };
        format!(
            "videotestsrc num-buffers={FRAMES} horizontal-speed=7 \
             ! video/x-raw,format={format},width={},height={},framerate=25/1,colorimetry=bt709 \
             ! {encoder} speed-preset=veryfast key-int-max=10 bitrate=500 ! {}parse",
            SIZE.0,
            SIZE.1,
            self.codec()
        )
    }

    /// Sources that are no files are fed from the MP4 file.
    pub fn path(self, source: Source) -> PathBuf {
        let extension = match source {
            Source::Mp4 | Source::Rtp | Source::Appsrc => "mp4",
            Source::Matroska => "mkv",
            Source::TransportStream => "ts",
            Source::ByteStream => self.codec(),
        };
        scratch(&format!("{self:?}.{extension}"))
    }

    fn parsed(self) -> String {
        let file = self.path(Source::Mp4);
        let codec = self.codec();
        format!(
            "filesrc location={} ! qtdemux ! {codec}parse config-interval=-1",
            file.display()
        )
    }

    fn byte_stream(self) -> String {
        let (parsed, codec) = (self.parsed(), self.codec());
        format!("{parsed} ! video/x-{codec},stream-format=byte-stream,alignment=au")
    }

    /// What an `appsrc` pushes for this source.
    pub fn samples(self, source: Source) -> Vec<gst::Sample> {
        let feed = match source {
            Source::Rtp => format!("{} ! rtp{}pay", self.byte_stream(), self.codec()),
            _ => self.byte_stream(),
        };
        std::mem::take(&mut run(&format!("{feed} ! appsink name=sink")).samples)
    }

    fn write(self) {
        let to = |source| format!("filesink location={}", self.path(source).display());
        let encoding = format!("{} ! mp4mux ! {}", self.encoded(), to(Source::Mp4));
        // An encoder may be missing, or built for one depth.
        let elements = gst::parse::launch_full(&encoding, None, gst::ParseFlags::FATAL_ERRORS);
        if elements.is_err() || run_pipeline(&launch(&encoding)).error().is_some() {
            return println!("cannot make the clip {self:?}");
        }
        let (parsed, byte_stream) = (self.parsed(), self.byte_stream());
        run(&format!(
            "{parsed} ! matroskamux name=mux ! {} audiotestsrc num-buffers=12 samplesperbuffer=800 \
             ! audio/x-raw,format=S16LE,rate=8000,channels=1 ! mux.",
            to(Source::Matroska)
        ));
        run(&format!(
            "{byte_stream} ! mpegtsmux ! {}",
            to(Source::TransportStream)
        ));
        run(&format!("{byte_stream} ! {}", to(Source::ByteStream)));
    }
}

pub fn make() {
    Clip::ALL.iter().for_each(|clip| clip.write());
    if level() == Level::TestDriver {
        nvdec::store_pictures(&Clip::H264.path(Source::Mp4));
    }
}

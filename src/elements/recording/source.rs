//! `recordingsrc`: reads a file so that its demuxer does not get the times wrong.
//!
//! ```text
//! gst-launch-1.0 uridecodebin uri=recording:///videos/part2.mp4 ! autovideosink
//! ```

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::LazyLock;

use gst::ClockTime;
use gst_base::prelude::*;
use gst_base::subclass::base_src::CreateSuccess;
use gst_base::subclass::prelude::*;
use parking_lot::{Mutex, MutexGuard};

use super::clock::{Clock, LOOKAHEAD};
use crate::elements::base;
use crate::elements::base::properties::{
    HasProperties, Property, enumeration, object_properties, setting,
};
use crate::error::{Error, error};
use crate::property_enum::property_enum;

const PROTOCOL: &str = "recording";
/// The time that `tsdemux` gives the first frame it finds. It gives none to sound that would lie before 0.
const FIRST_TIME: ClockTime = ClockTime::from_seconds(5);

property_enum! {
    enum Workaround = "GstRsRecordingSrcWorkaround" {
        HideDuration("hide-duration", "For MP4: qtdemux then skips and shortens no track by the movie's duration"),
        Broadcast("broadcast", "For MPEG-TS with no program clock: tsdemux then goes by the frames' timestamps"),
        KeepGaps("keep-gaps", "For MPEG-TS and MPEG-PS: the frames after lost data then keep their times, for gaps of up to ten minutes"),
    }
}

#[derive(Default)]
struct Settings {
    location: Option<PathBuf>,
    workaround: Workaround,
}

glib::wrapper! {
    pub struct RecordingSrc(ObjectSubclass<Imp>)
        @extends gst_base::BaseSrc, gst::Element, gst::Object, @implements gst::URIHandler;
}

#[derive(Default)]
pub struct Imp {
    settings: Mutex<Settings>,
    file: Mutex<Option<File>>,
    clock: Mutex<Clock>,
}

impl Imp {
    fn settings(&self) -> MutexGuard<'_, Settings> {
        self.settings.lock()
    }

    /// A broadcast is pushed in a segment of time, with no seeking, as by a network source.
    fn is_broadcast(&self) -> bool {
        self.settings().workaround == Workaround::Broadcast
    }

    fn unreadable(&self, cause: std::io::Error) -> Error {
        let path = self.settings().location.clone().unwrap_or_default();
        error!(NotFound, "cannot read {path:?}: {cause}; check `location`")
    }

    /// Up to `length` bytes, and where in the file they begin. A broadcast goes on from its last read.
    fn read(&self, file: &mut File, offset: u64, length: u32) -> std::io::Result<(u64, Vec<u8>)> {
        let offset = file.seek(match self.is_broadcast() {
            true => SeekFrom::Current(0),
            false => SeekFrom::Start(offset),
        })?;
        let mut bytes = read_up_to(file, length as usize)?;
        let workaround = self.settings().workaround;
        match workaround {
            Workaround::HideDuration => hide_duration(&mut bytes),
            Workaround::KeepGaps => self.keep_gaps(file, offset, &mut bytes)?,
            Workaround::Broadcast => {}
        }
        Ok((offset, bytes))
    }

    /// The clock is followed from the file's start, as far as the demuxer has read without skipping. Where that
    /// seeks to, it finds the times by itself.
    fn keep_gaps(&self, file: &mut File, offset: u64, bytes: &mut [u8]) -> std::io::Result<()> {
        let mut clock = self.clock.lock();
        let (start, end) = (clock.position(), offset + bytes.len() as u64);
        if (offset..end).contains(&start) {
            let (length, had_restarted) = ((end - start) as usize, clock.has_restarted());
            file.seek(SeekFrom::Start(start))?;
            clock.scan(&read_up_to(file, length + LOOKAHEAD)?, length);
            if clock.has_restarted() && !had_restarted {
                gst::element_imp_warning!(
                    self,
                    gst::StreamError::Demux,
                    ("its clock starts anew, as where two recordings are joined, and any pause between them is \
                         left out. If there was one, give the recordings one at a time")
                );
            }
        }
        clock.rewrite(offset, bytes);
        Ok(())
    }
}

fn read_up_to(file: &mut File, length: usize) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length);
    file.take(length as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The demuxer pulls the `moov` box by itself. A duration of 0 is unknown.
fn hide_duration(bytes: &mut [u8]) {
    duration_field(bytes).inspect(|field| bytes[field.clone()].fill(0));
}

/// Where the duration is, if `bytes` are a `moov` box that begins with its `mvhd` (ISO/IEC 14496-12, 8.2.2).
fn duration_field(bytes: &[u8]) -> Option<Range<usize>> {
    let start = bytes.get(..48)?;
    let field = if start[16] == 1 { 40..48 } else { 32..36 };
    (&start[4..8] == b"moov" && &start[12..16] == b"mvhd").then_some(field)
}

#[glib::object_subclass]
impl ObjectSubclass for Imp {
    const NAME: &'static str = "GstRsRecordingSrc";
    type Type = RecordingSrc;
    type ParentType = gst_base::BaseSrc;
    type Interfaces = (gst::URIHandler,);
}

impl HasProperties for Imp {
    #[rustfmt::skip]
    fn declare() -> Vec<Property<Self>> {
        let location = glib::ParamSpecString::builder("location").nick("File location").blurb("The file to read");
        let set_format = |it: &Self| it.obj().set_format(if it.is_broadcast() { gst::Format::Time } else { gst::Format::Bytes });
        vec![
            Property::<Self>::new(
                location.mutable_ready().build(),
                |it| Some(it.settings().location.as_ref()?.to_str()?.to_owned()),
                |it, path| it.settings().location = path.map(PathBuf::from),
            ),
            setting!(enumeration("workaround").mutable_ready(), workaround, "Workaround",
                "How the file is presented to its demuxer").on_change(set_format),
        ]
    }
}

impl ObjectImpl for Imp {
    fn constructed(&self) {
        self.parent_constructed();
        base::name_after_factory(&*self.obj());
    }

    object_properties!();
}

impl GstObjectImpl for Imp {}

impl ElementImpl for Imp {
    base::element_metadata!(
        "Recording source",
        "Source/File",
        "Reads an MP4 or MPEG file whose times its demuxer would get wrong"
    );

    fn pad_templates() -> &'static [gst::PadTemplate] {
        static TEMPLATES: LazyLock<[gst::PadTemplate; 1]> = LazyLock::new(|| {
            let [_, source] = base::always_pads(&gst::Caps::new_any(), &gst::Caps::new_any());
            [source]
        });
        &*TEMPLATES
    }
}

impl BaseSrcImpl for Imp {
    fn start(&self) -> Result<(), gst::ErrorMessage> {
        let path = self.settings().location.clone().unwrap_or_default();
        let file = match path.is_dir() {
            true => Err(std::io::ErrorKind::IsADirectory.into()),
            false => File::open(path),
        };
        *self.file.lock() = Some(file.map_err(|cause| self.unreadable(cause))?);
        *self.clock.lock() = Clock::default();
        Ok(())
    }

    fn stop(&self) -> Result<(), gst::ErrorMessage> {
        *self.file.lock() = None;
        Ok(())
    }

    fn is_seekable(&self) -> bool {
        !self.is_broadcast()
    }

    fn size(&self) -> Option<u64> {
        Some(self.file.lock().as_ref()?.metadata().ok()?.len())
    }

    fn create(
        &self,
        offset: u64,
        _given: Option<&mut gst::BufferRef>,
        length: u32,
    ) -> Result<CreateSuccess, gst::FlowError> {
        let read = (self.file.lock().as_mut()).map(|file| self.read(file, offset, length));
        let (offset, bytes) = (read.ok_or(gst::FlowError::Flushing)?)
            .map_err(|cause| self.unreadable(cause).post(&*self.obj()))?;
        if bytes.is_empty() && length > 0 {
            return Err(gst::FlowError::Eos);
        }
        let mut buffer = gst::Buffer::from_mut_slice(bytes);
        buffer.make_mut().set_offset(offset);
        if offset == 0 && self.is_broadcast() {
            buffer.make_mut().set_dts(FIRST_TIME);
        }
        Ok(CreateSuccess::NewBuffer(buffer))
    }
}

impl URIHandlerImpl for Imp {
    const URI_TYPE: gst::URIType = gst::URIType::Src;

    fn protocols() -> &'static [&'static str] {
        &[PROTOCOL]
    }

    fn uri(&self) -> Option<String> {
        let path = std::path::absolute(self.settings().location.as_ref()?).ok()?;
        Some((glib::filename_to_uri(path, None).ok()?).replacen("file", PROTOCOL, 1))
    }

    fn set_uri(&self, uri: &str) -> Result<(), glib::Error> {
        let (_, rest) = uri.split_once(':').unwrap_or_default();
        let (path, _) = glib::filename_from_uri(&format!("file:{rest}")).map_err(|_| {
            let text =
                format!("{uri} names no file; write {PROTOCOL}:///, and then its whole path");
            glib::Error::new(gst::URIError::BadUri, &text)
        })?;
        self.settings().location = Some(path);
        Ok(())
    }
}

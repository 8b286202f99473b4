//! The demo's files. A user's folder may hold a `rig.pto` or a `camera0.mp4` of their own, so the
//! demo lists the checksums of what it wrote, and replaces nothing else.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use gstnvcodec::testing::output_file::{Draft, OutputFile, start_of};

use crate::Outcome;
use crate::footage::CAMERAS;

pub const VIDEO: &str = "stitched.mp4";
pub const PICTURE: &str = "stitched.png";
const PROJECT: &str = "rig.pto";
const LIST: &str = "demo-files.txt";
const HEADING: &str = "# The SHA-256 of each file that scripts/demo may replace\n";
const KIND: &str = "a file of the demo";

pub struct Outputs {
    list: OutputFile,
    project: OutputFile,
    cameras: Vec<OutputFile>,
    video: OutputFile,
    picture: OutputFile,
}

pub struct Drafts<'a> {
    pub project: Draft<'a>,
    pub cameras: Vec<Draft<'a>>,
    pub video: Draft<'a>,
    pub picture: Draft<'a>,
}

impl Outputs {
    /// `project` is the text of the demo's rig.
    pub fn new(folder: &Path, project: &str) -> Outcome<Self> {
        let is_list = |file: &File| start_of(file).starts_with(HEADING.as_bytes());
        let list = OutputFile::new(&folder.join(LIST), KIND, is_list)?;
        let text_of = |name| {
            let path = folder.join(name);
            path.is_file().then(|| fs::read_to_string(path).ok())?
        };
        let listed = text_of(LIST).unwrap_or_default();
        // Version 0.1.0 kept no list, and its folder is known by the rig.
        let unlisted = list.is_new() && text_of(PROJECT).is_some_and(|text| text == project);
        let output = |name: &str| {
            let listed = listed.clone();
            OutputFile::new(&folder.join(name), KIND, move |file| {
                unlisted || checksum(file).is_ok_and(|sum| listed.contains(&sum))
            })
        };
        let cameras = (0..CAMERAS).map(|camera| output(&format!("camera{camera}.mp4")));
        Ok(Self {
            project: output(PROJECT)?,
            cameras: cameras.collect::<Result<_, _>>()?,
            video: output(VIDEO)?,
            picture: output(PICTURE)?,
            list,
        })
    }

    pub fn drafts(&self) -> Outcome<Drafts<'_>> {
        let cameras = self.cameras.iter().map(OutputFile::draft);
        Ok(Drafts {
            project: self.project.draft()?,
            cameras: cameras.collect::<Result<_, _>>()?,
            video: self.video.draft()?,
            picture: self.picture.draft()?,
        })
    }

    pub fn commit(&self, drafts: Drafts) -> Outcome {
        let mut all = drafts.cameras;
        all.extend([drafts.project, drafts.video, drafts.picture]);
        let mut list = HEADING.to_owned();
        for draft in &all {
            list += &(checksum(&File::open(draft.path())?)? + "\n");
        }
        // First, because it is the only step that needs more room on the disk.
        self.list.write(list.as_bytes())?;
        Ok(all.into_iter().try_for_each(Draft::commit)?)
    }
}

fn checksum(mut file: &File) -> Outcome<String> {
    let mut sum = glib::Checksum::new(glib::ChecksumType::Sha256).ok_or("GLib has no SHA-256")?;
    let mut block = vec![0; 1 << 20];
    while let length @ 1.. = file.read(&mut block)? {
        sum.update(&block[..length]);
    }
    Ok(sum.string().ok_or("GLib gives no checksum")?)
}

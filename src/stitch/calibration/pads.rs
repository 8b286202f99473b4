//! Which pad feeds which camera.

use std::char::REPLACEMENT_CHARACTER;
use std::collections::BTreeSet;

use super::Calibration;
use crate::error::{Result, error};
use crate::stitch::rig::{Camera, Rig};

impl Calibration {
    /// The rig with its cameras assigned to the pads that have these numbers.
    ///
    /// Pad N is image N. With fewer pads than images, images that are turned off get no pad. If that does not
    /// fit either, images that name the same file share one.
    pub fn rig_for(&self, pads: &BTreeSet<usize>) -> Result<Rig> {
        let by_number = self.by_number();
        if by_number.iter().all(|pad| pads.contains(pad))
            && pads.iter().all(|&pad| pad < self.images)
        {
            return Ok(self.rig.clone());
        }
        let by_file = self.by_file();
        let files = by_file.iter().collect::<BTreeSet<_>>().len();
        let assignment = [self.without_gaps(), by_file]
            .into_iter()
            .find(|assignment| assignment.iter().copied().collect::<BTreeSet<_>>() == *pads)
            .ok_or_else(|| self.mismatch(pads, files))?;
        let mut rig = self.rig.clone();
        for (camera, pad) in rig.cameras.iter_mut().zip(assignment) {
            camera.pad = pad;
        }
        Ok(rig)
    }

    /// A larger set of pads that includes `pads` and that [`Self::rig_for`] accepts, if there is one.
    pub fn completed(&self, pads: &BTreeSet<usize>) -> Option<BTreeSet<usize>> {
        [self.by_number(), self.without_gaps(), self.by_file()]
            .into_iter()
            .map(|assignment| pads | &BTreeSet::from_iter(assignment))
            .find(|more| more != pads && self.rig_for(more).is_ok())
    }

    fn by_number(&self) -> Vec<usize> {
        self.rig.cameras.iter().map(|camera| camera.pad).collect()
    }

    /// Each camera's pad if images that are turned off are not counted: images 0, 2 and 3 get pads 0, 1 and
    /// 2.
    fn without_gaps(&self) -> Vec<usize> {
        let by_number = self.by_number();
        let in_use = BTreeSet::from_iter(by_number.iter().copied());
        let place = |pad| in_use.range(..pad).count();
        by_number.into_iter().map(place).collect()
    }

    /// Each camera's pad if cameras that name the same image file share one.
    fn by_file(&self) -> Vec<usize> {
        // Names that were not UTF-8 may be equal only because the bytes in which they differed were lost.
        let is_unknown = |name: &str| name.is_empty() || name.contains(REPLACEMENT_CHARACTER);
        let files: Vec<_> = (self.rig.cameras.iter())
            .map(|camera| (&camera.name, is_unknown(&camera.name).then_some(camera.pad)))
            .collect();
        numbered(&files)
    }

    fn mismatch(&self, pads: &BTreeSet<usize>, files: usize) -> crate::error::Error {
        let needed = self
            .rig
            .cameras
            .iter()
            .map(|camera| camera.pad)
            .collect::<BTreeSet<_>>()
            .len();
        let shared = if files < needed {
            format!(" in {}", counted(files, "file"))
        } else {
            String::new()
        };
        let names: Vec<_> = pads.iter().map(|pad| format!("sink_{pad}")).collect();
        let is_lossy = |camera: &Camera| camera.name.contains(REPLACEMENT_CHARACTER);
        let remedy = match self.rig.cameras.iter().any(is_lossy) {
            true => {
                ". Images whose names are not UTF-8 cannot share a pad; if they should, save the project as UTF-8"
            }
            false => "",
        };
        error!(
            Settings,
            "{} has {}{shared}, but the stitcher has {} ({}); link one camera to each of sink_0 to sink_{}{remedy}",
            self.path.display(),
            counted(needed, "image"),
            counted(pads.len(), "input"),
            names.join(", "),
            needed - 1
        )
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Numbers the distinct keys in order of first appearance.
fn numbered<T: PartialEq>(keys: &[T]) -> Vec<usize> {
    let mut seen = Vec::new();
    let number = |key| {
        seen.iter()
            .position(|known| *known == key)
            .unwrap_or_else(|| {
                seen.push(key);
                seen.len() - 1
            })
    };
    keys.iter().map(number).collect()
}

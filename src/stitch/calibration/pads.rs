//! Which pad feeds which camera.

use std::collections::BTreeSet;

use super::Calibration;
use crate::error;
use crate::error::Result;
use crate::stitch::rig::Rig;

impl Calibration {
    /// The rig with its cameras assigned to the pads that have these numbers.
    ///
    /// Pad N is image N. With fewer pads, images that are turned off are skipped, and then images that
    /// name the same file share a pad.
    pub fn rig_for(&self, pads: &BTreeSet<usize>) -> Result<Rig> {
        let cameras = &self.rig.cameras;
        let by_number: Vec<usize> = cameras.iter().map(|camera| camera.pad).collect();
        if by_number.iter().all(|pad| pads.contains(pad))
            && pads.iter().all(|&pad| pad < self.images)
        {
            return Ok(self.rig.clone());
        }
        let by_file = self.by_file();
        let files = by_file.iter().collect::<BTreeSet<_>>().len();
        let in_use = BTreeSet::from_iter(by_number.iter().copied());
        let without_gaps = by_number.iter().map(|pad| in_use.range(..pad).count());
        let assignment = [without_gaps.collect(), by_file]
            .into_iter()
            .find(|assignment| assignment.iter().copied().collect::<BTreeSet<_>>() == *pads)
            .ok_or_else(|| self.mismatch(pads, files))?;
        let mut rig = self.rig.clone();
        for (camera, pad) in rig.cameras.iter_mut().zip(assignment) {
            camera.pad = pad;
        }
        Ok(rig)
    }

    /// A pad for each camera, shared by those that name the same file.
    fn by_file(&self) -> Vec<usize> {
        let files: Vec<_> = (self.rig.cameras.iter())
            .map(|camera| (&camera.name, camera.name.is_empty().then_some(camera.pad)))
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
        error!(
            Settings,
            "{} has {}{shared}, but the stitcher has {} ({}); link one camera to each of sink_0 to sink_{}",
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

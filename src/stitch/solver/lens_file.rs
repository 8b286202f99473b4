//! Lenses that the user gives as a file.

use std::path::Path;

use super::LensKind;
use super::source::Source;
use crate::error::{Result, error};
use crate::stitch::calibration::{lenses, opencv};
use crate::stitch::rig::Lens;

pub(super) struct LensFile {
    /// Absolute, so that a rig file can name it from any folder.
    pub path: String,
    /// The model that it was read with.
    pub model: Option<opencv::Model>,
    /// One for each camera.
    pub lenses: Vec<Lens>,
    /// Whether it has a lens for each camera, and not one for all.
    pub has_several: bool,
}

impl LensFile {
    /// Also brings the sources to the sizes that the file describes.
    pub fn load(path: &Path, kind: Option<LensKind>, sources: &mut [Source]) -> Result<Self> {
        let model = kind.map(|kind| match kind {
            LensKind::Rectilinear => opencv::Model::Pinhole,
            LensKind::Fisheye => opencv::Model::Fisheye,
        });
        let (found, shown) = (lenses::load(path, model)?, path.display());
        if sources.windows(2).any(|it| it[0].input == it[1].input) {
            return Err(error!(
                Settings,
                "{shown} describes lenses that fill a frame each, and a frame holds two; leave out --lens-file"
            ));
        }
        if ![1, sources.len()].contains(&found.len()) {
            return Err(error!(
                Settings,
                "{shown} has {} lenses, and there are {} cameras; give an input for each lens, in the \
                 file's order, or a file with one lens for all",
                found.len(),
                sources.len()
            ));
        }
        let mut lenses = Vec::new();
        for (source, (lens, size)) in sources.iter_mut().zip(found.iter().cycle()) {
            let size = size.unwrap_or(source.size);
            let scale = size.as_dvec2() / source.size.as_dvec2();
            if scale.max_element() > 1.02 * scale.min_element() {
                return Err(error!(
                    Settings,
                    "{shown} was made for {}x{} frames, and the {}x{} of {} have another shape",
                    size.x,
                    size.y,
                    source.size.x,
                    source.size.y,
                    source.name
                ));
            }
            source.resize(size);
            lenses.push(*lens);
        }
        let absolute = std::path::absolute(path).ok();
        let absolute = absolute.and_then(|it| it.into_os_string().into_string().ok());
        let path = absolute.ok_or_else(|| {
            error!(
                Settings,
                "a rig file cannot name {shown}, whose path is not UTF-8"
            )
        })?;
        Ok(Self {
            path,
            model,
            lenses,
            has_several: found.len() > 1,
        })
    }
}

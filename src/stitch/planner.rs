//! Chooses the rig for the inputs at hand, and keeps a plan that is up to date with them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use glam::UVec2;

use super::calibration::{Calibration, map};
use super::plan::{self, Blend, Exposure, Parallax, Plan};
use super::rig::{FrameShape, MAX_CAMERAS, Projection, Rig, View};
use super::virtual_camera::{Keyframes, VirtualCamera};
use crate::error::{Error, Result, error};

/// The shape of the frames on each pad, by its number, once it is known.
pub type Pads = BTreeMap<usize, Option<FrameShape>>;

/// The properties that decide what the output shows.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct PictureOptions {
    /// A mosaic in place of a panorama.
    pub grid: bool,
    pub settings: plan::Settings,
    /// The metres at which cameras with positions agree. `None` is infinity.
    pub distance: Option<f64>,
    pub framing: Framing,
}

/// The virtual camera. What is `None` comes from the calibration.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Framing {
    pub projection: Option<Projection>,
    pub fov: Option<f64>,
    pub yaw: f64,
    pub pitch: f64,
    pub roll: f64,
}

impl Framing {
    /// The view at its default size, which applies when neither properties nor caps set one.
    fn of(&self, canvas: View) -> View {
        let view = match (
            self.projection.filter(|&own| own != canvas.projection()),
            self.fov,
        ) {
            (None, None) => canvas,
            (None, Some(fov)) => View::new(canvas.projection(), canvas.size(), fov),
            (Some(projection), fov) => {
                let shape = match projection {
                    Projection::Rectilinear => UVec2::new(16, 9),
                    Projection::Fisheye | Projection::Equisolid | Projection::Stereographic => {
                        UVec2::splat(16)
                    }
                    Projection::Cubemap => UVec2::new(24, 16),
                    Projection::Equirectangular
                    | Projection::Cylindrical
                    | Projection::Mercator => UVec2::new(32, 16),
                };
                let size = shape * canvas.size().x.div_ceil(32);
                View::new(projection, size, fov.unwrap_or(projection.default_fov()))
            }
        };
        view.rotated(self.yaw, self.pitch, self.roll)
    }
}

/// Everything that one output frame's plan depends on, the calibration aside.
#[derive(Debug, Clone, PartialEq)]
pub struct PlanKey {
    pub pads: Pads,
    /// Which pads have a frame, by number.
    pub present: [bool; MAX_CAMERAS],
    pub output: FrameShape,
    pub options: PictureOptions,
}

/// How the pads at the start of a stream compare with the calibration.
pub enum PadMatch {
    /// The pads do not fit, for this reason, but would with more of them.
    TooFew(Error),
    /// The pads fit, and would also fit with more of them.
    Enough,
    /// More pads would be of no use. If these do not fit, planning reports it.
    All,
}

const NO_CALIBRATION: &str = "there is no calibration, so the cameras are laid out as an even ring and \
    will not join; make one with `gst-nvcodec rig calibrate` and set `pts`";

const NO_POSITIONS: &str = "`distance` has no effect, because the calibration gives the cameras no positions; \
    add a `position` to each camera in a rig file";

/// A plan that has not moved for this many frames is baked into a mesh, which is quicker to draw.
const FRAMES_TO_BAKE: u32 = 30;

/// The files that `map` and `pts` name.
#[derive(Default)]
struct Files {
    map: Option<Calibration>,
    /// An error is kept for later, because it matters only if the map turns out not to fit.
    project: Option<Result<Calibration>>,
}

#[derive(Clone, Default)]
pub struct Planner {
    files: Arc<Files>,
    /// The pads that the rig in force was matched to. A camera keeps its place while its pad is away.
    matched: BTreeSet<usize>,
    current: Option<(PlanKey, Arc<Plan>)>,
    /// For how many frames the current plan has been in force.
    still_frames: u32,
    keyframes: Option<Arc<Keyframes>>,
    /// What follows them, with the inputs and the output that it was made for.
    virtual_camera: Option<(Pads, FrameShape, Arc<VirtualCamera>)>,
    warned: BTreeSet<String>,
    warnings: Vec<String>,
}

impl Planner {
    pub fn load(map: Option<&Path>, project: Option<&Path>) -> Result<Self> {
        let mut planner = Self::default();
        let project =
            project.map(|path| Calibration::load(path).map(Calibration::with_faults_as_warnings));
        let map = map.map(|path| map::load(path).map(Calibration::with_faults_as_warnings));
        let map = match (map.transpose(), &project) {
            (Ok(map), _) => map,
            (Err(cause), None) => return Err(cause),
            (Err(cause), Some(Err(other))) => {
                return Err(other.clone().context(format_args!("{cause}; and")));
            }
            (Err(cause), Some(Ok(project))) => {
                planner.warn(format!("{cause}; using {} instead", project.path.display()));
                None
            }
        };
        match (&map, &project) {
            (None, Some(Err(cause))) => return Err(cause.clone()),
            (Some(_), Some(Err(cause))) => {
                planner.warn(format!("{cause}; only the map can be used"))
            }
            _ => {}
        }
        planner.files = Arc::new(Files { map, project });
        Ok(planner)
    }

    pub fn with_keyframes(mut self, path: Option<&Path>) -> Result<Self> {
        self.keyframes = path.map(Keyframes::load).transpose()?.map(Arc::new);
        Ok(self)
    }

    /// Prepares to replace `previous` by making a plan for its current inputs and settings. Fails if the new
    /// files do not fit those.
    pub fn take_over_from(mut self, previous: &Self) -> Result<Self> {
        self.matched.clone_from(&previous.matched);
        if let Some((key, _)) = &previous.current {
            self.virtual_camera(key)?;
            self.plan(key)?;
        }
        Ok(self)
    }

    /// The warnings since the last call. Each is given once.
    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }

    /// Whether to wait for more pads. Once a rig has been matched to pads, cameras may come and go, and the
    /// answer is always `All`.
    pub fn pad_match(&self, pads: &BTreeSet<usize>, options: &PictureOptions) -> PadMatch {
        let project = self.files.project.iter().flatten();
        let files: Vec<_> = self.files.map.iter().chain(project).collect();
        if !self.matched.is_empty() {
            return PadMatch::All;
        }
        if options.grid || files.is_empty() {
            return PadMatch::Enough;
        }
        let Some(larger) = files.iter().rfind(|file| file.completed(pads).is_some()) else {
            return PadMatch::All;
        };
        match larger.rig_for(pads) {
            Err(mismatch) if files.iter().all(|file| file.rig_for(pads).is_err()) => {
                PadMatch::TooFew(mismatch)
            }
            _ => PadMatch::Enough,
        }
    }

    /// The output size to use when neither properties nor caps set one.
    pub fn natural_size(&mut self, pads: &Pads, options: &PictureOptions) -> Result<UVec2> {
        let canvas = self.rig(pads, options, None)?.canvas;
        let mut framing = options.framing;
        if self.keyframes.is_some() {
            framing.projection = Some(Projection::Rectilinear);
        }
        Ok(if options.grid {
            canvas
        } else {
            framing.of(canvas)
        }
        .size())
    }

    /// Gives `key` the view that the keyframes have at this time, if there are any.
    pub fn follow_keyframes(&mut self, key: &mut PlanKey, seconds: f64) -> Result<()> {
        if let Some(aim) = self.virtual_camera(key)?.map(|it| it.at(seconds)) {
            key.options.framing = Framing {
                projection: Some(Projection::Rectilinear),
                fov: Some(aim.fov),
                yaw: aim.yaw,
                pitch: aim.pitch,
                roll: 0.0,
            };
        }
        Ok(())
    }

    fn virtual_camera(&mut self, key: &PlanKey) -> Result<Option<Arc<VirtualCamera>>> {
        let Some(keyframes) = self.keyframes.clone().filter(|_| !key.options.grid) else {
            return Ok(None);
        };
        if let Some((pads, output, camera)) = &self.virtual_camera
            && (pads, output) == (&key.pads, &key.output)
        {
            return Ok(Some(camera.clone()));
        }
        let size = key.output.display_size();
        let rig = self.rig(&key.pads, &key.options, Some(size))?;
        let aspect = f64::from(size.x) / f64::from(size.y);
        let camera = Arc::new(VirtualCamera::new((*keyframes).clone(), &rig, aspect)?);
        camera.warning.iter().for_each(|it| self.warn(it.clone()));
        self.virtual_camera = Some((key.pads.clone(), key.output, camera.clone()));
        Ok(Some(camera))
    }

    pub fn plan(&mut self, key: &PlanKey) -> Result<Arc<Plan>> {
        let view = |canvas: View| {
            let framed = match key.options.grid {
                true => canvas,
                false => key.options.framing.of(canvas),
            };
            (framed.resized(key.output.size)).with_pixel_aspect(key.output.pixel_aspect)
        };
        let only_moved = |known: &PlanKey| {
            (&known.pads, known.present, known.output) == (&key.pads, key.present, key.output)
                && PictureOptions {
                    framing: key.options.framing,
                    ..known.options
                } == key.options
        };
        self.still_frames = self.still_frames.saturating_add(1);
        let plan = match &self.current {
            Some((known, plan)) if only_moved(known) => match view(plan.scene().rig.canvas) {
                view if view != *plan.view() => plan.with_view(view),
                _ if plan.is_moving() && self.still_frames >= FRAMES_TO_BAKE => plan.baked(),
                _ => return Ok(plan.clone()),
            },
            _ => {
                let mut rig = self.rig(&key.pads, &key.options, Some(key.output.display_size()))?;
                if let Some(distance) = key.options.distance.filter(|_| !key.options.grid) {
                    rig = self.at_distance(rig, distance);
                }
                let mut settings = key.options.settings;
                if key.options.grid {
                    (settings.blend, settings.exposure) = (Blend::None, Exposure::Off);
                    settings.parallax = Parallax::Off;
                }
                Plan::new(&rig, view(rig.canvas), settings, &key.present)
            }
        };
        let widest = plan.view().projection().max_fov();
        if !key.options.grid && key.options.framing.fov > Some(widest) {
            self.warn(format!(
                "`fov` is taken as {widest} degrees, the most that this projection can show; \
                 set a smaller one, or projection=equirectangular"
            ));
        }
        self.still_frames = 0;
        Ok(self.current.insert((key.clone(), Arc::new(plan))).1.clone())
    }

    /// Adopts `new`, which is `old` with moved seams. Does nothing if the scene has changed since `old` was
    /// made.
    pub fn replace_plan(&mut self, old: &Plan, new: &Arc<Plan>) {
        if let Some((_, plan)) = &mut self.current
            && Arc::ptr_eq(plan.scene(), old.scene())
        {
            self.still_frames = 0;
            *plan = match plan.view() == new.view() {
                true => new.clone(),
                false => Arc::new(new.with_view(*plan.view())),
            };
        }
    }

    /// Puts the seams back in their geometric places.
    pub fn reset_seams(&mut self) {
        if let Some((_, plan)) = &mut self.current
            && let Some(overlap_map) = &plan.scene().overlap_map
            && overlap_map.has_moved()
        {
            *plan = Arc::new(plan.with_seams(overlap_map.overlaps.geometric_owners.clone()));
        }
    }

    /// The rig, fitted to the frames on `pads`.
    fn rig(&mut self, pads: &Pads, options: &PictureOptions, size: Option<UVec2>) -> Result<Rig> {
        let files = self.files.clone();
        match (&files.map, &files.project) {
            _ if options.grid => Ok(self.uncalibrated(pads, |sizes| Rig::grid(sizes, size))),
            (None, None) => {
                if pads.len() > 1 {
                    self.warn(NO_CALIBRATION.into());
                }
                Ok(self.uncalibrated(pads, Rig::ring))
            }
            (Some(map), None) => self.calibrated(map, pads, options, self.current.is_none()),
            (None, Some(project)) => self.calibrated(
                project.as_ref().map_err(Clone::clone)?,
                pads,
                options,
                false,
            ),
            (Some(map), Some(project)) => {
                self.calibrated(map, pads, options, true).or_else(|cause| {
                    let project = project
                        .as_ref()
                        .map_err(|other| other.clone().context(format_args!("{cause}; and")))?;
                    self.warn(format!("{cause}; using {} instead", project.path.display()));
                    self.calibrated(project, pads, options, false)
                })
            }
        }
    }

    /// The rig whose cameras agree at `distance` metres, if they can.
    fn at_distance(&mut self, rig: Rig, distance: f64) -> Rig {
        let from_centre = rig.cameras.iter().map(|it| it.position().length());
        let radius = from_centre.fold(0.0, f64::max);
        if radius == 0.0 {
            self.warn(NO_POSITIONS.into());
        } else if distance <= radius {
            self.warn(format!(
                "`distance` is ignored while it lies inside the rig, where a lens is {radius:.3} m from the centre; \
                 set a larger one, or check that each `position` is in metres"
            ));
            return rig;
        }
        rig.at_distance(distance)
    }

    fn uncalibrated(&mut self, pads: &Pads, arrange: impl Fn(&[UVec2]) -> Rig) -> Rig {
        self.matched.extend(pads.keys());
        let usual = (pads.values().find_map(|shape| *shape)).unwrap_or(UVec2::ONE.into());
        let shape = |pad: &usize| pads.get(pad).copied().flatten().unwrap_or(usual);
        let sizes: Vec<_> = (self.matched.iter())
            .map(|pad| shape(pad).display_size())
            .collect();
        let mut rig = arrange(&sizes);
        for (camera, pad) in rig.cameras.iter_mut().zip(&self.matched) {
            camera.pad = *pad;
            camera.fit_upright(&shape(pad));
        }
        rig
    }

    /// The calibration's rig, matched to the pads. Frames whose aspect ratio differs from the calibrated one
    /// are an error if `strict`, and otherwise a warning.
    fn calibrated(
        &mut self,
        calibration: &Calibration,
        pads: &Pads,
        options: &PictureOptions,
        strict: bool,
    ) -> Result<Rig> {
        let linked: BTreeSet<usize> = pads.keys().copied().collect();
        // A live stream starts without the cameras that are still to come.
        let awaited = matches!(self.pad_match(&linked, options), PadMatch::TooFew(_))
            .then(|| calibration.completed(&linked))
            .flatten();
        let mut candidates = vec![&self.matched | &linked, linked];
        candidates.extend(awaited.clone());
        candidates.extend((!self.matched.is_empty()).then(|| self.matched.clone()));
        let matched = candidates
            .iter()
            .find(|pads| calibration.rig_for(pads).is_ok())
            .unwrap_or(&candidates[1]);
        let shapes: Vec<_> = (0..MAX_CAMERAS)
            .map(|pad| pads.get(&pad).copied().flatten())
            .collect();
        let rig = calibration.rig_for(matched)?.fitted(&shapes);
        let name = calibration.path.display();
        for camera in &rig.cameras {
            let Some(shape) = shapes[camera.pad].filter(|shape| camera.is_cropped(shape)) else {
                continue;
            };
            let (pad, size, calibrated) =
                (camera.pad, shape.display_size(), camera.calibrated_size);
            let misfit = format!(
                "{name} was made for {}x{} frames, and the {}x{} on sink_{pad} have another shape",
                calibrated.x, calibrated.y, size.x, size.y
            );
            if strict {
                return Err(error!(Settings, "{misfit}"));
            }
            self.warn(format!(
                "{misfit}; they are taken for the middle of the calibrated picture"
            ));
        }
        for pad in pads.keys().filter(|pad| !matched.contains(pad)) {
            self.warn(format!(
                "{name} has no camera for sink_{pad}, whose frames are ignored"
            ));
        }
        let photometric = calibration
            .photometry_warnings
            .iter()
            .filter(|_| options.settings.exposure == Exposure::Project);
        calibration
            .warnings
            .iter()
            .chain(photometric)
            .for_each(|warning| self.warn(warning.clone()));
        if awaited.is_none() {
            self.matched.clone_from(matched);
        }
        Ok(rig)
    }

    fn warn(&mut self, warning: String) {
        if self.warned.insert(warning.clone()) {
            self.warnings.push(warning);
        }
    }
}

//! Finds what is wrong with a calibration that reads well, whichever program made it.

use glam::{DVec2, DVec3};

use super::Calibration;
use crate::stitch::rig::{Camera, centre_of};

/// The narrowest believable field of view, in degrees. An optimiser that fails often shrinks it to nothing,
/// because that brings all control points together.
const MIN_FOV: f64 = 1.0;
/// The most that a lens may stretch most of its picture one way more than the other. A flat lens of about
/// 170 degrees reaches that.
const MAX_STRETCH: f64 = 6.0;
/// The share of its picture by which some camera must differ from the first.
const MIN_OWN_SHARE: f64 = 0.03;
/// The median error of the control points, in fields of view, beyond which a project was not optimised.
const MAX_ERROR: f64 = 0.03;

/// A reason to expect a wrong picture.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fault {
    /// A fixed word for programs.
    pub kind: &'static str,
    /// A sentence that names the cameras.
    pub problem: String,
    pub remedy: &'static str,
}

/// The rays of an even lattice over the usable part of a camera's picture.
struct Lattice {
    rays: Vec<DVec3>,
    /// How many more points there are that no ray lands on.
    lost: usize,
}

impl Lattice {
    fn of(camera: &Camera) -> Self {
        const SIDE: u32 = 13;
        let (mut rays, mut lost) = (Vec::new(), 0);
        for y in 0..SIDE {
            let mut last: Option<DVec3> = None;
            for x in 0..SIDE {
                let share = DVec2::new(x.into(), y.into()) / f64::from(SIDE - 1) - 0.5;
                let pixel = centre_of(camera.size) + 0.99 * camera.size.as_dvec2() * share;
                let is_used = camera.edge_distance(pixel) > 0.0;
                let find = || {
                    last.and_then(|last| camera.unproject_from(last, pixel))
                        .or_else(|| camera.unproject(pixel))
                };
                let ray = is_used.then(find).flatten();
                lost += usize::from(is_used && ray.is_none());
                rays.extend(ray);
                last = ray;
            }
        }
        Self { rays, lost }
    }

    fn is_absurd(&self, camera: &Camera) -> bool {
        let is_stretched = |ray: &&DVec3| stretch(camera, **ray) > Some(MAX_STRETCH);
        let count = self.rays.len();
        (count > 1 && self.fov() < MIN_FOV)
            || 2 * self.rays.iter().filter(is_stretched).count() > count
            || self.lost > 3 * count
    }

    /// About the degrees from corner to corner.
    fn fov(&self) -> f64 {
        let from_first = self.rays.iter().map(|it| it.angle_between(self.rays[0]));
        from_first.fold(0.0, f64::max).to_degrees()
    }

    /// The share of the points that `camera` shows, or misses by less than `margin` of its size.
    fn share_in(&self, camera: &Camera, margin: f64) -> f64 {
        let margin = margin * f64::from(camera.size.min_element());
        let pixels = self.rays.iter().filter_map(|&ray| camera.project(ray));
        let seen = pixels.filter(|&pixel| camera.edge_distance(pixel) > -margin);
        seen.count() as f64 / self.rays.len().max(1) as f64
    }
}

/// About the ratio of the axes of the ellipse as which a camera shows a small circle around `ray`.
fn stretch(camera: &Camera, ray: DVec3) -> Option<f64> {
    let (across, along) = ray.any_orthonormal_pair();
    let moved = |way: DVec3| Some(camera.project(ray + way * 1e-6)? - camera.project(ray)?);
    let (first, second) = (moved(across)?, moved(along)?);
    Some((first.length_squared() + second.length_squared()) / first.perp_dot(second).abs())
}

impl Calibration {
    /// An absurd lens is reported alone, because it causes the other faults.
    pub fn faults(&self) -> Vec<Fault> {
        let cameras = &self.rig.cameras;
        let lattices: Vec<Lattice> = cameras.iter().map(Lattice::of).collect();
        let all = || 0..cameras.len();
        let mut faults = Vec::new();
        let mut report = |kind, which: Vec<usize>, problem: &str, remedy| {
            if !which.is_empty() {
                let problem = problem.replace("{}", &self.names(&which));
                faults.push(Fault {
                    kind,
                    problem,
                    remedy,
                });
            }
        };
        let absurd: Vec<_> = all()
            .filter(|&it| lattices[it].is_absurd(&cameras[it]))
            .collect();
        if !absurd.is_empty() || cameras.len() < 2 {
            let problem =
                "The lens of {} is absurd: no real one has such a field of view or distortion.";
            let remedy = "Correct the field of view and the distortion, or calibrate again.";
            report("lens", absurd, problem, remedy);
            return faults;
        }

        let share = |of: usize, by: usize, margin| lattices[of].share_in(&cameras[by], margin);
        let is_same =
            |other| share(0, other, 0.05).min(share(other, 0, 0.05)) > 1.0 - MIN_OWN_SHARE;
        let is_collapsed = all().all(is_same);
        report(
            "collapsed",
            all().filter(|_| is_collapsed).collect(),
            "The panorama has collapsed: {} all show the same directions.",
            "Turn the cameras apart until they overlap by about a third, and calibrate again.",
        );
        let touches = |a, b| a != b && share(a, b, 0.1).max(share(b, a, 0.1)) > 0.0;
        let is_alone =
            |&it: &usize| !lattices[it].rays.is_empty() && !all().any(|other| touches(it, other));
        report(
            "isolated",
            all().filter(is_alone).collect(),
            "No other camera overlaps {}.",
            "Check the directions and the field of view, or calibrate again.",
        );
        let is_misplaced =
            |&it: &usize| self.median_error(it) > Some(MAX_ERROR * lattices[it].fov());
        report(
            "control-points",
            all().filter(is_misplaced).collect(),
            "Most control points of {} are far from their partners.",
            "Remove the wrong ones and optimise the project, or calibrate again.",
        );
        faults
    }

    pub fn with_faults_as_warnings(mut self) -> Self {
        for Fault {
            problem, remedy, ..
        } in self.faults()
        {
            let path = self.path.display();
            self.warnings.push(format!("{path}: {problem} {remedy}"));
        }
        self
    }

    /// The median error, in degrees, of some of a camera's control points.
    fn median_error(&self, camera: usize) -> Option<f64> {
        const ENOUGH: usize = 25;
        let image = self.rig.cameras[camera].pad;
        let points = self.control_points.iter();
        let points: Vec<_> = points.filter(|it| it.images.contains(&image)).collect();
        let some = points.iter().step_by(points.len().div_ceil(ENOUGH).max(1));
        let mut errors: Vec<f64> = some.filter_map(|it| self.control_point_error(it)).collect();
        errors.sort_by(f64::total_cmp);
        errors.get(errors.len() / 2).copied()
    }

    /// As in "camera 0 (left.jpg)" or "cameras 0 and 2".
    fn names(&self, cameras: &[usize]) -> String {
        let name = |&index: &usize| match self.rig.cameras[index].name.as_str() {
            "" => index.to_string(),
            name => format!("{index} ({name})"),
        };
        let names: Vec<String> = cameras.iter().map(name).collect();
        match names.split_last() {
            Some((last, others @ [_, ..])) => format!("cameras {} and {last}", others.join(", ")),
            _ => format!("camera {}", names.concat()),
        }
    }
}

//! Seams that follow the content: they avoid places where two cameras see different things, such as objects
//! near the rig.
//!
//! Every 30 frames the renderer samples the luma in the overlaps. From those samples another thread finds the
//! best seams and makes a plan with them, so live frames never wait for the search. The seams then glide to
//! their new places, with a plan for each frame on the way.

mod cut;
mod glide;
mod mismatch;
mod overlap;
mod route;

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::JoinHandle;

use route::Router;

use super::plan::{Plan, Scene};
use crate::error::{Result, error};
use crate::trace;

/// The luma of one set of frames, from 0 to 1, indexed by camera and then by sample point.
pub type LumaSamples = Vec<Vec<f32>>;

const THREAD_NAME: &str = "stitch:seams";
/// The luma is sampled once in this many output frames.
const INTERVAL: u32 = 30;
/// The weight of new samples in the moving average, which makes passing objects count less than those that
/// stay.
const RATE: f32 = 0.5;
/// The search runs again once `FEWEST_CHANGES` sample points have changed by `LEAST_CHANGE`.
const LEAST_CHANGE: f32 = 0.04;
const FEWEST_CHANGES: usize = 8;

/// Decides when to sample the luma and when seams move. Keep one for the whole stream.
#[derive(Default)]
pub struct SeamUpdater {
    /// The scene of the most recent frame.
    scene: Option<Arc<Scene>>,
    /// `None` while the search thread has it.
    history: Option<LumaHistory>,
    search: Option<JoinHandle<(LumaHistory, Vec<Plan>)>>,
    /// The plans for the coming frames, while the seams glide.
    steps: VecDeque<Arc<Plan>>,
    /// Whether the running search was started for an earlier scene, so that its result must be discarded.
    is_stale: bool,
    frames_to_sample: u32,
}

impl Drop for SeamUpdater {
    fn drop(&mut self) {
        // The stream is over, so no frame depends on the result. The panic hook has printed any panic.
        let _ = self.search.take().map(JoinHandle::join);
    }
}

impl SeamUpdater {
    /// Makes the next frame count as the first of its scene.
    pub fn restart(&mut self) {
        self.scene = None;
    }

    /// Call this before a frame is drawn. For the first frame of a scene that is not live, it searches at
    /// once and returns a plan with better seams, if there are any.
    pub fn before_frame(
        &mut self,
        plan: &Plan,
        live: bool,
        sample_luma: impl FnOnce() -> Result<LumaSamples>,
    ) -> Result<Option<Arc<Plan>>> {
        if (self.scene.as_ref()).is_some_and(|known| Arc::ptr_eq(known, plan.scene())) {
            return Ok(None);
        }
        self.scene = Some(plan.scene().clone());
        (self.history, self.is_stale, self.frames_to_sample) = (None, true, 0);
        self.steps.clear();
        if live || !plan.scene().has_content_seams() {
            return Ok(None);
        }
        let mut history = LumaHistory::default();
        let steps = history.update(plan, sample_luma()?, false);
        self.frames_to_sample = INTERVAL;
        self.adopt((history, steps));
        Ok(self.next_step())
    }

    /// Call this after a frame has been sent on, when there is most time to spare. It may return a plan for
    /// the following frames.
    ///
    /// If the stream is not live, a search is waited for at a fixed frame, so the same files always give the
    /// same video.
    /// A panic on the search thread is returned as an error.
    pub fn after_frame(
        &mut self,
        plan: &Arc<Plan>,
        live: bool,
        sample_luma: impl FnOnce() -> Result<LumaSamples>,
    ) -> Result<Option<Arc<Plan>>> {
        // A search that an earlier scene started is collected even if this one needs none, in case it panicked.
        let is_active = plan.scene().has_content_seams();
        self.frames_to_sample = self.frames_to_sample.saturating_sub(1);
        let is_due = is_active && self.frames_to_sample == 0;
        let ended = (self.search).take_if(|search| match live || !is_active {
            true => search.is_finished(),
            false => is_due,
        });
        let found = ended.map(JoinHandle::join).transpose().map_err(|_| {
            error!(
                Device,
                "the search for seams panicked; report this bug, and set seams=fixed to avoid it"
            )
        })?;
        if let Some(found) = found.filter(|_| !self.is_stale) {
            self.adopt(found);
        }
        if is_due && self.search.is_none() {
            let (plan, samples) = (self.steps.back().unwrap_or(plan).clone(), sample_luma()?);
            let mut history = self.history.take().unwrap_or_default();
            self.search = Some(trace::spawn(THREAD_NAME, move || {
                let search = || history.update(&plan, samples, true);
                let steps = if live { on_one_core(search) } else { search() };
                (history, steps)
            }));
            (self.is_stale, self.frames_to_sample) = (false, INTERVAL);
        }
        Ok(self.next_step())
    }

    fn adopt(&mut self, (history, steps): (LumaHistory, Vec<Plan>)) {
        self.history = Some(history);
        self.steps.extend(steps.into_iter().map(Arc::new));
    }

    fn next_step(&mut self) -> Option<Arc<Plan>> {
        let plan = self.steps.pop_front()?;
        self.scene = Some(plan.scene().clone());
        Some(plan)
    }
}

/// Limits the rayon calls in `work` to one thread. Using all cores would delay the threads that carry live
/// frames.
fn on_one_core<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let builder = rayon::ThreadPoolBuilder::new().thread_name(|_| THREAD_NAME.into());
    match builder.num_threads(1).build() {
        Ok(pool) => pool.install(work),
        Err(_) => work(),
    }
}

/// The moving average of the luma samples.
#[derive(Default)]
struct LumaHistory {
    mean: LumaSamples,
    /// The value of `mean` at the last search.
    searched: LumaSamples,
    /// Made for the first search.
    router: Option<Router>,
}

impl LumaHistory {
    /// Adds `samples` to the average, and returns the plans that lead to better seams if there are any. `shown`
    /// says whether frames with the seams of `plan` have been output. If not, one plan leads there at once.
    fn update(&mut self, plan: &Plan, samples: LumaSamples, shown: bool) -> Vec<Plan> {
        if self.mean.is_empty() {
            self.mean = samples;
        } else {
            let mut changes = 0;
            for ((mean, new), searched) in self.mean.iter_mut().zip(&samples).zip(&self.searched) {
                for ((mean, new), searched) in mean.iter_mut().zip(new).zip(searched) {
                    *mean += RATE * (new - *mean);
                    changes += usize::from((*mean - searched).abs() >= LEAST_CHANGE);
                }
            }
            if changes < FEWEST_CHANGES {
                return Vec::new();
            }
        }
        self.searched.clone_from(&self.mean);
        let Some(map) = &plan.scene().overlap_map else {
            return Vec::new();
        };
        let router = self
            .router
            .get_or_insert_with(|| Router::new(&map.overlaps));
        let Some(owners) = router.reroute(&self.mean, map.seams(), shown) else {
            return Vec::new();
        };
        let between = shown.then(|| glide::between(map.seams(), &owners));
        let between = between.into_iter().flatten();
        let mut steps: Vec<_> = between.map(|it| plan.with_moving_seams(it)).collect();
        steps.push(plan.with_seams(owners));
        steps
    }
}

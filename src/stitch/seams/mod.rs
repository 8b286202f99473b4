//! Seams that follow the content: they go round what two cameras see differently, such as things near the rig.
//!
//! Now and then a renderer glances at the overlaps. From that, another thread finds the best seams and makes
//! a plan with them, so frames never wait for it when they are live.

mod cut;
mod mismatch;
mod route;

use std::sync::Arc;
use std::thread::JoinHandle;

use super::plan::{Plan, Scene};
use crate::error::Result;
use crate::trace;

/// By camera, then probe: the brightness of one set of frames, from 0 to 1.
pub type LumaSamples = Vec<Vec<f32>>;

const THREAD_NAME: &str = "stitch:seams";
/// Output frames from one glance to the next.
const INTERVAL: u32 = 30;
/// The weight of a new glance against the earlier ones. What only passes by counts for less than what stays.
const RATE: f32 = 0.5;
/// Seams are sought again once `FEWEST_CHANGES` probes have changed by `LEAST_CHANGE`.
const LEAST_CHANGE: f32 = 0.04;
const FEWEST_CHANGES: usize = 8;

/// Decides when to glance and when seams move. Keep one for the whole stream.
#[derive(Default)]
pub struct SeamUpdater {
    /// The scene that the rest is about.
    scene: Option<Arc<Scene>>,
    /// Away while a thread works on it.
    history: Option<LumaHistory>,
    search: Option<JoinHandle<(LumaHistory, Option<Plan>)>>,
    /// Whether the search is about an earlier scene.
    is_stale: bool,
    frames_to_sample: u32,
}

impl Drop for SeamUpdater {
    fn drop(&mut self) {
        // A panic has been reported by now, and its result is not needed.
        let _ = self.search.take().map(JoinHandle::join);
    }
}

impl SeamUpdater {
    /// Call before a frame is drawn. The first frame of a scene that is not live gets a plan with the seams
    /// that suit it.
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
        if live || !plan.scene().has_content_seams() {
            return Ok(None);
        }
        let mut history = LumaHistory::default();
        let better = history.update(plan, sample_luma()?, false);
        self.frames_to_sample = INTERVAL;
        Ok(self.adopt((history, better)))
    }

    /// Call once a frame has gone, when there is most time to spare. It may give a plan for the next ones.
    ///
    /// A search that is not live ends at a fixed frame, so the same files always give the same video.
    pub fn after_frame(
        &mut self,
        plan: &Arc<Plan>,
        live: bool,
        sample_luma: impl FnOnce() -> Result<LumaSamples>,
    ) -> Result<Option<Arc<Plan>>> {
        if !plan.scene().has_content_seams() {
            return Ok(None);
        }
        self.frames_to_sample = self.frames_to_sample.saturating_sub(1);
        let is_due = self.frames_to_sample == 0;
        let ended = (self.search).take_if(|search| match live {
            true => search.is_finished(),
            false => is_due,
        });
        let better = ended.and_then(|search| match search.join() {
            Ok(_) if self.is_stale => None,
            Ok(found) => self.adopt(found),
            Err(panic) => std::panic::resume_unwind(panic),
        });
        if is_due && self.search.is_none() {
            let (plan, samples) = (better.as_ref().unwrap_or(plan).clone(), sample_luma()?);
            let mut history = self.history.take().unwrap_or_default();
            self.search = Some(trace::spawn(THREAD_NAME, move || {
                let search = || history.update(&plan, samples, true);
                let better = if live { on_one_core(search) } else { search() };
                (history, better)
            }));
            (self.is_stale, self.frames_to_sample) = (false, INTERVAL);
        }
        Ok(better)
    }

    fn adopt(&mut self, (history, better): (LumaHistory, Option<Plan>)) -> Option<Arc<Plan>> {
        self.history = Some(history);
        let plan = Arc::new(better?);
        self.scene = Some(plan.scene().clone());
        Some(plan)
    }
}

/// Work on all cores would hold up the threads that carry a live frame.
fn on_one_core<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let builder = rayon::ThreadPoolBuilder::new().thread_name(|_| THREAD_NAME.into());
    match builder.num_threads(1).build() {
        Ok(pool) => pool.install(work),
        Err(_) => work(),
    }
}

/// What the cameras have been seeing.
#[derive(Default)]
struct LumaHistory {
    mean: LumaSamples,
    /// The mean for which the seams were last sought.
    searched: LumaSamples,
}

impl LumaHistory {
    /// A plan with better seams, if there are any. `shown` says whether viewers have seen those of `plan`.
    fn update(&mut self, plan: &Plan, samples: LumaSamples, shown: bool) -> Option<Plan> {
        if self.mean.is_empty() {
            self.mean = samples;
        } else {
            (self.mean.iter_mut().flatten().zip(samples.iter().flatten()))
                .for_each(|(mean, new)| *mean += RATE * (new - *mean));
            let changes = (self
                .mean
                .iter()
                .flatten()
                .zip(self.searched.iter().flatten()))
            .filter(|(mean, searched)| (*mean - *searched).abs() >= LEAST_CHANGE);
            if changes.count() < FEWEST_CHANGES {
                return None;
            }
        }
        self.searched.clone_from(&self.mean);
        let overlap_map = plan.scene().overlap_map.as_ref()?;
        let owners = route::reroute(
            &overlap_map.overlaps,
            &self.mean,
            overlap_map.seams(),
            shown,
        )?;
        Some(plan.with_seams(owners))
    }
}

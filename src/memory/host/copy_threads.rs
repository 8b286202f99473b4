//! A few threads that copy pageable frames into pinned memory. They sleep as soon as they are idle. Those of a
//! work-stealing pool such as rayon's spin first, which adds much of a copy's CPU time again.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak, mpsc};
use std::thread::JoinHandle;

use parking_lot::Mutex;

use crate::error::{Result, error};
use crate::trace;

type Task = Arc<dyn Fn() + Send + Sync>;

pub struct CopyThreads(Vec<(mpsc::Sender<Task>, JoinHandle<()>)>);

impl CopyThreads {
    fn new(helpers: usize) -> Self {
        let helper = |index| {
            let (tasks, queue) = mpsc::channel::<Task>();
            let work = move || queue.into_iter().for_each(|task| task());
            (tasks, trace::spawn(format!("nvstaging-{index}"), work))
        };
        Self((0..helpers).map(helper).collect())
    }

    /// The threads that the whole process shares. The first user starts `helpers` of them, and they end
    /// with the last user.
    pub fn shared(helpers: usize) -> Arc<Self> {
        static SHARED: Mutex<Weak<CopyThreads>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock();
        let threads = shared
            .upgrade()
            .unwrap_or_else(|| Arc::new(Self::new(helpers)));
        *shared = Arc::downgrade(&threads);
        threads
    }

    /// Runs `work` on every item, and gives the results in any order. The calling thread works too, so
    /// it takes over from helpers that are busy or slow to wake. A panic becomes that item's error.
    pub fn map<I, T>(
        &self,
        items: Vec<I>,
        work: impl Fn(&I) -> Result<T> + Send + Sync + 'static,
    ) -> Vec<Result<T>>
    where
        I: Send + Sync + 'static,
        T: Send + 'static,
    {
        let (count, next, (results, collected)) =
            (items.len(), AtomicUsize::new(0), mpsc::channel());
        let task: Task = Arc::new(move || {
            while let Some(item) = items.get(next.fetch_add(1, Ordering::Relaxed)) {
                let result = catch_unwind(AssertUnwindSafe(|| work(item)));
                let panicked = |_| Err(error!(Device, "a copy thread panicked"));
                let _ = results.send(result.unwrap_or_else(panicked));
            }
        });
        for (helper, _) in self.0.iter().take(count.saturating_sub(1)) {
            let _ = helper.send(task.clone());
        }
        task();
        collected.iter().take(count).collect()
    }
}

impl Drop for CopyThreads {
    fn drop(&mut self) {
        for (tasks, thread) in self.0.drain(..) {
            drop(tasks);
            let _ = thread.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn every_item_is_done_once_and_the_helpers_take_part() {
        // Each round of three passes only with three threads in it.
        let together = Barrier::new(3);
        let done = CopyThreads::shared(2).map((0..9).collect(), move |&item: &u32| {
            together.wait();
            Ok(item)
        });
        let mut done: Vec<_> = done.into_iter().map(Result::unwrap).collect();
        done.sort();
        assert_eq!(done, Vec::from_iter(0..9));
    }

    #[test]
    fn a_panic_in_a_helper_is_an_error() {
        let (together, caller) = (Barrier::new(2), std::thread::current().id());
        let done = CopyThreads::new(1).map(vec![(); 2], move |()| {
            together.wait();
            assert_eq!(std::thread::current().id(), caller);
            Ok(())
        });
        assert_eq!(done.iter().filter(|result| result.is_err()).count(), 1);
    }
}

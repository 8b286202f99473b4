//! A few threads that help with staging. They sleep as soon as they are idle, where those of a
//! work-stealing pool spin, which costs a good part of a frame's copy again.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak, mpsc};
use std::thread::JoinHandle;

use parking_lot::Mutex;

use crate::trace;

type Task = Arc<dyn Fn() + Send + Sync>;

pub struct CopyThreads(Vec<(mpsc::Sender<Task>, JoinHandle<()>)>);

impl CopyThreads {
    /// The process's crew, of `helpers` threads if it is new. It ends with its last user.
    pub fn shared(helpers: usize) -> Arc<Self> {
        static SHARED: Mutex<Weak<CopyThreads>> = Mutex::new(Weak::new());
        let helper = |index| {
            let (tasks, queue) = mpsc::channel::<Task>();
            let work = move || queue.into_iter().for_each(|task| task());
            (tasks, trace::spawn(format!("nvstaging-{index}"), work))
        };
        let mut shared = SHARED.lock();
        let copy_threads = (shared.upgrade())
            .unwrap_or_else(|| Arc::new(Self((0..helpers).map(helper).collect())));
        *shared = Arc::downgrade(&copy_threads);
        copy_threads
    }

    /// Runs `work` on every item, and gives the results in any order. This thread works too, and
    /// takes over from helpers that are busy or slow to wake.
    pub fn map<I, T>(&self, items: Vec<I>, work: impl Fn(&I) -> T + Send + Sync + 'static) -> Vec<T>
    where
        I: Send + Sync + 'static,
        T: Send + 'static,
    {
        let (count, next, (results, collected)) =
            (items.len(), AtomicUsize::new(0), mpsc::channel());
        let task: Task = Arc::new(move || {
            while let Some(item) = items.get(next.fetch_add(1, Ordering::Relaxed)) {
                let _ = results.send(work(item));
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
        let mut done = CopyThreads::shared(2).map((0..9).collect(), move |&item: &u32| {
            together.wait();
            item
        });
        done.sort();
        assert_eq!(done, Vec::from_iter(0..9));
    }
}

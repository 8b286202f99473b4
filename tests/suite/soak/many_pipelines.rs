//! Many pipelines in one process.

use super::{CLIP_FRAMES, clip, main_job, rounds};
use crate::case;
use crate::support::{Level, level, run};

fn output_of(description: &str) -> Vec<Vec<u8>> {
    run(description)
        .samples
        .iter()
        .map(crate::support::bytes_of)
        .collect()
}

case!(
    gives_the_pictures_of_one,
    [NoGpu, TestDriver, Gpu],
    timeout = 300,
    {
        let (pipelines, times) = (rounds(32, 4), rounds(10, 1));
        let properties = match level() {
            // A GeForce allows only a few NVENC sessions, and two backends would give different bytes.
            Level::Gpu => "backend=cuda",
            // x264's rate control depends on the timing of its threads.
            _ => "rc-mode=constqp",
        };
        // Neighbours get different pictures, so that a frame that strays to another pipeline shows.
        let jobs = [(96, 64), (64, 96)].map(|(width, height)| {
            let job = main_job(&clip(width, height, ""), times);
            format!("{job} {properties} ! appsink name=sink")
        });
        let alone = jobs.each_ref().map(|job| output_of(job));
        assert_eq!(alone[0].len(), times * CLIP_FRAMES);
        assert!(alone[0] != alone[1]);
        std::thread::scope(|scope| {
            for index in 0..pipelines {
                let (job, expected) = (&jobs[index % 2], &alone[index % 2]);
                scope.spawn(move || {
                    assert!(output_of(job) == *expected, "pipeline {index} differs")
                });
            }
        });
    }
);

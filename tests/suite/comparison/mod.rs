//! Runs generated pipelines with the plugin and without it, and compares what comes out. Each has a
//! "front", which ends at the decoder's source pad, and a "tail", which is all that follows.
//!
//! Without the plugin, decoding falls to libav, or on a GPU to upstream's nvcodec. Whatever finishes
//! there must finish with our elements, and give the same frames at the same times.

mod application;
mod footage;
mod frames;
mod graph;
mod scenario;
mod tails;
mod worker;

use std::sync::Mutex;
use std::{env, thread};

use application::Report;
use footage::FRAMES;
use scenario::{Clip, Scenario};
use worker::{Side, Worker};

use crate::case;

/// `all`, or words that the name of a pipeline must have. Without it, a sample runs.
const SELECTION: &str = "NVCODEC_TEST_PIPELINES";
/// How often the stock side runs again before a difference is put down to our elements. Some
/// pipelines have races of GStreamer's own, such as a query that waits behind a prerolled sink.
const REPEATS: usize = 25;

/// More workers would only queue for the driver.
const MAX_THREADS: usize = 8;

enum Verdict {
    Same,
    /// The stock elements fail, or differ from one run to the next, so there is nothing to compare with.
    NoReference(String),
    Fault(String),
}

fn selected() -> Vec<Scenario> {
    let seeds = crate::support::seeds(0..1);
    let Ok(words) = env::var(SELECTION) else {
        return seeds.flat_map(scenario::sample).collect();
    };
    let wanted = |scenario: &Scenario| {
        let name = scenario.to_string();
        let has = |word| name.split(' ').any(|part| part == word);
        words == "all" || words.split_whitespace().all(has)
    };
    seeds.flat_map(scenario::all).filter(wanted).collect()
}

fn judge(scenario: &Scenario, stock: &mut Worker, ours: &mut Worker) -> Verdict {
    if !scenario.clip.path(scenario.source).exists() {
        return Verdict::NoReference("the clip could not be made".into());
    }
    let expected = match stock.run(scenario) {
        Ok(report) if report.frames.is_empty() => return Verdict::NoReference("no frames".into()),
        Ok(report) => report,
        Err(failure) => return Verdict::NoReference(failure),
    };
    let matches = |report: &Report| frames::compare(scenario, &expected.frames, &report.frames);
    let fault = match ours.run(scenario) {
        // Every level can decode this clip, so our rank must have won.
        Ok(report) if scenario.clip == Clip::H264 && !report.used_our_decoder => {
            return Verdict::Fault("another decoder was chosen".into());
        }
        // Upstream's decoder loses its first frame where a pad of decodebin is linked late.
        Ok(report) if scenario.plays_whole_clip() && expected.decoded < FRAMES => {
            return match report.decoded {
                FRAMES => {
                    Verdict::NoReference("the stock decoder loses frames, and ours none".into())
                }
                count => Verdict::Fault(format!("{count} of {FRAMES} frames were decoded")),
            };
        }
        Ok(report) => match matches(&report) {
            Ok(()) => return Verdict::Same,
            Err(difference) => format!(
                "{difference}; the tail accepted {} frames of ours and {} of the stock decoder",
                report.decoded, expected.decoded
            ),
        },
        Err(failure) => failure,
    };
    let unsteady = (0..REPEATS).find_map(|_| stock.run(scenario).and_then(|it| matches(&it)).err());
    unsteady.map_or(Verdict::Fault(fault), |difference| {
        Verdict::NoReference(format!("differs from its own last run: {difference}"))
    })
}

fn judge_all(scenarios: &[Scenario]) -> Vec<Verdict> {
    let waiting = Mutex::new(scenarios.iter());
    let next = || waiting.lock().unwrap().next();
    let work = || {
        let (mut stock, mut ours) = (Worker::new(Side::Stock), Worker::new(Side::Ours));
        let verdicts = std::iter::from_fn(next).map(|scenario| {
            let verdict = judge(scenario, &mut stock, &mut ours);
            match &verdict {
                Verdict::Same => {}
                Verdict::NoReference(why) => println!("no reference: {scenario}: {why}"),
                Verdict::Fault(fault) => println!("FAULT: {scenario}: {fault}"),
            }
            verdict
        });
        verdicts.collect::<Vec<_>>()
    };
    let threads = thread::available_parallelism()
        .map_or(1, usize::from)
        .min(MAX_THREADS);
    thread::scope(|scope| {
        let threads: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        (threads.into_iter().flat_map(|it| it.join().unwrap())).collect()
    })
}

// Each worker limits the time of a pipeline, however many there are.
case!(pipelines, [NoGpu, TestDriver, Gpu], timeout = 86400, {
    worker::serve_if_asked();
    footage::make();
    let verdicts = judge_all(&selected());
    let count = |is: fn(&Verdict) -> bool| verdicts.iter().filter(|it| is(it)).count();
    let same = count(|verdict| matches!(verdict, Verdict::Same));
    let faults = count(|verdict| matches!(verdict, Verdict::Fault(_)));
    let summary = format!(
        "{} pipelines: {same} the same, {faults} faults, {} without a reference",
        verdicts.len(),
        verdicts.len() - same - faults
    );
    println!("{summary}");
    assert_eq!(faults, 0, "{summary}");
    assert!(2 * same > verdicts.len(), "too few ran: {summary}");
});

//! Measures each side of each case in a worker process with its own registry, and prints the table.

mod case;
mod clip;
mod measure;
mod table;
mod worker;

use std::path::PathBuf;
use std::process::ExitCode;

pub use case::{Area, Case, Measurement, Side, Target, Unit};
use clap::Parser;
pub use clip::Clip;
use gstnvcodec::testing::output_file::OutputFile;
pub use measure::{
    CUDA, Stopwatch, check_elements, context, launch, memory_gauge, percentile, throughput,
    throughput_of, wait_for,
};
use table::Row;
use worker::Workers;

#[derive(Parser)]
#[command(about = "Runs our elements and upstream's side by side")]
struct Arguments {
    /// Runs only the cases whose names contain one of these
    filters: Vec<String>,
    /// Leaves out the cases whose names contain this
    #[arg(long)]
    skip: Vec<String>,
    /// Prints the names of the cases
    #[arg(long)]
    list: bool,
    /// Runs of each side, of which the median counts
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Leaves out the other side of each case
    #[arg(long)]
    only_ours: bool,
    /// Also writes the results to this file
    #[arg(long)]
    json: Option<PathBuf>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

/// A folder beside this binary for registries and clips, which later runs reuse.
pub fn cache() -> PathBuf {
    let folder = std::env::current_exe()
        .unwrap()
        .with_file_name("compare-cache");
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

/// A path in the folder that `NVCODEC_TEST_DATA` names.
pub fn data(path: &str) -> PathBuf {
    let folder = std::env::var_os("NVCODEC_TEST_DATA");
    PathBuf::from(folder.expect("NVCODEC_TEST_DATA names the test data")).join(path)
}

fn all_cases() -> Vec<Case> {
    let mut cases: Vec<_> = inventory::iter::<Area>()
        .flat_map(|area| area.0())
        .collect();
    cases.sort_by_key(|case| case.name.split('/').next().map(str::to_owned));
    cases
}

/// Whether `--json` has written this file.
fn holds_results(file: &std::fs::File) -> bool {
    let rows = serde_json::from_reader::<_, Vec<serde_json::Value>>(std::io::BufReader::new(file));
    rows.is_ok_and(|rows| {
        rows.iter().all(|row| {
            ["case", "ours", "verdicts"]
                .iter()
                .all(|field| row.get(field).is_some())
        })
    })
}

pub fn main() -> ExitCode {
    let mut cases = all_cases();
    if worker::serve_if_asked(&cases) {
        return ExitCode::SUCCESS;
    }
    let arguments = Arguments::parse();
    cases.retain(|case| {
        let named = |parts: &[String]| parts.iter().any(|part| case.name.contains(part));
        (arguments.filters.is_empty() || named(&arguments.filters)) && !named(&arguments.skip)
    });
    if arguments.list {
        cases.iter().for_each(|case| println!("{}", case.name));
        return ExitCode::SUCCESS;
    }
    if let Err(error) = gstnvcodec::testing::driver::cuda::devices() {
        eprintln!("Leaving out the cases that need a GPU: {error}");
        cases.retain(|case| !case.needs_gpu);
    }
    if cases.is_empty() {
        eprintln!("No case to run. --list prints their names.");
        return ExitCode::FAILURE;
    }
    if arguments.only_ours {
        cases
            .iter_mut()
            .for_each(|case| case.peer = case::Peer::None);
    }

    let json = arguments
        .json
        .map(|path| OutputFile::new(&path, "benchmark results", holds_results));
    let json = match json.transpose() {
        Ok(json) => json,
        Err(error) => {
            eprintln!("{error}");
            return ExitCode::FAILURE;
        }
    };

    let mut workers = Workers::start(&cases, arguments.runs);
    let mut rows = Vec::new();
    for case in &cases {
        let row = Row::new(case, workers.ours(case), workers.peers(case));
        eprintln!("{}", row.progress());
        rows.push(row);
    }
    table::print(&rows);
    if let Some(Err(error)) =
        json.map(|file| file.write(&serde_json::to_vec_pretty(&rows).unwrap()))
    {
        eprintln!("{error}");
        return ExitCode::FAILURE;
    }
    ExitCode::from(u8::from(rows.iter().any(Row::failed)))
}

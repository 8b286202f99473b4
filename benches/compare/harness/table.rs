//! Judging the results against their targets, and printing them.

use serde::Serialize;

use super::worker::Outcome;
use super::{Case, Measurement, Target, Unit};

#[derive(Serialize)]
pub struct Row {
    case: String,
    ours: Outcome,
    /// The best first.
    peers: Vec<(String, Outcome)>,
    ratio: Option<f64>,
    verdicts: Vec<String>,
}

impl Row {
    pub fn new(case: &Case, ours: Outcome, mut peers: Vec<(String, Outcome)>) -> Self {
        let score = |outcome: &Outcome| outcome.as_ref().map_or(f64::MIN, Measurement::score);
        peers.sort_by(|a, b| score(&b.1).total_cmp(&score(&a.1)));
        let mut row = Self {
            case: case.name.clone(),
            ours,
            peers,
            ratio: None,
            verdicts: Vec::new(),
        };
        row.ratio = row.pair().map(|(ours, peer)| ours.score() / peer.score());
        row.verdicts = case
            .targets
            .iter()
            .map(|&target| row.judge(target))
            .collect();
        row
    }

    pub fn failed(&self) -> bool {
        self.ours.is_err() || (!self.peers.is_empty() && self.peer().is_none())
    }

    fn peer(&self) -> Option<&Measurement> {
        self.peers.first()?.1.as_ref().ok()
    }

    fn pair(&self) -> Option<(&Measurement, &Measurement)> {
        self.ours.as_ref().ok().zip(self.peer())
    }

    fn judge(&self, target: Target) -> String {
        let ours = self.ours.as_ref().ok();
        let value = ours.map(|ours| ours.value);
        let cpu = ours.and_then(|ours| ours.cpu_us_per_frame);
        let (wish, met) = match target {
            Target::Ratio(least) => (format!("{least}x"), self.ratio.map(|ratio| ratio >= least)),
            Target::AtLeast(least) => (format!(">= {least}"), value.map(|value| value >= least)),
            Target::AtMost(most) => (format!("<= {most}"), value.map(|value| value <= most)),
            Target::CpuRatio(most) => {
                let both = cpu.zip(self.peer().and_then(|peer| peer.cpu_us_per_frame));
                (
                    format!("CPU {most}x"),
                    both.map(|(ours, peer)| ours <= peer * most),
                )
            }
            Target::CpuAtMost(most) => (format!("CPU <= {most} us"), cpu.map(|us| us <= most)),
            Target::Cores(most) => {
                let fps = ours.filter(|ours| ours.unit == Unit::Fps).and(value);
                (
                    format!("{most} cores"),
                    cpu.zip(fps).map(|(us, fps)| us * fps / 1e6 <= most),
                )
            }
        };
        let verdict = met.map_or("not measured", |met| if met { "met" } else { "MISSED" });
        format!("{wish} {verdict}")
    }

    fn sides(&self) -> impl Iterator<Item = (&str, &Outcome)> {
        let peers = self.peers.iter().map(|(name, outcome)| (&**name, outcome));
        [("ours", &self.ours)].into_iter().chain(peers)
    }

    /// All that is known about the case, on one line.
    pub fn progress(&self) -> String {
        let side = |(name, outcome)| {
            let remark = remark(outcome).map(|text| format!(" [{text}]"));
            format!(
                "{name} {} (CPU {}){}",
                figure(outcome),
                cpu(outcome),
                remark.unwrap_or_default()
            )
        };
        let sides: Vec<_> = self.sides().map(side).collect();
        format!("{}: {}", self.case, sides.join(", "))
    }

    fn cells(&self) -> [String; 8] {
        let peer = self.peers.first();
        [
            self.case.clone(),
            figure(&self.ours),
            cpu(&self.ours),
            peer.map_or("-".into(), |peer| peer.0.clone()),
            peer.map_or("-".into(), |peer| figure(&peer.1)),
            peer.map_or("-".into(), |peer| cpu(&peer.1)),
            self.ratio
                .map_or("-".into(), |ratio| format!("{ratio:.2}x")),
            self.verdicts.join(", "),
        ]
    }
}

fn figure(outcome: &Outcome) -> String {
    outcome.as_ref().map_or("FAILED".into(), |result| {
        let decimals = if result.value.abs() < 100.0 { 2 } else { 0 };
        format!("{:.decimals$} {}", result.value, result.unit.symbol())
    })
}

fn cpu(outcome: &Outcome) -> String {
    let time = outcome
        .as_ref()
        .ok()
        .and_then(|result| result.cpu_us_per_frame);
    time.map_or("-".into(), |us| format!("{us:.0} us"))
}

fn remark(outcome: &Outcome) -> Option<&String> {
    outcome
        .as_ref()
        .map_or_else(Some, |result| result.note.as_ref())
}

/// Prints a Markdown table, and the notes and failures under it.
pub fn print(rows: &[Row]) {
    let headings = [
        "Case",
        "Ours",
        "CPU/frame",
        "Peer",
        "Peer's",
        "CPU/frame",
        "Ratio",
        "Target",
    ];
    let mut lines = vec![headings.map(String::from)];
    lines.extend(rows.iter().map(Row::cells));
    let widths: [usize; 8] =
        std::array::from_fn(|column| lines.iter().map(|line| line[column].len()).max().unwrap());
    lines.insert(1, widths.map(|width| "-".repeat(width)));
    println!();
    for line in lines {
        let pad = |(cell, width): (&String, usize)| format!("{cell:width$}");
        let cells: Vec<_> = line.iter().zip(widths).map(pad).collect();
        println!("| {} |", cells.join(" | "));
    }
    println!();
    for row in rows {
        for (side, outcome) in row.sides() {
            if let Some(remark) = remark(outcome) {
                println!("- {}, {side}: {remark}", row.case);
            }
        }
    }
}

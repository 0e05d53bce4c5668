//! The results as Markdown.

use super::probe::RESIDENT_BYTES;
use super::rows::{MIB, Row};
use super::runner::Runner;
use super::stats::{Goal, Pair, Quartiles};

pub fn print_results(rows: &[Row], samples: &[Vec<Pair>]) {
    println!(
        "| Work | Standpipe | Reference | Median ratio (quartiles) | Must reach | Aim | Reached |"
    );
    println!("|---|--:|--:|--:|---|---|---|");
    for (row, samples) in rows.iter().zip(samples) {
        println!("| {} |", cells(row, samples).join(" | "));
    }
    println!(
        "\nA rate ratio is the reference's time over ours; a cost ratio is ours over the reference's."
    );
}

pub fn print_peer_settings(rows: &[Row], runner: &Runner) {
    if runner.peer_versions.is_empty() {
        return;
    }
    println!("\nPeers: {}.\n", runner.peer_versions.join(", "));
    println!("| Work | The peer's fastest settings |\n|---|---|");
    for row in rows {
        if let Some(settings) = runner.best_settings(row) {
            println!("| {} | `{settings}` |", row.name);
        }
    }
}

fn cells(row: &Row, samples: &[Pair]) -> [String; 7] {
    let show = if row.ours.name == RESIDENT_BYTES { memory } else { time };
    let median = |side: fn(&Pair) -> f64| show(Quartiles::of(samples.iter().map(side)).median);
    let ratios = row.goal.ratios(samples);
    [
        row.name.clone(),
        median(|pair| pair.ours),
        format!("{}: {}", row.reference.label(), median(|pair| pair.reference)),
        format!("{:.2} ({:.2} to {:.2})", ratios.median, ratios.lower, ratios.upper),
        bound(row.requirement()),
        bound(row.aim),
        reached(row, ratios.median).to_owned(),
    ]
}

fn bound(goal: Option<Goal>) -> String {
    match goal {
        Some(Goal::RateAtLeast(least)) => format!("rate ≥ {least}"),
        Some(Goal::CostAtMost(most)) => format!("cost ≤ {most}"),
        None => String::new(),
    }
}

fn reached(row: &Row, ratio: f64) -> &'static str {
    match [row.requirement(), row.aim].map(|goal| goal.map(|it| it.is_met_by(ratio))) {
        [_, Some(true)] => "aim",
        [Some(true), _] => "must",
        [Some(false), _] => "**short**",
        [None, _] => "no",
    }
}

fn time(nanoseconds: f64) -> String {
    match nanoseconds {
        ..10.0 => format!("{nanoseconds:.2} ns"),
        ..1e3 => format!("{nanoseconds:.1} ns"),
        ..1e6 => format!("{:.2} µs", nanoseconds / 1e3),
        ..1e9 => format!("{:.2} ms", nanoseconds / 1e6),
        _ => format!("{:.2} s", nanoseconds / 1e9),
    }
}

fn memory(bytes: f64) -> String {
    format!("{:.2} MiB", bytes / MIB as f64)
}

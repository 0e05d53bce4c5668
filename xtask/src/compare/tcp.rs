//! Puts and gets over TCP under the default settings, beside raw UCX's.

use super::rows::{KIB, MIB, Reference, Row};
use super::run::Run;
use super::stats::Goal::RateAtLeast;

pub fn default_rows() -> Vec<Row> {
    let row = |(case, size, bytes)| {
        let ours = Run::BenchOverTcp { transfers: "auto", case, bytes }.figure(case);
        let ucx = Reference::Measured("UCX", Run::UcxOverTcp { case, bytes }.figure(case));
        Row::new(format!("tcp-default-{case}-{size}"), ours, ucx, RateAtLeast(0.9)).aim(1.0)
    };
    let work = [
        ("put", "64KiB", 64 * KIB),
        ("put", "1MiB", MIB),
        ("put", "16MiB", 16 * MIB),
        ("put-exposed", "1MiB", MIB),
        ("get", "64KiB", 64 * KIB),
        ("get", "1MiB", MIB),
        ("get", "16MiB", 16 * MIB),
    ];
    work.map(row).into()
}

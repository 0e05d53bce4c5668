//! The limits of `docs/settings.md` that no other topic meets: a job works at each, and one step
//! further it is refused by name.

use std::mem::MaybeUninit;
use std::time::Duration;

use standpipe::firehose::{Budget, Firehose, Mlock};
use standpipe::port::{AGENT, WindowSetup};
use standpipe::window::Window;
use standpipe::{Config, Error, Job, Limit, Limits, Message};
use tempfile::NamedTempFile;

use crate::support::*;

type Setter = fn(Config, usize) -> Config;

/// Each setting's method, its highest value, and what a refusal says.
const HIGHEST: [(Setter, usize, [&str; 2]); 11] = [
    (Config::contexts, 64, ["contexts", "64"]),
    (Config::handlers, 1 << 16, ["handlers", "65536"]),
    (Config::medium, 16 << 20, ["medium", "16 MiB"]),
    (Config::ring_slots, 1 << 16, ["ring_slots", "65536"]),
    (Config::ring_bytes, 64 << 20, ["ring_bytes", "64 MiB"]),
    (Config::descriptors, 1 << 16, ["descriptors", "65536"]),
    (Config::posts, 1 << 16, ["posts", "65536"]),
    (Config::allocations, 1 << 16, ["allocations", "65536"]),
    (Config::exposures, 1 << 14, ["exposures", "16384"]),
    (Config::teams, 64, ["teams", "64"]),
    (Config::scratch, 1 << 30, ["scratch", "1 GiB"]),
];

#[track_caller]
fn assert_names<T>(outcome: Result<T, impl ToString>, phrases: &[&str]) {
    let message = outcome.err().expect("it was accepted").to_string();
    assert!(phrases.iter().all(|phrase| message.contains(phrase)), "{message}");
}

/// Sends the longest medium, under the highest number.
fn use_the_limits(job: &Job) -> standpipe::Result<()> {
    let message = Message::<[u8]>::new((job.limits().handlers - 1) as u16);
    job.on(message, |heard: &mut Vec<u8>, _, bytes| heard.extend(bytes))?;
    let (mut cx, payload) = (job.context(Vec::<u8>::new())?, noise(job.limits().medium));
    cx.send((job.rank() + 1) % job.ranks(), message, &payload)?;
    assert!(cx.finish()? == payload);
    Ok(())
}

#[test]
fn each_setting_works_at_its_highest_and_is_refused_by_name_above_that() {
    for (set, highest, phrases) in HIGHEST {
        let start = |value| set(Config::default(), value).threads(2, use_the_limits);
        start(highest).unwrap();
        assert_names(start(highest + 1), &phrases);
        assert_names(start(2 * highest), &phrases);
        // This can also pass a limit on the product of two settings.
        assert_names(start(usize::MAX), &phrases[..1]);
    }
}

#[test]
fn a_job_has_4096_contexts_and_no_more() {
    let config = Config::default().contexts(64);
    config.threads(64, use_the_limits).unwrap();
    assert_names(config.threads(65, use_the_limits), &["4096", "65 ranks of 64"]);
}

#[test]
fn lanes_shrink_as_a_job_grows_unless_they_are_set() {
    let lanes = |config: Config, ranks| {
        let sizes = |job: &Job| Ok((job.limits().ring_slots, job.limits().ring_bytes));
        config.contexts(16).threads(ranks, sizes).unwrap()[0]
    };
    assert_eq!(lanes(Config::default(), 2), (1024, 256 << 10));
    assert_eq!(lanes(Config::default(), 3), (512, 128 << 10));
    assert_eq!(lanes(Config::default(), 32), (128, 16 << 10));
    assert_eq!(lanes(Config::default().ring_slots(1024).ring_bytes(1 << 20), 32), (1024, 1 << 20));
}

#[test]
fn rings_that_do_not_fit_the_address_space_are_named() {
    let program = Program::of_ranks(pass_round_the_ring).after_shell("ulimit -v 2097152");
    let program = program.with("STANDPIPE_SEGMENT", "1M").with("STANDPIPE_MEDIUM", "16M");
    program.threaded(8).said(1, &["for rings", "STANDPIPE_MEDIUM"]);
}

#[test]
fn a_segment_is_under_2_to_the_48_bytes() {
    let mut limits = Limits::SMALL;
    limits.segment = (1 << 48) - 1;
    limits.geometry().unwrap();
    limits.segment += 1;
    assert_names(limits.geometry(), &["segment", "2^48"]);
}

fn window(file: &NamedTempFile) -> Window {
    file.as_file().set_len(1 << 20).unwrap();
    Window::open(file, 0, 1 << 20).unwrap()
}

#[test]
fn a_window_has_segments_of_up_to_a_gibibyte() {
    let mut limits = Limits::SMALL;
    limits.segment = 1 << 30;
    assert_ne!(WindowSetup::new(AGENT, limits).window_bytes(), 0);

    let agent = window(&NamedTempFile::new().unwrap()).as_agent(false);
    assert_names(Config::default().segment((1 << 30) + 1).window(agent), &["segments", "1 GiB"]);
}

#[test]
fn a_host_keeps_no_more_than_a_gibibyte_of_tables_for_its_agent() {
    let (file, config) = (NamedTempFile::new().unwrap(), Config::default());
    // It leaves its limits in the window.
    let agent = config.clone().teams(3).scratch(1 << 30).join_timeout(Duration::ZERO);
    assert_names(agent.window(window(&file).as_agent(false)), &["nobody answered"]);
    assert_names(config.window(window(&file)), &["the agent's limits", "1 GiB"]);
}

#[test]
fn a_cache_has_1024_holders() {
    let budget = Budget::local(1 << 16, 4);
    let mut storage = vec![MaybeUninit::uninit(); Firehose::storage_bytes(&budget, 1024)];
    let too_many = Error::OverLimit { limit: Limit::Holders, asked: 1025, most: 1024 };
    assert_eq!(Firehose::new(budget, 1025, &Mlock, &mut storage).err(), Some(too_many));

    let cache = Firehose::new(budget, 1024, &Mlock, &mut storage).unwrap();
    let _all = Vec::from_iter((0..1024).map(|_| cache.holder().unwrap()));
    assert_eq!(
        cache.holder().err(),
        Some(Error::Exhausted { limit: Limit::Holders, capacity: 1024 })
    );
}

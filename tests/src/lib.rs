//! The conformance suite that every transport runs, and a seeded simulator of whole jobs.
//!
//! A failure names its seed. `SIM_SEED=N cargo test -p standpipe-tests NAME` runs that seed alone.

pub mod census;
pub mod conformance;
pub mod hosted;
pub mod layouts;
pub mod mail;
pub mod outcomes;
pub mod party;
pub mod paths;
pub mod placed;
pub mod plots;
pub mod sim;
pub mod teamwork;

/// The manual's code runs as doctests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../README.md")]
    struct Readme;

    #[doc = include_str!("../../docs/tutorial.md")]
    struct Tutorial;

    #[doc = include_str!("../../docs/messages.md")]
    struct Messages;

    #[doc = include_str!("../../docs/memory.md")]
    struct Memory;

    #[doc = include_str!("../../docs/transfers.md")]
    struct Transfers;

    #[doc = include_str!("../../docs/teams.md")]
    struct Teams;

    #[doc = include_str!("../../docs/progress.md")]
    struct Progress;

    #[doc = include_str!("../../docs/launcher.md")]
    struct Launcher;

    #[doc = include_str!("../../docs/firehose.md")]
    struct Firehose;

    #[doc = include_str!("../../docs/firmware.md")]
    struct Firmware;

    #[doc = include_str!("../../docs/rpmsg.md")]
    struct Rpmsg;

    #[doc = include_str!("../../docs/devices.md")]
    struct Devices;
}

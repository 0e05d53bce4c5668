//! Ranks on one host. They share one anonymous, sparse file, laid out for them alone: a control block
//! with each rank's generations, each rank's registration table, the rings with their
//! pool of lanes, then each rank's segment. Only pages in use take memory, and a rank holds one
//! descriptor however large the job is.

mod attach;
mod available;
mod control;
mod crowding;
mod doorbell;
mod fork;
mod fork_generation;
mod handover;
mod host_map;
mod lanes;
mod layout;
mod local_ranks;
mod mapping;
mod memory;
mod pages;
mod platform;
mod ranges;
mod segment;
mod sparse;
mod stats;

pub use self::control::{
    Control, FORMAT, MAX_LOCAL_ENDPOINTS, MAX_RANKS, Sleepers, check_host_size, check_job_size,
};
pub use self::crowding::CpuAllowance;
pub use self::doorbell::Doorbell;
pub use self::fork::{
    close_in_children, copy_for_children, keep_from_children, stop_closing, stop_copying,
};
pub use self::fork_generation::ForkGeneration;
pub use self::handover::{check_same_user, receive_file, send_file};
pub use self::host_map::{HostMap, Stretch};
pub use self::local_ranks::LocalRanks;
pub use self::mapping::{Mapping, claim_inherited, copy_inherited, replace_inherited};
pub use self::memory::{default_segment, share_of, shareable};
pub use self::pages::Pages;
#[cfg(feature = "ucx")]
pub use self::platform::PollableNetwork;
pub use self::platform::{LinuxPlatform, PANIC_STATUS, RankKind};

/// A number that no other program can guess.
pub fn random() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one(())
}

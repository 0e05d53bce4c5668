//! Ranks on one host. A job is one anonymous, sparse file that every rank maps: a control block
//! with each rank's generations, each rank's board, the rings of every pair of endpoints, then each rank's segment. Only pages in
//! use take memory, and a rank holds one descriptor however large the job is.

mod attach;
mod birthplace;
mod control;
mod doorbell;
mod fork;
mod handover;
mod host;
mod layout;
mod mapping;
mod memory;
mod pages;
mod stats;

pub use self::birthplace::Birthplace;
pub use self::control::{Control, FORMAT, MAX_ENDPOINTS, admit_size};
pub use self::doorbell::Doorbell;
pub use self::fork::{copy_for_children, keep_from_children, stop_copying};
pub use self::handover::{admit_user, receive_file, send_file};
#[cfg(feature = "ucx")]
pub use self::host::Reaching;
pub use self::host::{Host, Kind, PANIC_STATUS, has_membarrier};
pub use self::mapping::{Mapping, claim_inherited, copy_inherited, replace_inherited};
pub use self::memory::{default_segment, share_of, shareable};
pub use self::pages::Pages;

/// A number that no other program can guess.
pub fn random() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one(())
}

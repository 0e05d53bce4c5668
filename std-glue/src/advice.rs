//! Names a setting in an error's text, if changing that setting would help.
//!
//! An [`Error`] does not say which job it came from, and is often printed after that job has been
//! dropped. So the process remembers what it needs of each job that it starts, and names a variable
//! only if every one of those jobs followed the variable.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use standpipe_core::port::{self, AGENT, HOST, WindowSetup};
use standpipe_core::{Error, Limit, Limits};

use crate::firehose::memlock_limit;
use crate::shm::{MAX_LOCAL_ENDPOINTS, shareable};
use crate::{Config, backlog};

// Relaxed: a job's errors come after its start, and these words publish nothing else.
static HAS_JOB: AtomicBool = AtomicBool::new(false);
/// The [`Variables`] that some job of this process ignores.
static IGNORED: AtomicU32 = AtomicU32::new(0);
/// The greatest, over this process's jobs, of the ranks, the ranks on this host, and the segment.
static LOCAL_RANKS: AtomicUsize = AtomicUsize::new(1);
static SEGMENT: AtomicU64 = AtomicU64::new(0);
/// A bit for each rank that is the other side of a window, and so has a segment of its own size.
static WINDOW_PEERS: AtomicU32 = AtomicU32::new(0);

/// The environment variables that errors name.
#[derive(Clone, Copy)]
pub enum Variable {
    Contexts,
    Handlers,
    RingSlots,
    RingBytes,
    Medium,
    Descriptors,
    Backlog,
    Posts,
    Allocations,
    Exposures,
    Teams,
    Segment,
    JoinTimeout,
}

impl Variable {
    const fn name(self) -> &'static str {
        match self {
            Self::Contexts => "STANDPIPE_CONTEXTS",
            Self::Handlers => "STANDPIPE_HANDLERS",
            Self::RingSlots => "STANDPIPE_RING_SLOTS",
            Self::RingBytes => "STANDPIPE_RING_BYTES",
            Self::Medium => "STANDPIPE_MEDIUM",
            Self::Descriptors => "STANDPIPE_DESCRIPTORS",
            Self::Backlog => "STANDPIPE_BACKLOG",
            Self::Posts => "STANDPIPE_POSTS",
            Self::Allocations => "STANDPIPE_ALLOCATIONS",
            Self::Exposures => "STANDPIPE_EXPOSURES",
            Self::Teams => "STANDPIPE_TEAMS",
            Self::Segment => "STANDPIPE_SEGMENT",
            Self::JoinTimeout => "STANDPIPE_JOIN_TIMEOUT",
        }
    }

    /// Whether this process has started a job, and all of its jobs follow the variable.
    fn is_followed(self) -> bool {
        HAS_JOB.load(Relaxed) && IGNORED.load(Relaxed) & Variables::NONE.with(self).0 == 0
    }
}

/// A set of variables, with one bit for each.
#[derive(Clone, Copy, Debug)]
pub struct Variables(u32);

impl Variables {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(u32::MAX);

    pub const fn with(self, variable: Variable) -> Self {
        Self(self.0 | 1 << variable as u32)
    }
}

/// Makes the core's errors ask this module for advice.
pub fn install() {
    port::set_advisor(setting_for);
}

impl Config {
    /// Records that a job is starting with these settings.
    pub(crate) fn note_start(&self) {
        install();
        IGNORED.fetch_or(self.ignored.0, Relaxed);
        HAS_JOB.store(true, Relaxed);
    }
}

/// Records a job's size, which bounds its contexts and its segment.
pub fn note_size(local_ranks: usize, segment: u64) {
    LOCAL_RANKS.fetch_max(local_ranks, Relaxed);
    SEGMENT.fetch_max(segment, Relaxed);
}

/// Records which limits are the other side's, once a window's host has adopted its agent's.
pub fn note_window(window: &WindowSetup) {
    let is_host = window.setup.rank == HOST;
    WINDOW_PEERS.fetch_or(1 << if is_host { AGENT } else { HOST }, Relaxed);
    let is_format_1 = window.format == 1;
    let adopted = [
        (Variable::Contexts, true),
        (Variable::Medium, true),
        (Variable::Teams, true),
        (Variable::Segment, is_format_1 || window.maps_segments),
        (Variable::Exposures, is_format_1),
    ];
    for (variable, _) in adopted.into_iter().filter(|&(_, is_adopted)| is_host && is_adopted) {
        IGNORED.fetch_or(Variables::NONE.with(variable).0, Relaxed);
    }
}

/// The text ` (A, B)`, of those `variables` that this process's jobs follow. It is empty for none.
pub fn names(variables: &[Variable]) -> String {
    let names = Vec::from_iter(variables.iter().filter(|it| it.is_followed()).map(|it| it.name()));
    if names.is_empty() { String::new() } else { format!(" ({})", names.join(", ")) }
}

/// The setting that would let the failed operation succeed, if there is one.
fn setting_for(error: &Error) -> Option<&'static str> {
    const MEMLOCK: &str = "ulimit -l";
    let (variable, can_be_raised) = match *error {
        // The limit is that of the peer's process, and a peer without one gives another error.
        Error::PeerExhausted { limit: Limit::LockedMemory, .. } => return Some(MEMLOCK),
        Error::Exhausted { limit: Limit::LockedMemory, .. } => {
            return memlock_limit().map(|_| MEMLOCK);
        }
        Error::OverLimit { limit, asked, .. } => variable_for(limit, asked)?,
        Error::Exhausted { limit, capacity } => variable_for(limit, capacity.saturating_add(1))?,
        Error::NoSuchContext { context, .. } => {
            let most = port::MAX_CONTEXTS.min(MAX_LOCAL_ENDPOINTS / LOCAL_RANKS.load(Relaxed));
            (Variable::Contexts, context < most)
        }
        Error::SegmentFull { rank: rank @ (HOST | AGENT), .. }
            if WINDOW_PEERS.load(Relaxed) & 1 << rank != 0 =>
        {
            return None;
        }
        Error::SegmentFull { bytes, .. } => {
            // A default segment is the rank's share, rounded down to whole MiB.
            let needed = (SEGMENT.load(Relaxed) + (1 << 20)).max(bytes as u64);
            (Variable::Segment, needed <= shareable() / LOCAL_RANKS.load(Relaxed) as u64)
        }
        _ => return None,
    };
    (can_be_raised && variable.is_followed()).then_some(variable.name())
}

/// The variable that sets `limit`, and whether the limit can be as high as `needed`.
fn variable_for(limit: Limit, needed: usize) -> Option<(Variable, bool)> {
    let mut limits = Limits::SMALL;
    let (variable, field, value) = match limit {
        Limit::Backlog => return Some((Variable::Backlog, needed as u64 <= backlog::MOST_BYTES)),
        Limit::Payload | Limit::Element => {
            let medium = needed.max(limits.medium).checked_next_power_of_two()?;
            (Variable::Medium, &mut limits.medium, medium)
        }
        Limit::MessageNumber => (Variable::Handlers, &mut limits.handlers, needed.checked_add(1)?),
        Limit::Descriptors => (Variable::Descriptors, &mut limits.descriptors, needed),
        Limit::Posts => (Variable::Posts, &mut limits.posts, needed),
        Limit::Allocations => (Variable::Allocations, &mut limits.allocations, needed),
        Limit::Exposures => (Variable::Exposures, &mut limits.exposures, needed),
        Limit::Teams => (Variable::Teams, &mut limits.teams, needed),
        _ => return None,
    };
    *field = value;
    Some((variable, limits.geometry().is_ok()))
}

//! Where a runner puts plots, and how it means transfers to travel.

use standpipe::Counter;

use crate::party::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    Segment,
    Exposed,
}

impl Memory {
    pub const BOTH: [Self; 2] = [Self::Segment, Self::Exposed];
}

/// What moves the bytes of a put or a get.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carrier {
    Copy,
    /// But for single values, which go by messages.
    Attach,
    Card,
    Messages,
    /// Short transfers go by messages, and so do those whose system call fails.
    AttachOrMessages,
    /// It differs from pair to pair.
    Any,
}

impl Carrier {
    /// The carriers that have counters of their own, with those of their puts and gets.
    pub const COUNTED: [(Self, [Counter; 2]); 4] = [
        (Self::Copy, [Counter::PutsMapped, Counter::GetsMapped]),
        (Self::Attach, [Counter::PutsAttached, Counter::GetsAttached]),
        (Self::Card, [Counter::PutsByCard, Counter::GetsByCard]),
        (Self::Messages, [Counter::PutsByMessage, Counter::GetsByMessage]),
    ];

    /// Whether a transfer that is meant for this carrier may be counted under `other`.
    pub fn allows(self, other: Self) -> bool {
        match self {
            Self::Any => true,
            Self::Attach | Self::AttachOrMessages => matches!(other, Self::Attach | Self::Messages),
            _ => self == other,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Paths {
    pub segments: Path,
    /// To the exposed memory of other ranks.
    pub exposed: Carrier,
    pub plots: Memory,
}

impl Paths {
    pub fn with_exposed_plots(exposed: Carrier) -> Self {
        Self { segments: Path::Mapped, exposed, plots: Memory::Exposed }
    }

    /// For a job whose ranks all reach each other over UCX.
    pub fn over_ucx(plots: Memory) -> Self {
        Self { segments: Path::Card, exposed: Carrier::Card, plots }
    }

    pub(crate) fn carrier(&self, memory: Memory, is_own_rank: bool) -> Carrier {
        match (self.segments, memory) {
            (Path::Messages, _) => Carrier::Messages,
            _ if is_own_rank => Carrier::Copy,
            (_, Memory::Exposed) => self.exposed,
            (Path::Mapped, Memory::Segment) => Carrier::Copy,
            (Path::MappedWithinRank, Memory::Segment) => Carrier::Messages,
            (Path::Card, Memory::Segment) => Carrier::Card,
        }
    }
}

impl From<Path> for Paths {
    fn from(segments: Path) -> Self {
        Self { segments, exposed: Carrier::Any, plots: Memory::Segment }
    }
}

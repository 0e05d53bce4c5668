//! What can go wrong, and the limits that errors name.

use core::fmt;

use thiserror::Error;

use crate::advice::{Advice, Explanation};

use crate::protocol_set::Protocols;

/// The result of a Standpipe operation.
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// Why an operation was refused or failed.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its variant and fields")]
// Whole words move in fewer instructions.
#[repr(u32)]
pub enum Error {
    #[error("there is no room towards that peer: poll, then try again")]
    WouldBlock,
    #[error("the wait passed the context's timeout")]
    TimedOut,
    #[error("{}{}", Excess { limit: *limit, asked: *asked, most: *most }, Advice(self))]
    OverLimit { limit: Limit, asked: usize, most: usize },
    #[error("all {capacity} {limit} are in use{}", Advice(self))]
    Exhausted { limit: Limit, capacity: usize },
    #[error("rank {rank} has no room for {bytes} more bytes in its segment{}", Advice(self))]
    SegmentFull { rank: usize, bytes: usize },
    #[error("the system cannot back {bytes} more bytes of shared memory")]
    OutOfMemory { bytes: usize },
    #[error("there is no rank {rank} in a job or a team of {ranks}")]
    NoSuchRank { rank: usize, ranks: usize },
    #[error("there is no context {context} in a rank of {contexts}{}", Advice(self))]
    NoSuchContext { context: usize, contexts: usize },
    #[error("context {context} has been opened before")]
    ContextTaken { context: usize },
    #[error("rank {rank} has messages for a context that it never opened")]
    ContextNotOpen { rank: usize },
    #[error("only context 0 allocates and calls collectives")]
    NotContextZero,
    #[error("the ranks called different collectives, or gave different arguments")]
    CollectiveMismatch,
    #[error("the range leaves the memory that the pointer names")]
    OutOfBounds,
    #[error("rank {rank} has freed or withdrawn that memory, or has restarted since")]
    StalePointer { rank: usize },
    #[error("the word is not aligned to its size, or its owner has no atomics of that size")]
    Misaligned,
    #[error("the pointer is to rank {rank}, and this operation needs another")]
    WrongRank { rank: usize },
    #[error("the memory of rank {rank} is not mapped here")]
    NotMapped { rank: usize },
    #[error("the pointer is not a whole live allocation of that kind")]
    NotAllocated,
    #[error("rank {rank} has no handler for message {number}")]
    UnknownHandler { rank: usize, number: u16 },
    #[error("the handler of message {number} on rank {rank} is for another type of state")]
    WrongState { rank: usize, number: u16 },
    #[error("the handler of message {number} on rank {rank} is for another type of payload")]
    WrongPayload { rank: usize, number: u16 },
    #[error("the handler of message {number} on rank {rank} could not send its reply")]
    ReplyFailed { rank: usize, number: u16 },
    #[error("at least {count} more errors came while the context had no room to keep them")]
    ErrorsDropped { count: usize },
    #[error("work was posted for another type of state than this context has")]
    WrongWorkState,
    #[error("message {number} already has a handler")]
    HandlerTaken { number: u16 },
    #[error("a hint cannot be honoured for this message in this job")]
    UnsupportedHint,
    #[error("the message was answered already, is itself a reply, or has the NO_REPLY hint")]
    CannotReply,
    #[error("the handle belongs to another context")]
    ForeignHandle,
    #[error("rank {rank} died, restarted, or left without finishing{}", Explanation(*rank))]
    PeerLost { rank: usize },
    #[error("rank {rank} has finished")]
    PeerFinished { rank: usize },
    #[error("rank {rank} has exposed that memory for reading only")]
    ReadOnly { rank: usize },
    #[error("the memory is inside the value that owns it: box it")]
    InlineMemory,
    #[error("the pointer is not to exposed memory")]
    NotExposed,
    #[error("the memory is still being accessed, or is pinned by a peer or a pin")]
    StillReachable,
    #[error("rank {rank} has no pinner")]
    NoPinner { rank: usize },
    #[error("rank {rank} has another pin budget than this one")]
    BudgetMismatch { rank: usize },
    #[error("rank {rank} cannot pin the memory: it has run out of {limit}{}", Advice(self))]
    PeerExhausted { rank: usize, limit: Limit },
    #[error("the pinner of rank {rank} refused the memory")]
    PeerRefused { rank: usize },
    #[error("the card failed an operation to rank {rank}, or its link was closed by a timeout")]
    CardFailed { rank: usize },
    #[error("the system refused to pin the memory, with error {code}")]
    PinRefused { code: i32 },
    #[error("the cache would not hear of that memory's end, so it cannot keep it pinned")]
    NotCached,
    #[error("the remote layout has {remote} elements, and the local one has {local}")]
    TotalsDiffer { remote: usize, local: usize },
    #[error("the pieces of the destination overlap")]
    Overlap,
    #[error("the algorithm that was forced cannot serve this shape and this memory")]
    Inapplicable,
    #[error("the domain was made without that operation, or its type does not have it")]
    NotInDomain,
    #[error("the team has been freed")]
    NoSuchTeam,
    #[error("only the world can quiesce, and only other teams can be freed")]
    WrongTeam,
    #[error("the buffer is not one block for each of the team's {ranks} ranks")]
    UnevenBlocks { ranks: usize },
    #[error("this side has window format {ours}, and the other has format {theirs}")]
    WindowFormat { ours: u32, theirs: u32 },
    #[error("the two sides of the window have different limits")]
    WindowMismatch,
    #[error("the window's contents make no sense")]
    WindowCorrupt,
    #[error("a frame in the window failed its checksum: check the cache hooks of both sides")]
    WindowDamaged,
    #[error("the other side of the window has missed its heartbeat")]
    WindowSilent,
    #[error("the client was set up for messages only")]
    MessagesOnly,
    #[error("this needs Suite::{0}, which the client was set up without")]
    MissingProtocol(&'static str),
    #[error("this needs the protocol {protocol}, which rank {rank} was built without")]
    PeerLacksProtocol { protocol: Protocols, rank: usize },
    #[error("invalid set-up: {0}")]
    InvalidSetup(&'static str),
    #[error("a buffer or a list of counts has {len} elements, and should have {expected}")]
    WrongLength { len: usize, expected: usize },
    #[error("rank {rank} of the team needs room for {needed} bytes, and its buffer has less")]
    BufferTooSmall { rank: usize, needed: usize },
}

/// The text of [`Error::OverLimit`].
struct Excess {
    limit: Limit,
    asked: usize,
    most: usize,
}

impl fmt::Display for Excess {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { limit, asked, most } = self;
        if *limit == Limit::Window {
            write!(formatter, "the window has {most} bytes, and the agent needs {asked}")
        } else {
            write!(formatter, "{asked} is over the limit of {most} {limit}")
        }
    }
}

/// A fixed capacity. On Linux, the text of an error about one names the setting that would raise it.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its variant")]
pub enum Limit {
    #[error("bytes in a medium message or reply")]
    Payload,
    #[error("arguments of a message")]
    Arguments,
    #[error("as a message number")]
    MessageNumber,
    #[error("elements that were prepared")]
    Prepared,
    #[error("descriptors")]
    Descriptors,
    #[error("bytes for a context's deferred messages")]
    Backlog,
    #[error("slots for posted work")]
    Posts,
    #[error("live allocations")]
    Allocations,
    #[error("collectives in flight")]
    Collectives,
    #[error("teams")]
    Teams,
    #[error("bytes in an element of a reduction")]
    Element,
    #[error("dimensions of a strided layout")]
    Dimensions,
    #[error("dimensions of a torus")]
    Axes,
    #[error("bytes in the payload of a peer completion")]
    Completion,
    #[error("bytes in the window")]
    Window,
    #[error("bytes of storage that were given")]
    Storage,
    #[error("exposures")]
    Exposures,
    #[error("regions in this context's share of that rank's pin budget")]
    Share,
    #[error("peers that can share a pin budget at once")]
    Sharers,
    #[error("bytes in the arguments of a remote callback")]
    CallbackArguments,
    #[error("bytes in the pin budget")]
    PinnedBytes,
    #[error("regions in the pin budget")]
    PinnedRegions,
    #[error("bytes in the budget's prepinned allowance")]
    PrepinnedBytes,
    #[error("regions in the budget's prepinned allowance")]
    PrepinnedRegions,
    #[error("bytes in one pin, in whole pages (the budget's region_bytes)")]
    RegionBytes,
    #[error("further pages that pins can hold at once (twice the budget's regions)")]
    HeldPages,
    #[error("holders of the cache")]
    Holders,
    #[error("bytes that the process may lock")]
    LockedMemory,
    #[error("registrations that the device has room for")]
    Registrations,
    #[error("places for the program's clients that have a pinner")]
    Pinners,
}

impl Limit {
    /// Refuses `asked` if it is more than `most`.
    #[inline]
    pub(crate) fn admit(self, asked: usize, most: usize) -> Result<()> {
        if asked <= most {
            return Ok(());
        }
        Err(Error::OverLimit { limit: self, asked, most })
    }

    pub(crate) fn exhausted(self, capacity: usize) -> Error {
        Error::Exhausted { limit: self, capacity }
    }
}

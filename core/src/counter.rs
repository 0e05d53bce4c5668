//! The statistics that each context keeps.

macro_rules! counters {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// Something that each context counts.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        #[non_exhaustive]
        pub enum Counter {
            $($(#[$doc])* $variant,)*
        }

        impl Counter {
            /// Every counter.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name that `standpipe run --stats` prints.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

counters! {
    /// Requests sent without a payload.
    ShortsSent = "shorts-sent",
    /// Requests sent with a payload.
    MediumsSent = "mediums-sent",
    /// Replies sent, of any kind.
    RepliesSent = "replies-sent",
    /// Handlers that ran to the end.
    HandlersRun = "handlers-run",
    /// Long messages whose data went by mapped copy.
    LongsMapped = "longs-mapped",
    /// Long messages whose data went by messages.
    LongsByMessage = "longs-by-message",
    /// Pieces of streams sent.
    PiecesSent = "pieces-sent",
    /// Requests that were copied aside, to leave later.
    MessagesDeferred = "messages-deferred",
    /// Messages that arrived and could not be run.
    MessagesRefused = "messages-refused",
    /// Puts by mapped copy.
    PutsMapped = "puts-mapped",
    /// Puts by messages.
    PutsByMessage = "puts-by-message",
    /// Gets by mapped copy.
    GetsMapped = "gets-mapped",
    /// Gets by messages.
    GetsByMessage = "gets-by-message",
    /// Puts by cross-memory attach.
    PutsAttached = "puts-attached",
    /// Gets by cross-memory attach.
    GetsAttached = "gets-attached",
    /// Puts that were handed to a card.
    PutsByCard = "puts-by-card",
    /// Gets that were handed to a card.
    GetsByCard = "gets-by-card",
    /// Pieces of those that the card took inline.
    CardInline = "card-inline",
    /// Pieces that went through a bounce buffer.
    CardBounced = "card-bounced",
    /// Pieces that went straight from or to the user's buffer.
    CardZeroCopy = "card-zero-copy",
    /// Unaligned gets that were composed of a zero-copy half and a bounced one.
    CardComposed = "card-composed",
    /// Pieces that went by messages after all, for want of a remote pin.
    CardRerouted = "card-rerouted",
    /// Remote pins that sent nothing: hits, waiters on a pending move, and uses of a block's key.
    RemoteHits = "remote-hits",
    /// Moves that asked a peer to pin, or for a block's key.
    MovesSent = "moves-sent",
    /// Peers' moves that this context served.
    MovesServed = "moves-served",
    /// Remote regions and keys that were given up to make room.
    RemoteEvictions = "remote-evictions",
    /// Requests to peers that they give up withdrawn or freed memory, or a share.
    Revocations = "revocations",
    /// Puts that carried a signal.
    Signals = "signals",
    /// Chunks of peers' puts and gets that this context served.
    ChunksServed = "chunks-served",
    /// Non-contiguous transfers that were empty, or one plain transfer.
    ShapesDegenerate = "shapes-degenerate",
    /// Those that were a direct copy.
    ShapesNeighbour = "shapes-neighbour",
    /// Puts that were gathered into bounce buffers.
    ShapesGathered = "shapes-gathered",
    /// Gets that were scattered from bounce buffers.
    ShapesScattered = "shapes-scattered",
    /// Non-contiguous transfers by messages.
    ShapesPipelined = "shapes-pipelined",
    /// Those that were one transfer for each piece.
    ShapesPerPiece = "shapes-per-piece",
    /// Those that were converted to a vector.
    ShapesAsVector = "shapes-as-vector",
    /// Those that were converted to lists of starts.
    ShapesAsIndexed = "shapes-as-indexed",
    /// Atomics by this processor.
    AtomicsMapped = "atomics-mapped",
    /// Atomics that were sent to the word's owner.
    AtomicsByMessage = "atomics-by-message",
    /// Atomics that were handed to a card.
    AtomicsByCard = "atomics-by-card",
    /// Peers' atomics that this context served.
    AtomicsServed = "atomics-served",
    /// Broadcasts, reductions, all-gathers and all-to-alls started.
    Collectives = "collectives",
    /// Barriers started.
    Barriers = "barriers",
    /// Quiesces started, that of `finish` included.
    Quiesces = "quiesces",
    /// Allocations made.
    Allocations = "allocations",
    /// Posted work that ran to the end.
    WorkRun = "work-run",
    /// Calls to a peer that was not watching.
    Doorbells = "doorbells",
    /// Times that the context went to sleep.
    Sleeps = "sleeps",
}

pub const COUNTERS: usize = if cfg!(feature = "counters") { Counter::ALL.len() } else { 0 };

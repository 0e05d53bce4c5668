//! What the other side of a [`Window`](super::Window) has published, and whether the two fit together.

use super::format::parameter::{
    CONTEXTS, EXPOSURES, FIRST_EPOCH, HEARTBEAT, MAPS_SEGMENTS, MEDIUM, OWN_SEGMENT, PROTOCOLS,
    RING_BYTES, RING_SLOTS, SCRATCH, SEGMENT, TEAMS,
};
use super::format::{AGENT, Header, MESSAGES_ONLY, OLDEST_FORMAT, Parameters};
use super::handshake::Seen;
use super::setup::WindowSetup;
use crate::blocks::io_barrier::io_barrier;
use crate::blocks::sync::RELAXED;
use crate::protocol_set::Protocols;

/// The parameters that shape the window, and so always agree.
const GEOMETRY: [usize; 5] = [CONTEXTS, RING_SLOTS, RING_BYTES, MEDIUM, MAPS_SEGMENTS];
/// The other parameters that an agent of format 1 compares with its own.
pub const ALSO_IN_FORMAT_1: [usize; 4] = [SEGMENT, EXPOSURES, TEAMS, SCRATCH];

/// The parameters of a header that [`Seen::read`] has just accepted. If a wipe has reached any of
/// them since, `CONTEXTS` is zero, which fits no set-up.
pub fn parameters_in(header: &Header) -> Parameters {
    // Relaxed: the header's epoch has vouched for them.
    let mut all: Parameters = core::array::from_fn(|at| header[1][at].load(RELAXED));
    io_barrier();
    all[CONTEXTS] = header[1][CONTEXTS].load(RELAXED);
    all
}

/// What one epoch of the peer can do.
#[derive(Clone, Copy)]
pub struct Profile {
    pub is_format_2: bool,
    /// An agent of format 1 with one context need not say.
    pub protocols: Option<Protocols>,
    pub segment: u32,
    /// The epoch in the peer's header.
    pub epoch: u32,
    /// The epoch that the peer's pointers carry.
    pub first_epoch: u32,
}

impl Profile {
    pub fn new(own: &WindowSetup, seen: &Seen, theirs: &Parameters) -> Self {
        let (is_agent, epoch) = (own.setup.rank == AGENT, seen.epoch);
        if (if is_agent { own.format } else { seen.format }) != OLDEST_FORMAT {
            let protocols = Some(Protocols::from_bits_truncate(theirs[PROTOCOLS]));
            let first_epoch =
                if (1..epoch).contains(&theirs[FIRST_EPOCH]) { theirs[FIRST_EPOCH] } else { epoch };
            return Self {
                is_format_2: true,
                protocols,
                segment: theirs[OWN_SEGMENT],
                epoch,
                first_epoch,
            };
        }
        let protocols = match theirs[HEARTBEAT] {
            _ if is_agent || theirs[CONTEXTS] != 1 => Some(Protocols::all()),
            MESSAGES_ONLY => Some(Protocols::MESSAGES),
            _ => None,
        };
        Self { is_format_2: false, protocols, segment: theirs[SEGMENT], epoch, first_epoch: epoch }
    }

    /// Whether a side can work with this peer, whose parameters are `theirs`.
    pub fn fits(&self, own: &WindowSetup, theirs: &Parameters) -> bool {
        let ours = own.parameters();
        let both_have_teams = own.protocols().contains(Protocols::TEAMS)
            && self.protocols.is_none_or(|it| it.contains(Protocols::TEAMS));
        agree(&ours, theirs, &GEOMETRY)
            && (!own.maps_segments || agree(&ours, theirs, &[SEGMENT]))
            && (!both_have_teams || agree(&ours, theirs, &[TEAMS, SCRATCH]))
    }
}

pub fn agree(ours: &Parameters, theirs: &Parameters, which: &[usize]) -> bool {
    which.iter().all(|&at| ours[at] == theirs[at])
}

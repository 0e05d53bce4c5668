//! The fast path of a blocking collective: its round, run straight from the neighbours' rings while
//! they keep up.
//!
//! The time of a small collective is the time from one round message's arrival to the next one's
//! sending. This path skips the queue of collectives and the general poll, and leaves all that is
//! unusual to them.

use bytemuck::try_pod_read_unaligned;

use super::ROUND;
use super::collective::Collective;
use super::rounds::{Rounds, Stall};
use super::tree::Tree;
use crate::engine::Engine;
use crate::engine::frame::{Frame, Outcome};
use crate::engine::receive::from_ring;
use crate::transport::Lane;

/// How often a ring is checked before the general wait takes over: about a microsecond.
const LOOKS: usize = 256;
/// After more looks than this, a neighbour is taken to be on a distant core.
const DISTANT: usize = 24;
/// One round in this many takes the general path, so that other peers are served between
/// collectives.
const TURN: u32 = 16;

/// Takes the frame if it is a round message of this team. Returns `false` for any other frame,
/// which stays in its lane.
#[inline(always)]
fn take_message(rounds: &mut Rounds<'_>, frame: &Frame<'_>) -> bool {
    let identity = frame.bytes.get(..4).and_then(|it| try_pod_read_unaligned(it).ok());
    frame.tag.0 == rounds.tag(ROUND).0
        && identity == Some(rounds.sequence().identity)
        && rounds.accept(frame.from, frame.bytes).is_some()
}

/// Returns `true` if the round has ended. If not, the round may have begun, and the collective has
/// to be queued.
#[inline(always)]
pub fn run(
    mut engine: &mut Engine<'_>,
    rounds: &mut Rounds<'_>,
    tree: &Tree<'_>,
    call: &Collective,
) -> bool {
    if !engine.is_undisturbed()
        || engine.shared.setup.crowded
        || rounds.sequence().round.is_multiple_of(TURN)
    {
        return false;
    }
    rounds.begin(&call.signature);
    loop {
        let peer = match rounds.advance(engine, tree, call.combiner()) {
            Ok(()) => return true,
            Err(Stall::Awaits(peer)) if engine.wire.has_ring_to(peer) => peer,
            Err(_) => return false,
        };
        // Fetches our next slot while we wait, and again afterwards if the neighbour's look has
        // taken its cache line.
        engine.wire.prefetch_request(peer);
        if rounds.looks > DISTANT {
            // A look just before the message is written would cost its line two more trips.
            core::hint::spin_loop();
        }
        let (mut has_met_other, mut looks) = (false, 0);
        while from_ring(
            &mut engine,
            (peer, Lane::Request),
            1,
            #[inline(always)]
            |_, frame| {
                has_met_other = !take_message(rounds, frame);
                if has_met_other { Outcome::Again } else { Outcome::DoneUncounted }
            },
        ) == 0
        {
            looks += 1;
            if has_met_other || looks == LOOKS {
                return false;
            }
        }
        engine.wire.prefetch_request(peer);
        rounds.looks = looks;
    }
}

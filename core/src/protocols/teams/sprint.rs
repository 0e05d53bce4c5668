//! The fast path of a blocking collective: its round, run straight from the neighbours' rings while
//! they keep up.
//!
//! The time of a small collective is the time from one round message's arrival to the next one's
//! sending. This path skips the queue of collectives and the general poll, and leaves all that is
//! unusual to them.

use bytemuck::try_pod_read_unaligned;

use super::VOTE;
use super::call::Call;
use super::tree::Tree;
use super::waves::{Stall, Waves};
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
fn take_ballot(waves: &mut Waves<'_>, frame: &Frame<'_>) -> bool {
    let identity = frame.bytes.get(..4).and_then(|it| try_pod_read_unaligned(it).ok());
    frame.tag.0 == waves.tag(VOTE).0
        && identity == Some(waves.stamp().identity)
        && waves.accept(frame.from, frame.bytes).is_some()
}

/// Returns `true` if the round has ended. If not, the round may have begun, and the collective has
/// to be queued.
#[inline(always)]
pub fn run(
    mut engine: &mut Engine<'_>,
    waves: &mut Waves<'_>,
    tree: &Tree<'_>,
    call: &Call,
) -> bool {
    if !engine.is_undisturbed()
        || engine.shared.setup.crowded
        || waves.stamp().wave.is_multiple_of(TURN)
    {
        return false;
    }
    waves.begin(&call.vote);
    loop {
        let peer = match waves.advance(engine, tree, call.combiner()) {
            Ok(()) => return true,
            Err(Stall::Awaits(peer)) if engine.wire.has_ring_to(peer) => peer,
            Err(_) => return false,
        };
        // Fetches our next slot while we wait, and again afterwards if the neighbour's look has
        // taken its cache line.
        engine.wire.prefetch_request(peer);
        if waves.looks > DISTANT {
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
                has_met_other = !take_ballot(waves, frame);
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
        waves.looks = looks;
    }
}

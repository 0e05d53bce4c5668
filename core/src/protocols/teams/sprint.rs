//! A blocking collective's wave, run straight from its neighbours' rings while they keep up.
//!
//! The time of a small collective is the time from one ballot's arrival to the next one's sending.
//! This spares it the queue of calls and the general poll, and leaves all that is unusual to them.

use bytemuck::try_pod_read_unaligned;

use super::VOTE;
use super::call::Call;
use super::tree::Tree;
use super::waves::{Stall, Waves};
use crate::engine::Engine;
use crate::engine::frame::{Frame, Outcome};
use crate::engine::receive::from_ring;
use crate::transport::Lane;

/// Looks at a ring before the general wait takes over: about a microsecond.
const LOOKS: usize = 256;
/// After more looks than this, a neighbour is taken to be on a distant core.
const DISTANT: usize = 24;
/// One wave in this many takes the general way, so that other peers are served between them.
const TURN: u32 = 16;

/// Takes a team's ballot, and leaves any other frame in its lane.
#[inline(always)]
fn take_ballot(waves: &mut Waves<'_>, frame: &Frame<'_>) -> bool {
    let identity = frame.bytes.get(..4).and_then(|it| try_pod_read_unaligned(it).ok());
    frame.tag.0 == waves.tag(VOTE).0
        && identity == Some(waves.stamp().identity)
        && waves.accept(frame.from, frame.bytes).is_some()
}

/// Says whether the wave has ended. If not, it may have begun, and the call has to be queued.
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
        // The next slot comes over while we wait, and again if the neighbour's look has taken it.
        engine.wire.prefetch_request(peer);
        if waves.looks > DISTANT {
            // A look just before the ballot is written would cost its line two more trips.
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

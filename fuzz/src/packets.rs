//! Packets from another host. The files that read them know nothing of UCX, so they are included
//! here, where there is none.
#![allow(dead_code, reason = "the link uses the rest of the included files")]

#[path = "../../std-glue/src/ucx/buffer.rs"]
mod buffer;
#[path = "../../std-glue/src/ucx/packet.rs"]
mod packet;
#[path = "../../std-glue/src/ucx/peer.rs"]
mod peer;

use anyhow::{Context, Result};
use bytemuck::Zeroable;
use standpipe::port::Lane;

use self::packet::Header;
use self::peer::Peer;
use crate::script::{Act, Script, Step};

const WINDOW: usize = 1024;
const TOKEN: u64 = 0x7E57;
const LANES: [Lane; 2] = [Lane::Request, Lane::Reply];

/// A write is a packet. At a pause, each frame runs, and is sent back if there is credit.
pub fn run(input: &[u8]) -> Result<()> {
    let mut peer = Peer::new(WINDOW);
    for step in Script::read(input).steps {
        match step.act {
            Act::Write => receive(&mut peer, &step.bytes)?,
            Act::Pause => echo(&mut peer),
            _ => {}
        }
    }
    Ok(())
}

fn receive(peer: &mut Peer, packet: &[u8]) -> Result<()> {
    let header = packet::admit(packet, TOKEN, 2).context("it is a stranger's")?;
    let mut next = peer.order(header.sequence, packet.into());
    while let Some(packet) = next {
        peer.accept(packet).context("it breaks the protocol")?.abort_status();
        next = peer.next_in_order();
    }
    Ok(())
}

fn echo(peer: &mut Peer) {
    for lane in LANES {
        let mut held = 0;
        while let Some((header, frame)) = peer.lanes[lane as usize].oldest() {
            assert!(header.lane() == lane && frame.as_ptr().cast::<u64>().is_aligned());
            let frame = frame.to_vec();
            held += packet::cost(frame.len());
            peer.release(lane, frame.len());
            send(peer, lane, &frame);
        }
        assert!(held <= WINDOW && peer.lanes[lane as usize].is_empty());
    }
    assert!(peer.bytes_on_their_way() <= 2 * WINDOW);
}

fn send(peer: &mut Peer, lane: Lane, frame: &[u8]) {
    if peer.has_room(lane, frame.len()) {
        packet::room(&mut peer.packet, frame.len())[..frame.len()].copy_from_slice(frame);
        peer.add(lane, 7, frame.len());
    }
}

/// Packets for one lane and for both, in order and with the first one late.
pub fn samples() -> Vec<Vec<u8>> {
    let mut sender = Peer::new(WINDOW);
    let mut steps = Vec::new();
    for lanes in [&LANES[..1], &LANES[1..], &LANES, &[]] {
        for (&lane, len) in lanes.iter().cycle().zip([0, 13, 64]) {
            send(&mut sender, lane, &vec![1; len]);
        }
        let packet = sender.seal(Header { token: TOKEN, from: 1, ..Header::zeroed() });
        sender.restock(None);
        steps.extend([Step::new(Act::Write, 0, 0, &packet), Step::new(Act::Pause, 0, 0, &[])]);
    }
    let mut script = Script { scene: [0; 2], steps };
    let in_order = script.to_bytes();
    script.steps.swap(0, 4);
    vec![in_order, script.to_bytes()]
}

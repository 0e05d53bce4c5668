//! Packets from another host. The files that read them know nothing of UCX, so they are included
//! here, where there is none.
#![allow(dead_code, reason = "the link uses the rest of the included files")]

#[path = "../../std-glue/src/ucx/buffer.rs"]
mod buffer;
#[path = "../../std-glue/src/ucx/credit.rs"]
mod credit;
#[path = "../../std-glue/src/ucx/packet.rs"]
mod packet;
#[path = "../../std-glue/src/ucx/peer.rs"]
mod peer;

use anyhow::{Context, Result};
use bytemuck::{Zeroable, bytes_of};
use standpipe::port::Lane;

use self::credit::Windows;
use self::packet::{ABORT, DATA, FIN, Header, LOSS, PacketKind, RST};
use self::peer::Peer;
use crate::script::{Act, Script, Step};

const CREDIT_LIMIT: usize = 1024;
const WINDOWS: Windows = Windows { narrow: CREDIT_LIMIT / 2, wide: CREDIT_LIMIT };
const RANKS: usize = 2;
const TOKEN: u64 = 0x7E57;
const LANES: [Lane; 2] = [Lane::Request, Lane::Reply];

/// A write is a packet. At a pause, each frame runs, and is sent back if there is credit.
pub fn run(input: &[u8]) -> Result<()> {
    let mut peer = Peer::new(WINDOWS);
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
    let header = packet::validate(packet, TOKEN, RANKS).context("it is a stranger's")?;
    if let Some(PacketKind::Abort(..) | PacketKind::Rst(_)) = kind_of(header) {
        return Ok(());
    }
    let mut next = peer.order(header.sequence, packet.into());
    while let Some(packet) = next {
        peer.accept(packet).and_then(kind_of).context("it breaks the protocol")?;
        next = peer.next_in_order();
    }
    Ok(())
}

/// The link indexes its tables by a notice's rank.
fn kind_of(header: Header) -> Option<PacketKind> {
    header.read_kind(RANKS).inspect(|kind| {
        if let PacketKind::Loss(rank) | PacketKind::Rst(rank) | PacketKind::Abort(rank, _) = *kind {
            assert!(rank < RANKS);
        }
    })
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
        assert!(held <= CREDIT_LIMIT && peer.lanes[lane as usize].is_empty());
    }
    assert!(LANES.iter().all(|&lane| !peer.has_room(lane, CREDIT_LIMIT)));
}

fn send(peer: &mut Peer, lane: Lane, frame: &[u8]) {
    if peer.has_room(lane, frame.len()) {
        packet::room(&mut peer.packet, frame.len())[..frame.len()].copy_from_slice(frame);
        peer.add(lane, 7, frame.len());
    }
}

/// Packets for one lane and for both, with notices, in order and with the first one late.
pub fn samples() -> Vec<Vec<u8>> {
    let mut sender = Peer::new(WINDOWS);
    let mut steps = Vec::new();
    let header = |kind| Header { token: TOKEN, from: 1, kind, rank: 1, ..Header::zeroed() };
    let packets = [(&LANES[..1], DATA), (&LANES[1..], LOSS), (&LANES, DATA), (&[], FIN)];
    for (lanes, kind) in packets {
        for (&lane, len) in lanes.iter().cycle().zip([0, 13, 64]) {
            send(&mut sender, lane, &vec![1; len]);
        }
        let packet = sender.seal(header(kind));
        sender.recycle(None);
        steps.extend([Step::new(Act::Write, 0, 0, &packet), Step::new(Act::Pause, 0, 0, &[])]);
    }
    let unnumbered = [RST, ABORT + 7].map(header);
    steps.extend(unnumbered.iter().map(|it| Step::new(Act::Write, 0, 0, bytes_of(it))));
    let mut script = Script { scene: [0; 2], steps };
    let in_order = script.to_bytes();
    script.steps.swap(0, 4);
    vec![in_order, script.to_bytes()]
}

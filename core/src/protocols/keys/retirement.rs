//! Ends a freed block's registration, so that no key to it reaches a later block.

use core::mem;

use bytemuck::{bytes_of, try_pod_read_unaligned};

use super::owner::{Record, User, user_key};
use super::{Keys, initiator};
use crate::blocks::sync::RELEASE;
use crate::counter::Counter;
use crate::engine::frame::{Frame, Outcome};
use crate::engine::wire::Place;
use crate::error::Error;
use crate::protocols::Worker;
use crate::protocols::firehose::{self, KeyFrame};
use crate::protocols::heap::{Block, Kind};

/// Says whether the block's place can be used again at once.
pub fn retire(worker: &mut Worker<'_>, kind: Kind, block: &Block) -> bool {
    if let Some(pinning) = worker.client.pinning.filter(|_| kind == Kind::Symmetric) {
        // Releases the end of the generation to the acquire in `initiator::sweep`.
        pinning.symmetric_frees.fetch_add(1, RELEASE);
        initiator::sweep(worker);
    }
    let Some(Keys { own, .. }) = worker.keys.as_deref_mut() else { return true };
    let Some(record) = own.find(block) else { return true };
    own.records[record].is_retiring = true;
    own.retiring += 1;
    revoke(worker, record);
    end(worker, record).is_some()
}

/// Asks a retiring block's users to give it up, as far as there is room.
fn revoke(worker: &mut Worker<'_>, record: usize) -> Option<()> {
    let Keys { own, .. } = worker.keys.as_deref_mut()?;
    while let Record { block, unrevoked: Some(user), .. } = own.records[record] {
        let (User { peer, next, .. }, tag) = (own.users[user], KeyFrame::Revoke.tag(0));
        match worker.engine.wire.send(peer, Place::Retry, tag, &[bytes_of(&block.generation)]) {
            Ok(()) => worker.engine.ledger.count(Counter::Revocations),
            Err(Error::WouldBlock) => {
                own.must_revoke = true;
                break;
            }
            Err(_) => own.has_lost_peers = true,
        }
        (own.users[user].is_revoked, own.records[record].unrevoked) = (true, next);
    }
    if own.must_revoke || own.has_lost_peers {
        worker.keep_polling();
    }
    Some(())
}

/// Ends a retiring block's registration and gives the block, if no peer can reach it any more.
fn end(worker: &mut Worker<'_>, record: usize) -> Option<Block> {
    let Record { block, is_piecemeal, users, .. } = worker.keys.as_ref()?.own.records[record];
    if (is_piecemeal && !firehose::retire_block(worker, block.generation)) || users != 0 {
        return None;
    }
    let (keys, pins) = worker.keys.as_deref_mut().zip(worker.pins.as_deref_mut())?;
    keys.own.remove(&mut pins.holder, record);
    Some(block)
}

/// As [`end`], and releases the block's place.
fn release(worker: &mut Worker<'_>, record: usize) -> Option<()> {
    let block = end(worker, record)?;
    worker.release_block(block.offset, block.len);
    Some(())
}

/// A user has given a block up. `None` means that the frame is corrupt.
pub fn take_news(worker: &mut Worker<'_>, frame: &Frame<'_>) -> Option<Outcome> {
    let generation = try_pod_read_unaligned(frame.bytes).ok()?;
    let Keys { own, .. } = worker.keys.as_deref_mut()?;
    let user = own.users.find(user_key(generation, frame.from), |it| it.is_revoked)?;
    let record = own.users[user].record;
    own.users.remove(user);
    own.records[record].users -= 1;
    if own.records[record].users == 0 {
        release(worker, record);
    }
    Some(Outcome::Done)
}

/// Takes the retiring blocks further, if anything has happened to them. Says how many have ended.
pub fn poll(worker: &mut Worker<'_>) -> usize {
    let Some((Keys { own, .. }, pins)) = worker.keys.as_deref_mut().zip(worker.pins.as_deref_mut())
    else {
        return 0;
    };
    let has_lost_peers = mem::take(&mut own.has_lost_peers);
    if !(has_lost_peers | mem::take(&mut own.must_revoke) | mem::take(&mut pins.has_ended_grants)) {
        return 0;
    }
    for user in (0..own.users.reach()).take_while(|_| has_lost_peers) {
        // A peer that is lost may still run, so its link has to have been closed.
        let is_gone = |it: &&User| it.is_revoked && worker.engine.is_disconnected(it.peer);
        if let Some(&User { record, .. }) = own.users.get(user).filter(is_gone) {
            own.users.remove(user);
            own.records[record].users -= 1;
        }
    }
    let reach = own.records.reach();
    let advance = |&record: &usize| {
        let found = worker.keys.as_ref().and_then(|keys| keys.own.records.get(record));
        found.is_some_and(|it| it.is_retiring)
            && revoke(worker, record).and_then(|()| release(worker, record)).is_some()
    };
    (0..reach).filter(advance).count()
}

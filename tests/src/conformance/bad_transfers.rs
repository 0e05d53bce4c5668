//! A bad transfer fails at its initiator, and an empty one does nothing. Neither touches memory.

use std::sync::Mutex;

use anyhow::Result;
use standpipe::{Config, Error, Failed, Handle, Outbox, Remote, Signal, Work};

use crate::mail::{Inbox, LONG};
use crate::party::{Cx, Party};
use crate::plots::{Plots, assert_holds};

const LEN: usize = 64;

type Started<'s> = Result<Handle<'s, Vec<u8>>, Failed<Vec<u8>>>;

/// Waits for a handle, whose buffer has to come back as `data`.
fn conclude(cx: &mut Cx<'_>, started: Started<'_>, data: &[u8]) -> Result<(), Error> {
    let outcome = started.and_then(|handle| cx.wait(handle));
    let buffer = outcome.as_ref().map_or_else(|failed| failed.buffer.as_ref(), Some);
    assert_eq!(buffer.map(Vec::as_slice), Some(data));
    outcome.map(drop).map_err(Error::from)
}

/// The outcome of each form of put that waits for its target.
pub(super) fn puts(cx: &mut Cx<'_>, at: Remote<u8>, len: usize) -> [Result<(), Error>; 4] {
    let data = vec![0xEE; len];
    let started = cx.start_put(at, data.clone());
    [
        conclude(cx, started, &data),
        cx.put(at, &data),
        cx.scope(|scope| scope.put(at, &data)),
        cx.scope(|scope| scope.put_copied(at, &data)),
    ]
}

/// The outcome of each form of get, into a buffer of `len` bytes that must not change.
pub(super) fn gets(cx: &mut Cx<'_>, at: Remote<u8>, len: usize) -> [Result<(), Error>; 3] {
    let (data, mut into) = (vec![0xEE; len], vec![0xEE; len]);
    let started = cx.start_get(at, data.clone());
    let outcomes = [
        conclude(cx, started, &data),
        cx.get(at, &mut into),
        cx.scope(|scope| scope.get(at, &mut into)),
    ];
    assert_eq!(into, data);
    outcomes
}

fn every_form(cx: &mut Cx<'_>, at: Remote<u8>, len: usize) -> Vec<Result<(), Error>> {
    [&[cx.put_unflushed(at, &vec![0xEE; len])][..], &puts(cx, at, len), &gets(cx, at, len)].concat()
}

/// Runs `attempts` on this endpoint's plot on the next rank, and asserts that no plot has changed.
fn leave_untouched(
    mut party: Party<'_>,
    attempts: impl FnOnce(&mut Party<'_>, Remote<u8>) -> Result<()>,
) -> Result<()> {
    let plots = Plots::new(&mut party, LEN)?;
    let plot = plots.on(party.next.rank);
    attempts(&mut party, plot)?;
    party.sync()?;
    for owner in party.everyone() {
        assert_holds(&mut party, plots.of(owner), &[0; LEN])?;
    }
    party.finish()
}

/// A pointer as it might come out of a garbled message.
pub(super) fn forge(like: Remote<u8>, address: u64, len: u64) -> Remote<u8> {
    let [owner, ..]: [u64; 3] = bytemuck::cast(like);
    bytemuck::cast([owner, address, len])
}

pub fn ranges_that_leave_the_allocation(party: Party<'_>) -> Result<()> {
    leave_untouched(party, |party, plot| {
        let (end, far) = (plot.len(), usize::MAX);
        let slices = [end - 7..end, end - 4..end + 4, end..0, far - 8..far, 0..far];
        let elements =
            [plot.at(end), plot.at(far), plot.slice(..=far), plot.slice(far..).slice(..8)];
        for at in slices.map(|range| plot.slice(range)).into_iter().chain(elements) {
            assert_eq!(every_form(&mut party.cx, at, 8), [Err(Error::OutOfBounds); 8], "{at:?}");
            assert_eq!(party.cx.put_value(at.cast(), 1_u64), Err(Error::OutOfBounds));
            assert_eq!(party.cx.get_value(at.cast::<u64>()), Err(Error::OutOfBounds));
            assert_eq!(party.cx.send_long(party.next, LONG, at, &[1; 8]), Err(Error::OutOfBounds));
        }
        Ok(())
    })
}

pub fn forged_and_overflowing_pointers(party: Party<'_>) -> Result<()> {
    leave_untouched(party, |party, plot| {
        let segment = party.cx.client().limits().segment;
        // Past the most exposures of any rank, as the other side of a window has its own limit.
        let no_region = 16_385 << 48;
        for address in [segment - 7, segment, no_region, 1 << 63, u64::MAX - 7, u64::MAX] {
            let at = forge(plot, address, u64::MAX);
            assert_eq!(every_form(&mut party.cx, at, 8), [Err(Error::OutOfBounds); 8], "{at:?}");
            assert_eq!(party.cx.send_long(party.next, LONG, at, &[1; 8]), Err(Error::OutOfBounds));
        }
        let ranks = party.cx.ranks();
        for rank in [ranks, u32::MAX as usize] {
            let at = bytemuck::cast([rank as u64, 0, 8]);
            assert_eq!(
                every_form(&mut party.cx, at, 8),
                [Err(Error::NoSuchRank { rank, ranks }); 8]
            );
        }
        Ok(())
    })
}

pub fn empty_operations_do_nothing(party: Party<'_>) -> Result<()> {
    leave_untouched(party, |party, plot| {
        let garbage = bytemuck::cast([u64::MAX; 3]);
        for at in [plot, plot.slice(LEN..), forge(plot, u64::MAX, 0), garbage] {
            assert_eq!(every_form(&mut party.cx, at, 0), [Ok(()); 8], "{at:?}");
        }
        Ok(())
    })
}

pub fn a_bad_signal_stops_its_data_too(party: Party<'_>) -> Result<()> {
    leave_untouched(party, |party, plot| {
        let beyond = forge(plot, party.cx.client().limits().segment, 4);
        let mut words = vec![
            (plot.slice(2..), Error::Misaligned),
            (plot.slice(LEN - 3..), Error::OutOfBounds),
            (beyond, Error::OutOfBounds),
        ];
        let rank = (plot.rank() + 1) % party.cx.ranks();
        if rank != plot.rank() {
            let owner = u64::from(party.cx.client().presence(rank)?.epoch) << 32 | rank as u64;
            words.push((bytemuck::cast([owner, 0, 4]), Error::WrongRank { rank }));
        }
        for (word, error) in words {
            assert_eq!(
                party.cx.put_signal(plot, &[1; 8], Signal::set(word.cast(), 1_u32)),
                Err(error)
            );
        }
        Ok(())
    })
}

pub fn memory_of_the_wrong_rank(party: Party<'_>) -> Result<()> {
    leave_untouched(party, |party, plot| {
        let (me, rank) = (party.me, plot.rank());
        if rank == me.rank {
            return Ok(());
        }
        let error = Error::WrongRank { rank };
        assert_eq!(party.cx.send_long(me, LONG, plot, &[1]), Err(error));
        assert_eq!(party.cx.wait_value(plot, |_| true), Err(error));
        party.cx.client().post(me.context, move |inbox: &mut Inbox, outbox: &mut Outbox| {
            inbox.errors.push(outbox.write(plot, &[1]).expect_err("it is another rank's"));
            Work::Done
        })?;
        party.cx.wait_until(|inbox| !inbox.errors.is_empty())?;
        assert_eq!(party.cx.state_mut().errors.pop(), Some(error));
        Ok(())
    })
}

pub fn a_pending_handle_of_another_client(party: Party<'_>) -> Result<()> {
    leave_untouched(party, |party, _| {
        // A second client is the one way to a foreign handle that works with a single context.
        let other = Config::default().medium(256).segment(4096).force_messages(true);
        let cx = Mutex::new(&mut party.cx);
        let outcomes = other.threads(1, |job| {
            let mut stranger = job.context(())?;
            let cell = stranger.alloc_local::<u8>(1)?;
            let handle = stranger.start_put_value(cell, 7)?;
            let outcome = cx.lock().expect("it has one user").wait(handle);
            stranger.flush()?;
            assert_eq!(stranger.get_value(cell)?, 7);
            stranger.finish()?;
            Ok(outcome.map_err(|failed| (failed.error, failed.buffer)))
        })?;
        assert_eq!(outcomes, [Err((Error::ForeignHandle, None))]);
        Ok(())
    })
}

//! Exposed memory keeps its bounds and rights, and pointers to it end with it.

use anyhow::Result;
use standpipe::{Error, Exposed, Limit, Remote, Signal};

use super::bad_transfers::{forge, gets, puts};
use crate::mail::LONG;
use crate::party::{Party, pattern};
use crate::paths::Memory;
use crate::placed::Placed;
use crate::plots::{Plots, assert_bytes, assert_holds};

const PAGE: usize = 4096;
/// Several pieces for a simulated card, and it ends inside the page that it starts in.
const LEN: usize = 3000;
const SKEW: usize = 41;

fn contents(rank: usize) -> Vec<u8> {
    pattern(rank.into(), 0, LEN)
}

/// Exposes each rank's [`contents`], and gives those of the next rank.
fn expose(party: &mut Party<'_>) -> Result<Remote<u8>> {
    let rank = party.me.rank;
    Ok(party.expose(|| Placed::new(&contents(rank), PAGE, SKEW))?[party.next.rank])
}

fn withdraw_unchanged(party: &mut Party<'_>) -> Result<Option<Placed>> {
    let memory = party.withdraw()?;
    Ok(memory.inspect(|memory| assert_bytes(memory.as_ref(), &contents(party.me.rank))))
}

/// It also leaves the memory pinned, where a card carries the get.
fn assert_gets(party: &mut Party<'_>, from: Remote<u8>, expected: &[u8]) -> Result<()> {
    let mut found = vec![0; expected.len()];
    party.cx.get(from, &mut found)?;
    assert_bytes(&found, expected);
    Ok(())
}

/// If only the owner can tell, the error of a call that does not wait for it comes as news.
#[track_caller]
fn assert_puts_fail(party: &mut Party<'_>, at: Remote<u8>, len: usize, error: Error) {
    let (cx, data) = (&mut party.cx, vec![0xEE; len]);
    assert_eq!(puts(cx, at, len), [Err(error); 4], "{at:?}");
    assert_eq!(cx.put_unflushed(at, &data).and_then(|()| cx.flush()), Err(error));
    let sent = cx.send_long(party.next, LONG, at, &data);
    assert_eq!(sent.err().unwrap_or_else(|| party.news()), error);
}

#[track_caller]
fn assert_all_fail(party: &mut Party<'_>, at: Remote<u8>, len: usize, error: Error) {
    assert_puts_fail(party, at, len, error);
    assert_eq!(gets(&mut party.cx, at, len), [Err(error); 3], "{at:?}");
}

fn address_of(remote: Remote<u8>) -> u64 {
    bytemuck::cast::<_, [u64; 3]>(remote)[1]
}

pub fn one_byte_past_either_end_is_refused(mut party: Party<'_>) -> Result<()> {
    let (theirs, contents) = (expose(&mut party)?, contents(party.next.rank));
    let (start, end) = (address_of(theirs), address_of(theirs) + LEN as u64);
    let ranges =
        [(start - 1, 1), (end, 1), (start - 1, LEN), (start + 1, LEN), (end + PAGE as u64, 8)];
    for (address, len) in ranges {
        assert_all_fail(&mut party, forge(theirs, address, len as u64), len, Error::OutOfBounds);
        assert_gets(&mut party, theirs, &contents[..1])?;
        assert_gets(&mut party, theirs.at(LEN - 1), &contents[LEN - 1..])?;
    }
    withdraw_unchanged(&mut party)?;
    party.finish()
}

pub fn a_constant_is_put_from_and_got_from_but_not_put_into(mut party: Party<'_>) -> Result<()> {
    static CONSTANT: [u8; LEN] = [0x5A; LEN];
    let (plots, rank, from) = (Plots::new(&mut party, LEN)?, party.next.rank, party.previous);
    party.cx.put(plots.on(rank), &CONSTANT)?;

    let client = party.cx.client();
    let exposed = party.leads().then(|| client.expose_read_only(&CONSTANT[..])).transpose()?;
    let theirs = party.share(exposed.as_ref().map(Exposed::remote).unwrap_or_default())?[rank];
    for len in [1, LEN] {
        assert_gets(&mut party, theirs, &CONSTANT[..len])?;
        assert_puts_fail(&mut party, theirs, len, Error::ReadOnly { rank });
    }
    let aligned = theirs.slice(address_of(theirs).wrapping_neg() as usize % 4..);
    let raised = party.cx.put_signal(theirs, &[], Signal::set(aligned.cast(), 1_u32));
    assert_eq!(raised, Err(Error::ReadOnly { rank }));
    party.sync()?;
    assert_holds(&mut party, plots.of(from), &CONSTANT)?;
    if let Some(exposed) = exposed {
        assert_bytes(party.cx.withdraw(exposed).map_err(Error::from)?, &[0x5A; LEN]);
    }
    party.finish()
}

pub fn a_pointer_stays_stale_when_its_place_is_reused(mut party: Party<'_>) -> Result<()> {
    let (old, rank) = (expose(&mut party)?, party.next.rank);
    let stale = Error::StalePointer { rank };
    assert_gets(&mut party, old, &contents(rank))?;
    let memory = withdraw_unchanged(&mut party)?;
    [1, LEN].into_iter().for_each(|len| assert_all_fail(&mut party, old, len, stale));

    let new = party.expose(|| memory.expect("context 0 has it"))?[rank];
    assert_eq!(address_of(new), address_of(old));
    for len in [1, LEN] {
        assert_gets(&mut party, new, &contents(rank))?;
        assert_all_fail(&mut party, old, len, stale);
    }
    party.sync()?;
    if party.leads() {
        party.cx.put(new, &[7; LEN])?;
    }
    party.withdraw()?.inspect(|memory| assert_bytes(memory.as_ref(), &[7; LEN]));
    party.finish()
}

pub fn the_limit_is_an_error_that_gives_the_memory_back(mut party: Party<'_>) -> Result<()> {
    party.lead(|cx| {
        let (client, capacity) = (cx.client(), cx.client().limits().exposures);
        let all = (0..capacity).map(|number| client.expose(vec![number]));
        let mut all = all.collect::<Result<Vec<_>, _>>()?;
        let refused = client.expose(vec![capacity]).expect_err("it is one too many");
        assert_eq!(refused.error, Error::Exhausted { limit: Limit::Exposures, capacity });
        assert_eq!(refused.buffer, Some(vec![capacity]));
        // Dropping one frees its place, as withdrawing does.
        drop(all.remove(0));
        all.push(client.expose(vec![capacity])?);
        for (number, exposed) in (1..).zip(all) {
            assert_eq!(cx.get_value(exposed.remote())?, number);
            assert_eq!(cx.withdraw(exposed).map_err(Error::from)?, [number]);
        }
        Ok(())
    })?;
    party.finish()
}

pub fn empty_memory_has_no_byte_to_reach(mut party: Party<'_>) -> Result<()> {
    let theirs = party.expose(|| Placed::new(&[], PAGE, SKEW))?[party.next.rank];
    assert!(theirs.is_empty());
    assert_eq!(puts(&mut party.cx, theirs, 0), [Ok(()); 4]);
    assert_eq!(gets(&mut party.cx, theirs, 0), [Ok(()); 3]);
    for at in [theirs, forge(theirs, address_of(theirs), 1)] {
        assert_all_fail(&mut party, at, 1, Error::OutOfBounds);
    }
    party.finish()
}

pub fn memory_inside_its_owner_is_refused(mut party: Party<'_>) -> Result<()> {
    party.lead(|cx| {
        // More often than there are places, none of which it may keep.
        for _ in 0..=cx.client().limits().exposures {
            let refused = cx.client().expose::<u8, _>([7; 16]).expect_err("it would move");
            assert_eq!((refused.error, refused.buffer), (Error::InlineMemory, Some([7; 16])));
        }
        let boxed = cx.client().expose(Box::<[u8]>::from([7; 16]))?;
        assert_eq!(*cx.withdraw(boxed).map_err(Error::from)?, [7; 16]);
        Ok(())
    })?;
    party.finish()
}

pub fn refused_data_raises_no_signal(mut party: Party<'_>) -> Result<()> {
    let (theirs, rank, from) = (expose(&mut party)?, party.next.rank, party.previous);
    let beyond = forge(theirs, address_of(theirs) + 1, LEN as u64);
    for memory in Memory::BOTH {
        let words = Plots::<u64>::new_in(&mut party, memory, 1)?;
        let outcome = party.cx.put_signal(beyond, &[1; LEN], Signal::set(words.on(rank), 1));
        assert_eq!(outcome, Err(Error::OutOfBounds));
        party.sync()?;
        assert_holds(&mut party, words.of(from).cast(), &[0; 8])?;
    }
    // The words go first.
    party.withdraw()?;
    withdraw_unchanged(&mut party)?;
    party.finish()
}

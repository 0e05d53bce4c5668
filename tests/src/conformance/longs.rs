//! Messages whose data lands in the target's memory.

use anyhow::Result;
use bytemuck::Zeroable;
use standpipe::{Counter, Long, MAX_ARGS, Message, Remote};

use crate::mail::{Inbox, LONG, NOTE, Note, OWN};
use crate::party::{Party, pattern};
use crate::plots::{Plots, assert_holds};

pub fn data_has_landed_when_the_handler_runs(mut party: Party<'_>) -> Result<()> {
    let (most, from, args) = (party.medium, party.previous, [9; MAX_ARGS]);
    let lens = [1, 100, most, most + 1, 4 * most, 7 * most + 3];
    let plots = Plots::new(&mut party, lens.iter().map(|len| len + 1).sum())?;
    let (mut expected, mut image, before) = (Vec::new(), Vec::new(), party.carried());
    for len in lens {
        let destination = plots.on(party.next.rank).slice(image.len()..);
        let mut data = pattern(party.me, len, len);
        party.cx.send_long(party.next, LONG.with(args), destination, &data)?;
        data.fill(0);
        party.cx.send(party.next, NOTE, b"behind")?;
        expected.push(Note::request(from, &args, &pattern(from, len, len)));
        expected.push(Note::request(from, &[], b"behind"));
        image.extend(pattern(from, len, len).into_iter().chain([0]));
    }
    party.expect(expected)?;
    assert_holds(&mut party, plots.of(from), &image)?;
    let mapped = party.maps(party.next.rank);
    let path = if mapped { Counter::LongsMapped } else { Counter::LongsByMessage };
    assert_eq!(party.cx.counter(path), lens.len() as u64);
    // What is neither copied nor fits the notice is put ahead of it.
    let puts = lens.iter().filter(|&&len| !mapped && len > most).count() as u64;
    party.assert_carried(before, |rank| [if rank == party.next.rank { puts } else { 0 }, 0]);
    party.finish()
}

pub fn an_empty_one_delivers_any_destination_unchanged(mut party: Party<'_>) -> Result<()> {
    const WHERE: Message<Long> = Message::new(OWN);
    party.register(|client| {
        client.on(WHERE, |inbox: &mut Inbox, token, at| inbox.note(token, bytemuck::bytes_of(&at)))
    })?;
    let garbage: Remote<u8> = bytemuck::cast([u64::MAX, 0xDEAD_BEEF, 0]);
    let destinations = [Remote::zeroed(), garbage];
    for destination in destinations {
        party.cx.send_long(party.next, WHERE, destination, &[])?;
    }
    let from = party.previous;
    party.expect(destinations.map(|at| Note::request(from, &[], bytemuck::bytes_of(&at))))?;
    party.finish()
}

pub fn try_forms_and_replies_carry_up_to_the_limit(mut party: Party<'_>) -> Result<()> {
    const FETCH: Message<Remote<u8>> = Message::new(OWN);
    party.register(|client| {
        client.on(FETCH, |_: &mut Inbox, token, &into| {
            let data = pattern(token.endpoint(), 0, into.len());
            token.reply_long(LONG.with([1; MAX_ARGS]), into, &data).expect("room to reply");
        })
    })?;
    let (me, to, from, most) = (party.me, party.next, party.previous, party.medium);
    let plots = Plots::new(&mut party, 2 * most)?;
    for len in [0, 1, most] {
        party.cx.send(to, FETCH, &plots.on(me.rank).slice(..len))?;
        let (destination, data) = (plots.on(to.rank).slice(most..), pattern(me, 1, len));
        party.expect([Note::request(to, &[1; MAX_ARGS], &pattern(to, 0, len))])?;
        party.retry(|cx| cx.try_send_long(to, LONG, destination, &data))?;
        party.expect([Note::request(from, &[], &pattern(from, 1, len))])?;
    }
    party.finish()
}

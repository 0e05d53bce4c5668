//! Counters follow what each context did.

use anyhow::Result;
use standpipe::{Counter, Error};

use crate::mail::{ECHO, NOTE, Note};
use crate::party::Party;
use crate::plots::Plots;

pub fn messages_are_counted_by_kind(mut party: Party<'_>) -> Result<()> {
    let (me, client) = (party.me, party.cx.client());
    party.cx.send(me, NOTE, &[])?;
    party.cx.send(me, NOTE, &[1])?;
    party.cx.send(me, ECHO, &[2])?;
    party.cx.wait_until(|inbox| inbox.notes.len() == 3)?;
    for (counter, count) in
        [(Counter::ShortsSent, 1), (Counter::MediumsSent, 2), (Counter::RepliesSent, 1)]
    {
        assert_eq!(
            (party.cx.counter(counter), client.counter(me.context, counter)?),
            (count, count)
        );
    }
    // Context 0 may have heard from the others by now.
    let others = if party.leads() { party.contexts() as u64 - 1 } else { 0 };
    assert!((4..=4 + others).contains(&party.cx.counter(Counter::HandlersRun)));
    let contexts = party.contexts();
    let missing = Error::NoSuchContext { context: contexts, contexts };
    assert_eq!(client.counter(contexts, Counter::ShortsSent), Err(missing));
    party.expect([
        Note::request(me, &[], &[]),
        Note::request(me, &[], &[1]),
        Note::reply(me, &[], &[2]),
    ])?;
    party.finish()
}

pub fn collectives_and_chunks_are_counted_on_context_zero(mut party: Party<'_>) -> Result<()> {
    let (me, len) = (party.me, 2 * party.medium + 1);
    let plots = Plots::new(&mut party, len)?;
    party.cx.put(plots.on(me.rank), &vec![1_u8; len])?;
    party.lead(|cx| Ok(cx.world().barrier()?))?;
    let chunks = if party.maps(me.rank) { 0 } else { 3 * party.contexts() as u64 };
    let counters =
        [Counter::Allocations, Counter::Barriers, Counter::Quiesces, Counter::ChunksServed];
    let expected = if party.leads() { [1, 1, 2, chunks] } else { [0; 4] };
    assert_eq!(counters.map(|counter| party.cx.counter(counter)), expected);
    party.finish()
}

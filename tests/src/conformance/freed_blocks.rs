//! Pointers to blocks that have been freed.

use anyhow::Result;
use standpipe::{Counter, Error, Op, Ops, Remote, Shape, Signal, Strided};

use crate::mail::LONG;
use crate::party::{Cx, Party};

const WORDS: usize = 8;
const KEPT: [u64; WORDS] = [42; WORDS];

/// The sides of a window have epochs, and its format leaves pointers no room for more.
fn has_generations(party: &Party<'_>) -> bool {
    party.cx.client().presence(party.me.rank).is_ok_and(|it| it.epoch == 0)
}

fn contents(cx: &mut Cx<'_>, block: Remote<u64>) -> Result<[u64; WORDS]> {
    let mut words = [0; WORDS];
    cx.get(block, &mut words)?;
    Ok(words)
}

pub fn a_symmetric_one_is_refused_by_every_operation(mut party: Party<'_>) -> Result<()> {
    if !has_generations(&party) {
        return party.finish();
    }
    let [freed, live] = party.lead(|cx| {
        let freed = cx.alloc::<u64>(WORDS)?;
        cx.put_value(freed.on((cx.rank() + 1) % cx.ranks()), 1)?;
        cx.free(freed)?;
        for rank in 0..cx.ranks() {
            // That rank may still be inside its own `free`.
            assert_eq!(cx.put_value(freed.on(rank), 2), Err(Error::StalePointer { rank }));
        }
        let live = cx.alloc::<u64>(WORDS)?;
        cx.put(live.on(cx.rank()), &KEPT)?;
        assert_eq!(cx.free(freed), Err(Error::NotAllocated));
        let domain = cx.world().domain::<u64>(Ops::ADD)?;
        let stale = Error::StalePointer { rank: 0 };
        assert_eq!(cx.fetch(domain, freed.on(0), Op::Inc), Err(stale));
        Ok([freed, live])
    })?;
    for to in party.everyone() {
        let (cx, old, new) = (&mut party.cx, freed.on(to.rank), live.on(to.rank));
        let stale = Err(Error::StalePointer { rank: to.rank });
        assert_eq!(cx.put(old, &[7; WORDS]), stale);
        assert_eq!(cx.put_unflushed(old, &[7]), stale);
        assert_eq!(cx.get_value(old).map(drop), stale);
        assert_eq!(cx.start_put_value(old, 7).map(drop).map_err(Error::from), stale);
        assert_eq!(cx.scope(|scope| scope.put_value(old, 7)), stale);
        assert_eq!(cx.put_signal(new, &[7], Signal::add(old, 1)), stale);
        assert_eq!(cx.put_shaped(old, &[7; 2], Shape::new(Strided::new(0, &[(2, 2)]), ..)), stale);
        assert_eq!(cx.send_long(to, LONG, old.cast(), &[7]), stale);
    }
    party.sync()?;
    assert_eq!(contents(&mut party.cx, live.on(party.me.rank))?, KEPT);
    party.finish()
}

pub fn a_local_one_never_reaches_its_successor(mut party: Party<'_>) -> Result<()> {
    if !has_generations(&party) {
        return party.finish();
    }
    let own = party.lead(|cx| Ok(cx.alloc_local::<u64>(WORDS)?))?;
    let rank = (party.me.rank + 1) % party.cx.ranks();
    let theirs = party.share(own)?[rank];
    // A card then has its pin cached.
    party.cx.put_value(theirs, 1)?;
    let live = party.lead(|cx| {
        cx.free_local(own)?;
        let live = cx.alloc_local::<u64>(WORDS)?;
        cx.put(live, &KEPT)?;
        assert_eq!(cx.free_local(own), Err(Error::NotAllocated));
        Ok(live)
    })?;
    party.sync()?;
    let by_card = party.cx.counter(Counter::PutsByCard);
    let outcome = party.cx.put(theirs, &[7; WORDS]);
    if outcome.is_err() || party.cx.counter(Counter::PutsByCard) == by_card {
        assert_eq!(outcome, Err(Error::StalePointer { rank }));
    }
    party.sync()?;
    assert_eq!(contents(&mut party.cx, live)?, KEPT);
    party.finish()
}

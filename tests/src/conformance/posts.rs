//! Work that contexts post to each other.

use anyhow::Result;
use standpipe::{Counter, Endpoint, Error, Limit, Outbox, Work};

use crate::mail::{Inbox, Note};
use crate::party::Party;

pub fn work_runs_in_order_on_its_context(mut party: Party<'_>) -> Result<()> {
    let (me, contexts) = (party.me, party.contexts());
    let context = (me.context + 1) % contexts;
    for at in 0..8 {
        party.cx.client().post(context, move |inbox: &mut Inbox, outbox: &mut Outbox| {
            assert_eq!(outbox.endpoint(), Endpoint { context, ..me });
            inbox.notes.push(Note::request(me, &[at], &[]));
            Work::Done
        })?;
    }
    let from = Endpoint { context: (me.context + contexts - 1) % contexts, ..me };
    party.expect((0..8).map(|at| Note::request(from, &[at], &[])))?;
    assert_eq!(party.cx.counter(Counter::WorkRun), 8);
    party.finish()
}

pub fn quiesce_waits_for_work_that_runs_again(mut party: Party<'_>) -> Result<()> {
    let context = (party.me.context + 1) % party.contexts();
    party.cx.client().post(context, |inbox: &mut Inbox, _: &mut Outbox| {
        inbox.tally += 1;
        if inbox.tally < 100 { Work::Again } else { Work::Done }
    })?;
    party.sync()?;
    assert_eq!(party.cx.state().tally, 100);
    party.finish()
}

pub fn bad_or_excess_work_is_refused(mut party: Party<'_>) -> Result<()> {
    fn count(inbox: &mut Inbox, _: &mut Outbox<'_>) -> Work {
        inbox.tally += 1;
        Work::Done
    }
    let (client, contexts) = (party.cx.client(), party.contexts());
    let missing = Error::NoSuchContext { context: contexts, contexts };
    assert_eq!(client.post(contexts, count), Err(missing));
    client.post(party.me.context, |_: &mut String, _: &mut Outbox| panic!("it ran"))?;
    assert_eq!(party.news(), Error::WrongWorkState);
    party.lead(|cx| {
        let posts = client.limits().posts;
        (0..posts).try_for_each(|_| client.post(0, count))?;
        let full = Error::Exhausted { limit: Limit::Posts, capacity: posts };
        assert_eq!(client.post(0, count), Err(full));
        Ok(cx.wait_until(|inbox| inbox.tally == posts)?)
    })?;
    party.finish()
}

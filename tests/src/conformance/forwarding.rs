//! Handlers that send: forwarding, deferral, back-pressure and late answers.

use anyhow::Result;
use standpipe::{Counter, Endpoint, Error, Limit, Message, Outbox, Work};

use crate::hosted::BACKLOG;
use crate::mail::{ASK, Inbox, NOTE, Note, OWN, REPLY};
use crate::party::Party;

pub fn a_forwarded_flood_keeps_its_order(mut party: Party<'_>) -> Result<()> {
    const FORWARD: Message<[u64; 2]> = Message::new(OWN);
    party.register(|client| {
        client.on(FORWARD, |_: &mut Inbox, token, &[rank, context]| {
            let to = Endpoint { rank: rank as usize, context: context as usize };
            let message = NOTE.with(token.args());
            match token.send(to, message, &[5; 200]) {
                Err(Error::Exhausted { .. }) => token.run_again(),
                sent => sent,
            }
            .expect("it is forwarded or held back");
        })
    })?;
    // A line of three, because endpoints that hold each other back in a cycle may stall.
    let (count, endpoints) = (200, party.everyone().len());
    let origin = Endpoint::from(0);
    if endpoints >= 3 && party.me == origin {
        let last = party.after(2);
        for at in 0..count {
            party.cx.send(
                party.next,
                FORWARD.with([at]),
                &[last.rank as u64, last.context as u64],
            )?;
        }
    }
    let (is_last, from) = (endpoints >= 3 && party.after(endpoints - 2) == origin, party.previous);
    party.expect((0..count).filter(|_| is_last).map(|at| Note::request(from, &[at], &[5; 200])))?;
    party.finish()
}

pub fn deferred_requests_leave_in_order_until_their_room_runs_out(
    mut party: Party<'_>,
) -> Result<()> {
    let (me, client) = (party.me, party.cx.client());
    // The pool is shared, so the contexts of a rank take turns at emptying it.
    for turn in 0..party.contexts() {
        if turn == me.context {
            client.post(turn, move |inbox: &mut Inbox, outbox: &mut Outbox| {
                while inbox.errors.is_empty() {
                    match outbox.send(me, NOTE.with([inbox.tally as u32]), b"deferred") {
                        Ok(()) => inbox.tally += 1,
                        Err(error) => inbox.errors.push(error),
                    }
                }
                Work::Done
            })?;
            party.cx.wait_until(|inbox| !inbox.errors.is_empty())?;
            let behind = party.cx.state().tally as u32;
            party.cx.send(me, NOTE.with([behind]), b"deferred")?;
        }
        party.sync()?;
    }
    let capacity = client.limits().descriptors;
    let deferred = party.cx.counter(Counter::MessagesDeferred) as usize;
    match party.cx.state_mut().errors.pop() {
        // Each takes its header, its padded argument and its payload.
        Some(Error::Exhausted { limit: Limit::Backlog, capacity: BACKLOG }) => {
            assert_eq!(deferred, capacity / (2 * party.contexts()) + BACKLOG / 24);
        }
        refusal => {
            assert_eq!(refusal, Some(Error::Exhausted { limit: Limit::Descriptors, capacity }));
            assert!((capacity / 2..=capacity).contains(&deferred));
        }
    }
    let last = party.cx.state().tally as u32;
    party.expect((0..=last).map(|at| Note::request(me, &[at], b"deferred")))?;
    party.finish()
}

pub fn a_request_that_runs_again_holds_back_those_behind_it(mut party: Party<'_>) -> Result<()> {
    const RELUCTANT: Message<[u8]> = Message::new(OWN);
    const RUNS: usize = 20;
    party.register(|client| {
        client.on(RELUCTANT, |inbox: &mut Inbox, token, bytes| {
            inbox.tally += 1;
            if inbox.tally < RUNS {
                token.run_again().expect("it has had no reply");
            } else {
                inbox.note(token, bytes);
                token.reply(REPLY, bytes).expect("room to reply");
            }
        })
    })?;
    let (to, from) = (party.next, party.previous);
    party.cx.send(to, RELUCTANT, b"first")?;
    party.cx.send(to, NOTE, b"second")?;
    let requests = [&b"first"[..], b"second"].map(|bytes| Note::request(from, &[], bytes));
    party.expect(requests.into_iter().chain([Note::reply(to, &[], b"first")]))?;
    assert_eq!(party.cx.state().tally, RUNS);
    party.finish()
}

pub fn a_request_runs_again_only_from_a_later_poll(mut party: Party<'_>) -> Result<()> {
    const RELUCTANT: Message<u64> = Message::new(OWN);
    const RUNS: usize = 20;
    party.register(|client| {
        client.on(RELUCTANT, |inbox: &mut Inbox, token, &is_reluctant| {
            inbox.tally += is_reluctant as usize;
            if is_reluctant != 0 && inbox.tally < RUNS {
                token.run_again().expect("it has had no reply");
            }
        })
    })?;
    // It ends a run of its own kind, which has a loop of its own.
    let mut sent = 0;
    while party.cx.state().tally < RUNS || sent <= 12 {
        while sent <= 12 && party.cx.try_send(party.next, RELUCTANT, &(sent / 12)).is_ok() {
            sent += 1;
        }
        let before = party.cx.state().tally;
        if party.cx.poll()? == 0 {
            std::thread::yield_now();
        }
        assert!(party.cx.state().tally <= before + 1);
    }
    party.finish()
}

pub fn requests_can_be_answered_later(mut party: Party<'_>) -> Result<()> {
    let everyone = party.everyone();
    for &peer in &everyone {
        party.cx.send(peer, ASK, &())?;
    }
    party.cx.wait_until(|inbox| inbox.askers.len() == everyone.len())?;
    for asker in party.cx.state().askers.clone() {
        party.cx.answer(asker, NOTE, b"from the context")?;
    }
    party.cx.client().post(party.me.context, |inbox: &mut Inbox, outbox: &mut Outbox| {
        inbox.askers.retain(|&asker| outbox.answer(asker, NOTE, b"from work").is_err());
        if inbox.askers.is_empty() { Work::Done } else { Work::Again }
    })?;
    let answers = [&b"from the context"[..], b"from work"];
    party
        .expect(everyone.iter().flat_map(|&from| answers.map(|it| Note::request(from, &[], it))))?;
    party.finish()
}

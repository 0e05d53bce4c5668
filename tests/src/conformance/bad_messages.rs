//! A bad message gives its sender a typed error, and runs nothing.

use std::collections::BTreeSet;

use anyhow::Result;
use standpipe::{Counter, Endpoint, Error, Limit, MAX_ARGS, Message, Stream};

use crate::mail::{ASK, Inbox, LONG, NOTE, Note, OWN, REPLY, STREAM};
use crate::party::Party;
use crate::plots::{Plots, assert_holds};

fn over(limit: Limit, most: usize) -> Error {
    Error::OverLimit { limit, asked: most + 1, most }
}

/// Waits for these errors, in any order.
#[track_caller]
fn assert_news(party: &mut Party<'_>, expected: impl IntoIterator<Item = Error>) {
    let mut expected = Vec::from_iter(expected);
    while !expected.is_empty() {
        let error = party.news();
        let place = expected.iter().position(|it| *it == error);
        expected.remove(place.unwrap_or_else(|| panic!("{error:?} is not among {expected:?}")));
    }
}

pub fn an_unknown_number_comes_back(mut party: Party<'_>) -> Result<()> {
    for number in [OWN, party.cx.client().limits().handlers as u16, u16::MAX] {
        party.cx.send(party.next, Message::<()>::new(number), &())?;
        assert_eq!(party.news(), Error::UnknownHandler { rank: party.next.rank, number });
    }
    party.sync()?;
    assert_eq!(party.cx.counter(Counter::MessagesRefused), 3);
    party.finish()
}

pub fn a_wrong_state_or_payload_type_comes_back(mut party: Party<'_>) -> Result<()> {
    const FOR_STRINGS: Message<()> = Message::new(OWN);
    party.register(|client| client.on(FOR_STRINGS, |_: &mut String, _, ()| panic!("it ran")))?;
    let (to, rank) = (party.next, party.next.rank);
    // The endpoint that has the mistake hears too. Only context 0 is sure to be waiting for that.
    if party.leads() {
        let other = (party.me.rank + 1) % party.cx.ranks();
        party.cx.send(other, FOR_STRINGS, &())?;
        let ranks = BTreeSet::from([other, party.me.rank]);
        assert_news(
            &mut party,
            ranks.into_iter().map(|rank| Error::WrongState { rank, number: OWN }),
        );
    }
    for number in [ASK.number(), LONG.number(), STREAM.number()] {
        party.cx.send(to, Message::<[u64; 3]>::new(number), &[0; 3])?;
        assert_eq!(party.news(), Error::WrongPayload { rank, number });
    }
    // Its three pieces give one error, or else `finish` would report the others.
    let stream = vec![1; 2 * party.cx.client().limits().medium + 1];
    party.cx.send_stream(to, Message::<Stream>::new(NOTE.number()), &stream)?;
    assert_eq!(party.news(), Error::WrongPayload { rank, number: NOTE.number() });
    party.finish()
}

pub fn no_error_hides_another(mut party: Party<'_>) -> Result<()> {
    let (to, numbers) = (party.next, [OWN, OWN + 1, OWN]);
    // On rings, one poll then finds all of their refusals.
    numbers.into_iter().try_for_each(|it| party.cx.send(to, Message::<()>::new(it), &()))?;
    assert_news(&mut party, numbers.map(|number| Error::UnknownHandler { rank: to.rank, number }));
    party.finish()
}

pub fn a_reply_that_cannot_be_sent_comes_back(mut party: Party<'_>) -> Result<()> {
    const WORDY: Message<u64> = Message::new(OWN);
    party.register(|client| {
        client.on(WORDY, |inbox: &mut Inbox, token, &remedy| {
            assert!(token.reply(REPLY, &vec![0; token.limits().reply() + 1]).is_err());
            let asker = token.source();
            match remedy {
                // A message to another endpoint is no answer.
                0 if asker != token.endpoint() => {
                    let own = token.endpoint();
                    token.send(own, NOTE, b"onward").expect("it can be deferred");
                }
                0 => {}
                1 => token.send(asker, NOTE, b"sent").expect("it can be deferred"),
                _ => inbox.askers.push(token.asker()),
            }
        })
    })?;
    (0..3).try_for_each(|remedy| party.cx.send(party.next, WORDY, &remedy))?;
    assert_eq!(party.news(), Error::ReplyFailed { rank: party.next.rank, number: OWN });
    let onward = (party.next != party.me).then(|| Note::request(party.me, &[], b"onward"));
    party.expect(onward.into_iter().chain([Note::request(party.next, &[], b"sent")]))?;
    party.finish()
}

pub fn a_missing_endpoint_is_refused(mut party: Party<'_>) -> Result<()> {
    let (ranks, contexts) = (party.cx.ranks(), party.contexts());
    let no_rank = |rank| (Endpoint { rank, context: 0 }, Error::NoSuchRank { rank, ranks });
    let no_context =
        |context| (Endpoint { rank: 0, context }, Error::NoSuchContext { context, contexts });
    let (plot, cx) = (Plots::new(&mut party, 1)?.on(0), &mut party.cx);
    for (to, error) in
        [no_rank(ranks), no_rank(usize::MAX), no_context(contexts), no_context(usize::MAX)]
    {
        assert_eq!(cx.send(to, NOTE, &[]), Err(error));
        assert_eq!(cx.try_send(to, NOTE, &[]), Err(error));
        assert_eq!(cx.send_long(to, LONG, plot, &[1]), Err(error));
        assert_eq!(cx.send_stream(to, STREAM, &[]), Err(error));
        assert_eq!(cx.prepare(to, NOTE, 1).err(), Some(error));
    }
    party.finish()
}

pub fn one_over_a_limit_is_refused(mut party: Party<'_>) -> Result<()> {
    let (to, most) = (party.next, party.medium);
    let (plots, data) = (Plots::new(&mut party, most + 1)?, vec![1; most + 1]);
    let (cx, plot, error) = (&mut party.cx, plots.on(to.rank), over(Limit::Payload, most));
    assert_eq!(cx.send(to, NOTE, &data), Err(error));
    assert_eq!(cx.try_send(to, NOTE, &data), Err(error));
    assert_eq!(cx.scope(|scope| scope.send(to, NOTE, &data)), Err(error));
    assert_eq!(cx.prepare(to, NOTE, most + 1).err(), Some(error));
    assert_eq!(cx.try_send_long(to, LONG, plot, &data), Err(error));

    let (args, error) = ([0; MAX_ARGS + 1], over(Limit::Arguments, MAX_ARGS));
    assert_eq!(cx.send(to, NOTE.with(args), &[]), Err(error));
    assert_eq!(cx.send_long(to, LONG.with(args), plot, &data), Err(error));
    assert_eq!(cx.send_stream(to, STREAM.with(args), &data), Err(error));
    assert_eq!(cx.prepare(to, NOTE.with(args), 0).err(), Some(error));
    party.sync()?;
    let landing = plots.of(party.previous);
    assert_holds(&mut party, landing, &vec![0; most + 1])?;
    party.finish()
}

pub fn a_request_has_one_reply_and_a_reply_none(mut party: Party<'_>) -> Result<()> {
    const CHATTY: Message<u64> = Message::new(OWN);
    const ANSWER: Message<[u8]> = Message::new(OWN + 1);
    party.register(|client| {
        client.on(CHATTY, |_: &mut Inbox, token, &most| {
            let too_long = vec![0; most as usize + 1];
            assert_eq!(token.reply(ANSWER, &too_long), Err(over(Limit::Payload, most as usize)));
            assert_eq!(token.reply(ANSWER, b"once"), Ok(()));
            assert_eq!(token.reply(ANSWER, b"twice"), Err(Error::CannotReply));
            assert_eq!(token.run_again(), Err(Error::CannotReply));
        })?;
        client.on(ANSWER, |inbox: &mut Inbox, token, bytes| {
            assert_eq!(token.reply(REPLY, bytes), Err(Error::CannotReply));
            assert_eq!(token.run_again(), Err(Error::CannotReply));
            inbox.note(token, bytes);
        })
    })?;
    party.cx.send(party.next, CHATTY, &(party.medium as u64))?;
    party.expect([Note::request(party.next, &[], b"once")])?;
    party.finish()
}

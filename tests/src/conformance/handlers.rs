//! Registration: hints, ranges of contexts, and handlers that come while others run.

use anyhow::Result;
use standpipe::{Error, Hints, Limit, Message, Stream, Token, Transport};

use crate::mail::{ECHO, Inbox, NOTE, Note, OWN, REPLY, assert_notes};
use crate::party::Party;

const FIRST: Message<[u8]> = Message::new(OWN);

pub fn hints_are_honoured_or_refused(mut party: Party<'_>) -> Result<()> {
    party.register(|client| {
        let whole_stream = Message::<Stream>::new(OWN + 1);
        let refused =
            client.on_contexts(.., Hints::CONTIGUOUS, whole_stream, |_: &mut Inbox, _, _| {});
        assert_eq!(refused, Err(Error::UnsupportedHint));
        let unknown = Hints::from_bits_retain(1 << 31);
        assert_eq!(
            client.on_contexts(.., unknown, FIRST, Inbox::note),
            Err(Error::UnsupportedHint)
        );

        let is_local =
            (0..client.ranks()).all(|rank| client.transport(rank) == Ok(Transport::Rings));
        let local = Message::<[u8]>::new(OWN + 2);
        let outcome = client.on_contexts(.., Hints::SHARED_MEMORY, local, Inbox::note);
        assert_eq!(outcome.err(), (!is_local).then_some(Error::UnsupportedHint));

        let hints = Hints::ORDERED | Hints::CONTIGUOUS | Hints::NO_REPLY;
        client.on_contexts(.., hints, FIRST, |inbox: &mut Inbox, token, bytes| {
            assert_eq!(token.reply(REPLY, bytes), Err(Error::CannotReply));
            inbox.note(token, bytes);
        })
    })?;
    party.cx.send(party.next, FIRST, b"hinted")?;
    party.expect([Note::request(party.previous, &[], b"hinted")])?;
    party.finish()
}

pub fn a_narrower_range_of_contexts_takes_precedence(mut party: Party<'_>) -> Result<()> {
    fn special(inbox: &mut Inbox, token: &mut Token<'_>, _: &[u8]) {
        inbox.note(token, b"special");
    }
    let contexts = party.contexts();
    party.register(|client| {
        client.on(FIRST, Inbox::note)?;
        client.on_contexts(contexts / 2..contexts, Hints::empty(), FIRST, special)
    })?;
    party.cx.send(party.next, FIRST, b"general")?;
    let bytes = if party.me.context >= contexts / 2 { b"special" } else { b"general" };
    party.expect([Note::request(party.previous, &[], bytes)])?;
    party.finish()
}

pub fn registration_refuses_what_is_taken_or_out_of_range(party: Party<'_>) -> Result<()> {
    let (client, contexts) = (party.cx.client(), party.contexts());
    assert_eq!(client.on(ECHO, Inbox::note), Err(Error::HandlerTaken { number: ECHO.number() }));
    let asked = client.limits().handlers;
    let over = Error::OverLimit { limit: Limit::MessageNumber, asked, most: asked - 1 };
    assert_eq!(client.on(Message::<[u8]>::new(asked as u16), Inbox::note), Err(over));
    let missing = Error::NoSuchContext { context: contexts, contexts };
    assert_eq!(client.on_contexts(0..=contexts, Hints::empty(), FIRST, Inbox::note), Err(missing));
    assert_eq!(client.context_at(contexts, ()).err(), Some(missing));
    let context = party.me.context;
    assert_eq!(client.context_at(context, ()).err(), Some(Error::ContextTaken { context }));
    party.finish()
}

pub fn handlers_are_registered_while_others_dispatch(mut party: Party<'_>) -> Result<()> {
    let (me, client, mut expected) = (party.me, party.cx.client(), Vec::new());
    for number in OWN..OWN + 16 {
        let (message, args) = (Message::<[u8]>::new(number), [number.into()]);
        party.cx.send(party.next, NOTE.with(args), &[])?;
        // The contexts race for each number, and it works at once for the losers too.
        match client.on(message, Inbox::note) {
            Ok(_) => party.cx.send(me.rank, REPLY.with(args), &[])?,
            Err(error) => assert_eq!(error, Error::HandlerTaken { number }),
        }
        party.cx.send(me, message.with(args), &[])?;
        expected.extend([party.previous, me].map(|from| Note::request(from, &args, &[])));
    }
    let (wins, others): (Vec<_>, _) = party.collect()?.into_iter().partition(|note| note.is_reply);
    assert_eq!(wins.len(), if party.leads() { 16 } else { 0 });
    assert_notes(others, expected);
    party.finish()
}

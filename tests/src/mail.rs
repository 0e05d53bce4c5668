//! The messages that every test job understands, and the state in which they leave their traces.

use std::collections::HashMap;
use std::fmt;

use anyhow::Result;
use standpipe::{Asker, Client, Endpoint, Error, Long, Message, Piece, Remote, Stream, Token};

/// Becomes a [`Note`].
pub const NOTE: Message<[u8]> = Message::new(0);
/// Comes back as a [`REPLY`] with the same arguments and payload.
pub const ECHO: Message<[u8]> = Message::new(1);
/// Becomes a [`Note::reply`].
pub const REPLY: Message<[u8]> = Message::new(2);
/// Becomes a [`Note`] of what is at its destination when it runs.
pub const LONG: Message<Long> = Message::new(3);
/// Becomes one [`Note`] of all its pieces.
pub const STREAM: Message<Stream> = Message::new(4);
/// Goes from endpoint to next endpoint as often as its first argument says, then becomes a [`Note`].
pub const RELAY: Message<[u8]> = Message::new(5);
/// Leaves its sender in [`Inbox::askers`].
pub const ASK: Message<()> = Message::new(6);
pub(crate) const ARRIVE: Message<()> = Message::new(7);
pub(crate) const RELEASE: Message<[u8]> = Message::new(8);
/// Numbers from here up are for each case's own handlers.
pub const OWN: u16 = 9;

/// A message that ran.
#[derive(Clone, PartialEq, Eq)]
pub struct Note {
    pub from: Endpoint,
    pub is_reply: bool,
    pub args: Vec<u32>,
    pub bytes: Vec<u8>,
}

impl Note {
    pub fn request(from: Endpoint, args: &[u32], bytes: &[u8]) -> Self {
        Self { from, is_reply: false, args: args.into(), bytes: bytes.into() }
    }

    pub fn reply(from: Endpoint, args: &[u32], bytes: &[u8]) -> Self {
        Self { is_reply: true, ..Self::request(from, args, bytes) }
    }
}

impl fmt::Debug for Note {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { from, is_reply, args, bytes } = self;
        let (lane, len) = (if *is_reply { "reply" } else { "request" }, bytes.len());
        write!(formatter, "{lane} {args:?} from {from:?}, {len} bytes {:?}", &bytes[..len.min(8)])
    }
}

/// The state of every context.
#[derive(Default)]
pub struct Inbox {
    pub notes: Vec<Note>,
    pub askers: Vec<Asker>,
    /// What a case's own handlers were refused.
    pub errors: Vec<Error>,
    /// For a case's own handlers to count in.
    pub tally: usize,
    pub(crate) contexts: usize,
    pub(crate) arrivals: usize,
    pub(crate) release: Option<Vec<u8>>,
    pub(crate) read: Option<Vec<u8>>,
    streams: HashMap<Endpoint, Vec<u8>>,
}

impl Inbox {
    pub(crate) fn new(contexts: usize) -> Self {
        Self { contexts, ..Self::default() }
    }

    pub fn note(&mut self, token: &mut Token<'_>, bytes: &[u8]) {
        self.notes.push(Note::request(token.source(), token.args(), bytes));
    }

    fn note_reply(&mut self, token: &mut Token<'_>, bytes: &[u8]) {
        self.notes.push(Note::reply(token.source(), token.args(), bytes));
    }

    fn echo(&mut self, token: &mut Token<'_>, bytes: &[u8]) {
        token.reply(REPLY.with(token.args()), bytes).or_else(excuse_loss).expect("room to reply");
    }

    fn land(&mut self, token: &mut Token<'_>, landed: Remote<u8>) {
        let mut bytes = vec![0; landed.len()];
        token.read(landed, &mut bytes).expect("a long message lands on its target");
        self.note(token, &bytes);
    }

    fn assemble(&mut self, token: &mut Token<'_>, piece: Piece<'_>) {
        let mut bytes = self.streams.remove(&token.source()).unwrap_or_default();
        // A restart cuts a stream short.
        if piece.offset == 0 {
            bytes.clear();
        }
        assert_eq!(piece.offset, bytes.len() as u64, "pieces come in order");
        bytes.extend(piece.bytes);
        assert_eq!(piece.is_last(), bytes.len() as u64 == piece.total);
        if piece.is_last() {
            self.note(token, &bytes);
        } else {
            self.streams.insert(token.source(), bytes);
        }
    }

    fn relay(&mut self, token: &mut Token<'_>, bytes: &[u8]) {
        let Some(hops) = token.args()[0].checked_sub(1) else { return self.note(token, bytes) };
        let next = step(token.endpoint(), 1, token.ranks(), self.contexts);
        match token.send(next, RELAY.with([hops]), bytes) {
            Err(Error::Exhausted { .. }) => token.run_again(),
            sent => sent,
        }
        .expect("a relay is forwarded or held back");
    }
}

pub fn excuse_loss(error: Error) -> Result<(), Error> {
    if matches!(error, Error::PeerLost { .. }) { Ok(()) } else { Err(error) }
}

/// The endpoint `steps` places on, in a circle through all endpoints of the job.
pub(crate) fn step(from: Endpoint, steps: usize, ranks: usize, contexts: usize) -> Endpoint {
    let index = (from.context * ranks + from.rank + steps) % (ranks * contexts);
    Endpoint { rank: index % ranks, context: index / ranks }
}

/// Registers the handlers above, before any context opens.
pub fn register(client: &Client<'_>) -> Result<()> {
    client.on(NOTE, Inbox::note)?;
    client.on(ECHO, Inbox::echo)?;
    client.on(REPLY, Inbox::note_reply)?;
    client.on(LONG, Inbox::land)?;
    client.on(STREAM, Inbox::assemble)?;
    client.on(RELAY, Inbox::relay)?;
    client.on(ASK, |inbox: &mut Inbox, token, ()| inbox.askers.push(token.asker()))?;
    client.on(ARRIVE, |inbox: &mut Inbox, _, ()| inbox.arrivals += 1)?;
    client.on(RELEASE, |inbox: &mut Inbox, _, bytes| inbox.release = Some(bytes.into()))?;
    Ok(())
}

/// Asserts that the same messages ran, in the same order for each sender and lane.
#[track_caller]
pub fn assert_notes(mut ran: Vec<Note>, expected: impl IntoIterator<Item = Note>) {
    let mut expected = Vec::from_iter(expected);
    for notes in [&mut ran, &mut expected] {
        notes.sort_by_key(|note| (note.from.rank, note.from.context, note.is_reply));
    }
    for index in 0..ran.len().max(expected.len()) {
        assert_eq!(ran.get(index), expected.get(index), "message {index} of {}", ran.len());
    }
}

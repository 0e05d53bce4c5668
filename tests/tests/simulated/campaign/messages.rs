//! Messages of each kind, and the record of what each actor should get.

use std::cell::RefCell;
use std::collections::BTreeMap;

use anyhow::Result;
use standpipe::{Client, Endpoint, Error, Message, Token};
use standpipe_tests::conformance::transfers::random_range;
use standpipe_tests::mail::{ECHO, Inbox, LONG, NOTE, Note, OWN, REPLY, STREAM, excuse_loss};

use super::actor::{Actor, is_over};
use super::ground::{Kind, PLOT, State};
use super::model::Start;

/// Is forwarded back to its sender, or without a descriptor for that, comes back as a reply.
const BOUNCE: Message<[u8]> = Message::new(OWN);

/// A start of a rank, and a context.
type Name = (Start, usize);

/// A message's first argument. The next are its sender's epoch, its target's, and a serial number.
const ONE_WAY: u32 = 0;
const ECHOED: u32 = 1;
const BOUNCED: u32 = 2;

/// What one actor should get from another, in one of those ways.
#[derive(Default)]
struct Sequence {
    notes: Vec<Note>,
    /// How many have left their writer, and so should run even if it is killed.
    sent: usize,
}

/// By reader, writer and way.
#[derive(Default)]
pub struct Post(RefCell<BTreeMap<(Name, Name, u32), Sequence>>);

pub fn register(client: &Client<'_>) -> Result<()> {
    let bounce = |_: &mut Inbox, token: &mut Token<'_>, bytes: &[u8]| {
        let (source, args) = (token.source(), token.args());
        let sent = match token.send(source, NOTE.with(args), bytes) {
            Err(Error::Exhausted { .. }) => token.reply(REPLY.with(args), bytes),
            sent => sent,
        };
        sent.or_else(excuse_loss).expect("a message comes back");
    };
    registered(client.on(BOUNCE, bounce))
}

/// Whichever context opens first registers.
pub fn registered(outcome: Result<usize, Error>) -> Result<()> {
    match outcome {
        Ok(_) | Err(Error::HandlerTaken { .. }) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// The writer of a note and its way. It asserts that the note is for this start of its reader.
fn origin(note: &Note, reader: Name) -> (Name, u32) {
    let (way, mut epochs) = (note.args[0], [note.args[1], note.args[2]]);
    if way != ONE_WAY {
        epochs.reverse();
    }
    assert_eq!(epochs[1], reader.0.1, "{note:?} is for another start");
    (((note.from.rank, epochs[0]), note.from.context), way)
}

impl Sequence {
    /// How many have to run.
    fn due(&self, client: &Client<'_>, (start, _): Name) -> usize {
        match client.presence(start.0) {
            _ if !is_over(client, start) => self.notes.len(),
            Ok(killed) if killed.epoch == start.1 => self.sent,
            _ => 0,
        }
    }
}

impl Post {
    /// Asserts that each message ran once and in order, except the last of a rank that was struck.
    pub fn check(&self, client: &Client<'_>, reader: Name, notes: &[Note]) {
        let (all, mut checked) = (self.0.borrow(), 0);
        for (&(_, writer, way), sequence) in all.iter().filter(|(key, _)| key.0 == reader) {
            let is_its = |note: &&Note| origin(note, reader) == (writer, way);
            let mut ran = Vec::from_iter(notes.iter().filter(is_its).cloned());
            let mut expected = sequence.notes.clone();
            if way == BOUNCED {
                // They have come by two lanes.
                ran.iter_mut().for_each(|note| note.is_reply = false);
                ran.sort_by_key(|note| note.args[3]);
                expected.retain(|note| ran.contains(note));
            }
            expected.truncate(ran.len());
            assert_eq!(ran, expected, "from {writer:?} to {reader:?}");
            assert!(ran.len() >= sequence.due(client, writer), "{writer:?} to {reader:?} lost one");
            checked += ran.len();
        }
        assert_eq!(checked, notes.len(), "{reader:?} got a message that nobody sent");
    }
}

impl Actor<'_, '_> {
    fn name(&self) -> Name {
        (self.start, self.party.me.context)
    }

    pub fn has_all_mail(&self) -> bool {
        let (reader, notes) = (self.name(), &self.party.cx.state().notes);
        let all = self.model.post.0.borrow();
        all.iter().filter(|(key, _)| key.0 == reader).all(|(&(_, writer, way), sequence)| {
            let ran = notes.iter().filter(|note| origin(note, reader) == (writer, way));
            ran.count() >= sequence.due(self.client, writer)
        })
    }

    pub fn send(&mut self) -> Result<()> {
        let (target, own, contexts) = (self.pick_start(), self.name(), self.party.contexts());
        let (cx, rng) = (&mut self.party.cx, &mut self.party.rng);
        let (to, form) =
            (Endpoint { rank: target.0, context: rng.usize(..contexts) }, rng.u32(..9));
        let mut data = match form {
            0 => Vec::new(),
            1..7 => vec![0; random_range(rng, self.party.medium).len()],
            _ => vec![0; random_range(rng, PLOT).len()],
        };
        rng.fill(&mut data);
        let mut landing = None;
        if matches!(form, 6 | 7) {
            let life = self.model.life(target);
            let (grounds, kind) =
                (life.grounds.borrow(), [Kind::Segment, Kind::Lasting][rng.usize(..2)]);
            let ground = grounds.iter().find(|it| it.kind == kind && it.state.get() == State::Open);
            landing = ground.and_then(|ground| ground.landing(data.len()));
        }

        let (way, theirs) = (
            match form {
                4 => ECHOED,
                5 => BOUNCED,
                _ => ONE_WAY,
            },
            (target, to.context),
        );
        let key = if way == ONE_WAY { (theirs, own, way) } else { (own, theirs, way) };
        let with_sequence = |change: &mut dyn FnMut(&mut Sequence)| {
            change(self.model.post.0.borrow_mut().entry(key).or_default());
        };
        let mut args = vec![way, own.0.1, target.1];
        with_sequence(&mut |sequence| {
            args.resize(rng.usize(4..=16), sequence.notes.len() as u32);
            sequence.notes.push(match way {
                ONE_WAY => Note::request(cx.endpoint(), &args, &data),
                ECHOED => Note::reply(to, &args, &data),
                _ => Note::request(to, &args, &data),
            });
        });
        let outcome = match (form, landing) {
            (0 | 1, _) => cx.send(to, NOTE.with(&args), &data),
            (2, _) => cx.try_send(to, NOTE.with(&args), &data),
            (3, _) => cx.prepare(to, NOTE.with(&args), data.len()).and_then(|mut prepared| {
                prepared.buffer().copy_from_slice(&data);
                prepared.commit(data.len())
            }),
            (4, _) => cx.send(to, ECHO.with(&args), &data),
            (5, _) => cx.send(to, BOUNCE.with(&args), &data),
            (6, Some(landing)) => cx.try_send_long(to, LONG.with(&args), landing, &data),
            (_, Some(landing)) => cx.send_long(to, LONG.with(&args), landing, &data),
            (_, None) => cx.send_stream(to, STREAM.with(&args), &data),
        };
        match outcome {
            Ok(()) if way == ONE_WAY => with_sequence(&mut |sequence| sequence.sent += 1),
            Ok(()) => {}
            Err(Error::WouldBlock) if matches!(form, 2 | 6) => {
                with_sequence(&mut |sequence| _ = sequence.notes.pop());
                self.model.count("refused: no room");
            }
            Err(error) => self.excuse(target, error)?,
        }
        Ok(())
    }
}

//! Numbered letters, whose receiver checks each and answers it.

use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use standpipe::{Client, Context, Endpoint, Error, Life, Message, Remote};

pub const LETTER: Message<Letter> = Message::new(0);
const RECEIPT: Message<Letter> = Message::new(1);

/// It is too long for a slot.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Letter {
    from_epoch: u32,
    to_epoch: u32,
    number: u32,
    filling: [u32; 20],
}

impl Letter {
    fn new([from_epoch, to_epoch]: [u32; 2], number: u32) -> Self {
        Self { from_epoch, to_epoch, number, filling: [!number; 20] }
    }
}

#[derive(Default)]
pub struct Desk {
    /// This side's, and the other's as this context knows it.
    pub epochs: [u32; 2],
    /// The other side's epochs up to this one have been reported as lost.
    pub mourned: u32,
    pub sent: u32,
    pub receipts: u32,
    /// For each endpoint, its epoch and the number of its next letter.
    pub expected: [(u32, u32); 4],
    pub notes: u32,
    /// What this context has exposed, and what its twin has.
    pub own: Remote<u32>,
    pub theirs: Option<Remote<u32>>,
}

pub type Cx<'s> = Context<'s, Desk>;

pub fn register(client: &Client<'_>) -> Result<()> {
    client.on(LETTER, |desk: &mut Desk, token, letter| {
        let Endpoint { rank, context } = token.source();
        assert_eq!(*letter, Letter::new([letter.from_epoch, desk.epochs[0]], letter.number));
        assert!(rank == token.rank() || letter.from_epoch > desk.mourned, "an old letter ran");
        let expected = &mut desk.expected[2 * context + rank];
        *expected = (*expected).max((letter.from_epoch, 0));
        assert_eq!((letter.from_epoch, letter.number), *expected);
        expected.1 += 1;
        // Its sender may be gone.
        let _ = token.reply(RECEIPT, letter);
    })?;
    client.on(RECEIPT, |desk: &mut Desk, _, letter| {
        assert_eq!(*letter, Letter::new(desk.epochs, desk.receipts));
        desk.receipts += 1;
    })?;
    Ok(())
}

pub fn open<'s>(client: &'s Client<'s>, context: usize) -> Result<Cx<'s>> {
    let epochs = [client.rank(), 1 - client.rank()].map(|it| client.presence(it).unwrap().epoch);
    Ok(client.context_at(context, Desk { epochs, ..Desk::default() })?)
}

pub fn twin(cx: &Cx<'_>) -> Endpoint {
    Endpoint { rank: 1 - cx.rank(), ..cx.endpoint() }
}

fn next_letter(cx: &Cx<'_>) -> Letter {
    Letter::new(cx.state().epochs, cx.state().sent)
}

pub fn send(cx: &mut Cx<'_>) -> Result<(), Error> {
    cx.send(twin(cx), LETTER, &next_letter(cx)).map(|()| cx.state_mut().sent += 1)
}

pub fn try_send(cx: &mut Cx<'_>) -> Result<(), Error> {
    cx.try_send(twin(cx), LETTER, &next_letter(cx)).map(|()| cx.state_mut().sent += 1)
}

pub fn await_receipts(cx: &mut Cx<'_>) -> Result<(), Error> {
    cx.wait_until(|desk| desk.receipts == desk.sent)
}

pub fn exchange(cx: &mut Cx<'_>, letters: usize) -> Result<(), Error> {
    (0..letters).try_for_each(|_| send(cx))?;
    await_receipts(cx)
}

/// Whether the other side runs in a later epoch than the desk knows.
pub fn is_back(client: &Client<'_>, desk: &Desk) -> bool {
    let other = client.presence(1 - client.rank()).unwrap();
    other.life == Life::Alive && other.epoch > desk.epochs[1]
}

/// Starts numbering again, for the other side's new epoch.
pub fn start_over(cx: &mut Cx<'_>) {
    let epoch = cx.client().presence(1 - cx.rank()).unwrap().epoch;
    let desk = cx.state_mut();
    (desk.epochs[1], desk.sent, desk.receipts) = (epoch, 0, 0);
}

/// Answers letters until the other side is lost.
pub fn serve(cx: &mut Cx<'_>) -> Error {
    cx.wait_until(|_| false).expect_err("only an error ends this wait")
}

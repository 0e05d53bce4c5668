//! Carries round messages between neighbours on one host, in [cells](crate::transport::cells).
//!
//! A sender can always use a frame instead, so a receiver looks for both.

use bytemuck::{cast, cast_ref};

use super::signature::Signature;
use super::tree::{Edge, Tree};
use crate::blocks::copy::SharedBytes;
use crate::blocks::storage::{Carver, room_for};
use crate::blocks::sync::{AtomicU32, RELAXED};
use crate::engine::Engine;
use crate::engine::setup::Setup;
use crate::transport::cells::{Cell, CellLayout, CellWriter, HEADER_WORDS, Head, Posted, Sequence};

/// Longer data goes in a frame.
const MOST_CELL_DATA: usize = 8 << 10;
/// One round in this many waits for a poll, as some work is done only at every so many polls.
const ROUNDS_PER_POLL: u32 = 256;
/// A spin asks for other work only this often, as that delays its next look.
const LOOKS_PER_CHECK: usize = 16;

const fn layout(setup: &Setup) -> CellLayout {
    let medium = setup.limits.medium;
    let room = if medium < MOST_CELL_DATA { medium } else { MOST_CELL_DATA };
    CellLayout { cells: Tree::most_cells(setup.ranks), room }
}

impl Setup {
    /// The length of each block of [`Neighbours::cells`](crate::port::Neighbours::cells), in words.
    pub const fn cell_words(&self) -> usize {
        layout(self).words()
    }
}

/// This rank's cell for one edge, and the rank that reads it.
struct Outgoing<'s> {
    cell: CellWriter<'s>,
    reader: usize,
    epoch: u32,
    progress: Head<'s>,
}

#[derive(Default)]
struct EdgeCells<'s> {
    /// It is still an earlier team's, until [`Exchange::may_post`].
    outgoing: Option<Outgoing<'s>>,
    incoming: Option<Cell<'s>>,
}

/// Whether a round may take messages from cells. That takes no poll, so a loop of collectives would
/// otherwise serve no other peer.
#[derive(Clone, Copy, Default)]
enum Fairness {
    #[default]
    Unchecked,
    /// Not before the count of polls has changed from this.
    AfterPoll(u32),
    Allowed,
}

/// A neighbour's message, in its cell.
pub struct Message<'s>(Posted<'s>);

/// A cell's header has the count of frames that were sent before it, and then the signature.
const FRAMES_SENT: usize = 0;
const SIGNATURE: usize = 1;
type SignatureWords = [u32; HEADER_WORDS - SIGNATURE];

impl<'s> Message<'s> {
    #[inline(always)]
    pub fn has_signature(&self, signature: &Signature) -> bool {
        let (words, mut difference) = (cast_ref::<_, SignatureWords>(signature), 0);
        for (at, word) in words.iter().enumerate() {
            difference |= word ^ self.0.header(SIGNATURE + at);
        }
        difference == 0
    }

    pub fn signature(&self) -> Signature {
        cast::<SignatureWords, _>(core::array::from_fn(|at| self.0.header(SIGNATURE + at)))
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// `None` if the length is corrupt.
    #[inline(always)]
    pub fn data(&self) -> Option<SharedBytes<'s>> {
        self.0.data().map(SharedBytes::from)
    }
}

#[derive(Default)]
pub struct Exchange<'s> {
    /// In the order of the tree's edges.
    edges: &'s mut [EdgeCells<'s>],
    /// This rank's block, and the progress in it.
    own: Option<(&'s [AtomicU32], Head<'s>)>,
    slot: usize,
    /// The incoming cells are the present team's.
    may_take: bool,
    /// So are the outgoing ones, as the last team's neighbours have read all that it posted.
    may_post: bool,
    last_posted: Sequence,
    fairness: Fairness,
}

impl<'s> Exchange<'s> {
    pub const fn room_for(edges: usize) -> usize {
        room_for::<EdgeCells<'_>>(edges)
    }

    pub fn carve(&mut self, slot: usize, edges: usize, carver: &mut Carver<'s>) -> Option<()> {
        (self.slot, self.edges) = (slot, carver.table(edges)?);
        Some(())
    }

    /// The slot has another team from now on, or none, whose count of rounds starts at `sequence`.
    pub fn restart(&mut self, sequence: Sequence) {
        (self.may_take, self.may_post) = (false, false);
        self.end_round(sequence);
    }

    /// Whether a neighbour in this slot has ever had cells.
    #[inline(always)]
    pub fn is_in_use(&self) -> bool {
        self.own.is_some()
    }

    #[inline(always)]
    pub fn begin_round(&mut self) {
        self.fairness = Fairness::Unchecked;
    }

    /// This rank has read the last of the messages up to this round.
    #[inline(always)]
    pub fn end_round(&self, sequence: Sequence) {
        if let Some((_, progress)) = self.own {
            progress.publish(sequence);
        }
    }

    /// Finds the cells of a team's edges, unless that has been done.
    #[inline(always)]
    pub fn attach(&mut self, engine: &mut Engine<'s>, tree: &Tree<'_>) {
        if !self.may_post {
            self.attach_now(engine, tree);
        }
    }

    #[cold]
    fn attach_now(&mut self, engine: &mut Engine<'s>, tree: &Tree<'_>) {
        let Some(neighbours) = engine.shared.platform.neighbours() else {
            self.may_post = true;
            return;
        };
        let (layout, slot, last_posted) =
            (layout(engine.shared.setup), self.slot, self.last_posted);
        let block = |rank, epoch| {
            let block = neighbours.cells(rank, epoch, slot)?;
            Some((block, layout.progress(block)?))
        };
        // A member frees a team alone, so that team's neighbours may not have read its last round.
        self.may_post = self.edges.iter().filter_map(|it| it.outgoing.as_ref()).all(|it| {
            it.progress.has_reached(last_posted)
                || engine.presence(it.reader).epoch != it.epoch
                || (engine.is_gone(it.reader) && neighbours.has_ended(it.reader))
        });
        if self.may_take && !self.may_post {
            return;
        }
        for (number, cells) in self.edges.iter_mut().enumerate() {
            let found = tree.edges().get(number).and_then(|edge| {
                let epoch = engine.presence(edge.peer).epoch;
                let theirs = block(edge.peer, epoch)?;
                self.own = self.own.or_else(|| block(engine.rank(), engine.shared.epoch));
                engine.wire.route(edge.peer);
                Some((edge, epoch, theirs, self.own?.0))
            });
            cells.incoming = found
                .and_then(|(edge, _, (theirs, _), _)| layout.cell(theirs, edge.their_cell.into()));
            if self.may_post {
                cells.outgoing = found.and_then(|(edge, epoch, (_, progress), own)| {
                    let cell = CellWriter::new(layout.cell(own, edge.our_cell.into())?);
                    Some(Outgoing { cell, reader: edge.peer, epoch, progress })
                });
            }
        }
        self.may_take = true;
    }

    /// Posts this rank's message. Returns `false` if that has to go in a frame.
    #[inline(always)]
    pub fn post(
        &mut self,
        engine: &mut Engine<'_>,
        edge: &Edge,
        (sequence, signature): (Sequence, &Signature),
        data: &[u8],
    ) -> bool {
        let cells = self.edges.get_mut(usize::from(edge.number)).filter(|_| self.may_post);
        let Some(EdgeCells { outgoing: Some(Outgoing { cell, .. }), .. }) = cells else {
            return false;
        };
        self.last_posted = sequence;
        engine.wire.write_words(
            edge.peer,
            #[inline(always)]
            |frames_sent| {
                let words: &SignatureWords = cast_ref(signature);
                cell.post(
                    sequence,
                    #[inline(always)]
                    |at| if at == FRAMES_SENT { frames_sent } else { words[at - SIGNATURE] },
                    data.len(),
                    #[inline(always)]
                    |room| SharedBytes::from(room).write(data),
                )
            },
        )
    }

    /// Takes a neighbour's message, for which it spins for up to `looks` while nothing else is due.
    /// After `None`, a poll reaches the team once there is news.
    #[inline(always)]
    pub fn take(
        &mut self,
        engine: &mut Engine<'s>,
        edge: &Edge,
        sequence: Sequence,
        mut looks: usize,
    ) -> Option<Message<'s>> {
        let cell = self.edges.get(usize::from(edge.number))?.incoming?;
        self.fairness = match self.fairness {
            Fairness::Unchecked
                if sequence.round.is_multiple_of(ROUNDS_PER_POLL) || engine.has_work() =>
            {
                return self.yield_to_poll(engine);
            }
            Fairness::AfterPoll(polls) if !engine.has_polled_since(polls) => return None,
            _ => Fairness::Allowed,
        };
        let frames_run = engine.wire.frames_run(edge.peer);
        let posted = loop {
            let (word, old) = match cell.look(sequence) {
                Ok(posted) => break posted,
                Err(unchanged) => unchanged,
            };
            // Relaxed: the next look acquires.
            while word.load(RELAXED) == old {
                if looks == 0 {
                    engine.watch_word((word, old));
                    return None;
                } else if looks % LOOKS_PER_CHECK == 1 && engine.has_work() {
                    return self.yield_to_poll(engine);
                }
                looks -= 1;
                core::hint::spin_loop();
            }
        };
        // As a frame would, the message stays behind those that were sent before it.
        if frames_run.is_some_and(|run| (run.wrapping_sub(posted.header(FRAMES_SENT)) as i32) < 0) {
            engine.has_pending_work = true;
            return None;
        }
        Some(Message(posted))
    }

    #[cold]
    fn yield_to_poll(&mut self, engine: &mut Engine<'_>) -> Option<Message<'s>> {
        self.fairness = Fairness::AfterPoll(engine.demand_poll());
        None
    }
}

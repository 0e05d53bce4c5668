//! One team: its collectives, which run in order, and how it breaks.
//!
//! A member that needs a lost one is *broken*: it tells those that may wait for it, and runs no
//! more collectives. `quiesce` repeats rounds until what had ended by one equals what had begun by
//! the next. Nothing was in flight between those two, and so nothing can start later.

use bytemuck::{bytes_of, try_pod_read_unaligned};
use heapless::Deque;

use super::bulk::Bulk;
use super::collective::{Collective, DataPlace};
use super::patterns::{Even, Flight, run_uneven_at_once};
use super::roster::{Roster, SplitKey};
use super::rounds::{Rounds, Sequence, Stall};
use super::signature::{CollectiveKind, ErrorCode};
use super::tree::Tree;
use super::work::Running;
use super::{BROKEN, DATA, DIRECT, READY, ROUND, WORLD};
use crate::blocks::FAST_PATHS;
use crate::blocks::storage::Carver;
use crate::engine::Engine;
use crate::engine::frame::Frame;
use crate::engine::operations::{Buffers, Ticket};
use crate::engine::setup::Setup;
use crate::engine::unwinding::leave_on_panic;
use crate::engine::wait::StallTimer;
use crate::engine::wire::Place;
use crate::error::{Error, Limit, Result};
use crate::protocol_set::Protocols;

/// The most collectives that can be started on a team and not complete.
const MAX_IN_FLIGHT: usize = 8;
/// The least room for data in a round message, which is enough for the runtime's own collectives.
const LEAST_ROUND_DATA: usize = 16;
/// The most data in a round message. Past this, working each element out once is worth the bulk's
/// further steps.
const MOST_ROUND_DATA: usize = 8 << 10;

/// From the round `sequence` on, a member sends nothing more, because of the rank `blamed`.
#[derive(Clone, Copy)]
struct Break {
    sequence: Sequence,
    blamed: usize,
}

impl Break {
    fn reaches(&self, sequence: Sequence) -> bool {
        self.sequence.identity == sequence.identity
            && sequence.round.wrapping_sub(self.sequence.round) as i32 >= 0
    }
}

#[derive(Default)]
pub struct Team<'s> {
    pub roster: Roster<'s>,
    tree: Tree<'s>,
    rounds: Rounds<'s>,
    bulk: Bulk<'s>,
    calls: Deque<Collective, MAX_IN_FLIGHT>,
    ended_by_last_round: Option<u32>,
    /// Times a stalled `quiesce`. The rounds of a `quiesce` keep its caller busy, so that caller's
    /// own wait never looks long.
    quiesce_stall: StallTimer,
    last_error: Option<Error>,
    /// The rank that the oldest collective last had to wait for.
    pub awaited: usize,
    /// The earliest break that another member has told of.
    heard: Option<Break>,
    heard_from: usize,
    broken: Option<Break>,
    /// How many neighbours, or with `informs_all` members, have yet to hear that this member broke.
    uninformed: usize,
    informs_all: bool,
    /// The oldest collective waits for a window's agent to show that the agent has collectives.
    is_held: bool,
    pub(super) is_abandoned: bool,
}

/// The most data in a round message, and the bytes of the work area: each kind has half of the
/// scratch.
const fn divide_scratch(setup: &Setup) -> [usize; 2] {
    const fn clamp(value: usize, least: usize, most: usize) -> usize {
        if value < least {
            least
        } else if value > most {
            most
        } else {
            value
        }
    }
    let (half, medium) = (setup.limits.scratch / 2, setup.limits.medium);
    let each = half / (2 * Tree::most_edges(setup.ranks) + 1);
    let least_work = clamp(setup.ranks * size_of::<SplitKey>(), medium, usize::MAX);
    [
        clamp(each, LEAST_ROUND_DATA, clamp(medium, 0, MOST_ROUND_DATA)),
        clamp(half, least_work, usize::MAX),
    ]
}

impl<'s> Team<'s> {
    /// Beside that of its roster.
    pub const fn room_for(setup: &Setup) -> usize {
        let (ranks, [round_data, work]) = (setup.ranks, divide_scratch(setup));
        Tree::room_for(ranks)
            + Rounds::room_for(Tree::most_edges(ranks), round_data)
            + Bulk::room_for(ranks, work)
    }

    /// Gives a default team its storage.
    pub fn carve(&mut self, setup: &Setup, slot: usize, carver: &mut Carver<'s>) -> Option<()> {
        let (ranks, [round_data, work]) = (setup.ranks, divide_scratch(setup));
        if slot != WORLD {
            self.roster.carve(ranks, carver)?;
        }
        self.tree.carve(ranks, carver)?;
        self.rounds.carve(slot, Tree::most_edges(ranks), round_data, carver)?;
        self.bulk.carve(ranks, work, carver)
    }

    /// Forms the team, whose roster has been filled.
    pub(super) fn form(&mut self, identity: u32) {
        self.tree.grow(&self.roster);
        self.heard = self.heard.filter(|_| self.roster.rank_of(self.heard_from).is_some());
        self.restart(identity);
    }

    /// Frees the slot of a team that is not busy. Its late frames are then too old for it.
    pub fn dissolve(&mut self) {
        self.is_abandoned = false;
        self.roster.clear();
        self.rounds.forget_neighbours();
        self.restart(self.identity().saturating_add(1));
    }

    fn restart(&mut self, identity: u32) {
        self.rounds.restart(identity);
        self.bulk.stop();
        (self.broken, self.uninformed) = (None, 0);
    }

    #[inline]
    pub fn identity(&self) -> u32 {
        self.rounds.sequence().identity
    }

    /// Whether every collective that was started has ended.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.calls.is_empty()
    }

    #[inline]
    pub fn is_busy(&self) -> bool {
        !self.is_idle() || self.uninformed != 0
    }

    pub(super) fn has_collective(&self, ticket: Ticket) -> bool {
        self.calls.iter().any(|call| call.ticket == Some(ticket))
    }

    /// How the last collective ended.
    #[inline]
    pub fn last_outcome(&self) -> Result<()> {
        match &self.last_error {
            None => Ok(()),
            Some(error) => Err(*error),
        }
    }

    pub fn work(&mut self, len: usize) -> &mut [u8] {
        self.bulk.work.front(len)
    }

    /// The round message's data, for a collective that is a round and no more: this member's while the
    /// team is idle, and then the result.
    #[inline]
    pub fn round_data(&mut self, len: usize) -> &mut [u8] {
        self.rounds.data_mut(len)
    }

    /// Puts a collective's data in the round message of a team that is idle, if it travels there.
    #[inline(always)]
    pub fn try_load(&mut self, even: &Even, call: &Collective, buffers: &Buffers<'_>) -> bool {
        let is_small = even.is_small(call, &self.roster, &self.rounds);
        if is_small {
            (even.load)(call, &self.roster, buffers, &mut self.rounds);
        }
        is_small
    }

    /// Gives the result of a small collective whose round has just succeeded.
    #[inline(always)]
    pub fn unload(&mut self, even: &Even, call: &Collective, into: &mut Buffers<'_>) -> Result<()> {
        even.conclude(call, &self.roster, &mut self.rounds, into)
    }

    /// Runs a blocking collective on a team that is idle, if that can be done at once. If not, the
    /// call has to be queued next.
    #[inline(always)]
    pub fn try_fast_path(
        &mut self,
        engine: &mut Engine<'s>,
        call: &Collective,
    ) -> Option<Result<()>> {
        if !FAST_PATHS
            || call.buffer != DataPlace::Round
            || call.signature.counts_activity()
            || self.broken.is_some()
        {
            return None;
        }
        if call.len == 0 {
            self.rounds.set_data(&[]);
        }
        let has_ended = leave_on_panic(engine.shared, || {
            self.rounds.run_at_once(engine, &self.tree, &call.signature, call.combiner())
        });
        has_ended.then(|| round_outcome(engine, &mut self.rounds, call))
    }

    /// As [`Team::try_fast_path`], for blocks of uneven lengths.
    #[inline]
    pub fn try_uneven_fast_path(
        &mut self,
        engine: &mut Engine<'s>,
        call: &Collective,
        buffers: &mut Buffers<'_>,
    ) -> Option<Result<()>> {
        // A wait for a descriptor would poll, and drop the frames of a call that is not queued yet.
        if !FAST_PATHS || self.broken.is_some() || !engine.records.has_spare() {
            return None;
        }
        let Self { roster, tree, rounds, bulk, .. } = self;
        run_uneven_at_once(
            engine,
            Running { call, roster, tree },
            (rounds, &mut bulk.work),
            buffers,
        )
    }

    #[inline]
    pub(super) fn queue(&mut self, call: &Collective) -> Result<()> {
        self.calls.push_back(*call).map_err(|_| Limit::Collectives.exhausted(MAX_IN_FLIGHT))
    }

    /// Whether a frame has uneven data that has overtaken its sender's round message, in a cell. In a
    /// pair that message is all that the round lacks, so the frame can wait in its lane.
    #[inline]
    pub(super) fn is_early(&self, engine: &Engine<'_>, frame: &Frame<'_>) -> bool {
        FAST_PATHS
            && matches!(frame.tag.kind(), DATA | DIRECT)
            && self.rounds.is_running()
            && !self.bulk.is_running()
            && frame.bytes.starts_with(bytes_of(&self.rounds.sequence()))
            && self.roster.is_pair_on_rings(engine)
            && !engine.is_gone(frame.from)
    }

    /// Takes a frame for this team. Returns `None` if the frame is corrupt.
    #[inline]
    pub(super) fn accept(&mut self, engine: &mut Engine<'_>, frame: &Frame<'_>) -> Option<()> {
        let (sequence, rest) = frame.bytes.split_at_checked(size_of::<Sequence>())?;
        let sequence: Sequence = try_pod_read_unaligned(sequence).ok()?;
        let call = self
            .calls
            .front()
            .filter(|_| sequence == self.rounds.sequence() && self.broken.is_none());
        match (frame.tag.kind(), call) {
            _ if sequence.identity < self.identity() => {}
            (ROUND, _) => self.rounds.accept(frame.from, frame.bytes)?,
            // The frame is about a team that was never formed here, and may have had this identity.
            (BROKEN, _) if self.roster.len() != 0 && self.roster.rank_of(frame.from).is_none() => {}
            (BROKEN, _) => {
                let blamed = try_pod_read_unaligned::<u32>(rest).ok()? as usize;
                let is_known =
                    |it: Break| it.sequence.identity > sequence.identity || it.reaches(sequence);
                if !self.heard.is_some_and(is_known) {
                    (self.heard, self.heard_from) = (Some(Break { sequence, blamed }), frame.from);
                }
            }
            (READY, Some(_)) => self.bulk.note_ready(frame.from),
            (DATA | DIRECT, Some(call)) => {
                let running = Running { call, roster: &self.roster, tree: &self.tree };
                self.bulk.accept(&mut engine.records, running, frame, rest)?;
            }
            (READY | DATA | DIRECT, None) => {}
            _ => return None,
        }
        Some(())
    }

    /// Takes every step that is possible now, and returns how many things got done.
    pub(super) fn poll(&mut self, engine: &mut Engine<'s>) -> usize {
        let mut done = 0;
        // A restart that is known already must not fail a collective that begins after it.
        while !self.is_idle() && (self.is_under_way() || !engine.has_presence_change()) {
            let (partner, has_teams) = self.partner(engine);
            if has_teams == Some(false) {
                let lack = Error::PeerLacksProtocol { protocol: Protocols::TEAMS, rank: partner };
                self.end_collective(engine, Some(lack));
            } else if let Some(rank) =
                self.broken.map(|it| it.blamed).or(engine.has_left.then(|| engine.rank()))
            {
                self.end_collective(engine, Some(engine.loss_of(rank)));
            } else if has_teams.is_none() && !engine.is_gone(partner) {
                // A round message would end the link of an agent without teams. An agent with teams
                // sends its own message first.
                (self.is_held, self.awaited) = (true, partner);
                engine.keep_polling();
                break;
            } else {
                match self.advance(engine, &mut done) {
                    Ok(true) => {}
                    Ok(false) => {
                        // Others need a turn before another round can say anything new.
                        engine.has_pending_work = true;
                        engine.shared.platform.give_way();
                        return done + 1;
                    }
                    Err(stall) if self.is_hopeless(engine, stall) => {}
                    Err(_) => break,
                }
            }
            done += 1;
        }
        if self.uninformed != 0 && self.partner(engine).1 == Some(true) {
            self.tell_of_breaking(engine);
        }
        done
    }

    /// The first neighbour, and whether it has teams, once that is known. Only a window's other
    /// side, which is the only neighbour, can lack teams.
    #[inline]
    fn partner(&self, engine: &Engine<'_>) -> (usize, Option<bool>) {
        let Some(edge) = self.tree.edges().first() else { return (0, Some(true)) };
        (edge.peer, engine.wire.protocols_of(edge.peer).map(|it| it.contains(Protocols::TEAMS)))
    }

    #[inline]
    fn is_under_way(&self) -> bool {
        self.is_held
            || self.rounds.is_running()
            || self.bulk.is_running()
            || self.ended_by_last_round.is_some()
    }

    /// Takes the oldest collective further. Returns `false` if the collective needs another round.
    #[inline]
    fn advance(&mut self, engine: &mut Engine<'s>, frames: &mut usize) -> Result<bool, Stall> {
        let Self { calls, roster, tree, rounds, bulk, .. } = self;
        let Some(call) = calls.front() else { return Ok(true) };
        let running = Running { call, roster, tree };
        if call.buffer == DataPlace::Loan
            && bulk.work.buffers(&mut engine.records, running).is_none()
        {
            self.give_up(engine);
            return Ok(true);
        }
        if let Some(pattern) = call.pattern.filter(|_| call.buffer != DataPlace::Round) {
            let outcome = (pattern.advance)(&mut Flight { running, rounds, bulk, frames }, engine)?;
            self.end_collective(engine, outcome.err());
            return Ok(true);
        }
        if !rounds.is_running() {
            rounds.begin(&call.signature);
            if call.signature.counts_activity() {
                report_activity(engine, rounds);
            } else if call.len == 0 {
                rounds.set_data(&[]);
            }
        }
        rounds.advance(engine, tree, call.combiner())?;
        let outcome = round_outcome(engine, rounds, call);
        if outcome.is_ok() && call.signature.counts_activity() {
            let [begun, ended]: [u32; 2] =
                try_pod_read_unaligned(rounds.data()).unwrap_or_default();
            let before = self.ended_by_last_round.replace(ended);
            if before != Some(begun) {
                if before != Some(ended) {
                    self.quiesce_stall = StallTimer::Stopped;
                }
                if self.quiesce_stall.run(engine.shared) == Some(0) {
                    engine.report_stall("work that no context is running");
                }
                return Ok(false);
            }
        }
        self.end_collective(engine, outcome.err());
        Ok(true)
    }

    /// Breaks the team if a stall will never end.
    #[inline]
    fn is_hopeless(&mut self, engine: &mut Engine<'_>, stall: Stall) -> bool {
        let (Stall::Awaits(peer) | Stall::Full(peer)) = stall;
        engine.has_pending_work |= matches!(stall, Stall::Full(_));
        self.awaited = peer;
        match self.heard {
            Some(known) if known.reaches(self.rounds.sequence()) => self.fail(engine, known.blamed),
            _ if engine.is_disconnected(peer) => self.fail(engine, peer),
            _ => return false,
        }
        true
    }

    #[inline]
    fn end_collective(&mut self, engine: &mut Engine<'_>, error: Option<Error>) {
        (self.last_error, self.ended_by_last_round, self.is_held) = (error, None, false);
        self.bulk.has_counts = false;
        if let Some(Collective { ticket: Some(ticket), .. }) = self.calls.pop_front() {
            engine.complete(ticket, self.last_outcome());
        }
    }

    #[cold]
    pub(super) fn break_off(&mut self, blamed: usize) {
        let (mut sequence, has_begun) =
            (self.rounds.sequence(), self.rounds.is_running() || self.bulk.is_running());
        sequence.round = sequence.round.wrapping_add((!has_begun).into());
        if self.broken.is_none() {
            // Only in steps that leave the tree does anyone wait for a member that is not its neighbour.
            self.informs_all = self.calls.front().is_some_and(|call| {
                call.buffer != DataPlace::Round && call.pattern.is_some_and(|it| it.leaves_tree)
            });
            self.uninformed =
                if self.informs_all { self.roster.len() } else { self.tree.edges().len() };
            self.broken = Some(Break { sequence, blamed });
        }
        self.rounds.stop();
        self.bulk.stop();
    }

    pub(super) fn give_up(&mut self, engine: &mut Engine<'_>) {
        self.fail(engine, engine.rank());
    }

    /// Breaks the team, and ends its collectives now. Otherwise a restart would take a stopped
    /// collective for one that has yet to begin, and run it again.
    #[cold]
    fn fail(&mut self, engine: &mut Engine<'_>, blamed: usize) {
        self.break_off(blamed);
        while let Some(Break { blamed, .. }) = self.broken.filter(|_| !self.is_idle()) {
            self.end_collective(engine, Some(engine.loss_of(blamed)));
        }
    }

    /// Sends `BROKEN` to each member that may wait for this one. A full ring is retried at the next
    /// poll, so a member may get the frame twice.
    #[cold]
    fn tell_of_breaking(&mut self, engine: &mut Engine<'_>) {
        let Some(Break { sequence, blamed }) = self.broken else { return };
        let (tag, blamed) = (self.rounds.tag(BROKEN), blamed as u32);
        for at in (0..core::mem::take(&mut self.uninformed)).rev() {
            let peer = match self.informs_all {
                true => self.roster.member(at),
                false => self.tree.edges()[at].peer,
            };
            let parts = [bytes_of(&sequence), bytes_of(&blamed)];
            if peer != engine.rank()
                && matches!(
                    engine.wire.send(peer, Place::Uncounted, tag, &parts),
                    Err(Error::WouldBlock)
                )
            {
                (self.uninformed, engine.has_pending_work) = (self.uninformed.max(at + 1), true);
            }
        }
    }

    /// Starts the world's next restart epoch, after `rank` has restarted. Collectives that were
    /// under way fail.
    pub(super) fn begin_restart_epoch(
        &mut self,
        engine: &mut Engine<'_>,
        rank: usize,
        restart_epoch: u32,
    ) {
        let has_begun = self.is_under_way();
        while has_begun && !self.is_idle() {
            self.end_collective(engine, Some(Error::PeerLost { rank }));
        }
        self.restart(restart_epoch);
    }

    /// Breaks a team other than the world, if the restarted `rank` was in it. No frame is sent, as
    /// each member hears of the restart by itself.
    pub(super) fn note_restart(&mut self, rank: usize) {
        if self.roster.rank_of(rank).is_some() {
            self.break_off(rank);
            self.uninformed = 0;
        }
    }
}

/// How a round has ended. A pattern checks the length of its own data.
#[inline]
fn round_outcome(engine: &Engine<'_>, rounds: &mut Rounds<'_>, call: &Collective) -> Result<()> {
    rounds.outcome(&engine.shared.setup.limits)?;
    let is_whole = call.pattern.is_some() || rounds.data().len() == call.len;
    if is_whole { Ok(()) } else { Err(Error::CollectiveMismatch) }
}

/// Puts this rank's activity in its round message, as a round of `quiesce` or `finish` starts.
fn report_activity(engine: &Engine<'_>, rounds: &mut Rounds<'_>) {
    let (begun, ended) = engine.shared.activity();
    rounds.set_data(bytes_of(&[begun, ended]));
    if rounds.signature().is_for(CollectiveKind::Finish) && engine.shared.has_unread_mail() {
        rounds.signature().raise(ErrorCode::ContextNotOpen, engine.rank());
    }
}

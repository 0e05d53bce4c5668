//! One team: its collectives, which run in order, and how it breaks.
//!
//! A member that needs a lost one is *broken*: it tells those that may wait for it, and runs no
//! more collectives. `quiesce` repeats rounds until what had ended by one equals what had begun by
//! the next. Nothing was in flight between those two, and so nothing can start later.

use bytemuck::{bytes_of, try_pod_read_unaligned};
use heapless::Deque;

use super::bulk::{Bulk, Scene};
use super::call::{Buffer, Call, Pattern};
use super::hosts::Hosts;
use super::roster::{Applicant, Roster};
use super::tree::Tree;
use super::vote::{Objection, Purpose};
use super::waves::{Stall, Stamp, Waves};
use super::{BROKEN, DATA, READY, VOTE, sprint};
use crate::blocks::FAST_PATHS;
use crate::blocks::storage::Carver;
use crate::engine::Engine;
use crate::engine::frame::Frame;
use crate::engine::operations::Ticket;
use crate::engine::setup::Setup;
use crate::engine::unwinding::leave_on_panic;
use crate::engine::wait::StallTimer;
use crate::engine::wire::Place;
use crate::error::{Error, Limit, Result};
use crate::protocol_set::Protocols;

/// The most collectives that can be started on a team and not complete.
const MAX_IN_FLIGHT: usize = 8;
/// The least room for data in a round message, which is enough for the runtime's own collectives.
const LEAST_BALLOT: usize = 16;
/// The most data in a round message. Past this, working each element out once is worth the bulk's
/// further steps.
const LARGEST_BALLOT: usize = 8 << 10;

/// From the round `stamp` on, a member sends nothing more, because of the rank `blamed`.
#[derive(Clone, Copy)]
struct Breach {
    stamp: Stamp,
    blamed: usize,
}

impl Breach {
    fn reaches(&self, stamp: Stamp) -> bool {
        self.stamp.identity == stamp.identity
            && stamp.wave.wrapping_sub(self.stamp.wave) as i32 >= 0
    }
}

#[derive(Default)]
pub struct Team<'s> {
    pub roster: Roster<'s>,
    tree: Tree<'s>,
    waves: Waves<'s>,
    bulk: Bulk<'s>,
    calls: Deque<Call, MAX_IN_FLIGHT>,
    ended_by_last_wave: Option<u32>,
    /// Times a stalled `quiesce`. The rounds of a `quiesce` keep its caller busy, so that caller's
    /// own wait never looks long.
    quiesce_stall: StallTimer,
    last_error: Option<Error>,
    /// The rank that the oldest collective last had to wait for.
    pub awaited: usize,
    /// The earliest break that another member has told of.
    heard: Option<Breach>,
    heard_from: usize,
    broken: Option<Breach>,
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
    let least_work = clamp(setup.ranks * size_of::<Applicant>(), medium, usize::MAX);
    [
        clamp(each, LEAST_BALLOT, clamp(medium, 0, LARGEST_BALLOT)),
        clamp(half, least_work, usize::MAX),
    ]
}

impl<'s> Team<'s> {
    pub const fn room_for(setup: &Setup) -> usize {
        let (ranks, [ballot, work]) = (setup.ranks, divide_scratch(setup));
        Roster::room_for(ranks)
            + Tree::room_for(ranks)
            + Waves::room_for(Tree::most_edges(ranks), ballot)
            + Bulk::room_for(ranks, work)
    }

    pub fn carve(setup: &Setup, slot: usize, carver: &mut Carver<'s>) -> Option<Self> {
        let (ranks, [ballot, work]) = (setup.ranks, divide_scratch(setup));
        Some(Self {
            roster: Roster::carve(ranks, carver)?,
            tree: Tree::carve(ranks, carver)?,
            waves: Waves::carve(slot, Tree::most_edges(ranks), ballot, carver)?,
            bulk: Bulk::carve(ranks, work, carver)?,
            ..Self::default()
        })
    }

    /// Forms the team. `members` are ranks of the job, this one among them.
    pub(super) fn form(
        &mut self,
        hosts: &Hosts<'_>,
        own: usize,
        identity: u32,
        members: &mut dyn ExactSizeIterator<Item = usize>,
    ) {
        self.roster.fill(hosts, own, members);
        self.tree.grow(&self.roster);
        self.heard = self.heard.filter(|_| self.roster.rank_of(self.heard_from).is_some());
        self.restart(identity);
    }

    /// Frees the slot of a team that is not busy. Its late frames are then too old for it.
    pub fn dissolve(&mut self) {
        self.is_abandoned = false;
        self.roster.clear();
        self.waves.forget_neighbours();
        self.restart(self.identity().saturating_add(1));
    }

    fn restart(&mut self, identity: u32) {
        self.waves.restart(identity);
        self.bulk.stop();
        (self.broken, self.uninformed) = (None, 0);
    }

    #[inline]
    pub fn identity(&self) -> u32 {
        self.waves.stamp().identity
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

    pub(super) fn has_call(&self, ticket: Ticket) -> bool {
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
        self.bulk.work(len)
    }

    /// Whether a collective's data travels in its round.
    #[inline]
    pub fn is_small(&self, call: &Call) -> bool {
        is_small(&self.waves, call)
    }

    /// Puts the data of a small collective in the round message of a team that is idle.
    #[inline]
    pub fn load(&mut self, call: &Call, data: &[u8]) {
        load(&mut self.waves, &self.roster, call, data);
    }

    /// Gives the result of a small collective that has just succeeded.
    #[inline]
    pub fn unload(&mut self, call: &Call, into: &mut [u8]) {
        unload(&mut self.waves, &self.roster, call, into);
    }

    /// Runs a blocking collective on a team that is idle, if that can be done at once. If not, the
    /// call has to be queued next.
    #[inline(always)]
    pub fn sprint(&mut self, engine: &mut Engine<'_>, call: &Call) -> Option<Result<()>> {
        if !FAST_PATHS
            || call.buffer != Buffer::Ballot
            || call.vote.counts_activity()
            || self.broken.is_some()
        {
            return None;
        }
        if call.len == 0 {
            self.waves.set_data(&[]);
        }
        let has_ended = leave_on_panic(engine.shared, || {
            sprint::run(engine, &mut self.waves, &self.tree, call)
        });
        has_ended.then(|| self.waves.outcome(&engine.shared.setup.limits, call.len))
    }

    #[inline]
    pub(super) fn queue(&mut self, call: &Call) -> Result<()> {
        self.calls.push_back(*call).map_err(|_| Limit::Collectives.exhausted(MAX_IN_FLIGHT))
    }

    /// Takes a frame for this team. Returns `None` if the frame is corrupt.
    #[inline]
    pub(super) fn accept(&mut self, engine: &mut Engine<'_>, frame: &Frame<'_>) -> Option<()> {
        let (stamp, rest) = frame.bytes.split_at_checked(size_of::<Stamp>())?;
        let stamp: Stamp = try_pod_read_unaligned(stamp).ok()?;
        let call =
            self.calls.front().filter(|_| stamp == self.waves.stamp() && self.broken.is_none());
        match (frame.tag.kind(), call) {
            _ if stamp.identity < self.identity() => {}
            (VOTE, _) => self.waves.accept(frame.from, frame.bytes)?,
            // The frame is about a team that was never formed here, and may have had this identity.
            (BROKEN, _) if self.roster.len() != 0 && self.roster.rank_of(frame.from).is_none() => {}
            (BROKEN, _) => {
                let blamed = try_pod_read_unaligned::<u32>(rest).ok()? as usize;
                let is_known = |it: Breach| it.stamp.identity > stamp.identity || it.reaches(stamp);
                if !self.heard.is_some_and(is_known) {
                    (self.heard, self.heard_from) = (Some(Breach { stamp, blamed }), frame.from);
                }
            }
            (READY, Some(_)) => self.bulk.note_asker(frame.from),
            (DATA, Some(call)) => {
                let scene = Scene { call, roster: &self.roster, tree: &self.tree };
                self.bulk.land(engine, scene, frame.from, rest)?;
            }
            (READY | DATA, None) => {}
            _ => return None,
        }
        Some(())
    }

    /// Takes every step that is possible now, and returns how many things got done.
    pub(super) fn poll(&mut self, engine: &mut Engine<'_>) -> usize {
        let mut done = 0;
        // A restart that is known already must not fail a collective that begins after it.
        while !self.is_idle() && (self.is_under_way() || !engine.has_presence_change()) {
            let (partner, has_teams) = self.partner(engine);
            if has_teams == Some(false) {
                let lack = Error::PeerLacksProtocol { protocol: Protocols::TEAMS, rank: partner };
                self.end_call(engine, Some(lack));
            } else if let Some(rank) =
                self.broken.map(|it| it.blamed).or(engine.has_left.then(|| engine.rank()))
            {
                self.end_call(engine, Some(engine.loss_of(rank)));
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
            || self.waves.is_running()
            || self.bulk.is_running()
            || self.ended_by_last_wave.is_some()
    }

    /// Takes the oldest collective further. Returns `false` if the collective needs another round.
    #[inline]
    fn advance(&mut self, engine: &mut Engine<'_>, frames: &mut usize) -> Result<bool, Stall> {
        let Self { calls, roster, tree, waves, bulk, .. } = self;
        let Some(call) = calls.front() else { return Ok(true) };
        let (scene, is_small) = (Scene { call, roster, tree }, is_small(waves, call));
        if call.buffer == Buffer::Loan && bulk.buffer(&mut engine.records, call).is_none() {
            self.give_up(engine);
            return Ok(true);
        }
        if !bulk.is_running() {
            if !waves.is_running() {
                waves.begin(&call.vote);
                match bulk.buffer(&mut engine.records, call) {
                    Some(data) => load(waves, roster, call, if is_small { data } else { &[] }),
                    None if call.vote.counts_activity() => report_activity(engine, waves),
                    None if call.len == 0 => waves.set_data(&[]),
                    None => {}
                }
            }
            waves.advance(engine, tree, call.combiner())?;
            let len = if is_small { call.len } else { 0 };
            if let Err(error) = waves.outcome(&engine.shared.setup.limits, len) {
                self.end_call(engine, Some(error));
                return Ok(true);
            }
            if call.vote.counts_activity() {
                let [begun, ended]: [u32; 2] =
                    try_pod_read_unaligned(waves.data()).unwrap_or_default();
                let before = self.ended_by_last_wave.replace(ended);
                if before != Some(begun) {
                    if before != Some(ended) {
                        self.quiesce_stall = StallTimer::Stopped;
                    }
                    if self.quiesce_stall.run(engine.shared) == Some(0) {
                        engine.report_stall("work that no context is running");
                    }
                    return Ok(false);
                }
            } else if !is_small {
                bulk.begin(scene);
            } else if let Some(into) = bulk.buffer(&mut engine.records, call) {
                unload(waves, roster, call, into);
            }
        }
        if !is_small {
            bulk.advance(engine, scene, waves, frames)?;
        }
        self.end_call(engine, None);
        Ok(true)
    }

    /// Breaks the team if a stall will never end.
    #[inline]
    fn is_hopeless(&mut self, engine: &mut Engine<'_>, stall: Stall) -> bool {
        let (Stall::Awaits(peer) | Stall::Full(peer)) = stall;
        engine.has_pending_work |= matches!(stall, Stall::Full(_));
        self.awaited = peer;
        match self.heard {
            Some(breach) if breach.reaches(self.waves.stamp()) => self.fail(engine, breach.blamed),
            _ if engine.is_disconnected(peer) => self.fail(engine, peer),
            _ => return false,
        }
        true
    }

    #[inline]
    fn end_call(&mut self, engine: &mut Engine<'_>, error: Option<Error>) {
        (self.last_error, self.ended_by_last_wave, self.is_held) = (error, None, false);
        if let Some(Call { ticket: Some(ticket), .. }) = self.calls.pop_front() {
            engine.complete(ticket, self.last_outcome());
        }
    }

    #[cold]
    pub(super) fn break_off(&mut self, blamed: usize) {
        let (mut stamp, has_begun) =
            (self.waves.stamp(), self.waves.is_running() || self.bulk.is_running());
        stamp.wave = stamp.wave.wrapping_add((!has_begun).into());
        if self.broken.is_none() {
            // Only in an all-to-all does anyone wait for a member that is not its neighbour.
            self.informs_all =
                matches!(self.calls.front(), Some(Call { pattern: Pattern::Exchange, .. }));
            self.uninformed =
                if self.informs_all { self.roster.len() } else { self.tree.edges().len() };
            self.broken = Some(Breach { stamp, blamed });
        }
        self.waves.stop();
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
        while let Some(Breach { blamed, .. }) = self.broken.filter(|_| !self.is_idle()) {
            self.end_call(engine, Some(engine.loss_of(blamed)));
        }
    }

    /// Sends `BROKEN` to each member that may wait for this one. A full ring is retried at the next
    /// poll, so a member may get the frame twice.
    #[cold]
    fn tell_of_breaking(&mut self, engine: &mut Engine<'_>) {
        let Some(Breach { stamp, blamed }) = self.broken else { return };
        let (tag, blamed) = (self.waves.tag(BROKEN), blamed as u32);
        for at in (0..core::mem::take(&mut self.uninformed)).rev() {
            let peer = match self.informs_all {
                true => self.roster.members()[at] as usize,
                false => self.tree.edges()[at].peer,
            };
            let parts = [bytes_of(&stamp), bytes_of(&blamed)];
            if peer != engine.rank()
                && engine.wire.send(peer, Place::Uncounted, tag, &parts) == Err(Error::WouldBlock)
            {
                (self.uninformed, engine.has_pending_work) = (self.uninformed.max(at + 1), true);
            }
        }
    }

    /// Starts the world's next generation, after `rank` has restarted. Collectives that were under
    /// way fail.
    pub(super) fn begin_era(&mut self, engine: &mut Engine<'_>, rank: usize, era: u32) {
        let has_begun = self.is_under_way();
        while has_begun && !self.is_idle() {
            self.end_call(engine, Some(Error::PeerLost { rank }));
        }
        self.restart(era);
    }

    /// Breaks a team other than the world, if the restarted `rank` was in it. No frame is sent, as
    /// each member hears of the restart by itself.
    pub(super) fn outlive(&mut self, rank: usize) {
        if self.roster.rank_of(rank).is_some() {
            self.break_off(rank);
            self.uninformed = 0;
        }
    }
}

#[inline]
fn is_small(waves: &Waves<'_>, call: &Call) -> bool {
    call.len == 0 || (call.len <= waves.room() && !matches!(call.pattern, Pattern::Exchange))
}

#[inline]
fn load(waves: &mut Waves<'_>, roster: &Roster<'_>, call: &Call, data: &[u8]) {
    let has_data = !matches!(call.pattern, Pattern::Broadcast { root } if root != roster.rank);
    waves.set_data(if has_data { data } else { &[] });
    if let Pattern::Gather = call.pattern {
        let block = data.len() / roster.len();
        waves.data()[..roster.rank * block].fill(0);
        waves.data()[(roster.rank + 1) * block..].fill(0);
    }
}

#[inline]
fn unload(waves: &mut Waves<'_>, roster: &Roster<'_>, call: &Call, into: &mut [u8]) {
    if !matches!(call.pattern, Pattern::Combine { root: Some(root), .. } if root != roster.rank) {
        crate::blocks::gather::gather(into, &[waves.data()]);
    }
}

/// Puts this rank's activity in its round message, as a round of `quiesce` or `finish` starts.
fn report_activity(engine: &Engine<'_>, waves: &mut Waves<'_>) {
    let (begun, ended) = engine.shared.activity();
    waves.set_data(bytes_of(&[begun, ended]));
    if waves.vote().is_for(Purpose::Finish) && engine.shared.has_unread_mail() {
        waves.vote().object(Objection::ContextNotOpen, engine.rank());
    }
}

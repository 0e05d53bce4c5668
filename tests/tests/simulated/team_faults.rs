//! A member stops in the middle of a collective: every call ends, and other teams go on.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::hint::black_box;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use standpipe::{Error, TeamId};
use standpipe_tests::party::{Cx, Party};
use standpipe_tests::sim::{Pairs, Plan, Sim, seeds, simulate};
use standpipe_tests::teamwork::{Collective, Kind, Matrix, exercise};

/// Each kind, in its round and in its bulk, on the world and on a subteam.
const CASES: u64 = 4 * Kind::ALL.len() as u64;
const TIMEOUT: Duration = Duration::from_millis(2);
/// In nanoseconds: about what a split of these teams takes on rings.
const LONGEST_SPLIT: u64 = 60_000;
/// More than a round of these teams brings to one member, and fewer than any bulk does.
const FRAMES_PAST_THE_WAVE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Fault {
    Death,
    Restart,
    /// The victim only pauses, and one other member has a timeout.
    Timeout,
}

impl Fault {
    fn strike(self, sim: &Sim, victim: usize) {
        match self {
            Self::Death => sim.kill(victim),
            Self::Restart => sim.restart(victim),
            Self::Timeout => {}
        }
    }
}

/// A context that ends takes its rank with it.
fn linger(sim: &Sim) {
    while sim.cues("over") == 0 {
        sim.stall(TIMEOUT);
    }
}

/// Rank 0 is never the victim: its context 1 deals the blow, since its context 0 is waiting.
#[derive(Clone, Copy, Debug)]
struct Scene {
    fault: Fault,
    kind: Kind,
    is_in_bulk: bool,
    is_on_world: bool,
    ranks: usize,
    victim: usize,
    root: usize,
}

impl Scene {
    /// The last rank stays out of a subteam.
    fn members(&self) -> usize {
        self.ranks - usize::from(!self.is_on_world)
    }

    fn survivors(&self) -> usize {
        self.ranks - usize::from(self.fault != Fault::Timeout)
    }

    fn loss(&self) -> Error {
        Error::PeerLost { rank: if self.fault == Fault::Timeout { 0 } else { self.victim } }
    }

    fn fall_silent(&self, party: &mut Party<'_>, sim: &Sim, collective: Collective) -> Result<()> {
        let (cx, mut handle) = (&mut party.cx, None);
        if self.is_in_bulk || party.rng.bool() {
            handle = Some(collective.start::<Matrix>(cx)?);
        }
        let mut frames = 0;
        let is_running = || handle.as_ref().is_some_and(|it| !it.is_done());
        while self.is_in_bulk && frames < FRAMES_PAST_THE_WAVE && is_running() {
            frames += cx.poll_at_most(1)?;
            sim.stall(Duration::from_micros(1));
        }
        sim.cue("entered");
        match self.fault {
            Fault::Timeout => sim.stall(3 * TIMEOUT),
            _ => sim.stall_until("never", 1),
        }
        let handle = handle.map_or_else(|| collective.start(cx), Ok)?;
        self.assert_allowed(self.victim, collective.retire(cx, handle));
        Ok(())
    }

    #[track_caller]
    fn assert_allowed(&self, rank: usize, outcome: Result<(), Error>) {
        let may_time_out = self.fault == Fault::Timeout && rank == 0;
        let is_allowed = |error| error == self.loss() || (may_time_out && error == Error::TimedOut);
        assert!(outcome.err().is_none_or(is_allowed), "{outcome:?} in {self:?}");
    }

    /// Says whether this rank's call failed.
    fn take_part(&self, party: &mut Party<'_>, sim: &Sim, team: TeamId) -> Result<bool> {
        let (rank, len) = (party.me.rank, if self.kind.has_blocks() { 150 } else { 800 });
        let collective = Collective { root: self.root, ..Collective::new(team, self.kind, len) };
        let mut outcome = Ok(());
        if rank == self.victim {
            self.fall_silent(party, sim, collective)?;
        } else {
            party.cx.set_timeout((self.fault == Fault::Timeout && rank == 0).then_some(TIMEOUT));
            sim.cue("entered");
            outcome = collective.run::<Matrix>(&mut party.cx, party.rng.bool());
            self.assert_allowed(rank, outcome);
        }
        let cx = &mut party.cx;
        if !(self.fault == Fault::Restart && self.is_on_world) {
            // A member can have sent its message in the first before it gave up.
            self.assert_allowed(rank, cx.team(team)?.barrier());
            assert_eq!(cx.team(team)?.barrier(), Err(self.loss()), "{self:?}");
        }
        cx.set_timeout(None);
        if !self.is_on_world {
            cx.team(team)?.free()?;
        }
        Ok(outcome.is_err())
    }

    /// What still works, or works again, for all ranks.
    fn regroup(&self, cx: &mut Cx<'_>) -> Result<()> {
        if self.fault == Fault::Restart || (self.fault == Fault::Timeout && !self.is_on_world) {
            exercise(cx, TeamId::WORLD)?;
            let anew = cx.world().split(Some(0), 0)?.context("it has a colour")?;
            exercise(cx, anew)?;
        }
        Ok(())
    }

    fn play(&self, party: &mut Party<'_>, sim: &Sim) -> Result<bool> {
        let (rank, mut has_failed) = (party.me.rank, false);
        if party.cx.client().presence(rank)?.epoch == 0 {
            let mut world = party.cx.world();
            let bystanders = world.split((rank != self.victim).then_some(0), 0)?;
            let team = match self.is_on_world {
                true => Some(TeamId::WORLD),
                false => world.split((rank < self.members()).then_some(0), -(rank as i32))?,
            };
            assert_eq!(sim.meet(&mut party.cx, "formed", self.ranks), []);
            sim.cue("quiet");
            sim.stall_until("quiet", self.ranks);
            if let Some(team) = team {
                has_failed = self.take_part(party, sim, team)?;
            }
            if self.fault != Fault::Timeout {
                assert_eq!(party.news(), self.loss());
            }
            bystanders.map_or(Ok(()), |team| exercise(&mut party.cx, team))?;
        }
        self.regroup(&mut party.cx)?;
        let present = self.survivors() + usize::from(self.fault == Fault::Restart);
        assert_eq!(sim.meet(&mut party.cx, "carried on", present), []);
        assert_eq!(party.cx.client().descriptors_in_use(), 0);
        sim.cue("looked");
        sim.stall_until("looked", present);
        sim.cue("over");
        Ok(has_failed)
    }
}

fn in_every_collective(fault: Fault) {
    let failures = Rc::new(RefCell::new(HashSet::new()));
    let seeds = seeds(4 * CASES);
    for &seed in &seeds {
        let (kind, case) = (Kind::ALL[(seed % CASES / 4) as usize], seed % 4);
        let mut rng = Rng::with_seed(!seed);
        let (ranks, is_in_bulk, is_on_world) = (rng.usize(3..8), case & 1 != 0, case & 2 != 0);
        let victim = rng.usize(1..ranks - 1);
        // Only its root holds up a gather for long. A subteam has the ranks in reverse.
        let as_member = if is_on_world { victim } else { ranks - 2 - victim };
        let root =
            if (seed / CASES).is_multiple_of(2) { as_member } else { rng.usize(..ranks - 1) };
        let scene = Scene { fault, kind, is_in_bulk, is_on_world, ranks, victim, root };
        let (mut plan, failures) = (Plan::new(seed, ranks, 2), failures.clone());
        plan.limits.scratch = plan.limits.scratch.min(1 << 10);
        simulate(plan, move |mut party, sim| {
            if party.leads() {
                let has_failed = scene.play(&mut party, sim)?;
                failures.borrow_mut().extend(has_failed.then_some(seed % CASES));
            } else if party.me.rank == 0 {
                sim.stall_until("entered", scene.members());
                fault.strike(sim, victim);
            }
            linger(sim);
            Ok(())
        });
    }
    assert!(seeds.len() == 1 || failures.borrow().len() == CASES as usize, "{failures:?}");
}

#[test]
fn a_death_ends_each_collective() {
    in_every_collective(Fault::Death);
}

#[test]
fn a_restart_ends_each_collective_and_mends_only_the_world() {
    in_every_collective(Fault::Restart);
}

#[test]
fn one_members_timeout_ends_each_collective_on_all() {
    in_every_collective(Fault::Timeout);
}

/// The sender gives up at each point of the reader's progress, and then spoils what it had offered.
#[test]
fn nobody_trusts_what_it_read_from_a_member_that_had_given_up() {
    const SPOILT: u8 = 0xEE;
    let (spoilt_reads, seeds) = (Rc::new(Cell::new(0)), seeds(48));
    for &seed in &seeds {
        let plan = Plan { neighbours: Pairs::All, force_messages: false, ..Plan::new(seed, 2, 1) };
        let spoilt_reads = spoilt_reads.clone();
        simulate(plan, move |mut party, sim| {
            let (cx, mut from, mut into) = (&mut party.cx, vec![1_u8; 2000], vec![0; 2000]);
            if cx.rank() == 0 {
                cx.set_timeout(Some(TIMEOUT));
                let outcome = cx.world().all_to_all_into(&from, &mut into);
                from.fill(SPOILT);
                let left = into.clone();
                sim.meet(cx, "over", 2);
                assert!(outcome.is_err() || left == [1; 2000]);
                assert!(black_box(into) == left, "a buffer was written after its call had ended");
                black_box(from);
                return Ok(());
            }
            let handle = cx.world().start_all_to_all_into(from, into).map_err(Error::from)?;
            for _ in 0..seed / 4 % 4 {
                sim.stall(TIMEOUT / 10);
                cx.poll_at_most(1)?;
            }
            sim.stall(3 * TIMEOUT);
            match cx.wait(handle) {
                Ok((_, into)) => assert!(into == [1; 2000]),
                Err(failed) => {
                    assert_eq!(failed.error, Error::PeerLost { rank: 0 });
                    let has_read = failed.buffer.is_some_and(|(_, into)| into.contains(&SPOILT));
                    spoilt_reads.set(spoilt_reads.get() + usize::from(has_read));
                }
            }
            sim.meet(cx, "over", 2);
            Ok(())
        });
    }
    assert!(seeds.len() == 1 || spoilt_reads.get() != 0, "no read came after its sender had left");
}

/// Says whether this rank's split gave a team.
fn split_through(fault: Fault, party: &mut Party<'_>, sim: &Sim) -> Result<bool> {
    let (cx, rank) = (&mut party.cx, party.me.rank);
    let (ranks, colour) = (cx.ranks(), (rank != 1).then_some(0));
    let bystanders = cx.world().split(colour.map(|_| party.rng.u32(..2)), 0)?;
    let parent = cx.world().split(Some(0), 0)?.context("it has a colour")?;
    assert_eq!(sim.meet(cx, "formed", ranks), []);
    sim.cue("entered");
    sim.stall_until("entered", ranks);
    let timeout = Duration::from_nanos(party.rng.u64(..LONGEST_SPLIT));
    cx.set_timeout((fault == Fault::Timeout && rank == 0).then_some(timeout));
    let made = cx.team(parent)?.split(colour, 0).ok().flatten();
    cx.set_timeout(None);
    if let Some(team) = made {
        // It may fail, but it has to end.
        let _ = exercise(cx, team);
        cx.team(team)?.free()?;
    }
    // Whatever a failed split has left behind must not harm the next team in its place.
    if let Some(bystanders) = bystanders {
        let next = cx.team(bystanders)?.split(Some(0), 0)?.context("it has a colour")?;
        exercise(cx, next)?;
        sim.meet(cx, "carried on", ranks - 1);
        sim.cue("looked");
        sim.stall_until("looked", ranks - 1);
        sim.cue("over");
    }
    while sim.cues("over") == 0 {
        let _news = cx.poll();
        sim.stall(TIMEOUT / 100);
    }
    Ok(made.is_some())
}

#[test]
fn a_split_that_fails_on_some_leaves_nobody_waiting_in_its_team() {
    let (seeds, mut uneven) = (seeds(600), HashSet::new());
    for &seed in &seeds {
        let fault = [Fault::Death, Fault::Restart, Fault::Timeout][seed as usize % 3];
        let mut plan = Plan { rings: Pairs::All, ..Plan::new(seed, 3 + seed as usize % 5, 2) };
        // An abandoned team keeps its place for a while.
        plan.limits.teams = 5;
        let outcomes = Rc::new(RefCell::new(HashSet::new()));
        let shared = outcomes.clone();
        simulate(plan, move |mut party, sim| {
            let rank = party.me.rank;
            if party.leads() && party.cx.client().presence(rank)?.epoch == 0 {
                let has_team = split_through(fault, &mut party, sim)?;
                shared.borrow_mut().extend((rank != 1).then_some(has_team));
            } else if rank == 0 {
                sim.stall_until("entered", plan.ranks);
                sim.stall(Duration::from_nanos(party.rng.u64(..LONGEST_SPLIT)));
                fault.strike(sim, 1);
            }
            linger(sim);
            Ok(())
        });
        uneven.extend((outcomes.take().len() == 2).then_some(fault));
    }
    assert!(seeds.len() == 1 || uneven.len() == 3, "only {uneven:?} failed on some and not all");
}

//! Teams: who is in them, and how they are made and freed. `collectives` has what they do.

use super::context::Context;
use super::driver::Driver;
use crate::error::{Error, Result};
use crate::protocols::teams::{self, CollectiveKind, Signature, WORLD};

/// A set of ranks that call collectives together: each from its context 0, in the same order.
///
/// A team's members have ranks of their own in the team, from zero, and roots are given as those.
/// Members that disagree on a collective get `CollectiveMismatch`. A collective that needs a lost
/// rank fails. A blocking collective that times out breaks the team: to its later collectives, that
/// rank counts as lost.
#[doc(alias("communicator", "MPI_Comm"))]
pub struct Team<'a, 's> {
    pub(super) driver: Driver<'a, 's>,
    pub(super) slot: usize,
}

/// Names a team on one of its members, for [`Context::team`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TeamId {
    slot: usize,
    identity: u32,
}

impl TeamId {
    /// The team of all ranks.
    pub const WORLD: Self = Self { slot: WORLD, identity: 0 };
}

impl<'s, S: 'static> Context<'s, S> {
    /// The team of all ranks.
    #[inline]
    pub fn world(&mut self) -> Team<'_, 's> {
        Team { driver: self.driver(), slot: WORLD }
    }

    /// A team that this rank is in, and has not freed.
    #[inline]
    pub fn team(&mut self, id: TeamId) -> Result<Team<'_, 's>> {
        let mut driver = self.driver();
        let team = driver.teams()?.0.get(id.slot);
        team.filter(|team| id.slot == WORLD || team.identity() == id.identity)
            .ok_or(Error::NoSuchTeam)?;
        Ok(Team { driver, slot: id.slot })
    }
}

impl<'s> Team<'_, 's> {
    /// `None` is the world, which every context knows.
    #[inline]
    fn subteam(&self) -> Option<&teams::Team<'s>> {
        self.driver.worker.teams.as_ref().filter(|_| self.slot != WORLD)?.get(self.slot)
    }

    /// This member's rank in the team.
    #[inline]
    pub fn rank(&self) -> usize {
        self.subteam().map_or(self.driver.worker.rank(), |team| team.roster.rank)
    }

    /// How many members the team has.
    #[inline]
    pub fn ranks(&self) -> usize {
        self.subteam().map_or(self.driver.worker.ranks, |team| team.roster.len())
    }

    /// A member's rank in the job, for its rank in the team.
    pub fn to_job(&self, rank: usize) -> Result<usize> {
        self.admit(rank)?;
        Ok(self.subteam().map_or(rank, |team| team.roster.member(rank)))
    }

    /// The rank in the team of a rank of the job, if that is a member.
    pub fn from_job(&self, rank: usize) -> Option<usize> {
        self.subteam()
            .map_or(self.admit(rank).ok().map(|()| rank), |team| team.roster.rank_of(rank))
    }

    #[inline]
    pub(super) fn admit(&self, rank: usize) -> Result<()> {
        let ranks = self.ranks();
        if rank < ranks { Ok(()) } else { Err(Error::NoSuchRank { rank, ranks }) }
    }

    /// Makes a team of the members that give each colour, ranked by key and then as they are here.
    /// Every member calls this, and one without a colour gets no team. If a loss or a timeout fails
    /// the split on one member, to any that got the same team that member counts as lost.
    pub fn split(&mut self, colour: Option<u32>, key: i32) -> Result<Option<TeamId>> {
        self.form(CollectiveKind::Split, colour, key, None)
    }

    /// Makes a team of the listed members, ranked as they are listed. Every member calls this, with
    /// the list that it is in, or with an empty one, which gives no team.
    pub fn create(&mut self, members: &[usize]) -> Result<Option<TeamId>> {
        let place = members.iter().position(|&member| member == self.rank());
        let colour = place.map(|_| members[0] as u32);
        let formed =
            self.form(CollectiveKind::List, colour, place.unwrap_or(0) as i32, Some(members));
        members.iter().try_for_each(|&member| self.admit(member)).and(formed)
    }

    /// Waits for the team's collectives to end here, and frees the team's slot. Each member does so
    /// alone.
    pub fn free(mut self) -> Result<()> {
        if self.slot == WORLD {
            return Err(Error::WrongTeam);
        }
        self.driver.wait_for_team(self.slot, |team| !team.is_busy())?;
        self.driver.teams()?.0.at(self.slot).dissolve();
        Ok(())
    }

    fn form(
        &mut self,
        collective_kind: CollectiveKind,
        colour: Option<u32>,
        key: i32,
        list: Option<&[usize]>,
    ) -> Result<Option<TeamId>> {
        let (driver, parent) = (&mut self.driver, self.slot);
        driver.wait_for_team(parent, teams::Team::is_idle)?;
        let wishes = driver.teams()?.0.start_split(parent, collective_kind, colour, key);
        driver.see_through(parent, &wishes)?;
        let teams = driver.teams()?.0;
        let chosen = teams.select_group(parent);
        let (signature, mut offer) = teams.propose_slot(parent, chosen, list);
        driver.combine(parent, &signature, bytemuck::bytes_of_mut(&mut offer))?;
        let (teams, engine) = driver.teams()?;
        let slot = teams.form_team(engine, parent, chosen, offer)?;
        let id = slot.map(|slot| TeamId { slot, identity: teams.at(slot).identity() });
        // A round can fail on some members only. Whoever passes this round knows that all have
        // their teams, and so that those who fail can say so.
        let confirmed = driver.agree(parent, Signature::new(CollectiveKind::Confirm, [0; 2]));
        if let Some(slot) = slot.filter(|_| confirmed.is_err()) {
            let (teams, engine) = driver.teams()?;
            teams.abandon(engine, slot);
        }
        confirmed.map(|()| id)
    }
}

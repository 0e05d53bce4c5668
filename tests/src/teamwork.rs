//! Collectives on made-up data, and the plain loops that say what they should give.

use std::fmt::Debug;

use bytemuck::Pod;
use fastrand::Rng;
use standpipe::{Error, Handle, Limits, TeamId};

use crate::party::Cx;

/// Its operator is associative and not commutative, and no operand is ever forgotten.
pub trait Element: Pod + Debug + PartialEq + Send {
    fn random(rng: &mut Rng) -> Self;
    fn then(self, next: Self) -> Self;
}

/// The map `x -> high * x + low` on four bits, with an odd factor.
impl Element for u8 {
    fn random(rng: &mut Rng) -> Self {
        rng.u8(..) | 0x10
    }

    fn then(self, next: Self) -> Self {
        ((next >> 4) * (self >> 4)) << 4 | ((next >> 4) * (self & 15) + (next & 15)) & 15
    }
}

/// An upper triangular matrix with an odd diagonal. No frame or work area is a multiple of it.
pub type Matrix = [u64; 3];

impl Element for Matrix {
    fn random(rng: &mut Rng) -> Self {
        [rng.u64(..) | 1, rng.u64(..), rng.u64(..) | 1]
    }

    fn then(self, next: Self) -> Self {
        let corner = self[0].wrapping_mul(next[1]).wrapping_add(self[1].wrapping_mul(next[2]));
        [self[0].wrapping_mul(next[0]), corner, self[2].wrapping_mul(next[2])]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Broadcast,
    Reduce,
    AllReduce,
    AllGather,
    AllToAll,
}

impl Kind {
    pub const ALL: [Self; 5] =
        [Self::Broadcast, Self::Reduce, Self::AllReduce, Self::AllGather, Self::AllToAll];

    pub fn has_root(self) -> bool {
        matches!(self, Self::Broadcast | Self::Reduce)
    }

    pub fn has_blocks(self) -> bool {
        matches!(self, Self::AllGather | Self::AllToAll)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Collective {
    pub team: TeamId,
    pub kind: Kind,
    pub root: usize,
    /// The elements in the buffer, or in each of its blocks.
    pub len: usize,
    /// Makes its data differ from that of others.
    pub salt: u64,
}

impl Collective {
    pub fn new(team: TeamId, kind: Kind, len: usize) -> Self {
        Self { team, kind, root: 0, len, salt: len as u64 }
    }

    fn element<T: Element>(&self, member: usize, index: usize) -> T {
        T::random(&mut Rng::with_seed(self.salt << 44 ^ (member as u64) << 28 ^ index as u64))
    }

    fn total(&self, ranks: usize) -> usize {
        self.len * if self.kind.has_blocks() { ranks } else { 1 }
    }

    /// This member's buffer before the call.
    pub fn input<T: Element>(&self, cx: &mut Cx<'_>) -> Result<Vec<T>, Error> {
        let team = cx.team(self.team)?;
        Ok((0..self.total(team.ranks())).map(|at| self.element(team.rank(), at)).collect())
    }

    /// Asserts that this is the member's buffer after the call.
    pub fn check<T: Element>(&self, cx: &mut Cx<'_>, found: &[T]) -> Result<(), Error> {
        let (client, team) = (cx.client(), cx.team(self.team)?);
        let (own, ranks, len) = (team.rank(), team.ranks(), self.len);
        let mut operands = Vec::from_iter(0..ranks);
        operands.sort_by_key(|&it| Some(client.locate(team.to_job(it).ok()?).ok()?.host));
        let expected = |at| match self.kind {
            Kind::Broadcast => self.element(self.root, at),
            Kind::Reduce if own != self.root => self.element(own, at),
            Kind::Reduce | Kind::AllReduce => {
                let all = operands.iter().map(|&member| self.element(member, at));
                all.reduce(T::then).expect("a team has a member")
            }
            Kind::AllGather => self.element(at / len, at),
            Kind::AllToAll => self.element(at / len, own * len + at % len),
        };
        assert_eq!(found.len(), self.total(ranks));
        let wrong = (0..found.len()).find(|&at| found[at] != expected(at));
        assert_eq!(wrong, None, "an element is wrong on member {own} of {ranks}: {self:?}");
        Ok(())
    }

    pub fn start<'s, T: Element>(&self, cx: &mut Cx<'s>) -> Result<Handle<'s, Vec<T>>, Error> {
        let (data, mut team) = (self.input(cx)?, cx.team(self.team)?);
        Ok(match self.kind {
            Kind::Broadcast => team.start_broadcast(self.root, data),
            Kind::Reduce => team.start_reduce(self.root, T::then, data),
            Kind::AllReduce => team.start_all_reduce(T::then, data),
            Kind::AllGather => team.start_all_gather(data),
            Kind::AllToAll => team.start_all_to_all(data),
        }?)
    }

    /// Waits for what [`Collective::start`] gave, and checks the result if there is one.
    pub fn retire<T: Element>(
        &self,
        cx: &mut Cx<'_>,
        handle: Handle<'_, Vec<T>>,
    ) -> Result<(), Error> {
        let data = cx.wait(handle).inspect_err(|failed| assert!(failed.buffer.is_some()))?;
        self.check(cx, &data)
    }

    /// Runs it in its blocking form or the other, and checks the result if there is one.
    pub fn run<T: Element>(&self, cx: &mut Cx<'_>, is_blocking: bool) -> Result<(), Error> {
        if !is_blocking {
            return self.start::<T>(cx).and_then(|handle| self.retire(cx, handle));
        }
        let (mut data, mut team) = (self.input::<T>(cx)?, cx.team(self.team)?);
        match self.kind {
            Kind::Broadcast => team.broadcast(self.root, &mut data),
            Kind::Reduce => team.reduce(self.root, T::then, &mut data),
            Kind::AllReduce => team.all_reduce_slice(T::then, &mut data),
            Kind::AllGather => team.all_gather(&mut data),
            Kind::AllToAll => team.all_to_all(&mut data),
        }?;
        self.check(cx, &data)
    }
}

/// Checks each kind of collective on a team, with data that travels in its round and data that may
/// not.
pub fn exercise(cx: &mut Cx<'_>, team: TeamId) -> Result<(), Error> {
    let root = cx.team(team)?.ranks() - 1;
    Kind::ALL.into_iter().try_for_each(|kind| {
        Collective { root, ..Collective::new(team, kind, 1) }.run::<u8>(cx, true)?;
        Collective { root, ..Collective::new(team, kind, 13) }.run::<Matrix>(cx, false)
    })
}

/// A team's members, as ranks of the job.
pub fn members(cx: &mut Cx<'_>, team: TeamId) -> Result<Vec<usize>, Error> {
    let team = cx.team(team)?;
    (0..team.ranks()).map(|rank| team.to_job(rank)).collect()
}

/// The most bytes in a round message, and the bytes of a work area, as the runtime divides its
/// scratch.
pub fn thresholds(limits: &Limits, ranks: usize) -> [usize; 2] {
    let edges = (2 * ranks.next_power_of_two().ilog2() as usize).min(ranks - 1);
    let round_data = (limits.scratch / 2 / (2 * edges + 1)).clamp(16, limits.medium.min(8 << 10));
    [round_data, (limits.scratch / 2).max(limits.medium).max(16 * ranks)]
}

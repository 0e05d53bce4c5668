//! Collectives on made-up data, and the plain loops that say what they should give.

use std::fmt::Debug;
use std::hint::black_box;

use bytemuck::Pod;
use fastrand::Rng;
use standpipe::{Error, Failed, Handle, Limits, TeamId};

use self::Kind::*;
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
    Gather,
    Scatter,
    AllGatherInto,
    AllToAllInto,
    ReduceScatter,
    Scan,
    ExclusiveScan,
    GatherUneven,
    ScatterUneven,
    AllGatherUneven,
    AllToAllUneven,
}

impl Kind {
    pub const IN_PLACE: [Self; 5] = [Broadcast, Reduce, AllReduce, AllGather, AllToAll];
    pub const UNEVEN: [Self; 4] = [GatherUneven, ScatterUneven, AllGatherUneven, AllToAllUneven];
    pub const ALL: [Self; 16] = [
        Broadcast,
        Reduce,
        AllReduce,
        AllGather,
        AllToAll,
        Gather,
        Scatter,
        AllGatherInto,
        AllToAllInto,
        ReduceScatter,
        Scan,
        ExclusiveScan,
        GatherUneven,
        ScatterUneven,
        AllGatherUneven,
        AllToAllUneven,
    ];

    pub fn has_root(self) -> bool {
        matches!(self, Broadcast | Reduce | Gather | Scatter | GatherUneven | ScatterUneven)
    }

    pub fn has_blocks(self) -> bool {
        !matches!(self, Broadcast | Reduce | AllReduce | Scan | ExclusiveScan)
    }

    pub fn is_uneven(self) -> bool {
        Self::UNEVEN.contains(&self)
    }

    /// The longest block, or buffer, that travels in a round of this many bytes. For an uneven kind it
    /// is about that.
    pub fn most_in_round(self, round_data: usize, ranks: usize) -> usize {
        let blocks = match self {
            Broadcast | Reduce | AllReduce => 1,
            AllGather | AllGatherInto | AllGatherUneven | ReduceScatter => ranks,
            AllToAll | AllToAllInto | AllToAllUneven => ranks * (ranks - 1),
            _ => ranks - 1,
        };
        round_data / blocks.max(1)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Collective {
    pub team: TeamId,
    pub kind: Kind,
    pub root: usize,
    /// The elements in the buffer, or in each of its blocks, or in the longest that there may be.
    pub len: usize,
    /// Makes its data differ from that of others.
    pub salt: u64,
}

/// A member's buffers. A collective that works in place has only `into`.
#[derive(Clone, Debug, PartialEq)]
pub struct Data<T> {
    pub from: Vec<T>,
    pub sent: Vec<usize>,
    pub into: Vec<T>,
    pub received: Vec<usize>,
}

type Outcome<T> = (Result<(), Error>, Data<T>);
type Counts = Vec<usize>;

/// The handle of any kind.
pub enum Pending<'s, T> {
    InPlace(Handle<'s, Vec<T>>),
    Apart(Handle<'s, (Vec<T>, Vec<T>)>),
    Gathering(Handle<'s, (Vec<T>, Vec<T>, Counts)>),
    Scattering(Handle<'s, (Vec<T>, Counts, Vec<T>, usize)>),
    Exchanging(Handle<'s, (Vec<T>, Counts, Vec<T>, Counts)>),
}

impl<T> Pending<'_, T> {
    pub fn is_done(&self) -> bool {
        match self {
            Self::InPlace(handle) => handle.is_done(),
            Self::Apart(handle) => handle.is_done(),
            Self::Gathering(handle) => handle.is_done(),
            Self::Scattering(handle) => handle.is_done(),
            Self::Exchanging(handle) => handle.is_done(),
        }
    }

    pub fn wait(self, cx: &mut Cx<'_>) -> Outcome<T> {
        fn end<B, T>(ended: Result<B, Failed<B>>, sort: fn(B) -> Data<T>) -> Outcome<T> {
            match ended {
                Ok(buffers) => (Ok(()), sort(buffers)),
                Err(it) => (Err(it.error), sort(it.buffer.expect("the buffers come back"))),
            }
        }
        fn data<T>((from, sent, into, received): (Vec<T>, Counts, Vec<T>, Counts)) -> Data<T> {
            Data { from, sent, into, received }
        }
        match self {
            Self::InPlace(it) => end(cx.wait(it), |it| data((vec![], vec![], it, vec![]))),
            Self::Apart(it) => end(cx.wait(it), |it| data((it.0, vec![], it.1, vec![]))),
            Self::Gathering(it) => end(cx.wait(it), |it| data((it.0, vec![], it.1, it.2))),
            Self::Scattering(it) => end(cx.wait(it), |it| data((it.0, it.1, it.2, vec![it.3]))),
            Self::Exchanging(it) => end(cx.wait(it), data),
        }
    }
}

impl Collective {
    pub fn new(team: TeamId, kind: Kind, len: usize) -> Self {
        Self { team, kind, root: 0, len, salt: len as u64 }
    }

    fn rng(&self, member: usize, index: usize) -> Rng {
        Rng::with_seed(self.salt << 44 ^ (member as u64) << 28 ^ index as u64)
    }

    /// An element of a member's input.
    fn element<T: Element>(&self, member: usize, index: usize) -> T {
        T::random(&mut self.rng(member, index))
    }

    /// The elements that go from one member to another, in a collective that has blocks.
    pub fn count(&self, from: usize, to: usize) -> usize {
        let block = match self.kind {
            Gather | GatherUneven if to != self.root => return 0,
            Scatter | ScatterUneven if from != self.root => return 0,
            GatherUneven | AllGatherUneven => 0,
            ScatterUneven | AllToAllUneven => to,
            _ => return self.len,
        };
        let mut rng = self.rng(from, (1 << 27) + block);
        [0, self.len, rng.usize(..=self.len), rng.usize(..=self.len)][rng.usize(..4)]
    }

    /// Where in a member's input its block for another starts.
    fn offset(&self, from: usize, to: usize) -> usize {
        match self.kind {
            AllGather => from * self.len,
            Gather | GatherUneven | AllGatherInto | AllGatherUneven => 0,
            ScatterUneven | AllToAllUneven => (0..to).map(|it| self.count(from, it)).sum(),
            _ => to * self.len,
        }
    }

    /// The elements that a member gets.
    pub fn needed(&self, own: usize, ranks: usize) -> usize {
        match self.kind {
            Broadcast | Reduce | AllReduce | ReduceScatter | Scan | ExclusiveScan => self.len,
            _ => (0..ranks).map(|from| self.count(from, own)).sum(),
        }
    }

    /// This member's buffers before the call.
    pub fn input<T: Element>(&self, cx: &mut Cx<'_>) -> Result<Data<T>, Error> {
        let team = cx.team(self.team)?;
        let (own, ranks, kind) = (team.rank(), team.ranks(), self.kind);
        let elements = |member, len| Vec::from_iter((0..len).map(|at| self.element(member, at)));
        let sent = Vec::from_iter((0..ranks).map(|to| self.count(own, to)));
        let (needed, is_root) = (self.needed(own, ranks), own == self.root);
        let given = match kind {
            _ if Kind::IN_PLACE.contains(&kind) => 0,
            Scan | ExclusiveScan => self.len,
            Gather | GatherUneven | AllGatherInto | AllGatherUneven => self.count(own, self.root),
            _ => sent.iter().sum(),
        };
        // An output starts out as nobody's input. That of an uneven kind may have room to spare.
        let into = match kind {
            _ if Kind::IN_PLACE.contains(&kind) => elements(own, needed),
            _ => elements(ranks, needed + if kind.is_uneven() { own % 2 } else { 0 }),
        };
        let counts = match kind {
            ScatterUneven => 1,
            GatherUneven if !is_root => 0,
            _ => ranks * usize::from(kind.is_uneven()),
        };
        let has_sent = kind == AllToAllUneven || (kind == ScatterUneven && is_root);
        let sent = if has_sent { sent } else { vec![] };
        Ok(Data { from: elements(own, given), sent, into, received: vec![usize::MAX; counts] })
    }

    /// Asserts that these are the member's buffers after the call.
    pub fn check<T: Element>(&self, cx: &mut Cx<'_>, found: &Data<T>) -> Result<(), Error> {
        let mut expected = self.input::<T>(cx)?;
        let (client, team) = (cx.client(), cx.team(self.team)?);
        let (own, ranks, len) = (team.rank(), team.ranks(), self.len);
        let mut by_host = Vec::from_iter(0..ranks);
        by_host.sort_by_key(|&it| Some(client.locate(team.to_job(it).ok()?).ok()?.host));
        let fold = |members: &[usize], skip: usize| {
            let column = |at| members.iter().map(|&it| self.element(it, at)).reduce(T::then);
            Vec::from_iter((skip..skip + len).filter_map(column))
        };
        let result = match self.kind {
            Broadcast => fold(&[self.root], 0),
            Reduce if own != self.root => vec![],
            Reduce | AllReduce => fold(&by_host, 0),
            ReduceScatter => fold(&by_host, own * len),
            Scan => fold(&Vec::from_iter(0..=own), 0),
            ExclusiveScan => fold(&Vec::from_iter(0..own), 0),
            _ => Vec::from_iter((0..ranks).flat_map(|from| {
                let start = self.offset(from, own);
                (start..start + self.count(from, own)).map(move |at| self.element(from, at))
            })),
        };
        expected.into[..result.len()].copy_from_slice(&result);
        let first = if self.kind == ScatterUneven { self.root } else { 0 };
        for (count, from) in expected.received.iter_mut().zip(first..) {
            *count = self.count(from, own);
        }
        assert_eq!((&found.received, found.into.len()), (&expected.received, expected.into.len()));
        let wrong = (0..found.into.len()).find(|&at| found.into[at] != expected.into[at]);
        assert_eq!(wrong, None, "an element is wrong on member {own} of {ranks}: {self:?}");
        assert!(*found == expected, "an input has changed on member {own} of {ranks}: {self:?}");
        Ok(())
    }

    pub fn start<'s, T: Element>(&self, cx: &mut Cx<'s>) -> Result<Pending<'s, T>, Error> {
        let data = self.input(cx)?;
        self.start_on(cx, data)
    }

    fn start_on<'s, T: Element>(
        &self,
        cx: &mut Cx<'s>,
        Data { from, sent, into, received }: Data<T>,
    ) -> Result<Pending<'s, T>, Error> {
        use Pending::*;
        let (mut team, root) = (cx.team(self.team)?, self.root);
        Ok(match self.kind {
            Broadcast => InPlace(team.start_broadcast(root, into)?),
            Reduce => InPlace(team.start_reduce(root, T::then, into)?),
            AllReduce => InPlace(team.start_all_reduce(T::then, into)?),
            AllGather => InPlace(team.start_all_gather(into)?),
            AllToAll => InPlace(team.start_all_to_all(into)?),
            Gather => Apart(team.start_gather(root, from, into)?),
            Scatter => Apart(team.start_scatter(root, from, into)?),
            AllGatherInto => Apart(team.start_all_gather_into(from, into)?),
            AllToAllInto => Apart(team.start_all_to_all_into(from, into)?),
            ReduceScatter => Apart(team.start_reduce_scatter(T::then, from, into)?),
            Scan => Apart(team.start_scan(T::then, from, into)?),
            ExclusiveScan => Apart(team.start_exclusive_scan(T::then, from, into)?),
            GatherUneven => Gathering(team.start_gather_uneven(root, from, into, received)?),
            ScatterUneven => Scattering(team.start_scatter_uneven(root, from, sent, into)?),
            AllGatherUneven => Gathering(team.start_all_gather_uneven(from, into, received)?),
            AllToAllUneven => Exchanging(team.start_all_to_all_uneven(from, sent, into, received)?),
        })
    }

    /// The blocking form, on any memory.
    pub fn call<T: Element>(
        &self,
        cx: &mut Cx<'_>,
        (from, sent): (&[T], &[usize]),
        (into, received): (&mut [T], &mut [usize]),
    ) -> Result<(), Error> {
        let (mut team, root) = (cx.team(self.team)?, self.root);
        let total = match self.kind {
            Broadcast => return team.broadcast(root, into),
            Reduce => return team.reduce(root, T::then, into),
            AllReduce => return team.all_reduce_slice(T::then, into),
            AllGather => return team.all_gather(into),
            AllToAll => return team.all_to_all(into),
            Gather => return team.gather(root, from, into),
            Scatter => return team.scatter(root, from, into),
            AllGatherInto => return team.all_gather_into(from, into),
            AllToAllInto => return team.all_to_all_into(from, into),
            ReduceScatter => return team.reduce_scatter(T::then, from, into),
            Scan => return team.scan(T::then, from, into),
            ExclusiveScan => return team.exclusive_scan(T::then, from, into),
            GatherUneven => team.gather_uneven(root, from, into, received),
            ScatterUneven => {
                team.scatter_uneven(root, from, sent, into).inspect(|&it| received[0] = it)
            }
            AllGatherUneven => team.all_gather_uneven(from, into, received),
            AllToAllUneven => team.all_to_all_uneven(from, sent, into, received),
        }?;
        assert_eq!(total, received.iter().sum());
        Ok(())
    }

    /// Runs it on these buffers, in its blocking form or the other. One that is refused as it starts
    /// gives empty buffers.
    pub fn run_on<T: Element>(
        &self,
        cx: &mut Cx<'_>,
        mut data: Data<T>,
        is_blocking: bool,
    ) -> Outcome<T> {
        if is_blocking {
            let Data { from, sent, into, received } = &mut data;
            return (self.call(cx, (from, sent), (into, received)), data);
        }
        let empty = Data { from: vec![], sent: vec![], into: vec![], received: vec![] };
        self.start_on(cx, data).map_or_else(|error| (Err(error), empty), |it| it.wait(cx))
    }

    /// Checks the result if there is one. After a failure it spoils the buffers, as their owner may.
    fn conclude<T: Element>(
        &self,
        cx: &mut Cx<'_>,
        (outcome, mut data): Outcome<T>,
    ) -> Result<(), Error> {
        if outcome.is_err() {
            data.from.iter_mut().chain(&mut data.into).for_each(|it| *it = T::zeroed());
        }
        outcome.and_then(|()| self.check(cx, black_box(&data)))
    }

    /// Waits for what [`Collective::start`] gave, and checks the result if there is one.
    pub fn retire<T: Element>(
        &self,
        cx: &mut Cx<'_>,
        pending: Pending<'_, T>,
    ) -> Result<(), Error> {
        let outcome = pending.wait(cx);
        self.conclude(cx, outcome)
    }

    /// Runs it in its blocking form or the other, and checks the result if there is one.
    pub fn run<T: Element>(&self, cx: &mut Cx<'_>, is_blocking: bool) -> Result<(), Error> {
        let data = self.input::<T>(cx)?;
        let outcome = self.run_on(cx, data, is_blocking);
        self.conclude(cx, outcome)
    }
}

/// Checks some kinds of collective on a team, with data that travels in its round and data that may
/// not.
pub fn exercise(cx: &mut Cx<'_>, team: TeamId) -> Result<(), Error> {
    let root = cx.team(team)?.ranks() - 1;
    [Broadcast, Reduce, AllReduce, AllGather, AllToAllUneven].into_iter().try_for_each(|kind| {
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

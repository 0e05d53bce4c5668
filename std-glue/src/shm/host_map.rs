//! Which host each rank of a job is on, in a few bytes for any regular placement.

use bytemuck::{Pod, Zeroable};
use standpipe_core::port::Placement;

use super::LocalRanks;

/// Consecutive ranks that are dealt round consecutive hosts, `width` at a time. A placement by
/// blocks, by cycles or by both is one stretch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Stretch {
    ranks: u32,
    first_host: u32,
    hosts: u32,
    width: u32,
}

impl Stretch {
    /// Compresses runs of ranks, each given as its host and its length. Hosts are numbered in the
    /// order of their lowest ranks.
    pub fn compress(runs: impl Iterator<Item = (u32, u32)>) -> Vec<Self> {
        let mut stretches = Vec::<Self>::new();
        for (host, ranks) in runs {
            if !stretches.last_mut().is_some_and(|last| last.extend(host, ranks)) {
                stretches.push(Self { ranks, first_host: host, hosts: 1, width: ranks });
            }
        }
        stretches
    }

    /// Adds a run, if that continues the pattern.
    fn extend(&mut self, host: u32, ranks: u32) -> bool {
        let turns = self.ranks / self.width;
        let is_further = turns == self.hosts && host == self.first_host + self.hosts;
        let fits = self.ranks.is_multiple_of(self.width)
            && ranks <= self.width
            && (is_further || host == self.first_host + turns % self.hosts);
        if fits {
            (self.ranks, self.hosts) = (self.ranks + ranks, self.hosts + u32::from(is_further));
        }
        fits
    }
}

/// A stretch and its place in the job. Its methods count ranks and hosts from the stretch's first.
struct Part {
    first_rank: usize,
    ranks: usize,
    first_host: usize,
    hosts: usize,
    width: usize,
    /// The hosts of this part and of all before it.
    hosts_so_far: usize,
}

impl Part {
    fn cycle(&self) -> usize {
        self.width * self.hosts
    }

    /// The ranks on the hosts before `host`.
    fn before(&self, host: usize) -> usize {
        self.ranks / self.cycle() * self.width * host
            + (self.ranks % self.cycle()).min(self.width * host)
    }

    /// The job's number for a host's rank at `place`.
    fn rank_on(&self, host: usize, place: usize) -> usize {
        self.first_rank + place / self.width * self.cycle() + host * self.width + place % self.width
    }

    /// The host of the rank at a position.
    fn host_at(&self, position: usize) -> usize {
        let (least, rest) = (self.ranks / self.cycle() * self.width, self.ranks % self.cycle());
        // The hosts before this one have a whole turn more than `least`, and those after it none.
        let uneven = rest / self.width;
        if position < self.before(uneven + 1) {
            position / (least + self.width)
        } else {
            (position - rest) / least
        }
    }
}

pub struct HostMap {
    parts: Vec<Part>,
    /// Whether each host is in one part, so that positions need no table.
    is_regular: bool,
}

impl HostMap {
    pub fn one_host(ranks: usize) -> Self {
        let part =
            Part { first_rank: 0, ranks, first_host: 0, hosts: 1, width: ranks, hosts_so_far: 1 };
        Self { parts: vec![part], is_regular: true }
    }

    /// Returns `None` unless the stretches are those of a job of `job_ranks`.
    pub fn new(stretches: impl Iterator<Item = Stretch>, job_ranks: usize) -> Option<Self> {
        let mut map = Self { parts: Vec::new(), is_regular: true };
        let (mut first_rank, mut hosts_so_far) = (0, 0);
        for Stretch { ranks, first_host, hosts, width } in stretches {
            let [ranks, first_host, hosts, width] =
                [ranks, first_host, hosts, width].map(|it| it as usize);
            let is_valid = ranks <= job_ranks - first_rank
                && (1..=ranks).contains(&width)
                && (1..=ranks.div_ceil(width)).contains(&hosts)
                && first_host <= hosts_so_far;
            if !is_valid {
                return None;
            }
            map.is_regular &= first_host == hosts_so_far;
            hosts_so_far = hosts_so_far.max(first_host + hosts);
            map.parts.push(Part { first_rank, ranks, first_host, hosts, width, hosts_so_far });
            first_rank += ranks;
        }
        (first_rank == job_ranks).then_some(map)
    }

    /// The part that has a rank. In a regular map it has the position of that number too.
    fn part_of(&self, rank: usize) -> &Part {
        &self.parts[self.parts.partition_point(|part| part.first_rank + part.ranks <= rank)]
    }

    /// The first part that has a host.
    fn part_with(&self, host: usize) -> Option<&Part> {
        self.parts.get(self.parts.partition_point(|part| part.hosts_so_far <= host))
    }

    /// The lowest rank on a host, if the job has so many.
    pub fn leader(&self, host: usize) -> Option<usize> {
        self.part_with(host).map(|part| part.rank_on(host - part.first_host, 0))
    }

    /// The ranks on a host, if the job has so many.
    pub fn ranks_on(&self, host: usize) -> Option<LocalRanks> {
        let within = |part: &Part| host.checked_sub(part.first_host).filter(|&it| it < part.hosts);
        let parts = self.parts.iter().filter_map(|part| Some((part, within(part)?)));
        LocalRanks::new(parts.flat_map(|(part, host)| {
            let places = 0..part.before(host + 1) - part.before(host);
            places.map(move |place| part.rank_on(host, place) as u32)
        }))
    }

    pub fn host_of(&self, rank: usize) -> usize {
        let part = self.part_of(rank);
        part.first_host + (rank - part.first_rank) / part.width % part.hosts
    }

    /// The map in full, unless the placement is so irregular that it is quicker as a table.
    pub fn placement(&self) -> Option<&dyn Placement> {
        self.is_regular.then_some(self)
    }
}

/// Only a regular map gives the right positions.
impl Placement for HostMap {
    fn hosts(&self) -> usize {
        self.parts.last().map_or(0, |part| part.hosts_so_far)
    }

    fn host_of(&self, rank: usize) -> usize {
        self.host_of(rank)
    }

    fn first_position(&self, host: usize) -> usize {
        let part = self.part_with(host).or(self.parts.last());
        part.map_or(0, |part| part.first_rank + part.before(host - part.first_host))
    }

    fn position_of(&self, rank: usize) -> usize {
        let part = self.part_of(rank);
        let offset = rank - part.first_rank;
        let place = offset / part.cycle() * part.width + offset % part.width;
        part.first_rank + part.before(offset / part.width % part.hosts) + place
    }

    fn rank_at(&self, position: usize) -> usize {
        let part = self.part_of(position);
        let offset = position - part.first_rank;
        let host = part.host_at(offset);
        part.rank_on(host, offset - part.before(host))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks every answer against the host of each rank, and gives the number of parts.
    fn check(hosts: &[u32]) -> (usize, bool) {
        let runs = hosts.chunk_by(|one, next| one == next).map(|run| (run[0], run.len() as u32));
        let map = HostMap::new(Stretch::compress(runs).into_iter(), hosts.len()).unwrap();
        let (host_of, mut sorted) = (|rank: usize| hosts[rank] as usize, Vec::new());
        let count = (0..hosts.len()).map(host_of).max().unwrap() + 1;
        for host in 0..=count {
            let ranks = Vec::from_iter((0..hosts.len()).filter(|&rank| host_of(rank) == host));
            assert_eq!(map.leader(host), ranks.first().copied());
            assert_eq!(map.ranks_on(host).map_or(vec![], |it| it.iter().collect()), ranks);
            assert!(ranks.iter().all(|&rank| map.host_of(rank) == host));
            assert!(map.placement().is_none_or(|it| it.first_position(host) == sorted.len()));
            sorted.extend(ranks);
        }
        if let Some(placement) = map.placement() {
            assert_eq!(placement.hosts(), count);
            for (position, rank) in sorted.into_iter().enumerate() {
                assert_eq!(
                    (placement.rank_at(position), placement.position_of(rank)),
                    (rank, position)
                );
            }
        }
        (map.parts.len(), map.is_regular)
    }

    #[test]
    fn blocks_and_cycles_of_any_length_are_one_stretch() {
        for ranks in 1..30 {
            for (width, hosts) in [(1, 1), (1, 4), (3, 2), (4, 3), (5, 100), (1, 100)] {
                let hosts = Vec::from_iter((0..ranks).map(|rank| rank / width % hosts));
                assert_eq!(check(&hosts), (1, true), "{hosts:?}");
            }
        }
        assert_eq!(check(&[0, 0, 1, 1, 2, 2, 2, 3, 4, 4]), (3, true));
    }

    #[test]
    fn any_placement_comes_back_as_it_was() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (mut hosts, mut count) = (Vec::new(), 0);
            for _ in 0..rng.usize(1..12) {
                let host = rng.u32(..count + 2).min(count);
                count = count.max(host + 1);
                hosts.extend([host].repeat(rng.usize(1..3)));
            }
            check(&hosts);
        }
    }

    #[test]
    fn stretches_that_are_not_the_jobs_are_refused() {
        for words in
            [[3, 0, 1, 3], [5, 0, 1, 5], [4, 1, 1, 4], [4, 0, 0, 4], [4, 0, 3, 2], [4, 0, 1, 0]]
        {
            let stretch = bytemuck::cast::<[u32; 4], Stretch>(words);
            assert!(HostMap::new([stretch].into_iter(), 4).is_none(), "{words:?}");
        }
    }
}

//! A context's channels, and the short list of them that it polls.

use super::Lane;
use super::channel::Channel;
use crate::blocks::sparse::SparseTable;
use crate::blocks::storage::{Carver, LazyVec, room_for};

const LINGERING_LOOKS: usize = 4;

/// Which channels a sweep stops watching.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sweep {
    /// Those that have been silent since the last sweep.
    Silent,
    /// Every one, before a sleep.
    All,
}

/// All that a context keeps for an endpoint in use: the channel to it, and the engine's own `P`.
#[derive(Default)]
pub struct Entry<P> {
    pub channel: Option<Channel>,
    pub peer: P,
    is_listed: bool,
}

impl<P: Default> Entry<P> {
    pub fn new(peer: P) -> Self {
        Self { peer, ..Self::default() }
    }
}

/// An item of the watch list.
#[derive(Clone, Copy)]
struct Watched {
    peer: u32,
    /// Its entry's place, which spares each poll a look-up.
    place: u32,
}

/// One pass over the watched channels.
pub struct Scan {
    /// The place in the watch list that was looked at last.
    pub turn: usize,
    looks_left: usize,
    pauses: bool,
}

/// A lane from a peer.
#[derive(Clone, Copy)]
pub struct Incoming {
    pub peer: usize,
    /// Where the peer's entry is, which spares each frame the look-up.
    pub place: usize,
    pub lane: Lane,
}

/// Entries by endpoint number. A peer joins the watch list by ringing the bell and leaves it by
/// staying silent, so a poll costs nothing for silent peers.
pub struct Rings<'s, P> {
    entries: SparseTable<'s, Entry<P>>,
    watched: LazyVec<'s, Watched>,
}

impl<'s, P: Default> Rings<'s, P> {
    pub const fn room_for(endpoints: usize) -> usize {
        SparseTable::<Entry<P>>::room_for(endpoints) + room_for::<Watched>(endpoints)
    }

    /// The endpoints around `rank` are the quickest to find.
    #[inline]
    pub fn carve(endpoints: usize, rank: usize, carver: &mut Carver<'s>) -> Option<Self> {
        let entries = SparseTable::carve(endpoints, rank, carver)?;
        Some(Self { entries, watched: LazyVec::carve(endpoints, carver)? })
    }

    #[inline]
    pub fn entries(&self) -> &SparseTable<'s, Entry<P>> {
        &self.entries
    }

    #[inline]
    pub fn entries_mut(&mut self) -> &mut SparseTable<'s, Entry<P>> {
        &mut self.entries
    }

    /// The length of the watch list.
    #[inline]
    pub fn watched(&self) -> usize {
        self.watched.len()
    }

    /// Looks once at each watched channel, beginning with the one that follows `last`.
    ///
    /// A scan that `lingers` goes round a few channels again until one has a frame, with a pause
    /// between looks. It sees a frame sooner than a loop of whole polls does.
    #[inline(always)]
    pub fn scan(&self, last: usize, lingers: bool) -> Scan {
        let pauses = lingers && (1..LINGERING_LOOKS).contains(&self.watched.len());
        let looks_left = if pauses { LINGERING_LOOKS } else { self.watched.len() };
        Scan { turn: last, looks_left, pauses }
    }

    /// The scan's next lane that holds a frame, and whether its channel's other lane does too.
    #[inline(always)]
    pub fn next_ready(&mut self, scan: &mut Scan) -> Option<(Incoming, bool)> {
        while scan.looks_left != 0 {
            scan.looks_left -= 1;
            scan.turn = if scan.turn + 1 < self.watched.len() { scan.turn + 1 } else { 0 };
            let Watched { peer, place } = *self.watched.get(scan.turn)?;
            if let Some(Entry { channel: Some(channel), .. }) = self.entries.at_mut(place as usize)
                && let Some((lane, has_both)) = channel.ready_lane()
            {
                if core::mem::take(&mut scan.pauses) {
                    scan.looks_left = self.watched.len() - 1;
                }
                let from = Incoming { peer: peer as usize, place: place as usize, lane };
                return Some((from, has_both));
            }
            if scan.pauses {
                core::hint::spin_loop();
            }
        }
        None
    }

    /// Whether any watched channel holds a frame.
    #[inline]
    pub fn has_frames(&self) -> bool {
        self.watched_channels().any(Channel::has_frames)
    }

    /// Whether any watched channel holds at least `frames` requests.
    pub fn has_backlog(&self, frames: u32) -> bool {
        self.watched_channels().any(|it| it.incoming[Lane::Request as usize].has_backlog(frames))
    }

    #[inline(always)]
    fn watched_channels(&self) -> impl Iterator<Item = &Channel> {
        self.watched.iter().filter_map(|it| self.entries.at(it.place as usize)?.channel.as_ref())
    }

    pub fn watch(&mut self, peer: usize) {
        let Some(Entry { channel: Some(channel), is_listed, .. }) = self.entries.get_mut(peer)
        else {
            return;
        };
        channel.active = true;
        channel.flags.watch();
        if !core::mem::replace(is_listed, true)
            && let Some(place) = self.entries.place_of(peer)
        {
            self.watched.push(Watched { peer: peer as u32, place: place as u32 });
        }
    }

    /// Stops watching channels, except those that turn out to have work. Credit that they hold
    /// goes back first, with `call` for each peer that would not notice.
    ///
    /// `barrier` is a system-wide barrier if the channels were promised one, else a full fence.
    pub fn sweep(&mut self, which: Sweep, barrier: impl FnOnce(), mut call: impl FnMut(usize)) {
        let mut leaving = false;
        self.retain(|peer, channel| {
            if !channel.active || which == Sweep::All {
                let [requests, replies] = &mut channel.incoming;
                if (requests.return_credit() | replies.return_credit()) && channel.flags.must_call()
                {
                    call(peer);
                }
                channel.flags.unwatch();
                (channel.active, leaving) = (false, true);
            }
            true
        });
        if leaving {
            // Its partners are the fences in `WatchFlags`, which senders run after they publish.
            barrier();
        }
        self.retain(|_, channel| {
            let was_active = core::mem::take(&mut channel.active);
            if !was_active && channel.has_work() {
                channel.flags.watch();
                return true;
            }
            was_active
        });
    }

    fn retain(&mut self, mut keep: impl FnMut(usize, &mut Channel) -> bool) {
        let mut kept = 0;
        for at in 0..self.watched.len() {
            let it = self.watched[at];
            let Some(entry) = self.entries.at_mut(it.place as usize) else { continue };
            entry.is_listed =
                entry.channel.as_mut().is_some_and(|channel| keep(it.peer as usize, channel));
            if entry.is_listed {
                (self.watched[kept], kept) = (it, kept + 1);
            }
        }
        self.watched.truncate(kept);
    }
}

//! A context's channels, and the short list of them that it polls.

use super::Lane;
use super::channel::Channel;
use crate::blocks::sparse::SparseTable;
use crate::blocks::storage::{Carver, LazyVec, room_for};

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

    /// The endpoint at a place in the watch list.
    #[inline]
    pub fn watched_at(&self, place: usize) -> usize {
        self.watched.get(place).map_or(0, |it| it.peer as usize)
    }

    /// Whether any watched channel holds a frame.
    #[inline]
    pub fn has_frames(&mut self) -> bool {
        self.watched.iter().any(|it| {
            let entry = self.entries.at_mut(it.place as usize);
            let channel = entry.and_then(|entry| entry.channel.as_mut());
            channel.filter(|channel| channel.has_frames()).map(Channel::note_arrival).is_some()
        })
    }

    /// Whether any watched channel holds at least `frames` requests.
    pub fn has_backlog(&self, frames: u32) -> bool {
        self.watched
            .iter()
            .filter_map(|it| self.entries.at(it.place as usize)?.channel.as_ref())
            .any(|channel| channel.incoming[Lane::Request as usize].has_backlog(frames))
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

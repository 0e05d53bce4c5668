//! A context's channels, and the short list of them that it polls.

use super::channel::Channel;

/// Which channels a sweep stops watching.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sweep {
    /// Those that have been silent since the last sweep.
    Silent,
    /// Every one, before a sleep.
    All,
}

/// Channels by endpoint number. A peer joins the watch list by ringing the bell and leaves it by
/// staying silent, so a poll costs nothing for silent peers.
pub struct Rings<'s> {
    channels: &'s mut [Option<Channel>],
    watch_list: &'s mut [u32],
    watched: usize,
}

impl<'s> Rings<'s> {
    /// Both slices have an entry for each endpoint.
    pub fn new(channels: &'s mut [Option<Channel>], watch_list: &'s mut [u32]) -> Self {
        Self { channels, watch_list, watched: 0 }
    }

    #[inline]
    pub fn channel(&mut self, peer: usize) -> Option<&mut Channel> {
        self.channels.get_mut(peer)?.as_mut()
    }

    pub fn connect(&mut self, peer: usize, channel: Channel) {
        if let Some(entry) = self.channels.get_mut(peer) {
            *entry = Some(channel);
        }
    }

    /// Drops a channel, and gives its last [`Channel::positions`].
    pub fn disconnect(&mut self, peer: usize) -> (u32, u32) {
        self.retain(|listed, _| listed != peer);
        let Some(entry) = self.channels.get_mut(peer) else { return (0, 0) };
        let positions = entry.as_ref().map_or((0, 0), Channel::positions);
        *entry = None;
        positions
    }

    #[inline]
    pub fn watched(&self) -> &[u32] {
        self.watch_list.get(..self.watched).unwrap_or_default()
    }

    /// Whether any watched channel holds a frame.
    #[inline]
    pub fn has_frames(&self) -> bool {
        self.watched().iter().any(|&peer| {
            matches!(self.channels.get(peer as usize), Some(Some(channel)) if channel.has_frames())
        })
    }

    pub fn watch(&mut self, peer: usize) {
        if let Some(Some(channel)) = self.channels.get_mut(peer)
            && !channel.watched
            && let Some(entry) = self.watch_list.get_mut(self.watched)
        {
            (channel.watched, channel.active) = (true, true);
            channel.flags.watch();
            *entry = peer as u32;
            self.watched += 1;
        }
    }

    /// Stops watching channels, except those that turn out to have work. Credit that they hold
    /// goes back first, with `call` for each peer that would not notice.
    ///
    /// `barrier` is a system-wide barrier if the channels were promised one, else a full fence.
    pub fn sweep(&mut self, which: Sweep, barrier: impl FnOnce(), mut call: impl FnMut(usize)) {
        let mut leaving = false;
        self.retain(|peer, channel| {
            if !core::mem::take(&mut channel.active) || which == Sweep::All {
                let [requests, replies] = &mut channel.incoming;
                if (requests.return_credit() | replies.return_credit()) && channel.flags.must_call()
                {
                    call(peer);
                }
                channel.flags.unwatch();
                (channel.watched, leaving) = (false, true);
            }
            true
        });
        if !leaving {
            return;
        }
        // Its partners are the fences in `WatchFlags`, which senders run after they publish.
        barrier();
        self.retain(|_, channel| {
            if !channel.watched && channel.has_work() {
                channel.watched = true;
                channel.flags.watch();
            }
            channel.watched
        });
    }

    fn retain(&mut self, mut keep: impl FnMut(usize, &mut Channel) -> bool) {
        let mut kept = 0;
        for index in 0..self.watched {
            let Some(&peer) = self.watch_list.get(index) else { break };
            if self.channel(peer as usize).is_some_and(|channel| keep(peer as usize, channel))
                && let Some(entry) = self.watch_list.get_mut(kept)
            {
                *entry = peer;
                kept += 1;
            }
        }
        self.watched = kept;
    }
}

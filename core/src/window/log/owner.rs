//! What a [`Log`](super::Log) needs of its window, whatever hooks that has.

use crate::transport::presence::Life;
use crate::transport::ring::Line;
use crate::window::format::{AGENT, HOST, parameter};
use crate::window::handshake::Handshake;
use crate::window::hooks::{WindowHooks, clean, invalidate};

pub trait Owner: Sync {
    fn clean(&self, lines: &[Line]);

    fn invalidate(&self, lines: &[Line]);

    /// Puts the sizes of the log ring and of the crash record in the agent's header.
    fn publish_sizes(&self, ring_bytes: u32, record_bytes: u32);

    /// The highest epoch that an earlier start of the agent can have had, going by the headers.
    fn earlier_epoch(&self) -> u32;

    /// The agent's epoch. One that has none yet is announced, so that its record can be found.
    fn epoch_for_crash(&self) -> u32;

    fn fail(&self);
}

impl<H: WindowHooks + ?Sized> Owner for Handshake<'_, H> {
    fn clean(&self, lines: &[Line]) {
        if !lines.is_empty() {
            clean(self.hooks, lines);
        }
    }

    fn invalidate(&self, lines: &[Line]) {
        if !lines.is_empty() {
            invalidate(self.hooks, lines);
        }
    }

    fn publish_sizes(&self, ring_bytes: u32, record_bytes: u32) {
        self.set_parameter(parameter::LOG_BYTES, ring_bytes);
        self.set_parameter(parameter::RECORD_BYTES, record_bytes);
        if self.epoch() != 0 {
            self.write_parameters(false);
        }
    }

    fn earlier_epoch(&self) -> u32 {
        self.epoch().checked_sub(1).unwrap_or_else(|| {
            let own = self.read(AGENT).map_or(0, |seen| seen.epoch);
            own.max(self.read(HOST).map_or(0, |seen| seen.known))
        })
    }

    fn epoch_for_crash(&self) -> u32 {
        if self.epoch() == 0 {
            self.announce_as_lost();
        }
        self.epoch()
    }

    fn fail(&self) {
        self.leave(Life::Lost);
    }
}

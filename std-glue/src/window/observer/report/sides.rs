//! The part of a report about the two headers.

use standpipe_core::internal::window_view::{HEADERS, HeaderView, Plan};
use standpipe_core::port::{AGENT, HOST};
use standpipe_core::{Error, Life};

use super::{Report, SIDES};
use crate::window::lock::{Holder, holder_of};
use crate::window::memory::FileRange;

impl Report {
    pub(super) fn describe_sides(
        &mut self,
        headers: &[Option<HeaderView>; 2],
        file: Option<&FileRange>,
    ) {
        for rank in [HOST, AGENT] {
            self.heading(["Host", "Agent"][rank]);
            match &headers[rank] {
                Some(header) => {
                    self.describe_side(header, rank, headers[AGENT].map(|it| it.format))
                }
                None => self.row("state", "no valid header"),
            }
            match file.map(|file| holder_of(file, rank, HEADERS as u64)) {
                Some(Ok(Some(Holder { pid: Some(pid) }))) => self.row("process", pid),
                // An agent is firmware, as a rule.
                Some(Ok(None)) if rank == HOST => {
                    self.row("process", "none has this file open as host")
                }
                _ => {}
            }
        }
    }

    fn describe_side(&mut self, header: &HeaderView, rank: usize, format: Option<u32>) {
        let other = SIDES[1 - rank];
        let state = match header.life {
            Life::Alive => "alive",
            Life::Finished => "finished",
            _ => "lost",
        };
        self.row("state", state);
        self.row("epoch", header.epoch);
        match header.known {
            0 => self.row("knows", format_args!("no {other}")),
            known => self.row("knows", format_args!("the {other}'s epoch {known}")),
        }
        if header.fenced != 0 {
            self.row("has given up", format_args!("the {other}'s epochs up to {}", header.fenced));
        }
        if let Some(fault) = header.fault {
            let cause = match fault {
                Error::WindowSilent => "the host missed its heartbeat".into(),
                fault => fault.to_string(),
            };
            self.row("last fault", cause);
        }
        match header.heartbeat {
            0 => self.row("heartbeat", "none asked for"),
            most => self.row("heartbeat", format_args!("gives the {other} up after {most} ms")),
        }
        self.row("beats", header.beat);
        if let Some(format) = format {
            self.row("segment", format_args!("{} bytes", header.segment(format)));
            if let Some(protocols) = header.protocols(format) {
                self.row("protocols", protocols);
            }
        }
    }

    /// Notes what keeps the sides apart, and returns whether the lanes are those of their epochs.
    pub(super) fn check_meeting(
        &mut self,
        host: &HeaderView,
        agent: &HeaderView,
        plan: &Plan,
    ) -> bool {
        let mut has_met = true;
        for (rank, own, theirs) in [(HOST, host, agent), (AGENT, agent, host)] {
            let (side, other) = (SIDES[rank], SIDES[1 - rank]);
            has_met &= theirs.known == own.epoch;
            let wait = match theirs.life {
                _ if own.life != Life::Alive => continue,
                Life::Lost => format!("the {other}, which is lost, to start again"),
                Life::Finished => format!("the {other}, which has finished, to start again"),
                _ if own.fenced >= theirs.epoch => {
                    format!("the {other}, which it has given up, to take a new epoch")
                }
                _ if theirs.known != own.epoch => {
                    format!("the {other} to answer epoch {}", own.epoch)
                }
                _ => continue,
            };
            self.waits.push(format!("The {side} is waiting for {wait}."));
        }
        if host.life != Life::Alive && agent.life != Life::Alive {
            self.waits.push("Both sides have ended.".into());
        }
        let agree = Plan::of(host).is_some_and(|own| own.agrees_with(plan));
        if !agree && has_met {
            self.problems
                .push("the two headers have different limits, though the sides have met".into());
        } else if !agree {
            self.waits.push(
                "The host's limits are not the agent's: it has to open the window again.".into(),
            );
        }
        has_met && agree
    }
}

//! The part of a report about the lanes.

use standpipe_core::Life;
use standpipe_core::internal::window_view::{
    HalfView, HeaderView, LaneDamage, LaneView, Plan, View, Wakes,
};
use standpipe_core::port::{AGENT, HOST};

use super::{Report, SIDES};
use crate::window::observer::text::counted;

const KINDS: [&str; 2] = ["requests", "replies"];

/// The sender and the receiver of a half, in words.
struct Ends {
    from: String,
    to: String,
    /// Both sides are alive, so one can be waiting for the other.
    are_alive: bool,
}

impl Report {
    pub(super) fn describe_lanes(
        &mut self,
        view: View<'_>,
        plan: &Plan,
        host: &HeaderView,
        agent: &HeaderView,
    ) {
        self.heading("Lanes");
        let (epochs, endpoints) = ([host.epoch, agent.epoch], 2 * plan.contexts);
        let name = |endpoint: usize| match plan.contexts {
            1 => format!("the {}", SIDES[endpoint % 2]),
            _ => format!("{} context {}", SIDES[endpoint % 2], endpoint / 2),
        };
        let are_alive = host.life == Life::Alive && agent.life == Life::Alive;
        // A receiver that has not started its half has not opened its context.
        let read = |from: usize, to: usize| {
            let half = view.half(plan, agent.format, from, to)?;
            Some((half.epochs == [epochs[to % 2], epochs[from % 2]]).then_some(half))
        };
        for own in (HOST..endpoints).step_by(2) {
            for other in (AGENT..endpoints).step_by(2) {
                let (Some(there), Some(back)) = (read(own, other), read(other, own)) else {
                    return;
                };
                for (half, opposite, from, to) in
                    [(there, back, own, other), (back, there, other, own)]
                {
                    let ends = Ends { from: name(from), to: name(to), are_alive };
                    self.describe_half(half, opposite.is_some(), &ends);
                }
            }
        }
    }

    fn describe_half(&mut self, half: Option<HalfView>, has_sender: bool, ends: &Ends) {
        let Ends { from, to, are_alive } = ends;
        let Some(half) = half.filter(|_| has_sender) else {
            self.lines.push(format!("  From {from} to {to}: not started"));
            if has_sender && *are_alive {
                self.waits.push(format!("Sends from {from} wait for {to} to start its lanes."));
            }
            return;
        };
        let wakes = match half.wakes {
            Wakes::Nothing => "is awake",
            Wakes::Frames => "asks for a ring at each frame",
            Wakes::FramesAndRoom => "asks for a ring at each frame, and when there is room",
        };
        self.lines.push(format!("  From {from} to {to}, which {wakes}"));
        for (lane, view) in half.lanes.iter().enumerate() {
            self.describe_lane(lane, view, ends);
        }
    }

    fn describe_lane(&mut self, lane: usize, view: &LaneView, ends: &Ends) {
        let (Ends { from, to, are_alive }, kind, fill) = (ends, KINDS[lane], view.fill);
        self.lines.push(format!(
            "    {kind:<14} {} of {} slots and {} of {} bytes in use, {} sent in all",
            fill.frames,
            fill.slots,
            fill.area_bytes,
            fill.area,
            fill.credited.wrapping_add(fill.frames),
        ));
        if let Some(damage) = view.damage {
            let what = match damage {
                LaneDamage::Slot(frame) => {
                    format!("the slot of frame {frame}, or the credit, is corrupt")
                }
                LaneDamage::Checksum(frame) => {
                    format!("frame {frame} fails its checksum: check the cache hooks of {from}")
                }
            };
            return self.problems.push(format!("in the {kind} from {from} to {to}, {what}"));
        }
        let unread = counted(fill.unread, "frame");
        let wait = if !fill.has_slot || (lane == 1 && !fill.has_room_for_any && fill.unread != 0) {
            let stopped = ["send", "take no request, and send"][lane];
            format!(
                "The {kind} to {to} are full: {from} can {stopped} no more until {to} takes some."
            )
        } else if fill.unread != 0 {
            format!("Of the {kind} from {from}, {to} has yet to take at least {unread}.")
        } else {
            return;
        };
        if *are_alive {
            self.waits.push(wait);
        }
    }
}

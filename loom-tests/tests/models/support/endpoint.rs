//! Drives the shipped channels and bell in the engine's order, since loom cannot run the engine:
//! `wait_for` follows `Engine::advance`, `poll` follows `Engine::work`, `notify` follows `Sender`.

use standpipe_core::internal::Lane;
use standpipe_core::internal::channel::Channel;
use standpipe_core::internal::rings::{Rings, Sweep};
use standpipe_core::internal::sync::full_fence;

use super::frames::{self, INLINE};
use super::network::Door;

pub struct Endpoint<'a> {
    own: usize,
    rings: Rings<'a, ()>,
    doors: &'a [Door],
    /// Answers each request with a reply of the same number.
    pub echoes: bool,
    /// What a poll does once it has answered the bell. It says how many things got done.
    pub chores: Box<dyn FnMut() -> usize + 'a>,
    pub received: Vec<u32>,
}

impl<'a> Endpoint<'a> {
    pub fn new(own: usize, rings: Rings<'a, ()>, doors: &'a [Door]) -> Self {
        Self { own, rings, doors, echoes: false, chores: Box::new(|| 0), received: Vec::new() }
    }

    pub fn watch(&mut self, peer: usize) {
        self.rings.watch(peer);
    }

    pub fn try_send(&mut self, peer: usize, lane: Lane, number: u32) -> bool {
        let producer = &mut self.channel(peer).outgoing[lane as usize];
        frames::try_send(producer, number, INLINE).map(|()| self.notify(peer)).is_some()
    }

    /// Polls, arms and sleeps, with no spinning in between, until `ready`.
    pub fn wait_for(&mut self, mut ready: impl FnMut(&mut Self) -> bool) {
        let door = &self.doors[self.own];
        let rouse = |dozing: &mut bool| {
            if std::mem::take(dozing) {
                door.bell().rouse();
            }
        };
        let (mut dozing, mut is_idle) = (false, false);
        while !ready(self) {
            if dozing {
                door.sleep();
                rouse(&mut dozing);
            } else if is_idle && self.stop_watching() {
                door.bell().doze();
                dozing = true;
            }
            is_idle = self.poll() == 0;
            if !is_idle {
                rouse(&mut dozing);
            }
        }
        rouse(&mut dozing);
    }

    pub fn poll(&mut self) -> usize {
        let (bell, mut done) = (self.doors[self.own].bell(), 0);
        if bell.is_rung() {
            bell.answer();
            bell.take_callers(|peer| self.rings.watch(peer));
            done += (self.chores)();
        }
        for place in 0..self.rings.watched() {
            for lane in [Lane::Reply, Lane::Request] {
                done += usize::from(self.serve(self.rings.watched_at(place), lane));
            }
        }
        done
    }

    fn serve(&mut self, peer: usize, lane: Lane) -> bool {
        let must_reply = self.echoes && lane == Lane::Request;
        let channel = self.channel(peer);
        if must_reply {
            if !channel.incoming[lane as usize].is_ready() {
                return false;
            }
            if !channel.outgoing[Lane::Reply as usize].has_full_room() {
                channel.awaits_room = true;
                return false;
            }
        }
        let frame = frames::try_receive(&mut channel.incoming[lane as usize]);
        let Some((number, credited)) = frame else { return false };
        channel.awaits_room = false;
        self.received.push(number);
        assert!(!must_reply || self.try_send(peer, Lane::Reply, number), "a reply has room");
        if credited {
            self.notify(peer);
        }
        true
    }

    pub fn stop_watching(&mut self) -> bool {
        let (own, doors) = (self.own, self.doors);
        self.rings.sweep(Sweep::All, full_fence, |peer| doors[peer].ring(|bell| bell.call(own)));
        self.rings.watched() == 0
    }

    fn notify(&mut self, peer: usize) {
        let flags = &mut self.channel(peer).flags;
        if !flags.surely_noticed() && flags.must_call() {
            self.doors[peer].ring(|bell| bell.call(self.own));
        }
    }

    fn channel(&mut self, peer: usize) -> &mut Channel {
        self.rings.entries_mut()[peer].channel.as_mut().expect("a connected peer")
    }
}

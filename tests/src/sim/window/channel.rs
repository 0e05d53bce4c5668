//! A channel of packets in the window's place, with room for only a few.

use standpipe::port::{Bell, HOST, PacketHooks, WindowHooks};

use super::hooks::Hooks;

/// One side's end. Others run between any two packets.
pub struct Endpoint(pub(super) Hooks);

impl PacketHooks for Endpoint {
    fn send(&self, packet: &[u8]) -> bool {
        let (mut is_sent, to) = (false, 1 - self.0.side);
        assert!(packet.len() <= self.packet_bytes(), "a packet has {} bytes", packet.len());
        self.0.step(|state| {
            let room = self.0.machine.plan.channel.map_or(0, |it| it.packets);
            is_sent = state.packets[to].len() < room;
            if is_sent {
                state.packets[to].push_back(packet.into());
                state.rings[to] += 1;
                state.ring(to);
            } else {
                state.refused_packets += 1;
            }
        });
        is_sent
    }

    fn receive(&self, deliver: &dyn Fn(&[u8])) {
        loop {
            let mut packet = None;
            self.0.step(|state| packet = state.packets[self.0.side].pop_front());
            let Some(packet) = packet else { return };
            deliver(&packet);
            if self.is_host() || !self.0.machine.plan.channel.is_some_and(|it| it.is_like_a_socket)
            {
                self.0.machine.ring(self.0.side);
            } else {
                let state = &mut *self.0.machine.state();
                state.is_rung[self.0.side] = !state.packets[self.0.side].is_empty();
            }
        }
    }

    fn packet_bytes(&self) -> usize {
        self.0.machine.plan.channel.map_or(0, |it| it.bytes)
    }

    fn is_host(&self) -> bool {
        self.0.side == HOST
    }

    fn now(&self) -> u64 {
        self.0.now()
    }

    fn sleep(&self, context: usize, bell: Bell<'_>, nanoseconds: Option<u64>) -> bool {
        self.0.sleep(context, bell, nanoseconds)
    }

    fn wake(&self, context: usize) {
        self.0.wake(context);
    }

    fn give_way(&self) {
        self.0.give_way();
    }
}

//! An echo over an endpoint of 496-byte packets, with a watch on the host's heartbeat.
#![cfg_attr(target_os = "none", no_std, no_main)]

use standpipe_core::port::{
    Agent, AgentSetup, AgentWindow, Bell, Event, PacketHooks, PacketLink, PrivateMemory,
};
use standpipe_size::messages::{ECHO, ECHOED};
use standpipe_size::{board, endpoint};

const SETUP: AgentSetup = {
    let mut setup = AgentSetup::SMALL;
    setup.heartbeat = 10_000;
    setup
};

static LINK: PacketLink<Hooks, PrivateMemory<{ SETUP.window_bytes() }>> =
    PacketLink::new(Hooks, PrivateMemory::new());

struct Hooks;

impl PacketHooks for Hooks {
    fn send(&self, packet: &[u8]) -> bool {
        endpoint::try_send(packet)
    }

    fn receive(&self, deliver: &dyn Fn(&[u8])) {
        endpoint::poll(deliver);
    }

    fn sleep(&self, _context: usize, _bell: Bell<'_>, _nanoseconds: Option<u64>) -> bool {
        board::sleep(); // until a packet has come or gone, or the timer's next tick
        true
    }

    fn now(&self) -> u64 {
        board::nanoseconds()
    }
}

#[cfg_attr(target_os = "none", cortex_m_rt::entry)]
fn main() -> ! {
    endpoint::start();
    board::start_ticks();
    let window = AgentWindow::new(SETUP, LINK.memory(), &LINK);
    let Ok(mut agent) = Agent::open(&window) else { board::halt() };
    let mut frame = [0; SETUP.frame_words()];
    loop {
        if let Ok(Event::Message(message)) = agent.receive(&mut frame) {
            match message.read(ECHO) {
                Some(bytes) => _ = agent.reply(ECHOED, bytes),
                None => agent.refuse(&message),
            }
        }
    }
}

//! The smallest agent: it echoes messages, through resets of either side.
#![cfg_attr(target_os = "none", no_std, no_main)]

use standpipe_core::Message;
use standpipe_core::port::{
    Agent, AgentSetup, AgentWindow, Bell, Event, WindowHooks, WindowMemory,
};
use standpipe_size::board;

const ECHO: Message<[u8]> = Message::new(0);
const ECHOED: Message<[u8]> = Message::new(1);
const SETUP: AgentSetup = AgentSetup::SMALL;

struct Hooks;

impl WindowHooks for Hooks {
    fn ring(&self) {
        board::ring();
    }

    fn sleep(&self, _context: usize, _bell: Bell<'_>, _nanoseconds: Option<u64>) -> bool {
        board::sleep(); // until the host's interrupt, unless one has come already
        true
    }
}

#[cfg_attr(target_os = "none", cortex_m_rt::entry)]
fn main() -> ! {
    // SAFETY: the window stays mapped, and nothing else here uses it.
    let memory = unsafe { WindowMemory::new(board::start()) };
    let window = AgentWindow::new(SETUP, memory, &Hooks);
    let Ok(mut agent) = Agent::open(&window) else { board::halt() };
    let mut frame = [0; SETUP.frame_words()];
    loop {
        if let Ok(Event::Message(message)) = agent.receive(&mut frame) {
            match message.read(ECHO) {
                Some(bytes) => _ = agent.reply(ECHOED, bytes), // it fails only without a host
                None => agent.refuse(&message),
            }
        }
    }
}

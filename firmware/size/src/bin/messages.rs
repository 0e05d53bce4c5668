//! An echo in memory that is cached without coherence, with a watch on the host's heartbeat.
#![cfg_attr(target_os = "none", no_std, no_main)]

use standpipe_core::port::{Agent, AgentSetup, AgentWindow, Event, WindowMemory};
use standpipe_size::board;
use standpipe_size::cached::Hooks;
use standpipe_size::messages::{ECHO, ECHOED};

const SETUP: AgentSetup = {
    let mut setup = AgentSetup::SMALL;
    setup.heartbeat = 10_000;
    setup
};

#[cfg_attr(target_os = "none", cortex_m_rt::entry)]
fn main() -> ! {
    // SAFETY: the window stays mapped, and nothing else here uses it.
    let memory = unsafe { WindowMemory::new(board::start()) };
    board::start_ticks();
    let window = AgentWindow::new(SETUP, memory, &Hooks);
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

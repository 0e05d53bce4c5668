//! An agent that echoes, offers the host a buffer, and gets and puts in the host's memory.
#![cfg_attr(target_os = "none", no_std, no_main)]

use standpipe_core::port::{Agent, AgentSetup, AgentWindow, Event, Incoming, WindowMemory};
use standpipe_core::{Remote, Result};
use standpipe_size::board;
use standpipe_size::cached::Hooks;
use standpipe_size::messages::{BUFFER, BUFFER_BYTES, ECHO, ECHOED, REVERSE, REVERSED, WHERE};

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
    let (window, mut buffer) = (AgentWindow::new(SETUP, memory, &Hooks), [0; BUFFER_BYTES]);
    let Ok(mut agent) = Agent::open(&window) else { board::halt() };
    agent.offer(&mut buffer); // the host's puts and gets happen inside `receive`
    let mut frame = [0; SETUP.frame_words()];
    loop {
        if let Ok(Event::Message(message)) = agent.receive(&mut frame) {
            let _ = serve(&mut agent, &message); // the next receive reports a lost host
        }
    }
}

fn serve(agent: &mut Agent<'_, Hooks>, message: &Incoming<'_>) -> Result<()> {
    if let Some(bytes) = message.read(ECHO) {
        agent.reply(ECHOED, bytes)
    } else if message.read(WHERE).is_some() {
        agent.reply(BUFFER, &agent.remote()?)
    } else if let Some(&theirs) = message.read(REVERSE) {
        reverse(agent, theirs)
    } else {
        agent.refuse(message);
        Ok(())
    }
}

fn reverse(agent: &mut Agent<'_, Hooks>, theirs: Remote<u8>) -> Result<()> {
    let mut bytes = [0; BUFFER_BYTES];
    agent.get(theirs, &mut bytes)?;
    bytes.reverse();
    agent.put(theirs, &bytes)?;
    agent.send(REVERSED, &())
}

//! The agent: it divides numbers for one host after another.
#![cfg_attr(target_os = "none", no_std, no_main)]

#[cfg_attr(target_os = "none", path = "mps2.rs")]
#[cfg_attr(not(target_os = "none"), path = "pc.rs")]
mod board;

use divider::{DIVIDE, Division, QUOTIENT};
use standpipe_core::Result;
use standpipe_core::port::{Agent, AgentSetup, Event, Incoming, Log, WindowHooks};

/// The window's sizes, which the host adopts. Payloads have up to 256 bytes.
const SETUP: AgentSetup = AgentSetup::SMALL;
/// The bytes of the log and of the crash record, which are in the window too.
static LOG: Log = Log::new(4096, 256);

#[cfg_attr(target_os = "none", cortex_m_rt::entry)]
fn main() -> ! {
    let window = board::start();
    window.attach(&LOG).expect("the window has room for the log");
    let mut agent = Agent::open(window).expect("the set-up is valid");
    let mut frame = [0; SETUP.frame_words()];
    loop {
        let outcome = match agent.receive(&mut frame) {
            Ok(Event::Message(message)) => serve(&mut agent, &message),
            other => other.map(drop),
        };
        if let Err(error) = outcome {
            write!(LOG, "{error}");
        }
    }
}

fn serve(agent: &mut Agent<'_, impl WindowHooks>, message: &Incoming<'_>) -> Result<()> {
    if let Some(&Division { dividend, divisor }) = message.read(DIVIDE) {
        write!(LOG, "dividing {dividend} by {divisor}");
        // A divisor of zero panics, to show what the host hears of a crash.
        agent.reply(QUOTIENT, &(dividend / divisor))
    } else {
        agent.refuse(message);
        Ok(())
    }
}

//! An agent that greets its host, then adds up what the host sends and replies with each total.
//! When the host restarts, it starts over.
#![no_std]
#![no_main]

mod board;

use core::mem::MaybeUninit;

use standpipe_core::port::{Setup, Suite};
use standpipe_core::{Client, Error, Limits, Message};
use standpipe_size::halt;

use self::board::{AGENT, Board, HOST};

const HELLO: Message<()> = Message::new(0);
const ADD: Message<u64> = Message::new(1);
const TOTAL: Message<u64> = Message::new(2);

const SETUP: Setup = Setup::new(AGENT, 2, Limits::SMALL);
const STORAGE_BYTES: usize = Client::storage_bytes(&SETUP, Suite::MESSAGES);

#[cortex_m_rt::entry]
fn main() -> ! {
    static mut STORAGE: [MaybeUninit<u8>; STORAGE_BYTES] = [MaybeUninit::uninit(); STORAGE_BYTES];
    let board = Board::default();
    // SAFETY: the board's window follows these limits, and this is its only client.
    let client = unsafe { Client::new(&SETUP, Suite::MESSAGES, STORAGE, &board) };
    let Ok(client) = client else { halt() };
    let added = client.on(ADD, |total: &mut u64, token, amount| {
        *total = total.wrapping_add(*amount);
        // It fails only if the host is gone, which the next poll reports.
        let _ = token.reply(TOTAL, total);
    });
    let Ok(mut cx) = added.and_then(|_| client.context_at(0, 0_u64)) else { halt() };
    let mut is_greeted = false;
    loop {
        is_greeted = is_greeted || cx.try_send(HOST, HELLO, &()).is_ok();
        board.answer_doorbell();
        if let Err(Error::PeerLost { .. }) = cx.poll() {
            (is_greeted, *cx.state_mut()) = (false, 0);
        }
    }
}

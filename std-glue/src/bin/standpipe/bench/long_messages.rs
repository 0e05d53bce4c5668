//! The case of long messages, whose handler reads them where they have landed.
#![allow(unsafe_code)]

use anyhow::Result;
use standpipe::{Client, Long, Message};

use super::messages::{acknowledge, check_receipt};
use super::tally::{Tally, checksum};
use super::timing::{Bench, pattern};

/// Its argument is the number of a buffer.
const DATA: Message<Long<u8>> = Message::new(4);
const FREED: Message<()> = Message::new(5);
const BUFFERS: usize = 4;

pub fn register(client: &Client<'_>) -> Result<()> {
    client.on(DATA, |tally: &mut Tally, token, landed| {
        let buffer = std::ptr::with_exposed_provenance(
            tally.inbox + token.args()[0] as usize * landed.len(),
        );
        // SAFETY: `flood` has set the address, and the sender leaves the buffer alone until the reply.
        tally.take(unsafe { std::slice::from_raw_parts(buffer, landed.len()) }, true);
        token.reply(FREED, &()).expect("a first reply has room");
    })?;
    client.on(FREED, |tally: &mut Tally, _, _| tally.received += 1)?;
    Ok(())
}

pub fn flood(bench: &mut Bench<'_>, bytes: usize) -> Result<f64> {
    let buffers = bench.cx.alloc::<u8>(bytes.saturating_mul(BUFFERS))?;
    let inbox = bench.cx.address(buffers.on(bench.cx.rank()))?.expose_provenance().get();
    bench.cx.state_mut().inbox = inbox;
    let payload = pattern(bytes);
    let each = checksum(&payload);
    let time = bench.time(|cx, count| {
        if cx.rank() == 1 {
            return acknowledge(cx, count);
        }
        for number in 0..count {
            cx.wait_until(|freed| freed.received + BUFFERS as u64 > number)?;
            let buffer = number as usize % BUFFERS;
            cx.send_long(
                1,
                DATA.with([buffer as u32]),
                buffers.on(1).slice(buffer * bytes..),
                &payload,
            )?;
        }
        cx.wait_until(|freed| freed.received == count)?;
        check_receipt(cx, each.wrapping_mul(count))
    })?;
    bench.cx.free(buffers)?;
    Ok(time)
}

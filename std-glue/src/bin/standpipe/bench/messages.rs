//! The cases of active messages. Payloads past the medium limit travel as streams.

use anyhow::{Result, ensure};
use standpipe::{Client, Message, Stream};

use super::tally::{Cx, Tally, checksum};
use super::timing::{Bench, pattern};

const PING: Message<[u8]> = Message::new(0);
const DATA: Message<[u8]> = Message::new(1);
const STREAM: Message<Stream> = Message::new(2);
const RECEIPT: Message<u64> = Message::new(3);

pub fn register(client: &Client<'_>) -> Result<()> {
    client.on(PING, |tally: &mut Tally, token, bytes| {
        token.reply(DATA, bytes).expect("a first reply of a request's size has room");
        tally.received += 1;
    })?;
    client.on(DATA, |tally: &mut Tally, _, bytes| tally.take(bytes, true))?;
    client.on(STREAM, |tally: &mut Tally, _, piece| tally.take(piece.bytes, piece.is_last()))?;
    client.on(RECEIPT, |tally: &mut Tally, _, &checksum| tally.receipt = Some(checksum))?;
    Ok(())
}

pub fn round_trip(bench: &mut Bench<'_>, bytes: usize) -> Result<f64> {
    let (payload, is_medium) = (pattern(bytes), bytes <= bench.cx.client().limits().medium);
    let each = checksum(&payload);
    bench.time(|cx, count| {
        match (cx.rank(), is_medium) {
            (0, true) => (1..=count).try_for_each(|trips| {
                cx.send(1, PING, &payload[..])?;
                cx.wait_until(|tally| tally.received == trips)
            }),
            (_, true) => cx.wait_until(|tally| tally.received == count),
            // A reply cannot be a stream, so each side sends its own copy in turn.
            (rank, false) => (1..=count).try_for_each(|trips| {
                cx.wait_until(|tally| tally.received == trips + rank as u64 - 1)?;
                cx.send_stream(1 - rank, STREAM, &payload)?;
                cx.wait_until(|tally| tally.received >= trips)
            }),
        }?;
        let tally = std::mem::take(cx.state_mut());
        ensure!(cx.rank() == 1 || tally.checksum == each.wrapping_mul(count), "the echo differs");
        Ok(())
    })
}

pub fn flood(bench: &mut Bench<'_>, bytes: usize) -> Result<f64> {
    let (payload, is_medium) = (pattern(bytes), bytes <= bench.cx.client().limits().medium);
    let each = checksum(&payload);
    bench.time(|cx, count| {
        if cx.rank() == 1 {
            return acknowledge(cx, count);
        }
        if is_medium {
            (0..count).try_for_each(|_| cx.send(1, DATA, &payload[..]))?;
        } else {
            (0..count).try_for_each(|_| cx.send_stream(1, STREAM, &payload))?;
        }
        check_receipt(cx, each.wrapping_mul(count))
    })
}

/// Every byte of a payload is its number's lowest.
pub fn prepared(bench: &mut Bench<'_>, bytes: usize) -> Result<f64> {
    let most = bench.cx.client().limits().medium;
    let (parts, each) = (bytes.div_ceil(most) as u64, checksum(&vec![1; bytes]));
    bench.time(|cx, count| {
        if cx.rank() == 1 {
            return acknowledge(cx, count * parts);
        }
        let mut sum = 0_u64;
        for number in 0..count {
            for at in (0..bytes).step_by(most) {
                let len = most.min(bytes - at);
                let mut part = cx.prepare(1, DATA, len)?;
                part.buffer().fill(number as u8);
                part.commit(len)?;
            }
            sum = sum.wrapping_add(each.wrapping_mul(number % 256));
        }
        check_receipt(cx, sum)
    })
}

pub fn check_receipt(cx: &mut Cx<'_>, sum: u64) -> Result<()> {
    cx.wait_until(|tally| tally.receipt.is_some())?;
    ensure!(std::mem::take(cx.state_mut()).receipt == Some(sum), "the data differs");
    Ok(())
}

pub fn acknowledge(cx: &mut Cx<'_>, count: u64) -> Result<()> {
    cx.wait_until(|tally| tally.received == count)?;
    let tally = cx.state_mut();
    let checksum = std::mem::take(&mut tally.checksum);
    tally.received = 0;
    Ok(cx.send(0, RECEIPT, &checksum)?)
}

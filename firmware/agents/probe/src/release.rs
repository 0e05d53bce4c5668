//! What the host asks of two agents of the release.

use anyhow::{Result, ensure};
use standpipe::Message;
use standpipe::window::AGENT;

use crate::session::{Cx, answer};

/// The `DirectWindow` image adds up what it is sent, from zero after a reset of either side.
pub fn sum(cx: &mut Cx<'_>, times: u64) -> Result<()> {
    const ADD: Message<u64> = Message::new(1);
    const TOTAL: u16 = 2;
    const AMOUNT: u64 = 0x0102_0304_0506_0708;
    for count in 1..=times {
        cx.send(AGENT, ADD, &AMOUNT)?;
        let total = answer(cx, TOTAL)?;
        ensure!(total == AMOUNT.wrapping_mul(count).to_le_bytes(), "total {count} was {total:x?}");
    }
    Ok(())
}

/// The manual's agent answers samples with their peak.
pub fn peak(cx: &mut Cx<'_>) -> Result<()> {
    const SAMPLES: Message<[i16]> = Message::new(0);
    const PEAK: u16 = 1;
    for count in [1, 24, 25, 512] {
        cx.send(AGENT, SAMPLES, &Vec::from_iter(-count..0))?;
        let peak = answer(cx, PEAK)?;
        ensure!(peak == count.to_le_bytes(), "the peak of {count} samples was {peak:x?}");
    }
    Ok(())
}

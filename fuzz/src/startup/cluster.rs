//! What ranks tell each other as they join a cluster's job.

#[path = "../../../std-glue/src/ucx/budget.rs"]
mod budget;

use std::time::Duration;

use anyhow::{Context, Result};
use standpipe::internal::Offer;
use standpipe::port::Setup;
use standpipe::{Client, Config, Limits, Transport};

use crate::script::{Act, Script, Step};

/// In each all-gather the others say what this rank says, but for the bits that the next step flips.
///
/// It is rank 0 and uses no UCX, so it never connects to an address from the input.
#[allow(unsafe_code, reason = "its all-gather lies")]
pub fn read_handshakes(input: &[u8]) -> Result<()> {
    let Script { scene: [others, _], steps } = Script::read(input);
    let mut masks = steps.into_iter().map(|step| step.bytes);
    let config = Config::default().transport(Some(Transport::Rings)).join_timeout(Duration::ZERO);
    let config = config.descriptors(4).medium(256).allocations(4).exposures(4).teams(1);
    let all_gather = |own: &[u8], all: &mut [u8]| {
        all.chunks_mut(own.len()).for_each(|theirs| theirs.copy_from_slice(own));
        all.iter_mut().zip(masks.next().unwrap_or_default()).for_each(|(byte, mask)| *byte ^= mask);
        Ok(())
    };
    // SAFETY: rings are forced.
    unsafe { config.gather(0, 1 + usize::from(others % 4), all_gather) }?;
    Ok(())
}

pub fn handshakes() -> Vec<Vec<u8>> {
    let sample = |others: u8| {
        let masks = [4, 97, 4, 9].map(|each| vec![0; each * usize::from(1 + others)]);
        let steps = masks.map(|mask| Step::new(Act::Write, 0, 0, &mask)).into();
        Script { scene: [others, 0], steps }.to_bytes()
    };
    vec![sample(1), sample(2)]
}

/// An offer of UCX addresses, and the budget that a rank works out from it.
pub fn read_offer(input: &[u8]) -> Result<()> {
    let offer = Offer::read(input).context("it is no offer")?;
    assert_eq!(offer.to_bytes(), input);
    // The rank's own offer is among those that it takes the least and the most of.
    let (setup, page) = (Setup::new(0, 2, Limits::SMALL), offer.page.max(4096));
    let bytes = offer.pin_bytes.min(budget::default_bytes(&setup, page, 1, None) as u64) as usize;
    let (budget, _) = budget::divide(bytes, page, &setup, offer.token % 2 == 0);
    assert!(budget.total().bytes <= bytes);
    Client::pinning_bytes(&setup, &budget);
    Ok(())
}

pub fn offers() -> Vec<Vec<u8>> {
    let addresses = vec![vec![1; 12], vec![2; 5]];
    vec![Offer { token: 7, pin_bytes: 8 << 20, page: 4096, addresses }.to_bytes()]
}

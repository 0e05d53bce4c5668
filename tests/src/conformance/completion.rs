//! When transfers count as complete: futures, flush, fence and crowded scopes.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{self, Poll, Wake, Waker};

use anyhow::{Result, bail};

use crate::mail::NOTE;
use crate::party::{Party, pattern};
use crate::paths::Carrier;
use crate::plots::{Plots, assert_bytes, assert_holds};

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

/// Tells the next endpoint to look, and asserts that what the previous one put is there by then.
fn assert_delivered(party: &mut Party<'_>, plots: Plots<u8>) -> Result<()> {
    party.cx.send(party.next, NOTE, &[])?;
    party.cx.wait_until(|inbox| inbox.notes.pop().is_some())?;
    let (from, plot) = (party.previous, plots.of(party.previous));
    assert_holds(party, plot, &pattern(from, 0, plot.len()))
}

fn prepare(party: &mut Party<'_>) -> Result<(Plots<u8>, Vec<u8>)> {
    let len = 10 * party.medium;
    Ok((Plots::new(party, len)?, pattern(party.me, 0, len)))
}

pub fn a_put_awaited_as_a_future_wakes_its_task_once(mut party: Party<'_>) -> Result<()> {
    let (plots, data) = prepare(&mut party)?;
    let (wakes, carrier) = (Arc::new(Wakes::default()), party.carrier(party.next.rank));
    let waker = Waker::from(wakes.clone());
    let handle = party.cx.start_put(plots.on(party.next.rank), data.clone())?;
    let is_copied = handle.is_done();
    let possible = match is_copied {
        true => [Carrier::Copy, Carrier::Attach],
        false => [Carrier::Card, Carrier::Messages],
    };
    assert!(possible.into_iter().any(|it| carrier.allows(it)), "{carrier:?}");
    let mut future = pin!(async { handle.await.map(|buffer| buffer.len()) });
    let mut poll = || future.as_mut().poll(&mut task::Context::from_waker(&waker));
    if !is_copied {
        assert!(poll().is_pending());
        party.cx.wait_until(|_| wakes.0.load(Relaxed) > 0)?;
    }
    let Poll::Ready(len) = poll() else { bail!("the task was woken too early") };
    assert_eq!(len?, data.len());
    assert_delivered(&mut party, plots)?;
    assert_eq!(wakes.0.load(Relaxed), usize::from(!is_copied));
    party.finish()
}

pub fn flush_completes_puts_whose_handles_were_dropped(mut party: Party<'_>) -> Result<()> {
    let (plots, data) = prepare(&mut party)?;
    let data = Arc::<[u8]>::from(data);
    drop(party.cx.start_put(plots.on(party.next.rank), data.clone())?);
    party.cx.flush()?;
    assert_eq!(Arc::strong_count(&data), 1);
    assert_delivered(&mut party, plots)?;
    party.finish()
}

pub fn a_scope_takes_more_transfers_than_there_are_descriptors(mut party: Party<'_>) -> Result<()> {
    let (plots, data) = prepare(&mut party)?;
    let plot = plots.on(party.next.rank);
    let step = data.len() / (3 * party.cx.client().limits().descriptors);
    let parts = (0..).step_by(step).map(|start| plot.slice(start..));
    party.cx.scope(|scope| {
        data.chunks(step).zip(parts.clone()).try_for_each(|(data, to)| scope.put(to, data))
    })?;
    assert_delivered(&mut party, plots)?;
    let mut found = vec![0; data.len()];
    let into = found.chunks_mut(step);
    party.cx.scope(|scope| into.zip(parts).try_for_each(|(into, from)| scope.get(from, into)))?;
    assert_bytes(&found, &data);
    party.finish()
}

pub fn a_fence_orders_a_flag_behind_its_data(mut party: Party<'_>) -> Result<()> {
    let (plots, data) = prepare(&mut party)?;
    let flags = Plots::<u64>::new(&mut party, 1)?;
    let (rank, from) = (party.next.rank, party.previous);
    let stale = party.cx.start_put(plots.on(rank), vec![0xDD; data.len()])?;
    party.cx.fence();
    let fresh = party.cx.start_put(plots.on(rank), data.clone())?;
    party.cx.fence();
    party.cx.put_unflushed(flags.on(rank), &[7])?;

    assert_eq!(party.cx.wait_value(flags.of(from), |flag| flag != 0)?, 7);
    assert_holds(&mut party, plots.of(from), &pattern(from, 0, data.len()))?;
    party.cx.wait(fresh)?;
    assert!(stale.is_done());
    drop(stale);
    party.finish()
}

//! Operations that are dropped, forgotten, timed out or unwound, at each stage of their lives.

use std::mem;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use standpipe::{Error, Handle, Remote};
use standpipe_tests::party::{Cx, Party};
use standpipe_tests::plots::{Plots, assert_bytes};
use standpipe_tests::sim::{Plan, Sim, seeds, simulate};

const TARGET_BYTE: u8 = 0x11;
const SOURCE_BYTE: u8 = 0x22;
/// Written to a buffer once it is its owner's again. It must stay there, and never travel.
const REUSED_BYTE: u8 = 0xDD;

/// Runs `abandon` on rank 0 against a plot on rank 1, which serves for a random while and then
/// stalls. So over the seeds, an operation is caught waiting for room, part sent, sent, part
/// answered and done. `abandon` gives back the buffer that it has reused, if any.
fn at_each_stage(abandon: fn(&mut Party<'_>, &Sim, Remote<u8>) -> Result<Vec<u8>>) {
    for seed in seeds(60) {
        let len = [8, 600, 6000][seed as usize % 3];
        simulate(Plan::new(seed, 2, 1).unmapped(), move |mut party, sim| {
            let plots = Plots::new(&mut party, len)?;
            party.cx.put(plots.on(party.next.rank), &vec![TARGET_BYTE; len])?;
            party.sync()?;
            let mut reused = Vec::new();
            if party.me.rank == 0 {
                reused = abandon(&mut party, sim, plots.on(1))?;
                party.cx.set_timeout(None);
            } else {
                poll_a_while(&mut party, sim)?;
                sim.stall(Duration::from_millis(5));
            }
            party.sync()?;
            assert_bytes(&reused, &vec![REUSED_BYTE; reused.len()]);
            assert!(!party.read_own(plots.of(party.next))?.contains(&REUSED_BYTE));
            party.cx.flush()?;
            assert_eq!(
                party.cx.client().descriptors_in_use(),
                sim.cues("leaked") * (1 - party.me.rank)
            );
            party.cx.finish()?;
            Ok(())
        });
    }
}

fn poll_a_while(party: &mut Party<'_>, sim: &Sim) -> Result<()> {
    for _ in 0..party.rng.usize(..6) {
        sim.stall(Duration::from_micros(5));
        party.cx.poll()?;
    }
    Ok(())
}

/// Runs an operation on a buffer under a timeout that it may or may not meet, then reuses the buffer.
fn time_out(
    party: &mut Party<'_>,
    len: usize,
    operation: impl FnOnce(&mut Cx<'_>, &mut Vec<u8>) -> Result<(), Error>,
) -> Result<Vec<u8>> {
    party.cx.set_timeout(Some(Duration::from_micros(party.rng.u64(..60))));
    let mut buffer = vec![SOURCE_BYTE; len];
    let outcome = operation(&mut party.cx, &mut buffer);
    assert!(matches!(outcome, Ok(()) | Err(Error::TimedOut)), "{outcome:?}");
    assert_eq!(buffer.len(), len);
    buffer.fill(REUSED_BYTE);
    Ok(buffer)
}

/// Waits for a handle, and puts its buffer back however it ended.
fn reclaim(
    cx: &mut Cx<'_>,
    handle: Handle<'_, Vec<u8>>,
    buffer: &mut Vec<u8>,
) -> Result<(), Error> {
    cx.wait(handle).map(|back| *buffer = back).map_err(|failed| {
        *buffer = failed.buffer.unwrap_or_default();
        failed.error
    })
}

#[test]
fn a_dropped_put_keeps_its_buffer_until_it_has_landed() {
    at_each_stage(|party, sim, plot| {
        let data = Arc::<[u8]>::from(vec![SOURCE_BYTE; plot.len()]);
        let handle = party.cx.start_put(plot, data.clone())?;
        poll_a_while(party, sim)?;
        let is_done = handle.is_done();
        drop(handle);
        assert_eq!(Arc::strong_count(&data), if is_done { 1 } else { 2 });
        party.cx.flush()?;
        assert_eq!(Arc::strong_count(&data), 1);
        let mut found = vec![0; data.len()];
        party.cx.get(plot, &mut found)?;
        assert_bytes(&found, &data);
        Ok(Vec::new())
    });
}

#[test]
fn a_dropped_get_gives_its_descriptor_back() {
    at_each_stage(|party, sim, plot| {
        let handle = party.cx.start_get(plot, vec![0; plot.len()])?;
        poll_a_while(party, sim)?;
        drop(handle);
        Ok(Vec::new())
    });
}

#[test]
fn a_forgotten_handle_costs_one_descriptor_and_holds_nothing_up() {
    at_each_stage(|party, sim, plot| {
        let handle = party.cx.start_get(plot, vec![0; plot.len()])?;
        poll_a_while(party, sim)?;
        mem::forget(handle);
        sim.cue("leaked");
        Ok(Vec::new())
    });
}

#[test]
fn a_blocking_call_that_times_out_lets_go_of_its_buffer() {
    at_each_stage(|party, _, plot| time_out(party, plot.len(), |cx, data| cx.put(plot, data)));
    at_each_stage(|party, _, plot| time_out(party, plot.len(), |cx, into| cx.get(plot, into)));
}

#[test]
fn a_handle_that_times_out_lets_go_of_its_buffer() {
    at_each_stage(|party, _, plot| {
        time_out(party, plot.len(), |cx, buffer| {
            let handle = cx.start_put(plot, mem::take(buffer))?;
            reclaim(cx, handle, buffer)
        })
    });
    at_each_stage(|party, _, plot| {
        time_out(party, plot.len(), |cx, buffer| {
            let handle = cx.start_get(plot, mem::take(buffer))?;
            reclaim(cx, handle, buffer)
        })
    });
}

#[test]
fn a_scope_that_times_out_lets_go_of_all_its_buffers() {
    at_each_stage(|party, _, plot| {
        time_out(party, plot.len(), |cx, buffer| {
            let (data, into) = buffer.split_at_mut(plot.len() / 2);
            cx.scope(|scope| scope.put(plot, data).and(scope.get(plot, into)))
        })
    });
}

#[test]
fn a_scope_that_panics_completes_its_transfers_first() {
    at_each_stage(|party, _, plot| {
        let (polls, mut into) = (party.rng.usize(..600), vec![0; plot.len()]);
        let unwound = panic::catch_unwind(AssertUnwindSafe(|| {
            party.cx.scope(|scope| -> Result<(), Error> {
                scope.get(plot, &mut into)?;
                (0..polls).try_for_each(|_| scope.poll().map(drop))?;
                panic::resume_unwind(Box::new("on purpose"))
            })
        }));
        assert!(unwound.is_err());
        assert_bytes(&into, &vec![TARGET_BYTE; plot.len()]);
        into.fill(REUSED_BYTE);
        Ok(into)
    });
}

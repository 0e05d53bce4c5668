//! Every form of put and get moves the right bytes, and no others.

use std::ops::Range;

use anyhow::Result;
use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use fastrand::Rng;
use standpipe::Remote;

use crate::party::{Cx, Party, pattern};
use crate::plots::{Plots, assert_bytes, assert_holds};

type Put = fn(&mut Cx<'_>, Remote<u8>, Vec<u8>) -> Result<()>;
type Get = fn(&mut Cx<'_>, Remote<u8>, Vec<u8>) -> Result<Vec<u8>>;

const ROUNDS: usize = 6;

/// A range that is not empty, and as often tiny as large.
pub fn random_range(rng: &mut Rng, within: usize) -> Range<usize> {
    let most = if rng.bool() { within.min(70) } else { within };
    let len = rng.usize(1..=most);
    let start = rng.usize(..=within - len);
    start..start + len
}

/// Puts and gets random ranges on every rank, against a plain model.
fn follow_model(mut party: Party<'_>, put: Put, get: Get) -> Result<()> {
    let (ranks, len) = (party.cx.ranks(), 5 * party.medium + 3);
    let (plots, before) = (Plots::new(&mut party, len)?, party.carried());
    for rank in 0..ranks {
        let (plot, mut model) = (plots.on(rank), vec![0; len]);
        for round in 0..ROUNDS {
            let range = random_range(&mut party.rng, len);
            let data = pattern(party.me, round, range.len());
            model[range.clone()].copy_from_slice(&data);
            put(&mut party.cx, plot.slice(range.start..), data)?;
            let range = if round == 0 { 0..len } else { random_range(&mut party.rng, len) };
            let found = get(&mut party.cx, plot.slice(range.start..), vec![0xEE; range.len()])?;
            assert_bytes(&found, &model[range]);
        }
        if rank == party.me.rank {
            assert_holds(&mut party, plot, &model)?;
        }
    }
    party.assert_carried(before, |_| [ROUNDS as u64; 2]);
    party.finish()
}

fn blocking_get(cx: &mut Cx<'_>, from: Remote<u8>, mut into: Vec<u8>) -> Result<Vec<u8>> {
    cx.get(from, &mut into)?;
    Ok(into)
}

pub fn blocking(party: Party<'_>) -> Result<()> {
    follow_model(party, |cx, to, data| Ok(cx.put(to, &data)?), blocking_get)
}

pub fn with_handles(party: Party<'_>) -> Result<()> {
    let put: Put = |cx, to, data| {
        let handle = cx.start_put(to, data.clone())?;
        assert_bytes(&cx.wait(handle)?, &data);
        Ok(())
    };
    follow_model(party, put, |cx, from, into| {
        let handle = cx.start_get(from, into)?;
        Ok(cx.wait(handle)?)
    })
}

pub fn in_scopes(party: Party<'_>) -> Result<()> {
    let put: Put = |cx, to, data| Ok(cx.scope(|scope| scope.put(to, &data))?);
    follow_model(party, put, |cx, from, mut into| {
        cx.scope(|scope| scope.get(from, &mut into))?;
        Ok(into)
    })
}

pub fn source_reused_before_a_flush(party: Party<'_>) -> Result<()> {
    let put: Put = |cx, to, mut data| {
        cx.put_unflushed(to, &data)?;
        data.fill(0xDD);
        Ok(cx.flush()?)
    };
    follow_model(party, put, blocking_get)
}

pub fn source_reused_after_local_completion(party: Party<'_>) -> Result<()> {
    let put: Put = |cx, to, data| {
        let handle = cx.start_put(to, data)?;
        let (mut data, remote) = cx.wait_local(handle)?;
        assert!(remote.is_locally_done());
        data.fill(0xDD);
        Ok(cx.wait(remote)?)
    };
    follow_model(party, put, blocking_get)
}

pub fn source_reused_inside_a_scope(party: Party<'_>) -> Result<()> {
    let put: Put = |cx, to, mut data| {
        Ok(cx.scope(|scope| scope.put_copied(to, &data).map(|()| data.fill(0xDD)))?)
    };
    follow_model(party, put, blocking_get)
}

/// Puts and gets a `T` in each form, at an offset of any alignment between bytes that must stay.
fn move_values<T: Pod + Send + Sync>(party: &mut Party<'_>, plot: Remote<u8>) -> Result<()> {
    let (offset, size) = (party.rng.usize(..16), size_of::<T>());
    let (cx, at) = (&mut party.cx, plot.slice(offset..).cast::<T>());
    cx.put(plot, &[0x11; 32])?;
    // High bits, which a sign extension would spread.
    let [a, b, c] = [0x80, 0x90, 0xF0]
        .map(|first| pod_read_unaligned::<T>(&Vec::from_iter((first..).take(size))));

    cx.put_value(at, a)?;
    assert_eq!(bytes_of(&cx.get_value(at)?), bytes_of(&a));

    let put = cx.start_put_value(at, b)?;
    cx.wait(put)?;
    let get = cx.start_get_value(at)?;
    assert_eq!(bytes_of(&cx.wait(get)?), bytes_of(&b));

    let mut found = T::zeroed();
    cx.scope(|scope| scope.put_value(at, c))?;
    cx.scope(|scope| scope.get_value(at, &mut found))?;
    assert_eq!(bytes_of(&found), bytes_of(&c));

    let mut image = [0x11; 32];
    image[offset..offset + size].copy_from_slice(bytes_of(&c));
    assert_eq!(blocking_get(cx, plot, vec![0; 32])?, image);
    Ok(())
}

pub fn values_of_one_to_eight_bytes(mut party: Party<'_>) -> Result<()> {
    let plot = Plots::new(&mut party, 32)?.on(party.next.rank);
    let sizes = [
        move_values::<u8>,
        move_values::<i16>,
        move_values::<[u8; 3]>,
        move_values::<u32>,
        move_values::<[u8; 5]>,
        move_values::<[u16; 3]>,
        move_values::<[u8; 7]>,
        move_values::<u64>,
    ];
    sizes.into_iter().try_for_each(|size| size(&mut party, plot))?;
    party.finish()
}

//! The host's half of `firmware/size/src/bin/everything/features.rs`.

use std::array::from_fn;

use anyhow::{Context, Result, ensure};
use standpipe::reduce::Sum;
use standpipe::window::{AGENT, HOST};
use standpipe::{Error, Ops, Signal};

use crate::messages::{START, STOP};
use crate::session::{Cx, echo};

/// Joins the agent's collectives, checks what the agent has left in the host's block, and finishes.
pub fn mirror(mut cx: Cx<'_>) -> Result<()> {
    let to_pin = cx.client().expose(vec![0_u32; 16]).map_err(Error::from)?;
    cx.send(AGENT, START, &to_pin.remote())?;
    let words = cx.alloc::<u32>(128)?;
    let (ours, theirs) = (words.on(HOST), words.on(AGENT));
    let tile: [u32; 16] = from_fn(|at| 100 + at as u32);
    let mut expected = [0; 128];
    expected[..16].copy_from_slice(&tile);
    cx.put(ours, &expected)?;
    cx.put_signal(theirs, &tile, Signal::add(theirs.at(127), 1))?;
    cx.world().domain::<u32>(Ops::ADD | Ops::COMPARE_SWAP)?;
    collectives(&mut cx, tile)?;

    // A put, a put with a signal, and a long message.
    expected[16..64].chunks_mut(16).for_each(|copy| copy.copy_from_slice(&tile));
    let gathered = [100, 101, 102, 103, 108, 109, 110, 111];
    [64, 80].into_iter().for_each(|start| expected[start..][..8].copy_from_slice(&gathered));
    // A handle's put, the atomics, and the signal.
    expected[124..].copy_from_slice(&[1, 2, 7, 1]);
    let mut found = [0; 128];
    cx.get(ours, &mut found)?;
    ensure!(found == expected, "the host's block has {found:?}");
    let heard = cx.state();
    ensure!(heard.landed == Some(ours.slice(48..64)), "the long message: {:?}", heard.landed);
    ensure!(heard.text == b"ready" && heard.is_posted, "the stream or the posted send is missing");
    cx.free(words)?;

    echo(&mut cx, 100).context("background progress failed")?;
    cx.withdraw(to_pin).map_err(Error::from)?;
    cx.send(AGENT, STOP, &())?;
    Ok(cx.finish().map(drop).map_err(Error::from)?)
}

fn collectives(cx: &mut Cx<'_>, tile: [u32; 16]) -> Result<()> {
    let id = cx.world().split(Some(0), 0)?.context("the split gave no team")?;
    let (mut team, mut data) = (cx.team(id)?, tile);
    team.barrier()?;
    team.broadcast(0, &mut data)?;
    team.all_reduce_slice(Sum, &mut data)?;
    let doubled = tile.map(|word| 2 * word);
    ensure!(data == doubled, "the all-reduce gave {data:?}");
    data[8..].fill(0);
    team.all_gather(&mut data)?;
    ensure!(data == doubled, "the all-gather gave {data:?}");
    team.all_to_all(&mut data)?;
    ensure!(data == from_fn(|at| doubled[at % 8]), "the all-to-all gave {data:?}");
    team.reduce(0, Sum, &mut data)?;
    let sums = from_fn(|at| doubled[at % 8] + doubled[8 + at % 8]);
    ensure!(data == sums, "the reduction gave {data:?}");
    team.free()?;
    Ok(cx.world().quiesce()?)
}

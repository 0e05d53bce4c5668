//! DMA to and from exposed memory, at the addresses that an agent's pins give.
//!
//! The memlock limit and the kernel's limit on mappings are both just the budget's. Each address
//! that has to fault is printed, for the script to find in the kernel's log.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::{fs, ptr};

use anyhow::{Context, Result, ensure};
use standpipe::firehose::{Budget, IoAddresses, Mode, Pinner, Region};
use standpipe::window::{Vfio, VfioPinner};
use standpipe::{Config, Error, Limit, Remote};

use super::vfio::{open_slot, window};
use super::{Session, command, join, refused};
use crate::protocol::*;

const PAGE: usize = 4096;
const BYTES: usize = 34 * 4000;
const _: () = assert!(BYTES > 8 * BUDGET.total().bytes);
/// The bytes on either side of the copy's destination, which it must leave.
const MARGIN: usize = 100;
const BLANK: u8 = 0xEE;

fn pinner(engine: &Vfio, budget: &Budget, bits: u32) -> standpipe::Result<VfioPinner> {
    // SAFETY: the agent writes within its pins, or where these checks show that it cannot.
    unsafe { engine.pinner(budget, bits) }
}

pub fn check_transfers() -> Result<()> {
    let (card, engine) = (open_slot(IVSHMEM_SLOT)?, open_slot(DMA_SLOT)?);
    let pinner = Arc::new(pinner(&engine, &BUDGET, edu::ADDRESS_BITS)?);
    let window = window(&card, Scene::MsiX, card.msix(0)?)?;
    let job = join(Config::default().firehose(BUDGET, pinner), window)?;
    let mut session = Session::open(&job)?;
    let mut random = fastrand::Rng::with_seed(17);
    let data = Vec::from_iter((0..BYTES).map(|_| random.u8(..BLANK)));
    let source = job.expose_read_only(data.clone()).map_err(Error::from)?;
    let target = job.expose(vec![BLANK; MARGIN + BYTES + MARGIN]).map_err(Error::from)?;

    let (from, to) = (source.remote(), target.remote().slice(MARGIN..MARGIN + BYTES));
    session.ask(Command { from, to, ..command(COPY, 0) })?;
    let (pins, locked) = (job.firehose()?.usage().pins, locked_bytes()?);
    ensure!((1..=BUDGET.total().bytes).contains(&locked), "{locked} bytes are locked");

    // While its grant is cached an address works, so the later writes fail for their own reasons.
    let first_word = target.remote().slice(..4);
    let old = pin(&mut session, first_word)?;
    session.ask(command(POKE, old))?;
    ensure!(session.0.get_value(first_word.cast::<[u8; 4]>())? == data[BYTES - 4..]);
    session.0.put(first_word, &[BLANK; 4])?;
    let target = session.0.withdraw(target).map_err(Error::from)?;
    let successor = job.expose(vec![BLANK; PAGE]).map_err(Error::from)?;
    pin(&mut session, successor.remote())?;
    poke_in_vain(&mut session, old)?;
    let read_only = pin(&mut session, from.slice(..4))?;
    poke_in_vain(&mut session, read_only)?;

    ensure!(target == [&[BLANK; MARGIN], &data[..], &[BLANK; MARGIN]].concat(), "the copy differs");
    ensure!(session.0.withdraw(successor).map_err(Error::from)? == [BLANK; PAGE]);
    ensure!(session.0.withdraw(source).map_err(Error::from)? == data, "the source was written");
    ensure!(locked_bytes()? == 0, "withdrawn memory is still locked");
    let budget = BUDGET.total().bytes;
    println!("DMA copied {BYTES} bytes rightly, through {pins} pins, with a budget of {budget}");
    Ok(())
}

fn pin(session: &mut Session<'_>, to: Remote<u8>) -> Result<u64> {
    session.ask(Command { to, ..command(PIN, 0) })
}

fn poke_in_vain(session: &mut Session<'_>, address: u64) -> Result<()> {
    println!("this has to fault: {:#x}", address & !(PAGE as u64 - 1));
    session.ask(command(POKE, address)).map(drop)
}

fn locked_bytes() -> Result<usize> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmLck:")).context("no VmLck")?;
    Ok(line.trim_end_matches("kB").trim().parse::<usize>()? << 10)
}

pub fn check_limits() -> Result<()> {
    let engine = open_slot(DMA_SLOT)?;
    let with = |change: fn(&mut Budget)| {
        let mut budget = BUDGET;
        change(&mut budget);
        pinner(&engine, &budget, edu::ADDRESS_BITS)
    };
    refused(with(|it| it.peers.bytes += PAGE), "the process may lock 16384 (ulimit -l)")?;
    refused(with(|it| *it = IoAddresses::budget(3, PAGE)), "the kernel allows 2 mappings")?;
    refused(with(|it| it.page = 1024), "this system's is 4096")?;
    refused(with(|it| it.mode = Mode::Pages), "Mode::Regions")?;
    refused(with(|it| it.key_bytes = 0), "key_bytes has to be 8")?;
    refused(pinner(&engine, &BUDGET, 14), "14 bits give 12288")?;

    // Others may use up the limits later, as these pins without a cache do.
    let (pinner, memory) = (with(|_| ())?, vec![1_u8; 6 * PAGE]);
    let address = memory.as_ptr().addr().next_multiple_of(PAGE);
    let pages = |count| Region { address, len: count * PAGE, writable: true };
    let exhausted = |limit, capacity| Err(Error::Exhausted { limit, capacity });
    ensure!(pinner.pin(pages(5)) == exhausted(Limit::LockedMemory, 4 * PAGE));
    let unmapped = Region { address: PAGE, ..pages(1) };
    ensure!(pinner.pin(unmapped) == Err(Error::PinRefused { code: libc::EFAULT }));
    let keys = [pinner.pin(pages(1))?, pinner.pin(pages(1))?];
    ensure!(pinner.pin(pages(1)) == exhausted(Limit::Registrations, 2));

    // SAFETY: the process has one thread, and the child only unpins and exits.
    unsafe {
        if libc::fork() == 0 {
            pinner.unpin(pages(1), keys[0]);
            libc::_exit(0);
        }
        ensure!(libc::wait(ptr::null_mut()) > 0);
    }
    ensure!(locked_bytes()? == 2 * PAGE, "a child has unpinned its parent's memory");
    keys.into_iter().for_each(|key| pinner.unpin(pages(1), key));
    ensure!(locked_bytes()? == 0);
    Ok(())
}

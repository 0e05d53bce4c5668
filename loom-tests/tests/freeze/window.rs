//! A window's header, which any context or interrupt of its side may write.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use standpipe_core::port::{AGENT, AtomicU32, HOST, Window, WindowHooks, WindowSetup};
use standpipe_core::{Error, Limits};

use crate::support::steps::at_each_step;

struct Polling;

impl WindowHooks for Polling {
    fn ring(&self) {}

    fn abort(&self, status: u8) -> ! {
        panic!("aborted with {status}")
    }
}

#[repr(align(64))]
struct Memory(#[allow(dead_code)] [AtomicU32; 2048]);

#[test]
fn a_beat_that_is_overtaken_does_not_bring_its_side_back_to_life() {
    at_each_step(|step| {
        let memory = Memory(std::array::from_fn(|_| AtomicU32::default()));
        let range =
            NonNull::slice_from_raw_parts(NonNull::from(&memory).cast(), size_of_val(&memory));
        let setups = [HOST, AGENT].map(|rank| WindowSetup::new(rank, Limits::SMALL));
        let [mut first, mut second] =
            setups.map(|it| Box::new_uninit_slice(Window::storage_bytes(&it)));
        // SAFETY: the memory is atomics, and outlives both.
        let (host, agent) = unsafe {
            (
                Window::open(&setups[HOST], range, &Polling, &mut first).unwrap(),
                Window::open(&setups[AGENT], range, &Polling, &mut second).unwrap(),
            )
        };
        assert_eq!(host.client().err(), Some(Error::WouldBlock));
        let (leaver, _survivor) = (agent.client().unwrap(), host.client().unwrap());
        step.interrupt(|| agent.beat(), || drop(leaver));
        host.beat();
        assert_eq!(host.status(), Err(Error::PeerLost { rank: AGENT }));
    });
}

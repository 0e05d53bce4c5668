//! Starts a side: all of the unsafe code that lends it the window and its storage.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::Arc;

use anyhow::{Context, Result};
use standpipe::firehose::{Key, Pinner, Region};
use standpipe::port::{
    AGENT, Agent, AgentSetup, AgentWindow, DirectWindow, HOST, Link, Network, Window, WindowMemory,
    WindowSetup,
};
use standpipe::{Client, Error};

use super::hooks::Hooks;
use super::machine::Machine;

/// One start of a side, which has met the other.
pub struct Side {
    // Declared first, so that it is dropped before all that it borrows.
    client: Client<'static>,
    window: &'static Window<'static>,
    _storage: Vec<u8>,
    hooks: Arc<Hooks>,
}

/// A context's link with no engine on it, and room for a frame.
pub type RawLink<'s> = (&'s mut dyn Link, &'s mut [u8]);

pub struct FreePinner;

impl Pinner for FreePinner {
    fn pin(&self, region: Region) -> Result<Key, Error> {
        Ok(region.address)
    }

    fn unpin(&self, _: Region, _: Key) {}
}

impl Hooks {
    fn memory(&self) -> NonNull<[u8]> {
        self.machine.state().view(self.side).bytes()
    }

    /// Tries again after each ring, and never without one.
    fn until_met<T>(&self, mut attempt: impl FnMut() -> Result<T, Error>) -> Result<T, Error> {
        loop {
            match attempt() {
                Err(Error::WouldBlock) => self.machine.sleep(self.side, None),
                outcome => return outcome,
            };
        }
    }
}

impl Side {
    pub(super) fn boot(machine: Arc<Machine>, mut setup: WindowSetup) -> Result<Self> {
        let (budget, side) = (machine.plan.budget, setup.setup.rank);
        let hooks = Arc::new(Hooks { machine, side });
        if side == HOST {
            // SAFETY: the machine keeps the memory, and reaches it as atomics.
            hooks.until_met(|| unsafe { Window::adopt(&mut setup, hooks.memory(), &*hooks) })?;
        }
        let own = Window::storage_bytes(&setup);
        let mut storage = Vec::with_capacity(own + Client::pinning_bytes(&setup.setup, &budget));
        let spare: *mut [MaybeUninit<u8>] = storage.spare_capacity_mut();
        // SAFETY: both are on the heap and outlive the client, nothing else uses the storage, and
        // no method lends them out for longer than the side is borrowed.
        let (spare, borrowed) = unsafe { (&mut *spare, &*Arc::as_ptr(&hooks)) };
        let (tables, rest) = spare.split_at_mut(own);
        // SAFETY: as for `adopt`, and the hooks keep the machine.
        let window = unsafe { Window::open(&setup, hooks.memory(), borrowed, tables) }?;
        let mut client = hooks.until_met(|| window.client())?;
        client.pin_with(budget, &FreePinner, rest)?;
        Ok(Self { client, window, _storage: storage, hooks })
    }

    pub fn client(&self) -> &Client<'_> {
        &self.client
    }

    pub fn status(&self) -> Result<(), Error> {
        self.window.status()
    }

    pub fn last_fault(&self) -> Option<Error> {
        self.window.last_fault()
    }

    pub fn machine(&self) -> &Machine {
        &self.hooks.machine
    }

    /// Takes the place of a context, for a test that writes its own frames.
    #[allow(clippy::mut_from_ref, reason = "each context's is given once")]
    pub fn raw_link(&self, context: usize) -> Result<RawLink<'_>> {
        let mut ports = self.window.open(context).context("the context is open")?;
        // SAFETY: `Network` promises that they are the caller's alone, while the window exists.
        Ok(unsafe { (ports.link.as_mut(), bytemuck::cast_slice_mut(ports.frame.as_mut())) })
    }
}

/// Runs a direct agent. Its program gets what sleeps until the doorbell, and serves that.
pub(super) fn run_direct(
    machine: Arc<Machine>,
    mut setup: WindowSetup,
    program: impl FnOnce(&Client<'_>, &dyn Fn()) -> Result<()>,
) -> Result<()> {
    // The program sleeps outside the runtime.
    setup.announces_sleep = false;
    let hooks = Hooks { machine, side: setup.setup.rank };
    // SAFETY: the hooks keep the memory, and the host is a real one.
    let window = unsafe { DirectWindow::open(&setup, hooks.memory(), &hooks) }?;
    hooks.until_met(|| window.meet())?;
    let mut storage = Box::new_uninit_slice(DirectWindow::<Hooks>::storage_bytes(&setup));
    // SAFETY: they have met, and this is the one call.
    let client = unsafe { window.client(&mut storage) }?;
    window.doorbell();
    program(&client, &|| {
        hooks.machine.sleep(hooks.side, None);
        window.doorbell();
    })
}

/// An `Agent`, with what its interrupts reach.
pub struct Firmware<'s> {
    pub agent: Agent<'s, Hooks>,
    pub window: &'s AgentWindow<'s, Hooks>,
    pub machine: &'s Machine,
}

impl Firmware<'_> {
    /// Sleeps until the doorbell, as firmware that does not use the `sleep` hook.
    pub fn await_doorbell(&self) {
        self.machine.sleep(AGENT, None);
        self.window.doorbell();
    }
}

/// Runs an `Agent`, which offers a segment of that many bytes if there are any.
pub(super) fn run_agent(
    machine: Arc<Machine>,
    setup: AgentSetup,
    segment: usize,
    program: impl FnOnce(Firmware<'_>) -> Result<()>,
) -> Result<()> {
    let (hooks, mut words) = (Hooks { machine, side: AGENT }, vec![0_u64; segment / 8]);
    // SAFETY: the hooks keep the memory, which is aligned and is reached as atomics.
    let window = AgentWindow::new(setup, unsafe { WindowMemory::new(hooks.memory()) }, &hooks);
    let mut agent = Agent::open(&window)?;
    if segment != 0 {
        agent.offer(bytemuck::cast_slice_mut(&mut words));
    }
    program(Firmware { agent, window: &window, machine: &hooks.machine })
}

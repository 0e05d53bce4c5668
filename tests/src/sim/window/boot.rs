//! Starts a side: all of the unsafe code that lends it the window and its storage.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::Arc;

use anyhow::{Context, Result};
use standpipe::firehose::{Key, Pinner, Region};
use standpipe::port::{
    AGENT, Agent, AgentSetup, AgentWindow, AtomicU32, Bell, DirectWindow, HOST, Link, Network,
    PacketLink, Window, WindowHooks, WindowMemory, WindowSetup,
};
use standpipe::{Client, Error};

use super::channel::Endpoint;
use super::hooks::Hooks;
use super::machine::Machine;
use super::memory::Guarded;

/// One start of a side, which has met the other.
pub struct Side {
    // Declared first, so that it is dropped before all that it borrows.
    client: Client<'static>,
    window: &'static Window<'static>,
    _storage: Vec<u8>,
    port: Arc<Port>,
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

/// One start's memory and hooks: the machine's window, or one of its own that packets carry.
pub struct Port {
    // Declared first, so that it is dropped before its memory.
    link: Option<PacketLink<Endpoint, WindowMemory<'static>>>,
    private: Option<Guarded>,
    hooks: Hooks,
}

impl Port {
    fn new(machine: Arc<Machine>, side: usize) -> Self {
        let words = machine.plan.setup(AGENT).window_bytes() / 4;
        let is_at_end = machine.plan.seed.is_multiple_of(2);
        let private = machine.plan.channel.map(|_| Guarded::new(&vec![0; words], is_at_end));
        let link = private.as_ref().map(|memory| {
            let endpoint = Endpoint(Hooks { machine: machine.clone(), side });
            // SAFETY: the mapping outlives the link, and is reached as atomics.
            PacketLink::new(endpoint, unsafe { WindowMemory::new(memory.bytes()) })
        });
        Self { link, private, hooks: Hooks { machine, side } }
    }

    fn memory(&self) -> NonNull<[u8]> {
        let Hooks { machine, side } = &self.hooks;
        self.private.as_ref().map_or_else(|| machine.state().view(*side).bytes(), Guarded::bytes)
    }

    fn hooks(&self) -> &dyn WindowHooks {
        if self.link.is_some() { self } else { &self.hooks }
    }

    fn inner(&self) -> &dyn WindowHooks {
        self.link.as_ref().map_or(&self.hooks, |link| link)
    }

    /// Sleeps until a ring, or for as long as the hooks allow.
    fn await_ring(&self) {
        self.hooks.machine.sleep(self.hooks.side, self.hooks().retry_after());
    }

    /// Tries again after each ring, and never without one.
    fn until_met<T>(&self, mut attempt: impl FnMut() -> Result<T, Error>) -> Result<T, Error> {
        loop {
            match attempt() {
                Err(Error::WouldBlock) => self.await_ring(),
                outcome => return outcome,
            };
        }
    }
}

/// For an `Agent`, which needs its hooks' type, and for any side over packets.
impl WindowHooks for Port {
    fn ring(&self) {
        self.inner().ring();
    }

    fn now(&self) -> u64 {
        self.inner().now()
    }

    fn sleep(&self, context: usize, bell: Bell<'_>, nanoseconds: Option<u64>) -> bool {
        self.inner().sleep(context, bell, nanoseconds)
    }

    fn wake(&self, context: usize) {
        self.inner().wake(context);
    }

    fn retry_after(&self) -> Option<u64> {
        self.inner().retry_after()
    }

    fn clean(&self, lines: &[AtomicU32]) {
        self.inner().clean(lines);
    }

    fn invalidate(&self, lines: &[AtomicU32]) {
        if self.link.is_some() {
            // A poll reaches no hook while another context is inside the link.
            self.give_way();
        }
        self.inner().invalidate(lines);
    }

    fn give_way(&self) {
        self.hooks.give_way();
    }

    fn shares_memory(&self) -> bool {
        self.inner().shares_memory()
    }
}

impl Side {
    pub(super) fn boot(machine: Arc<Machine>, mut setup: WindowSetup) -> Result<Self> {
        let (budget, side) = (machine.plan.budget, setup.setup.rank);
        let port = Arc::new(Port::new(machine, side));
        if side == HOST {
            // SAFETY: the machine keeps the memory, and reaches it as atomics.
            port.until_met(|| unsafe { Window::adopt(&mut setup, port.memory(), port.hooks()) })?;
        }
        let own = Window::storage_bytes(&setup);
        let mut storage = Vec::with_capacity(own + Client::pinning_bytes(&setup.setup, &budget));
        let spare: *mut [MaybeUninit<u8>] = storage.spare_capacity_mut();
        // SAFETY: both are on the heap and outlive the client, nothing else uses the storage, and
        // no method lends them out for longer than the side is borrowed.
        let (spare, borrowed) = unsafe { (&mut *spare, &*Arc::as_ptr(&port)) };
        let (tables, rest) = spare.split_at_mut(own);
        // SAFETY: as for `adopt`, and the hooks keep the machine.
        let window = unsafe { Window::open(&setup, port.memory(), borrowed.hooks(), tables) }?;
        let mut client = port.until_met(|| window.client())?;
        client.pin_with(budget, &FreePinner, rest)?;
        Ok(Self { client, window, _storage: storage, port })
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
        &self.port.hooks.machine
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
    let port = Port::new(machine, setup.setup.rank);
    // SAFETY: the port keeps the memory, and the host is a real one.
    let window = unsafe { DirectWindow::open(&setup, port.memory(), &port.hooks) }?;
    port.until_met(|| window.meet())?;
    let mut storage = Box::new_uninit_slice(DirectWindow::<Hooks>::storage_bytes(&setup));
    // SAFETY: they have met, and this is the one call.
    let client = unsafe { window.client(&mut storage) }?;
    window.doorbell();
    program(&client, &|| {
        port.await_ring();
        window.doorbell();
    })
}

/// An `Agent`, with what its interrupts reach.
pub struct Firmware<'s> {
    pub agent: Agent<'s, Port>,
    pub window: &'s AgentWindow<'s, Port>,
    pub machine: &'s Machine,
    port: &'s Port,
}

impl Firmware<'_> {
    /// Sleeps until the doorbell, as firmware that does not use the `sleep` hook.
    pub fn await_doorbell(&self) {
        self.port.await_ring();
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
    let (port, mut words) = (Port::new(machine, AGENT), vec![0_u64; segment / 8]);
    // SAFETY: the port keeps the memory, which is aligned and is reached as atomics.
    let window = AgentWindow::new(setup, unsafe { WindowMemory::new(port.memory()) }, &port);
    let mut agent = Agent::open(&window)?;
    if segment != 0 {
        agent.offer(bytemuck::cast_slice_mut(&mut words));
    }
    program(Firmware { agent, window: &window, machine: &port.hooks.machine, port: &port })
}

//! A window with every protocol, whose frames are copied in and out.
#![allow(unsafe_code)]

use core::mem::{self, MaybeUninit};
use core::ptr::NonNull;

use super::hooks::WindowHooks;
use super::lanes;
use super::layout::{self, AGENT, HEADER_WORDS, Memory, WindowSetup};
use super::liaison::{self, Header, Liaison};
use super::link::WindowLink;
use super::sleep;
use super::station::{Fault, Station};
use crate::api::client::Client;
use crate::api::suite::Suite;
use crate::blocks::storage::{Carver, Shares, room_for};
use crate::blocks::sync::{ACQUIRE, AtomicU32, RELEASE};
use crate::error::{Error, Limit, Result};
use crate::transport::bell::{Bell, Reasons};
use crate::transport::link::Link;
use crate::transport::network::{Network, Ports};
use crate::transport::platform::{Platform, Route};
use crate::transport::presence::{Life, Presence};

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line(#[allow(dead_code, reason = "segments use it")] [u8; 64]);

/// One side of a window: the platform of a client, whose peer it does not trust.
///
/// On Linux, `Config::window` makes one.
pub struct Window<'s> {
    station: Station<'s>,
    /// This side's segment, unless that is in the window.
    segment: NonNull<u8>,
    client: Shares<'s>,
    links: Shares<'s>,
    /// Non-zero while a caller is meeting the other side, and for good once that has succeeded.
    is_meeting: AtomicU32,
}

// SAFETY: the segment is memory that belongs to no thread.
unsafe impl Sync for Window<'_> {}

impl<'s> Window<'s> {
    /// The bytes of storage that [`Window::open`] needs, or zero if it would refuse the set-up.
    pub const fn storage_bytes(setup: &WindowSetup) -> usize {
        let (Ok(geometry), 1..) = (setup.check(), setup.window_bytes()) else { return 0 };
        let contexts = setup.setup.limits.contexts;
        room_for::<WindowSetup>(1)
            + room_for::<Self>(1)
            + Station::room_for(contexts, geometry)
            + room_for::<Line>(Self::segment_lines(setup))
            + contexts * WindowLink::room_for(&setup.setup, geometry)
            + Client::storage_bytes(&setup.setup, Suite::FULL)
    }

    const fn segment_lines(setup: &WindowSetup) -> usize {
        if setup.maps_segments { 0 } else { setup.setup.limits.segment.div_ceil(64) as usize }
    }

    /// For a host: gives a set-up those limits of the agent's that both have to have. It fails with
    /// `WouldBlock` if no agent has written its header.
    ///
    /// # Safety
    /// The memory is mapped, and no reference but to atomics points into it.
    pub unsafe fn adopt(
        setup: &mut WindowSetup,
        memory: NonNull<[u8]>,
        hooks: &dyn WindowHooks,
    ) -> Result<()> {
        layout::admit(memory, 8 * HEADER_WORDS)?;
        // SAFETY: by the caller's promise, and both headers have just been found to fit.
        let header = unsafe { memory.cast::<Header>().add(AGENT).as_ref() };
        let adopted = liaison::terms_in(header, hooks).and_then(|terms| {
            let mut adopted = *setup;
            adopted.adopt_terms(terms);
            // No agent has such limits, so they have been wiped.
            adopted.setup.limits.geometry().map(|_| adopted).map_err(|_| Error::WouldBlock)
        });
        // An agent writes its header again, but not in its sleep.
        *setup = adopted.inspect_err(|_| hooks.ring())?;
        setup.check().map(drop)
    }

    /// Announces a new start of this side. [`Window::client`] follows.
    ///
    /// # Safety
    /// The memory stays mapped for `'s`, and no reference but to atomics points into it.
    pub unsafe fn open(
        setup: &WindowSetup,
        memory: NonNull<[u8]>,
        hooks: &'s dyn WindowHooks,
        storage: &'s mut [MaybeUninit<u8>],
    ) -> Result<&'s Self> {
        let (geometry, contexts) = (setup.check()?, setup.setup.limits.contexts);
        setup.check_clock(hooks)?;
        Limit::Storage.admit(Self::storage_bytes(setup), storage.len())?;
        let (too_small, mut carver) = (Limit::Storage.exhausted(storage.len()), Carver(storage));
        let setup: &WindowSetup = carver.place(*setup).ok_or(too_small)?;
        // SAFETY: by the caller's promise.
        let memory = unsafe { Memory::new(setup, memory) }?;
        let mut carve = || {
            let segment = carver.uninit(Self::segment_lines(setup))?;
            segment.fill(MaybeUninit::new(Line([0; 64])));
            let window = Self {
                station: Station::carve(Liaison::new(memory, hooks), &mut carver)?,
                segment: NonNull::from(segment).cast(),
                client: Shares::carve(
                    &mut carver,
                    1,
                    Client::storage_bytes(&setup.setup, Suite::FULL),
                )?,
                links: Shares::carve(
                    &mut carver,
                    contexts,
                    WindowLink::room_for(&setup.setup, geometry),
                )?,
                is_meeting: AtomicU32::default(),
            };
            carver.place(window)
        };
        Ok(carve().ok_or(too_small)?)
    }

    /// Makes this side's one client. It fails with `WouldBlock` until the other side has seen this
    /// one, so call it again after each doorbell, or now and then.
    pub fn client(&'s self) -> Result<Client<'s>> {
        // Acquires from the release below, in whoever tried last.
        if self.is_meeting.swap(1, ACQUIRE) != 0 {
            return Err(Error::InvalidSetup("a window has one client"));
        }
        self.station.liaison.meet(|_| true).inspect_err(|_| self.is_meeting.store(0, RELEASE))?;
        let storage = self.client.claim(0).ok_or(Error::InvalidSetup("a window has one client"))?;
        // SAFETY: the segments follow this set-up, and the claim rules out a second client.
        unsafe {
            Client::new(&self.station.liaison.memory.setup.setup, Suite::FULL, storage.0, self)
        }
    }

    /// Says that the other side has rung, and wakes this side's contexts. An interrupt can call it.
    pub fn doorbell(&self) {
        self.station.ring_all(Reasons::NUDGE);
    }

    /// Looks at the other side's header, and shows it that this side is running, as each poll does.
    /// An interrupt can call it, to keep up a heartbeat while no context polls.
    pub fn beat(&self) {
        self.station.look();
    }

    /// Tells the other side that this one is lost. Call it from the panic handler and from fault
    /// handlers: it never waits, and it is safe whatever they have interrupted.
    pub fn fail(&self) {
        self.leave(Life::Lost);
    }

    /// Why the other side counts as gone, if it does.
    pub fn status(&self) -> Result<()> {
        let liaison = &self.station.liaison;
        let (own, rank) = (liaison.rank(), 1 - liaison.rank());
        match (self.station.fault(), liaison.check_other(), liaison.presence(rank).life) {
            _ if liaison.presence(own).life == Life::Lost => Err(Error::PeerLost { rank: own }),
            (.., Life::Alive) => Ok(()),
            (Some(Fault::Silent), ..) => Err(Error::WindowSilent),
            (_, Err(error @ (Error::WindowFormat { .. } | Error::WindowMismatch)), _) => Err(error),
            (Some(Fault::Corrupt), ..) | (_, Err(_), _) => Err(Error::WindowCorrupt),
            (.., Life::Finished) => Err(Error::PeerFinished { rank }),
            _ => Err(Error::PeerLost { rank }),
        }
    }
}

// SAFETY: it has no rings of the client's. A segment is in the window, or in the storage, where it
// was zeroed, and both outlive it.
unsafe impl Platform for Window<'_> {
    fn route(&self, _from: usize, _to: usize, _epoch: u32) -> Route {
        Route::Link
    }

    fn bell(&self, endpoint: usize) -> Bell<'_> {
        self.station.bell(endpoint / 2)
    }

    fn call(&self, _from: usize, to: usize) {
        self.station.call(to);
    }

    fn wake(&self, endpoint: usize) {
        self.station.liaison.hooks.wake(endpoint / 2);
    }

    fn nudge(&self, _rank: usize) {
        // Atomics run at their owner, so the rank is this one.
        let contexts = 0..self.station.liaison.memory.setup.setup.limits.contexts;
        contexts.filter(|&at| self.station.bell(at).nudge()).for_each(|at| self.wake(2 * at));
    }

    fn give_way(&self) {
        self.station.liaison.hooks.give_way();
    }

    fn pause(&self, endpoint: usize, nanoseconds: u64) {
        if sleep::pause(self.station.liaison.hooks, endpoint / 2, nanoseconds) {
            self.doorbell();
        }
    }

    fn expect_pauses(&self, endpoint: usize) {
        self.station.shared_contexts.insert(endpoint / 2);
    }

    fn now(&self) -> u64 {
        self.station.liaison.hooks.now()
    }

    fn segment(&self, rank: usize) -> Option<NonNull<u8>> {
        let liaison = &self.station.liaison;
        liaison.memory.segment(rank).or((rank == liaison.rank()).then_some(self.segment))
    }

    fn network(&self) -> Option<&dyn Network> {
        Some(self)
    }

    fn presence(&self, rank: usize) -> Presence {
        self.station.liaison.presence(rank)
    }

    fn leave(&self, life: Life) {
        self.station.liaison.leave(life);
    }

    fn abort(&self, status: u8) -> ! {
        self.leave(Life::Lost);
        self.station.liaison.hooks.abort(status)
    }
}

// SAFETY: each link is cut from a share of the storage, which is claimed once.
unsafe impl Network for Window<'_> {
    fn open(&self, context: usize) -> Option<Ports> {
        let mut carver = Carver(&mut *self.links.claim(context)?.0);
        let (link, frame) = WindowLink::carve(&self.station, context, &mut carver)?;
        let link: NonNull<dyn Link + '_> = NonNull::from(link);
        Some(Ports {
            // SAFETY: only the lifetime changes, and the link is used while the platform exists.
            link: unsafe { mem::transmute::<NonNull<dyn Link + '_>, NonNull<dyn Link>>(link) },
            frame: frame.into(),
            card: None,
            card_storage: NonNull::from(&mut [] as &mut [MaybeUninit<u8>]),
        })
    }

    /// It is asked once this side is finishing, when no more contexts will open. The other side
    /// sends nothing before a greeting, so this greets in the context's place.
    fn has_unread_frames(&self, context: usize) -> bool {
        let (liaison, other) = (&self.station.liaison, self.station.other());
        let (own, caches) = (2 * context + liaison.rank(), liaison.caches());
        let [ours, theirs] = [own, other].map(|side| liaison.presence(side).epoch);
        let mut has_frames = false;
        for peer in (other..liaison.memory.setup.setup.endpoints()).step_by(2) {
            let halves @ [outgoing, incoming] = [liaison.half(own, peer), liaison.half(peer, own)];
            if !lanes::is_greeted(incoming, [theirs, ours]) {
                lanes::start(halves, [ours, theirs], &caches);
                self.station.call(peer);
            }
            caches.invalidate(lanes::greeting(outgoing));
            has_frames |= lanes::is_greeted(outgoing, [ours, theirs])
                && lanes::has_first_request(incoming, &caches);
        }
        has_frames
    }
}

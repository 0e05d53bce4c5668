//! [`Window`]: the platform of a client whose one peer is across a window.
#![allow(unsafe_code)]

use core::mem::{self, MaybeUninit};
use core::ptr::NonNull;

use super::access::Ordinary;
use super::direct::DirectWindow;
use super::format::{AGENT, LINE_BYTES};
use super::handshake::Seen;
use super::hooks::WindowHooks;
use super::lanes::{self, Lanes};
use super::link::{Links, Memory, WindowLink};
use super::log::Log;
use super::memory::WindowMemory;
use super::peer::parameters_in;
use super::setup::WindowSetup;
use super::side::{DynHandshake, Side};
use super::sleep;
use crate::api::client::Client;
use crate::blocks::FAST_PATHS;
use crate::blocks::storage::{Carver, Shares, room_for};
use crate::blocks::sync::{ACQUIRE, AtomicU32, RELAXED, RELEASE};
use crate::error::{Error, Limit, Result};
use crate::transport::Lane;
use crate::transport::bell::{Bell, Reasons};
use crate::transport::link::Link;
use crate::transport::platform::{Network, Platform, Ports, Route};
use crate::transport::presence::{Life, Presence};
use crate::transport::ring::Geometry;

const FAREWELL_TRIES: usize = 1000;
/// In nanoseconds.
const FAREWELL_PAUSE: u64 = 1_000_000;
const ONE_CLIENT: Error = Error::InvalidSetup("a window has one client");

/// A context's link, and its room for a frame that has arrived.
type LinkAndFrame<'a> = (NonNull<dyn Link + 'a>, NonNull<[u64]>);

#[derive(Clone, Copy)]
#[repr(align(64))]
struct SegmentLine(#[allow(dead_code, reason = "segments use it")] [u8; LINE_BYTES]);

/// One side of a window: the platform of a client, which does not trust its peer.
///
/// On Linux, `Config::window` makes one. Firmware that needs only messages, puts and gets is far
/// smaller as an [`Agent`](super::Agent).
#[doc(alias = "shared-memory link")]
pub struct Window<'s> {
    links: Links<'s>,
    /// This side's segment, unless that is in the window.
    segment: NonNull<u8>,
    client_storage: Shares<'s>,
    link_storage: Shares<'s>,
    /// Non-zero while a caller is meeting the other side, and for good once that has succeeded.
    is_meeting: AtomicU32,
}

// SAFETY: the segment is memory that belongs to no thread.
unsafe impl Sync for Window<'_> {}

impl<'s> Window<'s> {
    /// The bytes of storage that [`Window::open`] needs, or zero if it would refuse the set-up.
    pub const fn storage_bytes(setup: &WindowSetup) -> usize {
        let (Ok(geometry), 1..) = (setup.check(), setup.window_bytes()) else { return 0 };
        Self::own_bytes(setup, geometry) + Client::storage_bytes(&setup.setup, setup.suite)
    }

    /// The same number. [`Window::storage_bytes`] is for constants: at run time it would link the
    /// sizes of every protocol, where this links those of the suite alone.
    pub fn linked_storage_bytes(setup: &WindowSetup) -> usize {
        let (Ok(geometry), 1..) = (setup.check(), setup.window_bytes()) else { return 0 };
        Self::own_bytes(setup, geometry) + setup.suite.linked_bytes(&setup.setup, geometry)
    }

    const fn own_bytes(setup: &WindowSetup, geometry: Geometry) -> usize {
        let contexts = setup.setup.limits.contexts;
        room_for::<WindowSetup>(1)
            + room_for::<DynHandshake<'_>>(1)
            + room_for::<AtomicU32>(contexts)
            + room_for::<Self>(1)
            + Links::room_for(contexts, geometry)
            + room_for::<SegmentLine>(Self::segment_lines(setup))
            + contexts * <WindowLink<'_>>::room_for(&setup.setup, geometry)
    }

    const fn segment_lines(setup: &WindowSetup) -> usize {
        let lines = setup.setup.limits.segment.div_ceil(LINE_BYTES as u64);
        if setup.maps_segments { 0 } else { lines as usize }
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
        // SAFETY: by the caller's promise.
        let header = &unsafe { WindowMemory::aligned(memory) }?.headers()?[AGENT];
        let adopted = Seen::read(header, hooks).and_then(|seen| {
            let mut adopted = *setup;
            adopted.adopt(seen.format, &parameters_in(header));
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
        // SAFETY: by the caller's promise.
        let handshake = setup.handshake(unsafe { WindowMemory::aligned(memory) }?, hooks)?;
        let window = Self::carve(setup, storage, |carver| {
            Some((carver.place(handshake)?, carver.table(setup.setup.limits.contexts)?))
        })?;
        setup.announce(window.links.side.handshake);
        Ok(window)
    }

    /// `share` gives the side's handshake and its bells.
    fn carve(
        setup: &WindowSetup,
        storage: &'s mut [MaybeUninit<u8>],
        share: impl FnOnce(&mut Carver<'s>) -> Option<(&'s DynHandshake<'s>, &'s [AtomicU32])>,
    ) -> Result<&'s Self> {
        Limit::Storage.admit(Self::linked_storage_bytes(setup), storage.len())?;
        let (too_small, mut carver) = (Limit::Storage.exhausted(storage.len()), Carver(storage));
        let carve = || {
            let setup: &WindowSetup = carver.place(*setup)?;
            let (handshake, bells) = share(&mut carver)?;
            let segment = carver.uninit(Self::segment_lines(setup))?;
            segment.fill(MaybeUninit::new(SegmentLine([0; LINE_BYTES])));
            let geometry = handshake.layout.geometry();
            let client_bytes = setup.suite.linked_bytes(&setup.setup, geometry);
            let link_bytes = <WindowLink<'_>>::room_for(&setup.setup, geometry);
            let window = Self {
                links: Links::carve(Side { setup, handshake, bells }, &mut carver)?,
                segment: NonNull::from(segment).cast(),
                client_storage: Shares::carve(&mut carver, 1, client_bytes)?,
                link_storage: Shares::carve(&mut carver, bells.len(), link_bytes)?,
                is_meeting: AtomicU32::default(),
            };
            carver.place(window)
        };
        Ok(carve().ok_or(too_small)?)
    }

    fn side(&self) -> &Side<'s> {
        &self.links.side
    }

    #[inline(always)]
    fn carve_link<'a, M: Memory<'a> + ?Sized>(
        &'a self,
        context: usize,
    ) -> Option<LinkAndFrame<'a>> {
        let mut carver = Carver(&mut *self.link_storage.claim(context)?.0);
        let (link, frame) = WindowLink::<M>::carve(&self.links, context, &mut carver)?;
        Some((NonNull::from(link), frame.into()))
    }

    /// Makes this side's one client. It fails with `WouldBlock` until the other side has seen this
    /// one, so call it again after each doorbell, or now and then.
    pub fn client(&'s self) -> Result<Client<'s>> {
        // Acquires from the release below, in whoever tried last.
        if self.is_meeting.swap(1, ACQUIRE) != 0 {
            return Err(ONE_CLIENT);
        }
        self.side().meet(|_| true).inspect_err(|_| self.is_meeting.store(0, RELEASE))?;
        self.client_after_meeting()
    }

    fn client_after_meeting(&'s self) -> Result<Client<'s>> {
        let (storage, setup) = (self.client_storage.claim(0).ok_or(ONE_CLIENT)?, self.side().setup);
        self.links.profile_of(self.side().peer().epoch);
        let geometry = self.side().handshake.layout.geometry();
        // SAFETY: the segments follow this set-up, and the claim rules out a second client.
        unsafe { Client::over_links(&setup.setup, geometry, &setup.suite, storage.0, self) }
    }

    /// Says that the other side has rung, and wakes this side's contexts. An interrupt can call it.
    pub fn doorbell(&self) {
        self.side().ring_all(Reasons::NUDGE);
    }

    /// Looks at the other side's header, and shows it that this side is running, as each poll does.
    /// An interrupt can call it, to keep up a heartbeat while no context polls.
    pub fn beat(&self) {
        self.side().follow();
    }

    /// Tells the other side that this one is lost. Call it from the panic handler and from fault
    /// handlers: it never waits, and it is safe whatever they have interrupted.
    pub fn fail(&self) {
        self.side().handshake.leave(Life::Lost);
    }

    /// Puts an agent's log behind the window's [`WindowSetup::window_bytes`]. Call it straight after
    /// [`Window::open`].
    pub fn attach(&self, log: &Log<'s>) -> Result<()> {
        self.side().attach(log)
    }

    /// Why the other side counts as gone, if it does.
    pub fn status(&self) -> Result<()> {
        let handshake = self.side().handshake;
        let rank = handshake.peer_rank();
        match (self.links.present_fault(), self.side().read_peer(), handshake.peer().life) {
            _ if handshake.life() == Life::Lost => Err(Error::PeerLost { rank: handshake.rank }),
            (.., Life::Alive) => Ok(()),
            (_, Err(error @ (Error::WindowFormat { .. } | Error::WindowMismatch)), _) => Err(error),
            (Some(fault), ..) => Err(fault.into()),
            (_, Err(_), _) => Err(Error::WindowCorrupt),
            (.., Life::Finished) => Err(Error::PeerFinished { rank }),
            _ => Err(Error::PeerLost { rank }),
        }
    }

    /// Why this side last gave the other up, even if that has come back since: `WindowDamaged`,
    /// `WindowCorrupt` or `WindowSilent`.
    pub fn last_fault(&self) -> Option<Error> {
        self.links.fault.get().map(|(_, fault)| fault.into())
    }
}

impl<'s, H: WindowHooks> DirectWindow<'s, H> {
    /// Announces a new start of the agent.
    ///
    /// # Safety
    /// The memory stays mapped for `'s`, and no reference but to atomics points into it.
    pub unsafe fn open(setup: &WindowSetup, memory: NonNull<[u8]>, hooks: &'s H) -> Result<Self> {
        // SAFETY: by the caller's promise.
        Self::new(setup, unsafe { WindowMemory::aligned(memory) }?, hooks)
    }

    /// Makes the client.
    ///
    /// # Safety
    /// [`DirectWindow::meet`] has succeeded, and this is called once.
    pub unsafe fn client<'c>(&'c self, storage: &'c mut [MaybeUninit<u8>]) -> Result<Client<'c>> {
        let Side { setup, handshake, bells } = self.side();
        Window::carve(setup, storage, |_| Some((handshake, bells)))?.client_after_meeting()
    }
}

// SAFETY: it has no rings of the client's. A segment is in the window, or in the storage, where it
// was zeroed, and both outlive it.
unsafe impl Platform for Window<'_> {
    fn route(&self, _from: usize, _to: usize, _epoch: u32) -> Route {
        Route::Link
    }

    fn bell(&self, endpoint: usize) -> Bell<'_> {
        self.side().bell(endpoint / 2)
    }

    fn call(&self, _from: usize, to: usize) {
        self.side().call(to);
    }

    fn wake(&self, endpoint: usize) {
        self.side().hooks().wake(endpoint / 2);
    }

    fn nudge(&self, _rank: usize) {
        // Atomics run at their owner, so the rank is this one.
        let contexts = 0..self.side().bells.len();
        contexts.filter(|&at| self.side().bell(at).nudge()).for_each(|at| self.wake(2 * at));
    }

    fn give_way(&self) {
        self.side().hooks().give_way();
    }

    fn pause(&self, endpoint: usize, nanoseconds: u64) {
        if sleep::pause(self.side().hooks(), endpoint / 2, nanoseconds) {
            self.doorbell();
        }
    }

    fn expect_pauses(&self, endpoint: usize) {
        self.links.shared_contexts.insert(endpoint / 2);
    }

    fn now(&self) -> u64 {
        self.side().hooks().now()
    }

    fn segment(&self, rank: usize) -> Option<NonNull<u8>> {
        let Side { setup, handshake, .. } = self.side();
        if !setup.maps_segments {
            return (rank == handshake.rank).then_some(self.segment);
        }
        let offset = setup.segment_offset(handshake.layout.geometry(), rank % 2);
        handshake.layout.bytes_at(offset, setup.setup.limits.segment)
    }

    fn segment_bytes(&self, rank: usize) -> Option<u64> {
        let setup = &self.side().setup;
        self.side().is_remote(rank).then(|| match setup.maps_segments {
            true => setup.setup.limits.segment,
            false => self.links.peer_segment.load(RELAXED).into(),
        })
    }

    fn first_epoch(&self, rank: usize, epoch: u32) -> u32 {
        let is_remote = self.side().is_remote(rank);
        if is_remote { epoch.min(self.links.peer_first_epoch.load(RELAXED)) } else { epoch }
    }

    fn is_window(&self) -> bool {
        true
    }

    fn network(&self) -> Option<&dyn Network> {
        Some(self)
    }

    fn presence(&self, rank: usize) -> Presence {
        self.side().handshake.presence(rank)
    }

    fn note_loss(&self, _rank: usize) {
        // If the peer is back, its links have told of the epoch that ended.
        let peer = self.side().peer();
        self.links.note_loss(if peer.life == Life::Lost { peer.epoch } else { 0 });
    }

    fn leave(&self, life: Life) {
        let side = self.side();
        side.handshake.leave(life);
        // No poll follows, so a channel that is full gets a second to take the news.
        for _ in 0..FAREWELL_TRIES {
            let is_awaited = side.peer().life == Life::Alive;
            if !is_awaited || side.hooks().retry_after().is_none() {
                break;
            }
            sleep::pause(side.hooks(), 0, FAREWELL_PAUSE);
            side.follow();
        }
    }

    fn abort(&self, status: u8) -> ! {
        self.leave(Life::Lost);
        self.side().hooks().abort(status)
    }
}

// SAFETY: each link is cut from a share of the storage, which is claimed once.
unsafe impl Network for Window<'_> {
    fn open(&self, context: usize) -> Option<Ports> {
        let (link, frame) = if FAST_PATHS && self.side().hooks().is_ordinary_memory() {
            self.carve_link::<Ordinary>(context)?
        } else {
            self.carve_link::<dyn WindowHooks>(context)?
        };
        Some(Ports {
            // SAFETY: only the lifetime changes, and the link is used while the platform exists.
            link: unsafe { mem::transmute::<NonNull<dyn Link + '_>, NonNull<dyn Link>>(link) },
            frame,
            card: None,
            card_storage: NonNull::from(&mut [] as &mut [MaybeUninit<u8>]),
        })
    }

    /// Is asked once this side is finishing, when no more contexts will open. The peer sends nothing
    /// on lanes that are not started, so this starts them in the context's place.
    fn has_unread_frames(&self, context: usize) -> bool {
        let (side, handshake, hooks) = (self.side(), self.side().handshake, self.side().hooks());
        let (own, ours, theirs) =
            (2 * context + handshake.rank, handshake.epoch(), handshake.peer().epoch);
        let mut has_frames = false;
        for peer in (handshake.peer_rank()..side.setup.setup.endpoints()).step_by(2) {
            let incoming = side.half(peer, own);
            // No frame is read, so the format makes no difference.
            let mut lanes = Lanes::new(side.half(own, peer), incoming, false);
            if !lanes::is_acknowledged(hooks, incoming.control(), theirs, ours) {
                lanes.start(hooks, ours, theirs);
                side.call(peer);
            }
            has_frames |= lanes.is_started(hooks, ours, theirs)
                && lanes.has_frame(hooks, Lane::Request) != Ok(false);
        }
        has_frames
    }
}

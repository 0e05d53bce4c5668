//! [`PacketLink`]: a window whose sides share no memory, but a channel of packets.
//!
//! Each side has a whole window in memory of its own. Every line of a window has one writer, so the
//! link only has to send what its side has written, in an order that the format allows. The handshake,
//! credit, checksums and resets are then the window's own, and a packet never has to wait for room.

mod changes;
mod format;
mod hooks;
mod records;

use spin::mutex::SpinMutex;

use self::changes::Changes;
use self::format::{HELLO, PING, SEQUENCE, WELCOME};
pub use self::format::{LEAST_PACKET_BYTES, RPMSG_PACKET_BYTES};
pub use self::hooks::PacketHooks;
use super::format::{Header, LIFE_BITS, heartbeat, parameter, word};
use super::hooks::WindowHooks;
use super::memory::{PrivateMemory, WindowMemory};
use crate::blocks::sync::{
    ACQ_REL, ACQUIRE, AtomicU32, RELAXED, RELEASE, acquire_fence, full_fence,
};
use crate::transport::bell::Bell;
use crate::transport::presence::Life;

const HEADER_WORDS: usize = size_of::<Header>() / 4;
const MILLISECOND: u64 = 1_000_000;
/// Nanoseconds between tries at a channel that is full. RPMsg does not say when it has room again.
const RETRY: u64 = MILLISECOND;
/// The same, while there is no sign of the other side.
const SLOW_RETRY: u64 = 100 * MILLISECOND;
/// A poll returns after sending this many, as a window that the other side has spoilt can give any number.
const PACKETS_IN_A_TURN: usize = 255;
/// Pings are timed in ticks of 2^17 nanoseconds. With as many between two pings as the heartbeat has
/// milliseconds, there are under eight in one timeout.
const TICK_BITS: u32 = 17;

/// The bits of [`PacketLink::flags`]. Each is set with a release, and taken with an acquire.
mod flag {
    /// This side has written to its window.
    pub const WRITTEN: u32 = 1;
    /// The other side has greeted this one, so its packets are for this start.
    pub const GREETED: u32 = 1 << 1;
    pub const HAS_SAID_HELLO: u32 = 1 << 2;
    pub const OWES_WELCOME: u32 = 1 << 3;
    pub const OWES_PACKET: u32 = 1 << 4;
    pub const AWAITS_PACKET: u32 = 1 << 5;
    /// Packets are left for a later poll, as when the channel has refused one.
    pub const STALLED: u32 = 1 << 6;
    /// There is work for whoever has the lock.
    pub const CALLED: u32 = 1 << 7;
    /// That work starts with the packets that have arrived.
    pub const POLLED: u32 = 1 << 8;
    /// A poll has taken packets since the last sleep, perhaps after it had looked at what they change.
    pub const RECEIVED: u32 = 1 << 9;
}

/// Carries a window over a channel of packets, such as RPMsg. It is the hooks of an
/// [`Agent`](super::Agent) or a [`Window`](super::Window), whose memory is [`PacketLink::memory`].
///
/// It can be a `static`. It sends packets of at most `PACKET` bytes, and takes any.
// The small fields come first, where short instructions reach them. All start as zero, so that a
// `static` takes no flash.
#[doc(alias("rpmsg", "tunnel"))]
#[repr(C)]
pub struct PacketLink<H, M, const PACKET: usize = RPMSG_PACKET_BYTES> {
    flags: AtomicU32,
    /// The number of the next packet to arrive. Relaxed: one caller delivers at a time.
    expected: AtomicU32,
    /// Of this side's greeting, or zero before one is chosen, and of the other's. Relaxed: `flags`
    /// publishes them.
    nonces: [AtomicU32; 2],
    hooks: H,
    sender: SpinMutex<Sender<PACKET>>,
    memory: M,
}

#[repr(C)]
struct Sender<const PACKET: usize> {
    /// When a host's next greeting is due.
    next_hello: u64,
    /// The wait before that greeting, in units of `SLOW_RETRY`.
    backoff: u32,
    /// In ticks, which wrap.
    last_ping: u32,
    sequence: u32,
    /// The bytes of a packet that the channel has yet to take.
    len: usize,
    changes: Changes,
    packet: [u8; PACKET],
}

/// Where a [`PacketLink`] keeps its window. It starts out zeroed, and nothing else writes to it.
pub trait LinkMemory: Sync {
    /// The same range at each call.
    fn window(&self) -> WindowMemory<'_>;
}

impl<const BYTES: usize> LinkMemory for PrivateMemory<BYTES> {
    #[inline(always)]
    fn window(&self) -> WindowMemory<'_> {
        self.memory()
    }
}

impl LinkMemory for WindowMemory<'_> {
    #[inline(always)]
    fn window(&self) -> WindowMemory<'_> {
        *self
    }
}

impl<H, const BYTES: usize, const PACKET: usize> PacketLink<H, PrivateMemory<BYTES>, PACKET> {
    /// The window, for `AgentWindow::new`.
    pub const fn memory(&self) -> WindowMemory<'_> {
        self.memory.memory()
    }
}

impl<H: PacketHooks, M: LinkMemory, const PACKET: usize> PacketLink<H, M, PACKET> {
    /// It greets the other side at its first poll.
    #[inline(always)]
    pub const fn new(hooks: H, memory: M) -> Self {
        const { assert!(PACKET >= LEAST_PACKET_BYTES, "a packet has at least 64 bytes") };
        let (changes, packet) = (Changes::NEW, [0; PACKET]);
        let sender = Sender {
            next_hello: 0,
            backoff: 0,
            last_ping: 0,
            sequence: 0,
            len: 0,
            changes,
            packet,
        };
        Self {
            flags: AtomicU32::new(0),
            expected: AtomicU32::new(0),
            nonces: [AtomicU32::new(0), AtomicU32::new(0)],
            hooks,
            sender: SpinMutex::new(sender),
            memory,
        }
    }

    /// The hooks that it was given.
    pub const fn hooks(&self) -> &H {
        &self.hooks
    }

    /// Takes a packet that has arrived. The window's `doorbell` has to follow. It never waits or
    /// sends, so the endpoint's callback can call it from an interrupt, one packet at a time.
    ///
    /// An empty packet says that the channel has closed. The other side is then lost, as it is after
    /// a packet that is missing or makes no sense.
    #[inline(never)]
    pub fn deliver(&self, packet: &[u8]) {
        let Some([own, peer]) = self.headers() else { return };
        let Some((first, rest)) = packet.as_chunks().0.split_first() else {
            return self.hang_up(peer);
        };
        let (first, is_greeted) = (u32::from_le_bytes(*first), self.has(flag::GREETED));
        let (greeting, expected) = (first ^ self.peer_rank() as u32, self.expected.load(RELAXED));
        if let (HELLO | WELCOME, &[nonce]) = (greeting, rest) {
            let (nonce, is_hello) = (u32::from_le_bytes(nonce), greeting == HELLO);
            if !is_hello && nonce != self.nonces[0].load(RELAXED) {
                return;
            }
            if is_hello || !is_greeted {
                wipe(own, peer);
            }
            if is_hello {
                self.nonces[1].store(nonce, RELAXED);
            }
            self.expected.store(0, RELAXED);
            let owed = if is_hello { flag::OWES_WELCOME } else { 0 };
            self.set(flag::GREETED | flag::HAS_SAID_HELLO | owed);
        } else if !is_greeted {
            // It is for an earlier start of this side.
        } else if first & !PING == expected
            && records::unpack(rest, self.memory.window().words()).is_some()
        {
            self.expected.store((expected + 1) & SEQUENCE, RELAXED);
            note_beat(peer);
            self.take(flag::AWAITS_PACKET);
            self.set(if first & PING == 0 { 0 } else { flag::OWES_PACKET });
        } else {
            self.hang_up(peer);
        }
    }

    /// Shows the other side as lost unless it has left, and greets whoever comes next.
    #[inline(always)]
    fn hang_up(&self, peer: &Header) {
        let state = &peer[0][word::STATE];
        if state.load(RELAXED) & LIFE_BITS == 0 {
            // Releases the last frames, to the barrier in `Handshake::peer_state`.
            state.store(Life::Lost as u32, RELEASE);
        }
        self.nonces[0].store(0, RELAXED);
        self.take(flag::GREETED | flag::HAS_SAID_HELLO | flag::OWES_WELCOME);
    }

    #[inline(always)]
    fn peer_rank(&self) -> usize {
        usize::from(self.hooks.is_host())
    }

    /// This side's, and then the other's.
    #[inline(always)]
    fn headers(&self) -> Option<[&Header; 2]> {
        let headers = self.memory.window().headers().ok()?;
        Some([&headers[self.peer_rank() ^ 1], &headers[self.peer_rank()]])
    }

    #[inline(always)]
    fn has(&self, flags: u32) -> bool {
        self.flags.load(ACQUIRE) & flags != 0
    }

    /// As `has`, for flags that publish nothing.
    #[inline(always)]
    fn has_plainly(&self, flags: u32) -> bool {
        self.flags.load(RELAXED) & flags != 0
    }

    #[inline(never)]
    fn set(&self, flags: u32) {
        self.flags.fetch_or(flags, RELEASE);
    }

    /// Clears some flags, and returns those of them that were set.
    #[inline(never)]
    fn take(&self, flags: u32) -> u32 {
        self.flags.fetch_and(!flags, ACQ_REL) & flags
    }

    /// Sets some flags, and does all that is due, or else leaves that to a caller who is at it.
    #[inline(never)]
    fn serve(&self, flags: u32) {
        self.set(flags | flag::CALLED);
        loop {
            // After the flag's store, and after the lock's release: each is the other's partner.
            full_fence();
            if !self.has_plainly(flag::CALLED) {
                return;
            }
            let Some(mut sender) = self.sender.try_lock() else { return };
            if self.take(flag::CALLED | flag::POLLED) & flag::POLLED != 0 {
                self.hooks.receive(&|packet| {
                    self.deliver(packet);
                    self.set(flag::RECEIVED);
                });
            }
            self.send_all(&mut sender);
        }
    }

    #[inline(always)]
    fn send_all(&self, sender: &mut Sender<PACKET>) {
        for _ in 0..PACKETS_IN_A_TURN {
            if sender.len == 0 {
                sender.len = 4 * self.fill(sender);
            }
            match sender.packet.get(..sender.len) {
                Some([]) | None => {
                    self.take(flag::STALLED);
                    return;
                }
                Some(packet) if self.hooks.send(packet) => sender.len = 0,
                Some(_) => break,
            }
        }
        self.set(flag::STALLED);
    }

    /// Makes the next packet, and returns its words, or zero if none is due.
    #[inline(always)]
    fn fill(&self, sender: &mut Sender<PACKET>) -> usize {
        let Sender { next_hello, backoff, last_ping, sequence, changes, packet, .. } = sender;
        let most = self.hooks.packet_bytes().clamp(LEAST_PACKET_BYTES, PACKET);
        let ([first, rest @ ..], Some([own, peer])) =
            (packet[..most].as_chunks_mut().0, self.headers())
        else {
            return 0;
        };
        let rank = self.peer_rank() ^ 1;
        // A greeting sets both flags at once, so this order never sends data before the welcome.
        let (is_greeted, owes_welcome) =
            (self.has(flag::GREETED), self.take(flag::OWES_WELCOME) != 0);
        if owes_welcome || !is_greeted {
            let greeting = match owes_welcome {
                true => Some((WELCOME, self.nonces[1].load(RELAXED))),
                false => self.hello(next_hello, backoff).map(|nonce| (HELLO, nonce)),
            };
            let (Some((kind, nonce)), [second, ..]) = (greeting, rest) else { return 0 };
            (*first, *second) = ((kind | rank as u32).to_le_bytes(), nonce.to_le_bytes());
            *sequence = 0;
            changes.start_over();
            self.set(flag::WRITTEN);
            return 2;
        }
        let (room, mut used) = (rest.len(), 0);
        if self.take(flag::WRITTEN) != 0 {
            used = room - records::pack(changes, (&self.memory, rank), rest);
            // A packet with room for another record has taken all that there is.
            self.set(if room - used < 3 { flag::WRITTEN } else { 0 });
        }
        let ping = if self.starts_ping(last_ping, own, peer) { PING } else { 0 };
        if self.take(flag::OWES_PACKET) | ping == 0 && used == 0 {
            return 0;
        }
        *first = (*sequence | ping).to_le_bytes();
        *sequence = (*sequence + 1) & SEQUENCE;
        1 + used
    }

    /// The nonce, if a greeting is due. A host repeats it, ever more rarely: an agent may have missed
    /// it, and cannot send over RPMsg before it has had a packet.
    #[inline(always)]
    fn hello(&self, next_hello: &mut u64, backoff: &mut u32) -> Option<u32> {
        let now = self.hooks.now();
        if !self.has_plainly(flag::HAS_SAID_HELLO) {
            if self.hooks.is_host() {
                *backoff = 0;
            }
            self.nonces[0].store(now as u32 | 1, RELAXED);
            self.set(flag::HAS_SAID_HELLO);
        } else if !self.hooks.is_host() || now <= *next_hello {
            return None;
        }
        if self.hooks.is_host() {
            *backoff = backoff.wrapping_mul(2) | 1;
            *next_hello = now.saturating_add(SLOW_RETRY * u64::from(*backoff));
        }
        Some(self.nonces[0].load(RELAXED))
    }

    /// For a side with a heartbeat. The other side's silence counts only from a ping on.
    #[inline(always)]
    fn starts_ping(&self, last_ping: &mut u32, own: &Header, peer: &Header) -> bool {
        let timeout = heartbeat(own[1][parameter::HEARTBEAT].load(RELAXED));
        if timeout == 0 || self.has_plainly(flag::AWAITS_PACKET) {
            return false;
        }
        let now = (self.hooks.now() >> TICK_BITS) as u32;
        if now.wrapping_sub(*last_ping) < timeout {
            return false;
        }
        *last_ping = now;
        note_beat(peer);
        self.set(flag::AWAITS_PACKET);
        true
    }
}

/// The other side may have an empty window, which the handshake knows as a wipe. A poll looks only at a
/// state, so neither of those may come back unchanged.
#[inline(never)]
fn wipe(own: &Header, peer: &Header) {
    own[0][word::MAGIC].store(0, RELAXED);
    own[0][word::STATE].store(0, RELAXED);
    peer[0][word::MAGIC].store(0, RELAXED);
    // Releases those three to the barriers in `Seen::read`.
    peer[0][word::STATE].store(0, RELEASE);
}

/// Changes the other side's count of beats, which does not travel.
#[inline(always)]
fn note_beat(peer: &Header) {
    // Relaxed: the count publishes nothing. If two callers race, it changes all the same.
    let count = &peer[0][word::BEAT];
    count.store(count.load(RELAXED).wrapping_add(1), RELAXED);
}

impl<H: PacketHooks, M: LinkMemory, const PACKET: usize> WindowHooks for PacketLink<H, M, PACKET> {
    fn ring(&self) {
        self.serve(flag::WRITTEN);
    }

    /// Each poll starts with a look at the other side's header.
    #[inline(never)]
    fn invalidate(&self, lines: &[AtomicU32]) {
        if self.memory.window().index_of(lines) as usize == self.peer_rank() * HEADER_WORDS {
            self.serve(flag::POLLED);
        }
    }

    /// Each beat ends with this side's header.
    #[inline(never)]
    fn clean(&self, lines: &[AtomicU32]) {
        if self.memory.window().index_of(lines) as usize == (self.peer_rank() ^ 1) * HEADER_WORDS {
            self.serve(flag::POLLED);
        }
    }

    #[inline(always)]
    fn retry_after(&self) -> Option<u64> {
        // Work that was left to another caller passes through these three, in this order.
        let is_called = self.has(flag::CALLED);
        let is_locked = self.sender.is_locked();
        // Its partner is the lock's release.
        acquire_fence();
        let is_behind = is_called || is_locked || self.has(flag::STALLED);
        match self.has(flag::GREETED) {
            true => is_behind.then_some(RETRY),
            false => (is_behind || self.hooks.is_host()).then_some(SLOW_RETRY),
        }
    }

    fn shares_memory(&self) -> bool {
        false
    }

    #[inline(always)]
    fn sleep(&self, context: usize, bell: Bell<'_>, nanoseconds: Option<u64>) -> bool {
        let limit = match (self.retry_after(), nanoseconds) {
            (Some(retry), Some(own)) => Some(retry.min(own)),
            (retry, own) => retry.or(own),
        };
        self.take(flag::RECEIVED) != 0 || self.hooks.sleep(context, bell, limit)
    }

    fn now(&self) -> u64 {
        self.hooks.now()
    }

    fn wake(&self, context: usize) {
        self.hooks.wake(context);
    }

    fn give_way(&self) {
        self.hooks.give_way();
    }

    fn abort(&self, status: u8) -> ! {
        self.hooks.abort(status)
    }
}

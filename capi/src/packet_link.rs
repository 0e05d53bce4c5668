//! Firmware's link over packets, which stands in for the hooks of an `sp_agent` or an `sp_window`.

use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::ptr::NonNull;
use core::slice;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU8};

use standpipe_core::port::{
    AtomicU32, LEAST_PACKET_BYTES, NO_CLOCK, PacketHooks, PacketLink, RPMSG_PACKET_BYTES,
    WindowHooks, WindowMemory,
};

use crate::agent::hooks::sp_agent_hooks;
use crate::agent::sp_agent_setup;
use crate::context::SP_FOREVER;
use crate::status::{SP_INVALID, SP_NULL, SP_OK, sp_status};
use crate::window::hooks::sp_window_hooks;
use crate::window::sp_window_setup;

/// One end of a channel that keeps packets whole and in order, such as an RPMsg endpoint. One caller
/// at a time is inside these hooks, and neither waits.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sp_packet_hooks {
    pub user: *mut c_void,
    /// Sends a packet, or returns false if the channel has no room. It is then tried again at each
    /// poll, and no sleep lasts longer than a millisecond.
    pub send: Option<extern "C" fn(user: *mut c_void, packet: *const c_void, len: usize) -> bool>,
    /// Calls `sp_packet_link_deliver` for each packet that has arrived. Each poll starts with this. It is null
    /// if the endpoint's own callback does that.
    pub receive: Option<extern "C" fn(user: *mut c_void)>,
    /// The most bytes in a packet: at least 64. Zero, or more than 496, means 496.
    pub packet_bytes: usize,
}

/// Carries an agent's window over packets. It does not move once it is in use.
#[repr(C)]
pub struct sp_packet_link {
    pub opaque: [MaybeUninit<u64>; 112],
}

/// The first byte of a link that is in use. A zeroed one lacks it.
const IN_USE: u8 = 0xB0;

/// What an `sp_packet_link` holds.
#[repr(C)]
struct Parts {
    phase: AtomicU8,
    /// A packet has come since the last sleep. Relaxed: the poll that follows has its own barriers.
    has_news: AtomicBool,
    /// The set-up's own hooks, of whichever kind it is.
    agent: MaybeUninit<sp_agent_hooks>,
    window: MaybeUninit<sp_window_hooks>,
    link: PacketLink<Endpoint, WindowMemory<'static>>,
}

const _: () = assert!(size_of::<Parts>() <= size_of::<sp_packet_link>());
const _: () = assert!(align_of::<Parts>() <= align_of::<sp_packet_link>());

struct Endpoint {
    hooks: sp_packet_hooks,
    now: Option<extern "C" fn(*mut c_void) -> u64>,
    clock: *mut c_void,
}

// SAFETY: both pointers are only handed back to their hooks, which any context may call.
unsafe impl Sync for Endpoint {}

impl PacketHooks for Endpoint {
    fn send(&self, packet: &[u8]) -> bool {
        let user = self.hooks.user;
        self.hooks.send.is_some_and(|send| send(user, packet.as_ptr().cast(), packet.len()))
    }

    fn receive(&self, _deliver: &dyn Fn(&[u8])) {
        if let Some(receive) = self.hooks.receive {
            receive(self.hooks.user);
        }
    }

    fn packet_bytes(&self) -> usize {
        if self.hooks.packet_bytes == 0 { RPMSG_PACKET_BYTES } else { self.hooks.packet_bytes }
    }

    fn now(&self) -> u64 {
        self.now.map_or(NO_CLOCK, |now| now(self.clock))
    }
}

/// Zeroes the memory and starts a link. `keep` stores the set-up's hooks.
///
/// # Safety
/// The pointers follow the C contract.
unsafe fn start(
    link: *mut sp_packet_link,
    (memory, len): (*mut c_void, usize),
    endpoint: Endpoint,
    keep: impl FnOnce(*mut Parts),
) -> sp_status {
    let (parts, Some(memory)) = (link.cast::<Parts>(), NonNull::new(memory.cast::<u8>())) else {
        return SP_NULL;
    };
    if parts.is_null() || endpoint.hooks.send.is_none() {
        return SP_NULL;
    }
    if !memory.addr().get().is_multiple_of(64) || endpoint.packet_bytes() < LEAST_PACKET_BYTES {
        return SP_INVALID;
    }
    // SAFETY: by the C contract both are writable, and stay where they are while the link is used.
    unsafe {
        (&raw mut (*parts).phase).write(0.into());
        // An interrupt sees that phase before any of an earlier link is overwritten.
        core::sync::atomic::compiler_fence(SeqCst);
        memory.write_bytes(0, len);
        let memory = WindowMemory::new(NonNull::slice_from_raw_parts(memory, len));
        (&raw mut (*parts).link).write(PacketLink::new(endpoint, memory));
        (&raw mut (*parts).has_news).write(false.into());
        keep(parts);
        // Releases the link to the acquire in `sp_packet_link_deliver`.
        (*parts).phase.store(IN_USE, Release);
    }
    SP_OK
}

/// Changes a set-up so that packets carry its window. Call it once, before
/// `sp_agent_open`. `memory` is then the agent's own RAM, and `ring`, `clean` and
/// `invalidate` are not called. It gives `SP_INVALID` unless `memory` is at a multiple of 64 bytes, and
/// packets have at least 64.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_agent_use_packets(
    setup: Option<&mut sp_agent_setup>,
    link: *mut sp_packet_link,
    hooks: Option<&sp_packet_hooks>,
) -> sp_status {
    let (Some(setup), Some(&hooks)) = (setup, hooks) else { return SP_NULL };
    let (own, user) = (setup.hooks, link.cast());
    if own.user == user && own.ring.is_some() {
        return SP_INVALID;
    }
    let endpoint = Endpoint { hooks, now: own.now, clock: own.user };
    // SAFETY: by the C contract, and `start` gives a place that is writable.
    let status = unsafe {
        start(link, (setup.memory, setup.len), endpoint, |parts| {
            (&raw mut (*parts).agent).write(MaybeUninit::new(own));
        })
    };
    if status == SP_OK {
        let (ring, clean, invalidate) = (Some(ring as _), Some(clean as _), Some(invalidate as _));
        let (sleep, now) = (Some(agent_sleep as _), Some(now as _));
        setup.hooks = sp_agent_hooks { user, ring, sleep, now, clean, invalidate };
    }
    status
}

/// The same before `sp_window_open`, whose `write` and `read` are not called either. It also gives
/// `SP_INVALID` for `maps_segments`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_window_use_packets(
    setup: Option<&mut sp_window_setup>,
    link: *mut sp_packet_link,
    hooks: Option<&sp_packet_hooks>,
) -> sp_status {
    let (Some(setup), Some(&hooks)) = (setup, hooks) else { return SP_NULL };
    let (own, user) = (setup.hooks, link.cast());
    if setup.maps_segments || (own.user == user && own.ring.is_some()) {
        return SP_INVALID;
    }
    extern "C" fn system_now(_: *mut c_void) -> u64 {
        crate::window::now()
    }
    let endpoint = Endpoint { hooks, now: Some(system_now), clock: user };
    // SAFETY: as in `sp_agent_use_packets`.
    let status = unsafe {
        start(link, (setup.memory, setup.len), endpoint, |parts| {
            (&raw mut (*parts).window).write(MaybeUninit::new(own));
        })
    };
    if status == SP_OK {
        setup.hooks = sp_window_hooks {
            user,
            ring: Some(ring),
            sleep: Some(window_sleep),
            wake: Some(wake),
            give_way: Some(give_way),
            clean: Some(clean),
            invalidate: Some(invalidate),
            write: None,
            read: None,
            retry_after: Some(retry_after),
        };
    }
    status
}

/// Takes a packet that has arrived. It never waits or sends, so an interrupt can call it, one packet at
/// a time. Afterwards end the agent's sleep, or call `sp_window_doorbell`. An empty packet says that the
/// channel has closed. It gives `SP_INVALID` for a zeroed link that is not in use yet.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_packet_link_deliver(
    link: *mut sp_packet_link,
    packet: *const c_void,
    len: usize,
) -> sp_status {
    // SAFETY: the phase is the first byte, which by the C contract is initialised.
    let phase = unsafe { link.cast::<AtomicU8>().as_ref() };
    let Some(phase) = phase.filter(|_| len == 0 || !packet.is_null()) else { return SP_NULL };
    // Acquires the link from the release in `start`.
    if phase.load(Acquire) != IN_USE {
        return SP_INVALID;
    }
    // SAFETY: by the C contract.
    let packet = if len == 0 { &[] } else { unsafe { slice::from_raw_parts(packet.cast(), len) } };
    let parts = parts(link.cast());
    parts.link.deliver(packet);
    parts.has_news.store(true, Relaxed);
    SP_OK
}

/// The nanoseconds after which an agent that sleeps in a way of its own has to poll again, as the
/// channel is full, or else `SP_FOREVER`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_packet_link_retry_after(link: *mut sp_packet_link) -> u64 {
    // SAFETY: as in `sp_packet_link_deliver`, whose acquire this is too.
    let phase = unsafe { link.cast::<AtomicU8>().as_ref() }.map(|it| it.load(Acquire));
    if phase == Some(IN_USE) { retry_after(link.cast()) } else { SP_FOREVER }
}

/// Only this file calls it, with a link that is in use.
fn parts<'a>(user: *mut c_void) -> &'a Parts {
    // SAFETY: `start` has written the link, which by the C contract outlives its agent.
    unsafe { &*user.cast() }
}

/// The hooks that `sp_window_use_packets` has kept. Only the hooks that it installs call this.
fn window_hooks<'a>(user: *mut c_void) -> &'a sp_window_hooks {
    // SAFETY: that call has written them.
    unsafe { parts(user).window.assume_init_ref() }
}

extern "C" fn ring(user: *mut c_void) {
    parts(user).link.ring();
}

fn lines<'a>(start: *const c_void, len: usize) -> &'a [AtomicU32] {
    // SAFETY: the runtime gives its cache hooks whole lines of its window.
    unsafe { slice::from_raw_parts(start.cast(), len / 4) }
}

extern "C" fn clean(user: *mut c_void, start: *const c_void, len: usize) {
    parts(user).link.clean(lines(start, len));
}

extern "C" fn invalidate(user: *mut c_void, start: *const c_void, len: usize) {
    parts(user).link.invalidate(lines(start, len));
}

extern "C" fn now(user: *mut c_void) -> u64 {
    parts(user).link.now()
}

extern "C" fn retry_after(user: *mut c_void) -> u64 {
    parts(user).link.retry_after().unwrap_or(SP_FOREVER)
}

/// Whether to poll in place of a sleep: `receive` can take a packet after a poll has looked for it.
fn take_news(user: *mut c_void) -> bool {
    let has_news = parts(user).has_news.load(Relaxed);
    if has_news {
        parts(user).has_news.store(false, Relaxed);
    }
    has_news
}

extern "C" fn agent_sleep(user: *mut c_void, nanoseconds: u64) {
    // SAFETY: `sp_agent_use_packets` has written them before it installed this hook.
    let own = unsafe { parts(user).agent.assume_init_ref() };
    if let Some(sleep) = own.sleep.filter(|_| !take_news(user)) {
        sleep(own.user, nanoseconds.min(retry_after(user)));
    }
}

extern "C" fn window_sleep(user: *mut c_void, context: usize, nanoseconds: u64) {
    let own = window_hooks(user);
    if let Some(sleep) = own.sleep.filter(|_| !take_news(user)) {
        sleep(own.user, context, nanoseconds);
    }
}

extern "C" fn wake(user: *mut c_void, context: usize) {
    window_hooks(user).wake(context);
}

extern "C" fn give_way(user: *mut c_void) {
    window_hooks(user).give_way();
}

//! One context's UCX worker, with its endpoints. Its link, card, keys and progress thread share it.
//!
//! Callbacks run only inside `ucp_worker_progress`, and only queue events for the caller to take.
#![allow(unsafe_code)]

mod endpoints;
mod transfers;

use std::collections::VecDeque;
use std::ffi::c_void;
use std::os::fd::RawFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::{mem, ptr, slice};

use rustc_hash::FxHashMap;
use standpipe_core::internal::long_chunks::{ChunkData, LONGEST_CHUNK};
use ucx1_sys::*;

pub use self::endpoints::AddressBook;
use self::endpoints::{Endpoint, EndpointState};
use self::transfers::Transfers;
use super::buffer::PacketBuffer;
use super::library::{Library, check, version};
use super::packet;
use super::request::{Parameters, Request};
use crate::Result;

const PACKET: u32 = 0;
/// The most rounds of progress between a failure and its report.
const LAST_READS: usize = 64;

/// What the callbacks have queued.
#[derive(Default)]
struct Events {
    packets: Queue<PacketBuffer>,
    broken: Queue<ucp_ep_h>,
}

impl Events {
    fn is_empty(&self) -> bool {
        self.packets.is_empty() && self.broken.is_empty()
    }
}

/// A list that takes no lock to be seen empty, as it is in most polls.
struct Queue<T> {
    items: Mutex<Vec<T>>,
    /// Relaxed: it changes only under the lock of `items`, and the worker's lock orders its readers.
    has_items: AtomicBool,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { items: Mutex::default(), has_items: false.into() }
    }
}

impl<T> Queue<T> {
    fn is_empty(&self) -> bool {
        !self.has_items.load(Relaxed)
    }

    fn change<R>(&self, change: impl FnOnce(&mut Vec<T>) -> R) -> R {
        let mut items = lock(&self.items);
        let result = change(&mut items);
        self.has_items.store(!items.is_empty(), Relaxed);
        result
    }
}

/// A packet that UCX has yet to send, or a flush, which has none.
struct Sending {
    peer: usize,
    request: Request,
    /// UCX reads the packet until the request has ended.
    packet: PacketBuffer,
    is_awaited: bool,
}

pub struct Worker {
    handle: ucp_worker_h,
    pub descriptor: RawFd,
    events: Arc<Events>,
    addresses: Option<Arc<dyn AddressBook>>,
    /// The peers that have been used.
    endpoints: FxHashMap<usize, Endpoint>,
    has_closed_all: bool,
    sends: VecDeque<Sending>,
    transfers: Transfers,
    has_been_busy: bool,
    /// Peers whose endpoints have failed since the last call of `poll_events`.
    failed: Vec<usize>,
    takes_memory_handles: bool,
    library: Arc<Library>,
}

// SAFETY: the worker is made for serialised use, which `&mut self` gives, and no `Rc` leaves it.
unsafe impl Send for Worker {}

pub fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn try_lock<T>(shared: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match shared.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

unsafe extern "C" fn on_packet(
    events: *mut c_void,
    header: *const c_void,
    header_len: size_t,
    data: *mut c_void,
    len: size_t,
    details: *const ucp_am_recv_param_t,
) -> ucs_status_t {
    // SAFETY: the events outlive the worker. Unless the message is a rendezvous, which no rank of
    // ours starts, the header and the data are valid during this call.
    unsafe {
        if (*details).recv_attr & ucp_am_recv_attr_t::UCP_AM_RECV_ATTR_FLAG_RNDV as u64 == 0
            && len != 0
        {
            let data = slice::from_raw_parts(data.cast(), len as usize);
            let packet = if header_len == 0 {
                PacketBuffer::from(data)
            } else {
                // It is a long chunk, from `Worker::send_with`.
                let mut packet =
                    PacketBuffer::from(slice::from_raw_parts(header.cast(), header_len as usize));
                packet::append_rest(&mut packet, data.len(), |rest| rest.copy_from_slice(data));
                packet
            };
            (*events.cast::<Events>()).packets.change(|packets| packets.push(packet));
        }
    }
    ucs_status_t::UCS_OK
}

impl Worker {
    pub fn new(library: Arc<Library>) -> Result<Self> {
        let mut handle = ptr::null_mut();
        // SAFETY: zeroes are valid parameters, and the mask names those that are set.
        let status = unsafe {
            let params = ucp_worker_params {
                field_mask: ucp_worker_params_field::UCP_WORKER_PARAM_FIELD_THREAD_MODE.0.into(),
                thread_mode: ucs_thread_mode_t::UCS_THREAD_MODE_SERIALIZED,
                ..mem::zeroed()
            };
            ucp_worker_create(library.handle(), &params, &mut handle)
        };
        check(status, "make a worker")?;
        #[allow(clippy::arc_with_non_send_sync, reason = "it only gives UCX a fixed address")]
        let mut worker = Self {
            handle,
            descriptor: -1,
            events: Arc::default(),
            addresses: None,
            endpoints: FxHashMap::default(),
            has_closed_all: false,
            sends: VecDeque::new(),
            transfers: Transfers::default(),
            has_been_busy: false,
            failed: Vec::new(),
            takes_memory_handles: version() >= [1, 13, 0],
            library,
        };
        let fields = ucp_am_handler_param_field::UCP_AM_HANDLER_PARAM_FIELD_ID
            | ucp_am_handler_param_field::UCP_AM_HANDLER_PARAM_FIELD_FLAGS
            | ucp_am_handler_param_field::UCP_AM_HANDLER_PARAM_FIELD_CB
            | ucp_am_handler_param_field::UCP_AM_HANDLER_PARAM_FIELD_ARG;
        let handler = ucp_am_handler_param {
            field_mask: fields.0.into(),
            id: PACKET,
            flags: ucp_am_cb_flags::UCP_AM_FLAG_WHOLE_MSG.0,
            cb: Some(on_packet),
            arg: worker.events_address(),
        };
        // SAFETY: the worker is valid.
        unsafe {
            check(ucp_worker_set_am_recv_handler(handle, &handler), "receive messages")?;
            check(ucp_worker_get_efd(handle, &mut worker.descriptor), "sleep")?;
        }
        Ok(worker)
    }

    fn events_address(&self) -> *mut c_void {
        Arc::as_ptr(&self.events).cast_mut().cast()
    }

    pub fn address(&mut self) -> Result<Vec<u8>> {
        let (mut address, mut len) = (ptr::null_mut(), 0);
        // SAFETY: the address is valid for `len` until it is released.
        unsafe {
            check(ucp_worker_get_address(self.handle, &mut address, &mut len), "tell its address")?;
            let copy = slice::from_raw_parts(address.cast(), len as usize).to_vec();
            ucp_worker_release_address(self.handle, address);
            Ok(copy)
        }
    }

    pub fn library(&self) -> &Library {
        &self.library
    }

    /// Sends a packet without a rendezvous. Returns the buffer if UCX has finished with it.
    pub fn send(&mut self, peer: usize, packet: PacketBuffer) -> Option<PacketBuffer> {
        let Some(endpoint) = self.endpoint(peer) else { return Some(packet) };
        let eager = Parameters::with_flags(self.flags_for(peer));
        let is_lent = packet.is_large() && self.library.devices.registers_nothing();
        let eager = if is_lent { eager } else { eager.ending_early() };
        let (data, len) = (packet.as_ptr().cast(), packet.len() as _);
        // SAFETY: the packet is kept until the request has ended, or the worker has.
        let request = unsafe {
            Request::new(ucp_am_send_nbx(
                endpoint,
                PACKET,
                ptr::null(),
                0,
                data,
                len,
                eager.as_ptr(),
            ))
        };
        match request.outcome() {
            Some(true) => {}
            // A gap in the sequence would hold up all that follows.
            Some(false) => self.fail_endpoint(peer),
            None => {
                self.sends.push_back(Sending { peer, request, packet, is_awaited: false });
                return None;
            }
        }
        Some(packet)
    }

    /// As [`Worker::send`], for a packet whose last frame goes on with `data`. UCX sends that from
    /// where it is if it can do so at once, and else gets a copy. So it never holds a user's memory.
    pub fn send_with(
        &mut self,
        peer: usize,
        mut packet: PacketBuffer,
        data: ChunkData<'_>,
    ) -> Option<PacketBuffer> {
        let (start, len) = (data.as_ptr().as_ptr().cast(), data.as_ptr().len());
        if let Some(endpoint) = self.endpoint(peer).filter(|_| self.has_carried_packet(peer)) {
            let eager = Parameters::with_flags(self.flags_for(peer)).ending_at_once();
            let (header, header_len) = (packet.as_ptr().cast(), packet.len() as _);
            // SAFETY: the endpoint is open. UCX only reads the two ranges, and only during the call.
            let returned = unsafe {
                ucp_am_send_nbx(
                    endpoint,
                    PACKET,
                    header,
                    header_len,
                    start,
                    len as _,
                    eager.as_ptr(),
                )
            };
            if returned.addr() as isize != ucs_status_t::UCS_ERR_NO_RESOURCE as isize {
                if !returned.is_null() {
                    self.fail_endpoint(peer);
                }
                return Some(packet);
            }
        }
        packet::append_rest(&mut packet, len, |rest| data.read(rest));
        self.send(peer, packet)
    }

    /// The flags of a peer's next packet. Over TCP the first has UCX exchange the endpoints' ids, by
    /// naming its sender. UCX would do that at some later send, and it then drops TCP's answer to
    /// the peer's own connection request, if that waits behind data. The peer could never send.
    fn flags_for(&mut self, peer: usize) -> u32 {
        let mut flags = ucp_send_am_flags::UCP_AM_SEND_FLAG_EAGER;
        if self.take_first_packet(peer) && self.library.devices.has_tcp() {
            flags |= ucp_send_am_flags::UCP_AM_SEND_FLAG_REPLY;
        }
        flags.0
    }

    /// Closes a peer's endpoint, and sends one packet on a new one, unless the endpoint has ended
    /// or was never made.
    pub fn send_last(&mut self, peer: usize, packet: PacketBuffer) {
        if matches!(self.state(peer), EndpointState::Unmade | EndpointState::Open(_)) {
            self.close(peer);
        }
        if self.state(peer) == EndpointState::Closed {
            self.set_state(peer, EndpointState::Unmade);
            self.send(peer, packet);
            self.set_state(
                peer,
                match self.state(peer) {
                    EndpointState::Open(endpoint) => EndpointState::Resetting(endpoint),
                    _ => EndpointState::Ended,
                },
            );
        }
    }

    /// Sends a packet, on a new endpoint if the old one is closed, and awaits its arrival.
    pub fn deliver(&mut self, peer: usize, packet: PacketBuffer) {
        if self.state(peer) == EndpointState::Closed {
            self.set_state(peer, EndpointState::Unmade);
        }
        self.send(peer, packet);
        self.await_arrival(peer);
    }

    /// Connects to a peer if need be, and awaits the connection and all that was sent on it.
    pub fn await_arrival(&mut self, peer: usize) {
        let request = self.flush(peer);
        self.sends.push_back(Sending {
            peer,
            request,
            packet: PacketBuffer::default(),
            is_awaited: true,
        });
    }

    /// Awaits what cards have taken, and says whether any may have. A card ends a short send once it
    /// has a copy, which closing by force would drop. TCP's kernel goes on sending.
    pub fn await_cards(&mut self) -> bool {
        if self.library.devices.registers_nothing() {
            return false;
        }
        for peer in self.open_peers() {
            if !self.uses_tcp(peer) {
                self.await_arrival(peer);
            }
        }
        true
    }

    /// Returns a request that ends once all that was sent to a peer has arrived.
    fn flush(&mut self, peer: usize) -> Request {
        self.endpoint(peer).map_or(Request::FAILED, |to| {
            // SAFETY: the endpoint is open.
            unsafe { Request::new(ucp_ep_flush_nbx(to, Parameters::none().as_ptr())) }
        })
    }

    pub fn is_awaiting(&self, peer: usize) -> bool {
        self.is_open(peer) && self.sends.iter().any(|it| it.is_awaited && it.peer == peer)
    }

    /// Whether any send is awaited. Sends to a peer that has failed, or has been parted with, do
    /// not count.
    pub fn has_awaited_sends(&self) -> bool {
        self.sends.iter().any(|it| it.is_awaited && self.is_open(it.peer))
    }

    /// Whether UCX has sends in flight. In a forked child there are none, as the sends are the
    /// parent's.
    pub fn is_sending(&self) -> bool {
        !self.sends.is_empty() && !self.library.is_inherited()
    }

    /// Lets UCX make progress, and returns `true` if UCX had anything to do. The resulting events
    /// wait for [`Worker::poll_events`].
    #[inline(always)]
    pub fn progress(&mut self) -> bool {
        if self.library.is_inherited() {
            return false;
        }
        if self.transfers.has_unflushed_puts() {
            self.flush_puts();
        }
        // SAFETY: the worker is valid, and this is no callback.
        let is_busy = unsafe { ucp_worker_progress(self.handle) } != 0;
        self.has_been_busy |= is_busy;
        if !(self.sends.is_empty() && self.events.broken.is_empty() && self.transfers.is_empty()) {
            self.follow_up();
        }
        is_busy
    }

    fn follow_up(&mut self) {
        self.sends.retain(|it| it.request.outcome().is_none());
        self.end_broken_endpoints();
        self.read_back_puts();
    }

    /// As [`Worker::progress`], and adds the packets that have come and the peers that have failed.
    #[inline(always)]
    pub fn poll_events(
        &mut self,
        packets: &mut Vec<PacketBuffer>,
        failed: &mut Vec<usize>,
    ) -> bool {
        let is_busy = self.progress();
        if !failed.is_empty() || !self.failed.is_empty() {
            // A peer's last packets may wait on another socket than the one that has failed.
            (0..LAST_READS).all(|_| self.progress());
            failed.append(&mut self.failed);
        }
        if !self.events.packets.is_empty() {
            self.take_packets(packets);
        }
        is_busy
    }

    fn take_packets(&mut self, packets: &mut Vec<PacketBuffer>) {
        self.events.packets.change(|new| packets.append(new));
        // A transfer's next chunk may have come while this one was copied. Their answers then share
        // a packet.
        if packets.last().is_some_and(|it| it.len() > LONGEST_CHUNK) {
            self.progress();
            self.events.packets.change(|new| packets.append(new));
        }
    }

    /// Whether UCX has had anything to do since the last call.
    pub fn has_been_busy(&mut self) -> bool {
        mem::take(&mut self.has_been_busy)
    }

    /// Arms the worker. Returns the descriptor to sleep on, or `None` if events are pending.
    pub fn arm(&mut self) -> Option<RawFd> {
        let is_quiet = !self.library.is_inherited()
            && !self.transfers.has_unflushed_puts()
            && self.failed.is_empty()
            && self.events.is_empty();
        // SAFETY: the worker is valid, and this is no callback.
        unsafe {
            let is_armed = is_quiet && ucp_worker_arm(self.handle) == ucs_status_t::UCS_OK;
            // Verbs need not signal a completion that came before the arming, so look once more.
            (is_armed && ucp_worker_progress(self.handle) == 0 && self.events.is_empty())
                .then_some(self.descriptor)
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if self.library.is_inherited() {
            return;
        }
        self.close_all();
        self.transfers = Transfers::default();
        // The packets stay until the worker has gone.
        let _packets = Vec::from_iter(self.sends.drain(..).map(|it| it.packet));
        // SAFETY: the worker has no endpoint or request left, and is not used again.
        unsafe { ucp_worker_destroy(self.handle) }
    }
}

//! The life of a worker's endpoints: made on first use, and closed by force.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{mem, ptr};

use ucx1_sys::*;

use super::{Events, Worker};
use crate::ucx::devices::Devices;
use crate::ucx::library::printed;
use crate::ucx::request::{Parameters, Request};

/// Closing by force needs nothing of the peer, so this is only a guard against a fault.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// Where a worker gets its peers' addresses.
pub trait AddressBook: Send + Sync {
    /// What [`Worker::address`] gave at an endpoint of this job. Any thread may ask. The first call
    /// for a rank may wait for the launcher, but not for long once the job or either rank has ended.
    /// `None` means that the peer is out of reach, and that the user has been told why.
    fn address(&self, endpoint: usize) -> Option<Vec<u8>>;
}

#[derive(Clone, Copy, PartialEq)]
pub enum EndpointState {
    Unmade,
    Open(ucp_ep_h),
    /// Closed by this side. The peer may not know: TCP keeps the socket for as long as the worker
    /// lives.
    Closed,
    /// A new endpoint, which carries an RST and nothing else.
    Resetting(ucp_ep_h),
    /// Nothing more can be sent.
    Ended,
}

/// What a worker keeps for a peer that it has used.
pub struct Endpoint {
    state: EndpointState,
    has_carried_packet: bool,
    /// The devices that UCX has chosen, once they have been asked for.
    devices: Option<Devices>,
}

unsafe extern "C" fn on_failure(events: *mut c_void, endpoint: ucp_ep_h, _: ucs_status_t) {
    // SAFETY: the events outlive the worker.
    unsafe { &*events.cast::<Events>() }.broken.change(|broken| broken.push(endpoint));
}

impl Worker {
    pub fn set_addresses(&mut self, addresses: Arc<dyn AddressBook>) {
        self.addresses = Some(addresses);
    }

    pub(super) fn state(&self, peer: usize) -> EndpointState {
        let unused = if self.has_closed_all { EndpointState::Ended } else { EndpointState::Unmade };
        self.endpoints.get(&peer).map_or(unused, |it| it.state)
    }

    pub(super) fn set_state(&mut self, peer: usize, state: EndpointState) {
        self.endpoints.insert(peer, Endpoint { state, has_carried_packet: false, devices: None });
    }

    pub(super) fn has_carried_packet(&self, peer: usize) -> bool {
        self.endpoints.get(&peer).is_some_and(|it| it.has_carried_packet)
    }

    /// Whether the packet that is about to be sent is the first on its endpoint.
    pub(super) fn take_first_packet(&mut self, peer: usize) -> bool {
        let endpoint = self.endpoints.get_mut(&peer);
        endpoint.is_some_and(|it| !mem::replace(&mut it.has_carried_packet, true))
    }

    pub fn open_peers(&self) -> Vec<usize> {
        self.endpoints.keys().copied().filter(|&peer| self.is_open(peer)).collect()
    }

    /// A peer's open endpoint, which is made on first use.
    pub(super) fn endpoint(&mut self, peer: usize) -> Option<ucp_ep_h> {
        if self.library.is_inherited() {
            return None;
        }
        if let EndpointState::Open(endpoint) = self.state(peer) {
            return Some(endpoint);
        }
        if self.state(peer) == EndpointState::Unmade {
            let Some(address) = self.addresses.as_ref().and_then(|it| it.address(peer)) else {
                self.fail_endpoint(peer);
                return None;
            };
            let fields = ucp_ep_params_field::UCP_EP_PARAM_FIELD_REMOTE_ADDRESS
                | ucp_ep_params_field::UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE
                | ucp_ep_params_field::UCP_EP_PARAM_FIELD_ERR_HANDLER;
            let mut endpoint = ptr::null_mut();
            // SAFETY: zeroes are valid parameters, and the mask names those that are set.
            let status = unsafe {
                let params = ucp_ep_params {
                    field_mask: fields.0.into(),
                    address: address.as_ptr().cast(),
                    err_mode: ucp_err_handling_mode_t::UCP_ERR_HANDLING_MODE_PEER,
                    err_handler: ucp_err_handler {
                        cb: Some(on_failure),
                        arg: self.events_address(),
                    },
                    ..mem::zeroed()
                };
                ucp_ep_create(self.handle, &params, &mut endpoint)
            };
            self.set_state(peer, EndpointState::Open(endpoint));
            if status != ucs_status_t::UCS_OK {
                self.set_state(peer, EndpointState::Ended);
                self.failed.push(peer);
            }
        }
        let EndpointState::Open(endpoint) = self.state(peer) else { return None };
        Some(endpoint)
    }

    pub fn is_open(&self, peer: usize) -> bool {
        matches!(self.state(peer), EndpointState::Open(_)) && !self.library.is_inherited()
    }

    /// The devices that UCX has chosen for a peer. Asking makes the peer's endpoint, if it can be.
    fn endpoint_devices(&mut self, peer: usize) -> Option<&Devices> {
        let endpoint = self.endpoint(peer)?;
        Some(self.endpoints.get_mut(&peer)?.devices.get_or_insert_with(|| {
            // SAFETY: the endpoint is open, and so is the stream.
            Devices::of_endpoint(&printed(|stream| unsafe { ucp_ep_print_info(endpoint, stream) }))
        }))
    }

    /// Whether a device puts to this peer by itself. A device that this host has may not reach the
    /// peer.
    pub fn has_card_to(&mut self, peer: usize) -> bool {
        self.library.devices.has_card()
            && self.endpoint_devices(peer).is_some_and(Devices::has_card)
    }

    pub fn uses_tcp(&mut self, peer: usize) -> bool {
        self.is_open(peer)
            && self.endpoint_devices(peer).is_some_and(Devices::has_tcp)
            && !self.has_card_to(peer)
    }

    /// Makes a peer's endpoint ahead of its first use.
    pub fn connect(&mut self, peer: usize) {
        self.endpoint(peer);
    }

    /// Lets the next use of an endpoint that has failed make a new one.
    pub fn forget_failure(&mut self, peer: usize) {
        if self.state(peer) == EndpointState::Ended {
            self.set_state(peer, EndpointState::Unmade);
        }
    }

    /// Replaces a peer's open endpoint with a new one.
    pub fn reconnect(&mut self, peer: usize) {
        self.close(peer);
        self.set_state(peer, EndpointState::Unmade);
        self.endpoint(peer);
    }

    pub(super) fn end_broken_endpoints(&mut self) {
        let broken = self.events.broken.change(mem::take);
        for endpoint in broken {
            let states = [EndpointState::Open(endpoint), EndpointState::Resetting(endpoint)];
            if let Some((&peer, _)) = self.endpoints.iter().find(|it| states.contains(&it.1.state))
            {
                self.end(peer);
                self.failed.push(peer);
            }
        }
    }

    /// Closes a peer's endpoint for good, and reports the peer as failed.
    pub fn fail_endpoint(&mut self, peer: usize) {
        self.close(peer);
        self.failed.push(peer);
    }

    /// Closes a peer's endpoint, with no last packet to follow.
    pub fn end(&mut self, peer: usize) {
        self.close(peer);
        self.set_state(peer, EndpointState::Ended);
    }

    pub fn close_all(&mut self) {
        Vec::from_iter(self.endpoints.keys().copied())
            .into_iter()
            .for_each(|peer| self.close(peer));
        self.has_closed_all = true;
    }

    /// Closes a peer's endpoint for good. UCX has ended its operations when this returns.
    pub fn close(&mut self, peer: usize) {
        let (endpoint, next) = match self.state(peer) {
            EndpointState::Open(endpoint) => (Some(endpoint), EndpointState::Closed),
            EndpointState::Resetting(endpoint) => (Some(endpoint), EndpointState::Ended),
            EndpointState::Closed => (None, EndpointState::Closed),
            EndpointState::Unmade | EndpointState::Ended => (None, EndpointState::Ended),
        };
        self.set_state(peer, next);
        let Some(endpoint) = endpoint.filter(|_| !self.library.is_inherited()) else { return };
        let force = Parameters::with_flags(ucp_ep_close_flags_t::UCP_EP_CLOSE_FLAG_FORCE.0);
        // SAFETY: the endpoint is closed once, and not used again.
        let closing = unsafe { Request::new(ucp_ep_close_nbx(endpoint, force.as_ptr())) };
        let start = Instant::now();
        while closing.outcome().is_none() || self.has_running_transfers(peer) {
            if start.elapsed() >= CLOSE_TIMEOUT {
                // A panic would give buffers back to their owners while UCX may write them.
                eprintln!("standpipe: UCX does not close the link to endpoint {peer}");
                std::process::abort();
            }
            // SAFETY: the worker is valid, and this is no callback.
            unsafe { ucp_worker_progress(self.handle) };
        }
        // UCX may give the closed endpoint's address to the next one.
        self.events.broken.change(|broken| broken.retain(|&it| it != endpoint));
    }
}

//! Joining an agent over a channel of packets.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::time::Duration;

use standpipe::window::{Channel, Rpmsg, SeqPacket, Window};
use standpipe_core::port::RPMSG_PACKET_BYTES;

use crate::arguments::given;
use crate::client::sp_client;
use crate::config::sp_config;
use crate::failure::{Failure, Outcome, call};
use crate::linux::{configure, join_window, path};
use crate::status::sp_status;

/// A channel that keeps packets whole and in order.
#[repr(C)]
pub struct sp_channel {
    /// An RPMsg endpoint: `[PROCESSOR/]SERVICE[:ADDRESS]`, `/dev/rpmsgN` or
    /// `/dev/rpmsg_ctrlN:ADDRESS`. The library watches it with a thread, which blocks all signals.
    pub rpmsg: *const c_char,
    /// How long to wait for that endpoint to appear.
    pub rpmsg_wait_ms: u32,
    /// Instead of those two: a Unix socket of the type `SOCK_SEQPACKET` to connect to.
    pub socket_path: *const c_char,
    /// The most bytes in a packet: at least 64. Zero means 496.
    pub packet_bytes: usize,
    /// As in `sp_window_file`. Neither matters if the channel is only a window's doorbell.
    pub heartbeat_ms: u32,
    pub as_agent: bool,
}

impl sp_channel {
    /// # Safety
    /// Its strings follow the C contract.
    pub(crate) unsafe fn open(&self) -> Outcome<Box<dyn Channel>> {
        // SAFETY: by the caller's promise.
        let [rpmsg, socket] = [self.rpmsg, self.socket_path].map(|text| unsafe { path(text) });
        let bytes = if self.packet_bytes == 0 { RPMSG_PACKET_BYTES } else { self.packet_bytes };
        Ok(match (rpmsg, socket) {
            (Some(name), None) => {
                let name = name.to_str().ok_or(Failure::Invalid("an RPMsg name is in UTF-8"))?;
                let wait = Duration::from_millis(self.rpmsg_wait_ms.into());
                Box::new(Rpmsg::open(name, wait)?.with_packet_bytes(bytes))
            }
            (Some(_), Some(_)) => {
                return Err(Failure::Invalid("a channel is an RPMsg endpoint or a socket"));
            }
            (None, socket) => {
                let socket = SeqPacket::connect(given(socket, "rpmsg or socket_path")?)?;
                Box::new(socket.with_packet_bytes(bytes))
            }
        })
    }
}

/// As `sp_init_window`, where the sides share no memory, and a channel carries the window.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_init_channel(
    config: Option<&sp_config>,
    channel: Option<&sp_channel>,
    client: Option<&mut MaybeUninit<*mut sp_client>>,
) -> sp_status {
    call(|| {
        let (config, client) = (configure(config)?, given(client, "client")?);
        let channel = given(channel, "channel")?;
        // SAFETY: by the C contract.
        let window = Window::over(unsafe { channel.open() }?)?;
        client.write(join_window(&config, window, channel.heartbeat_ms, channel.as_agent)?);
        Ok(())
    })
}

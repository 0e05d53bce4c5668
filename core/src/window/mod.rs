//! Two ranks that share one range of memory: a host, and an agent such as a co-processor.
//!
//! The two need have nothing else in common: no word size, no atomics across cores, no coherent
//! caches and no order of booting. `docs/window-format.md` gives the format.
//!
//! | Layer | Files |
//! |---|---|
//! | The format, and checked views of the memory | `format`, `checksum`, `memory`, `hooks`, `access` |
//! | What every side does | `handshake`, `heartbeat`, `lanes`, `copy` |
//! | [`Agent`], which needs nothing more | `agent` |
//! | [`Window`], the platform of a full client | `setup`, `peer`, `side`, `link`, `echo`, `sleep`, `platform`, `direct` |
//! | An agent's [`Log`], and reading a window from outside | `log`, `view` |
//! | [`PacketLink`], the hooks of either where there is only a channel of packets | `packets` |

mod access;
mod agent;
mod checksum;
mod copy;
mod direct;
mod echo;
mod format;
mod handshake;
mod heartbeat;
mod hooks;
mod lanes;
mod link;
#[allow(missing_docs, reason = "its formats are public only through `internal`")]
mod log;
mod memory;
mod packets;
mod peer;
mod platform;
mod setup;
mod side;
mod sleep;
#[allow(missing_docs, reason = "public only through `internal`")]
pub mod view;

pub use self::agent::{Agent, AgentPayload, AgentSetup, AgentWindow, Event, Incoming};
pub use self::direct::DirectWindow;
pub use self::format::{AGENT, HOST, WINDOW_FORMAT};
pub use self::hooks::WindowHooks;
pub use self::log::{Log, LogWriter};
pub use self::memory::{PrivateMemory, WindowMemory};
pub use self::packets::{
    LEAST_PACKET_BYTES, LinkMemory, PacketHooks, PacketLink, RPMSG_PACKET_BYTES,
};
pub use self::platform::Window;
pub use self::setup::WindowSetup;

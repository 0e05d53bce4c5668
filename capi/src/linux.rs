//! Joining a job, or the other side of a window.

use std::ffi::{CStr, OsStr, c_char};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use standpipe::window::{ChannelDoorbell, Polling, Register, Uio, Window};
use standpipe::{Config, JobError};
use standpipe_core::VERSION;
use standpipe_core::internal::VIEW_LAYOUT;

use crate::arguments::given;
use crate::channel::sp_channel;
use crate::client::{sp_client, sp_open};
use crate::config::sp_config;
use crate::context::sp_context;
use crate::failure::{Failure, Outcome, call};
use crate::handlers::on_long;
use crate::runtime::Runtime;
use crate::status::{SP_MISMATCH, sp_status};

/// A window in a file, and its doorbells. A side without any looks for itself, now and then.
#[repr(C)]
pub struct sp_window_file {
    /// A UIO map such as `/dev/uio0:1`, a PCI resource, or an emulator's memory.
    pub path: *const c_char,
    /// A multiple of 64.
    pub offset: u64,
    pub len: usize,
    /// A UIO device whose interrupt says that the other side has rung, or null. One that has to be
    /// enabled or cleared needs `sp_init_device`.
    pub uio_path: *const c_char,
    /// A file with a 32-bit register that rings the other side, or null.
    pub register_path: *const c_char,
    pub register_offset: u64,
    pub register_value: u32,
    /// Instead of those two: a Unix socket to connect to, on which each byte is a ring.
    pub socket_path: *const c_char,
    /// Unless it is zero, the other side is lost once it has not polled for this long.
    pub heartbeat_ms: u32,
    /// This program is the agent, whose limits shape the window, and not the host.
    pub as_agent: bool,
    /// Instead of any other doorbell: a channel on which each packet is a ring, or null.
    pub doorbell_channel: *const sp_channel,
}

pub(crate) fn configure(own: Option<&sp_config>) -> Outcome<Config> {
    let (own, mut config) = (own.copied().unwrap_or_default(), Config::from_env()?);
    let limits = own.limits;
    for (value, set) in [
        (limits.contexts, Config::contexts as fn(Config, usize) -> Config),
        (limits.handlers, Config::handlers),
        (limits.ring_slots, Config::ring_slots),
        (limits.ring_bytes, Config::ring_bytes),
        (limits.medium, Config::medium),
        (limits.descriptors, Config::descriptors),
        (limits.allocations, Config::allocations),
        (limits.exposures, Config::exposures),
        (limits.teams, Config::teams),
        (limits.scratch, Config::scratch),
    ] {
        if value != 0 {
            config = set(config, value);
        }
    }
    if limits.segment != 0 {
        config = config.segment(limits.segment);
    }
    Ok(match own.pin_budget()? {
        Some(budget) => config.firehose(budget, Arc::new(own.pinner)),
        None => config,
    })
}

/// # Safety
/// It is null, or a C string that lasts for `'a`.
pub(crate) unsafe fn path<'a>(text: *const c_char) -> Option<&'a Path> {
    // SAFETY: by the caller's promise.
    (!text.is_null())
        .then(|| Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(text) }.to_bytes())))
}

/// # Safety
/// Its strings follow the C contract.
unsafe fn open(file: &sp_window_file) -> Outcome<Window> {
    let [memory, uio, register, socket] =
        [file.path, file.uio_path, file.register_path, file.socket_path]
            // SAFETY: by the caller's promise.
            .map(|text| unsafe { path(text) });
    let mut window = Window::open(given(memory, "path")?, file.offset, file.len)?;
    let register = register.map(|at| Register::open(at, file.register_offset, file.register_value));
    window = match (socket, uio.map(Uio::open).transpose()?, register.transpose()?) {
        (None, None, None) => window,
        (None, Some(uio), None) => window.doorbell(uio),
        (None, None, Some(register)) => window.doorbell((Polling, register)),
        (None, Some(uio), Some(register)) => window.doorbell((uio, register)),
        (Some(socket), None, None) => {
            window.doorbell(UnixStream::connect(socket).map_err(|source| JobError::System {
                action: format!("connect to {}", socket.display()),
                source,
            })?)
        }
        (Some(_), ..) => {
            return Err(Failure::Invalid("a socket is the doorbell in both directions"));
        }
    };
    // SAFETY: by the caller's promise.
    if let Some(channel) = unsafe { file.doorbell_channel.as_ref() } {
        if [file.uio_path, file.register_path, file.socket_path].iter().any(|it| !it.is_null()) {
            return Err(Failure::Invalid("a channel is the doorbell in both directions"));
        }
        // SAFETY: as above.
        window = window.doorbell(ChannelDoorbell::new(unsafe { channel.open() }?));
    }
    Ok(window)
}

/// Meets the other side of a window, with the two fields that each kind of window has in C.
pub(crate) fn join_window(
    config: &Config,
    mut window: Window,
    heartbeat_ms: u32,
    as_agent: bool,
) -> Outcome<*mut sp_client> {
    if heartbeat_ms != 0 {
        window = window.heartbeat(Duration::from_millis(heartbeat_ms.into()));
    }
    if as_agent {
        window = window.as_agent(false);
    }
    Ok(Runtime::WindowJob(config.window(window)?.into()).into_client())
}

/// Joins the job that `standpipe run`, `mpirun` or `srun` started, or makes a job of one.
#[unsafe(no_mangle)]
pub extern "C" fn sp_init(
    config: Option<&sp_config>,
    client: Option<&mut MaybeUninit<*mut sp_client>>,
) -> sp_status {
    call(|| {
        given(client, "client")?
            .write(Runtime::Job(configure(config)?.init()?.into()).into_client());
        Ok(())
    })
}

/// Joins the other side of a window, within `STANDPIPE_JOIN_TIMEOUT`. A host takes from its agent
/// the limits that both have to have. It gives `SP_BUSY` at once if a program has this side already.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_init_window(
    config: Option<&sp_config>,
    window: Option<&sp_window_file>,
    client: Option<&mut MaybeUninit<*mut sp_client>>,
) -> sp_status {
    call(|| {
        let (config, client) = (configure(config)?, given(client, "client")?);
        let file = given(window, "window")?;
        // SAFETY: by the C contract.
        let window = unsafe { open(file) }?;
        client.write(join_window(&config, window, file.heartbeat_ms, file.as_agent)?);
        Ok(())
    })
}

/// What `sp_open` stands for where the header has inline calls. It gives `SP_MISMATCH` if those were
/// compiled for another version of the library.
#[unsafe(no_mangle)]
pub extern "C" fn sp_open_for_(
    layout: u32,
    client: Option<&'static sp_client>,
    index: usize,
    cx: Option<&mut MaybeUninit<*mut sp_context>>,
) -> sp_status {
    if layout == VIEW_LAYOUT {
        return sp_open(client, index, cx);
    }
    call(|| {
        let text = format!(
            "the program's standpipe.h has layout {layout}, but this library, {VERSION}, has \
             {VIEW_LAYOUT}: compile it against the library's own header"
        );
        Err(Failure::Described(SP_MISMATCH, text))
    })
}

impl Runtime {
    fn into_client(self) -> *mut sp_client {
        let count = self.client().limits().contexts;
        let contexts = Box::from_iter(std::iter::repeat_with(sp_context::default).take(count));
        Box::into_raw(Box::new(sp_client {
            contexts: Box::leak(contexts).into(),
            on_long: Some(on_long),
            runtime: self,
        }))
    }
}

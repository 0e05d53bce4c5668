//! The choice of a window's protocols. Each has a function of its own, so that the linker keeps only
//! those that a program names.

use core::mem::MaybeUninit;

use standpipe_core::firehose::{Budget, Pinner};
use standpipe_core::port::{AGENT, Protocols, Setup, Suite, WindowSetup};
use standpipe_core::{Client, Limits, Result};

use crate::arguments::{given, slice};
use crate::failure::Outcome;
use crate::handlers::{OnLong, on_long};

/// A protocol for `sp_window_open_with`, with those that it builds on.
#[derive(Clone, Copy)]
pub struct sp_protocol {
    pub(super) suite: Suite,
    pub(super) on_long: Option<OnLong>,
    pub(super) pinning: Option<&'static Pinning>,
}

type PinWith = fn(
    &mut Client<'static>,
    Budget,
    &'static dyn Pinner,
    &'static mut [MaybeUninit<u8>],
) -> Result<()>;

/// The way to the cache of registrations, which is most of firehose's code.
pub(super) struct Pinning {
    pub bytes: fn(&Setup, &Budget) -> usize,
    pub start: PinWith,
}

const PINNING: &Pinning = &Pinning { bytes: Client::pinning_bytes, start: Client::pin_with };

impl sp_protocol {
    pub(super) const ALL: Self = Self::with_pinning(WindowSetup::new(AGENT, Limits::SMALL).suite);

    const fn of(suite: Suite) -> Self {
        let has_memory = suite.protocols().contains(Protocols::TRANSFERS);
        Self { suite, on_long: if has_memory { Some(on_long) } else { None }, pinning: None }
    }

    const fn with_pinning(suite: Suite) -> Self {
        Self { pinning: Some(PINNING), ..Self::of(suite) }
    }

    /// # Safety
    /// The list follows the C contract.
    pub(super) unsafe fn union(list: *const Option<&Self>, count: usize) -> Outcome<Self> {
        let mut all = const { Self::of(Suite::MESSAGES) };
        // SAFETY: by the caller's promise.
        for &protocol in unsafe { slice(list, count, "protocols") }? {
            let Self { suite, on_long, pinning } = given(protocol, "protocols")?;
            all = Self {
                suite: all.suite.with(*suite),
                on_long: all.on_long.or(*on_long),
                pinning: all.pinning.or(*pinning),
            };
        }
        Ok(all)
    }
}

/// `sp_token_send` copies a message aside while there is no room for it.
#[unsafe(no_mangle)]
pub extern "C" fn sp_protocol_deferred() -> &'static sp_protocol {
    &const { sp_protocol::of(Suite::DEFERRED) }
}

/// A segment and exposed memory, which the host can put to, get from and send long messages to.
#[unsafe(no_mangle)]
pub extern "C" fn sp_protocol_target() -> &'static sp_protocol {
    &const { sp_protocol::of(Suite::TARGET) }
}

/// `sp_protocol_target`, and puts and gets of the agent's own, with signals and handles.
#[unsafe(no_mangle)]
pub extern "C" fn sp_protocol_transfers() -> &'static sp_protocol {
    &const { sp_protocol::of(Suite::TRANSFERS) }
}

/// Strided, indexed and vector transfers.
#[unsafe(no_mangle)]
pub extern "C" fn sp_protocol_shapes() -> &'static sp_protocol {
    &const { sp_protocol::of(Suite::SHAPES) }
}

/// Teams and their collectives. `sp_finish` then waits for the host.
#[unsafe(no_mangle)]
pub extern "C" fn sp_protocol_teams() -> &'static sp_protocol {
    &const { sp_protocol::of(Suite::TEAMS) }
}

/// Remote atomics.
#[unsafe(no_mangle)]
pub extern "C" fn sp_protocol_atomics() -> &'static sp_protocol {
    &const { sp_protocol::of(Suite::ATOMICS) }
}

/// Allocation in the segment.
#[unsafe(no_mangle)]
pub extern "C" fn sp_protocol_heap() -> &'static sp_protocol {
    &const { sp_protocol::of(Suite::HEAP) }
}

/// A pinner, and pins.
#[unsafe(no_mangle)]
pub extern "C" fn sp_protocol_firehose() -> &'static sp_protocol {
    &const { sp_protocol::with_pinning(Suite::FIREHOSE) }
}

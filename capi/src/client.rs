//! One rank of a job.

use core::mem::MaybeUninit;

use standpipe_core::{Client, Limits};

use crate::arguments::given;
use crate::config::sp_limits;
use crate::context::sp_context;
use crate::failure::call;
use crate::handlers::Registration;
use crate::status::sp_status;
use crate::system::{self, Runtime, Table};

/// One rank of a job. Any thread or task may use it.
pub struct sp_client {
    // Declared first, so that they are dropped before the runtime that they borrow.
    pub(crate) contexts: Table<sp_context>,
    pub(crate) handlers: Table<Registration>,
    pub(crate) runtime: Runtime,
}

impl sp_client {
    pub(crate) fn core(&self) -> &Client<'static> {
        self.runtime.client()
    }
}

/// A client's place in its job, and the capacities in force.
#[repr(C)]
pub struct sp_info {
    pub rank: usize,
    pub ranks: usize,
    pub limits: sp_limits,
}

/// Describes a client.
#[unsafe(no_mangle)]
pub extern "C" fn sp_client_info(
    client: Option<&sp_client>,
    info: Option<&mut MaybeUninit<sp_info>>,
) -> sp_status {
    call(|| {
        let client = given(client, "client")?.core();
        let Limits {
            contexts,
            handlers,
            ring_slots,
            ring_bytes,
            medium,
            descriptors,
            allocations,
            exposures,
            teams,
            scratch,
            segment,
            ..
        } = *client.limits();
        let limits = sp_limits {
            contexts,
            handlers,
            ring_slots,
            ring_bytes,
            medium,
            descriptors,
            allocations,
            exposures,
            teams,
            scratch,
            segment,
        };
        given(info, "info")?.write(sp_info { rank: client.rank(), ranks: client.ranks(), limits });
        Ok(())
    })
}

/// Says why the other side of a window counts as gone, or `SP_OK` if it does not.
#[unsafe(no_mangle)]
pub extern "C" fn sp_link_status(client: Option<&sp_client>) -> sp_status {
    call(|| given(client, "client")?.runtime.link_status())
}

/// Ends the whole job with an exit status. It returns only if `client` is null.
#[unsafe(no_mangle)]
pub extern "C" fn sp_abort(client: Option<&sp_client>, status: u8) -> sp_status {
    call(|| given(client, "client")?.core().abort(status))
}

/// Ends a client and all that came from it. If a context has not finished, the rank's peers hear
/// that it is lost. It is refused while a context is inside a call. On firmware the `sp_window` ends
/// too, so first keep interrupts from using it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_close(client: *mut sp_client) -> sp_status {
    call(|| {
        // SAFETY: by the C contract.
        let contexts = &given(unsafe { client.as_ref() }, "client")?.contexts;
        contexts.iter().try_for_each(sp_context::check_idle)?;
        contexts.iter().try_for_each(sp_context::abandon)?;
        // SAFETY: no context borrows it any more, and by the C contract nothing uses it again.
        unsafe { system::destroy(client) };
        Ok(())
    })
}

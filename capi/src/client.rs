//! One rank of a job.

use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};

use standpipe_core::{Client, Limits};

use crate::arguments::given;
use crate::config::sp_limits;
use crate::context::sp_context;
use crate::failure::call;
use crate::handlers::OnLong;
use crate::runtime::Runtime;
use crate::status::sp_status;

/// One rank of a job. Any thread or task may use it.
pub struct sp_client {
    /// Boxed, or in the storage of an `sp_window`, as this client is. `sp_close` drops them.
    pub(crate) contexts: NonNull<[sp_context]>,
    pub(crate) on_long: Option<OnLong>,
    pub(crate) runtime: Runtime,
}

impl sp_client {
    pub(crate) fn core(&self) -> &Client<'static> {
        self.runtime.client()
    }

    fn contexts(&self) -> &[sp_context] {
        // SAFETY: the contexts last until `sp_close`, and only that takes them exclusively.
        unsafe { self.contexts.as_ref() }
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

/// Opens the context with this index, once. Register handlers first, and open all of a rank's
/// contexts before any finishes. Context 0 serves peers, allocates and calls collectives.
#[unsafe(no_mangle)]
pub extern "C" fn sp_open(
    client: Option<&'static sp_client>,
    index: usize,
    cx: Option<&mut MaybeUninit<*mut sp_context>>,
) -> sp_status {
    call(|| {
        let (client, cx) = (given(client, "client")?, given(cx, "cx")?);
        let contexts = client.contexts().len();
        let missing = standpipe_core::Error::NoSuchContext { context: index, contexts };
        let own = client.contexts().get(index).ok_or(missing)?;
        own.open(&client.runtime, index)?;
        cx.write(ptr::from_ref(own).cast_mut());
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
/// that it is lost. It is refused while a context is inside a call. Its `sp_window`, if any, ends
/// too, so first keep interrupts from using it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_close(client: *mut sp_client) -> sp_status {
    call(|| {
        // SAFETY: by the C contract.
        let own = given(unsafe { client.as_ref() }, "client")?;
        own.contexts().iter().try_for_each(sp_context::check_idle)?;
        own.contexts().iter().try_for_each(sp_context::abandon)?;
        let contexts = own.contexts.as_ptr();
        // SAFETY: no context borrows the client any more, and by the C contract nothing uses either
        // again. Both were boxed, unless they are in storage that is C's to reuse.
        unsafe {
            match own.runtime {
                Runtime::Placed(_) => (contexts.drop_in_place(), client.drop_in_place()),
                #[cfg(target_os = "linux")]
                _ => (drop(Box::from_raw(contexts)), drop(Box::from_raw(client))),
            };
        }
        Ok(())
    })
}

//! Remote pointers, allocation, and exposed memory.

use core::ffi::c_void;
use core::mem::MaybeUninit;

use bytemuck::{Pod, must_cast};
use standpipe_core::{Exposed, Remote, Symmetric, TeamId};

use crate::arguments::{Loan, given};
use crate::client::sp_client;
use crate::context::{sp_context, with_context};
use crate::failure::call;
use crate::opaque::Opaque;
use crate::status::sp_status;
use crate::teams::take_turn;

/// A run of bytes in some rank's memory. It can travel in a message, also to Rust as a `Remote`, and
/// is checked at each use.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sp_remote {
    pub bits: [u64; 3],
}

impl sp_remote {
    pub(crate) fn typed<T: Pod>(self) -> Remote<T> {
        must_cast(self.bits)
    }
}

impl From<Remote<u8>> for sp_remote {
    fn from(remote: Remote<u8>) -> Self {
        Self { bits: must_cast(remote) }
    }
}

/// An allocation that has the same place and size on every rank.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sp_symmetric {
    pub bits: [u64; 3],
}

impl sp_symmetric {
    fn bytes(self) -> Symmetric<u8> {
        must_cast(self.bits)
    }
}

/// Memory that this rank has opened to its peers.
#[repr(C)]
pub struct sp_exposure {
    /// All of it, for any rank.
    pub remote: sp_remote,
    pub opaque: [MaybeUninit<u64>; 16],
}

type Exposure = Exposed<'static, u8, Loan>;

impl Opaque for Exposure {
    const MARK: u64 = u64::from_le_bytes(*b"sp expos");
    const ABSENT: &'static str = "the exposure is not open";
}

/// The copy of a symmetric allocation on one rank.
#[unsafe(no_mangle)]
pub extern "C" fn sp_on_rank(block: sp_symmetric, rank: usize) -> sp_remote {
    block.bytes().on(rank).into()
}

/// A part of a run. If it leaves the run, using it gives `SP_OUT_OF_BOUNDS`.
#[unsafe(no_mangle)]
pub extern "C" fn sp_slice(remote: sp_remote, offset: usize, len: usize) -> sp_remote {
    remote.typed().slice(offset..offset.saturating_add(len)).into()
}

/// The rank that has the memory.
#[unsafe(no_mangle)]
pub extern "C" fn sp_remote_rank(remote: sp_remote) -> usize {
    remote.typed::<u8>().rank()
}

/// The bytes in a run.
#[unsafe(no_mangle)]
pub extern "C" fn sp_remote_len(remote: sp_remote) -> usize {
    remote.typed::<u8>().len()
}

/// Allocates zeroed bytes on every rank, aligned to 64. Each rank calls it with the same size.
#[unsafe(no_mangle)]
pub extern "C" fn sp_alloc(
    cx: Option<&sp_context>,
    len: usize,
    block: Option<&mut MaybeUninit<sp_symmetric>>,
) -> sp_status {
    with_context(cx, |cx| {
        take_turn(cx, TeamId::WORLD, |cx| {
            given(block, "block")?.write(sp_symmetric { bits: must_cast(cx.alloc::<u8>(len)?) });
            Ok(())
        })
    })
}

/// Frees a symmetric allocation. Each rank calls it. Pointers to it then give `SP_STALE`.
#[unsafe(no_mangle)]
pub extern "C" fn sp_free(cx: Option<&sp_context>, block: sp_symmetric) -> sp_status {
    with_context(cx, |cx| Ok(cx.free(block.bytes())?))
}

/// Allocates zeroed bytes on this rank alone, aligned to 64.
#[unsafe(no_mangle)]
pub extern "C" fn sp_alloc_local(
    cx: Option<&sp_context>,
    len: usize,
    block: Option<&mut MaybeUninit<sp_remote>>,
) -> sp_status {
    with_context(cx, |cx| {
        given(block, "block")?.write(cx.alloc_local(len)?.into());
        Ok(())
    })
}

/// Frees what `sp_alloc_local` gave.
#[unsafe(no_mangle)]
pub extern "C" fn sp_free_local(cx: Option<&sp_context>, block: sp_remote) -> sp_status {
    with_context(cx, |cx| Ok(cx.free_local(block.typed::<u8>())?))
}

/// Gives the address of this rank's own writable memory, or of a segment that is mapped here. Order
/// its use against peers' with a barrier, a signal or a message.
/// In this rank's own segment, only live blocks are accessible there, and only until it finishes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_address(
    cx: Option<&sp_context>,
    at: sp_remote,
    address: Option<&mut MaybeUninit<*mut c_void>>,
) -> sp_status {
    with_context(cx, |cx| {
        // SAFETY: the slice is never read or written: only its address is kept.
        given(address, "address")?
            .write(unsafe { cx.view_mut::<u8>(at.typed()) }?.as_mut_ptr().cast());
        Ok(())
    })
}

/// Opens memory to peers' gets, and to their puts if it is `writable`. It has to stay valid until
/// `sp_withdraw` has succeeded. Order your own use of it as for `sp_address`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_expose(
    client: Option<&'static sp_client>,
    memory: *const c_void,
    len: usize,
    writable: bool,
    exposure: Option<&mut MaybeUninit<sp_exposure>>,
) -> sp_status {
    call(|| {
        let (client, exposure) = (given(client, "client")?.core(), given(exposure, "exposure")?);
        // SAFETY: the caller keeps it valid, and it is borrowed mutably only if it is writable.
        let loan = unsafe { Loan::new(memory, len, "memory") }?;
        let exposed: Exposure =
            if writable { client.expose(loan) } else { client.expose_read_only(loan) }?;
        exposure.write(sp_exposure { remote: exposed.remote().into(), opaque: exposed.pack() });
        Ok(())
    })
}

/// Closes exposed memory, and polls until no peer can reach it. After an error, call it again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_withdraw(
    cx: Option<&sp_context>,
    exposure: Option<&mut sp_exposure>,
) -> sp_status {
    with_context(cx, |cx| {
        let words = &mut given(exposure, "exposure")?.opaque;
        // SAFETY: by the C contract.
        cx.withdraw(unsafe { Exposure::take(words) }?).map(drop).map_err(|failed| {
            if let Some(exposed) = failed.buffer {
                *words = exposed.pack();
            }
            failed.error.into()
        })
    })
}

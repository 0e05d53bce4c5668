//! Handles of transfers and collectives in flight.

use core::mem::MaybeUninit;
use core::ptr;

use standpipe_core::Handle;

use crate::arguments::given;
use crate::context::{Cx, sp_context, with_context};
use crate::failure::{Failure, Outcome, call};
use crate::opaque::Opaque;
use crate::status::sp_status;

/// A transfer or a collective in flight. Its buffers stay valid and untouched until `sp_wait` has
/// ended it, which one that gives `SP_NULL`, `SP_BUSY` or `SP_INVALID` has not.
#[repr(C)]
pub struct sp_handle {
    pub opaque: [MaybeUninit<u64>; 12],
}

/// What an `sp_handle` can hold.
pub(crate) trait InFlight {
    fn is_done(&self) -> bool;

    fn wait(self, cx: &mut Cx) -> Outcome;
}

impl<B> InFlight for Handle<'static, B> {
    fn is_done(&self) -> bool {
        Handle::is_done(self)
    }

    fn wait(self, cx: &mut Cx) -> Outcome {
        Ok(cx.wait(self).map(drop)?)
    }
}

/// The methods of one [`InFlight`] type, so that firmware links only those of the calls that it
/// makes. Each has to be given the words of a [`Packed`] of that type.
struct Methods {
    is_done: unsafe fn(&[MaybeUninit<u64>]) -> Outcome<bool>,
    wait: unsafe fn(&mut [MaybeUninit<u64>], &mut Cx) -> Outcome,
}

/// A `Packed<()>` is the front of any other.
#[repr(C)]
struct Packed<T> {
    methods: &'static Methods,
    /// The address of the context that started it.
    owner: usize,
    operation: T,
}

impl<T> Opaque for Packed<T> {
    const MARK: u64 = u64::from_le_bytes(*b"sp handl");
    const ABSENT: &'static str = "the handle has no transfer or collective";
}

fn identity(cx: Option<&sp_context>) -> usize {
    cx.map_or(0, |cx| ptr::from_ref(cx).addr())
}

impl sp_handle {
    pub(crate) fn new<T: InFlight>(cx: Option<&sp_context>, operation: T) -> Self {
        let methods = const {
            &Methods {
                // SAFETY: by the promise of their callers.
                is_done: |words| Ok(unsafe { Packed::<T>::peek(words) }?.operation.is_done()),
                // SAFETY: as above.
                wait: |words, cx| unsafe { Packed::<T>::take(words) }?.operation.wait(cx),
            }
        };
        Self { opaque: Packed { methods, owner: identity(cx), operation }.pack() }
    }
}

/// Says whether a transfer or a collective has ended. It does not poll.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_test(
    handle: Option<&sp_handle>,
    is_done: Option<&mut MaybeUninit<bool>>,
) -> sp_status {
    call(|| {
        let words = &given(handle, "handle")?.opaque;
        // SAFETY: by the C contract, and the methods are those of the words.
        let has_ended = unsafe { (Packed::<()>::peek(words)?.methods.is_done)(words) }?;
        given(is_done, "is_done")?.write(has_ended);
        Ok(())
    })
}

/// Polls until a transfer or a collective of this context's has ended, and gives its result. Call it
/// once for each.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_wait(
    cx: Option<&sp_context>,
    handle: Option<&mut sp_handle>,
) -> sp_status {
    let caller = identity(cx);
    with_context(cx, |cx| {
        let words = &mut given(handle, "handle")?.opaque;
        // SAFETY: by the C contract.
        let &Packed { methods, owner, operation: () } = unsafe { Packed::peek(words) }?;
        if owner != caller {
            return Err(Failure::Invalid("the handle belongs to another context"));
        }
        // SAFETY: the methods are those of the words.
        unsafe { (methods.wait)(words, cx) }
    })
}

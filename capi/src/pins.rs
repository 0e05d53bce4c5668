//! Local and remote pins.

use core::ffi::c_void;
use core::mem::MaybeUninit;

use standpipe_core::firehose::{Access, Amount, IoAddresses, Pin, PinFlags, Pinnable, RemotePin};

use crate::arguments::{User, array, given};
use crate::client::sp_client;
use crate::context::{sp_context, with_context};
use crate::failure::{Failure, Outcome, call, call_noting};
use crate::memory::sp_remote;
use crate::opaque::Opaque;
use crate::pinner::{sp_amount, sp_region};
use crate::status::sp_status;

/// What a pin does about memory that is not pinned yet.
pub type sp_miss = u32;
/// Pins it, and evicts if it must.
pub const SP_FILL: sp_miss = 0;
/// Gives `SP_NOT_PINNED`. It calls no hook, and sends nothing.
pub const SP_TRY: sp_miss = 1;
/// As `SP_TRY`, but settles for a piece with the lowest pinned page.
pub const SP_TRY_PARTIAL: sp_miss = 2;

const NOT_A_MISS: Failure = Failure::Invalid("that is not an sp_miss");

/// Memory that stays pinned until `sp_release`.
#[repr(C)]
pub struct sp_pin {
    /// In its owner's address space: whole pages of a local pin, and the very bytes of a remote one.
    pub region: sp_region,
    /// What the `pin` hook gave, or for a remote pin the `bind` hook.
    pub key: usize,
    pub opaque: [MaybeUninit<u64>; 12],
}

enum AnyPin {
    Local(Pin<'static>),
    Remote(RemotePin),
}

impl Opaque for AnyPin {
    const MARK: u64 = u64::from_le_bytes(*b"sp pin  ");
    const ABSENT: &'static str = "the pin holds nothing";
}

impl From<Pin<'static>> for sp_pin {
    fn from(pin: Pin<'static>) -> Self {
        Self { region: pin.region().into(), key: pin.key(), opaque: AnyPin::Local(pin).pack() }
    }
}

impl From<RemotePin> for sp_pin {
    fn from(pin: RemotePin) -> Self {
        let region = sp_region { address: pin.address(), len: pin.range().len() as u64 };
        Self { region, key: pin.key(), opaque: AnyPin::Remote(pin).pack() }
    }
}

/// What a rank's cache has pinned, and has done so far.
#[repr(C)]
pub struct sp_usage {
    pub pinned: sp_amount,
    /// The part of that which peers hold.
    pub granted: sp_amount,
    pub pins: usize,
    pub evictions: usize,
}

/// # Safety
/// The memory is mapped, and `sp_invalidate` is called before it is unmapped.
unsafe fn pinnable(
    memory: *const c_void,
    len: usize,
    writable: bool,
) -> Outcome<Pinnable<'static>> {
    let access = if writable { Access::Write } else { Access::Read };
    array(memory.cast::<u8>(), len, "memory")?;
    // SAFETY: by the caller's promise.
    Ok(unsafe { Pinnable::raw(memory.cast(), len, access) })
}

/// Pins this rank's own memory. The registration is cached, so call `sp_invalidate` before that
/// memory is freed or unmapped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_pin_local(
    cx: Option<&sp_context>,
    memory: *const c_void,
    len: usize,
    writable: bool,
    miss: sp_miss,
    pin: Option<&mut MaybeUninit<sp_pin>>,
) -> sp_status {
    with_context(cx, |cx| {
        // SAFETY: that is this function's contract.
        let (memory, pin) = (unsafe { pinnable(memory, len, writable) }?, given(pin, "pin")?);
        let client = cx.client();
        let holder = match &mut cx.state_mut().holder {
            Some(holder) => holder,
            vacant => vacant.insert(client.firehose()?.holder()?),
        };
        let held = match miss {
            SP_FILL => Some(holder.pin(memory)?),
            SP_TRY => holder.try_pin(memory),
            SP_TRY_PARTIAL => holder.try_pin_partial(memory),
            _ => return Err(NOT_A_MISS),
        };
        pin.write(held.ok_or(Failure::NotPinned)?.into());
        Ok(())
    })
}

/// Pins memory from the prepinned allowance, until it is invalidated.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_prepin(
    client: Option<&sp_client>,
    memory: *const c_void,
    len: usize,
    writable: bool,
) -> sp_status {
    // SAFETY: its contract is that of `sp_pin_local`.
    let memory = unsafe { pinnable(memory, len, writable) };
    call(|| Ok(given(client, "client")?.core().firehose()?.prepin(memory?)?))
}

/// Pins another rank's exposed memory. A miss polls until that rank's context 0 has answered.
#[unsafe(no_mangle)]
pub extern "C" fn sp_pin_remote(
    cx: Option<&sp_context>,
    range: sp_remote,
    miss: sp_miss,
    pin: Option<&mut MaybeUninit<sp_pin>>,
) -> sp_status {
    with_context(cx, |cx| {
        let (range, pin) = (range.typed::<u8>(), given(pin, "pin")?);
        let held = match miss {
            SP_FILL => Some(cx.pin(range)?),
            SP_TRY => cx.try_pin(range)?,
            SP_TRY_PARTIAL => cx.try_pin_partial(range)?,
            _ => return Err(NOT_A_MISS),
        };
        pin.write(held.ok_or(Failure::NotPinned)?.into());
        Ok(())
    })
}

/// Starts a remote pin. Unless this fails, `done` runs once from a later poll, as a handler would.
/// It gets an error and null, or a pin to release or to copy and keep. This polls while there is no
/// room for the request, so an interrupt cannot call it.
#[unsafe(no_mangle)]
pub extern "C" fn sp_start_pin(
    cx: Option<&sp_context>,
    range: sp_remote,
    done: Option<extern "C" fn(status: sp_status, pin: *mut sp_pin, user: *mut c_void)>,
    user: *mut c_void,
) -> sp_status {
    with_context(cx, |cx| {
        let (done, user) = (given(done, "done")?, User::new(user));
        // Without `RETURN_IF_PINNED`, no pin comes back here.
        let _ =
            cx.start_pin(range.typed::<u8>(), PinFlags::empty(), move |state, _, outcome| {
                let mut pin = None;
                let status = call_noting(Some(state.last_failure), || {
                    pin = Some(sp_pin::from(outcome?));
                    Ok(())
                });
                done(
                    status,
                    pin.as_mut().map_or(core::ptr::null_mut(), core::ptr::from_mut),
                    user.pointer(),
                );
            })?;
        Ok(())
    })
}

/// Gives the I/O address of the first byte of a pin's `region`, with `sp_io_pinner` or a `dma` device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_io_address(
    pin: Option<&sp_pin>,
    address: Option<&mut MaybeUninit<u64>>,
) -> sp_status {
    call(|| {
        // SAFETY: by the C contract.
        given(address, "address")?.write(
            match unsafe { AnyPin::peek(&given(pin, "pin")?.opaque) }? {
                AnyPin::Local(pin) => pin.key() as u64,
                AnyPin::Remote(pin) => IoAddresses::of(pin),
            },
        );
        Ok(())
    })
}

/// Ends a pin, whose registration stays cached. Any thread, interrupt, handler or hook may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_release(
    client: Option<&sp_client>,
    pin: Option<&mut sp_pin>,
) -> sp_status {
    call(|| {
        let client = given(client, "client")?.core();
        // SAFETY: by the C contract.
        match unsafe { AnyPin::take(&mut given(pin, "pin")?.opaque) }? {
            AnyPin::Local(pin) => drop(pin),
            AnyPin::Remote(pin) => client.release_pins([pin]),
        }
        Ok(())
    })
}

/// Marks the registrations that overlap a range, which are then never hit again. It calls no hook,
/// so an interrupt or a hook may call it.
#[unsafe(no_mangle)]
pub extern "C" fn sp_invalidate(
    client: Option<&sp_client>,
    memory: *const c_void,
    len: usize,
) -> sp_status {
    call(|| {
        array(memory.cast::<u8>(), len, "memory")?;
        given(client, "client")?.core().firehose()?.invalidate(memory.cast(), len);
        Ok(())
    })
}

/// Unpins what is invalid and not held.
#[unsafe(no_mangle)]
pub extern "C" fn sp_reap(client: Option<&sp_client>) -> sp_status {
    call(|| {
        given(client, "client")?.core().firehose()?.reap();
        Ok(())
    })
}

/// Describes this rank's cache.
#[unsafe(no_mangle)]
pub extern "C" fn sp_pin_usage(
    client: Option<&sp_client>,
    usage: Option<&mut MaybeUninit<sp_usage>>,
) -> sp_status {
    call(|| {
        let now = given(client, "client")?.core().firehose()?.usage();
        let [pinned, granted] =
            [now.pinned, now.granted].map(|Amount { bytes, regions }| sp_amount { bytes, regions });
        given(usage, "usage")?.write(sp_usage {
            pinned,
            granted,
            pins: now.pins,
            evictions: now.evictions,
        });
        Ok(())
    })
}

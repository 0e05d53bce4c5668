//! A PCI device that is bound to `vfio-pci`.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::sync::OnceLock;

use standpipe::window::{Registers, Vfio};

use crate::arguments::given;
use crate::failure::{Failure, Outcome, call};
use crate::status::sp_status;

/// An open PCI device: its BARs, its interrupts, and its IOMMU.
pub struct sp_vfio {
    pub(super) device: Vfio,
    /// Each is mapped at its first use.
    bars: [OnceLock<Registers>; 6],
}

impl sp_vfio {
    pub(super) fn registers(&self, bar: u32) -> Outcome<&Registers> {
        let place = self.bars.get(bar as usize).ok_or(Failure::Invalid("a BAR is 0 to 5"))?;
        if let Some(registers) = place.get() {
            return Ok(registers);
        }
        let registers = self.device.registers(bar)?;
        Ok(place.get_or_init(|| registers))
    }
}

/// Opens the device at an address such as `0000:01:00.0`. The kernel resets it, if it can.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_vfio_open(
    address: *const c_char,
    device: Option<&mut MaybeUninit<*mut sp_vfio>>,
) -> sp_status {
    call(|| {
        let place = given(device, "device")?;
        // SAFETY: by the C contract.
        let address =
            given((!address.is_null()).then(|| unsafe { CStr::from_ptr(address) }), "address")?;
        let device = Vfio::open(&address.to_string_lossy())?;
        place.write(Box::into_raw(Box::new(sp_vfio { device, bars: Default::default() })));
        Ok(())
    })
}

/// Ends this handle. The device stays open for a client that uses it, until `sp_close`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_vfio_close(device: *mut sp_vfio) -> sp_status {
    call(|| {
        let device = given(std::ptr::NonNull::new(device), "device")?;
        // SAFETY: it came from `sp_vfio_open`, and is not used again.
        drop(unsafe { Box::from_raw(device.as_ptr()) });
        Ok(())
    })
}

/// Reads the 32-bit register at an offset of a BAR.
#[unsafe(no_mangle)]
pub extern "C" fn sp_vfio_read(
    device: Option<&sp_vfio>,
    bar: u32,
    offset: usize,
    value: Option<&mut MaybeUninit<u32>>,
) -> sp_status {
    call(|| {
        given(value, "value")?.write(given(device, "device")?.registers(bar)?.read(offset)?);
        Ok(())
    })
}

/// Writes the 32-bit register at an offset of a BAR, as to load and start the agent.
#[unsafe(no_mangle)]
pub extern "C" fn sp_vfio_write(
    device: Option<&sp_vfio>,
    bar: u32,
    offset: usize,
    value: u32,
) -> sp_status {
    call(|| Ok(given(device, "device")?.registers(bar)?.write(offset, value)?))
}

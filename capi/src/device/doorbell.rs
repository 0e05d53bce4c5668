//! The doorbell of a window in a device: an interrupt, and a mailbox's registers.

use standpipe::window::{
    Doorbell, Interrupt, Mailbox, MailboxSetup, Polling, RegisterAccess, Uio, Window,
};

use super::sp_device_window;
use crate::arguments::{given, slice};
use crate::failure::{Failure, Outcome};
use crate::linux::path;

/// What is done to a 32-bit register.
pub type sp_access_kind = u32;
pub const SP_WRITE: sp_access_kind = 0;
/// Drops the value: to take a word out of a FIFO, or to complete a posted write.
pub const SP_READ: sp_access_kind = 1;
/// Reads, sets the bits of `value`, and writes.
pub const SP_SET_BITS: sp_access_kind = 2;
/// Reads, clears the bits of `value`, and writes.
pub const SP_CLEAR_BITS: sp_access_kind = 3;

/// One access to the register at an offset in bytes.
#[repr(C)]
pub struct sp_access {
    pub kind: sp_access_kind,
    pub offset: usize,
    pub value: u32,
}

/// Accesses that run in order.
#[repr(C)]
pub struct sp_accesses {
    pub list: *const sp_access,
    pub count: usize,
}

/// How a PCI device interrupts.
pub type sp_pci_interrupt = u32;
pub const SP_NO_PCI_INTERRUPT: sp_pci_interrupt = 0;
pub const SP_MSI_X: sp_pci_interrupt = 1;
pub const SP_MSI: sp_pci_interrupt = 2;
/// It is level-triggered, and so needs `clear`.
pub const SP_INTX: sp_pci_interrupt = 3;

impl sp_accesses {
    /// # Safety
    /// The list follows the C contract.
    unsafe fn to_vec(&self) -> Outcome<Vec<RegisterAccess>> {
        let convert = |&sp_access { kind, offset, value }| match kind {
            SP_WRITE => Ok(RegisterAccess::Write(offset, value)),
            SP_READ => Ok(RegisterAccess::Read(offset)),
            SP_SET_BITS => Ok(RegisterAccess::SetBits(offset, value)),
            SP_CLEAR_BITS => Ok(RegisterAccess::ClearBits(offset, value)),
            _ => Err(Failure::Invalid("that is not an sp_access_kind")),
        };
        // SAFETY: by the caller's promise.
        unsafe { slice(self.list, self.count, "list") }?.iter().map(convert).collect()
    }
}

/// Each method's `self` follows the C contract, which is its condition for safety.
impl sp_device_window<'_> {
    pub(super) unsafe fn add_doorbell(&self, window: Window) -> Outcome<Window> {
        let device =
            || Outcome::Ok(&given(self.registers.vfio.or(self.memory.vfio), "vfio")?.device);
        // SAFETY: by the caller's promise.
        unsafe {
            match (path(self.uio_path), self.pci_interrupt) {
                (None, SP_NO_PCI_INTERRUPT) if self.drives_interrupt() => {
                    Err(Failure::Invalid("`enable` and `clear` need an interrupt"))
                }
                (None, SP_NO_PCI_INTERRUPT) => self.waiting_by(Polling, window),
                (Some(uio), SP_NO_PCI_INTERRUPT) => self.woken_by(Uio::open(uio)?, window),
                (Some(_), _) => Err(Failure::Invalid("a window has one interrupt: UIO's or PCI's")),
                (None, SP_MSI_X) => self.woken_by(device()?.msix(self.vector)?, window),
                (None, SP_MSI) => self.woken_by(device()?.msi(self.vector)?, window),
                (None, SP_INTX) => self.waiting_by(self.mailbox(device()?.intx()?)?, window),
                _ => Err(Failure::Invalid("that is not an sp_pci_interrupt")),
            }
        }
    }

    fn drives_interrupt(&self) -> bool {
        self.enable.count != 0 || self.clear.count != 0
    }

    unsafe fn woken_by(
        &self,
        interrupt: impl Interrupt + Doorbell + 'static,
        window: Window,
    ) -> Outcome<Window> {
        // SAFETY: by the caller's promise.
        unsafe {
            match self.drives_interrupt() {
                true => self.waiting_by(self.mailbox(interrupt)?, window),
                false => self.waiting_by(interrupt, window),
            }
        }
    }

    unsafe fn mailbox(&self, interrupt: impl Interrupt + 'static) -> Outcome<Mailbox> {
        // SAFETY: by the caller's promise.
        let (enable, clear, registers) =
            unsafe { (&self.enable.to_vec()?, &self.clear.to_vec()?, self.registers.registers()?) };
        Ok(Mailbox::new(interrupt, registers, MailboxSetup { enable, clear, ring: &[] })?)
    }

    unsafe fn waiting_by(&self, wait: impl Doorbell + 'static, window: Window) -> Outcome<Window> {
        if self.ring.count == 0 {
            return Ok(window.doorbell(wait));
        }
        let place =
            if self.ring_registers.is_given() { &self.ring_registers } else { &self.registers };
        // SAFETY: by the caller's promise.
        let (registers, ring) = unsafe { (place.registers()?, self.ring.to_vec()?) };
        Ok(window.doorbell((wait, Mailbox::ringing(registers, &ring)?)))
    }
}

//! A doorbell that drives a hardware mailbox, by register accesses that its user lists.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Mutex, PoisonError};

use standpipe_core::Error;

use super::{Doorbell, Registers};
use crate::Result;

/// A device's interrupt, as a kernel driver hands it on. The descriptor is readable once the
/// interrupt has fired. No method waits.
pub trait Interrupt: AsFd + Send + Sync {
    /// Takes the interrupts that made the descriptor readable, if there are any.
    fn take(&self) -> io::Result<()>;

    /// Lets the next interrupt through, where the kernel masks the line at each.
    fn unmask(&self) -> io::Result<()> {
        Ok(())
    }

    /// Whether it is known to fire again and again until the device is cleared.
    fn is_level_triggered(&self) -> bool {
        false
    }
}

/// One access to a 32-bit register, at an offset in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RegisterAccess {
    /// Writes a value.
    Write(usize, u32),
    /// Reads, and drops the value: to take a word out of a FIFO, or to complete a posted write.
    Read(usize),
    /// Reads, sets these bits, and writes.
    SetBits(usize, u32),
    /// Reads, clears these bits, and writes.
    ClearBits(usize, u32),
}

/// What a [`Mailbox`] does to its registers, from the chip's manual. Each list runs in order.
#[derive(Clone, Copy, Debug, Default)]
pub struct MailboxSetup<'a> {
    /// Once, as the window opens: has the mailbox interrupt this side.
    pub enable: &'a [RegisterAccess],
    /// After each interrupt, and before the line is unmasked: has the mailbox lower it.
    pub clear: &'a [RegisterAccess],
    /// Interrupts the other side.
    pub ring: &'a [RegisterAccess],
}

/// A [`Doorbell`] on a hardware mailbox, whose interrupt has to be enabled and cleared.
pub struct Mailbox {
    interrupt: Option<Box<dyn Interrupt>>,
    registers: Registers,
    enable: Vec<RegisterAccess>,
    clear: Vec<RegisterAccess>,
    ring: Vec<RegisterAccess>,
    /// Held from the read to the write of a change of bits, as several contexts may make one.
    changing: Mutex<()>,
}

impl Mailbox {
    /// Checks the accesses, and makes none yet.
    pub fn new(
        interrupt: impl Interrupt + 'static,
        registers: Registers,
        setup: MailboxSetup<'_>,
    ) -> Result<Self> {
        if interrupt.is_level_triggered() && setup.clear.is_empty() {
            let problem = "a level-triggered interrupt needs accesses that clear it";
            return Err(Error::InvalidSetup(problem).into());
        }
        Self::checked(Some(Box::new(interrupt)), registers, setup)
    }

    /// A mailbox whose interrupt this program does not have. It rings, and a wait naps and looks.
    pub fn ringing(registers: Registers, ring: &[RegisterAccess]) -> Result<Self> {
        Self::checked(None, registers, MailboxSetup { ring, ..MailboxSetup::default() })
    }

    fn checked(
        interrupt: Option<Box<dyn Interrupt>>,
        registers: Registers,
        MailboxSetup { enable, clear, ring }: MailboxSetup<'_>,
    ) -> Result<Self> {
        use RegisterAccess::*;
        for access in [enable, clear, ring].concat() {
            let (Write(offset, _) | Read(offset) | SetBits(offset, _) | ClearBits(offset, _)) =
                access;
            registers.locate(offset)?;
        }
        let [enable, clear, ring] = [enable, clear, ring].map(<[_]>::to_vec);
        Ok(Self { interrupt, registers, enable, clear, ring, changing: Mutex::new(()) })
    }

    fn run(&self, accesses: &[RegisterAccess]) {
        let change = |offset, set: u32, cleared: u32| {
            let _alone = self.changing.lock().unwrap_or_else(PoisonError::into_inner);
            self.registers.write(offset, self.registers.read(offset)? & !cleared | set)
        };
        for &access in accesses {
            // `checked` has accepted every offset.
            let _ = match access {
                RegisterAccess::Write(offset, value) => self.registers.write(offset, value),
                RegisterAccess::Read(offset) => self.registers.read(offset).map(drop),
                RegisterAccess::SetBits(offset, bits) => change(offset, bits, 0),
                RegisterAccess::ClearBits(offset, bits) => change(offset, 0, bits),
            };
        }
    }
}

impl Doorbell for Mailbox {
    fn start(&self) -> io::Result<()> {
        self.run(&self.enable);
        // A ring that an earlier host left pending would keep an edge from ever coming.
        self.acknowledge()
    }

    fn ring(&self) {
        self.run(&self.ring);
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.interrupt.as_ref().map(|interrupt| interrupt.as_fd())
    }

    fn acknowledge(&self) -> io::Result<()> {
        let Some(interrupt) = &self.interrupt else { return Ok(()) };
        // In this order, a ring that comes after the clear leaves the descriptor readable.
        interrupt.take()?;
        self.run(&self.clear);
        interrupt.unmask()
    }
}

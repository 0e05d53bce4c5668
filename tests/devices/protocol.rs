//! What the card and its hosts agree on. `host.c` repeats it.

use standpipe::firehose::{Budget, IoAddresses};
use standpipe::{Message, Pod, Remote, Zeroable};

/// The card has an agent for each. Its number is that of its window in the BAR, and of its vector
/// in both directions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scene {
    MsiX,
    SecondVector,
    Msi,
    Intx,
    UioPlatform,
    UioPci,
    MappedSegments,
}

pub const VECTORS: usize = 8;
pub const WINDOW_BYTES: usize = 64 << 10;

impl Scene {
    /// Where the window is in the BAR. No window starts on a page.
    pub const fn offset(self) -> u64 {
        self as u64 * 2 * WINDOW_BYTES as u64 + 0x400
    }

    /// The PCI slot of the `edu` device through which the agent interrupts, unless it uses MSI-X.
    pub const fn mailbox_slot(self) -> Option<u64> {
        match self {
            Self::Msi => Some(DMA_SLOT),
            Self::Intx => Some(5),
            Self::UioPlatform => Some(6),
            Self::UioPci => Some(7),
            _ => None,
        }
    }

    /// What the host writes to [`ivshmem::DOORBELL`].
    pub const fn ring_value(self) -> u32 {
        (ivshmem::CARD as u32) << 16 | self as u32
    }
}

pub const IVSHMEM_SLOT: u64 = 3;
pub const DMA_SLOT: u64 = 4;
pub const BUDGET: Budget = IoAddresses::budget(2, 8 << 10);

pub const COMMAND: Message<Command> = Message::new(0);
pub const DONE: Message<u64> = Message::new(1);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Command {
    pub kind: u64,
    pub number: u64,
    pub from: Remote<u8>,
    pub to: Remote<u8>,
}

/// Answers after `number` milliseconds.
pub const PAUSE: u64 = 0;
/// Copies `from` to `to` by DMA.
pub const COPY: u64 = 1;
/// Pins `to`, and answers with its I/O address. The grant stays cached.
pub const PIN: u64 = 2;
/// Has the DMA engine write the last four bytes that it copied to the I/O address `number`.
pub const POKE: u64 = 3;

/// Of QEMU's `ivshmem` device.
pub mod ivshmem {
    pub const REGISTERS_BAR: u32 = 0;
    pub const MEMORY_BAR: u32 = 2;
    /// A read clears it.
    pub const STATUS: usize = 4;
    pub const DOORBELL: usize = 12;
    /// The card's number as a peer. The guest is 0.
    pub const CARD: i64 = 1;
}

/// Of QEMU's `edu` device. As a mailbox, it is rung by asking for a factorial.
pub mod edu {
    pub const ADDRESS_BITS: u32 = 28;
    pub const FACTORIAL: usize = 0x08;
    pub const STATUS: usize = 0x20;
    /// In [`STATUS`]: the end of a factorial raises the interrupt.
    pub const INTERRUPTS: u32 = 0x80;
    pub const ACKNOWLEDGE: usize = 0x64;
}

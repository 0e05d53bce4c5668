//! A PCI device's interrupts, each of which signals an eventfd.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Weak};

use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;
use vfio_bindings::bindings::vfio::{
    VFIO_PCI_INTX_IRQ_INDEX, VFIO_PCI_MSI_IRQ_INDEX, VFIO_PCI_MSIX_IRQ_INDEX,
};

use super::{Device, sys};
use crate::window::{Doorbell, Interrupt};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Kind {
    index: u32,
    pub name: &'static str,
}

impl Kind {
    pub const INTX: Self = Self { index: VFIO_PCI_INTX_IRQ_INDEX, name: "INTx" };
    pub const MSI: Self = Self { index: VFIO_PCI_MSI_IRQ_INDEX, name: "MSI" };
    pub const MSI_X: Self = Self { index: VFIO_PCI_MSIX_IRQ_INDEX, name: "MSI-X" };
}

/// The one kind of interrupt that a device has on, and who listens to each of its vectors.
#[derive(Default)]
pub struct Vectors {
    kind: Option<Kind>,
    events: Vec<Weak<OwnedFd>>,
}

impl Vectors {
    pub fn listen(&mut self, device: &File, kind: Kind, vector: u32) -> io::Result<Arc<OwnedFd>> {
        let events = Vec::from_iter(self.events.iter().map(Weak::upgrade));
        self.admit(device, kind, vector, &events)?;
        let event = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let mut with_new = events.clone();
        with_new.resize(events.len().max(vector as usize + 1), None);
        with_new[vector as usize] = Some(event.clone());
        while with_new.pop_if(|last| last.is_none()).is_some() {}

        let (earlier, outcome) = (self.kind, self.set(device, kind, &with_new));
        let has_listeners = events.iter().any(Option::is_some);
        if let Some(earlier) = earlier.filter(|_| outcome.is_err() && has_listeners) {
            self.set(device, earlier, &events)?;
        }
        outcome.map(|()| event)
    }

    fn admit(
        &self,
        device: &File,
        kind: Kind,
        vector: u32,
        events: &[Option<Arc<OwnedFd>>],
    ) -> io::Result<()> {
        let problem = match (sys::count_vectors(device, kind.index)?, self.kind) {
            (0, _) => format!("the device has no {}", kind.name),
            (count, _) if vector >= count => format!("the device's last is {}", count - 1),
            (_, Some(other)) if other != kind && events.iter().any(Option::is_some) => {
                format!("the device is using {}, and has one kind at a time", other.name)
            }
            _ if matches!(events.get(vector as usize), Some(Some(_))) => "it is in use".into(),
            _ => return Ok(()),
        };
        Err(io::Error::other(problem))
    }

    /// The kernel fixes the number of vectors as it turns them on, so this starts afresh.
    fn set(
        &mut self,
        device: &File,
        kind: Kind,
        events: &[Option<Arc<OwnedFd>>],
    ) -> io::Result<()> {
        if let Some(earlier) = self.kind {
            sys::set_triggers(device, earlier.index, &[])?;
            self.kind = None;
        }
        let numbers = events.iter().map(|event| event.as_ref().map_or(-1, AsRawFd::as_raw_fd));
        sys::set_triggers(device, kind.index, &Vec::from_iter(numbers))?;
        // Those who listened before may have missed an interrupt meanwhile.
        for event in self.events.iter().filter_map(Weak::upgrade) {
            rustix::io::write(event, &1_u64.to_ne_bytes())?;
        }
        let weak = |event: &Option<_>| event.as_ref().map_or_else(Weak::new, Arc::downgrade);
        (self.kind, self.events) = (Some(kind), events.iter().map(weak).collect());
        Ok(())
    }
}

/// A vector of MSI or MSI-X. As a [`Doorbell`] it only waits, and never touches the device. If the
/// device has a status to clear, or a register to ring by, put a [`Mailbox`](crate::window::Mailbox)
/// around it.
pub struct Msi {
    pub(super) event: Arc<OwnedFd>,
    pub(super) device: Arc<Device>,
}

/// A PCI device's interrupt line. It is level-triggered, so only a
/// [`Mailbox`](crate::window::Mailbox) that clears it makes a doorbell of it.
pub struct Intx(pub(super) Msi);

impl AsFd for Msi {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}

impl Interrupt for Msi {
    fn take(&self) -> io::Result<()> {
        match rustix::io::read(self, &mut [0; 8]) {
            Ok(_) | Err(Errno::AGAIN) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

impl Doorbell for Msi {
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.as_fd())
    }

    fn acknowledge(&self) -> io::Result<()> {
        self.take()
    }
}

impl AsFd for Intx {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Interrupt for Intx {
    fn take(&self) -> io::Result<()> {
        self.0.take()
    }

    fn unmask(&self) -> io::Result<()> {
        sys::unmask_intx(&self.0.device.file)
    }

    fn is_level_triggered(&self) -> bool {
        true
    }
}

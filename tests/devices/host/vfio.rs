//! Windows in a BAR, with each kind of interrupt.

use anyhow::{Result, ensure};
use standpipe::Config;
use standpipe::window::RegisterAccess::{Read, Write};
use standpipe::window::{Doorbell, Mailbox, MailboxSetup, Vfio, Window};

use super::{Session, check_window, disable_edu, edu_mailbox, join, refused};
use crate::protocol::ivshmem::{DOORBELL, MEMORY_BAR, REGISTERS_BAR, STATUS};
use crate::protocol::*;

pub fn open_slot(slot: u64) -> standpipe::Result<Vfio> {
    Vfio::open(&format!("00:{slot:02x}.0"))
}

/// The window of a scene, which waits by `wait`.
pub fn window(card: &Vfio, scene: Scene, wait: impl Doorbell + 'static) -> Result<Window> {
    let ring = [Write(DOORBELL, scene.ring_value())];
    let ring = Mailbox::ringing(card.registers(REGISTERS_BAR)?, &ring)?;
    Ok(card.window(MEMORY_BAR, scene.offset(), WINDOW_BYTES)?.doorbell((wait, ring)))
}

pub fn check_interrupts() -> Result<()> {
    let card = open_slot(IVSHMEM_SLOT)?;
    check_refusals(&card)?;
    check_two_vectors(&card)?;
    check_a_clear_by_reading(&card)?;
    check_mapped_segments(&card)?;

    let (with_msi, with_intx) = (open_slot(DMA_SLOT)?, open_slot(5)?);
    let registers = [with_msi.registers(0)?, with_intx.registers(0)?];
    let uncleared = Mailbox::new(with_intx.intx()?, registers[1].clone(), MailboxSetup::default());
    refused(uncleared, "needs accesses that clear it")?;
    let (msi, intx) = (with_msi.msi(0)?, with_intx.intx()?);
    refused(with_msi.intx(), "the device is using MSI")?;
    check_window(window(&card, Scene::Msi, edu_mailbox(msi, &registers[0])?)?, "vfio-msi[0]")?;
    check_window(window(&card, Scene::Intx, edu_mailbox(intx, &registers[1])?)?, "vfio-intx")?;
    registers.iter().try_for_each(disable_edu)
}

fn check_refusals(card: &Vfio) -> Result<()> {
    refused(open_slot(IVSHMEM_SLOT), &format!("is in use by process {}", std::process::id()))?;
    refused(card.window(4, 0, 64), "the device has no such BAR")?;
    refused(card.window(MEMORY_BAR, 1 << 19, 1 << 20), "it has only 1048576 bytes")?;
    refused(card.registers(REGISTERS_BAR)?.read(256), "it has only 256 bytes")?;
    refused(card.msi(0), "the device has no MSI")?;
    refused(card.msix(VECTORS as u32), "the device's last is 7")
}

/// The second vector makes the kernel set MSI-X up again, under the first one's window.
fn check_two_vectors(card: &Vfio) -> Result<()> {
    let first = join(Config::default(), window(card, Scene::MsiX, card.msix(0)?)?)?;
    refused(card.msix(0), "it is in use")?;
    let again = card.window(MEMORY_BAR, Scene::MsiX.offset(), WINDOW_BYTES)?;
    refused(
        join(Config::default(), again),
        &format!("process {} is its host", std::process::id()),
    )?;
    check_window(window(card, Scene::SecondVector, card.msix(1)?)?, "vfio-msix[1]")?;
    Session::open(&first)?.check_doorbell("vfio-msix[0]")
}

fn check_a_clear_by_reading(card: &Vfio) -> Result<()> {
    let registers = card.registers(REGISTERS_BAR)?;
    for (clear, left) in [(&[][..], 1), (&[Read(STATUS)], 0)] {
        let setup = MailboxSetup { clear, ..MailboxSetup::default() };
        registers.write(STATUS, 1)?;
        Mailbox::new(card.msix(0)?, registers.clone(), setup)?.acknowledge()?;
        ensure!(registers.read(STATUS)? == left);
    }
    Ok(())
}

fn check_mapped_segments(card: &Vfio) -> Result<()> {
    let window = || window(card, Scene::MappedSegments, card.msix(Scene::MappedSegments as u32)?);
    refused(join(Config::default(), window()?), "needs ordinary memory, and BAR 2 of PCI")?;
    // An emulator's BAR is that.
    check_window(window()?.assume_ordinary_memory(), "vfio-msix[6]")
}

//! Windows in UIO maps, with a level-triggered mailbox.

use anyhow::{Context, Result, ensure};
use standpipe::Config;
use standpipe::window::RegisterAccess::Write;
use standpipe::window::{Mailbox, MailboxSetup, Observer, Register, Registers, Uio, Window};

use super::{Session, check_window, disable_edu, edu_mailbox, join, refused};
use crate::protocol::*;

const RESOURCE: &str = "/sys/bus/pci/devices/0000:00:03.0/resource2";

/// On `uio_pdrv_genirq`. `board.c` gives it the maps "window", "ring" and "mailbox", and the first
/// two start inside their pages.
pub fn check_platform(device: &str) -> Result<()> {
    let (map, value) = (|name| format!("{device}:{name}"), Scene::UioPlatform.ring_value());
    refused(Window::open_whole(map("sram")), r#"no map "sram"; it has 0 "window" of"#)?;
    refused(Window::open(map("window"), 8192, WINDOW_BYTES), "it has only 68608 bytes")?;
    refused(Register::open(device, 4096 + 12, value), "name the map")?;
    let registers = Registers::open(map("mailbox"))?;
    let mailbox = || edu_mailbox(Uio::open(device)?, &registers);

    let ring = Register::open(map("ring"), 0, value)?;
    check_window(Window::open_whole(map("window"))?.doorbell((mailbox()?, ring)), "board")?;
    // With the bare device, each page selects a map.
    let ring = Register::open(device, 4096, value)?;
    let window = Window::open(device, 0, WINDOW_BYTES)?.doorbell((mailbox()?, ring));
    let job = join(Config::default(), window)?;
    check_onlookers(&map("window"), device, &registers)?;
    Session::open(&job)?.check_doorbell("board")?;
    drop(job);

    // The count can tell: without the clear, an idle host takes one interrupt after another.
    registers.write(edu::STATUS, edu::INTERRUPTS)?;
    let doorbell = (Uio::open(device)?, Register::open(map("1"), 0, value)?);
    let job = join(Config::default(), Window::open_whole(map("0"))?.doorbell(doorbell))?;
    let mut session = Session::open(&job)?;
    let mut waits = (0..20).map(|_| session.interrupts_while_idle("board"));
    let storm = waits.find(|count| !matches!(count, Ok(..20))).context("there was no storm")??;
    println!("without the clear, an idle host took {storm} interrupts");
    disable_edu(&registers)
}

/// While the map has a host, by another of its names.
fn check_onlookers(map: &str, device: &str, registers: &Registers) -> Result<()> {
    let (holder, disable) = (std::process::id(), [Write(edu::STATUS, 0)]);
    let setup = MailboxSetup { enable: &disable, ..MailboxSetup::default() };
    let harmful = Mailbox::new(Uio::open(device)?, registers.clone(), setup)?;
    let second = join(Config::default(), Window::open_whole(map)?.doorbell(harmful));
    refused(second, &format!("process {holder} is its host"))?;
    let report = Observer::open(map, 0, None)?.inspect().to_string();
    let names_holder = |line: &str| line.contains("process") && line.contains(&holder.to_string());
    ensure!(report.lines().any(names_holder), "{report}");
    Ok(())
}

/// On `uio_pci_generic`, whose maps all have one name. It has none of a prefetchable BAR, so the
/// window is in the BAR's file in sysfs.
pub fn check_pci(card: &str, mailbox: &str) -> Result<()> {
    let window = |scene: Scene| Window::open(RESOURCE, scene.offset(), WINDOW_BYTES);
    refused(Window::open_whole(format!("{card}:0000:00:03.0")), "more than one map")?;
    refused(Uio::open(card), "the device has no interrupt")?;
    refused(join(Config::default(), window(Scene::MappedSegments)?), "needs ordinary memory")?;
    let bare = window(Scene::UioPci)?.doorbell(Uio::open(mailbox)?);
    refused(join(Config::default(), bare), "needs a Mailbox")?;

    let (registers, value) = (Registers::open(mailbox)?, Scene::UioPci.ring_value());
    let ring = Register::open(format!("{card}:0"), ivshmem::DOORBELL as u64, value)?;
    let doorbell = (edu_mailbox(Uio::open(mailbox)?, &registers)?, ring);
    check_window(window(Scene::UioPci)?.doorbell(doorbell), "uio_pci_generic")?;
    disable_edu(&registers)
}

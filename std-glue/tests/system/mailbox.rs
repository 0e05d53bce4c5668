//! Mailboxes and registers on a plain file. `cargo xtask accelerator` has them on real drivers.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};

use standpipe::Config;
use standpipe::window::RegisterAccess::{ClearBits, Read, SetBits, Write};
use standpipe::window::{Doorbell, Interrupt, Mailbox, MailboxSetup, Registers, Window};
use tempfile::NamedTempFile;

/// Notes what register 0 holds at each call.
struct Witness(NamedTempFile, Registers, Arc<Mutex<Vec<(&'static str, u32)>>>);

impl Witness {
    fn new() -> Self {
        let file = NamedTempFile::new().unwrap();
        file.as_file().set_len(16).unwrap();
        let registers = Registers::open(&file).unwrap();
        Self(file, registers, Arc::default())
    }

    fn note(&self, call: &'static str) -> io::Result<()> {
        self.2.lock().unwrap().push((call, self.1.read(0).unwrap()));
        Ok(())
    }
}

impl AsFd for Witness {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Interrupt for Witness {
    fn take(&self) -> io::Result<()> {
        self.note("take")
    }

    fn unmask(&self) -> io::Result<()> {
        self.note("unmask")
    }
}

#[test]
fn a_mailbox_touches_nothing_before_it_starts_and_clears_between_the_take_and_the_unmask() {
    let witness = Witness::new();
    let (registers, calls) = (witness.1.clone(), witness.2.clone());
    let all = || [0, 4, 8, 12].map(|offset| registers.read(offset).unwrap());
    registers.write(4, 0xF0).unwrap();
    let setup = MailboxSetup {
        enable: &[SetBits(4, 0x03), ClearBits(4, 0x11)],
        clear: &[Read(8), Write(0, 7)],
        ring: &[Write(12, 1), SetBits(12, 4)],
    };
    let mailbox = Mailbox::new(witness, registers.clone(), setup).unwrap();
    assert_eq!(all(), [0, 0xF0, 0, 0]);
    mailbox.start().unwrap();
    assert_eq!(all(), [7, 0xE2, 0, 0]);
    mailbox.ring();
    registers.write(0, 1).unwrap();
    mailbox.acknowledge().unwrap();
    assert_eq!(all(), [7, 0xE2, 0, 5]);
    assert_eq!(*calls.lock().unwrap(), [("take", 0), ("unmask", 7), ("take", 1), ("unmask", 7)]);
}

#[test]
fn an_access_that_leaves_its_registers_is_refused_at_once() {
    let witness = Witness::new();
    for (offset, phrase) in [(16, "only 16 bytes"), (usize::MAX, "only 16 bytes"), (2, "aligned")] {
        let error = Mailbox::ringing(witness.1.clone(), &[Write(offset, 1)]).err().unwrap();
        assert!(error.to_string().contains(phrase), "{error}");
    }
}

#[test]
fn a_device_has_no_mapped_segments_and_no_maps_unless_it_is_uio() {
    let window = Window::open("/dev/zero", 0, 1 << 20).unwrap().as_agent(true);
    let error = Config::default().segment(4096).window(window).err().unwrap().to_string();
    assert!(error.contains("needs ordinary memory, and /dev/zero is a device's"), "{error}");
    for (path, phrase) in [("/dev/zero:1", "not list it as a UIO"), ("/dev/zero", "give a length")]
    {
        let error = Window::open_whole(path).err().unwrap().to_string();
        assert!(error.contains(phrase), "{error}");
    }
}

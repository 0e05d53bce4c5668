//! Reaches the registers of the `edu` devices from outside the guest, through QEMU's qtest socket.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::protocol::DMA_SLOT;

/// Where the machine's firmware puts PCI's configuration space.
const CONFIGURATION: u64 = 0xb000_0000;
const BAR_0: u64 = 0x10;

/// The DMA engine's source, destination, count and command.
const DMA_REGISTERS: [usize; 4] = [0x80, 0x88, 0x90, 0x98];
const RUN: u64 = 1;
const TO_MEMORY: u64 = 2;
/// The engine's own buffer, which is one end of each transfer.
const BUFFER: u64 = 0x4_0000;

pub struct Bus(Mutex<BufReader<UnixStream>>);

impl Bus {
    pub fn new(qtest: UnixStream) -> Self {
        Self(Mutex::new(BufReader::new(qtest)))
    }

    /// Copies from an I/O address to the engine's buffer.
    pub fn fetch(&self, address: u64, len: usize) -> Result<()> {
        self.transfer([address, BUFFER, len as u64, RUN])
    }

    /// Copies from an offset of the engine's buffer to an I/O address.
    pub fn store(&self, offset: usize, address: u64, len: usize) -> Result<()> {
        self.transfer([BUFFER + offset as u64, address, len as u64, RUN | TO_MEMORY])
    }

    fn transfer(&self, values: [u64; 4]) -> Result<()> {
        for (register, value) in DMA_REGISTERS.into_iter().zip(values) {
            self.write(DMA_SLOT, register, value.try_into()?)?;
        }
        let command = self.register(DMA_SLOT, DMA_REGISTERS[3])?;
        while self.ask(&format!("readl {command:#x}"))? & RUN != 0 {
            thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    pub fn write(&self, slot: u64, register: usize, value: u32) -> Result<()> {
        let place = self.register(slot, register)?;
        // Until the firmware has placed the BAR, the address would be in the guest's RAM.
        if place > CONFIGURATION {
            self.ask(&format!("writel {place:#x} {value:#x}"))?;
        }
        Ok(())
    }

    fn register(&self, slot: u64, offset: usize) -> Result<u64> {
        let bar = self.ask(&format!("readl {:#x}", CONFIGURATION + (slot << 15) + BAR_0))?;
        Ok((bar & !0xf) + offset as u64)
    }

    /// Gives the number in the answer, or zero.
    fn ask(&self, request: &str) -> Result<u64> {
        let (mut qemu, mut answer) = (self.0.lock().unwrap(), String::new());
        qemu.get_mut().write_all(format!("{request}\n").as_bytes())?;
        qemu.read_line(&mut answer)?;
        let number = answer.strip_prefix("OK").with_context(|| format!("`{request}`: {answer}"))?;
        Ok(number.trim().strip_prefix("0x").map_or(Ok(0), |it| u64::from_str_radix(it, 16))?)
    }
}

//! QEMU's RISC-V machine `virt`, in machine mode. The doorbell is its 16550.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

pub use riscv::asm::wfi;
use riscv::interrupt::Interrupt::{self as Cause, MachineExternal, MachineSoft, MachineTimer};
use riscv::register::{mcause, mepc};
use riscv_rt::core_interrupt;
pub use riscv_rt::entry;

use super::register::registers;
use super::{Interrupt, TICKS_PER_SECOND, dispatch};
use crate::window;

pub const SHARED_MEMORY: usize = 0x8000_0000;
const HERTZ: u32 = 10_000_000;
const DOORBELL_IRQ: usize = 10;

registers! {
    SOFTWARE_INTERRUPT: u32 = 0x0200_0000;
    ALARM_LOW: u32 = 0x0200_4000;
    ALARM_HIGH: u32 = 0x0200_4004;
    TIME_LOW: u32 = 0x0200_BFF8;
    TIME_HIGH: u32 = 0x0200_BFFC;
    PLIC_PRIORITY: u32 = 0x0C00_0000 + 4 * DOORBELL_IRQ;
    PLIC_ENABLE: u32 = 0x0C00_2000;
    PLIC_CLAIM: u32 = 0x0C20_0004;
    UART_DATA: u8 = 0x1000_0000;
    UART_INTERRUPTS: u8 = 0x1000_0001;
    UART_STATE: u8 = 0x1000_0005;
}

const HAS_DATA: u8 = 1;
const HAS_ROOM: u8 = 1 << 5;

static IS_IN_INTERRUPT: AtomicBool = AtomicBool::new(false);

pub fn start() {
    PLIC_PRIORITY.write(1);
    PLIC_ENABLE.write(1 << DOORBELL_IRQ);
    UART_INTERRUPTS.write(HAS_DATA);
    set_alarm();
    // SAFETY: each has its handler, and this is in no critical section.
    unsafe {
        for cause in [MachineExternal, MachineSoft, MachineTimer] {
            riscv::interrupt::enable_interrupt(cause);
        }
        riscv::interrupt::enable();
    }
}

pub fn ring() {
    // A full transmitter is a ring that is still pending.
    if UART_STATE.read() & HAS_ROOM != 0 {
        UART_DATA.write(1);
    }
}

pub fn raise_alert() {
    SOFTWARE_INTERRUPT.write(1);
}

pub fn mask_interrupts() {
    riscv::interrupt::disable();
}

pub fn undefined_instruction() -> ! {
    // SAFETY: it traps, and the handler does not return.
    unsafe { core::arch::asm!("unimp", options(noreturn)) }
}

pub fn is_in_interrupt() -> bool {
    IS_IN_INTERRUPT.load(Relaxed)
}

fn set_alarm() {
    // If the low half wraps between the reads, the alarm is early, which is one more tick.
    let now = u64::from(TIME_HIGH.read()) << 32 | u64::from(TIME_LOW.read());
    let next = now + u64::from(HERTZ / TICKS_PER_SECOND);
    ALARM_HIGH.write((next >> 32) as u32);
    ALARM_LOW.write(next as u32);
}

fn enter(interrupt: Interrupt) {
    IS_IN_INTERRUPT.store(true, Relaxed);
    dispatch(interrupt);
    IS_IN_INTERRUPT.store(false, Relaxed);
}

#[core_interrupt(Cause::MachineTimer)]
fn timer() {
    set_alarm();
    enter(Interrupt::Timer);
}

#[core_interrupt(Cause::MachineSoft)]
fn alert() {
    SOFTWARE_INTERRUPT.write(0);
    enter(Interrupt::Alert);
}

#[core_interrupt(Cause::MachineExternal)]
fn doorbell() {
    // Completed first, so that a byte which comes after the last look interrupts again.
    PLIC_CLAIM.write(PLIC_CLAIM.read());
    while UART_STATE.read() & HAS_DATA != 0 {
        UART_DATA.read();
    }
    enter(Interrupt::Doorbell);
}

#[unsafe(export_name = "ExceptionHandler")]
extern "C" fn exception(_: &riscv_rt::TrapFrame) -> ! {
    window::LOG.fault("exception", [("mcause", mcause::read().bits()), ("mepc", mepc::read())]);
    window::halt()
}

//! The MPS2 AN385, a Cortex-M3. The doorbell is UART 0.

pub use cortex_m::asm::{udf as undefined_instruction, wfi};
pub use cortex_m::interrupt::disable as mask_interrupts;
use cortex_m::peripheral::SCB;
use cortex_m::peripheral::scb::VectActive;
use cortex_m::peripheral::syst::SystClkSource;
pub use cortex_m_rt::entry;
use cortex_m_rt::{ExceptionFrame, exception};

use super::register::registers;
use super::{Interrupt, TICKS_PER_SECOND, dispatch};
use crate::window;

pub const SHARED_MEMORY: usize = 0x2100_0000;
const HERTZ: u32 = 25_000_000;

registers! {
    UART_DATA: u32 = 0x4000_4000;
    UART_STATE: u32 = 0x4000_4004;
    UART_CONTROL: u32 = 0x4000_4008;
    UART_CLEAR: u32 = 0x4000_400C;
    UART_DIVIDER: u32 = 0x4000_4010;
    NVIC_ENABLE: u32 = 0xE000_E100;
    FAULT_STATUS: u32 = 0xE000_ED28;
}

const TRANSMIT: u32 = 1;
const RECEIVE: u32 = 1 << 1;
const RECEIVE_INTERRUPT: u32 = 1 << 3;
const LEAST_DIVIDER: u32 = 16;
const DOORBELL_IRQ: i16 = 0;

pub fn start() {
    UART_DIVIDER.write(LEAST_DIVIDER);
    UART_CONTROL.write(TRANSMIT | RECEIVE | RECEIVE_INTERRUPT);
    NVIC_ENABLE.write(1 << DOORBELL_IRQ);
    let mut timer = cortex_m::Peripherals::take().expect("the board starts once").SYST;
    timer.set_clock_source(SystClkSource::Core);
    timer.set_reload(HERTZ / TICKS_PER_SECOND - 1);
    timer.clear_current();
    timer.enable_interrupt();
    timer.enable_counter();
}

pub fn ring() {
    // A full transmitter is a ring that is still pending.
    if UART_STATE.read() & TRANSMIT == 0 {
        UART_DATA.write(1);
    }
}

pub fn raise_alert() {
    SCB::set_pendsv();
}

pub fn is_in_interrupt() -> bool {
    SCB::vect_active() != VectActive::ThreadMode
}

#[exception]
fn SysTick() {
    dispatch(Interrupt::Timer);
}

#[exception]
fn PendSV() {
    dispatch(Interrupt::Alert);
}

#[exception]
unsafe fn DefaultHandler(irq: i16) {
    assert_eq!(irq, DOORBELL_IRQ, "an interrupt that nobody enabled");
    UART_CLEAR.write(RECEIVE);
    while UART_STATE.read() & RECEIVE != 0 {
        UART_DATA.read();
    }
    dispatch(Interrupt::Doorbell);
}

#[exception]
unsafe fn HardFault(frame: &ExceptionFrame) -> ! {
    let registers = [("cfsr", FAULT_STATUS.read()), ("pc", frame.pc()), ("lr", frame.lr())];
    window::LOG.fault("HardFault", registers.map(|(name, value)| (name, value as usize)));
    window::halt()
}

//! The board: QEMU's MPS2 AN385, a Cortex-M3. Each byte on UART 0 is a ring of the doorbell.

use core::panic::PanicInfo;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;

use cortex_m::{Peripherals, asm, interrupt};
use cortex_m_rt::{ExceptionFrame, exception};
use standpipe_core::port::{AgentWindow, Bell, WindowHooks, WindowMemory};

use crate::{LOG, SETUP};

const MEMORY: NonNull<u8> = NonNull::new(ptr::with_exposed_provenance_mut(0x2100_0000)).unwrap();

const UART_DATA: *mut u32 = ptr::with_exposed_provenance_mut(0x4000_4000);
const UART_CONTROL: *mut u32 = ptr::with_exposed_provenance_mut(0x4000_4008);
const UART_CLEAR: *mut u32 = ptr::with_exposed_provenance_mut(0x4000_400C);
const UART_DIVIDER: *mut u32 = ptr::with_exposed_provenance_mut(0x4000_4010);
const TRANSMIT: u32 = 1;
const RECEIVE: u32 = 1 << 1;
const RECEIVE_INTERRUPT: u32 = 1 << 3;
const LEAST_DIVIDER: u32 = 16;
const DOORBELL_IRQ: u32 = 0;
const HERTZ: u32 = 25_000_000;

static WINDOW: AgentWindow<Hooks> = {
    let range = NonNull::slice_from_raw_parts(MEMORY, divider::WINDOW_BYTES);
    // SAFETY: the range is always mapped, and nothing else here uses it.
    AgentWindow::new(SETUP, unsafe { WindowMemory::new(range) }, &Hooks)
};

pub fn start() -> &'static AgentWindow<'static, Hooks> {
    let mut core = Peripherals::take().expect("the board starts once");
    // SAFETY: these are the board's registers, and the interrupt's handler is ready.
    unsafe {
        UART_DIVIDER.write_volatile(LEAST_DIVIDER);
        UART_CONTROL.write_volatile(TRANSMIT | RECEIVE | RECEIVE_INTERRUPT);
        core.NVIC.iser[0].write(1 << DOORBELL_IRQ);
    }
    // QEMU 7.2 can overlook a byte for the UART until a timer of any kind expires.
    core.SYST.set_clock_source(cortex_m::peripheral::syst::SystClkSource::Core);
    core.SYST.set_reload(HERTZ / 100);
    core.SYST.enable_counter();
    &WINDOW
}

/// A core that caches the window also needs `clean` and `invalidate`.
pub struct Hooks;

impl WindowHooks for Hooks {
    fn ring(&self) {
        // SAFETY: it is a register of the board.
        unsafe { UART_DATA.write_volatile(1) }
    }

    fn sleep(&self, _context: usize, bell: Bell<'_>, _nanoseconds: Option<u64>) -> bool {
        // With interrupts masked, a ring after the look at the bell stays pending, and ends `wfi`.
        interrupt::free(|_| {
            if bell.state().load(Relaxed) == Bell::ASLEEP {
                asm::wfi();
            }
        });
        false
    }
}

/// The doorbell's interrupt, which is the only one that is enabled.
#[exception]
unsafe fn DefaultHandler(_irq: i16) {
    // SAFETY: these are the board's registers.
    unsafe {
        UART_CLEAR.write_volatile(RECEIVE);
        UART_DATA.read_volatile();
    }
    WINDOW.doorbell();
}

#[exception]
unsafe fn HardFault(frame: &ExceptionFrame) -> ! {
    LOG.fault("HardFault", [("pc", frame.pc() as usize), ("lr", frame.lr() as usize)]);
    halt()
}

#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    LOG.crash(info);
    halt()
}

fn halt() -> ! {
    loop {
        asm::wfi();
    }
}

//! The MPS2 AN385, a Cortex-M3. The doorbell is UART 0, with its interrupt.

use core::arch::asm;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use standpipe_core::port::AtomicU32;

const WINDOW: NonNull<[u8]> = NonNull::slice_from_raw_parts(
    NonNull::new(ptr::with_exposed_provenance_mut(0x2140_0000)).unwrap(),
    1 << 20,
);

const UART_DATA: Register = Register(0x4000_4000);
const UART_CONTROL: Register = Register(0x4000_4008);
const UART_CLEAR: Register = Register(0x4000_400C);
const UART_DIVIDER: Register = Register(0x4000_4010);
const CENTISECONDS: Register = Register(0x4002_8014);
const SYSTICK_CONTROL: Register = Register(0xE000_E010);
const SYSTICK_RELOAD: Register = Register(0xE000_E014);
const NVIC_ENABLE: Register = Register(0xE000_E100);
// A Cortex-M7's, by address. QEMU has no cache, and takes them on any Cortex-M.
const CACHE_INVALIDATE: Register = Register(0xE000_EF5C);
const CACHE_CLEAN: Register = Register(0xE000_EF68);

const TRANSMIT: u32 = 1;
const RECEIVE: u32 = 1 << 1;
const RECEIVE_INTERRUPT: u32 = 1 << 3;
const LEAST_DIVIDER: u32 = 16;
const COUNT_CORE_CLOCK: u32 = 0b101;
const TICK_INTERRUPT: u32 = 1 << 1;
const HERTZ: u32 = 25_000_000;
const CACHE_LINE: usize = 32;

/// Relaxed: there is one core, and the `asm!` blocks of `sleep` order it for the compiler.
static WAS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

struct Register(usize);

impl Register {
    fn read(self) -> u32 {
        // SAFETY: each constant above is a register of this board.
        unsafe { ptr::with_exposed_provenance::<u32>(self.0).read_volatile() }
    }

    fn write(self, value: u32) {
        // SAFETY: as in `read`.
        unsafe { ptr::with_exposed_provenance_mut::<u32>(self.0).write_volatile(value) }
    }
}

/// Enables the doorbell. Returns the window, which is always mapped and which the linker leaves alone.
pub fn start() -> NonNull<[u8]> {
    UART_DIVIDER.write(LEAST_DIVIDER);
    UART_CONTROL.write(TRANSMIT | RECEIVE | RECEIVE_INTERRUPT);
    NVIC_ENABLE.write(1);
    // QEMU 7.2 can overlook a byte for the UART until a timer of any kind expires.
    SYSTICK_RELOAD.write(HERTZ / 100);
    SYSTICK_CONTROL.write(COUNT_CORE_CLOCK);
    WINDOW
}

/// Has a timer end `sleep` twice a second.
pub fn start_ticks() {
    SYSTICK_RELOAD.write(HERTZ / 2);
    SYSTICK_CONTROL.write(COUNT_CORE_CLOCK | TICK_INTERRUPT);
}

/// Interrupts the host.
pub fn ring() {
    UART_DATA.write(1);
}

/// Waits for an interrupt, unless one has come since the last call.
pub fn sleep() {
    // SAFETY: interrupts are masked only from the look at the flag to the end of the sleep.
    unsafe {
        asm!("cpsid i");
        if !WAS_INTERRUPTED.load(Relaxed) {
            asm!("wfi");
        }
        asm!("cpsie i", "isb");
    }
    WAS_INTERRUPTED.store(false, Relaxed);
}

/// The time since the reset.
pub fn nanoseconds() -> u64 {
    u64::from(CENTISECONDS.read()) * 10_000_000
}

pub fn clean(lines: &[AtomicU32]) {
    each_line(lines, |address| CACHE_CLEAN.write(address));
}

pub fn invalidate(lines: &[AtomicU32]) {
    each_line(lines, |address| CACHE_INVALIDATE.write(address));
}

fn each_line(lines: &[AtomicU32], maintain: impl Fn(u32)) {
    let range = lines.as_ptr_range();
    let mut address = range.start.addr();
    while address < range.end.addr() {
        maintain(address as u32);
        address += CACHE_LINE;
    }
}

/// Stops the core.
pub fn halt() -> ! {
    loop {
        core::hint::spin_loop();
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    halt()
}

/// The doorbell's handler, and the timer's.
#[unsafe(export_name = "SysTick")]
extern "C" fn interrupt() {
    UART_CLEAR.write(RECEIVE);
    UART_DATA.read();
    WAS_INTERRUPTED.store(true, Relaxed);
}

#[unsafe(link_section = ".vector_table.interrupts")]
#[unsafe(no_mangle)]
static __INTERRUPTS: [extern "C" fn(); 1] = [interrupt];

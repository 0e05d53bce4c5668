//! The functions that firmware defines. They are bound by the linker, as a panic or a critical
//! section can come before any client exists.

use core::ffi::c_char;
use core::fmt::Display;
use core::panic::PanicInfo;

use super::open_windows;
use crate::failure::Text;

/// As a Rust program's exit status is.
const PANIC_STATUS: u8 = 101;
/// Longer lines are cut.
const LINE_BYTES: usize = 160;

unsafe extern "C" {
    /// You define it: a monotonic clock in nanoseconds, for timeouts and the heartbeat.
    pub fn sp_port_now() -> u64;
    /// You define it: keeps out every other caller of this library, and gives the state to restore.
    /// Sections nest, and interrupts enter them too.
    pub fn sp_port_enter_critical() -> u32;
    /// You define it: ends a critical section.
    pub fn sp_port_leave_critical(state: u32);
    /// You define it: takes a warning, without a newline.
    pub fn sp_port_log(line: *const c_char);
    /// You define it: ends this side after `sp_abort`, or with status 101 after a panic. The host
    /// has been told. It does not return.
    pub fn sp_port_fault(status: u8, line: *const c_char);
}

pub(crate) fn now() -> u64 {
    // SAFETY: the port defines it with this signature.
    unsafe { sp_port_now() }
}

fn line(text: impl Display) -> [u8; LINE_BYTES] {
    let mut line = [0; LINE_BYTES];
    Text::print(&mut line, text);
    line
}

pub(crate) fn fault(status: u8, text: impl Display) -> ! {
    let line = line(text);
    open_windows::fail_all(line.split(|&byte| byte == 0).next().unwrap_or_default());
    // SAFETY: the port defines it with this signature, and the line is terminated.
    unsafe { sp_port_fault(status, line.as_ptr().cast()) };
    loop {
        core::hint::spin_loop();
    }
}

#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    fault(PANIC_STATUS, info)
}

struct Port;

critical_section::set_impl!(Port);

// SAFETY: the port's two functions promise what the trait asks for.
unsafe impl critical_section::Impl for Port {
    unsafe fn acquire() -> u32 {
        // SAFETY: the port defines it with this signature.
        unsafe { sp_port_enter_critical() }
    }

    unsafe fn release(state: u32) {
        // SAFETY: likewise, and the caller pairs it with `acquire`.
        unsafe { sp_port_leave_critical(state) }
    }
}

impl log::Log for Port {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        // SAFETY: the port defines it with this signature, and the line is terminated.
        unsafe { sp_port_log(line(record.args()).as_ptr().cast()) }
    }

    fn flush(&self) {}
}

pub(crate) fn start_logging() {
    // SAFETY: the section keeps other callers out. These forms need no compare-and-swap.
    critical_section::with(|_| unsafe {
        // It fails only if an earlier window has done this.
        let _ = log::set_logger_racy(&Port);
        log::set_max_level_racy(log::LevelFilter::Warn);
    });
}

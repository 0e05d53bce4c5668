//! Stands in for an RPMsg endpoint, on the queues of [`crate::queues`].
//!
//! Its two functions are not inlined, so that the footprint can leave them out.

use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU8};

use crate::board;
use crate::queues::{BUFFERS, PACKET, PACKET_BYTES, SENT, TAKEN, TO_AGENT, TO_HOST, buffer};

/// Relaxed: only the main loop uses the endpoint.
static MEMORY: AtomicPtr<u8> = AtomicPtr::new(ptr::null_mut());

/// Enables the endpoint's interrupt. It comes before the other calls.
pub fn start() {
    MEMORY.store(board::start().as_ptr().cast(), Relaxed);
}

fn byte(offset: usize) -> &'static AtomicU8 {
    // SAFETY: `start` has stored the board's memory, which stays mapped and has room for both queues.
    unsafe { AtomicU8::from_ptr(MEMORY.load(Relaxed).add(offset)) }
}

/// Returns whether there was a free buffer.
#[inline(never)]
pub fn try_send(packet: &[u8]) -> bool {
    let sent = byte(TO_HOST + SENT).load(Relaxed);
    // Acquires from the host's store of its count, after which it has read the buffer.
    if sent.wrapping_sub(byte(TO_HOST + TAKEN).load(Acquire)) >= BUFFERS {
        return false;
    }
    let (start, len) = (TO_HOST + buffer(sent), packet.len().min(PACKET_BYTES));
    byte(start).store(len as u8, Relaxed);
    byte(start + 1).store((len >> 8) as u8, Relaxed);
    (0..len).for_each(|at| byte(start + PACKET + at).store(packet[at], Relaxed));
    // Releases the buffer to the host's read of this count.
    byte(TO_HOST + SENT).store(sent.wrapping_add(1), Release);
    board::ring();
    true
}

/// Calls back with each packet that has arrived.
#[inline(never)]
pub fn poll(callback: &dyn Fn(&[u8])) {
    let taken = byte(TO_AGENT + TAKEN);
    // Acquires the buffer from the host's store of its count.
    while taken.load(Relaxed) != byte(TO_AGENT + SENT).load(Acquire) {
        let start = TO_AGENT + buffer(taken.load(Relaxed));
        let len = u16::from_le_bytes([byte(start).load(Relaxed), byte(start + 1).load(Relaxed)]);
        let packet = MEMORY.load(Relaxed).wrapping_add(start + PACKET);
        // SAFETY: the range is inside the buffer, which the host leaves alone until it is taken.
        callback(unsafe {
            core::slice::from_raw_parts(packet, usize::from(len).min(PACKET_BYTES))
        });
        // Releases the buffer to the host's read of this count.
        taken.store(taken.load(Relaxed).wrapping_add(1), Release);
    }
}

//! What a [`PacketLink`](super::PacketLink) needs from the system around it.

use crate::transport::bell::Bell;
use crate::transport::platform::NO_CLOCK;

/// One end of a channel that keeps packets whole and in order, such as an RPMsg endpoint, and the
/// side's clock and scheduler.
///
/// One caller at a time is inside `send` or `receive`, and neither waits. That can be any context, or
/// an interrupt that calls the window's `beat` or `fail`.
pub trait PacketHooks: Sync {
    /// Sends a packet, or returns `false` if the channel has no room. The link then tries again at
    /// each poll, and no sleep lasts longer than a millisecond.
    fn send(&self, packet: &[u8]) -> bool;

    /// Gives `deliver` each packet that has arrived. Each poll starts with this. An endpoint that has
    /// a callback can leave it out, and call [`PacketLink::deliver`](super::PacketLink::deliver) there.
    ///
    /// The link does not sleep past packets that this hook has given. The window's `doorbell` has to
    /// follow those of a callback, and all packets if there are several contexts.
    fn receive(&self, deliver: &dyn Fn(&[u8])) {
        let _ = deliver;
    }

    /// The most bytes in a packet: at least 64. The link's own buffer is a limit too.
    fn packet_bytes(&self) -> usize {
        usize::MAX
    }

    /// Whether this side is the host. It never changes.
    fn is_host(&self) -> bool {
        false
    }

    /// As [`WindowHooks::now`](crate::port::WindowHooks::now).
    fn now(&self) -> u64 {
        NO_CLOCK
    }

    /// As [`WindowHooks::sleep`](crate::port::WindowHooks::sleep). A packet's arrival is the ring.
    fn sleep(&self, context: usize, bell: Bell<'_>, nanoseconds: Option<u64>) -> bool {
        let _ = (context, bell, nanoseconds);
        false
    }

    /// As [`WindowHooks::wake`](crate::port::WindowHooks::wake).
    fn wake(&self, context: usize) {
        let _ = context;
    }

    /// As [`WindowHooks::give_way`](crate::port::WindowHooks::give_way).
    fn give_way(&self) {}

    /// As [`WindowHooks::abort`](crate::port::WindowHooks::abort).
    fn abort(&self, status: u8) -> ! {
        let _ = status;
        panic!("the client has aborted")
    }
}

//! Carriers of frames other than rings.

use super::Lane;
use super::bell::Bell;
use super::long_chunks::LongChunks;
use super::platform::Loan;
use super::presence::{Life, Presence};
use crate::protocol_set::Protocols;

/// What a link delivers, unchanged, with each frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// The endpoint that it goes to on commit, and that it came from on arrival.
    pub peer: usize,
    /// The lane that it travels in.
    pub lane: Lane,
    /// The sender's epoch, then the epoch that the sender believes the receiver to have.
    pub epochs: [u32; 2],
    /// Says which protocol the frame is for.
    pub tag: u32,
    /// The frame's length in bytes.
    pub len: usize,
}

impl Envelope {
    /// Whether it carries a user's message. The other protocols have answers of their own, so
    /// [`Link::is_draining`] need not wait for them.
    pub const fn is_message(&self) -> bool {
        // The tag's top four bits are its protocol.
        self.tag >> 28 == 0
    }

    /// Whether it carries a chunk of a contiguous put, or an answer to a chunk. Only those can be long.
    pub(crate) const fn is_chunk(&self) -> bool {
        // The next four bits are its kind.
        matches!((self.lane, self.tag >> 24), (Lane::Request, 0x10) | (Lane::Reply, 0x13))
    }
}

/// One context's end of a reliable carrier that keeps each peer's lanes apart, and each in order.
///
/// Only `sleep` and `close` wait. Frames are up to [`Geometry::max_frame`](super::ring::Geometry::max_frame)
/// bytes long.
pub trait Link: Send {
    /// Whether a frame of `len` bytes would be accepted now. A yes holds until the next commit to
    /// that lane of that peer.
    fn has_room(&mut self, peer: usize, lane: Lane, len: usize) -> bool;

    /// Where the next frame is written, once there is room for it: at least as long as the envelope
    /// says, and aligned to 8 bytes. Its commit has the same peer and lane, and may be shorter.
    /// It can be asked for again before that commit, and then keeps what was written.
    fn buffer(&mut self, envelope: Envelope) -> &mut [u8];

    /// Sends the front of the buffer.
    fn commit(&mut self, envelope: Envelope);

    /// Sends the parts as one frame straight from where they are, in the place of `buffer` and
    /// `commit`. If it returns `false` it has done nothing, and those two follow.
    fn commit_parts(&mut self, envelope: Envelope, parts: &[&[u8]]) -> bool {
        let _ = (envelope, parts);
        false
    }

    /// The link's side of long chunks, if it carries them. Only clients under an OS do.
    #[doc(hidden)]
    fn long_chunks(&mut self) -> Option<&mut dyn LongChunks> {
        None
    }

    /// Whether it has moved data since it was last asked, such as a peer's puts, which bring no
    /// frame. A context does not give way or sleep while that goes on.
    fn has_been_busy(&mut self) -> bool {
        false
    }

    /// As [`Link::commit`], but the frame may wait for others, up to the next [`Link::flush`].
    fn commit_lazily(&mut self, envelope: Envelope) {
        self.commit(envelope);
    }

    /// As [`Link::commit_lazily`], for a full chunk of a transfer, which more are likely to follow.
    fn commit_in_bulk(&mut self, envelope: Envelope) {
        self.commit(envelope);
    }

    /// Sends what [`Link::commit_in_bulk`] has left waiting, as no more follows.
    fn send_bulk(&mut self) {}

    /// Whether a poll could find anything to do here. A link that can tell from a few loads spares an
    /// idle context the rest of the poll, and so answers sooner. A poll follows each `true`.
    /// The answer has to be `true` while frames wait for [`Link::flush`].
    fn needs_poll(&mut self) -> bool {
        true
    }

    /// Each poll that looks at the link begins with this.
    fn progress(&mut self) {}

    /// Sends the frames that are waiting. Each poll that looks at the link ends with this.
    fn flush(&mut self) {}

    /// As [`Link::flush`], and marks the messages committed so far for [`Link::is_draining`].
    fn start_draining(&mut self) {
        self.flush();
    }

    /// Whether a marked message would be lost if this rank died now. Those to a peer that is gone do
    /// not count.
    fn is_draining(&mut self) -> bool {
        false
    }

    /// The protocols that a peer serves, or `None` until the peer has shown them. Collectives wait
    /// for that, and other requests are sent on trust.
    fn protocols_of(&self, peer: usize) -> Option<Protocols> {
        let _ = peer;
        Some(Protocols::all())
    }

    /// For a peer that has messages alone, and so cannot `quiesce`: whether it has run all requests
    /// so far, and what they sent back has been released. Ask again after each poll.
    fn is_quiet_with(&mut self, peer: usize) -> bool {
        let _ = peer;
        true
    }

    /// Whether it has [`Link::sleep`]. If not, its context naps, because a link rings no bell.
    fn can_sleep(&self) -> bool {
        false
    }

    /// As [`Platform::sleep`](super::platform::Platform::sleep), and traffic ends it too.
    fn sleep(&mut self, bell: Bell<'_>, nanoseconds: Option<u64>) {
        let _ = (bell, nanoseconds);
    }

    /// For a link that can sleep, before its context sleeps elsewhere: has the next traffic end
    /// that sleep, by means that the platform knows. `false` means that there is some already.
    fn arm(&mut self) -> bool {
        true
    }

    /// The nanoseconds after which it has to be polled again, whatever happens.
    fn longest_sleep(&self) -> Option<u64> {
        None
    }

    /// The context has parted with a peer, which is gone, or has restarted and so is alive.
    fn part(&mut self, peer: usize, presence: Presence) {
        let _ = (peer, presence);
    }

    /// The context is closing, and its rank has finished or is lost.
    fn close(&mut self, life: Life) {
        let _ = life;
    }

    /// Lends the oldest frame of some lane, or else copies it out, and leaves it there. Lanes take
    /// turns.
    fn peek(&mut self, into: &mut [u8]) -> Option<(Envelope, Option<Loan>)>;

    /// Drops the frame that `peek` last showed.
    fn release(&mut self, envelope: Envelope);

    /// Whether frames from `peer` have yet to be released.
    fn has_frames_from(&mut self, peer: usize) -> bool;
}

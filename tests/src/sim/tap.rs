//! Shows a test the frames that cross the simulated link.

use std::cell::RefCell;

use standpipe::port::Envelope;

type Frames = Vec<(Envelope, Vec<u8>)>;

thread_local! {
    static FRAMES: RefCell<Option<Frames>> = const { RefCell::new(None) };
}

/// This thread's frames since the last call, each with its sender. The first call starts the tap.
pub fn tapped_frames() -> Frames {
    FRAMES.replace(Some(Vec::new())).unwrap_or_default()
}

pub(super) fn note(envelope: Envelope, bytes: &[u8]) {
    FRAMES.with_borrow_mut(|frames| frames.as_mut().map(|it| it.push((envelope, bytes.into()))));
}

//! The target of a non-contiguous transfer by messages.

use super::packed::PackedLayout;
use crate::blocks::cache::Access;
use crate::blocks::copy::Private;
use crate::engine::frame::Frame;
use crate::protocols::Worker;
use crate::protocols::messages::Refusal;
use crate::protocols::transfers::service::answer;
use crate::protocols::transfers::{Chunk, SHAPED_GET, admit};

pub(super) fn serve(
    worker: &mut Worker<'_>,
    frame: &Frame<'_>,
    chunk: &Chunk,
    rest: &[u8],
) -> Result<(), Refusal> {
    let (is_get, to) = (frame.tag.kind() == SHAPED_GET, (frame.from, chunk));
    let opened = admit(worker, &chunk.target, if is_get { Access::Read } else { Access::Write })?;
    let most = worker.shared.setup.limits.medium;
    let layout = PackedLayout::read(frame.tag.count(), rest, chunk.offset, chunk.target.len);
    let layout = (layout.as_ref())
        .filter(|it| if is_get { it.len() <= most } else { it.len() == it.data.len() })
        .ok_or(Refusal::OutOfBounds)?;
    if is_get {
        answer(worker, to, layout.len(), &mut |into| {
            _ = layout.exchange(opened.bytes(), Private::Sink(into))
        });
    } else {
        // The initiator may have fenced between the last put and this one.
        worker.memory.fences.release();
        layout
            .exchange(opened.bytes(), Private::Source(layout.data))
            .ok_or(Refusal::OutOfBounds)?;
        worker.memory.wake_watchers(worker.rank());
        answer(worker, to, 0, &mut |_| ());
    }
    Ok(())
}

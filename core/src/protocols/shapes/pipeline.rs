//! A non-contiguous transfer by messages, at its initiator.

use core::ops::Range;

use bytemuck::bytes_of;

use super::packed::{Form, Header};
use super::{Algorithm, with_state};
use crate::blocks::compact::div_rem;
use crate::blocks::gather::gather;
use crate::blocks::layout::{Bookmark, List, Pieces, Runs};
use crate::engine::frame::Tag;
use crate::engine::operations::{Lent, Ticket};
use crate::engine::wire::Place;
use crate::error::{Error, Result};
use crate::protocols::Worker;
use crate::protocols::transfers::chunker::expect_answer;
use crate::protocols::transfers::{Chunk, PROTOCOL, SHAPED_GET, SHAPED_PUT};

/// Sends a frame for the front of a part of the stream, and says how many bytes that was.
pub(super) fn send(
    worker: &mut Worker<'_>,
    ticket: Ticket,
    peer: usize,
    rest: Range<u64>,
) -> Result<u64> {
    let (longest, medium) = (worker.shared.geometry.max_frame(), worker.shared.setup.limits.medium);
    // Working a long list out is wasted while the lane is full.
    if rest.end - rest.start >= medium as u64 {
        worker.wire.reserve(peer, Place::Retry, longest)?;
    }
    let (engine, slots) = (&mut worker.engine, &worker.client.slots.shapes);
    let (record, state, plan) = slots.get(&mut engine.records, ticket).ok_or(Error::OutOfBounds)?;
    let front = size_of::<Chunk>() + size_of::<Header>();
    let (remote, rest) =
        (&plan.normal.remote, rest.start..rest.end.min(rest.start + medium as u64));
    let form = match (plan.algorithm, remote) {
        (Algorithm::AsVector, _) => Form::Vector,
        (Algorithm::AsIndexed, _) => Form::Indexed,
        (_, Runs::Strided(_)) => Form::Strided,
        (_, Runs::Listed(List { pieces: Pieces::Vector(_), .. })) => Form::Vector,
        (_, Runs::Listed(_)) => Form::Indexed,
    };
    let header = fit(form, remote, state.remote_mark, rest.clone(), longest - front, plan.is_get);
    let (part, entries) = (rest.start..rest.start + u64::from(header.len), header.entries as usize);
    let data = if plan.is_get { 0 } else { header.len as usize };
    let len = front + entries * form.entry_bytes() + data;

    let mut room = engine.wire.reserve(peer, Place::Retry, len)?;
    let chunk = Chunk { ticket, target: plan.bounding_extent, offset: rest.start };
    let mut frame = gather(room.bytes(), &[bytes_of(&chunk), bytes_of(&header)]);
    match remote {
        Runs::Strided(descriptor) if form == Form::Strided => {
            frame = gather(frame, &[bytemuck::cast_slice(&descriptor.dimensions)]);
        }
        _ => {
            let (list, behind) = frame.split_at_mut(entries * form.entry_bytes());
            let list =
                bytemuck::cast_slice_mut::<_, u64>(list).chunks_exact_mut(form.entry_bytes() / 8);
            for (entry, run) in list.zip(remote.each(&mut state.remote_mark, part.clone())) {
                entry.iter_mut().zip(run).for_each(|(word, value)| *word = value);
            }
            frame = behind;
        }
    }
    let local = &plan.normal.local;
    if !plan.is_get
        && !local.pack(&mut state.local_mark, part.start, record.lent().as_slice(), frame)
    {
        return Err(Error::OutOfBounds);
    }
    let kind = if plan.is_get { SHAPED_GET } else { SHAPED_PUT };
    room.commit(Tag::new(PROTOCOL, kind, form as u8, 0), len);
    expect_answer(worker, ticket);
    Ok(part.end - part.start)
}

/// How much of a part of the stream fits `room` bytes, with its entries and, for a put, its data.
fn fit(
    form: Form,
    remote: &Runs<'_>,
    mut mark: Bookmark,
    part: Range<u64>,
    mut room: usize,
    is_get: bool,
) -> Header {
    let cut = |len: u64, room: usize| if is_get { len } else { len.min(room as u64) };
    if let (Form::Strided, Runs::Strided(descriptor)) = (form, remote) {
        let entries = descriptor.dimensions.len();
        let most = cut(part.end - part.start, room - entries * form.entry_bytes());
        // Whole runs, or else whole words, so that neither is torn.
        let cuts = [most - div_rem(most, descriptor.len).1, most & !7];
        let len = cuts.into_iter().find(|&len| len != 0).unwrap_or(most);
        let (len, entries) = (len as u32, entries as u32);
        return Header { len, entries, run: descriptor.len, start: descriptor.start };
    }
    let mut header = Header::default();
    for [_, whole] in remote.each(&mut mark, part) {
        let Some(left) = room.checked_sub(form.entry_bytes()) else { break };
        let len = cut(whole, left & !7);
        if len == 0 || (form == Form::Indexed && header.entries != 0 && len != header.run) {
            break;
        }
        header = Header {
            len: header.len + len as u32,
            entries: header.entries + 1,
            run: len,
            start: 0,
        };
        room = left - if is_get { 0 } else { len as usize };
        if len < whole {
            break;
        }
    }
    header
}

/// Puts the data of a get's answer in its places.
pub(super) fn land(worker: &mut Worker<'_>, chunk: &Chunk, data: &[u8]) -> Option<()> {
    let (record, state, plan) = with_state(worker, chunk.ticket)?;
    let Lent::Sink(into) = record.lent() else { return None };
    state.unpack(plan, chunk.offset, data, into).then_some(())
}

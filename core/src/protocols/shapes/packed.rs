//! The part of a remote layout that one frame carries, and the copies that its target makes by it.

#[cfg(test)]
mod tests;

use bytemuck::{Pod, Zeroable, try_cast_slice, try_pod_read_unaligned};

use crate::blocks::copy::{Private, SharedBytes};
use crate::blocks::layout::{Bookmark, Dimension, Runs};

/// The tag's count.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Form {
    /// The entries are the whole layout's dimensions, and the chunk's offset is in its stream.
    Strided,
    /// Each entry is an offset and a length.
    Vector,
    /// Each entry is an offset.
    Indexed,
}

impl Form {
    pub(super) const fn entry_bytes(self) -> usize {
        if matches!(self, Self::Indexed) { 8 } else { 16 }
    }
}

/// It follows the chunk. Then come the entries, and the data of a put. Offsets are in the target.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// The bytes of the stream that this frame stands for.
    pub len: u32,
    pub entries: u32,
    /// The length of each run, except in a vector.
    pub run: u64,
    /// Where a strided layout starts.
    pub start: u64,
}

/// A frame's layout, which has been checked against its target.
pub struct PackedLayout<'f> {
    header: Header,
    form: Form,
    entries: &'f [u64],
    /// A copy of a strided one, as the frame is still in its sender's reach.
    strided: Runs<'static>,
    at: u64,
    /// What follows the layout.
    pub data: &'f [u8],
}

impl<'f> PackedLayout<'f> {
    /// `at` is the chunk's offset, and `room` the length of its target.
    pub fn read(form: u8, mut bytes: &'f [u8], at: u64, room: u64) -> Option<Self> {
        let form = *[Form::Strided, Form::Vector, Form::Indexed].get(usize::from(form))?;
        let header: Header =
            try_pod_read_unaligned(bytes.split_off(..size_of::<Header>())?).ok()?;
        let entries =
            bytes.split_off(..(header.entries as usize).checked_mul(form.entry_bytes())?)?;
        let (entries, strided) =
            (try_cast_slice(entries).ok()?, Runs::contiguous(header.start, header.run));
        let mut layout = Self { header, form, entries, strided, at, data: bytes };
        let len = u64::from(header.len);
        let is_sound = if let (Form::Strided, Runs::Strided(copy)) = (form, &mut layout.strided) {
            for &dimension in try_cast_slice::<_, Dimension>(entries).ok()? {
                copy.dimensions.try_push(dimension).is_none().then_some(())?;
            }
            let Ok(all) = &layout.strided.statistics() else { return None };
            all.highest < room && at.checked_add(len)? <= all.total
        } else {
            let add = |total: u64, [offset, len]: [u64; 2]| {
                total
                    .checked_add(len)
                    .filter(|_| offset.checked_add(len).is_some_and(|end| end <= room))
            };
            layout.listed().try_fold(0, add)? == len
        };
        is_sound.then_some(layout)
    }

    pub fn len(&self) -> usize {
        self.header.len as usize
    }

    fn listed(&self) -> impl Iterator<Item = [u64; 2]> {
        let entries = self.entries.chunks_exact(self.form.entry_bytes() / 8);
        entries.map(|entry| [entry[0], entry.get(1).copied().unwrap_or(self.header.run)])
    }

    /// Copies between its runs in the target and `packed`, which is as long as they are.
    pub fn exchange(&self, target: SharedBytes<'_>, mut packed: Private<'_>) -> Option<()> {
        if self.form == Form::Strided {
            return self
                .strided
                .exchange(&mut Bookmark::default(), self.at, target, packed)
                .then_some(());
        }
        self.listed().try_for_each(|[offset, len]| {
            let (run, front) = (target.part(offset, len)?, ..len as usize);
            match &mut packed {
                Private::Source(data) => run.write(data.split_off(front)?),
                Private::Sink(into) => run.read(into.split_off_mut(front)?),
            }
            Some(())
        })
    }
}

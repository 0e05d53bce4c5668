//! Turns a piece into operations that are within a card's limits.
//!
//! A get is widened to the card's alignment, which never leaves the registered pages. If that is
//! too long to bounce, it is composed: as many aligned bytes as fit go straight to the user's
//! buffer, though to the wrong place in it, and the few after them are bounced. At the end the
//! first half moves down, and the second is appended.

use super::descriptor::{Kind, Piece, Run};
use crate::engine::operations::Record;
use crate::transport::card::{Action, Capabilities, CardLimits};

#[derive(Clone, Copy)]
pub struct Shape {
    pub kind: Kind,
    pub action: Action,
    pub piece: Piece,
    pub run: Run,
    /// The other half of a composed get.
    pub direct: Option<Run>,
    limits: CardLimits,
}

impl Shape {
    /// The cheapest way to move the front of a piece. Its buffer is at `local`, where one pin can
    /// cover up to `most_local` bytes.
    pub fn new(
        limits: CardLimits,
        action: Action,
        piece: Piece,
        local: usize,
        most_local: usize,
    ) -> Self {
        let whole = Self::plain(limits, action, piece);
        let pinnable =
            Self::plain(limits, action, Piece { len: piece.len.min(most_local), ..piece });
        match action {
            Action::Atomic(_) => Self { kind: Kind::Fetch, ..whole },
            Action::Put if piece.len <= limits.inline => {
                Self { action: Action::PutInline, ..whole }
            }
            _ if pinnable.padding() + pinnable.piece.len <= limits.bounce => whole.bounced(),
            Action::Get => pinnable.composed(local),
            _ => pinnable,
        }
    }

    pub fn plain(limits: CardLimits, action: Action, piece: Piece) -> Self {
        let run = Run { remote: piece.offset as i64, local: piece.offset, len: piece.len };
        Self { kind: Kind::Plain, action, piece, run, direct: None, limits }
    }

    /// The unwanted bytes that a get fetches ahead of the piece.
    fn padding(&self) -> usize {
        let start = (self.piece.target.offset() as usize).wrapping_add(self.piece.offset);
        if self.action == Action::Get { start % self.limits.alignment } else { 0 }
    }

    pub fn is_zero_copy(&self) -> bool {
        self.direct.is_some() || (self.kind == Kind::Plain && self.action != Action::PutInline)
    }

    /// As much of its front as needs no local pin.
    pub fn bounced(self) -> Self {
        if !self.is_zero_copy() {
            return self;
        }
        let (padding, limits) = (self.padding(), self.limits);
        let len = self.piece.len.min(limits.bounce - padding);
        let front = Self::plain(
            limits,
            self.action,
            Piece { len, padding, direct: 0, shift: 0, ..self.piece },
        );
        if self.action == Action::Put {
            return Self { kind: Kind::Bounce, ..front };
        }
        let remote = front.run.remote - padding as i64;
        let run = Run { remote, local: 0, len: (padding + len).next_multiple_of(limits.alignment) };
        Self { kind: Kind::BouncedGet, run, ..front }
    }

    /// For a get that is too long to bounce, and so is more than three times the alignment.
    fn composed(self, local: usize) -> Self {
        let (alignment, padding, len) = (self.limits.alignment, self.padding(), self.piece.len);
        let is_sink_aligned = self.limits.capabilities.contains(Capabilities::ALIGNED_SINK);
        let gap = if is_sink_aligned { local.wrapping_neg() % alignment } else { 0 };
        let direct_len = (len - gap) / alignment * alignment;
        if padding == 0 && direct_len == len {
            return self;
        }
        let remote = self.run.remote - padding as i64;
        let direct = Run { remote, local: self.piece.offset + gap, len: direct_len };
        let rest = (padding + len - direct_len).next_multiple_of(alignment);
        Self {
            kind: Kind::BouncedGet,
            piece: Piece { direct: direct_len - padding, shift: gap + padding, ..self.piece },
            run: Run { remote: remote + direct_len as i64, local: 0, len: rest },
            direct: Some(direct),
            ..self
        }
    }
}

/// Puts the bytes of a get in their places, from its direct half and its bounce buffer.
pub fn unpack(record: &mut Record, piece: &Piece, bounced: &[u8]) -> Option<()> {
    let Piece { offset, len, direct, shift, padding, .. } = *piece;
    let sink = record.sink(offset..offset + len)?;
    if shift != 0 {
        sink.copy_within(shift..shift + direct, 0);
    }
    sink[direct..].copy_from_slice(&bounced[padding..][..len - direct]);
    Some(())
}

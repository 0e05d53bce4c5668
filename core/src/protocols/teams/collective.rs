//! One collective, as a rank has called it.

use super::patterns::{self, Pattern};
use super::signature::{CollectiveKind, Signature};
use crate::blocks::erased::Combiner;
use crate::engine::operations::Ticket;

/// Where a collective's data is, and where its result goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DataPlace {
    /// In the team's round message, to and from which a blocking call copies the data.
    Round,
    /// In the team's work area.
    Work,
    /// In the loan of the collective's record.
    Loan,
}

#[derive(Clone, Copy)]
pub struct Collective {
    pub signature: Signature,
    /// Without one, the collective is a round and no more.
    pub pattern: Option<&'static Pattern>,
    /// A reduction's operator.
    pub operator: Option<Combiner>,
    /// A rank of the team.
    pub root: usize,
    /// The bytes in an element.
    pub element: usize,
    /// The bytes in a block, or in the whole buffer where that has no blocks.
    pub len: usize,
    pub buffer: DataPlace,
    /// The record that is settled when the collective ends.
    pub ticket: Option<Ticket>,
    /// Its caller waits anyway, so its round may spin for a moment as it begins.
    pub is_blocking: bool,
}

impl Collective {
    /// A round that combines `len` bytes, which fit any round.
    #[inline]
    pub fn round(signature: Signature, operator: Option<Combiner>, len: usize) -> Self {
        let (pattern, buffer) = (None, DataPlace::Round);
        Self {
            signature,
            pattern,
            operator,
            root: 0,
            element: 1,
            len,
            buffer,
            ticket: None,
            is_blocking: false,
        }
    }

    /// A collective without data of the user's. For `quiesce` and `finish`, the data is the counts
    /// of what has begun and ended.
    #[inline]
    pub fn bare(signature: Signature) -> Self {
        match signature.counts_activity() {
            true => Self::round(signature, Some(Combiner::new(u32::wrapping_add)), 8),
            false => Self::round(signature, None, 0),
        }
    }

    /// The runtime's own all-gather in place, of a block of `len` bytes from each of `ranks`.
    pub fn all_gather(
        collective_kind: CollectiveKind,
        [ranks, len, element]: [usize; 3],
        is_on_window: bool,
    ) -> Self {
        let signature = Signature::with_data(collective_kind, ranks * len, element, 0, 0);
        let operator = patterns::all_gather_operator(is_on_window);
        Self { pattern: Some(patterns::ALL_GATHER), ..Self::round(signature, operator, len) }
    }

    /// The function that combines two round messages' data. Without one, they are appended.
    #[inline]
    pub(super) fn combiner(&self) -> Option<&Combiner> {
        self.operator.as_ref().filter(|_| self.pattern.is_none_or(|it| it.combines_in_round))
    }
}

//! One collective, as a rank has called it.

use super::signature::{CollectiveKind, Signature};
use crate::blocks::erased::Combiner;
use crate::engine::operations::Ticket;

/// How the members' data flows. A root is a rank of the team.
#[derive(Clone, Copy)]
pub enum Pattern {
    /// No data flows.
    Barrier,
    Broadcast {
        root: usize,
    },
    /// A reduction. Without a root, all members get the result.
    Combine {
        combiner: Combiner,
        element: usize,
        root: Option<usize>,
    },
    /// Each member has its own block, and gets the others' blocks.
    Gather,
    /// Each member has a block for every member, and gets that member's in its place.
    Exchange,
}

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
    pub pattern: Pattern,
    /// The bytes in the collective's buffer.
    pub len: usize,
    pub buffer: DataPlace,
    /// The record that is settled when the collective ends.
    pub ticket: Option<Ticket>,
}

impl Collective {
    #[inline]
    pub fn new(signature: Signature, pattern: Pattern, len: usize) -> Self {
        Self { signature, pattern, len, buffer: DataPlace::Round, ticket: None }
    }

    /// A collective whose members have to agree on its size, root and element, and on `operator`.
    #[inline]
    pub fn with_data(
        collective_kind: CollectiveKind,
        pattern: Pattern,
        len: usize,
        element: usize,
        operator: u8,
    ) -> Self {
        let root = match pattern {
            Pattern::Broadcast { root } | Pattern::Combine { root: Some(root), .. } => root,
            _ => 0,
        };
        let details = (element as u64) << 32 | (root as u64) << 8 | u64::from(operator);
        Self::new(Signature::new(collective_kind, [details, len as u64]), pattern, len)
    }

    /// The function that combines two round messages' data. Without one, any member's data stands
    /// for all.
    #[inline]
    pub(super) fn combiner(&self) -> Option<&Combiner> {
        match &self.pattern {
            Pattern::Combine { combiner, .. } => Some(combiner),
            // Each member has left the others' blocks zero.
            Pattern::Gather => Some(const { &Combiner::BITWISE_OR }),
            _ => None,
        }
    }

    /// A collective without data of the user's. For `quiesce` and `finish`, the data is the counts
    /// of what has begun and ended.
    #[inline]
    pub fn bare(signature: Signature) -> Self {
        if !signature.counts_activity() {
            return Self::new(signature, Pattern::Barrier, 0);
        }
        let combiner = Combiner::new(u32::wrapping_add);
        Self::new(signature, Pattern::Combine { combiner, element: 4, root: None }, 8)
    }
}

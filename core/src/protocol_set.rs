//! The protocols that a rank serves, as its peers are told.

use core::fmt;

use bitflags::bitflags;

bitflags! {
    /// The protocols whose requests a rank serves. A request of any other is refused at its sender.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Protocols: u32 {
        /// Active messages, which every rank has.
        const MESSAGES = 1;
        /// Contiguous puts and gets, and signals.
        const TRANSFERS = 1 << 1;
        /// Non-contiguous puts and gets. Without it, a sender cuts them into contiguous ones.
        const SHAPES = 1 << 2;
        /// Remote atomics.
        const ATOMICS = 1 << 3;
        /// Firehose moves, which pin memory for a peer.
        const FIREHOSE = 1 << 4;
        /// Collectives, and so symmetric allocation.
        const TEAMS = 1 << 5;
    }
}

impl fmt::Display for Protocols {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        bitflags::parser::to_writer(self, formatter)
    }
}

#[cfg(feature = "defmt")]
impl defmt::Format for Protocols {
    fn format(&self, formatter: defmt::Formatter<'_>) {
        defmt::write!(formatter, "Protocols({=u32:#b})", self.bits());
    }
}

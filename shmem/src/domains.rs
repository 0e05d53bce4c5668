//! The atomic domains of words of four and eight bytes.

use standpipe::{Context, Domain, Error, Ops};

pub struct Domains(pub Domain<u32>, pub Domain<u64>);

impl Domains {
    pub fn new(cx: &mut Context<'_, ()>) -> Result<Self, Error> {
        let ops = Ops::GET | Ops::SET | Ops::COMPARE_SWAP | Ops::ADD | Ops::BITWISE;
        Ok(Self(cx.world().domain(ops)?.acquire(), cx.world().domain(ops)?.acquire()))
    }

    /// Then even a word that is mapped here goes through the card.
    #[inline(always)]
    pub fn are_by_card(&self) -> bool {
        self.0.is_by_card() || self.1.is_by_card()
    }
}

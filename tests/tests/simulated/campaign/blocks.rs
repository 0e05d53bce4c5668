//! Local blocks that are allocated and freed while peers use them.

use std::rc::Rc;

use anyhow::{Result, ensure};
use standpipe::Remote;

use super::actor::Actor;
use super::ground::{Ground, Kind, State, address_of};

/// Fills the block that follows a freed one. It must stay there.
const REUSED: u8 = 0xDD;

#[derive(Default)]
pub struct Blocks {
    fleeting: Option<Rc<Ground>>,
    /// What it allocated after its last free, which no peer knows of.
    successor: Option<Remote<u8>>,
}

impl Actor<'_, '_> {
    /// Frees its fleeting block, or allocates the next. The segment can have room for only one, and
    /// an allocation then waits for the keys to the last.
    pub fn turn_blocks_over(&mut self) -> Result<()> {
        let len = Ground::len(Kind::Fleeting, self.model.most_actors);
        let Some(ground) = self.blocks.fleeting.take() else {
            self.check_successor()?;
            let memory = self.party.cx.alloc_local(len)?;
            self.blocks.fleeting = Some(self.publish(Kind::Fleeting, memory));
            return Ok(());
        };
        ground.state.set(State::Closing);
        self.party.cx.free_local(ground.memory)?;
        let successor = *self.blocks.successor.insert(self.party.cx.alloc_local(len)?);
        self.model.count(match address_of(successor) == address_of(ground.memory) {
            true => "done: a block freed, and its place taken",
            false => "done: a block freed, and its place kept for a key",
        });
        Ok(self.party.cx.put(successor, &vec![REUSED; len])?)
    }

    pub fn check_successor(&mut self) -> Result<()> {
        let Some(successor) = self.blocks.successor.take() else { return Ok(()) };
        let mut found = vec![0; successor.len()];
        self.party.cx.get(successor, &mut found)?;
        ensure!(found.iter().all(|&it| it == REUSED), "a put landed in a later block");
        Ok(self.party.cx.free_local(successor)?)
    }
}

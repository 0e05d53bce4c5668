//! Allocation in the segment, by all ranks together or by one alone.

use bytemuck::Pod;

use super::context::Context;
use super::driver::{Awaited, Driver};
use super::pointer::{Remote, Symmetric};
use crate::blocks::erased::Combiner;
use crate::counter::Counter;
use crate::engine::wait::Waiter;
use crate::error::{Error, Result};
use crate::protocols::heap::{Block, Heap, Kind};
use crate::protocols::memory::Span;
use crate::protocols::teams::{Collective, CollectiveKind, ErrorCode, Signature, WORLD};
use crate::protocols::{Part, keys};

impl<S: 'static> Context<'_, S> {
    /// Allocates `len` zeroed elements at the same place on every rank, aligned to 64 bytes.
    ///
    /// Context 0 of every rank calls this with the same size. The allocation succeeds on all, or
    /// fails on all.
    pub fn alloc<T: Pod>(&mut self, len: usize) -> Result<Symmetric<T>> {
        self.driver().allocate(Kind::Symmetric, bytes::<T>(len)).map(Remote::new).map(Symmetric)
    }

    /// Frees a symmetric allocation, once every rank's context 0 has called this and its transfers
    /// have completed. An allocation from before a restart is freed by each rank that has it,
    /// alone.
    pub fn free<T: Pod>(&mut self, allocation: Symmetric<T>) -> Result<()> {
        self.driver().free(Kind::Symmetric, allocation.0.span)
    }

    /// Allocates `len` zeroed elements on this rank alone, from context 0, aligned to 64 bytes.
    /// Peers can use the pointer once they have been sent it.
    pub fn alloc_local<T: Pod>(&mut self, len: usize) -> Result<Remote<T>> {
        self.driver().allocate(Kind::Local, bytes::<T>(len)).map(Remote::new)
    }

    /// Frees what [`Context::alloc_local`] gave. Pointers to it then give
    /// [`Error::StalePointer`], as those to a symmetric block do.
    pub fn free_local<T: Pod>(&mut self, allocation: Remote<T>) -> Result<()> {
        if allocation.rank() != self.rank() {
            return Err(Error::WrongRank { rank: allocation.rank() });
        }
        self.driver().free(Kind::Local, allocation.span)
    }

    /// All of a rank's segment, for a runtime that names memory by offsets. Use only the parts that
    /// are allocated: the system may be unable to back the others, and in this rank's own segment
    /// they may be inaccessible at their [address](Context::address).
    pub fn segment(&self, rank: usize) -> Result<Remote<u8>> {
        let (client, generation) = (self.client(), self.client().presence(rank)?.epoch);
        let len =
            client.state.shared.platform.segment_bytes(rank).unwrap_or(client.limits().segment);
        Ok(Remote::new(Span { rank: rank as u32, generation, address: 0, len }))
    }
}

fn bytes<T>(len: usize) -> u64 {
    const { assert!(size_of::<T>() > 0, "elements of a segment have a size") };
    const { assert!(align_of::<T>() <= 64, "elements of a segment are aligned to 64 bytes") };
    (len as u64).saturating_mul(size_of::<T>() as u64)
}

impl<'s> Driver<'_, 's> {
    /// The heap, which only context 0 has, and the highest epoch of any rank.
    fn heap(&mut self) -> Result<(&mut Heap<'s>, u32)> {
        self.worker.table.require(Part::Heap)?;
        let restart_epoch = self.teams()?.0.restart_epoch();
        Ok((self.worker.heap.as_mut().ok_or(Error::NotContextZero)?, restart_epoch))
    }

    fn allocate(&mut self, kind: Kind, len: u64) -> Result<Span> {
        if kind == Kind::Symmetric {
            self.rebase_after_restart()?;
        }
        let rank = self.worker.rank() as u32;
        let (block, inserted) = self.insert(kind, len)?;
        let Block { offset: address, generation, .. } = block;
        let span = Span { rank, generation, address, len };
        let claimed = inserted.and_then(|()| self.back(kind, &block, &span));
        let is_gathered = kind == Kind::Symmetric && keys::are_gathered(self.worker);
        let hooks = self.worker.keys.as_ref().map(|keys| keys.hooks).filter(|_| claimed.is_ok());
        let offers = hooks.and_then(|hooks| (hooks.allocated)(self.worker, &block, is_gathered));
        let signature = self.signature(CollectiveKind::Allocate, &block, claimed.err());
        let decided = match is_gathered {
            true => self.agree_with_keys(signature, &block, offers),
            false => self.decide(kind, signature),
        };
        // After a timeout, some peers may have got the block and be using it.
        let is_in_doubt = matches!(decided, Err(Error::TimedOut));
        match claimed {
            Ok(()) if decided.is_ok() || is_in_doubt => self.heap()?.0.confirm(kind),
            Ok(()) => self.give_up(kind, &block),
            Err(_) => {}
        }
        decided?;
        self.worker.count(Counter::Allocations);
        // A symmetric pointer is the same value on every rank.
        Ok(if kind == Kind::Symmetric { Span { rank: 0, ..span } } else { span })
    }

    /// Places a block. If there is no room, it waits for the freed blocks that peers have keys to.
    fn insert(&mut self, kind: Kind, len: u64) -> Result<(Block, Result<(), ErrorCode>)> {
        let mut waiter = Waiter::new();
        loop {
            let (heap, restart_epoch) = self.heap()?;
            let block = heap.place(kind, len, restart_epoch);
            let inserted = heap.insert(kind, &block);
            let may_get_room = len <= self.worker.shared.setup.limits.segment
                && self.worker.keys.as_ref().is_some_and(|keys| keys.is_retiring());
            if inserted.is_ok() || !may_get_room {
                return Ok((block, inserted));
            }
            let waited =
                self.advance(&mut waiter, Awaited::Other("peers to let go of a freed block"));
            waited.or_else(|timeout| self.withdraw_from(kind, timeout))?;
        }
    }

    /// Fails before its collective, if it has one.
    fn withdraw_from(&mut self, deciders: Kind, timeout: Error) -> Result<()> {
        if deciders == Kind::Symmetric {
            // The others would take this rank's next collective for its part in this one.
            self.break_team(WORLD)?;
        }
        Err(timeout)
    }

    fn rebase_after_restart(&mut self) -> Result<()> {
        let (heap, restart_epoch) = self.heap()?;
        let Some(mut top) = heap.top_before(restart_epoch) else { return Ok(()) };
        let signature = Signature::new(CollectiveKind::Rebase, [restart_epoch.into(), 0]);
        let highest = Collective::round(signature, Some(Combiner::new(u64::max)), 8);
        self.combine(WORLD, &highest, bytemuck::bytes_of_mut(&mut top))?;
        self.heap()?.0.rebase(restart_epoch, top);
        Ok(())
    }

    fn back(&mut self, kind: Kind, block: &Block, span: &Span) -> Result<(), ErrorCode> {
        let is_backed = self.worker.shared.platform.back(block.offset, block.len);
        match self.worker.memory.view_own(self.worker, span) {
            Ok(memory) if is_backed => memory.zero(),
            _ => {
                self.give_up(kind, block);
                return Err(ErrorCode::OutOfMemory);
            }
        }
        Ok(())
    }

    fn free(&mut self, kind: Kind, span: Span) -> Result<()> {
        let block = Block { offset: span.address, len: span.len, generation: span.generation };
        let (heap, restart_epoch) = self.heap()?;
        // A block from before a restart is not on every rank.
        let deciders = if span.generation < restart_epoch { Kind::Local } else { kind };
        let error_code = (!heap.contains(kind, &block)).then_some(ErrorCode::NotAllocated);
        self.drain().or_else(|timeout| self.withdraw_from(deciders, timeout))?;
        self.decide(deciders, self.signature(CollectiveKind::Free, &block, error_code))?;
        self.give_up(kind, &block);
        if deciders == Kind::Symmetric {
            // A neighbour may not have returned from the free yet, and its table is the one checked.
            let platform = self.worker.shared.platform;
            let tables =
                self.worker.shared.mapped_ranks().filter_map(|rank| platform.generations(rank));
            tables.for_each(|table| table.remove(block.generation));
        }
        Ok(())
    }

    fn signature(
        &self,
        call: CollectiveKind,
        block: &Block,
        error: Option<ErrorCode>,
    ) -> Signature {
        let mut signature = Signature::new(call, [block.offset, block.len]);
        if let Some(error_code) = error {
            signature.raise(error_code, self.worker.rank());
        }
        signature
    }

    /// Fails if this rank has raised an error or, for a symmetric block, if any rank has.
    fn decide(&mut self, kind: Kind, signature: Signature) -> Result<()> {
        match kind {
            Kind::Symmetric => self.agree(WORLD, signature),
            Kind::Local => signature.error(&self.worker.shared.setup.limits).map_or(Ok(()), Err),
        }
    }

    fn give_up(&mut self, kind: Kind, block: &Block) {
        if let Some(heap) = &mut self.worker.heap {
            heap.kill(kind, block);
        }
        let hooks = self.worker.keys.as_ref().map(|keys| keys.hooks);
        if hooks.is_none_or(|hooks| (hooks.freed)(self.worker, kind, block)) {
            self.worker.release_block(block.offset, block.len);
        }
    }
}

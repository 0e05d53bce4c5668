//! Rank 0 exposes memory and serves. The other ranks run a script, which can give it orders.
//!
//! Each scene ends with a withdrawal, which hangs if a hold has leaked.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use standpipe::firehose::{Amount, PeerRegion, Region, RemotePin};
use standpipe::{Counter, Endpoint, Error, Remote};
use standpipe_tests::mail::ASK;
use standpipe_tests::party::{Cx, Party};
use standpipe_tests::sim::{Hook, Plan, Sim, simulate};

use super::memory::{self, Census, Memory, Open};
use super::plans::PAGE;

pub const OWNER: usize = 0;
/// The exposure ends partway through the page after these.
pub const WHOLE_PAGES: usize = 64;
pub const LEN: usize = WHOLE_PAGES * PAGE + 100;
/// Simulated time in which any exchange ends, also between contexts that nap.
pub const WHILE: Duration = Duration::from_millis(6);

/// A hook's name, and the pages of the exposure that it was called for.
pub type Step = (&'static str, Range<usize>);
type Order = Box<dyn FnOnce(&mut Owner<'_, '_>) -> Result<()>>;

#[derive(Default)]
struct Stage {
    census: Census,
    exposure: Cell<(Remote<u8>, usize)>,
    /// `None` says that the script has ended.
    orders: RefCell<VecDeque<(Endpoint, Option<Order>)>>,
}

pub struct Owner<'a, 's> {
    pub cx: &'a mut Cx<'s>,
    pub sim: &'a Sim,
    pub exposed: Option<Open<'s>>,
}

impl<'s> Owner<'_, 's> {
    pub fn take(&mut self) -> Open<'s> {
        self.exposed.take().expect("the memory is exposed")
    }

    /// If it fails, the exposure stays here.
    pub fn withdraw(&mut self) -> Result<Memory, Error> {
        let exposed = self.take();
        let memory = self.cx.withdraw(exposed).map_err(|failed| {
            self.exposed = failed.buffer;
            failed.error
        })?;
        assert!(!memory.is_pinned(self.sim, OWNER));
        Ok(memory)
    }
}

/// An order to drop the exposure.
pub fn abandon(owner: &mut Owner<'_, '_>) -> Result<()> {
    drop(owner.take());
    Ok(())
}

pub struct Scene<'a, 's> {
    pub cx: &'a mut Cx<'s>,
    pub sim: &'a Sim,
    pub plan: Plan,
    /// The owner's memory, and its address there.
    pub memory: Remote<u8>,
    pub address: usize,
    stage: &'a Stage,
}

impl Scene<'_, '_> {
    pub fn pages(&self, pages: Range<usize>) -> Remote<u8> {
        memory::pages(self.memory, pages)
    }

    pub fn pin(&mut self, pages: Range<usize>) -> Result<RemotePin, Error> {
        let pin = self.cx.pin(self.pages(pages.clone()))?;
        assert_eq!(pin.address() as usize, self.address + pages.start * PAGE);
        memory::assert_pinned(self.sim, &pin, PAGE);
        Ok(pin)
    }

    pub fn release(&self, pins: impl IntoIterator<Item = RemotePin>) {
        self.cx.client().release_pins(pins);
    }

    /// Pins and releases, and says whether that was a hit.
    pub fn touch(&mut self, pages: Range<usize>) -> Result<bool, Error> {
        let pin = self.pin(pages)?;
        let was_hit = pin.was_hit();
        self.release([pin]);
        Ok(was_hit)
    }

    pub fn share(&self) -> usize {
        self.plan.budget().share((self.plan.ranks - 1) * self.plan.limits.contexts)
    }

    /// Holds the whole share, in single pages that are too far apart to merge.
    pub fn fill_share(&mut self, first: usize) -> Result<Vec<RemotePin>, Error> {
        (0..self.share()).map(|at| self.pin(first + 2 * at..first + 2 * at + 1)).collect()
    }

    /// Fails if a slot of the share has leaked.
    pub fn check_share(&mut self) -> Result<()> {
        let pins = self.fill_share(WHOLE_PAGES / 2)?;
        self.release(pins);
        Ok(())
    }

    pub fn moves(&self) -> u64 {
        self.cx.counter(Counter::MovesSent)
    }

    /// Takes the hooks that have run.
    pub fn steps(&self) -> Vec<Step> {
        let pages = |address, len| {
            let first = (address - self.address) / PAGE;
            first..first + len / PAGE
        };
        let own = |region: Region| pages(region.address, region.len);
        let peer = |region: PeerRegion| pages(region.address as usize, region.len as usize);
        let step = |(_, hook)| match hook {
            Hook::Pin(region) => ("pin", own(region)),
            Hook::Unpin(region) => ("unpin", own(region)),
            Hook::Export(region) => ("export", own(region)),
            Hook::Unexport(region) => ("unexport", own(region)),
            Hook::Bind(region) => ("bind", peer(region)),
            Hook::Unbind(region) => ("unbind", peer(region)),
        };
        self.sim.take_hooks().into_iter().map(step).collect()
    }

    /// How much memory has yet to be dropped.
    pub fn living(&self) -> usize {
        self.stage.census.living()
    }

    pub fn pinned_pages(&self) -> usize {
        self.sim.pinned_pages(OWNER).len()
    }

    /// Serves for a [`WHILE`].
    pub fn linger(&mut self) {
        self.cx.set_timeout(Some(WHILE));
        assert_eq!(self.cx.wait_until(|_| false), Err(Error::TimedOut));
        self.cx.set_timeout(None);
    }

    fn send(&mut self, order: Option<Order>) -> Result<()> {
        self.stage.orders.borrow_mut().push_back((self.cx.endpoint(), order));
        Ok(self.cx.send(OWNER, ASK, &())?)
    }

    /// Has the owner run something, which [`Scene::join`] then waits for.
    pub fn start(
        &mut self,
        order: impl FnOnce(&mut Owner<'_, '_>) -> Result<()> + 'static,
    ) -> Result<()> {
        self.send(Some(Box::new(order)))
    }

    pub fn join(&mut self) -> Result<()> {
        Ok(self.cx.wait_until(|inbox| inbox.askers.pop().is_some())?)
    }

    pub fn ask<R: 'static>(
        &mut self,
        order: impl FnOnce(&mut Owner<'_, '_>) -> Result<R> + 'static,
    ) -> Result<R> {
        let answer = Rc::new(Cell::new(None));
        let place = answer.clone();
        self.start(move |owner| order(owner).map(|it| place.set(Some(it))))?;
        self.join()?;
        Ok(answer.take().expect("the order ran"))
    }

    /// The owner does not poll during `act`. It runs `then` before it serves again.
    pub fn while_paused_then<R>(
        &mut self,
        act: impl FnOnce(&mut Self) -> Result<R>,
        then: impl FnOnce(&mut Owner<'_, '_>) -> Result<()> + 'static,
    ) -> Result<R> {
        let pause = self.sim.cues("paused") + 1;
        self.start(move |owner| {
            owner.sim.cue("paused");
            owner.sim.stall_until("resumed", pause);
            then(owner)
        })?;
        self.sim.stall_until("paused", pause);
        let result = act(self)?;
        self.sim.cue("resumed");
        Ok(result)
    }

    pub fn while_paused<R>(&mut self, act: impl FnOnce(&mut Self) -> Result<R>) -> Result<R> {
        let result = self.while_paused_then(act, |_| Ok(()))?;
        self.join().map(|()| result)
    }
}

pub fn play(
    plans: impl IntoIterator<Item = Plan>,
    script: impl Fn(&mut Scene<'_, '_>) -> Result<()> + Clone + 'static,
) {
    for plan in plans {
        let (stage, script) = (Stage::default(), script.clone());
        let census = stage.census.clone();
        simulate(plan, move |mut party, sim| {
            if party.me == OWNER.into() {
                serve(&mut party, sim, &stage)?;
                return party.finish();
            }
            party.sync()?;
            if party.me.rank != OWNER {
                let (memory, address) = stage.exposure.get();
                let cx = &mut party.cx;
                let mut scene = Scene { cx, sim, plan, memory, address, stage: &stage };
                script(&mut scene)?;
                scene.send(None)?;
            }
            party.finish()
        });
        assert_eq!(census.living(), 0);
    }
}

fn serve(party: &mut Party<'_>, sim: &Sim, stage: &Stage) -> Result<()> {
    let (client, memory) = (party.cx.client(), stage.census.allocate(LEN, PAGE));
    let address = memory.addresses().start;
    let exposed = client.expose(memory).map_err(Error::from)?;
    stage.exposure.set((exposed.remote(), address));
    party.sync()?;
    let mut scripts = (client.ranks() - 1) * party.contexts();
    let mut owner = Owner { cx: &mut party.cx, sim, exposed: Some(exposed) };
    while scripts > 0 {
        owner.cx.wait_until(|inbox| inbox.askers.pop().is_some())?;
        let next = stage.orders.borrow_mut().pop_front().expect("an order was announced");
        match next {
            (from, Some(order)) => {
                order(&mut owner)?;
                owner.cx.send(from, ASK, &())?;
            }
            (_, None) => scripts -= 1,
        }
    }
    if owner.exposed.is_some() {
        owner.withdraw()?;
        let usage = client.firehose()?.usage();
        assert_eq!([usage.pinned, usage.granted], [Amount::default(); 2]);
    }
    Ok(())
}

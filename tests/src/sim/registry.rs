//! What the simulated cards know to be pinned, exported and bound. It trusts no rank's own books.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use standpipe::firehose::{EVERY_RANK, Key, Mode, PeerRegion, Pinner, Region};
use standpipe::{Error, Limit};
use standpipe_test_support::platform::Start;

use super::world::World;

/// A call to a pinner that succeeded, with the rank that made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    Pin(Region),
    Unpin(Region),
    Export(Region),
    Unexport(Region),
    Bind(PeerRegion),
    Unbind(PeerRegion),
}

/// How a rank's pinner is made to fail.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    /// It pins no more bytes than this, as under a memlock limit.
    pub locked_memory: Option<usize>,
    pub refuses_pins: bool,
    pub refuses_exports: bool,
    pub refuses_binds: bool,
}

struct Registration {
    owner: Start,
    region: Region,
    /// The addresses of the pages that are still pinned.
    pages: BTreeSet<usize>,
    /// The ranks that it is exported to, once for each grant.
    exports: Vec<usize>,
}

struct Binding {
    holder: Start,
    context: usize,
    region: PeerRegion,
    /// The owner's key.
    key: Key,
}

/// Keys are never used twice, so a stale one stays stale.
#[derive(Default)]
pub struct Registry {
    registrations: BTreeMap<Key, Registration>,
    by_owner: BTreeSet<(Start, Key)>,
    bindings: BTreeMap<Key, Binding>,
    last_key: Key,
    pub faults: BTreeMap<usize, Faults>,
    pub failures: usize,
    pub log: Vec<(usize, Hook)>,
}

impl Registry {
    fn of(&self, owner: Start) -> impl Iterator<Item = &Registration> {
        let keys = self.by_owner.range((owner, 0)..=(owner, Key::MAX));
        keys.map(|(_, key)| &self.registrations[key])
    }

    pub fn pinned_pages(&self, owner: Start) -> impl Iterator<Item = usize> {
        self.of(owner).flat_map(|it| it.pages.iter().copied())
    }

    /// The registrations and bindings that a start of a rank has left.
    pub fn leftovers(&self, start: Start) -> usize {
        self.of(start).count() + self.bindings.values().filter(|it| it.holder == start).count()
    }

    /// Whether every page of `wanted` is pinned with its rights, under that key if there is one.
    pub fn allows(&self, owner: Start, key: Option<Key>, wanted: Region, page: usize) -> bool {
        let allows = |it: &Registration, at: usize| {
            it.owner == owner && (it.region.writable || !wanted.writable) && it.pages.contains(&at)
        };
        let has = |at: usize| match key {
            Some(key) => self.registrations.get(&key).is_some_and(|it| allows(it, at)),
            None => self.of(owner).any(|it| allows(it, at)),
        };
        (wanted.address / page..(wanted.address + wanted.len).div_ceil(page))
            .all(|at| has(at * page))
    }

    /// The owner's key behind a context's own, while both the binding and the export stand.
    pub fn owners_key(&self, holder: Start, context: usize, key: Key) -> Option<Key> {
        let binding =
            self.bindings.get(&key).filter(|it| (it.holder, it.context) == (holder, context))?;
        let exports = &self.registrations.get(&binding.key)?.exports;
        exports.iter().any(|to| [holder.0, EVERY_RANK].contains(to)).then_some(binding.key)
    }
}

/// One start of a rank's pinner. It panics at a hook that is out of turn or passes the budget.
pub struct SimPinner {
    pub world: Arc<World>,
    pub start: Start,
}

impl SimPinner {
    fn attempt<R>(
        &self,
        act: impl FnOnce(&mut Registry, Faults) -> Result<R, Error>,
    ) -> Result<R, Error> {
        self.with(|registry, faults| act(registry, faults).inspect_err(|_| registry.failures += 1))
    }

    fn with<R>(&self, act: impl FnOnce(&mut Registry, Faults) -> R) -> R {
        let registry = &mut self.world.state().registry;
        let faults = registry.faults.get(&self.start.0).copied().unwrap_or_default();
        act(registry, faults)
    }
}

const REFUSED: Error = Error::PinRefused { code: 22 };

impl Pinner for SimPinner {
    fn pin(&self, region: Region) -> Result<Key, Error> {
        let budget = self.world.plan.budget();
        // A real one makes a system call, during which the rank's other contexts run.
        self.world.preempt();
        self.attempt(|registry, faults| {
            assert!(region.len != 0 && (region.address | region.len).is_multiple_of(budget.page));
            let bytes = registry.pinned_pages(self.start).count() * budget.page + region.len;
            let regions = match budget.mode {
                Mode::Pages => 0,
                _ => registry.of(self.start).count() + 1,
            };
            assert!(
                bytes <= budget.total().bytes && regions <= budget.total().regions,
                "over the budget"
            );
            if let Some(capacity) = faults.locked_memory.filter(|&most| bytes > most) {
                return Err(Error::Exhausted { limit: Limit::LockedMemory, capacity });
            }
            if faults.refuses_pins {
                return Err(REFUSED);
            }
            registry.last_key += 1;
            let pages =
                (region.address..region.address + region.len).step_by(budget.page).collect();
            let registration = Registration { owner: self.start, region, pages, exports: vec![] };
            registry.registrations.insert(registry.last_key, registration);
            registry.by_owner.insert((self.start, registry.last_key));
            registry.log.push((self.start.0, Hook::Pin(region)));
            Ok(registry.last_key)
        })
    }

    fn unpin(&self, region: Region, key: Key) {
        let budget = self.world.plan.budget();
        // A task that is killed here is unwound later, which aborts if a card's piece is ending.
        if self.world.plan.card.is_none() {
            self.world.preempt();
        }
        self.with(|registry, _| {
            let it = registry.registrations.get_mut(&key).expect("an unpin undoes a pin");
            assert!(it.owner == self.start && (it.region == region || budget.mode == Mode::Pages));
            let before = it.pages.len();
            it.pages.retain(|page| !(region.address..region.address + region.len).contains(page));
            assert_eq!((before - it.pages.len()) * budget.page, region.len, "unpinned twice");
            if it.pages.is_empty() {
                registry.by_owner.remove(&(self.start, key));
                let exports = registry.registrations.remove(&key).map(|it| it.exports);
                assert!(
                    exports == Some(vec![]) || std::thread::panicking(),
                    "unpinned while exported"
                );
            }
            registry.log.push((self.start.0, Hook::Unpin(region)));
        });
    }

    fn export(
        &self,
        rank: usize,
        region: Region,
        key: Key,
        into: &mut [u8],
    ) -> Result<usize, Error> {
        self.attempt(|registry, faults| {
            let it = registry.registrations.get_mut(&key).expect("an export follows a pin");
            assert!(it.owner == self.start && it.pages.contains(&region.address));
            if faults.refuses_exports {
                return Err(REFUSED);
            }
            it.exports.push(rank);
            registry.log.push((self.start.0, Hook::Export(region)));
            into[..size_of::<Key>()].copy_from_slice(&key.to_le_bytes());
            Ok(size_of::<Key>())
        })
    }

    fn unexport(&self, rank: usize, region: Region, key: Key) {
        self.with(|registry, _| {
            let it = registry.registrations.get_mut(&key).expect("an unexport precedes the unpin");
            let place = it.exports.iter().position(|&to| to == rank);
            it.exports.swap_remove(place.expect("an unexport undoes an export"));
            registry.log.push((self.start.0, Hook::Unexport(region)));
        });
    }

    fn bind(&self, context: usize, region: PeerRegion, exported: &[u8]) -> Result<Key, Error> {
        let key = Key::from_le_bytes(exported.try_into().expect("what was exported arrives"));
        self.attempt(|registry, faults| {
            if faults.refuses_binds {
                return Err(REFUSED);
            }
            registry.last_key += 1;
            registry
                .bindings
                .insert(registry.last_key, Binding { holder: self.start, context, region, key });
            registry.log.push((self.start.0, Hook::Bind(region)));
            Ok(registry.last_key)
        })
    }

    fn unbind(&self, context: usize, region: PeerRegion, key: Key) {
        self.with(|registry, _| {
            let it = registry.bindings.remove(&key).expect("an unbind undoes a bind");
            assert_eq!((it.holder, it.context, it.region), (self.start, context, region));
            registry.log.push((self.start.0, Hook::Unbind(region)));
        });
    }
}

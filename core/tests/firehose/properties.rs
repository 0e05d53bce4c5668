//! Random calls on tiny caches, checked against the model after each step.

use std::collections::HashSet;
use std::ops::Range;

use fastrand::Rng;
use standpipe_core::firehose::{
    Access, Amount, Budget, Buffer, Firehose, Holder, Mode, Pin, Pinnable,
};
use standpipe_core::internal::{Granting, Payer};
use standpipe_core::{Error, Limit};

use crate::ledger::{Entry, FULL, Ledger, REFUSED, amount, fits};
use crate::model::{Backing, Model, Owner, Standing, covers, meets};
use crate::rig::{PAGE, budget, bytes, invalidate, memory, pages, pages_of, room, with_cache};

const SEEDS: u64 = 400;
/// A round ends with all holds, and then its buffers.
const ROUNDS: usize = 3;
const STEPS: usize = 150;
/// The pages that each owner has.
const SPAN: usize = 14;
const FIRST_RAW_PAGE: usize = 8;

/// How often things happened, over all seeds.
#[derive(Debug, Default)]
struct Tally {
    hits: usize,
    false_misses: usize,
    exhausted: usize,
    pinner_failures: usize,
    evictions: usize,
}

struct Request<'m> {
    owner: Owner,
    memory: Pinnable<'m>,
    pages: Range<usize>,
}

struct Round<'r, 'm> {
    cache: &'m Firehose<'m>,
    ledger: &'r Ledger,
    model: &'r mut Model,
    random: &'r mut Rng,
    tally: &'r mut Tally,
    holders: [Holder<'m>; 2],
    buffers: &'m [Buffer<'m, &'static mut [u8]>; 2],
    pins: Vec<(Pin<'m>, Backing)>,
    grants: Vec<(usize, Entry)>,
}

impl<'m> Round<'_, 'm> {
    fn step(&mut self) {
        let calls = self.ledger.books().pins.len();
        match self.random.u8(..32) {
            0..9 => self.pin(),
            9..12 => self.try_pin(),
            12..14 => self.try_pin_partial(),
            14..21 => self.release(),
            21..23 => self.invalidate(),
            23 => self.reap(),
            24 => self.prepin(),
            25..27 => self.grant(),
            27..30 => self.ungrant(),
            30 => self.trim(),
            _ => self.upset_the_pinner(),
        }
        self.check();
        let is_cached = |it: &&Entry| it.key > calls;
        let mut new = self.model.entries(|facts| !facts.is_prepinned).filter(is_cached);
        assert!(new.all(|entry| entry.pages.len() * PAGE <= self.cache.budget().region_bytes));
    }

    fn check(&self) {
        let (usage, books, budget) = (self.cache.usage(), self.ledger.books(), self.cache.budget());
        assert_eq!(books.entries.len(), self.model.pinned.len(), "a hook ran where none may");
        assert_eq!((usage.pinned, usage.pins), (amount(&books.entries), books.pins.len()));
        assert_eq!(usage.granted, self.granted());
        assert!(fits(amount(self.model.entries(|facts| facts.is_prepinned)), budget.prepinned));
        assert!(fits(self.model.cached(), sum(budget.victim, budget.peers)));
        for (pin, backing) in &self.pins {
            assert!(self.model.still_has(backing), "{pin:?} was unpinned");
            assert_eq!(pin.key(), backing[0][0].key);
        }
        assert!(self.grants.iter().all(|(_, entry)| self.model.pinned.contains_key(entry)));
    }

    fn granted(&self) -> Amount {
        let entries: HashSet<_> = self.grants.iter().map(|(_, entry)| entry).collect();
        amount(entries.into_iter().filter(|entry| !self.model.pinned[entry].is_prepinned))
    }

    /// The most that may be cached after a local miss.
    fn ceiling(&self) -> Amount {
        let (granted, Budget { victim, peers, .. }) = (self.granted(), self.cache.budget());
        let (bytes, regions) = (granted.bytes.min(peers.bytes), granted.regions.min(peers.regions));
        sum(*victim, Amount { bytes, regions })
    }

    fn is_held(&self, entry: &Entry) -> bool {
        let by_pins = self.pins.iter().flat_map(|(_, backing)| backing.iter().flatten());
        by_pins.chain(self.grants.iter().map(|(_, entry)| entry)).any(|held| held == entry)
    }

    fn evictable(&self) -> impl Iterator<Item = &Entry> {
        self.model.entries(|facts| !facts.is_prepinned).filter(|entry| !self.is_held(entry))
    }

    fn holder(&mut self) -> &mut Holder<'m> {
        &mut self.holders[self.random.usize(..2)]
    }

    fn request(&mut self, most_pages: usize, may_be_once: bool) -> Request<'m> {
        let start = self.random.usize(..SPAN * PAGE);
        let end = (start + self.random.usize(1..=most_pages * PAGE)).min(SPAN * PAGE);
        let (raw, number) = (FIRST_RAW_PAGE * PAGE, self.random.usize(..2));
        let buffer = &self.buffers[number];
        let real = buffer.as_ptr().addr();
        let (owner, base, memory) = match self.random.u8(..7 + u8::from(may_be_once)) {
            0..4 => (Owner::Writer, raw, bytes(raw + start..raw + end, Access::Write)),
            4 => (Owner::Reader, raw, bytes(raw + start..raw + end, Access::Read)),
            5..7 => (Owner::Buffer(number), real, buffer.pinnable(start..end).unwrap()),
            _ => (Owner::Once, real, Pinnable::once(&buffer[start..end])),
        };
        self.ledger.books().keeps_whole = owner == Owner::Once;
        Request { owner, memory, pages: (base + start) / PAGE..(base + end).div_ceil(PAGE) }
    }

    fn keep(&mut self, owner: Owner, pin: Pin<'m>) {
        let backing = self.model.backing(owner, pin.region(), pin.key());
        self.pins.push((pin, backing));
    }

    fn pin(&mut self) {
        let request = self.request(3, true);
        let (calls, failures) = (self.cache.usage().pins, self.ledger.books().failures);
        let result = self.holder().pin(request.memory);
        self.model.observe(self.ledger, request.owner, false);
        let was_miss = self.cache.usage().pins > calls;
        assert!(!was_miss || fits(self.model.cached(), self.ceiling()), "over the allowance");
        match result {
            Ok(pin) => {
                assert!(covers(&pages_of(pin.region()), &request.pages));
                assert!(was_miss || request.owner != Owner::Once);
                self.keep(request.owner, pin);
            }
            Err(error) => self.justify(error, &request, self.ceiling(), failures),
        }
    }

    /// Checks that a pin had to fail.
    fn justify(&mut self, error: Error, request: &Request<'_>, most: Amount, failures: usize) {
        let (budget, len) = (self.cache.budget(), request.pages.len());
        let is_split = budget.mode == Mode::Pages && request.owner != Owner::Once;
        // In page mode the failed pin held its own pages while it looked for room.
        let is_own = |entry: &Entry| is_split && meets(&entry.pages, &request.pages);
        let needed = room(len, if is_split { len } else { 1 });
        match error {
            REFUSED | FULL => {
                assert!(self.ledger.books().failures > failures);
                assert!(error == REFUSED || self.evictable().all(is_own));
            }
            Error::OverLimit { limit: Limit::RegionBytes, .. } => {
                assert!(needed.bytes > budget.region_bytes);
            }
            Error::OverLimit { .. } => assert!(!fits(needed, budget.victim)),
            Error::Exhausted { limit: Limit::HeldPages, capacity } => {
                let links: usize = self.pins.iter().map(|(_, backing)| backing.len() - 1).sum();
                assert!(links + len - 1 > capacity);
            }
            Error::Exhausted { .. } => {
                self.tally.exhausted += 1;
                assert!(self.evictable().all(is_own), "refused with an idle region");
                assert!(!fits(sum(self.model.cached(), needed), most), "refused with room");
            }
            _ => panic!("{error}"),
        }
    }

    fn try_pin(&mut self) {
        let Request { owner, memory, pages } = self.request(2, true);
        let Some(pin) = self.holder().try_pin(memory) else {
            // Longer ones may also want for links.
            let is_sure = pages.len() == 1 || self.cache.budget().mode == Mode::Regions;
            self.tally.false_misses +=
                usize::from(is_sure && self.model.expects_hit(owner, &pages));
            return;
        };
        assert!(covers(&pages_of(pin.region()), &pages) && owner != Owner::Once);
        self.tally.hits += 1;
        self.keep(owner, pin);
    }

    fn try_pin_partial(&mut self) {
        let Request { owner, memory, pages } = self.request(SPAN, true);
        let lowest = self.model.lowest_fresh_page(owner, &pages);
        let Some(pin) = self.holder().try_pin_partial(memory) else {
            return assert_eq!(lowest, None);
        };
        let piece = pages_of(pin.region());
        assert!(meets(&piece, &pages) && lowest.is_none_or(|lowest| piece.start <= lowest));
        assert_ne!(owner, Owner::Once);
        self.keep(owner, pin);
    }

    fn release(&mut self) {
        self.random.shuffle(&mut self.pins);
        let count = self.random.usize(1..=3).min(self.pins.len());
        let (mut pins, backings): (Vec<_>, Vec<_>) = self.pins.drain(..count).unzip();
        if self.random.u8(..3) == 0 {
            return drop(pins);
        }
        match pins.len() {
            1 => self.holder().release(pins.remove(0)),
            _ => self.holder().release_all(pins),
        }
        for entry in backings.iter().flatten().flatten() {
            if self.model.pinned.get(entry).is_some_and(|facts| facts.owner == Owner::Once) {
                self.model.pinned.remove(entry);
            }
        }
    }

    fn invalidate(&mut self) {
        let gone = self.request(2, false).pages;
        invalidate(self.cache, gone.clone());
        self.model.invalidate(&gone);
    }

    fn reap(&mut self) {
        let fresh = |model: &Model| model.entries(|it| it.standing == Standing::Fresh).count();
        let before = fresh(self.model);
        self.cache.reap();
        self.model.observe(self.ledger, Owner::Once, false);
        assert!(
            self.model.entries(|it| it.standing == Standing::Invalid).all(|it| self.is_held(it))
        );
        assert_eq!(fresh(self.model), before);
    }

    fn prepin(&mut self) {
        let Request { owner, memory, pages } = self.request(6, false);
        self.ledger.books().keeps_whole = true;
        let result = self.cache.prepin(memory);
        self.model.observe(self.ledger, owner, true);
        match result {
            Ok(()) => assert!(self.holder().try_pin(memory).is_some()),
            Err(REFUSED | FULL) => {}
            Err(_) => {
                let kept = amount(self.model.entries(|facts| facts.is_prepinned));
                assert!(!fits(sum(kept, room(pages.len(), 1)), self.cache.budget().prepinned));
            }
        }
    }

    fn grant(&mut self) {
        let (request, failures) = (self.request(2, false), self.ledger.books().failures);
        let result = self.holder().acquire(request.memory, Payer::Peers);
        self.model.observe(self.ledger, request.owner, false);
        let Budget { victim, peers, .. } = *self.cache.budget();
        let mut slots = Vec::new();
        match result {
            Ok(holds) => self.holder().grant(holds, |slot| slots.push(slot)),
            Err(error) => return self.justify(error, &request, sum(victim, peers), failures),
        }
        let before = self.grants.len();
        for slot in slots {
            let (region, key) = self.cache.entry(slot);
            self.grants.push((slot, self.model.backing(request.owner, region, key)[0].remove(0)));
        }
        let is_granted =
            |page| self.grants[before..].iter().any(|(_, it)| it.pages.contains(&page));
        assert!(request.pages.into_iter().all(is_granted));
    }

    fn ungrant(&mut self) {
        self.random.shuffle(&mut self.grants);
        if let Some((slot, _)) = self.grants.pop() {
            self.holder().ungrant(slot);
        }
    }

    fn trim(&mut self) {
        let (before, was_within) = (self.model.cached(), fits(self.model.cached(), self.ceiling()));
        self.cache.trim();
        self.model.observe(self.ledger, Owner::Once, false);
        assert!(fits(self.model.cached(), self.ceiling()) || self.evictable().next().is_none());
        assert!(!was_within || self.model.cached() == before);
    }

    fn upset_the_pinner(&mut self) {
        let (mut books, random) = (self.ledger.books(), &mut *self.random);
        books.script =
            (0..3).map(|_| [Ok(()), Err(REFUSED), Err(FULL)][random.usize(..3)]).collect();
        books.room = (random.u8(..4) == 0).then(|| random.usize(..6));
    }
}

fn sum(one: Amount, other: Amount) -> Amount {
    Amount { bytes: one.bytes + other.bytes, regions: one.regions + other.regions }
}

fn random_budget(mode: Mode, random: &mut Rng) -> Budget {
    // The largest crosses a word of the pools and of the stale bits.
    let most = [2, 6, 12, 40][random.usize(..4)];
    let mut budget = budget(mode, random.usize(1..=2 * most), random.usize(1..=most));
    budget.peers = room(random.usize(..=most), random.usize(..=most / 2));
    budget.prepinned = room(random.usize(..8), random.usize(..3));
    (budget.region_bytes, budget.buffers) = (random.usize(1..=6) * PAGE, random.usize(..3));
    budget
}

/// Checks that no slot and no room is lost: an emptied cache takes its whole victim allowance.
fn refill<'f>(cache: &'f Firehose<'f>, holder: &mut Holder<'f>, ledger: &Ledger) {
    invalidate(cache, 0..usize::MAX / PAGE);
    cache.reap();
    assert_eq!(ledger.pinned(), []);
    ledger.books().script.clear();
    ledger.books().room = None;
    let Amount { bytes, regions } = cache.budget().victim;
    let apart = (0..regions.min(bytes / PAGE)).map(|it| pages(2 * it..2 * it + 1));
    assert!(apart.map(|memory| holder.pin(memory)).collect::<Result<Vec<_>, _>>().is_ok());
}

fn run(mode: Mode, seed: u64, tally: &mut Tally) {
    let random = &mut Rng::with_seed(seed);
    let budget = random_budget(mode, random);
    with_cache(budget, |cache, holder, ledger| {
        let (model, mut memories) = (&mut Model::new(budget), [(); 2].map(|()| memory(SPAN).0));
        for _ in 0..ROUNDS {
            let buffers = memories.map(|memory| cache.buffer(memory));
            let mut round = Round {
                cache,
                ledger,
                model,
                random,
                tally,
                holders: [(); 2].map(|()| cache.holder().unwrap()),
                buffers: &buffers,
                pins: Vec::new(),
                grants: Vec::new(),
            };
            (0..STEPS).for_each(|_| round.step());
            (0..round.grants.len()).for_each(|_| round.ungrant());
            drop(round);
            let is_buffers = |owner| matches!(owner, Owner::Buffer(_));
            let others = model.entries(|facts| !is_buffers(facts.owner)).count();
            memories = buffers.map(Buffer::into_inner);
            model.observe(ledger, Owner::Once, false);
            assert_eq!(model.entries(|facts| is_buffers(facts.owner)).count(), 0);
            assert_eq!(model.pinned.len(), others);
        }
        tally.evictions += cache.usage().evictions;
        tally.pinner_failures += ledger.books().failures;
        if random.bool() {
            refill(cache, holder, ledger);
        }
    });
}

fn agrees_with_the_model(mode: Mode) {
    let mut tally = Tally::default();
    for seed in 0..SEEDS {
        // The harness shows output only for a failure, and then this names the seed.
        println!("seed {seed}");
        run(mode, seed, &mut tally);
    }
    println!("{tally:?}");
    let Tally { hits, false_misses, exhausted, pinner_failures, evictions } = tally;
    assert!([hits, exhausted, pinner_failures, evictions].iter().all(|&count| count > 1000));
    assert!(false_misses * 200 < hits);
}

#[test]
fn region_mode_agrees_with_the_model() {
    agrees_with_the_model(Mode::Regions);
}

#[test]
fn page_mode_agrees_with_the_model() {
    agrees_with_the_model(Mode::Pages);
}

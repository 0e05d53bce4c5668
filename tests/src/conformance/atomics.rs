//! Remote atomics: their arithmetic, their atomicity and their ordering.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Mutex;

use anyhow::Result;
use bytemuck::bytes_of;
use standpipe::{AtomicWord, Counter, Domain, Error, Exposed, Op, Ops, Remote, Team};

use crate::party::{Cx, Party, pattern};
use crate::paths::Carrier;
use crate::plots::{Plots, assert_bytes, assert_holds};

/// Makes a domain of the world, and copies it to every context. All endpoints call it.
pub fn domain<T: AtomicWord>(party: &mut Party<'_>, ops: Ops) -> Result<Domain<T>> {
    // A domain is no plain data, so it cannot travel in a message.
    static MADE: Mutex<Vec<Box<dyn Any + Send>>> = Mutex::new(Vec::new());
    let made = || MADE.lock().expect("nothing panics under it");
    let place = party.lead(|cx| {
        let (domain, mut made) = (cx.world().domain::<T>(ops)?, made());
        made.push(Box::new(domain));
        Ok(made.len() - 1)
    })?;
    Ok(*made()[place].downcast_ref().expect("all contexts ask for one type"))
}

const FORMS: usize = 5;

/// Completes an operation, and gives the old value if that form fetches.
fn apply<T: AtomicWord>(
    cx: &mut Cx<'_>,
    form: usize,
    domain: Domain<T>,
    word: Remote<T>,
    op: Op<T>,
) -> Result<Option<T>, Error> {
    let mut old = T::zeroed();
    match form % FORMS {
        0 => cx.fetch(domain, word, op).map(Some),
        1 => cx.start_fetch(domain, word, op).and_then(|it| Ok(Some(cx.wait(it)?))),
        2 => cx.scope(|scope| scope.fetch(domain, word, op, &mut old)).map(|()| Some(old)),
        3 => cx.scope(|scope| scope.update(domain, word, op)).map(|()| None),
        _ => cx.update(domain, word, op).and_then(|()| cx.flush()).map(|()| None),
    }
}

trait Modelled: AtomicWord + Debug + PartialOrd {
    const OPS: Ops;
    const BY_CARD: Ops;
    const VALUES: [Self; 6];
    fn arithmetic(self, op: Op<Self>) -> Self;

    fn after(self, op: Op<Self>) -> Self {
        let is_nan = self.partial_cmp(&self).is_none();
        match op {
            Op::Set(new) => new,
            Op::CompareSwap { expected, new } if bytes_of(&expected) == bytes_of(&self) => new,
            Op::Min(new) if new < self || is_nan => new,
            Op::Max(new) if new > self || is_nan => new,
            Op::Get | Op::CompareSwap { .. } | Op::Min(_) | Op::Max(_) => self,
            _ => self.arithmetic(op),
        }
    }
}

const MOVES: Ops = Ops::GET.union(Ops::SET).union(Ops::COMPARE_SWAP);

macro_rules! models {
    (integers: $($integer:ty),*; floats: $($float:ty),*) => {
        $(impl Modelled for $integer {
            const OPS: Ops = Ops::all();
            const BY_CARD: Ops = MOVES.union(Ops::ADD).union(Ops::BITWISE);
            const VALUES: [Self; 6] = [0, 3, !4, Self::MIN, Self::MAX, Self::MAX / 5];

            fn arithmetic(self, op: Op<Self>) -> Self {
                match op {
                    Op::Add(it) => self.wrapping_add(it),
                    Op::Sub(it) => self.wrapping_sub(it),
                    Op::Mul(it) => self.wrapping_mul(it),
                    Op::Inc => self.wrapping_add(1),
                    Op::Dec => self.wrapping_sub(1),
                    Op::And(it) => self & it,
                    Op::Or(it) => self | it,
                    Op::Xor(it) => self ^ it,
                    _ => panic!("{op:?} has no model"),
                }
            }
        })*
        $(impl Modelled for $float {
            const OPS: Ops = Ops::all().difference(Ops::BITWISE);
            const BY_CARD: Ops = MOVES;
            const VALUES: [Self; 6] = [-0.0, 0.1, -2.5, Self::MAX, Self::NEG_INFINITY, Self::NAN];

            fn arithmetic(self, op: Op<Self>) -> Self {
                match op {
                    Op::Add(it) => self + it,
                    Op::Sub(it) => self - it,
                    Op::Mul(it) => self * it,
                    Op::Inc => self + 1.0,
                    Op::Dec => self - 1.0,
                    _ => panic!("{op:?} has no model"),
                }
            }
        })*
    };
}

models!(integers: u32, i32, u64, i64; floats: f32, f64);

fn follow_the_model<T: Modelled>(party: &mut Party<'_>, plot: Remote<u64>) -> Result<()> {
    let domains = [domain::<T>(party, T::OPS)?, domain(party, T::BY_CARD)?];
    let (words, rounds) = (plot.cast::<T>(), (FORMS / party.everyone().len()).max(1));
    for round in 0..rounds {
        let first_form = round + party.me.rank + party.me.context;
        for kind in 0..14 {
            let [old, new] = [(); 2].map(|()| T::VALUES[party.rng.usize(..6)]);
            let (op, needs) = [
                (Op::Get, Ops::GET),
                (Op::Set(new), Ops::SET),
                (Op::CompareSwap { expected: old, new }, Ops::COMPARE_SWAP),
                (Op::CompareSwap { expected: T::zeroed(), new }, Ops::COMPARE_SWAP),
                (Op::Add(new), Ops::ADD),
                (Op::Sub(new), Ops::ADD),
                (Op::Inc, Ops::ADD),
                (Op::Dec, Ops::ADD),
                (Op::Mul(new), Ops::MUL),
                (Op::Min(new), Ops::MIN),
                (Op::Max(new), Ops::MAX),
                (Op::And(new), Ops::AND),
                (Op::Or(new), Ops::OR),
                (Op::Xor(new), Ops::XOR),
            ][kind];
            if !T::OPS.contains(needs) {
                continue;
            }
            let (cx, domain) = (&mut party.cx, domains[usize::from(T::BY_CARD.contains(needs))]);
            let mut found = [T::VALUES[2], old, T::VALUES[2]];
            cx.put(words, &found)?;
            let fetched = apply(cx, first_form + kind, domain, words.at(1), op)?;
            assert!(fetched.is_none_or(|it| bytes_of(&it) == bytes_of(&old)), "{op:?} on {old:?}");
            cx.get(words, &mut found)?;
            // As text, which tells the zeros apart and the NaNs not.
            let expected = [T::VALUES[2], old.after(op), T::VALUES[2]];
            assert_eq!(format!("{found:?}"), format!("{expected:?}"), "{op:?} on {old:?}");
        }
    }
    Ok(())
}

pub fn every_operation_follows_a_model(mut party: Party<'_>) -> Result<()> {
    let plot = Plots::new(&mut party, 3)?.on(party.next.rank);
    follow_the_model::<u32>(&mut party, plot)?;
    follow_the_model::<i32>(&mut party, plot)?;
    follow_the_model::<f32>(&mut party, plot)?;
    follow_the_model::<u64>(&mut party, plot)?;
    follow_the_model::<i64>(&mut party, plot)?;
    follow_the_model::<f64>(&mut party, plot)?;
    let counted =
        [Counter::AtomicsMapped, Counter::AtomicsByMessage].map(|it| party.cx.counter(it));
    match party.carrier(plot.rank()) {
        Carrier::Any => {}
        carrier => {
            let is_mapped = carrier == Carrier::Copy;
            assert_eq!(counted.map(|count| count != 0), [is_mapped, !is_mapped]);
        }
    }
    party.finish()
}

pub fn contended_counters_reach_the_exact_total(mut party: Party<'_>) -> Result<()> {
    let endpoints = party.everyone().len() as u64;
    let (words, rounds) = (Plots::<u64>::new(&mut party, 4)?.plot(0.into(), 0), 100 / endpoints);
    let [tickets, sum, swapped, real] = [0, 1, 2, 3].map(|at| words.at(at));
    let integers = domain::<u64>(&mut party, Ops::ADD | Ops::COMPARE_SWAP)?;
    let (reals, mut expected) = (domain::<f64>(&mut party, Ops::ADD)?, 0);
    for _ in 0..rounds {
        let ticket = party.cx.fetch(integers, tickets, Op::Inc)?;
        party.cx.update(integers, sum, Op::Add(ticket * ticket))?;
        party.cx.update(reals, real.cast(), Op::Add(0.5))?;
        loop {
            let swap = Op::CompareSwap { expected, new: expected + 1 };
            let old = party.cx.fetch(integers, swapped, swap)?;
            if std::mem::replace(&mut expected, old) == old {
                break;
            }
        }
    }
    party.cx.flush()?;
    party.sync()?;
    if party.me.rank == 0 {
        let total = rounds * endpoints;
        let squares = (0..total).map(|ticket| ticket * ticket).sum();
        let expected = [total, squares, total, (total as f64 / 2.0).to_bits()];
        assert_holds(&mut party, words.cast(), bytes_of(&expected))?;
    }
    party.finish()
}

pub fn release_and_acquire_hand_data_round_a_ring(mut party: Party<'_>) -> Result<()> {
    const LEN: usize = 300;
    let (plots, flags) = (Plots::<u8>::new(&mut party, LEN)?, Plots::<u32>::new(&mut party, 1)?);
    let domain = domain::<u32>(&mut party, Ops::GET | Ops::SET)?;
    let (rank, from, starts) = (party.next.rank, party.previous, party.me == 0.into());
    for lap in 1..3 {
        for gives in [starts, !starts] {
            if gives {
                let data = pattern(party.me, lap as usize, LEN);
                if lap == 1 {
                    party.cx.put(plots.on(rank), &data)?;
                } else {
                    // A release does not cover what is still in flight, and a fence does.
                    party.cx.put_unflushed(plots.on(rank), &data)?;
                    party.cx.fence();
                }
                apply(
                    &mut party.cx,
                    lap as usize + rank,
                    domain.release(),
                    flags.on(rank),
                    Op::Set(lap),
                )?;
                continue;
            }
            party.retry(|cx| {
                let seen = cx.fetch(domain.acquire(), flags.of(from), Op::Get)?;
                if seen == lap { Ok(()) } else { Err(Error::WouldBlock) }
            })?;
            assert_holds(&mut party, plots.of(from), &pattern(from, lap as usize, LEN))?;
        }
    }
    party.finish()
}

/// Each endpoint waits for its turn, so most have gone to sleep when it comes.
pub fn they_wake_a_wait_for_a_signal(mut party: Party<'_>) -> Result<()> {
    let (words, domain) = (Plots::<u32>::new(&mut party, 1)?, domain(&mut party, Ops::all())?);
    let (theirs, own) = (words.on(party.next.rank), words.of(party.previous));
    for (form, (op, value)) in
        [(Op::Inc, 1), (Op::Mul(6), 6), (Op::Xor(3), 5), (Op::Set(9), 9), (Op::Max(11), 11)]
            .into_iter()
            .enumerate()
    {
        if party.me != 0.into() {
            party.cx.wait_signal(own, |word| word == value)?;
        }
        apply(&mut party.cx, form, domain, theirs, op)?;
        if party.me == 0.into() {
            party.cx.wait_signal(own, |word| word == value)?;
        }
    }
    party.finish()
}

pub fn bad_ones_change_nothing(mut party: Party<'_>) -> Result<()> {
    let words = Plots::<u64>::new(&mut party, 2)?.on(party.next.rank);
    let (wide, narrow) = (domain(&mut party, Ops::ADD)?, domain::<u32>(&mut party, Ops::ADD)?);
    let (cx, bytes) = (&mut party.cx, words.cast::<u8>());
    for form in 0..FORMS {
        for (word, op, error) in [
            (bytes.slice(4..).cast(), Op::Inc, Error::Misaligned),
            (bytes.slice(9..).cast(), Op::Inc, Error::OutOfBounds),
            (words.at(2), Op::Inc, Error::OutOfBounds),
            (words, Op::Set(1), Error::NotInDomain),
            (words, Op::Get, Error::NotInDomain),
        ] {
            assert_eq!(apply(cx, form, wide, word, op), Err(error), "{op:?}");
        }
        assert_eq!(
            apply(cx, form, narrow, bytes.slice(2..).cast(), Op::Inc),
            Err(Error::Misaligned)
        );
    }
    let mut found = [1; 16];
    cx.get(bytes, &mut found)?;
    assert_bytes(&found, &[0; 16]);
    party.finish()
}

pub fn read_only_and_stale_words_are_refused(mut party: Party<'_>) -> Result<()> {
    static CONSTANT: [u32; 2] = [7; 2];
    let (client, rank) = (party.cx.client(), party.next.rank);
    let domain = domain(&mut party, Ops::ADD)?;
    let exposed = party.leads().then(|| client.expose_read_only(&CONSTANT[..])).transpose()?;
    let word = party.share(exposed.as_ref().map(Exposed::remote).unwrap_or_default())?[rank];
    let assert_all_fail = |cx: &mut Cx<'_>, error| {
        (0..FORMS).for_each(|form| assert_eq!(apply(cx, form, domain, word, Op::Inc), Err(error)));
    };
    assert_all_fail(&mut party.cx, Error::ReadOnly { rank });
    party.lead(|cx| {
        exposed.map(|it| cx.withdraw(it)).transpose().map_err(Error::from)?;
        Ok(cx.world().barrier()?)
    })?;
    assert_all_fail(&mut party.cx, Error::StalePointer { rank });
    party.finish()
}

pub fn ranks_that_disagree_get_no_domain(mut party: Party<'_>) -> Result<()> {
    party.lead(|cx| {
        let (is_odd_one, is_alone) = (cx.rank() == 0, cx.ranks() == 1);
        let (mut world, mismatch) = (cx.world(), (!is_alone).then_some(Error::CollectiveMismatch));
        let usual = |world: &mut Team<'_, '_>| world.domain::<u32>(Ops::ADD).err();
        for kind in 0..3 {
            let error = match kind {
                _ if !is_odd_one => usual(&mut world),
                0 => world.domain::<u32>(Ops::ADD | Ops::GET).err(),
                1 => world.domain::<i32>(Ops::ADD).err(),
                _ => world.domain::<u64>(Ops::ADD).err(),
            };
            assert_eq!(error, mismatch);
        }
        match is_odd_one {
            true => assert_eq!(world.domain::<f32>(Ops::XOR), Err(Error::NotInDomain)),
            false => assert_eq!(usual(&mut world), mismatch),
        }
        assert_eq!(usual(&mut world), None);
        Ok(())
    })?;
    party.finish()
}

//! Puts that update a word once their data is there.

use anyhow::Result;
use standpipe::{Counter, Signal};

use crate::party::{Party, pattern};
use crate::plots::{Plots, assert_holds};

pub fn data_is_visible_once_the_signal_is(mut party: Party<'_>) -> Result<()> {
    let (rank, from, len) = (party.next.rank, party.previous, 3 * party.medium + 1);
    let (plots, words) = (Plots::new(&mut party, len)?, Plots::<u64>::new(&mut party, 1)?);
    for form in 0..3 {
        let (to, data) = (plots.on(rank), pattern(party.me, form, len));
        let value = u64::MAX - form as u64;
        let signal = Signal::set(words.on(rank), value);
        match form {
            0 => party.cx.put_signal(to, &data, signal)?,
            1 => party.cx.scope(|scope| scope.put_signal(to, &data, signal))?,
            _ => drop(party.cx.start_put_signal(to, data, signal)?),
        }
        party.cx.wait_signal(words.of(from), |word| word == value)?;
        assert_holds(&mut party, plots.of(from), &pattern(from, form, len))?;
        party.sync()?;
    }
    assert_eq!(party.cx.counter(Counter::Signals), 3);
    party.finish()
}

pub fn additions_from_everyone_wrap_and_none_is_lost(mut party: Party<'_>) -> Result<()> {
    const ROUNDS: u32 = 10;
    const AMOUNT: u32 = 0x4000_0001;
    let words = Plots::<u32>::new(&mut party, 2)?;
    for _ in 0..ROUNDS {
        for rank in 0..party.cx.ranks() {
            let word = words.plot(0.into(), rank);
            party.cx.put_signal(word, &[], Signal::add(word, AMOUNT))?;
        }
    }
    let total = AMOUNT.wrapping_mul(ROUNDS * party.everyone().len() as u32);
    let own = words.of(0.into());
    party.cx.wait_signal(own, |word| word == total)?;
    party.sync()?;
    assert_holds(&mut party, own.cast(), bytemuck::bytes_of(&[total, 0]))?;
    party.finish()
}

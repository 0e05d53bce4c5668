//! The case of a descriptor that is taken and returned by the context that owns its pool.

use std::hint::black_box;

use anyhow::{Context as _, Result, ensure};
use standpipe_core::internal::stock::Stock;

use super::local::{self, BATCH};

const DESCRIPTORS: usize = 256;

/// Stands in for a descriptor. Only one word of it is written.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Descriptor {
    step: usize,
}

pub fn take_and_return() -> Result<f64> {
    local::on_threads(1, |_| {
        let (mut items, mut free) = ([Descriptor::default(); DESCRIPTORS], [0; DESCRIPTORS]);
        let mut stock = Stock::new(&mut items, &mut free);
        let time = local::time(|| batch(&mut stock))?;
        ensure!(stock.available() == DESCRIPTORS, "a descriptor was lost");
        ensure!(stock.items().iter().any(|it| it.step == BATCH - 1), "no descriptor was written");
        Ok(time)
    })
}

fn batch(stock: &mut Stock<'_, Descriptor>) -> Result<()> {
    // From here on any `black_box` may read or write the pool, so no take and return cancel out,
    // and each goes through memory as it would in a transfer.
    let stock = black_box(stock);
    for step in 0..BATCH {
        let (index, descriptor) = stock.take().context("the pool is empty")?;
        descriptor.step = step;
        black_box(());
        stock.give_back(index);
        black_box(());
    }
    Ok(())
}

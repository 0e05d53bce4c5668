//! A bad shape is refused before any byte moves, and without its peer completion.

use anyhow::Result;
use standpipe::{Error, Exposed, Limit, MAX_DIMENSIONS, Remote};

use super::bad_transfers::forge;
use super::shapes::{AnyShape, Form, general_algorithms, shape};
use crate::layouts::Side::{self, All, Indexed, Range, Strided, Vector};
use crate::mail::REPLY;
use crate::party::Party;
use crate::placed::Placed;
use crate::plots::{Plots, assert_bytes, assert_holds};

const LEN: usize = 64;
const OURS: u32 = 0xEEEE_EEEE;

#[track_caller]
fn assert_put_fails(party: &mut Party<'_>, to: Remote<u32>, shape: AnyShape<'_>, error: Error) {
    for form in Form::ALL {
        assert_eq!(form.put(&mut party.cx, to, &[OURS; LEN], shape), Err(error), "{form:?}");
    }
}

#[track_caller]
fn assert_get_fails(party: &mut Party<'_>, from: Remote<u32>, shape: AnyShape<'_>, error: Error) {
    for form in Form::ALL {
        let mut into = [OURS; LEN];
        assert_eq!(form.get(&mut party.cx, from, &mut into, shape), Err(error), "{form:?}");
        assert_eq!(into, [OURS; LEN]);
    }
}

pub fn those_that_the_caller_can_tell(mut party: Party<'_>) -> Result<()> {
    const HUGE: usize = usize::MAX;
    let plots = Plots::<u32>::new(&mut party, LEN)?;
    let (plot, from) = (plots.on(party.next.rank), party.previous);
    let (outside, most) = (Error::OutOfBounds, MAX_DIMENSIONS);
    let too_many = Error::OverLimit { limit: Limit::Dimensions, asked: most + 1, most };
    let four = Range(0..4);
    for (bad, error) in [
        (Range(LEN - 3..LEN + 1), outside),
        (Range(HUGE - 4..HUGE), outside),
        (Range(std::ops::Range { start: 4, end: 0 }), outside),
        (Vector(vec![0..3, LEN..LEN + 1]), outside),
        (Vector(vec![0..4, std::ops::Range { start: 9, end: 8 }]), outside),
        // Totals have 64 bits everywhere, so only there does this one overflow.
        #[cfg(target_pointer_width = "64")]
        (Vector(vec![0..HUGE, 0..5]), outside),
        (Indexed(vec![0, LEN - 1], 2), outside),
        (Indexed(vec![0, HUGE], 2), outside),
        (Indexed(vec![0, HUGE / 4 + 3], 2), outside),
        (Strided(1, vec![(4, 21)]), outside),
        (Strided(2, vec![(4, -1)]), outside),
        (Strided(0, vec![(2, isize::MAX), (2, 1)]), outside),
        (Strided(0, vec![(2, isize::MIN), (2, 1)]), outside),
        (Strided(0, vec![(HUGE, 0), (HUGE, 0), (4, 1)]), outside),
        (Strided(0, vec![(1, 1); most + 1]), too_many),
    ] {
        for shape in [shape(&bad, &four, None), shape(&four, &bad, None)] {
            assert_put_fails(&mut party, plot, shape.then(REPLY, &[]), error);
            assert_get_fails(&mut party, plot, shape, error);
        }
    }
    let uneven = shape(&Indexed(vec![0, 8], 2), &Range(0..5), None);
    assert_put_fails(&mut party, plot, uneven, Error::TotalsDiffer { remote: 4, local: 5 });
    assert_get_fails(&mut party, plot, uneven, Error::TotalsDiffer { remote: 4, local: 5 });
    for twice in [Vector(vec![0..2, 1..3]), Indexed(vec![5, 5], 2), Strided(0, vec![(4, 0)])] {
        assert_put_fails(&mut party, plot, shape(&twice, &four, None), Error::Overlap);
        assert_get_fails(&mut party, plot, shape(&four, &twice, None), Error::Overlap);
    }
    let good = shape(&four, &four, None);
    let too_long = Error::OverLimit { limit: Limit::Completion, asked: 129, most: 128 };
    assert_put_fails(&mut party, plot, good.then(REPLY, &[0; 129]), too_long);
    assert_put_fails(&mut party, plot.slice(1..LEN + 1), good, outside);
    assert_put_fails(&mut party, plot.slice(1..), shape(&All(0), &All(0), None), outside);
    party.expect([])?;
    assert_holds(&mut party, plots.of(from).cast(), &[0; 4 * LEN])?;
    party.finish()
}

fn ends() -> Side {
    Indexed(vec![20, 0, LEN - 20], 20)
}

pub fn read_only_and_stale_memory(mut party: Party<'_>) -> Result<()> {
    static CONSTANT: [u32; LEN] = [7; LEN];
    let (client, rank) = (party.cx.client(), party.next.rank);
    let exposed = party.leads().then(|| client.expose_read_only(&CONSTANT[..])).transpose()?;
    let theirs = party.share(exposed.as_ref().map(Exposed::remote).unwrap_or_default())?[rank];
    let shapes = general_algorithms().map(|it| shape(&ends(), &Range(0..60), it));
    for shape in shapes.clone() {
        assert_put_fails(&mut party, theirs, shape.then(REPLY, &[]), Error::ReadOnly { rank });
        let mut found = [0; 60];
        party.cx.get_shaped(theirs, &mut found, shape)?;
        assert_eq!(found, [7; 60]);
    }
    party.lead(|cx| {
        exposed.map(|it| cx.withdraw(it)).transpose().map_err(Error::from)?;
        Ok(cx.world().barrier()?)
    })?;
    for shape in shapes {
        assert_put_fails(&mut party, theirs, shape.then(REPLY, &[]), Error::StalePointer { rank });
        assert_get_fails(&mut party, theirs, shape, Error::StalePointer { rank });
    }
    party.expect([])?;
    party.finish()
}

/// Only the owner knows that the pointer is forged, and all but one of the pieces are inside.
pub fn one_piece_outside_an_exposure_stops_them_all(mut party: Party<'_>) -> Result<()> {
    let theirs = party.expose(|| Placed::new(&[0; 4 * LEN], 4096, 40))?[party.next.rank];
    let start = bytemuck::cast::<_, [u64; 3]>(theirs)[1];
    for algorithm in general_algorithms() {
        let shape = shape(&ends(), &Range(0..60), algorithm);
        let [early, late] = [start - 4, start + 4].map(|at| forge(theirs, at, 4 * LEN as u64));
        assert_put_fails(&mut party, early.cast(), shape, Error::OutOfBounds);
        assert_get_fails(&mut party, late.cast(), shape, Error::OutOfBounds);
    }
    party.withdraw()?.inspect(|memory| assert_bytes(memory.as_ref(), &[0; 4 * LEN]));
    party.finish()
}

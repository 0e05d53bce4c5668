//! The collectives of the world that have data.

use std::fmt::Debug;

use anyhow::Result;
use bytemuck::{Pod, cast_slice};
use standpipe::reduce::{And, Max, Min, Operator, Or, Product, Sum, Xor};
use standpipe::{Error, Limit, TeamId};

use crate::party::{Cx, Party};
use crate::teamwork::{Collective, Kind, Matrix, exercise, thresholds};

const WORLD: TeamId = TeamId::WORLD;
const MISMATCH: Result<(), Error> = Err(Error::CollectiveMismatch);

pub fn each_matches_a_loop_from_every_root_around_the_ballots_limit(
    mut party: Party<'_>,
) -> Result<()> {
    party.lead(|cx| {
        let (ranks, [round_data, _]) = (cx.ranks(), thresholds(cx.client().limits(), cx.ranks()));
        for kind in Kind::ALL {
            let most = kind.most_in_round(round_data, ranks);
            for root in 0..if kind.has_root() { ranks } else { 1 } {
                for len in [0, 1, most, most + 1] {
                    let collective = Collective { root, ..Collective::new(WORLD, kind, len) };
                    // The two forms work together.
                    collective.run::<u8>(cx, (root + cx.rank()).is_multiple_of(2))?;
                }
            }
        }
        Ok(())
    })?;
    party.finish()
}

pub fn each_matches_a_loop_over_several_work_areas(mut party: Party<'_>) -> Result<()> {
    party.lead(|cx| {
        let (ranks, [_, work]) = (cx.ranks(), thresholds(cx.client().limits(), cx.ranks()));
        for (turn, kind) in Kind::ALL.into_iter().enumerate() {
            let len = if kind.has_blocks() { work } else { 2 * work } / size_of::<Matrix>() + 3;
            let collective =
                Collective { root: (turn + 1) % ranks, ..Collective::new(WORLD, kind, len) };
            collective.run::<Matrix>(cx, (turn + cx.rank()).is_multiple_of(2))?;
        }
        Ok(())
    })?;
    party.finish()
}

fn assert_folds<T: Pod + Debug + PartialEq>(
    cx: &mut Cx<'_>,
    operator: impl Operator<T>,
    plain: fn(T, T) -> T,
    values: [T; 5],
) -> Result<()> {
    let of = |rank: usize| values[rank % values.len()];
    let (own, expected) = (of(cx.rank()), (0..cx.ranks()).map(of).reduce(plain));
    assert_eq!(Some(cx.world().all_reduce(operator, own)?), expected);
    Ok(())
}

pub fn every_operator_matches_a_loop(mut party: Party<'_>) -> Result<()> {
    party.lead(|cx| {
        macro_rules! integers {
            ($($type:ty),*) => {$(
                let values = [<$type>::MAX - 8, 0x5D, !0x22, 0x77, <$type>::MIN + 0x15];
                assert_folds(cx, Sum, <$type>::wrapping_add, values)?;
                assert_folds(cx, Product, <$type>::wrapping_mul, values)?;
                assert_folds(cx, Min, <$type>::min, values)?;
                assert_folds(cx, Max, <$type>::max, values)?;
                assert_folds(cx, And, |one, other| one & other, values)?;
                assert_folds(cx, Or, |one, other| one | other, values)?;
                assert_folds(cx, Xor, |one, other| one ^ other, values)?;
            )*};
        }
        macro_rules! floats {
            ($($type:ty),*) => {$(
                // These add and multiply exactly, in any order.
                let mut values: [$type; 5] = [1.5, -4.0, 0.25, 8.0, -3.0];
                assert_folds(cx, Sum, |one, other| one + other, values)?;
                assert_folds(cx, Product, |one, other| one * other, values)?;
                values[2] = <$type>::NAN;
                assert_folds(cx, Min, <$type>::min, values)?;
                assert_folds(cx, Max, <$type>::max, values)?;
            )*};
        }
        integers!(u8, i16, i32, u64);
        floats!(f32, f64);
        let (modulus, offset) = (251_u32, 3_u32);
        let capturing = move |one: u32, other: u32| (one + other + offset) % modulus;
        assert_folds(cx, capturing, |one, other| (one + other + 3) % 251, [200, 99, 7, 250, 1])
    })?;
    party.finish()
}

fn assert_same_bits(cx: &mut Cx<'_>, operator: impl Operator<f64>, own: &[f64]) -> Result<()> {
    let mut result = own.to_vec();
    cx.world().all_reduce_slice(operator, &mut result)?;
    let mut first = result.clone();
    cx.world().broadcast(0, &mut first)?;
    assert!(cast_slice::<_, u64>(&result) == cast_slice::<_, u64>(&first), "rank {}", cx.rank());
    Ok(())
}

pub fn floats_have_the_same_bits_on_every_rank(mut party: Party<'_>) -> Result<()> {
    let mut rng = party.rng.fork();
    party.lead(|cx| {
        let [round_data, _] = thresholds(cx.client().limits(), cx.ranks());
        // Which NaN or which zero comes out depends on the order of the operands.
        let nan = f64::from_bits(f64::NAN.to_bits() + 1 + cx.rank() as u64);
        let zero = if cx.rank().is_multiple_of(2) { 0.0 } else { -0.0 };
        for len in [2, round_data / 8, round_data / 8 + 5] {
            let own = Vec::from_iter((0..len).map(|at| match at % 4 {
                0 => nan,
                1 => zero,
                _ => (rng.f64() - 0.5) * 10_f64.powi(rng.i32(-9..9)),
            }));
            assert_same_bits(cx, Sum, &own)?;
            assert_same_bits(cx, Product, &own)?;
            assert_same_bits(cx, Min, &own)?;
            assert_same_bits(cx, Max, &own)?;
        }
        Ok(())
    })?;
    party.finish()
}

pub fn ranks_that_disagree_all_get_an_error_and_go_on(mut party: Party<'_>) -> Result<()> {
    party.lead(|cx| {
        let [round_data, _] = thresholds(cx.client().limits(), cx.ranks());
        let ranks = cx.ranks();
        for (odd, len) in [(0, 1), (ranks - 1, round_data + 1)].into_iter().filter(|_| ranks > 1) {
            let is_odd = cx.rank() == odd;
            for (at, kind) in Kind::ALL.into_iter().enumerate() {
                let usual = Collective::new(WORLD, kind, len);
                let next = Kind::ALL[(at + 1) % Kind::ALL.len()];
                let mut others = vec![Collective { kind: next, ..usual }];
                let longer = Collective { len: round_data + 1 - len, ..usual };
                others.extend((!kind.is_uneven()).then_some(longer));
                others.extend(kind.has_root().then_some(Collective { root: 1, ..usual }));
                for other in others {
                    let own = if is_odd { other } else { usual };
                    assert_eq!(own.run::<u8>(cx, odd == 0), MISMATCH, "{other:?}");
                }
            }
            let (mut world, mut data) = (cx.world(), vec![7_u32; len]);
            let mut differ = |way| match (is_odd, way) {
                (false, _) => world.all_reduce_slice(Sum, &mut data),
                (_, 0) => world.all_reduce_slice(Max, &mut data),
                (_, 1) => world.all_reduce_slice(u32::wrapping_add, &mut data),
                (_, 2) => world.all_reduce_slice(Sum, &mut vec![7_f32; len]),
                (_, 3) => world.all_reduce_slice(Sum, &mut vec![7_u16; 2 * len]),
                _ => world.barrier(),
            };
            assert_eq!([0, 1, 2, 3, 4].map(&mut differ), [MISMATCH; 5]);
            let outcome = match is_odd {
                true => world.broadcast(0, &mut vec![7_u16; 2 * len]),
                false => world.broadcast(0, &mut data),
            };
            assert_eq!(outcome, MISMATCH, "as many bytes, in other elements");
            assert!(data.iter().all(|&element| element == 7));
        }
        Ok(exercise(cx, WORLD)?)
    })?;
    party.finish()
}

pub fn one_ranks_bad_arguments_fail_on_all(mut party: Party<'_>) -> Result<()> {
    party.lead(|cx| {
        let (ranks, is_odd) = (cx.ranks(), cx.rank() == cx.ranks() / 2);
        let outcome = |refusal| if is_odd { Err(refusal) } else { MISMATCH };
        for is_blocking in [true, false] {
            for (kind, bad) in
                [(Kind::Broadcast, ranks), (Kind::Reduce, usize::MAX), (Kind::ScatterUneven, ranks)]
            {
                let root = if is_odd { bad } else { 0 };
                let collective = Collective { root, ..Collective::new(WORLD, kind, 3) };
                let refusal = Error::NoSuchRank { rank: bad, ranks };
                assert_eq!(collective.run::<u8>(cx, is_blocking), outcome(refusal));
            }
        }
        if ranks > 1 {
            let mut data = vec![0_u16; ranks + usize::from(is_odd)];
            assert_eq!(cx.world().all_gather(&mut data), outcome(Error::UnevenBlocks { ranks }));
            assert_eq!(cx.world().all_to_all(&mut data), outcome(Error::UnevenBlocks { ranks }));
        }
        let team = cx.world().split(Some(0), 0)?.expect("it gave a colour");
        let mut team = cx.team(team)?;
        assert_eq!(if is_odd { team.quiesce() } else { team.barrier() }, outcome(Error::WrongTeam));
        team.free()?;
        const WIDE: usize = 512;
        let most = cx.client().limits().medium;
        let too_wide = Error::OverLimit { limit: Limit::Element, asked: WIDE, most };
        let own = [cx.rank() as u8; WIDE];
        let first = cx.world().all_reduce(|first: [u8; WIDE], _| first, own);
        assert_eq!(first, if WIDE > most { Err(too_wide) } else { Ok([0; WIDE]) });
        Ok(exercise(cx, WORLD)?)
    })?;
    party.finish()
}

pub fn buffers_of_the_wrong_length_are_refused(mut party: Party<'_>) -> Result<()> {
    party.lead(|cx| {
        let (ranks, root) = (cx.ranks(), cx.ranks() / 2);
        let apart = Kind::ALL.into_iter().filter(|kind| !Kind::IN_PLACE.contains(kind));
        for (turn, kind) in apart.enumerate() {
            let collective = Collective { root, ..Collective::new(WORLD, kind, 3) };
            let mut data = collective.input::<Matrix>(cx)?;
            let longer = |buffer: &mut Vec<Matrix>| {
                buffer.push([1; 3]);
                Error::WrongLength { len: buffer.len(), expected: buffer.len() - 1 }
            };
            let refusal = match kind {
                _ if cx.rank() != root => Error::CollectiveMismatch,
                Kind::Scatter | Kind::ReduceScatter | Kind::ScatterUneven => longer(&mut data.from),
                Kind::GatherUneven | Kind::AllGatherUneven | Kind::AllToAllUneven => {
                    let is_sent = kind == Kind::AllToAllUneven;
                    (if is_sent { &mut data.sent } else { &mut data.received }).push(0);
                    Error::WrongLength { len: ranks + 1, expected: ranks }
                }
                _ => longer(&mut data.into),
            };
            assert_eq!(collective.run_on(cx, data, turn % 2 == 0).0, Err(refusal), "{kind:?}");
        }
        Ok(exercise(cx, WORLD)?)
    })?;
    party.finish()
}

pub fn a_receiver_that_is_short_of_room_fails_all_and_hears_its_need(
    mut party: Party<'_>,
) -> Result<()> {
    party.lead(|cx| {
        let (own, ranks) = (cx.rank(), cx.ranks());
        for (kind, len) in Kind::UNEVEN.into_iter().flat_map(|it| [(it, 2), (it, 400)]) {
            let usual = Collective { root: ranks / 2, ..Collective::new(WORLD, kind, len) };
            let is_short =
                |it: &Collective, rank| rank >= usual.root && it.needed(rank, ranks) != 0;
            let mut salted = (0..).map(|salt| Collective { salt, ..usual });
            let collective = salted.find(|it| is_short(it, it.root)).expect("it has no end");
            let mut data = collective.input::<Matrix>(cx)?;
            let rank = if is_short(&collective, own) { own } else { collective.root };
            if rank == own {
                data.into.truncate(collective.needed(own, ranks) - 1);
            }
            let (before, needed) =
                (data.into.clone(), collective.needed(rank, ranks) * size_of::<Matrix>());
            let (outcome, data) = collective.run_on(cx, data, own % 2 == 0);
            assert_eq!(outcome, Err(Error::BufferTooSmall { rank, needed }), "{collective:?}");
            assert!(data.into == before, "a block has moved");
            collective.run::<Matrix>(cx, true)?;
        }
        Ok(())
    })?;
    party.finish()
}

/// Neighbours read such data where it is.
#[allow(unsafe_code)]
pub fn each_matches_a_loop_with_its_buffers_in_the_segment(mut party: Party<'_>) -> Result<()> {
    party.lead(|cx| {
        const LEN: usize = 400;
        let most = LEN * cx.ranks() + 1;
        let block = cx.alloc::<Matrix>(2 * most)?;
        // SAFETY: the block is this case's alone, and nothing writes it but the collectives.
        let (from, into) = unsafe { cx.view_mut(block.on(cx.rank())) }?.split_at_mut(most);
        for kind in Kind::ALL {
            let collective =
                Collective { root: cx.ranks() - 1, ..Collective::new(WORLD, kind, LEN) };
            let mut data = collective.input::<Matrix>(cx)?;
            let (from, into) = (&mut from[..data.from.len()], &mut into[..data.into.len()]);
            from.copy_from_slice(&data.from);
            into.copy_from_slice(&data.into);
            collective.call(cx, (from, &data.sent), (into, &mut data.received))?;
            data.into.copy_from_slice(into);
            collective.check(cx, &data)?;
        }
        Ok(cx.free(block)?)
    })?;
    party.finish()
}

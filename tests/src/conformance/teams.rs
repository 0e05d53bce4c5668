//! Making teams, using several at once, and freeing them.

use std::iter;

use anyhow::{Context, Result};
use standpipe::{Error, Limit, TeamId};

use crate::party::{Cx, Party};
use crate::teamwork::{Collective, Kind, Matrix, exercise, members};

const WORLD: TeamId = TeamId::WORLD;

/// Gives a rank's colour and key.
type Wish = fn(usize) -> (Option<u32>, i32);

fn split(cx: &mut Cx<'_>, parent: TeamId, colour: usize, key: i32) -> Result<TeamId> {
    cx.team(parent)?.split(Some(colour as u32), key)?.context("a colour gives a team")
}

/// Asserts that a team has just these ranks of the job, in this order, and that it works.
fn assert_team(cx: &mut Cx<'_>, id: TeamId, expected: &[usize]) -> Result<()> {
    assert_eq!(members(cx, id)?, expected);
    let (own, in_job, team) = (cx.rank(), cx.ranks(), cx.team(id)?);
    let place = |rank| expected.iter().position(|&member| member == rank);
    assert_eq!(Some(team.rank()), place(own));
    (0..=in_job).for_each(|rank| assert_eq!(team.from_job(rank), place(rank)));
    let ranks = expected.len();
    assert_eq!(team.to_job(ranks), Err(Error::NoSuchRank { rank: ranks, ranks }));
    Ok(exercise(cx, id)?)
}

pub fn splits_take_tied_keys_opt_outs_singletons_and_reversals(mut party: Party<'_>) -> Result<()> {
    let wishes: [Wish; 6] = [
        |rank| (Some(rank as u32 % 2), 7),
        |rank| ((rank != 1).then_some(u32::MAX), -(rank as i32 / 2)),
        |_| (None, 0),
        |rank| (Some(rank as u32), 0),
        |rank| (Some(0), -(rank as i32)),
        |rank| (Some(0), [i32::MAX, i32::MIN, 0][rank % 3]),
    ];
    party.lead(|cx| {
        for wish in wishes {
            let (colour, key) = wish(cx.rank());
            let team = cx.world().split(colour, key)?;
            assert_eq!(team.is_some(), colour.is_some());
            let Some(team) = team else { continue };
            let mut expected = Vec::from_iter((0..cx.ranks()).filter(|&it| wish(it).0 == colour));
            expected.sort_by_key(|&rank| wish(rank).1);
            assert_team(cx, team, &expected)?;
            cx.team(team)?.free()?;
        }
        Ok(())
    })?;
    party.finish()
}

pub fn lists_make_teams_and_a_bad_one_fails_on_all(mut party: Party<'_>) -> Result<()> {
    party.lead(|cx| {
        let (own, ranks) = (cx.rank(), cx.ranks());
        let all = Vec::from_iter(0..ranks);
        let mut bad_lists = vec![[&all[..], &[0]].concat(), [&all[..], &[ranks]].concat()];
        if ranks > 1 {
            let reversed = all.iter().rev().copied().collect();
            bad_lists.extend([vec![], all[1..].to_vec(), all[..ranks - 1].to_vec(), reversed]);
        }
        for bad in bad_lists {
            let list = if own == 0 { &bad } else { &all };
            let refusal = list.contains(&ranks).then_some(Error::NoSuchRank { rank: ranks, ranks });
            let error = refusal.unwrap_or(Error::CollectiveMismatch);
            assert_eq!(cx.world().create(list), Err(error), "{bad:?}");
        }
        let is_with = |&rank: &usize| own != 2 && rank != 2 && rank % 2 == own % 2;
        let list = Vec::from_iter((0..ranks).rev().filter(is_with));
        let team = cx.world().create(&list)?;
        assert_eq!(team.is_none(), list.is_empty());
        team.map_or(Ok(()), |team| assert_team(cx, team, &list))
    })?;
    party.finish()
}

pub fn nested_teams_outlive_their_parents(mut party: Party<'_>) -> Result<()> {
    party.lead(|cx| {
        let (own, ranks) = (cx.rank(), cx.ranks());
        let reversed = split(cx, WORLD, 0, -(own as i32))?;
        let half = split(cx, reversed, own % 2, 0)?;
        cx.team(reversed)?.free()?;
        let mut expected = Vec::from_iter((0..ranks).rev().filter(|rank| rank % 2 == own % 2));
        assert_team(cx, half, &expected)?;
        // A list holds ranks of the parent.
        let list = Vec::from_iter((1..expected.len()).chain([0]));
        let rotated = cx.team(half)?.create(&list)?.context("it is listed")?;
        cx.team(half)?.free()?;
        expected.rotate_left(1);
        assert_team(cx, rotated, &expected)
    })?;
    party.finish()
}

pub fn collectives_on_several_teams_overlap_and_retire_in_any_order(
    mut party: Party<'_>,
) -> Result<()> {
    let mut rng = party.rng.fork();
    party.lead(|cx| {
        let own = cx.rank();
        let mut teams =
            [WORLD, split(cx, WORLD, own % 2, 0)?, split(cx, WORLD, own / 3, -(own as i32))?];
        let mut started = Vec::new();
        for turn in 0..8 {
            // Members agree on the order within a team, and on no other.
            rng.shuffle(&mut teams);
            for team in teams {
                let (kind, len) = (Kind::ALL[(5 * turn + 2) % Kind::ALL.len()], [1, 400][turn % 2]);
                let root = turn % cx.team(team)?.ranks();
                let collective = Collective { team, kind, root, len, salt: turn as u64 };
                started.push((collective, collective.start::<Matrix>(cx)?));
            }
        }
        rng.shuffle(&mut started);
        // One whose handle is dropped still does its part.
        started.pop();
        started.into_iter().try_for_each(|(collective, handle)| collective.retire(cx, handle))?;
        teams.into_iter().filter(|&team| team != WORLD).try_for_each(|it| cx.team(it)?.free())?;
        Ok(cx.world().barrier()?)
    })?;
    party.finish()
}

pub fn a_freed_name_stays_stale_past_4096_teams(mut party: Party<'_>) -> Result<()> {
    party.lead(|cx| {
        let alone = split(cx, WORLD, cx.rank(), 0)?;
        let first = split(cx, WORLD, 0, 0)?;
        assert_eq!(cx.team(first)?.quiesce(), Err(Error::WrongTeam));
        assert_eq!(cx.world().free(), Err(Error::WrongTeam));
        cx.team(first)?.free()?;
        assert_eq!(cx.team(first).err(), Some(Error::NoSuchTeam));
        for round in 0..4200 {
            // Most are singletons, which cost no frames.
            let team = split(cx, if round % 256 == 0 { WORLD } else { alone }, 0, 0)?;
            assert_eq!(cx.team(first).err(), Some(Error::NoSuchTeam));
            Collective::new(team, Kind::AllGather, 1).run::<u8>(cx, true)?;
            cx.team(team)?.free()?;
        }
        Ok(())
    })?;
    party.finish()
}

pub fn one_rank_with_no_room_for_a_team_fails_the_split_on_all(mut party: Party<'_>) -> Result<()> {
    party.lead(|cx| {
        let (capacity, is_full) = (cx.client().limits().teams, cx.rank() == 0);
        let splits = iter::repeat_with(|| cx.world().split(is_full.then_some(0), 0));
        let held: Vec<_> = splits.take(capacity - 1).collect::<Result<_, _>>()?;
        let full = Error::Exhausted { limit: Limit::Teams, capacity };
        assert_eq!(cx.world().split(Some(0), 0), Err(full));
        if let Some(others) = cx.world().split((!is_full).then_some(0), 0)? {
            exercise(cx, others)?;
        }
        if let Some(team) = held[1] {
            cx.team(team)?.free()?;
        }
        let (team, all) = (split(cx, WORLD, 0, 0)?, Vec::from_iter(0..cx.ranks()));
        assert_team(cx, team, &all)
    })?;
    party.finish()
}

//! Plain values that were made up, or belong to another job.

use std::sync::Arc;

use fastrand::Rng;
use standpipe::bytemuck::cast;
use standpipe::firehose::{Budget, Key, Pinner, Region};
use standpipe::{
    Algorithm, Asker, Config, Error, Long, Message, Op, Ops, Remote, Shape, Signal, Strided,
    Symmetric,
};

const LEN: usize = 256;
const MARGIN: u8 = 0xEE;

/// Shows its middle third.
struct Fenced(Box<[[u8; LEN]; 3]>);

impl AsMut<[u8]> for Fenced {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0[1]
    }
}

struct Obliging;

impl Pinner for Obliging {
    fn pin(&self, _: Region) -> Result<Key, Error> {
        Ok(0)
    }

    fn unpin(&self, _: Region, _: Key) {}
}

/// Changes some of a pointer's words: to a neighbour, by one bit, or to near the end of a range.
fn mangle(rng: &mut Rng, remote: Remote<u8>) -> Remote<u8> {
    cast(cast::<_, [u64; 3]>(remote).map(|word| match rng.u8(..10) {
        0 | 1 => word.wrapping_add_signed(rng.i64(-300..300)),
        2 => word ^ 1 << rng.u32(..64),
        3 => word | u64::MAX >> [0, 1, 16, 32][rng.usize(..4)] << rng.u32(..4),
        _ => word,
    }))
}

#[test]
fn mangled_pointers_reach_nothing_but_what_is_open_to_them() {
    const LONG: Message<Long> = Message::new(0);
    const ALGORITHMS: [Algorithm; 4] =
        [Algorithm::Neighbour, Algorithm::Pipelined, Algorithm::PerPiece, Algorithm::Bounced];
    let config = Config::default().segment(1 << 20);
    let config = config.firehose(Budget::local(16 << 20, 64).shared(), Arc::new(Obliging));
    for force_messages in [false, true] {
        let ended = config.clone().force_messages(force_messages).threads(2, |job| {
            job.on(LONG, |(): &mut (), _, _| ())?;
            let (mut cx, constant) = (job.context(())?, Arc::<[u8]>::from([MARGIN; LEN]));
            let withdrawn = job.expose(vec![MARGIN; LEN])?;
            let stale = withdrawn.remote();
            let withdrawn = cx.withdraw(withdrawn)?;
            let writable = job.expose(Fenced(Box::new([[MARGIN; LEN]; 3])))?;
            let read_only = job.expose_read_only(constant.clone())?;
            let block = cx.alloc_local(LEN)?;
            let mut pointers = [[writable.remote(), read_only.remote(), stale, block]; 2];
            cx.world().all_gather(&mut pointers)?;
            let domain = cx.world().domain::<u32>(Ops::ADD)?;

            let (mut rng, mut outcomes) = (Rng::with_seed(job.rank() as u64), [0; 2]);
            for _ in 0..10_000 {
                let [at, word] = [(); 2].map(|()| pointers.as_flattened()[rng.usize(..8)]);
                let [at, word] = [at, word].map(|remote| mangle(&mut rng, remote));
                let (mut buffer, stride) = (vec![1; rng.usize(..300)], rng.isize(-9..9));
                let layout = Strided::new(rng.usize(..300), &[(buffer.len().min(9), stride)]);
                let shape = Shape::new(layout, 0..buffer.len().min(9));
                let shape = shape.by(ALGORITHMS[rng.usize(..4)]);
                let outcome = match rng.u8(..9) {
                    0 => cx.put(at, &buffer),
                    1 => cx.get(at, &mut buffer),
                    2 => cx.put_signal(at, &buffer, Signal::add(word.cast(), 1_u32)),
                    3 => cx.fetch(domain, word.cast(), Op::Inc).map(drop),
                    4 => cx.put_shaped(at, &buffer, shape),
                    5 => cx.get_shaped(at, &mut buffer, shape),
                    6 => cx.send_long(at.rank(), LONG, at, &buffer),
                    7 => cx.pin(at).map(|pin| job.release_pins([pin])),
                    _ => cx.try_pin_partial(at).map(|pin| job.release_pins(pin)),
                };
                assert!(!matches!(outcome, Err(Error::PeerLost { .. })), "{at:?} {word:?}");
                outcomes[usize::from(outcome.is_ok())] += 1;
            }
            assert!(outcomes.iter().all(|&count| count > 1000), "{outcomes:?}");
            cx.world().barrier()?;
            let [before, middle, after] = *cx.withdraw(writable)?.0;
            assert_ne!(middle, [MARGIN; LEN]);
            for untouched in [&before[..], &after, &constant, &withdrawn] {
                assert_eq!(untouched, [MARGIN; LEN]);
            }
            // Its news would be of the long messages that were refused.
            Ok(cx.world().barrier()?)
        });
        ended.unwrap();
    }
}

#[test]
fn a_made_up_allocation_is_not_freed() {
    let ended = Config::default().threads(1, |job| {
        let mut cx = job.context(())?;
        let (symmetric, local) = (cx.alloc::<u8>(8192)?, cx.alloc_local::<u8>(8192)?);
        let blocks = [symmetric.on(0), local];
        blocks.iter().try_for_each(|&block| cx.put(block, &[1; 8192]))?;
        for forged in [blocks[0].slice(..4096), local.slice(4096..), cx.segment(0)?] {
            assert!(cx.free_local(forged).is_err());
            assert!(cx.free(cast::<_, Symmetric<u8>>(forged)).is_err());
        }
        assert!(cx.free_local(blocks[0]).is_err());
        assert!(cx.free(cast::<_, Symmetric<u8>>(local)).is_err());
        for block in blocks {
            assert_eq!(cx.get_value(block.cast::<[u8; 8192]>())?, [1; 8192]);
        }
        Ok(cx.finish()?)
    });
    ended.unwrap();
}

#[test]
fn values_of_a_larger_job_name_nothing_in_a_smaller_one() {
    const ASK: Message<()> = Message::new(0);
    let values = Config::default().threads(2, |job| {
        job.on(ASK, |asker: &mut Option<Asker>, token, ()| *asker = Some(token.asker()))?;
        let mut cx = job.context(None::<Asker>)?;
        let (team, domain) = (cx.world().split(Some(0), 0)?, cx.world().domain::<u64>(Ops::ADD)?);
        let block = cx.alloc::<u64>(1 << 18)?;
        cx.send(1 - job.rank(), ASK, &())?;
        Ok((team.unwrap(), domain, block, cx.finish()?.unwrap()))
    });
    let (team, domain, block, asker) = values.unwrap()[0];
    let ended = Config::default().teams(1).segment(1 << 20).threads(1, |job| {
        let (mut cx, missing) = (job.context(())?, Error::NoSuchRank { rank: 1, ranks: 1 });
        assert_eq!(cx.team(team).err(), Some(Error::NoSuchTeam));
        assert_eq!(cx.answer(asker, ASK, &()), Err(missing));
        assert_eq!(cx.fetch(domain, block.on(1), Op::Inc), Err(missing));
        assert_eq!(cx.fetch(domain, block.on(0).at(1 << 17), Op::Inc), Err(Error::OutOfBounds));
        Ok(cx.finish()?)
    });
    ended.unwrap();
}

#[test]
fn another_jobs_context_is_not_shared_but_can_wait_for_a_withdrawal() {
    let ended = Config::default().threads(1, |job| {
        Config::default().threads(1, |other| {
            let (mut cx, exposed) = (other.context(())?, job.expose(vec![7_u8])?);
            assert!(job.readiness(&cx).is_err() && job.share(&mut cx, |_| ()).is_err());
            assert_eq!(cx.put_value(exposed.remote(), 1), Err(Error::StalePointer { rank: 0 }));
            assert_eq!(cx.withdraw(exposed)?, [7]);
            Ok(cx.finish()?)
        })
    });
    ended.unwrap();
}

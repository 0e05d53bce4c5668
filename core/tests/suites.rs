//! What each suite can do, and the storage that it takes. One rank sends everything to itself.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use standpipe_core::port::{Setup, Suite};
use standpipe_core::{
    Client, Context, Error, Limit, Limits, Message, Op, Ops, Result, Shape, Strided, Work,
};
use standpipe_test_support::platform::{Hooks, MemoryPlatform, SharedMemory};

const SUITES: [(&str, Suite); 11] = [
    ("MESSAGES", Suite::MESSAGES),
    ("POSTS", Suite::POSTS),
    ("DEFERRED", Suite::DEFERRED),
    ("TARGET", Suite::TARGET),
    ("TRANSFERS", Suite::TRANSFERS),
    ("SHAPES", Suite::SHAPES),
    ("TEAMS", Suite::TEAMS),
    ("ATOMICS", Suite::ATOMICS),
    ("HEAP", Suite::HEAP),
    ("FIREHOSE", Suite::FIREHOSE),
    ("FULL", Suite::FULL),
];

const FAN_OUT: Message<()> = Message::new(0);
const COUNT: Message<()> = Message::new(1);

struct Alone;

impl Hooks for Alone {
    fn maps_segment_of(&self, _: usize) -> bool {
        true
    }
}

fn setup(contexts: usize) -> Setup {
    let mut limits = Limits::SMALL;
    (limits.contexts, limits.descriptors, limits.posts) = (contexts, 16, 3);
    (limits.exposures, limits.allocations, limits.segment) = (3, 3, 4096);
    let mut setup = Setup::new(0, 1, limits);
    setup.force_messages = true;
    setup
}

fn with_client<R>(
    setup: &Setup,
    suite: Suite,
    storage: &mut [MaybeUninit<u8>],
    program: impl FnOnce(&Client<'_>) -> Result<R>,
) -> Result<R> {
    let platform = MemoryPlatform::new(&SharedMemory::new(1, setup.limits), 0, Alone);
    // SAFETY: the memory follows these limits, and has this one client.
    program(&unsafe { Client::new(setup, suite, storage, &platform) }?)
}

/// The suites in which a program runs to its end. The others have to refuse it by name.
fn suites_that_run(program: fn(&mut Context<'_, u32>) -> Result<()>) -> Vec<&'static str> {
    let runs = |&(name, suite): &(&'static str, Suite)| {
        let setup = setup(1);
        let mut storage = vec![MaybeUninit::uninit(); Client::storage_bytes(&setup, suite)];
        let outcome = with_client(&setup, suite, &mut storage, |client| {
            let mut cx = client.context(0)?;
            program(&mut cx)?;
            Ok(cx.finish()?)
        });
        match outcome {
            Ok(_) => Some(name),
            Err(Error::MessagesOnly) if name == "MESSAGES" => None,
            Err(Error::MissingProtocol(_)) if name != "MESSAGES" => None,
            Err(error) => panic!("{name}: {error}"),
        }
    };
    SUITES.iter().filter_map(runs).collect()
}

#[test]
fn each_call_runs_in_the_suites_that_have_its_protocol() {
    let posts = suites_that_run(|cx| {
        cx.client().post(0, |count: &mut u32, _| {
            *count += 1;
            Work::Done
        })?;
        cx.wait_until(|count| *count == 1)
    });
    assert_eq!(posts, ["POSTS", "FULL"]);

    let exposures = suites_that_run(|cx| {
        let exposed = cx.client().expose(vec![7_u8; 4])?;
        assert_eq!(cx.withdraw(exposed)?, [7; 4]);
        Ok(())
    });
    assert_eq!(exposures, ["TARGET", "TRANSFERS", "SHAPES", "ATOMICS", "HEAP", "FIREHOSE", "FULL"]);

    let transfers = suites_that_run(|cx| {
        let word = cx.segment(0)?.cast::<u32>();
        cx.scope(|scope| scope.put(word, &[5]))?;
        assert_eq!(cx.get_value(word)?, 5);
        Ok(())
    });
    assert_eq!(transfers, ["TRANSFERS", "SHAPES", "ATOMICS", "FIREHOSE", "FULL"]);

    let shapes = suites_that_run(|cx| {
        let (bytes, mut back) = (cx.segment(0)?, [0; 3]);
        cx.put_shaped(bytes, &[1, 2], Shape::new(Strided::new(0, &[(2, 2)]), ..))?;
        cx.get(bytes, &mut back)?;
        assert_eq!(back, [1, 0, 2]);
        Ok(())
    });
    assert_eq!(shapes, ["SHAPES", "FULL"]);

    let teams = suites_that_run(|cx| cx.world().quiesce());
    assert_eq!(teams, ["TEAMS", "ATOMICS", "HEAP", "FULL"]);

    let atomics = suites_that_run(|cx| {
        let (domain, word) = (cx.world().domain(Ops::ADD)?, cx.segment(0)?.cast::<u32>());
        cx.update(domain, word, Op::Add(3))?;
        assert_eq!(cx.fetch(domain, word, Op::Inc)?, 3);
        Ok(())
    });
    assert_eq!(atomics, ["ATOMICS", "FULL"]);

    let heap = suites_that_run(|cx| cx.alloc::<u8>(8).and_then(|block| cx.free(block)));
    assert_eq!(heap, ["HEAP", "FULL"]);
}

#[test]
fn a_handler_sends_past_a_full_ring_only_with_deferred() {
    for (name, suite) in SUITES {
        let setup = setup(1);
        let mut storage = vec![MaybeUninit::uninit(); Client::storage_bytes(&setup, suite)];
        let outcome = with_client(&setup, suite, &mut storage, |client| {
            client.on(COUNT, |ran: &mut Result<u32>, _, ()| *ran = ran.map(|count| count + 1))?;
            client.on(FAN_OUT, |ran: &mut Result<u32>, token, ()| {
                *ran = (0..12).try_for_each(|_| token.send(0, COUNT, &())).map(|()| 0);
            })?;
            let mut cx = client.context::<Result<u32>>(Ok(0))?;
            cx.send(0, FAN_OUT, &())?;
            cx.wait_until(|ran| !matches!(ran, Ok(..12)))?;
            *cx.state()
        });
        let expected = match name {
            "DEFERRED" | "SHAPES" | "FULL" => Ok(12),
            "MESSAGES" => Err(Error::MessagesOnly),
            _ => Err(Error::MissingProtocol("DEFERRED")),
        };
        assert_eq!(outcome, expected, "{name}");
    }
}

#[test]
fn the_stated_storage_is_enough_at_any_address_and_less_is_refused() {
    for ((name, suite), contexts) in SUITES.into_iter().flat_map(|it| [(it, 1), (it, 3)]) {
        let setup = setup(contexts);
        let bytes = Client::storage_bytes(&setup, suite);
        let mut storage = vec![MaybeUninit::uninit(); bytes + 128];
        for skip in 0..128 {
            let opened = with_client(&setup, suite, &mut storage[skip..][..bytes], |client| {
                (0..contexts).map(|_| client.context(())).collect::<Result<Vec<_>>>().map(drop)
            });
            assert_eq!(opened, Ok(()), "{name} at {skip}");
        }
        let refusal = Error::OverLimit { limit: Limit::Storage, asked: bytes, most: bytes - 1 };
        assert_eq!(with_client(&setup, suite, &mut storage[1..bytes], |_| Ok(())), Err(refusal));
    }
}

#[test]
fn storage_has_no_byte_for_a_protocol_that_is_left_out() {
    let paying = |raise: fn(&mut Limits)| {
        let (small, mut large) = (setup(1), setup(1));
        raise(&mut large.limits);
        let grows =
            |suite| Client::storage_bytes(&large, suite) > Client::storage_bytes(&small, suite);
        Vec::from_iter(SUITES.into_iter().filter(|it| grows(it.1)).map(|it| it.0))
    };
    assert_eq!(paying(|it| it.posts = 100), ["POSTS", "FULL"]);
    assert_eq!(paying(|it| it.allocations = 100), ["HEAP", "FULL"]);
    assert_eq!(paying(|it| it.teams = 9), ["TEAMS", "ATOMICS", "HEAP", "FULL"]);
    // Only bounce buffers and collectives hold whole frames, below the size at which `prepare` can stage one.
    let holding_frames = ["DEFERRED", "SHAPES", "TEAMS", "ATOMICS", "HEAP", "FULL"];
    assert_eq!(paying(|it| it.medium = 1024), holding_frames);
}

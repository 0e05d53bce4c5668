//! The link between the hosts goes silent.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use standpipe::{Context, Counter, Endpoint, Error, Job, Message, Remote, Result};

use crate::support::*;

const FILLER: Message<[u8]> = Message::new(0);
const TIMEOUT: Duration = Duration::from_millis(500);
/// Below the ten seconds after which UCX's keep-alive gives up, so the timeout is what is tested.
const SLACK: Duration = Duration::from_secs(4);
const LARGE: usize = 16 << 20;
/// Fills memory that has gone back to its owner.
const TOO_LATE: u8 = 0xEE;

/// Each rank's peer is on the other host.
fn peer_of(job: &Job) -> usize {
    (job.rank() + job.ranks() / 2) % job.ranks()
}

/// A context and its peer's memory, which it has used. The link is cut when this returns.
fn open_then_cut<'s>(job: &'s Job, exposed: Remote<u8>) -> Result<(Context<'s, bool>, Remote<u8>)> {
    job.on(FILLER, |is_called: &mut bool, _, _| *is_called = true)?;
    // The peer connects first, so UCX makes this side's endpoint before it is asked to.
    let is_late = job.ranks() > 2 && job.rank() < peer_of(job);
    let mut cx = job.context(false)?;
    cx.set_timeout(None);
    if is_late {
        cx.wait_until(|is_called| *is_called)?;
    } else {
        cx.send(peer_of(job), FILLER, &[])?;
    }
    let memory = match case().ends_with("exposed") {
        true => share(&mut cx, exposed)?[peer_of(job)],
        false => cx.alloc::<u8>(LARGE)?.on(peer_of(job)),
    };
    put_and_get(&mut cx, memory.slice(..1 << 20), 0)?;
    assert_ne!(cx.counter(Counter::CardZeroCopy), 0);
    cx.world().barrier()?;
    reach(&mut cx, "ready", "cut");
    cx.set_timeout(Some(TIMEOUT));
    Ok((cx, memory))
}

#[track_caller]
fn in_time<T>(operation: impl FnOnce() -> T) -> T {
    let (start, result) = (Instant::now(), operation());
    assert!(start.elapsed() < TIMEOUT + SLACK, "it took {:?}", start.elapsed());
    result
}

/// A neighbour that times out first can make a loss of it.
#[track_caller]
fn fails_in_time<T: Debug>(operation: impl FnOnce() -> Result<T, Error>) {
    let error = in_time(operation).unwrap_err();
    assert!(matches!(error, Error::TimedOut | Error::PeerLost { .. }), "{error:?}");
}

fn cut(program: &Program, hosts: &[usize]) -> Cluster {
    let mut job = program.with("STANDPIPE_TIMEOUT", TIMEOUT.as_secs_f64()).start(hosts);
    job.wait_for_all("ready");
    job.network.cut();
    job.marks.set("cut");
    job
}

/// The case names an operation that has to fail. So has `finish` after it.
fn fail_and_leave() -> Result<()> {
    let job = join()?;
    let exposed = job.expose(vec![0_u8; LARGE])?;
    let (mut cx, memory) = open_then_cut(&job, exposed.remote())?;
    let (peer, mut buffer) = (peer_of(&job), vec![0; LARGE]);
    fails_in_time(|| match case().trim_end_matches(" exposed") {
        "send" => loop {
            cx.send(peer, FILLER, &buffer[..20_000])?;
        },
        "small put" => cx.put_value(memory.at(0), 1),
        "small get" => cx.get_value(memory.at(0)).map(drop),
        "put" => cx.put(memory, &buffer),
        "get" => cx.get(memory, &mut buffer),
        "barrier" => cx.world().barrier(),
        "finish" => cx.wait_until(|_| false),
        other => unreachable!("{other}"),
    });
    fails_in_time(|| cx.finish().map(drop).map_err(|failed| failed.error));
    drop(exposed);
    in_time(|| drop(job));
    Ok(())
}

fn each_fails(cases: &[&str]) {
    let program = Program::new(fail_and_leave);
    cases.iter().for_each(|case| cut(&program.in_case(case), TWO_ON_EACH).succeeds());
}

#[test]
fn sends_and_collectives_fail_in_time() {
    each_fails(&["send", "barrier", "finish"]);
}

#[test]
fn puts_fail_in_time() {
    each_fails(&["small put", "put", "put exposed"]);
}

#[test]
fn gets_fail_in_time() {
    each_fails(&["small get", "get", "get exposed"]);
}

#[test]
fn a_first_message_does_not_wait_for_its_connection() {
    let program = Program::of_ranks(|job| {
        let exposed = job.expose(vec![0_u8; 1])?;
        let (mut cx, _) = open_then_cut(job, exposed.remote())?;
        let stranger = Endpoint { rank: peer_of(job), context: 1 };
        in_time(|| cx.send(stranger, FILLER, &[]))?;
        fails_in_time(|| cx.finish().map(drop).map_err(|failed| failed.error));
        Ok(())
    });
    cut(&program.in_case("segment").with("STANDPIPE_CONTEXTS", 2), ONE_ON_EACH).succeeds();
}

/// Has a transfer time out while UCX is using its buffer.
fn time_out(cx: &mut Context<'_, bool>, memory: Remote<u8>, buffer: &mut [u8]) {
    let (before, is_put) = (cx.counter(Counter::CardZeroCopy), case().starts_with("put"));
    let result = if is_put { cx.put(memory, buffer) } else { cx.get(memory, buffer) };
    assert_eq!(result, Err(Error::TimedOut));
    assert_ne!(cx.counter(Counter::CardZeroCopy), before);
    cx.set_timeout(None);
    assert_eq!(cx.wait_until(|_| false), Err(Error::PeerLost { rank: memory.rank() }));
}

/// Serves until all that was held up has arrived.
fn outlast_the_cut(cx: &mut Context<'_, bool>) {
    marks().set(&format!("failed {}", cx.rank()));
    eventually("the link has drained", || {
        // It goes on reporting a loss of its own.
        let _ = cx.poll();
        marks().has("drained")
    });
}

fn cut_and_mend(program: &Program) {
    let mut job = cut(program, ONE_ON_EACH);
    job.wait_for_all("failed");
    job.network.mend();
    eventually("the link has drained", || job.network.is_drained());
    job.marks.set("drained");
    job.succeeds();
}

#[test]
fn a_buffer_is_left_alone_after_its_timeout_and_the_target_hears_that_it_is_lost() {
    let program = Program::of_ranks(|job| {
        let exposed = job.expose(vec![0_u8; LARGE])?;
        let (mut cx, memory) = open_then_cut(job, exposed.remote())?;
        if job.rank() == 0 {
            let mut buffer = vec![0; LARGE];
            time_out(&mut cx, memory, &mut buffer);
            buffer.fill(TOO_LATE);
            outlast_the_cut(&mut cx);
            assert!(buffer.iter().all(|&byte| byte == TOO_LATE), "the buffer was written");
            eventually("the target has heard", || cx.poll().is_ok() && marks().has("heard"));
        } else {
            marks().set("failed 1");
            cx.set_timeout(None);
            assert!(matches!(cx.wait_until(|_| false), Err(Error::PeerLost { .. })));
            marks().set("heard");
            outlast_the_cut(&mut cx);
            let landed = exposed.try_withdraw()?;
            assert!(!landed.chunks(16).any(|it| it == [TOO_LATE; 16]), "the buffer was read");
        }
        Ok(())
    });
    cut_and_mend(&program.in_case("put exposed"));
    cut_and_mend(&program.in_case("get exposed"));
}

#[test]
fn a_put_that_was_held_up_does_not_land_in_memory_that_has_been_withdrawn() {
    let program = Program::of_ranks(|job| {
        let exposed = job.expose(vec![0_u8; LARGE])?;
        let (mut cx, memory) = open_then_cut(job, exposed.remote())?;
        time_out(&mut cx, memory, &mut vec![0; LARGE]);
        let mut withdrawn = cx.withdraw(exposed)?;
        withdrawn.fill(TOO_LATE);
        outlast_the_cut(&mut cx);
        assert!(withdrawn.iter().all(|&byte| byte == TOO_LATE), "the memory was written");
        Ok(())
    });
    cut_and_mend(&program.in_case("put exposed"));
}

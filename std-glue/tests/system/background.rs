//! The thread that serves a shared context.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use memmap2::MmapMut;
use rustix::time::{ClockId, clock_gettime};
use standpipe::firehose::{Budget, Mlock};
use standpipe::{Config, Error, Job, Message, Op, Ops, Progress, Result, SharedContext, Triggers};

use crate::support::*;

const TICK: Message<()> = Message::new(0);
const LOST_AFTER: Duration = Duration::from_secs(20);

fn triggers_of_case() -> Triggers {
    Triggers::from_name(&case()).unwrap()
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Call {
    Progress(Triggers),
    Suspend,
    Resume,
}

/// It panics if two of its functions run at once.
#[derive(Default)]
struct Recorder {
    calls: Mutex<Vec<Call>>,
    is_inside: AtomicBool,
}

impl Recorder {
    fn record(&self, call: Call) {
        assert!(!self.is_inside.swap(true, SeqCst), "{call:?} overlaps another");
        thread::yield_now();
        self.calls.lock().unwrap().push(call);
        self.is_inside.store(false, SeqCst);
    }

    fn calls(&self) -> Vec<Call> {
        self.calls.lock().unwrap().clone()
    }

    fn await_last(&self, call: Call) {
        eventually(&format!("{call:?}"), || self.calls.lock().unwrap().last() == Some(&call));
    }
}

impl Progress<()> for Recorder {
    fn progress(&self, shared: &SharedContext<'_, '_, ()>, triggers: Triggers) -> bool {
        self.record(Call::Progress(triggers));
        shared.try_advance()
    }

    fn suspend(&self, _: &SharedContext<'_, '_, ()>) {
        self.record(Call::Suspend);
    }

    fn resume(&self, _: &SharedContext<'_, '_, ()>) {
        self.record(Call::Resume);
    }
}

fn visit_a_rank_that_never_polls(job: &Job) -> Result<()> {
    const PHASES: [(&str, bool); 4] =
        [("at first", false), ("enabled", true), ("disabled", false), ("enabled again", true)];
    let (mut cx, page) = (job.context(())?, rustix::param::page_size());
    let (domain, words) = (cx.world().domain::<u64>(Ops::ADD)?, cx.alloc::<u64>(4)?.on(OWNER));
    let (exposed, remote) = expose(&mut cx, || {
        let mut memory = MmapMut::map_anon(8 * page).unwrap();
        memory.copy_from_slice(&noise(8 * page));
        memory
    })?;
    if job.rank() == OWNER {
        let recorder = Recorder::default();
        job.share(&mut cx, |shared| {
            shared.register(&recorder);
            for (phase, is_enabled) in PHASES {
                if is_enabled {
                    shared.enable(triggers_of_case());
                } else if !shared.triggers().is_empty() {
                    shared.disable(triggers_of_case());
                    recorder.await_last(Call::Suspend);
                }
                marks().set(phase);
                marks().wait_for(&format!("visited {phase}"));
            }
        })?;
    } else {
        for (at, (phase, is_enabled)) in PHASES.into_iter().enumerate() {
            marks().wait_for(phase);
            cx.set_timeout(Some(if is_enabled { LOST_AFTER } else { Duration::from_millis(30) }));
            let mut found = vec![0; remote.len()];
            let outcomes = [
                cx.get(remote, &mut found).map(|()| assert!(found == noise(found.len()))),
                cx.fetch(domain, words.at(at), Op::Inc).map(|old| assert_eq!(old, 0)),
                cx.pin(remote.slice(2 * at * page..).slice(..page)).map(|pin| {
                    assert!(!pin.was_hit());
                    job.release_pins([pin]);
                }),
            ];
            assert_eq!(outcomes, [is_enabled.then_some(()).ok_or(Error::TimedOut); 3], "{phase}");
            marks().set(&format!("visited {phase}"));
        }
    }
    cx.world().barrier()?;
    exposed.map(|it| cx.withdraw(it)).transpose()?;
    Ok(cx.finish()?)
}

#[test]
fn gets_atomics_and_moves_complete_just_while_progress_is_enabled() {
    let program = Program::new(|| {
        let page = rustix::param::page_size();
        let mut budget = Budget::local(16 * page, 16).shared();
        (budget.page, budget.region_bytes) = (page, page);
        let config = Config::from_env()?.firehose(budget, Arc::new(Mlock));
        start_job_with(&config, visit_a_rank_that_never_polls)
    });
    for triggers in ["ARRIVAL", "TIMER"] {
        let program = program.with("STANDPIPE_TRANSFERS", "messages").in_case(triggers);
        program.with_marks(|it| it.launched(2)).succeeded();
        program.with_marks(|it| it.threaded(2)).succeeded();
    }
}

#[test]
fn a_users_trigger_runs_progress_once_if_it_is_enabled() {
    let program = Program::of_ranks(|job| {
        let [one, other] = [0, 15].map(|number| Triggers::user(number).unwrap());
        assert_eq!(Triggers::user(16), None);
        let (mut cx, recorder) = (job.context(())?, Recorder::default());
        job.share(&mut cx, |shared| {
            assert!(!shared.may_suspend());
            shared.register(&recorder);
            shared.enable(one);
            shared.raise(one | other);
            recorder.await_last(Call::Progress(one));
            shared.enable(other);
            shared.raise(other);
            recorder.await_last(Call::Progress(other));
        })?;
        assert_eq!(recorder.calls(), [Call::Progress(one), Call::Progress(other), Call::Suspend]);
        Ok(cx.finish()?)
    });
    program.alone().succeeded();
}

#[test]
fn the_functions_never_overlap_and_only_resume_follows_suspend() {
    let program = Program::of_ranks(|job| {
        let (mut cx, recorder) = (job.context(())?, Recorder::default());
        job.share(&mut cx, |shared| {
            shared.register(&recorder);
            let toggle = |triggers| {
                while recorder.calls().iter().filter(|&&call| call == Call::Resume).count() < 50 {
                    shared.enable(triggers);
                    // It competes with the thread.
                    shared.serve(triggers);
                    shared.disable(triggers);
                    thread::sleep(Duration::from_micros(fastrand::u64(..100)));
                }
            };
            thread::scope(|threads| {
                threads.spawn(|| toggle(Triggers::ARRIVAL));
                toggle(Triggers::TIMER);
            });
        })?;
        let calls = recorder.calls();
        assert!(calls[0] != Call::Resume && calls.last() == Some(&Call::Suspend));
        for pair in calls.windows(2) {
            assert_eq!(pair[0] == Call::Suspend, pair[1] == Call::Resume, "{pair:?}");
        }
        Ok(cx.finish()?)
    });
    program.alone().succeeded();
}

#[test]
fn several_threads_share_a_context() {
    const THREADS: u64 = 3;
    const EACH: u64 = 100;
    let program = Program::of_ranks(|job| {
        job.on(TICK, |ticks: &mut u64, _, ()| *ticks += 1)?;
        let (mut cx, peer) = (job.context(0_u64)?, 1 - job.rank());
        let (domain, word) = (cx.world().domain::<u64>(Ops::ADD)?, cx.alloc::<u64>(1)?.on(peer));
        let mut olds = job.share(&mut cx, |shared| {
            shared.enable(Triggers::BOTH);
            let add = |_| {
                shared.lock().send(peer, TICK, &()).unwrap();
                shared.lock().fetch(domain, word, Op::Inc).unwrap()
            };
            thread::scope(|threads| {
                let all =
                    (0..THREADS).map(|_| threads.spawn(|| Vec::from_iter((0..EACH).map(add))));
                Vec::from_iter(Vec::from_iter(all).into_iter().flat_map(|it| it.join().unwrap()))
            })
        })?;
        olds.sort_unstable();
        assert!(olds.into_iter().eq(0..THREADS * EACH));
        assert_eq!(cx.finish()?, THREADS * EACH);
        Ok(())
    });
    program.with("STANDPIPE_TRANSFERS", "messages").succeeds_with(2);
}

#[test]
fn an_idle_rank_uses_under_a_hundredth_of_a_core_also_in_a_barrier() {
    const IDLE: Duration = Duration::from_secs(1);
    let program = Program::of_ranks(|job| {
        let used = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
        job.on(TICK, |(): &mut (), _, ()| {})?;
        let mut cx = job.context(())?;
        job.share(&mut cx, |shared| {
            shared.enable(triggers_of_case());
            shared.lock().world().barrier()?;
            // The thread has to come to rest after work, too.
            thread::sleep(IDLE / 50);
            shared.lock().send(1 - job.rank(), TICK, &())?;
            thread::sleep(IDLE / 50);
            let before = used();
            if job.rank() == 0 {
                thread::sleep(IDLE);
            }
            shared.lock().world().barrier()?;
            let time = used() - before;
            assert!(time < IDLE / 100, "rank {} used {time:?} with {}", job.rank(), case());
            Ok::<_, Error>(())
        })??;
        Ok(cx.finish()?)
    });
    thread::scope(|threads| {
        threads.spawn(|| program.in_case("ARRIVAL").joined().map(Outcome::succeeded));
        threads.spawn(|| program.in_case("ARRIVAL").launched(2).succeeded());
        program.in_case("BOTH").launched(2).succeeded();
    });
}

/// The pauses span the time for which the thread lingers, and then that for which it holds back.
#[test]
fn no_wake_up_is_lost_in_a_long_ping_pong() {
    const TIME_FOR_ROUNDS: Duration = Duration::from_millis(700);
    let program = Program::of_ranks(|job| {
        let pause = || {
            let most = [80, 80, 400][fastrand::usize(..3)];
            let end = Instant::now() + Duration::from_nanos(fastrand::u64(..1000 * most));
            while Instant::now() < end {}
        };
        const PING: Message<u8> = Message::new(1);
        job.on(PING, |pings: &mut mpsc::Sender<u8>, _, &more| pings.send(more).unwrap())?;
        let (sender, pings) = mpsc::channel::<u8>();
        let mut cx = job.context(sender)?;
        let word = cx.alloc::<u64>(1)?.on(0);
        if job.rank() == 0 {
            job.share(&mut cx, |shared| {
                shared.enable(Triggers::ARRIVAL);
                // A user that takes the context undoes the arming, and never polls.
                while pings.recv_timeout(LOST_AFTER) == Ok(1) {
                    if fastrand::u8(..4) == 0 {
                        pause();
                        let _guard = shared.lock();
                        pause();
                    }
                }
            })?;
        } else {
            let (start, mut rounds) = (Instant::now(), 0);
            cx.set_timeout(Some(LOST_AFTER / 2));
            while start.elapsed() < TIME_FOR_ROUNDS || rounds < 200 {
                cx.send(0, PING, &1)?;
                pause();
                cx.get_value(word)?;
                pause();
                rounds += 1;
            }
            cx.send(0, PING, &0)?;
        }
        Ok(cx.finish().map(drop)?)
    });
    let program = program.with("STANDPIPE_TRANSFERS", "messages");
    program.launched(2).succeeded();
    program.threaded(2).succeeded();
}

#[test]
fn a_timeout_wakes_a_task_whose_context_sleeps_in_the_background() {
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(())?;
        if job.rank() == 1 {
            marks().wait_for("timed out");
            cx.world().barrier()?;
            return Ok(cx.finish()?);
        }
        cx.set_timeout(Some(Duration::from_millis(50)));
        let barrier = cx.world().start_barrier()?;
        let outcome = job.share(&mut cx, |shared| {
            shared.enable(Triggers::ARRIVAL);
            // Its thread is then asleep, and has to hear that the wait has begun.
            thread::sleep(Duration::from_millis(100));
            tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(barrier)
        })?;
        assert_eq!(outcome.map_err(Error::from), Err(Error::TimedOut));
        cx.set_timeout(None);
        marks().set("timed out");
        Ok(cx.finish()?)
    });
    program.with_marks(|it| it.launched(2)).succeeded();
}

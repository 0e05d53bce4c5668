//! What needs a pinner or a budget of the test's own: two real ranks, on threads.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::{env, process, thread};

use anyhow::Result;
use standpipe::firehose::{Budget, Key, Mode, PeerRegion, PinFlags, Pinner, Region};
use standpipe::{Config, Context, Error, Message, Remote};
use standpipe_tests::hosted::within_patience;

const POINTER: Message<Remote<u8>> = Message::new(0);
const CALL: Message<()> = Message::new(1);

/// The hooks and callbacks of both ranks, in order.
#[derive(Default)]
struct Log(Mutex<Vec<&'static str>>);

impl Log {
    fn note(&self, event: &'static str) {
        self.0.lock().unwrap().push(event);
    }
}

impl Pinner for Log {
    fn pin(&self, _: Region) -> Result<Key, Error> {
        self.note("pin");
        Ok(0)
    }

    fn unpin(&self, _: Region, _: Key) {
        self.note("unpin");
    }

    fn export(&self, _: usize, _: Region, _: Key, _: &mut [u8]) -> Result<usize, Error> {
        self.note("export");
        Ok(0)
    }

    fn bind(&self, _: usize, _: PeerRegion, _: &[u8]) -> Result<Key, Error> {
        self.note("bind");
        Ok(0)
    }
}

struct State {
    log: Arc<Log>,
    theirs: Option<Remote<u8>>,
}

type Script = dyn Fn(&mut Context<'_, State>, Remote<u8>) -> Result<()> + Send + Sync;

/// Runs `script` on rank 1, with one byte of rank 0's memory, and gives the log.
fn run(budgets: [Option<Budget>; 2], script: Box<Script>) -> Result<Vec<&'static str>> {
    static JOBS: AtomicUsize = AtomicUsize::new(0);
    let name = format!("standpipe-moves-{}-{}", process::id(), JOBS.fetch_add(1, Relaxed));
    let (path, log) = (env::temp_dir().join(name), Arc::new(Log::default()));
    let pinner = log.clone();
    let rank = move |rank: usize| {
        let mut config = Config::default().segment(1 << 20);
        if let Some(budget) = budgets[rank] {
            config = config.firehose(budget, pinner.clone());
        }
        let job = if rank == 0 { config.listen(&path) } else { config.connect(&path) }?;
        job.on(POINTER, |state: &mut State, _, theirs| state.theirs = Some(*theirs))?;
        job.on(CALL, |state: &mut State, _, ()| state.log.note("remote callback"))?;
        let mut cx = job.context(State { log: pinner.clone(), theirs: None })?;
        let exposed = job.expose(vec![0_u8])?;
        cx.send(1 - rank, POINTER, &exposed.remote())?;
        cx.wait_until(|state| state.theirs.is_some())?;
        if let Some(theirs) = cx.state().theirs.filter(|_| rank == 1) {
            script(&mut cx, theirs)?;
        }
        cx.finish().map_err(Error::from)?;
        anyhow::Ok(())
    };
    within_patience(move || {
        thread::scope(|scope| {
            let owner = scope.spawn(|| rank(0));
            rank(1).and(owner.join().expect("the owner panicked"))
        })
    })?;
    Ok(log.0.lock().unwrap().clone())
}

fn budget(change: impl FnOnce(&mut Budget)) -> Option<Budget> {
    let mut budget = Budget::local(1 << 20, 8).shared();
    change(&mut budget);
    Some(budget)
}

fn assert_refused(budgets: [Option<Budget>; 2], error: Error) -> Result<()> {
    let log = run(
        budgets,
        Box::new(move |cx, theirs| {
            // More than the share, so a leaked slot would show.
            (0..10).for_each(|_| assert_eq!(cx.pin(theirs).err(), Some(error)));
            Ok(cx.put_value(theirs, 1)?)
        }),
    )?;
    assert_eq!(log, [""; 0]);
    Ok(())
}

#[test]
fn the_remote_callback_comes_between_export_and_bind() -> Result<()> {
    for mode in [Mode::Regions, Mode::Pages] {
        for flags in [PinFlags::empty(), PinFlags::CALL_IN_HANDLER | PinFlags::COMPLETE_IN_HANDLER]
        {
            let script: Box<Script> = Box::new(move |cx, theirs| {
                cx.start_pin_calling(theirs, flags, (CALL, &()), |state, outbox, pin| {
                    state.log.note("completion");
                    outbox.release_pins(pin);
                })?;
                Ok(())
            });
            let log = run([budget(|it| it.mode = mode); 2], script)?;
            assert_eq!(log, ["pin", "export", "remote callback", "bind", "completion", "unpin"]);
        }
    }
    Ok(())
}

#[test]
fn ranks_whose_budgets_differ_are_told() -> Result<()> {
    let changes: [fn(&mut Budget); 6] = [
        |it| it.peers.regions = 2,
        |it| it.peers.regions = 0,
        |it| it.mode = Mode::Pages,
        |it| it.page = 8192,
        |it| it.region_bytes = 64 << 10,
        |it| it.key_bytes = 8,
    ];
    changes.into_iter().try_for_each(|change| {
        assert_refused([budget(change), budget(|_| {})], Error::BudgetMismatch { rank: 0 })
    })
}

#[test]
fn a_rank_without_a_pinner_is_named() -> Result<()> {
    assert_refused([None, budget(|_| {})], Error::NoPinner { rank: 0 })?;
    assert_refused([budget(|_| {}), None], Error::NoPinner { rank: 1 })
}

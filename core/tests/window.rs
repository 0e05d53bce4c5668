//! Both sides of a window in one thread, on hooks that stand in for an RTOS without a clock.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use standpipe_core::port::{
    AGENT, AtomicU32, Bell, DirectWindow, HOST, NO_CLOCK, Server, Window, WindowHooks, WindowSetup,
};
use standpipe_core::{Client, Context, Error, Life, Limits, Message, SharedContext};

const NOTE: Message<()> = Message::new(0);
static SETUPS: [WindowSetup; 2] =
    [WindowSetup::new(HOST, Limits::SMALL), WindowSetup::new(AGENT, Limits::SMALL)];

thread_local! {
    /// What a task of lower priority does, once the running one sleeps.
    static LOWER_TASK: RefCell<Option<Box<dyn FnOnce()>>> = RefCell::default();
    /// The clock stands still, if there is one.
    static HAS_CLOCK: Cell<bool> = Cell::default();
    static YIELDS: Cell<usize> = Cell::default();
}

/// Strict priorities: giving way runs no lower task.
struct Rtos;

impl WindowHooks for Rtos {
    fn ring(&self) {}

    fn abort(&self, status: u8) -> ! {
        panic!("aborted with {status}")
    }

    fn now(&self) -> u64 {
        if HAS_CLOCK.get() { 0 } else { NO_CLOCK }
    }

    fn give_way(&self) {
        assert!(YIELDS.replace(YIELDS.get() + 1) < 100_000, "it spins for ever");
    }

    fn sleep(&self, _: usize, bell: Bell<'_>, nanoseconds: Option<u64>) -> bool {
        assert!(bell.is_sleep_announced(), "a hook would not sleep on this bell");
        assert!(nanoseconds.is_some(), "it sleeps for ever if another task takes its wake-up");
        LOWER_TASK.take().expect("nothing else can run")();
        false
    }
}

impl Server for Rtos {
    fn alert(&self) {}

    fn may_suspend(&self) -> bool {
        false
    }
}

fn leak<T>(value: T) -> &'static mut T {
    Box::leak(Box::new(value))
}

fn storage(bytes: usize) -> &'static mut [MaybeUninit<u8>] {
    Box::leak(Box::new_uninit_slice(bytes))
}

fn memory() -> NonNull<[u8]> {
    #[repr(align(64))]
    struct Lines(#[allow(dead_code)] [AtomicU32; 2048]);
    let lines = NonNull::from(leak(Lines(std::array::from_fn(|_| AtomicU32::default()))));
    NonNull::slice_from_raw_parts(lines.cast(), size_of::<Lines>())
}

fn open(setup: &WindowSetup, memory: NonNull<[u8]>) -> Result<&'static Window<'static>, Error> {
    // SAFETY: the memory is leaked atomics.
    unsafe { Window::open(setup, memory, &Rtos, storage(Window::storage_bytes(setup))) }
}

fn open_direct(
    setup: &'static WindowSetup,
    memory: NonNull<[u8]>,
) -> Result<&'static DirectWindow<'static, Rtos>, Error> {
    // SAFETY: the memory is leaked atomics, and its host is a real one.
    Ok(leak(unsafe { DirectWindow::open(setup, memory, &Rtos) }?))
}

type Cx = Context<'static, usize>;

/// Its state counts notes.
fn context(client: Client<'static>) -> Cx {
    let client = leak(client);
    client.on(NOTE, |notes: &mut usize, _, ()| *notes += 1).unwrap();
    client.context(0).unwrap()
}

struct Pair {
    memory: NonNull<[u8]>,
    host: Cx,
    agent: Cx,
    fail_agent: Box<dyn Fn()>,
}

fn pair(is_direct: bool) -> Pair {
    pair_with(&SETUPS[HOST], is_direct)
}

fn pair_with(host: &WindowSetup, is_direct: bool) -> Pair {
    let memory = memory();
    let host = open(host, memory).unwrap();
    assert_eq!(host.client().err(), Some(Error::WouldBlock));
    if !is_direct {
        let agent = open(&SETUPS[AGENT], memory).unwrap();
        assert_eq!(agent.client().err(), Some(Error::WouldBlock));
        let [host, own] = [host, agent].map(|window| context(window.client().unwrap()));
        return Pair { memory, host, agent: own, fail_agent: Box::new(|| agent.fail()) };
    }
    let agent = open_direct(&SETUPS[AGENT], memory).unwrap();
    assert_eq!(agent.meet(), Err(Error::WouldBlock));
    let host = context(host.client().unwrap());
    agent.meet().unwrap();
    let bytes = DirectWindow::<Rtos>::storage_bytes(&SETUPS[AGENT]);
    // SAFETY: they have met, and this is the one call.
    let mut own = context(unsafe { agent.client(storage(bytes)) }.unwrap());
    own.poll().unwrap();
    Pair { memory, host, agent: own, fail_agent: Box::new(|| agent.fail()) }
}

/// Polls a few times, and gives the first error.
fn news(cx: &mut Cx) -> Option<Error> {
    (0..20).find_map(|_| cx.poll().err())
}

#[test]
fn a_task_that_waits_for_a_lock_lets_its_holder_of_lower_priority_run() {
    for is_direct in [false, true] {
        let shared = &*leak(SharedContext::new(leak(pair(is_direct).agent), &Rtos));
        let held = shared.lock();
        LOWER_TASK.set(Some(Box::new(move || drop(held))));
        drop(shared.lock());
    }
}

#[test]
fn the_holder_of_a_lock_does_not_depend_on_a_wake_up_that_a_waiter_can_take() {
    for is_direct in [false, true] {
        let Pair { host, agent, .. } = pair(is_direct);
        let (host, shared) = (leak(host), SharedContext::new(leak(agent), &Rtos));
        LOWER_TASK.set(Some(Box::new(|| host.try_send(AGENT, NOTE, &()).unwrap())));
        shared.lock().wait_until(|notes| *notes == 1).unwrap();
    }
}

#[test]
fn a_timeout_or_a_heartbeat_without_a_clock_is_refused() {
    let [timed, beating] = [(); 2].map(|()| leak(SETUPS[AGENT]));
    (timed.setup.timeout, beating.heartbeat) = (Some(Duration::from_secs(1)), 1000);
    let refusals = [
        open(timed, memory()).err(),
        open(beating, memory()).err(),
        open_direct(timed, memory()).err(),
    ];
    let no_clock = Error::InvalidSetup("a timeout or a heartbeat needs the hook `now`");
    assert_eq!(refusals, [Some(no_clock); 3]);
    for is_direct in [false, true] {
        let Pair { host: _host, mut agent, .. } = pair(is_direct);
        agent.set_timeout(Some(Duration::from_secs(1)));
        assert_eq!(agent.wait_until(|_| false), Err(no_clock));
    }
}

#[test]
fn a_host_hears_of_a_fault_handlers_call() {
    for is_direct in [false, true] {
        let Pair { mut host, agent: _agent, fail_agent, .. } = pair(is_direct);
        assert_eq!(news(&mut host), None);
        fail_agent();
        assert_eq!(news(&mut host), Some(Error::PeerLost { rank: AGENT }));
    }
}

#[test]
fn a_direct_agent_that_only_polls_follows_its_hosts_restart() {
    let Pair { memory, host: _halted, mut agent, .. } = pair(true);
    let next = open(&SETUPS[HOST], memory).unwrap();
    assert_eq!(news(&mut agent), Some(Error::PeerLost { rank: HOST }));
    let mut host = context(next.client().unwrap());
    assert_eq!(news(&mut agent), None);
    host.try_send(AGENT, NOTE, &()).unwrap();
    assert_eq!((agent.poll(), *agent.state()), (Ok(1), 1));
}

#[test]
fn a_direct_agent_tells_a_host_whose_frame_or_header_is_corrupt() {
    /// The length of the first request to the agent, and the host's state.
    const WORDS: [usize; 2] = [(256 + 256) / 4 + 1, 6];
    for at in WORDS {
        let Pair { memory, mut host, mut agent, .. } = pair(true);
        host.try_send(AGENT, NOTE, &()).unwrap();
        // SAFETY: the window is leaked atomics, and has that word.
        let word = unsafe { memory.cast::<AtomicU32>().add(at).as_ref() };
        word.store(u32::MAX, Relaxed);
        assert_eq!(news(&mut agent), Some(Error::PeerLost { rank: HOST }));
        assert!(matches!(news(&mut host), Some(Error::PeerLost { .. })));
    }
}

#[test]
fn a_context_that_only_sends_is_refused_once_its_side_knows_of_a_restart() {
    let memory = memory();
    let [host, agent] = SETUPS.each_ref().map(|setup| open(setup, memory).unwrap());
    assert_eq!(host.client().err(), Some(Error::WouldBlock));
    let [mut sender, _halted] = [agent, host].map(|window| context(window.client().unwrap()));
    sender.try_send(HOST, NOTE, &()).unwrap();
    open(&SETUPS[HOST], memory).unwrap();
    agent.beat();
    assert_eq!(sender.client().presence(HOST).unwrap().life, Life::Alive);
    assert_eq!(sender.try_send(HOST, NOTE, &()), Err(Error::WouldBlock));
}

#[test]
fn each_poll_of_a_direct_agent_is_a_beat() {
    /// The agent's count of looks.
    const BEAT: usize = 32 + 7;
    let mut watching = SETUPS[HOST];
    watching.heartbeat = 1000;
    HAS_CLOCK.set(true);
    let Pair { memory, mut host, mut agent, .. } = pair_with(&watching, true);
    // SAFETY: the window is leaked atomics, and has that word.
    let beats = || unsafe { memory.cast::<AtomicU32>().add(BEAT).as_ref() }.load(Relaxed);
    for _ in 0..3 {
        let before = beats();
        host.try_send(AGENT, NOTE, &()).unwrap();
        assert_eq!(agent.poll(), Ok(1));
        assert_ne!(beats(), before);
    }
}

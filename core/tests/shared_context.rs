//! A shared context whose server is the test itself, as interrupts are in firmware.
#![allow(unsafe_code)]

use std::mem::{self, MaybeUninit};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use standpipe_core::port::{Server, Setup, Suite};
use standpipe_core::{Client, Limits, Message, Progress, SharedContext, Triggers};
use standpipe_test_support::platform::{MemoryPlatform, SharedMemory};

const TICK: Message<()> = Message::new(0);
static SETUP: Setup = Setup::new(0, 1, Limits::SMALL);

/// Its state counts ticks.
type Shared<'c, 's> = SharedContext<'c, 's, u32>;

#[derive(Default)]
struct Interrupt(AtomicBool);

impl Interrupt {
    fn take(&self) -> bool {
        self.0.swap(false, Relaxed)
    }
}

impl Server for Interrupt {
    fn alert(&self) {
        self.0.store(true, Relaxed);
    }

    fn may_suspend(&self) -> bool {
        true
    }
}

#[derive(Debug, PartialEq)]
enum Call {
    Progress(Triggers),
    Suspend,
    Resume,
}

#[derive(Default)]
struct Recorder(Mutex<Vec<Call>>);

impl Recorder {
    fn serve(&self, shared: &Shared<'_, '_>, triggers: Triggers) -> Vec<Call> {
        shared.serve(triggers);
        mem::take(&mut self.0.lock().unwrap())
    }
}

impl Progress<u32> for Recorder {
    fn progress(&self, shared: &Shared<'_, '_>, triggers: Triggers) -> bool {
        self.0.lock().unwrap().push(Call::Progress(triggers));
        shared.try_advance()
    }

    fn suspend(&self, _: &Shared<'_, '_>) {
        self.0.lock().unwrap().push(Call::Suspend);
    }

    fn resume(&self, shared: &Shared<'_, '_>) {
        self.0.lock().unwrap().push(Call::Resume);
        // A nested interrupt, whose trigger has to wait for this function.
        assert!(!shared.serve(Triggers::TIMER));
    }
}

fn with_shared(test: impl FnOnce(&Shared<'_, '_>, &Interrupt, &Recorder)) {
    let platform = MemoryPlatform::new(&SharedMemory::new(1, SETUP.limits), 0, ());
    let mut storage = vec![MaybeUninit::uninit(); Client::storage_bytes(&SETUP, Suite::MESSAGES)];
    // SAFETY: the platform follows these limits, and has no other client.
    let client = unsafe { Client::new(&SETUP, Suite::MESSAGES, &mut storage, &platform) }.unwrap();
    client.on(TICK, |ticks: &mut u32, _, ()| *ticks += 1).unwrap();
    let (mut context, (interrupt, recorder)) = (client.context(0).unwrap(), Default::default());
    let shared = SharedContext::new(&mut context, &interrupt as &Interrupt);
    shared.register(&recorder as &Recorder);
    test(&shared, &interrupt, &recorder);
}

#[test]
fn a_server_that_suspends_tells_the_functions_in_order() {
    with_shared(|shared, interrupt, calls| {
        assert!(shared.may_suspend() && interrupt.take());
        shared.lock().try_send(0, TICK, &()).unwrap();
        assert_eq!(calls.serve(shared, Triggers::BOTH), []);

        shared.set_suspended(true);
        shared.enable(Triggers::BOTH);
        assert!(interrupt.take());
        assert_eq!(calls.serve(shared, Triggers::ARRIVAL), [Call::Suspend]);
        assert_eq!((calls.serve(shared, Triggers::BOTH), *shared.lock().state()), (vec![], 0));

        shared.set_suspended(false);
        let resumed = [Call::Resume, Call::Progress(Triggers::BOTH)];
        assert_eq!(calls.serve(shared, Triggers::ARRIVAL), resumed);
        assert_eq!(*shared.lock().state(), 1);

        shared.disable(Triggers::TIMER);
        assert_eq!(calls.serve(shared, Triggers::TIMER), []);
        assert_eq!(calls.serve(shared, Triggers::BOTH), [Call::Progress(Triggers::ARRIVAL)]);
        shared.disable(Triggers::all());
        assert_eq!(calls.serve(shared, Triggers::BOTH), [Call::Suspend]);
        shared.set_suspended(true);
        assert_eq!(calls.serve(shared, Triggers::BOTH), []);
    });
}

#[test]
fn a_user_that_lets_go_alerts_the_server_once() {
    with_shared(|shared, interrupt, _| {
        shared.enable(Triggers::ARRIVAL);
        let guard = shared.lock();
        interrupt.take();
        assert!(!shared.serve(Triggers::ARRIVAL) && shared.try_lock().is_none());
        assert!(!interrupt.take());
        drop(guard);
        assert!(interrupt.take());
        drop(shared.lock());
        assert!(!interrupt.take());

        assert!(shared.arm_with(|context| context.arm(false)).is_some());
        drop(shared.lock());
        assert!(interrupt.take());
    });
}

#[test]
fn a_server_does_not_alert_itself() {
    with_shared(|shared, interrupt, _| {
        shared.enable(Triggers::ARRIVAL);
        shared.arm_with(|context| context.arm(false));
        interrupt.take();
        shared.serve(Triggers::ARRIVAL);
        assert!(!interrupt.take());
    });
}

#[test]
fn a_trigger_that_finds_the_context_taken_is_served_once_it_is_free() {
    with_shared(|shared, _, calls| {
        let own = Triggers::user(3).unwrap();
        shared.enable(own);
        let mut guard = shared.lock();
        guard.try_send(0, TICK, &()).unwrap();
        shared.raise(own);
        assert_eq!(calls.serve(shared, Triggers::empty()), [Call::Progress(own)]);
        drop(guard);
        assert_eq!(calls.serve(shared, Triggers::empty()), [Call::Progress(own)]);
        assert_eq!((calls.serve(shared, Triggers::empty()), *shared.lock().state()), (vec![], 1));
    });
}

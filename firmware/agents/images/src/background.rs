//! Context 0, shared between the program and the interrupts that make its progress.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use standpipe_core::port::{Server, Window};
use standpipe_core::{Client, Context, Progress, Result, SharedContext, Triggers};
use standpipe_exercise::messages::{ORDER, Order, PROBE, STATUS, Status};
use standpipe_exercise::steps::{self, Inbox};
use static_cell::StaticCell;

use crate::board::{self, Interrupt};

pub type Shared = SharedContext<'static, 'static, State>;

#[derive(Default)]
pub struct State {
    pub order: Option<Order>,
    pub losses: u32,
    inbox: Inbox,
}

impl AsMut<Inbox> for State {
    fn as_mut(&mut self) -> &mut Inbox {
        &mut self.inbox
    }
}

/// The bits of the triggers that progress is running for.
static CAUSE: AtomicU32 = AtomicU32::new(0);

struct Interrupts;

impl Server for Interrupts {
    fn alert(&self) {
        board::raise_alert();
    }

    fn may_suspend(&self) -> bool {
        false
    }
}

impl Progress<State> for Interrupts {
    fn progress(&self, shared: &SharedContext<'_, '_, State>, triggers: Triggers) -> bool {
        CAUSE.store(triggers.bits(), Relaxed);
        let mut has_advanced = false;
        while shared.try_advance() {
            has_advanced = true;
        }
        CAUSE.store(0, Relaxed);
        has_advanced
    }
}

#[derive(Clone, Copy)]
pub struct Background {
    window: &'static Window<'static>,
    pub shared: &'static Shared,
}

impl Background {
    /// Opens context 0. It can be called once.
    pub fn open(window: &'static Window<'static>, client: &'static Client<'_>) -> Result<Self> {
        static CONTEXT: StaticCell<Context<'static, State>> = StaticCell::new();
        static SHARED: StaticCell<Shared> = StaticCell::new();

        steps::register::<State>(client)?;
        client.on(ORDER, |state: &mut State, _, number| {
            state.order = Order::from_number(*number);
        })?;
        client.on(PROBE, |state: &mut State, token, ()| {
            let status = Status {
                is_in_interrupt: board::is_in_interrupt().into(),
                triggers: CAUSE.load(Relaxed),
                sleeps: board::sleeps(),
                losses: state.losses,
            };
            token.reply(STATUS, &status).expect("a request can be answered");
        })?;
        let context = CONTEXT.init(client.context_at(0, State::default())?);
        let shared = SHARED.init(SharedContext::new(context, &Interrupts));
        shared.register(&Interrupts);
        shared.enable(Triggers::BOTH);
        Ok(Self { window, shared })
    }

    /// For the board's handler. It says whether anything got done.
    pub fn serve(&self, interrupt: Interrupt) -> bool {
        self.shared.serve(match interrupt {
            Interrupt::Timer => Triggers::TIMER,
            Interrupt::Alert => Triggers::empty(),
            Interrupt::Doorbell => {
                self.window.doorbell();
                Triggers::ARRIVAL
            }
        })
    }
}

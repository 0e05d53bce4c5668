//! An agent with no OS. Interrupts make its progress, and its main loop sleeps between orders.

use core::convert::Infallible;
use core::hint::black_box;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};

use spin::mutex::SpinMutex;
use standpipe_core::port::HOST;
use standpipe_core::{Context, Error, Result, Triggers};
use standpipe_exercise::messages::{COUNT, DONE, Order, TOTALS};
use standpipe_exercise::pinner::{BUDGET, CONTEXTS, PageNumbers};
use standpipe_exercise::steps;
use standpipe_exercise::table::{Table, WORDS};
use static_cell::{ConstStaticCell, StaticCell};

use crate::background::{Background, State};
use crate::board::{self, Handler, Interrupt};
use crate::window;

/// A flood lasts until the timer has sent this many from inside a send of the main loop's.
const INTERRUPTED_SENDS: u32 = 50;

struct Agent {
    background: Background,
    /// Context 1. Only the timer's interrupt takes it, so the lock is always free.
    timer_context: SpinMutex<Context<'static, ()>>,
    // Relaxed throughout: there is one core, and they publish nothing.
    has_news: AtomicBool,
    is_sending: AtomicBool,
    timer_sends: AtomicU32,
}

pub fn run(maps_segments: bool) -> Result<Infallible> {
    static AGENT: StaticCell<Agent> = StaticCell::new();
    static TABLE: ConstStaticCell<[u32; WORDS]> = ConstStaticCell::new([0; WORDS]);

    board::start();
    let mut setup = window::setup(CONTEXTS);
    setup.maps_segments = maps_segments;
    let (window, client) = window::meet(&setup, BUDGET, &PageNumbers)?;
    let agent: &Agent = AGENT.init(Agent {
        background: Background::open(window, client)?,
        timer_context: SpinMutex::new(client.context_at(1, ())?),
        has_news: AtomicBool::new(false),
        is_sending: AtomicBool::new(false),
        timer_sends: AtomicU32::new(0),
    });
    let words: &mut [u32] = TABLE.take();
    let address = words.as_ptr().addr() as u64;
    let exposed = client.expose(words)?;
    board::set_handler(agent);
    loop {
        agent.has_news.store(false, Relaxed);
        agent.attend(Table { words: exposed.remote(), address })?;
        while !agent.has_news.load(Relaxed) {
            board::sleep_if(|| !agent.has_news.load(Relaxed));
        }
    }
}

impl Agent {
    /// Takes the news and the orders that interrupts have left.
    fn attend(&self, table: Table) -> Result<()> {
        let mut cx = self.background.shared.lock();
        loop {
            // With no budget, messages are left to the interrupts.
            match cx.poll_at_most(0) {
                Err(news @ Error::PeerLost { .. }) => {
                    cx.state_mut().losses += 1;
                    defmt::warn!("news: {}, number {}", news, cx.state().losses);
                }
                outcome => drop(outcome?),
            }
            let Some(order) = cx.state_mut().order.take() else { return Ok(()) };
            match self.obey(&mut cx, order, table) {
                // The host can reset at any moment, and its order goes with it.
                Err(error @ (Error::PeerLost { .. } | Error::StalePointer { .. })) => {
                    defmt::warn!("an order ended with {}", error)
                }
                outcome => outcome?,
            }
        }
    }

    fn obey(&self, cx: &mut Context<'_, State>, order: Order, table: Table) -> Result<()> {
        match order {
            Order::Exercise => steps::all(cx, table)?,
            Order::Flood => self.flood(cx)?,
            Order::ServeByDoorbell => self.serve_only(Triggers::ARRIVAL),
            Order::ServeByTimer => self.serve_only(Triggers::TIMER),
            Order::Panic => return cx.send(HOST, COUNT, &[1, 2, 3][black_box(7)]),
            Order::Fault => board::undefined_instruction(),
            Order::Traffic => {
                let error = steps::traffic(cx, table, |_| {})?;
                defmt::warn!("the traffic ended with {}", error);
                return Ok(());
            }
        }
        cx.send(HOST, DONE, &())
    }

    fn serve_only(&self, trigger: Triggers) {
        self.background.shared.enable(trigger);
        self.background.shared.disable(trigger.complement());
    }

    fn flood(&self, cx: &mut Context<'_, State>) -> Result<()> {
        let mut sent = 0;
        self.timer_sends.store(0, Relaxed);
        while self.timer_sends.load(Relaxed) < INTERRUPTED_SENDS {
            self.is_sending.store(true, Relaxed);
            let outcome = cx.send(HOST, COUNT, &sent);
            self.is_sending.store(false, Relaxed);
            outcome?;
            sent += 1;
        }
        let totals = [sent, self.timer_sends.load(Relaxed)];
        defmt::info!("the main loop sent {} messages, and the timer {}", totals[0], totals[1]);
        cx.send(HOST, TOTALS, &totals)
    }

    fn send_from_timer(&self) {
        let mut cx = self.timer_context.lock();
        // The poll keeps this context's lanes in step with the host's restarts.
        if cx.poll().is_ok() && self.is_sending.load(Relaxed) {
            let count = self.timer_sends.load(Relaxed);
            if cx.try_send(HOST, COUNT, &count).is_ok() {
                self.timer_sends.store(count + 1, Relaxed);
            }
        }
    }
}

impl Handler for Agent {
    fn handle(&self, interrupt: Interrupt) {
        if let Interrupt::Timer = interrupt {
            self.send_from_timer();
        }
        if self.background.serve(interrupt) {
            self.has_news.store(true, Relaxed);
        }
    }
}

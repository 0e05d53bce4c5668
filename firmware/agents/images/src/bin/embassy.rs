//! Embassy tasks that await operations, while interrupts make the progress that wakes them.
//!
//! The context's lock is never held across an `await`.
#![no_std]
#![no_main]

use defmt_semihosting as _;
use embassy_executor::Spawner;
use embassy_sync::blocking_mutex::raw::CriticalSectionRawMutex;
use embassy_sync::channel::Channel;
use standpipe_agents::background::{Background, Shared};
use standpipe_agents::board::{self, Handler, Interrupt};
use standpipe_agents::window;
use standpipe_core::{Op, Result};
use standpipe_exercise::pinner::{BUDGET, PageNumbers};
use standpipe_exercise::tickets::{Answer, Desk, TASKS, TICKETS};
use static_cell::StaticCell;

/// How many tickets each task has answered, as it ends.
static TALLIES: Channel<CriticalSectionRawMutex, Result<u32>, TASKS> = Channel::new();

struct Interrupts(Background);

impl Handler for Interrupts {
    fn handle(&self, interrupt: Interrupt) {
        self.0.serve(interrupt);
    }
}

#[embassy_executor::main]
async fn main(spawner: Spawner) {
    if let Err(error) = supervise(spawner).await {
        panic!("{error}");
    }
}

async fn supervise(spawner: Spawner) -> Result<()> {
    static INTERRUPTS: StaticCell<Interrupts> = StaticCell::new();

    board::start();
    let (window, client) = window::meet(&window::setup(1), BUDGET, &PageNumbers)?;
    let background = Background::open(window, client)?;
    board::set_handler(INTERRUPTS.init(Interrupts(background)));
    let shared = background.shared;
    let desk = Desk::open(&mut shared.lock())?;

    barrier(shared).await?;
    for task in 0..TASKS as u64 {
        spawner.spawn(clerk(shared, desk, task).expect("the pool has room for every task"));
    }
    let mut answered = 0;
    for _ in 0..TASKS {
        answered += TALLIES.receive().await?;
    }
    defmt::info!("{} tasks answered {} tickets", TASKS, answered);
    barrier(shared).await
}

async fn barrier(shared: &Shared) -> Result<()> {
    let barrier = shared.lock().world().start_barrier()?;
    Ok(barrier.await?)
}

#[embassy_executor::task(pool_size = TASKS)]
async fn clerk(shared: &'static Shared, desk: Desk, task: u64) {
    TALLIES.send(answer_tickets(shared, desk, task).await).await;
}

async fn answer_tickets(shared: &Shared, desk: Desk, task: u64) -> Result<u32> {
    let mut answered = 0;
    loop {
        let fetch = shared.lock().start_fetch(desk.domain, desk.next, Op::Inc)?;
        let ticket = fetch.await? as usize;
        if ticket >= TICKETS {
            return Ok(answered);
        }
        let get = shared.lock().start_get_value(desk.inputs.at(ticket))?;
        let answer = Answer { square: u64::from(get.await?).pow(2), task };
        let put = shared.lock().start_put_value(desk.answers.at(ticket), answer)?;
        put.await?;
        answered += 1;
    }
}

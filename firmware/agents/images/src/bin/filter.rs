//! An agent that sharpens its host's pictures through an emulated aperture.
#![no_std]
#![no_main]

use core::convert::Infallible;
use core::mem::MaybeUninit;

use defmt_semihosting as _;
use standpipe_agents::aperture::{Aperture, CopyEngine, LIMITS};
use standpipe_agents::board::{self, Handler, Interrupt};
use standpipe_agents::{tiles, window};
use standpipe_core::port::{HOST, Window};
use standpipe_core::{Context, Counter, Error, Result};
use standpipe_exercise::messages::{SHARPEN, SHARPENED};
use standpipe_exercise::picture::{BUDGET, Picture, Report};
use static_cell::{ConstStaticCell, StaticCell};

const CARD_BYTES: usize = LIMITS.storage_bytes(2);

static APERTURE: Aperture = Aperture::closed();

/// The main loop makes all progress, so an interrupt only wakes it.
struct Waker(&'static Window<'static>);

impl Handler for Waker {
    fn handle(&self, interrupt: Interrupt) {
        if let Interrupt::Doorbell = interrupt {
            self.0.doorbell();
        }
    }
}

#[board::entry]
fn main() -> ! {
    let Err(error) = run();
    panic!("{error}")
}

fn run() -> Result<Infallible> {
    static WAKER: StaticCell<Waker> = StaticCell::new();
    static CARD: ConstStaticCell<CopyEngine> = ConstStaticCell::new(CopyEngine::new(&APERTURE));
    static CARD_STORAGE: ConstStaticCell<[MaybeUninit<u8>; CARD_BYTES]> =
        ConstStaticCell::new([MaybeUninit::uninit(); CARD_BYTES]);

    board::start();
    let (window, client) = window::meet(&window::setup(1), BUDGET, &APERTURE)?;
    board::set_handler(WAKER.init(Waker(window)));
    client.on(SHARPEN, |next: &mut Option<Picture>, _, picture| *next = Some(*picture))?;
    let mut cx = client.context(None::<Picture>)?;
    // SAFETY: the borrows never end, and the aperture checks each address that the host exports.
    unsafe { cx.attach_card(CARD.take(), CARD_STORAGE.take()) }?;
    let mut tiles = 0;
    loop {
        match serve(&mut cx, &mut tiles) {
            Err(Error::PeerLost { rank: HOST }) => defmt::info!("the host has gone"),
            outcome => outcome?,
        }
    }
}

fn serve(cx: &mut Context<'_, Option<Picture>>, tiles: &mut u64) -> Result<()> {
    cx.wait_until(|next| next.is_some())?;
    let Some(picture) = cx.state_mut().take() else { return Ok(()) };
    *tiles += tiles::sharpen(cx, picture)?;
    defmt::info!("sharpened {} by {} pixels", picture.width, picture.height);
    let report = Report {
        tiles: *tiles,
        bytes_through_aperture: APERTURE.bytes_copied(),
        hits: cx.counter(Counter::RemoteHits),
        moves: cx.counter(Counter::MovesSent),
        evictions: cx.counter(Counter::RemoteEvictions),
        rerouted: cx.counter(Counter::CardRerouted),
    };
    cx.send(HOST, SHARPENED, &report)
}

//! A host that takes one command a line, checks the agent's answer, and prints `ok`. `cargo xtask`
//! drives it, and resets or traces the agent between the commands.

mod channel;
mod everything;
#[path = "../../../size/src/messages.rs"]
mod messages;
#[path = "../../../size/src/queues.rs"]
mod queues;
mod release;
mod session;

use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use standpipe::Config;
use standpipe::window::{Polling, Register, Window};

use self::channel::Queues;

const USAGE: &str = "arguments: MEMORY OFFSET, then one of
    polling
    socket PATH
    register OFFSET
    packets polling
    packets socket PATH";
const WINDOW_BYTES: usize = 1 << 20;
const TIMEOUT: Duration = Duration::from_secs(30);

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let arguments = Vec::from_iter(arguments.iter().map(String::as_str));
    let [memory, offset, doorbell @ ..] = &arguments[..] else { bail!(USAGE) };
    let offset = offset.parse()?;
    let open = || Window::open(memory, offset, WINDOW_BYTES);
    let over = |doorbell| anyhow::Ok(Window::over(Queues::open(memory, offset, doorbell)?)?);
    let window = match doorbell {
        ["polling"] => open()?,
        ["socket", path] => open()?.doorbell(UnixStream::connect(path)?),
        ["register", at] => open()?.doorbell((Polling, Register::open(memory, at.parse()?, 1)?)),
        ["packets", "polling"] => over(Queues::ticker()?)?,
        ["packets", "socket", path] => over(UnixStream::connect(path)?)?,
        _ => bail!(USAGE),
    };
    let config = Config::default().timeout(Some(TIMEOUT)).join_timeout(TIMEOUT);
    let job = config.firehose(messages::BUDGET, Arc::new(messages::Flat)).window(window)?;
    let mut cx = session::open(&job)?;
    for line in std::io::stdin().lines() {
        let line = line?;
        match Vec::from_iter(line.split(' '))[..] {
            ["echo", len] => session::echo(&mut cx, len.parse()?),
            ["transfers"] => session::transfers(&mut cx),
            ["reset"] => session::follow_reset(&mut cx),
            ["sum", times] => release::sum(&mut cx, times.parse()?),
            ["peak"] => release::peak(&mut cx),
            ["everything"] => {
                everything::mirror(cx).context("`everything` failed")?;
                println!("ok");
                break;
            }
            _ => bail!("`{line}` is not a command"),
        }
        .with_context(|| format!("`{line}` failed"))?;
        println!("ok");
    }
    Ok(())
}

//! The host: a Linux program that has the agent divide two numbers.

use std::error::Error;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::time::Duration;

use divider::{DIVIDE, Division, QUOTIENT, WINDOW_BYTES};
use standpipe::Config;
use standpipe::window::{AGENT, Window, WindowJob};

const USAGE: &str = "arguments: WINDOW DOORBELL|none DIVIDEND DIVISOR";
const TIMEOUT: Duration = Duration::from_secs(10);

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("host: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    let arguments = Vec::from_iter(std::env::args());
    let [_, path, doorbell, dividend, divisor] = &arguments[..] else { Err(USAGE)? };
    let number = |text: &str| text.parse().map_err(|why| format!("bad number {text:?}: {why}"));
    let division = Division { dividend: number(dividend)?, divisor: number(divisor)? };

    // On a board, these are a UIO device or a PCI device, and its interrupt.
    let mut window = Window::open(path, 0, WINDOW_BYTES)?;
    if doorbell != "none" {
        window = window.doorbell(UnixStream::connect(doorbell)?);
    }
    let job = Config::from_env()?.timeout(Some(TIMEOUT)).window(window)?; // waits for the agent

    let quotient = divide(&job, division);
    for entry in job.observer().read_log()? {
        println!("agent: {entry}");
    }
    println!("host: {dividend} / {divisor} = {}", quotient?);
    Ok(())
}

fn divide(job: &WindowJob, division: Division) -> standpipe::Result<u32> {
    job.on(QUOTIENT, |answers: &mut Vec<u32>, _, quotient| answers.push(*quotient))?;
    let mut cx = job.context(Vec::<u32>::new())?;
    cx.send(AGENT, DIVIDE, &division)?;
    cx.wait_until(|answers| !answers.is_empty())?;
    Ok(cx.finish()?[0])
}

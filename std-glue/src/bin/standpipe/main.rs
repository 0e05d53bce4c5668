//! The `standpipe` command.

mod bench;
mod info;
mod run;
mod window;

use std::io;
use std::process::ExitCode;

use clap::Parser;

/// Runs, describes and measures Standpipe jobs
#[derive(Parser)]
#[command(name = "standpipe", version)]
enum Command {
    Run(run::RunArgs),
    /// Show the transports, limits and settings in force
    Info,
    Bench(bench::BenchArgs),
    Window(window::WindowArgs),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(args) => return run::run(args),
        Command::Info => info::info(),
        Command::Bench(args) => bench::bench(&args),
        Command::Window(args) => window::window(&args),
    };
    let is_closed_pipe = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    match result {
        Err(error) if !error.downcast_ref().is_some_and(is_closed_pipe) => {
            eprintln!("standpipe: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

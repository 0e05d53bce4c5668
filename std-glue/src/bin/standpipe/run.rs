//! `standpipe run`: starts a job on this host.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Args, ValueEnum};
use standpipe::internal::Control;
use standpipe::internal::launch::{Bind, Launch};

/// Run a program as the ranks of one job on this host
#[derive(Args)]
pub struct RunArgs {
    /// How many ranks to start
    #[arg(short = 'n', long, value_name = "N")]
    ranks: usize,

    /// Which cores each rank may use
    #[arg(long, value_enum, default_value_t = BindArg::Share)]
    bind: BindArg,

    /// When a rank fails, let the others finish, then exit with the failed rank's status
    #[arg(long)]
    keep_going: bool,

    /// Print each rank's counters to standard error at the end
    #[arg(long)]
    stats: bool,

    /// The program, then its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, ValueEnum)]
enum BindArg {
    /// An equal share of the allowed cores
    Share,
    /// Any allowed core
    None,
}

pub fn run(args: RunArgs) -> ExitCode {
    let mut command = args.command.into_iter();
    let launch = Launch {
        program: command.next().expect("clap requires a program"),
        args: command.collect(),
        ranks: args.ranks,
        bind: match args.bind {
            BindArg::Share => Bind::Share,
            BindArg::None => Bind::None,
        },
        keep_going: args.keep_going,
    };
    let control = match Control::create(launch.ranks) {
        Ok(control) => control,
        Err(error) => return fail(&error, 1),
    };
    let status = match launch.supervise(&control) {
        Ok(status) => status,
        Err(error) => return fail(&error, error.exit_status()),
    };
    if args.stats {
        say(control.stats_table().trim_end());
    }
    ExitCode::from(status)
}

fn fail(error: &impl Display, status: u8) -> ExitCode {
    say(&format!("standpipe: {error}"));
    ExitCode::from(status)
}

/// Unlike `eprintln!`, keeps the job's status when standard error is closed.
fn say(text: &str) {
    let _ = writeln!(io::stderr(), "{text}");
}

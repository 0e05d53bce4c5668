//! The `SHMEM_*` settings, and their older `SMA_*` names.

mod size;

use std::env;

use standpipe::{Job, VERSION};

use self::size::parse_size;
use crate::call::Call;
use crate::variables::{self, Image};

const HELP: &str = "\
SHMEM_VERSION         Prints the library's version at start-up.
SHMEM_INFO            Prints this text.
SHMEM_SYMMETRIC_SIZE  The least size of each PE's heap, such as 512M or 1.5G. By default it is a
                      share of the host's memory, up to 4G. Only what is allocated takes memory.
SHMEM_DEBUG           Has each PE say how it reaches the next, and why an allocation failed.
Each is also read as SMA_*. `standpipe info` lists the STANDPIPE_* settings, which apply too.";

pub struct Settings {
    pub symmetric_size: Option<u64>,
}

/// Its full name and its value.
fn setting(name: &str) -> Option<(String, String)> {
    ["SHMEM_", "SMA_"].into_iter().find_map(|prefix| {
        let name = format!("{prefix}{name}");
        env::var_os(&name).map(|value| (name, value.to_string_lossy().into_owned()))
    })
}

pub fn is_debugging() -> bool {
    setting("DEBUG").is_some()
}

impl Settings {
    pub fn from_env() -> Result<Self, String> {
        let given = setting("SYMMETRIC_SIZE").filter(|(_, value)| !value.trim().is_empty());
        let size = given.map(|(name, value)| {
            let problem = "a size is a number with K, M, G or T after it if you like, such as 1.5G";
            parse_size(&value).ok_or(format!("{name}={value:?}: {problem}"))
        });
        Ok(Self { symmetric_size: size.transpose()? })
    }

    pub fn report(&self, call: &Call, job: &Job) {
        let (me, segment) = (job.rank(), job.limits().segment);
        if me == 0 && setting("VERSION").is_some() {
            call.say(format_args!("Standpipe {VERSION}, OpenSHMEM 1.5"));
        }
        if me == 0 && setting("INFO").is_some() {
            call.say(format_args!("each PE has {segment} bytes for its heap\n{HELP}"));
        }
        if is_debugging() {
            let next = (me + 1) % job.ranks();
            let way = call.must(job.explain_transport(next));
            let bytes = Image::of_executable().variable_bytes();
            let home = variables::obstacle()
                .map_or("in shared memory".into(), |it| format!("served by messages, as {it}"));
            call.say(format_args!(
                "{bytes} bytes of variables, {home}; PE {next} is reached by {way}"
            ));
        }
    }
}

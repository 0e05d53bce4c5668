//! The `SHMEM_*` settings, and their older `SMA_*` names.

use std::env;

use standpipe::{Job, VERSION};

use crate::call::Call;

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

    pub fn report(&self, call: &Call, job: &Job, variable_bytes: usize) {
        let (me, segment) = (job.rank(), job.limits().segment);
        if me == 0 && setting("VERSION").is_some() {
            call.say(format_args!("Standpipe {VERSION}, OpenSHMEM 1.5"));
        }
        if me == 0 && setting("INFO").is_some() {
            call.say(format_args!(
                "each PE has {segment} bytes for its heap and variables\n{HELP}"
            ));
        }
        if is_debugging() {
            let next = (me + 1) % job.ranks();
            let way = call.must(job.explain_transport(next));
            call.say(format_args!(
                "{variable_bytes} bytes of variables; PE {next} is reached by {way}"
            ));
        }
    }
}

/// The standard's own form, which rounds up. Whatever follows the one multiplier is passed over.
fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim();
    let (number, unit) =
        text.split_at(text.find(|it| !matches!(it, '0'..='9' | '.')).unwrap_or(text.len()));
    let power = match unit.trim_start().chars().next() {
        None => 0,
        Some(letter) => "bkmgt".find(letter.to_ascii_lowercase())?,
    };
    Some((number.parse::<f64>().ok()? * 1024_f64.powi(power as i32)).ceil() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_follow_the_standard() {
        let sizes = [("20m", 20 << 20), ("3.1M", 3_250_586), (".5m", 1 << 19), ("20kk", 20 << 10)];
        let typed = [("4096", 4096), (" 1 GiB\r", 1 << 30), ("2T", 2 << 40), ("0", 0), ("9B", 9)];
        for (text, bytes) in sizes.into_iter().chain(typed) {
            assert_eq!(parse_size(text), Some(bytes), "{text}");
        }
        for text in ["M", "-1", "1x", "1,5G", "1e9", "1.2.3", "inf"] {
            assert_eq!(parse_size(text), None, "{text}");
        }
    }
}

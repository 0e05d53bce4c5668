//! The `STANDPIPE_*` environment: one table that reads it and describes it.

use std::ffi::OsString;
use std::time::Duration;

use standpipe_core::{Error, Torus, Transport, Wait};

use crate::advice::Variables;
use crate::shm::default_segment;
use crate::{Config, JobError, Result, backlog};

pub const RANK: &str = "STANDPIPE_RANK";
pub const SIZE: &str = "STANDPIPE_SIZE";
pub const TORUS: &str = "STANDPIPE_TORUS";
pub const JOB_FD: &str = "STANDPIPE_JOB_FD";

type Parsed<T> = std::result::Result<T, String>;

struct Setting {
    name: &'static str,
    meaning: &'static str,
    apply: fn(Config, &str) -> Parsed<Config>,
    show: fn(&Config) -> String,
}

const WAITS: &[(&str, Wait)] =
    &[("spin", Wait::Spin), ("yield", Wait::Yield), ("sleep", Wait::Sleep)];
/// Each value, with whether it forces messages and whether it forces a card.
const TRANSFERS: &[(&str, (bool, bool))] =
    &[("auto", (false, false)), ("messages", (true, false)), ("card", (false, true))];
const TRANSPORTS: &[(&str, Option<Transport>)] =
    &[("auto", None), ("shm", Some(Transport::Rings)), ("ucx", Some(Transport::Link))];
const SWITCH: &[(&str, bool)] = &[("on", true), ("off", false)];

macro_rules! limit {
    ($name:literal, $field:ident, $parse:expr, $meaning:literal) => {
        Setting {
            name: $name,
            meaning: $meaning,
            apply: |config, text| Ok(config.$field($parse(text)?)),
            show: |config| config.limits.$field.to_string(),
        }
    };
}

const SETTINGS: &[Setting] = &[
    limit!("STANDPIPE_CONTEXTS", contexts, parse_count, "contexts in each rank"),
    limit!("STANDPIPE_HANDLERS", handlers, parse_count, "message numbers"),
    limit!(
        "STANDPIPE_RING_SLOTS",
        ring_slots,
        parse_count,
        "frames in one lane of a ring; by default fewer in a large job"
    ),
    limit!(
        "STANDPIPE_RING_BYTES",
        ring_bytes,
        parse_bytes,
        "payload room in a lane; 0 follows the job's size"
    ),
    limit!("STANDPIPE_MEDIUM", medium, parse_bytes, "bytes in a medium message or a reply"),
    limit!("STANDPIPE_DESCRIPTORS", descriptors, parse_count, "operations in flight in a rank"),
    Setting {
        name: "STANDPIPE_BACKLOG",
        meaning: "bytes of handlers' sends that can wait in a context, beyond the descriptors",
        apply: |config, text| match parse_bytes(text)? {
            bytes if bytes as u64 > backlog::MOST_BYTES => Err("it must be at most 8 GiB".into()),
            bytes => Ok(config.backlog(bytes)),
        },
        show: |config| config.backlog.to_string(),
    },
    limit!("STANDPIPE_POSTS", posts, parse_count, "posted work waiting in a rank"),
    limit!("STANDPIPE_ALLOCATIONS", allocations, parse_count, "live allocations in a rank"),
    limit!("STANDPIPE_EXPOSURES", exposures, parse_count, "ranges that a rank has exposed at once"),
    limit!("STANDPIPE_TEAMS", teams, parse_count, "teams that a rank is in at once"),
    limit!("STANDPIPE_SCRATCH", scratch, parse_bytes, "bytes that a team keeps for collectives"),
    Setting {
        name: "STANDPIPE_SEGMENT",
        meaning: "bytes that a rank can allocate; by default at most its share of memory",
        apply: |config, text| Ok(config.segment(parse_bytes(text)? as u64)),
        show: |config| config.segment.unwrap_or_else(|| default_segment(1)).to_string(),
    },
    Setting {
        name: "STANDPIPE_WAIT",
        meaning: "what an idle wait does: spin, yield or sleep",
        apply: |config, text| Ok(config.wait(parse_word(WAITS, text)?)),
        show: |config| word_for(WAITS, config.wait),
    },
    Setting {
        name: "STANDPIPE_TRANSFERS",
        meaning: "the path of put and get: auto, messages or card",
        apply: |config, text| {
            let (messages, card) = parse_word(TRANSFERS, text)?;
            Ok(config.force_messages(messages).force_card(card))
        },
        show: |config| {
            word_for(
                TRANSFERS,
                (config.force_messages, config.force_card && !config.force_messages),
            )
        },
    },
    Setting {
        name: "STANDPIPE_ATTACH",
        meaning: "least bytes that go to exposed memory by cross-memory attach, or never",
        apply: |config, text| {
            let is_never = text.eq_ignore_ascii_case("never");
            let least = || parse_bytes(text).map_err(|problem| problem + ", or never");
            Ok(config.attach(if is_never { None } else { Some(least()? as u64) }))
        },
        show: |config| config.attach.map_or("never".into(), |least| least.to_string()),
    },
    Setting {
        name: "STANDPIPE_TRANSPORT",
        meaning: "what carries frames between ranks: auto, shm or ucx",
        apply: |config, text| Ok(config.transport(parse_word(TRANSPORTS, text)?)),
        show: |config| word_for(TRANSPORTS, config.transport),
    },
    Setting {
        name: "STANDPIPE_SHARE_PACKETS",
        meaning: "whether small messages over UCX share packets: on or off",
        apply: |config, text| Ok(config.share_packets(parse_word(SWITCH, text)?)),
        show: |config| word_for(SWITCH, config.share_packets),
    },
    Setting {
        name: "STANDPIPE_PIN_BUDGET",
        meaning: "bytes that a rank registers with UCX; auto covers the segment, within ulimit -l",
        apply: |config, text| {
            let bytes = || parse_bytes(text).map_err(|problem| problem + ", or auto");
            let pin_budget = if text.eq_ignore_ascii_case("auto") { None } else { Some(bytes()?) };
            Ok(Config { pin_budget, ..config })
        },
        show: |config| config.pin_budget.map_or("auto".into(), |bytes| bytes.to_string()),
    },
    Setting {
        name: "STANDPIPE_TIMEOUT",
        meaning: "seconds that one wait may take, or none",
        apply: |config, text| Ok(config.timeout(unless_none(text, parse_seconds)?)),
        show: |config| config.timeout.map_or("none".into(), |time| time.as_secs_f64().to_string()),
    },
    Setting {
        name: "STANDPIPE_PATIENCE",
        meaning: "seconds after which an idle wait reports what it is waiting for, or none",
        apply: |config, text| Ok(config.patience(unless_none(text, parse_seconds)?)),
        show: |config| config.patience.map_or("none".into(), |time| time.as_secs_f64().to_string()),
    },
    Setting {
        name: "STANDPIPE_PERIOD",
        meaning: "seconds between two runs of background progress by the timer",
        apply: |config, text| Ok(config.period(parse_seconds(text)?)),
        show: |config| config.period.as_secs_f64().to_string(),
    },
    Setting {
        name: TORUS,
        meaning: "the job as a grid, such as 4x4x2m where m does not wrap, or none",
        apply: |config, text| Ok(config.torus(unless_none(text, parse_torus)?)),
        show: |config| config.torus.map_or("none".into(), |torus| torus.to_string()),
    },
    Setting {
        name: "STANDPIPE_JOIN_TIMEOUT",
        meaning: "seconds that start-up waits for other ranks",
        apply: |config, text| Ok(config.join_timeout(parse_seconds(text)?)),
        show: |config| config.join_timeout.as_secs_f64().to_string(),
    },
    Setting {
        name: "STANDPIPE_PMIX_LIBRARY",
        meaning: "the library to load under a launcher that speaks PMIx",
        apply: |config, text| Ok(config.pmix_library(text)),
        show: |config| config.pmix_library.display().to_string(),
    },
];

/// Applies the `STANDPIPE_*` variables to the defaults. An empty one counts as unset.
pub fn read(variables: impl Iterator<Item = (OsString, OsString)>) -> Result<Config> {
    let mut config = Config::default();
    for (name, value) in variables {
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
        if name.starts_with("STANDPIPE_") && ![RANK, SIZE, JOB_FD].contains(&&*name) {
            config = apply(config, &name, value.trim()).map_err(wrong(&name, &value))?;
        }
    }
    Ok(Config { ignored: Variables::NONE, ..config })
}

fn apply(config: Config, name: &str, text: &str) -> Parsed<Config> {
    let setting = SETTINGS.iter().find(|setting| setting.name == name);
    let setting = setting.ok_or("there is no such setting; `standpipe info` lists them")?;
    if text.is_empty() {
        return Ok(config);
    }
    let config = (setting.apply)(config, text)?;
    match config.limits.geometry() {
        Err(Error::InvalidSetup(problem)) => Err(problem.into()),
        _ => Ok(config),
    }
}

/// A number that the launcher sets, if it is there.
pub fn launcher_number(name: &str) -> Result<Option<usize>> {
    let Some(value) = std::env::var_os(name).filter(|value| !value.is_empty()) else {
        return Ok(None);
    };
    let value = value.to_string_lossy();
    parse_count(value.trim()).map(Some).map_err(wrong(name, &value))
}

pub fn wrong(name: &str, value: &str) -> impl FnOnce(String) -> JobError {
    move |problem| JobError::Setting { name: name.into(), value: value.into(), problem }
}

/// Each setting's name, value and meaning.
pub fn describe(config: &Config) -> Vec<[String; 3]> {
    let row = |it: &Setting| [it.name.into(), (it.show)(config), it.meaning.into()];
    SETTINGS.iter().map(row).collect()
}

/// Reads a size such as `4096`, `64K` or `1.5 GiB`. Every unit is a power of 1024.
pub fn parse_bytes(text: &str) -> Parsed<usize> {
    let text = text.trim();
    // The parser would read `1 5G` as 15G, and round `1.5`, which lacks its unit, to two bytes.
    let number = text.trim_end_matches(char::is_alphabetic).trim_end();
    let has_multiple = !text[number.len()..].trim_end_matches(['b', 'B']).trim().is_empty();
    let is_clear = !number.contains(char::is_whitespace) && (has_multiple || !number.contains('.'));
    // The parser's rounding of further digits can overflow, to zero.
    let is_short = number.bytes().filter(u8::is_ascii_digit).count() <= 20;
    let parse = || parse_size::Config::new().with_binary().parse_size(text).ok()?.try_into().ok();
    let bytes = (is_clear && is_short).then(parse).flatten();
    bytes.ok_or_else(|| "expected a size, such as 4096, 64K or 1G".into())
}

fn parse_count(text: &str) -> Parsed<usize> {
    text.parse().map_err(|_| "expected a whole number".into())
}

fn parse_seconds(text: &str) -> Parsed<Duration> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|time| !time.is_zero())
        .ok_or_else(|| "expected a positive number of seconds, such as 30 or 0.5".into())
}

fn parse_torus(text: &str) -> Parsed<Torus> {
    text.parse().map_err(|error| match error {
        Error::InvalidSetup(problem) => problem.into(),
        error => error.to_string(),
    })
}

fn unless_none<T>(text: &str, parse: fn(&str) -> Parsed<T>) -> Parsed<Option<T>> {
    (!text.eq_ignore_ascii_case("none")).then(|| parse(text)).transpose()
}

fn parse_word<T: Copy>(words: &[(&str, T)], text: &str) -> Parsed<T> {
    let found = words.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
    found.map(|&(_, value)| value).ok_or_else(|| {
        let names: Vec<&str> = words.iter().map(|&(word, _)| word).collect();
        format!("expected one of: {}", names.join(", "))
    })
}

fn word_for<T: PartialEq>(words: &[(&str, T)], value: T) -> String {
    words.iter().filter(|(_, other)| *other == value).map(|&(word, _)| word).collect()
}

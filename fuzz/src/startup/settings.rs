//! The environment, as lines of `NAME=VALUE` without the names' `STANDPIPE_`.

#[path = "../../../shmem/src/settings/size.rs"]
mod shmem;

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use anyhow::Result;
use standpipe::internal::{describe, read_settings};
use standpipe::{Config, Error, JobError, Message, Transport};

const PREFIX: &str = "STANDPIPE_";

pub fn read(input: &[u8]) -> Result<Config> {
    let variables = input.split(|&byte| byte == b'\n').filter(|it| !it.is_empty()).map(|line| {
        let mut parts = line.splitn(2, |&byte| byte == b'=');
        let name = [PREFIX.as_bytes(), parts.next().unwrap_or_default()].concat();
        let value = parts.next().unwrap_or_default();
        shmem::parse_size(&String::from_utf8_lossy(value));
        (OsString::from_vec(name), OsString::from_vec(value.into()))
    });
    let config = read_settings(variables).inspect_err(|error| {
        assert!(matches!(error, JobError::Setting { .. }) && error.to_string().contains(PREFIX));
    })?;
    // What `standpipe info` shows can be set again.
    let shown = describe(&config).into_iter().map(|[name, value, _]| (name.into(), value.into()));
    assert_eq!(read_settings(shown).err().map(|error| error.to_string()), None);
    Ok(config)
}

/// Settings that are accepted give a job that works, or an error.
pub fn start_job(input: &[u8]) -> Result<()> {
    const ADD: Message<u64> = Message::new(0);
    let outcome = read(input)?.transport(Some(Transport::Rings)).threads(1, |job| {
        let _ = job.torus(2);
        job.on(ADD, |total: &mut u64, _, amount| *total += amount)?;
        let mut cx = job.context(0_u64)?;
        cx.send(0, ADD, &5)?;
        assert_eq!(cx.finish().map_err(Error::from)?, 5);
        Ok(())
    });
    assert!(!matches!(outcome, Err(JobError::Panicked { .. })), "{outcome:?}");
    Ok(outcome.map(drop)?)
}

/// Each setting with its default, and then the other ways to write values.
pub fn samples() -> Vec<Vec<u8>> {
    let defaults = describe(&Config::default()).into_iter();
    let defaults = defaults.map(|[name, value, _]| format!("{}={value}", &name[PREFIX.len()..]));
    let others = ["SEGMENT=1.5 MiB\nMEDIUM=4k", "TORUS=1x1m", "TIMEOUT=30.5\nATTACH=never"];
    defaults.chain(others.map(String::from)).map(String::into_bytes).collect()
}

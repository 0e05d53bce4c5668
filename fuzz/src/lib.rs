//! A target for each parser. `cargo xtask fuzz` gives them to libFuzzer, and `cargo test` runs them
//! on a seeded sample.
//!
//! Whatever its input, a target returns: it never panics, hangs or writes out of bounds. Inputs that
//! once did are kept in `faults/TARGET/`.

mod packets;
mod peer;
mod script;
mod startup;

use std::fs;
use std::path::Path;

use anyhow::Result;
use fastrand::Rng;

use self::peer::Carrier;
use self::startup::{cluster, pmi, settings};

pub struct Target {
    pub name: &'static str,
    /// An error means that the input was refused.
    pub run: fn(&[u8]) -> Result<()>,
    /// Inputs that are accepted.
    pub samples: fn() -> Vec<Vec<u8>>,
    /// Makes one change that keeps the input's form.
    pub mutate: fn(&mut Rng, &[u8]) -> Vec<u8>,
}

pub static TARGETS: &[Target] = &[
    Target {
        name: "frames",
        run: |input| peer::run(Carrier::Link, input),
        samples: || peer::samples(Carrier::Link),
        mutate: script::mutate,
    },
    Target {
        name: "rings",
        run: |input| peer::run(Carrier::Rings, input),
        samples: || peer::samples(Carrier::Rings),
        mutate: script::mutate,
    },
    Target {
        name: "window",
        run: |input| peer::run(Carrier::Window, input),
        samples: || peer::samples(Carrier::Window),
        mutate: script::mutate,
    },
    Target {
        name: "direct_window",
        run: |input| peer::run(Carrier::DirectWindow, input),
        samples: || peer::samples(Carrier::DirectWindow),
        mutate: script::mutate,
    },
    Target {
        name: "packets",
        run: packets::run,
        samples: packets::samples,
        mutate: script::mutate,
    },
    Target { name: "pmi", run: pmi::run, samples: pmi::samples, mutate: startup::mutate_text },
    Target {
        name: "handshakes",
        run: cluster::read_handshakes,
        samples: cluster::handshakes,
        mutate: script::mutate,
    },
    Target {
        name: "offers",
        run: cluster::read_offer,
        samples: cluster::offers,
        mutate: script::mutate_bytes,
    },
    Target {
        name: "settings",
        run: |input| settings::read(input).map(drop),
        samples: settings::samples,
        mutate: startup::mutate_text,
    },
    Target {
        name: "job",
        run: settings::start_job,
        samples: settings::samples,
        mutate: startup::mutate_text,
    },
];

impl Target {
    pub fn find(name: &str) -> &'static Self {
        let found = TARGETS.iter().find(|target| target.name == name);
        found.unwrap_or_else(|| panic!("there is no target {name}"))
    }

    /// The inputs that have found a fault.
    pub fn faults(&self) -> Result<Vec<Vec<u8>>> {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("faults").join(self.name);
        if !folder.exists() {
            return Ok(Vec::new());
        }
        fs::read_dir(folder)?.map(|entry| Ok(fs::read(entry?.path())?)).collect()
    }
}

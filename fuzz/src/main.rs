//! libFuzzer, on the target that `FUZZ_TARGET` names. Without one, it makes a folder of first inputs
//! for each target, in the current folder.
#![no_main]

use std::sync::OnceLock;
use std::{env, fs, process};

use anyhow::Result;
use fastrand::Rng;
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use standpipe_fuzz::{TARGETS, Target};

fn write_first_inputs() -> Result<()> {
    for target in TARGETS {
        fs::create_dir_all(target.name)?;
        for (number, input) in (target.samples)().iter().chain(&target.faults()?).enumerate() {
            fs::write(format!("{}/first-{number}", target.name), input)?;
        }
    }
    Ok(())
}

fn target() -> &'static Target {
    static TARGET: OnceLock<&Target> = OnceLock::new();
    TARGET.get_or_init(|| match env::var("FUZZ_TARGET") {
        Ok(name) => Target::find(&name),
        Err(_) => {
            write_first_inputs().expect("the folder can be written");
            process::exit(0)
        }
    })
}

fuzz_target!(init: { target(); }, |input: &[u8]| {
    let _ = (target().run)(input);
});

fuzz_mutator!(|input: &mut [u8], len: usize, most: usize, seed: u32| {
    let mut rng = Rng::with_seed(seed.into());
    if rng.bool() {
        return fuzzer_mutate(input, len, most);
    }
    let changed = (target().mutate)(&mut rng, &input[..len]);
    let len = changed.len().min(most);
    input[..len].copy_from_slice(&changed[..len]);
    len
});

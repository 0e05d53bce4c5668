//! FreeRTOS tasks in C on a Cortex-M4F, against a host that is in C too.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::TempDir;
use xshell::{Shell, cmd};

use super::expect;
use crate::capi::{self, install};
use crate::qemu::{Emulator, MPS2_AN385, Machine};

const FOLDER: &str = "firmware/freertos";
const CORTEX_M4F: &str = "thumbv7em-none-eabihf";
const MPS2_AN386: Machine = Machine { board: "mps2-an386", ..MPS2_AN385 };
const HOST_TIME: Duration = Duration::from_secs(60);
/// Both sides have to round alike, so neither may fuse a multiplication and an addition.
const LANGUAGE: [&str; 3] = ["-std=c11", "-O2", "-ffp-contract=off"];

pub fn run(sh: &Shell) -> Result<()> {
    capi::install_compilers(sh)?;
    let (linux, firmware) = (TempDir::new()?, TempDir::new()?);
    let (host, image) = (build_host(sh, linux.path())?, build_image(sh, firmware.path())?);
    let emulator = Emulator::prepare(sh, MPS2_AN386)?;
    let play = |scene: &str, last_words: &str, times: usize| {
        let mut guest = emulator.boot(&image)?;
        let mut command = Command::new(&host);
        command.args([guest.memory(), guest.doorbell()]).arg(scene);
        let outcome =
            guest.run_host(command.env("LD_LIBRARY_PATH", linux.path().join("lib")), HOST_TIME);
        let outcome = outcome.and_then(|()| guest.await_output(last_words, times, HOST_TIME));
        let logs =
            Vec::from_iter(String::from_utf8_lossy(&guest.output()?).lines().map(String::from));
        logs.iter().for_each(|line| println!("  agent: {line}"));
        outcome.map(|()| logs)
    };
    expect(&play("serve", "finished: ", 3)?, "fault", 0)?;
    let logs = play("abort", "fault: the job was aborted", 1)?;
    expect(&logs, "warning: rank 1, context 2, has waited", 1)?;
    expect(&logs, "fault: the job was aborted", 1)
}

fn build_host(sh: &Shell, prefix: &Path) -> Result<PathBuf> {
    install::for_linux(sh, prefix)?;
    let host = prefix.join("host");
    capi::build(sh, cmd!(sh, "cc {LANGUAGE...} {FOLDER}/host.c"), prefix, &host)?;
    Ok(host)
}

fn build_image(sh: &Shell, prefix: &Path) -> Result<PathBuf> {
    install::for_firmware(sh, prefix, CORTEX_M4F)?;
    let (kernel, own) = (kernel(sh)?, capi::sources(sh, &format!("{FOLDER}/agent"))?);
    let port = kernel.join("portable/GCC/ARM_CM4F");
    let compiler = cmd!(
        sh,
        "arm-none-eabi-gcc {LANGUAGE...} -mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16"
    )
    .args(["-ffreestanding", "-nostdlib", "-Wl,--gc-sections,-z,noexecstack"])
    .args([format!("-T{FOLDER}/agent/link.ld"), format!("-I{FOLDER}/agent")])
    .args([kernel.join("include"), port.clone()].map(|it| format!("-I{}", it.display())))
    .args([kernel.join("tasks.c"), kernel.join("list.c"), port.join("port.c")])
    .args(own);
    let image = prefix.join("agent.elf");
    capi::build(sh, compiler, prefix, &image)?;
    Ok(image)
}

/// Has Cargo fetch the crate that bundles the kernel's source, and finds that.
fn kernel(sh: &Shell) -> Result<PathBuf> {
    let metadata = cmd!(
        sh,
        "cargo metadata --quiet --locked --format-version 1 --filter-platform {CORTEX_M4F}"
    )
    .args(["--manifest-path", &format!("{FOLDER}/kernel/Cargo.toml")])
    .read()?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let manifest = packages
        .find(|it| it["name"] == "freertos-next")
        .and_then(|it| it["manifest_path"].as_str());
    Ok(Path::new(manifest.context("Cargo did not find freertos-next")?)
        .with_file_name("FreeRTOS-Kernel"))
}

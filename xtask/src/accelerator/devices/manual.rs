//! Compiles the listings of docs/devices.md that are not Rust's. No board runs them.

use anyhow::{Context, Result};
use tempfile::TempDir;
use xshell::{Shell, cmd};

use crate::{capi, debian};

const PAGE: &str = "docs/devices.md";
/// Each listing starts with a comment that has its name.
const FILES: [&str; 5] = ["pcie.c", "uio.c", "hooks.c", "window.ld", "agent.dtsi"];
const C_OPTIONS: [&str; 6] =
    ["-std=c11", "-pedantic", "-Wall", "-Wextra", "-Werror", "-Icapi/include"];
/// What the listing takes from a chip's own tree.
const CHIP: &str = r#"/dts-v1/;
/ {
    #address-cells = <2>;
    #size-cells = <2>;
    gic: interrupt-controller { interrupt-controller; #address-cells = <0>; #interrupt-cells = <3>; };
};
/include/ "agent.dtsi"
"#;

pub fn check(sh: &Shell) -> Result<()> {
    capi::install_compilers(sh)?;
    debian::install(sh, &["device-tree-compiler"])?;
    let (page, scratch) = (sh.read_file(PAGE)?, TempDir::new()?);
    let folder = scratch.path();
    for name in FILES {
        let listings = page.split("```").filter_map(|block| Some(block.split_once('\n')?.1));
        let mut named = listings.filter(|it| it.starts_with(&format!("/* {name} */")));
        sh.write_file(folder.join(name), named.next().context(format!("{PAGE} has no {name}"))?)?;
    }
    cmd!(sh, "cc {C_OPTIONS...} -fsyntax-only {folder}/pcie.c {folder}/uio.c").quiet().run()?;
    for core in ["cortex-m7", "cortex-r5"] {
        cmd!(sh, "arm-none-eabi-gcc {C_OPTIONS...} -mcpu={core} -O2 -ffreestanding -nostdlib")
            .args(["-Wl,--entry=0,-z,noexecstack", &format!("-T{}/window.ld", folder.display())])
            .args([folder.join("hooks.c"), "-o".into(), folder.join(core)])
            .quiet()
            .run()?;
    }
    sh.write_file(folder.join("board.dts"), CHIP)?;
    Ok(cmd!(sh, "dtc -o {folder}/board.dtb {folder}/board.dts").quiet().run()?)
}

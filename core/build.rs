//! Says which barriers a 32-bit Arm target has. Stable Rust has no `cfg` for that.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!(r#"cargo::rustc-check-cfg=cfg(arm_barriers, values("none", "cp15", "m", "dsb"))"#);
    if env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "arm") {
        let target = env::var("TARGET").unwrap_or_default();
        let is_any = |prefixes: &[&str]| prefixes.iter().any(|it| target.starts_with(it));
        let barriers = if is_any(&["thumbv6m", "thumbv7m", "thumbv7em", "thumbv8m"]) {
            "m"
        } else if is_any(&["armv4", "armv5", "thumbv4", "thumbv5", "thumbv6", "arm-linux-android"])
        {
            "none"
        } else if is_any(&["arm-", "armv6"]) {
            "cp15"
        } else {
            "dsb"
        };
        println!(r#"cargo::rustc-cfg=arm_barriers="{barriers}""#);
    }
}

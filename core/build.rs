//! Says which barriers a 32-bit Arm target has, and which copy kernels a target gets.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    choose_barriers();
    choose_kernels();
}

/// Stable Rust has no `cfg` for these.
fn choose_barriers() {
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

fn choose_kernels() {
    println!("cargo::rustc-check-cfg=cfg(aarch64_kernels, vector_kernels)");
    let cfg = |name: &str| env::var(format!("CARGO_CFG_{name}")).ok();
    let has = |name, value| cfg(name).is_some_and(|all| all.split(',').any(|it| it == value));
    // Under Linux the MMU is on, so ordinary memory takes unaligned accesses.
    let is_aarch64 = has("TARGET_ARCH", "aarch64")
        && has("TARGET_OS", "linux")
        && has("TARGET_FEATURE", "neon")
        && has("TARGET_ENDIAN", "little")
        && has("TARGET_POINTER_WIDTH", "64")
        && cfg("MIRI").is_none();
    let has_sse2 = has("TARGET_ARCH", "x86_64") && has("TARGET_FEATURE", "sse2");
    // `vector_kernels` stands for those of transposes and checksums.
    for (name, is_on) in
        [("aarch64_kernels", is_aarch64), ("vector_kernels", is_aarch64 || has_sse2)]
    {
        if is_on && cfg("LOOM").is_none() {
            println!("cargo::rustc-cfg={name}");
        }
    }
}

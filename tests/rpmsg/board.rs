//! What a board has around its firmware, and the guest lacks. Root runs both.

use std::os::unix::fs::chown;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Result, ensure};

const USER: u32 = 1000;

/// Runs the firmware anew for each start of the processor.
pub fn power() -> Result<()> {
    loop {
        let status = Command::new(env::current_exe()?).arg("firmware").status()?;
        ensure!(status.success(), "the firmware has failed: {status}");
    }
}

/// Gives each RPMsg device to the user. As with udev, that is some time after it has appeared.
pub fn udev() -> Result<()> {
    loop {
        for device in fs::read_dir("/sys/class/rpmsg")?.flatten() {
            // It may have gone again.
            let _ = chown(format!("/dev/{}", device.file_name().display()), Some(USER), None);
        }
        thread::sleep(Duration::from_millis(100));
    }
}

//! Files by which ranks and their test tell each other things, without Standpipe.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs, io};

use super::{HANG_GUARD, by};

/// The variable that gives a program its folder of marks.
pub const MARKS_FOLDER: &str = "TEST_MARKS";

/// A folder in which each file is a mark.
pub struct Marks {
    folder: PathBuf,
    timeout: Duration,
}

/// In a program: the marks that it shares with the other ranks and with its test.
pub fn marks() -> Marks {
    Marks::new(env::var_os(MARKS_FOLDER).expect("the program has marks"), HANG_GUARD)
}

impl Marks {
    /// A wait for one of these marks fails the test after `timeout`.
    pub fn new(folder: impl Into<PathBuf>, timeout: Duration) -> Self {
        Self { folder: folder.into(), timeout }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn set(&self, name: &str) {
        fs::write(self.folder.join(name), "").unwrap();
    }

    pub fn has(&self, name: &str) -> bool {
        self.folder.join(name).exists()
    }

    #[track_caller]
    pub fn wait_for(&self, name: &str) {
        by(Instant::now() + self.timeout, name, || self.has(name));
    }

    /// An all-gather for [`standpipe::Config::gather`], with a mark for each rank in each round.
    pub fn all_gather(&self, rank: usize) -> impl FnMut(&[u8], &mut [u8]) -> io::Result<()> {
        let mut round = 0;
        move |own, all| {
            round += 1;
            // Renamed into place, so that a reader sees all of the bytes or no file.
            let draft = self.folder.join(format!("draft of {rank}"));
            fs::write(&draft, own)?;
            fs::rename(draft, self.folder.join(format!("round {round} of {rank}")))?;
            for (rank, bytes) in all.chunks_mut(own.len()).enumerate() {
                let name = format!("round {round} of {rank}");
                self.wait_for(&name);
                bytes.copy_from_slice(&fs::read(self.folder.join(name))?);
            }
            Ok(())
        }
    }
}

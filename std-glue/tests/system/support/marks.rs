//! Files by which ranks agree on an order without polling.

use std::path::PathBuf;
use std::{env, fs};

use tempfile::TempDir;

use super::{Program, eventually};

const FOLDER: &str = "SYSTEM_TEST_MARKS";

impl Program {
    /// Gives one run a folder for its marks.
    pub fn with_marks<R>(&self, run: impl FnOnce(Self) -> R) -> R {
        let folder = TempDir::new().unwrap();
        run(self.with(FOLDER, folder.path().display()))
    }
}

fn path(name: &str) -> PathBuf {
    PathBuf::from(env::var(FOLDER).unwrap()).join(name)
}

pub fn mark(name: &str) {
    fs::write(path(name), "").unwrap();
}

pub fn await_mark(name: &str) {
    eventually(name, || path(name).exists());
}

//! Files by which ranks and their test tell each other things, without Standpipe.

use std::path::PathBuf;
use std::{fs, io};

use super::eventually;

pub struct Marks(pub PathBuf);

impl Marks {
    pub fn set(&self, name: &str) {
        self.write(name, &[]).unwrap();
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.join(name).exists()
    }

    #[track_caller]
    pub fn wait_for(&self, name: &str) {
        eventually(name, || self.has(name));
    }

    /// A reader sees all of the bytes or no file.
    fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let draft = self.0.join(format!("{name}.draft"));
        fs::write(&draft, bytes)?;
        fs::rename(draft, self.0.join(name))
    }

    pub fn all_gather(&self, rank: usize) -> impl FnMut(&[u8], &mut [u8]) -> io::Result<()> {
        let mut round = 0;
        move |own, all| {
            round += 1;
            self.write(&format!("round {round} of {rank}"), own)?;
            for (rank, bytes) in all.chunks_mut(own.len()).enumerate() {
                let name = format!("round {round} of {rank}");
                self.wait_for(&name);
                bytes.copy_from_slice(&fs::read(self.0.join(name))?);
            }
            Ok(())
        }
    }
}

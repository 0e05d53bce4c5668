//! shmem4py, a client that others wrote, built unchanged and run with its own tests.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::Shell;

use super::job::{self, Job, Transport};
use crate::workspace;

const VERSION: &str = "1.0.0";
/// The interpreter whose headers `python3-dev` has.
const PYTHON: &str = "/usr/bin/python3";
/// NumPy 2 refuses the `copy=False` that this shmem4py passes.
const DEPENDENCIES: [&str; 4] =
    ["cffi==2.1.1", "numpy==1.26.4", "setuptools==80.9.0", "wheel==0.48.0"];

/// A virtual environment that also holds the source package.
pub struct Client {
    folder: PathBuf,
}

impl Client {
    /// Does nothing if it is cached under `target/`.
    pub fn download(sh: &Shell) -> Result<Self> {
        let client = Self { folder: workspace::target_dir().join(format!("shmem4py-{VERSION}")) };
        // Written last, so that an interrupted download is redone.
        let (marker, contents) = (client.folder.join(".installed"), DEPENDENCIES.join(" "));
        if sh.read_file(&marker).is_ok_and(|it| it == contents) {
            return Ok(client);
        }
        Job::of(PYTHON).args(["-m", "venv", "--clear"]).arg(&client.folder).run()?;
        client.pip("install --no-compile").args(DEPENDENCIES).run()?;
        (client.pip("download --no-deps --no-build-isolation --no-binary shmem4py --dest"))
            .arg(&client.folder)
            .arg(format!("shmem4py=={VERSION}"))
            .run()?;
        sh.write_file(marker, contents)?;
        Ok(client)
    }

    fn pip(&self, words: &str) -> Job {
        Job::of(self.folder.join("bin/pip")).args(words.split(' '))
    }

    /// Builds it with the `oshcc` of `prefix`, and keeps it there.
    pub fn build(&self, prefix: &Path) -> Result<()> {
        let archive = self.folder.join(format!("shmem4py-{VERSION}.tar.gz"));
        Job::of("tar").arg("-xf").arg(archive).arg("-C").arg(prefix).run()?;
        self.pip("install --no-deps --no-build-isolation --no-index --no-cache-dir --target")
            .args([prefix.join("python"), source(prefix)])
            .env("OSHCC", prefix.join("bin/oshcc"))
            .env("CFLAGS", "-O0 -g0")
            .run()
            .map(drop)
    }

    pub fn test(&self, prefix: &Path) -> Result<()> {
        let jobs = [4, 2, 1].map(|ranks| [(ranks, Transport::Ucx), (ranks, Transport::Rings)]);
        let jobs = jobs.as_flattened();
        let outputs = job::run_all(jobs.iter().map(|&(ranks, transport)| {
            Job::by_oshrun(prefix, ranks, transport, &self.folder.join("bin/python"))
                .args("-m unittest discover --verbose --failfast --start-directory".split(' '))
                .arg(source(prefix).join("test"))
                .env("PYTHONPATH", prefix.join("python"))
        }))?;
        for (&(ranks, transport), output) in jobs.iter().zip(&outputs) {
            let job = format!("shmem4py, {ranks} ranks, {transport:?}");
            let (tests, skips) = summary(output, ranks).context(format!("{job}:\n{output}"))?;
            println!("{job}: {tests} tests, {} skipped", skips.len());
            skips.iter().for_each(|line| println!("    {line}"));
        }
        Ok(())
    }
}

fn source(prefix: &Path) -> PathBuf {
    prefix.join(format!("shmem4py-{VERSION}"))
}

/// How many tests each rank ran, and the lines that name a skipped test and its reason.
fn summary(output: &str, ranks: usize) -> Result<(usize, BTreeSet<&str>)> {
    let count = |line: &str| line.strip_prefix("Ran ")?.split(' ').next()?.parse().ok();
    let counts: Vec<usize> = output.lines().filter_map(count).collect();
    let tests = counts.first().copied().unwrap_or_default();
    ensure!(tests > 0 && counts == vec![tests; ranks], "the ranks ran {counts:?} tests");
    Ok((tests, output.lines().filter(|line| line.contains("skipped '")).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rank_has_to_run_some_tests() -> Result<()> {
        let skip = "testSplit (test_team.TestTeam.testSplit) ... skipped 'team'";
        let rank = format!("{skip}\nRan 9 tests in 0.1s\n\nOK (skipped=1)\n");
        assert_eq!(summary(&rank.repeat(2), 2)?, (9, [skip].into()));
        assert!(summary(&rank, 2).is_err());
        assert!(summary("Ran 0 tests in 0.0s\n\nOK\n", 1).is_err());
        Ok(())
    }
}

//! The ways for a job to start.

mod file_exchange;
mod processes;
mod socket;
mod threads;

use std::path::Path;

use crate::{Config, Job, Result};

/// Joins the job that a launcher started, or makes a job of one: see [`Config::init`].
pub fn init() -> Result<Job> {
    Config::from_env()?.init()
}

/// Runs this program again as `ranks` processes: see [`Config::spawn`].
pub fn spawn(ranks: usize) -> Result<Job> {
    Config::from_env()?.spawn(ranks)
}

/// Runs a job whose ranks are threads: see [`Config::threads`].
pub fn threads<R: Send>(ranks: usize, rank: impl Fn(&Job) -> Result<R> + Sync) -> Result<Vec<R>> {
    Config::from_env()?.threads(ranks, rank)
}

/// Waits at a socket for another program: see [`Config::listen`].
pub fn listen(path: impl AsRef<Path>) -> Result<Job> {
    Config::from_env()?.listen(path)
}

/// Joins the program that listens at a socket: see [`Config::connect`].
pub fn connect(path: impl AsRef<Path>) -> Result<Job> {
    Config::from_env()?.connect(path)
}

//! A process for each test that looks at, or changes, what belongs to a whole process.

use std::process::Command;
use std::{env, fs, thread};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

const IS_CHILD: &str = "PINNERS_TEST_CHILD";

/// Runs the calling test again in a new process, and only there runs `test`.
pub fn in_own_process(test: impl FnOnce()) {
    in_own_process_with(&[], test);
}

pub fn in_own_process_with(variables: &[(&str, &str)], test: impl FnOnce()) {
    if env::var_os(IS_CHILD).is_some() {
        return test();
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([thread::current().name().unwrap(), "--exact"]).env(IS_CHILD, "1");
    command.env_remove("MALLOC_ARENA_MAX").envs(variables.iter().copied());
    let output = command.output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success() && stdout.contains(" 1 passed"), "{stdout}{stderr}");
}

/// Makes the memlock limit bind this thread, and those that it starts, even under root.
pub fn drop_lock_capability() {
    let mut sets = capabilities(None).unwrap();
    sets.effective.remove(CapabilitySet::IPC_LOCK);
    set_capabilities(None, sets).unwrap();
}

pub fn limit_locked_memory(bytes: usize) {
    drop_lock_capability();
    let limit = Rlimit { current: Some(bytes as u64), ..getrlimit(Resource::Memlock) };
    setrlimit(Resource::Memlock, limit).unwrap();
}

/// What the kernel says that `mlock` holds.
pub fn locked_bytes() -> usize {
    status_bytes("VmLck:")
}

/// What the kernel says that io_uring holds.
pub fn registered_bytes() -> usize {
    status_bytes("VmPin:")
}

fn status_bytes(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
    value.unwrap().trim().parse::<usize>().unwrap() << 10
}

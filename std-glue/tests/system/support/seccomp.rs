//! Takes system calls away from the calling thread, as a container does.

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, apply_filter};

/// In a program: from now on, these calls fail with that error.
pub fn refuse_calls(calls: &[libc::c_long], error: i32) {
    filter(calls, SeccompAction::Errno(error as u32), SeccompAction::Allow);
}

/// In a program: from now on, these calls kill it.
pub fn die_of_calls(calls: &[libc::c_long]) {
    filter(calls, SeccompAction::KillProcess, SeccompAction::Allow);
}

/// In a program: from now on, any other call kills it.
pub fn die_of_all_calls_but(calls: &[libc::c_long]) {
    filter(calls, SeccompAction::Allow, SeccompAction::KillProcess);
}

fn filter(calls: &[libc::c_long], action: SeccompAction, otherwise: SeccompAction) {
    let rules = calls.iter().map(|&call| (call as _, Vec::new())).collect();
    let machine = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(rules, otherwise, action, machine).unwrap();
    apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
}

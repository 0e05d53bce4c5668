//! Standard input for launchers.

use std::io::{self, PipeReader, PipeWriter};
use std::process::Stdio;
use std::sync::LazyLock;

/// Input that never comes and never ends. MPICH's launcher passes an end on to its job, and dies of
/// `SIGPIPE` if that is over already.
pub fn endless_silence() -> Stdio {
    static PIPE: LazyLock<(PipeReader, PipeWriter)> = LazyLock::new(|| io::pipe().expect("a pipe"));
    PIPE.0.try_clone().expect("a free descriptor").into()
}

//! Gives a forked child a private copy of variables that are in shared memory.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::{io, process};

use standpipe::internal::BlockedSignals;

use super::file::SharedFile;
use super::image::Image;
use super::mapping::Mapping;

struct Fork {
    snapshot: io::Result<Mapping>,
    /// A handler that ran in the child too early would write the parent's variables.
    _blocked: BlockedSignals,
}

thread_local! {
    /// From before a fork until after it. A destructor would have to be allocated.
    static FORK: Cell<Option<ManuallyDrop<Fork>>> = const { Cell::new(None) };
}

/// The handlers that are installed first run last before a fork, and first after it. So this comes
/// before the program's own, which may write variables.
pub fn install_handlers() -> bool {
    // SAFETY: the library is never unloaded, and no handler allocates or locks.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) == 0 }
}

extern "C" fn before() {
    let Some(file) = SharedFile::own() else { return };
    let _blocked = BlockedSignals::all();
    let snapshot = file.snapshot(Image::of_executable());
    FORK.set(Some(ManuallyDrop::new(Fork { snapshot, _blocked })));
}

extern "C" fn in_parent() {
    drop(FORK.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    let Some(Fork { snapshot, _blocked }) = FORK.take().map(ManuallyDrop::into_inner) else {
        return;
    };
    // SAFETY: the snapshot is from the moment of the fork.
    if snapshot.and_then(|it| unsafe { it.replace_variables(Image::of_executable()) }).is_err() {
        // The child's next store would change its parent's memory.
        let text = b"standpipe: fork: there is no memory for the child's copy of the variables\n";
        let _ = rustix::io::write(io::stderr(), text);
        process::abort();
    }
    SharedFile::own().into_iter().for_each(SharedFile::disown);
}

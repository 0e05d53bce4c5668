//! Decides whether the variables can move into shared memory, first when the library is loaded.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use standpipe::internal::BlockedSignals;

use super::file::SharedFile;
use super::fork;
use super::image::Image;
use crate::threads;

/// Relaxed: it is set before `main`.
static HANDLES_FORKS: AtomicBool = AtomicBool::new(false);
static OBSTACLE: Mutex<Option<String>> = Mutex::new(None);

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

extern "C" fn on_load() {
    // After a `dlopen` the program may have fork handlers already, which would run in a child while
    // that still shared its parent's variables.
    HANDLES_FORKS.store(is_loaded_with_the_program() && fork::install_handlers(), Relaxed);
    share_if_alone();
}

/// `dlopen` adds a library to the program's scope only once its constructors have run, if at all.
fn is_loaded_with_the_program() -> bool {
    // SAFETY: no name means the program, which is loaded. The last call forgets a failed look-up.
    unsafe {
        let program = libc::dlopen(std::ptr::null(), libc::RTLD_LAZY);
        let is_in_scope = !libc::dlsym(program, c"pshmem_init".as_ptr()).is_null();
        libc::dlerror();
        is_in_scope
    }
}

/// Moves the variables if they are private and no other thread runs. `shmem_init` tries again, for a
/// process that was forked.
pub fn share_if_alone() {
    if SharedFile::own().is_some() {
        return;
    }
    let (image, _blocked) = (Image::of_executable(), BlockedSignals::all());
    let obstacle = if !HANDLES_FORKS.load(Relaxed) {
        Some("the library was loaded by dlopen".into())
    } else if threads::ids().is_none_or(|all| all.len() != 1) {
        Some("another thread was running".into())
    } else {
        // SAFETY: this is the only thread, and it runs no signal handler.
        unsafe { SharedFile::create(image) }.err().map(|error| error.to_string())
    };
    let _ = OBSTACLE.lock().map(|mut kept| *kept = obstacle);
}

/// Why the variables are not in shared memory.
pub fn obstacle() -> Option<String> {
    OBSTACLE.lock().ok()?.clone()
}

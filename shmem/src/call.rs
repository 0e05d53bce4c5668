//! Which routine the program called, and how its errors end the job.

use std::ffi::{CStr, c_char};
use std::fmt::Display;
use std::io::{self, Write};

use crate::ending;
use crate::started::STARTED;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
#[allow(dead_code, reason = "C makes them")]
pub enum Class {
    Signed,
    Unsigned,
    Real,
    /// Only C has its arithmetic, if it has any.
    Other,
}

/// What an atomic, a signal or a reduction does.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
#[allow(dead_code, reason = "C makes them")]
pub enum Op {
    Fetch,
    Set,
    CompareSwap,
    Add,
    And,
    Or,
    Xor,
    Max,
    Min,
    Sum,
    Prod,
}

/// One routine, as a constant.
#[repr(C)]
pub struct Call {
    name: *const c_char,
    /// The bytes in an element.
    pub size: usize,
    pub class: Class,
    pub op: Op,
}

// SAFETY: its name is a constant.
unsafe impl Sync for Call {}

impl Call {
    /// One that the program does not make itself.
    pub const fn own(name: &'static CStr) -> Self {
        Self { name: name.as_ptr(), size: 1, class: Class::Other, op: Op::Fetch }
    }

    /// The same routine, as it works on unsigned words of its own.
    pub fn on_words(&self, size: usize, op: Op) -> Self {
        Self { name: self.name, size, class: Class::Unsigned, op }
    }

    pub fn name(&self) -> &'static CStr {
        // SAFETY: it is a string literal.
        unsafe { CStr::from_ptr(self.name) }
    }

    /// [`Call::name`], without the cost of finding its length.
    pub fn name_pointer(&self) -> *const c_char {
        self.name
    }

    pub fn say(&self, text: impl Display) {
        let name = self.name().to_string_lossy();
        let place = STARTED.get().map(|it| format!("PE {}: ", it.pe)).unwrap_or_default();
        // One write, so that the lines of several ranks stay apart.
        let _ = io::stderr().write_all(format!("standpipe: {place}{name}: {text}\n").as_bytes());
    }

    #[cold]
    #[inline(never)]
    pub fn fail(&self, cause: impl Display) -> ! {
        self.say(cause);
        ending::end_job(1)
    }

    #[inline]
    pub fn must<T>(&self, result: Result<T, impl Display>) -> T {
        result.unwrap_or_else(|error| self.fail(error))
    }

    #[inline]
    pub fn given<T>(&self, argument: Option<T>) -> T {
        argument.unwrap_or_else(|| self.fail("an argument is a null pointer"))
    }

    /// Gives `body` the size of an element, and has it compiled once more for the usual size.
    #[inline(always)]
    pub fn with_size<R>(&self, body: impl Fn(usize) -> R) -> R {
        if self.size == size_of::<u64>() { body(size_of::<u64>()) } else { body(self.size) }
    }

    /// The bytes in `count` elements. If they overflow, no memory has them.
    #[inline]
    pub fn bytes(&self, count: usize) -> usize {
        count.saturating_mul(self.size)
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_refuse_null(call: &Call) {
    call.given(None)
}

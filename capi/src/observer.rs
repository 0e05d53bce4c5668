//! What a host can learn of its agent: the log, the last crash, and the window's state.

use std::ffi::{c_char, c_void};
use std::fmt::Write;

use standpipe::window::{LogEntry, Observer};

use crate::arguments::{given, slice_mut};
use crate::client::sp_client;
use crate::failure::{Failure, Outcome, Text, call};
use crate::runtime::Runtime;
use crate::status::sp_status;

/// What an entry of an agent's log holds.
pub type sp_log_kind = u32;
/// Text, whose control characters are escaped, but for tabs and newlines.
pub const SP_LOG_TEXT: sp_log_kind = 0;
/// One encoded defmt frame.
pub const SP_LOG_DEFMT: sp_log_kind = 1;
/// Text that says how much of the log was lost at this place.
pub const SP_LOG_LOST: sp_log_kind = 2;

/// It lasts until its callback returns.
#[repr(C)]
pub struct sp_log_entry {
    pub kind: sp_log_kind,
    /// A zero byte follows them.
    pub bytes: *const c_char,
    pub len: usize,
    /// With `SP_LOG_LOST`: slots of the ring, which each held up to 52 bytes of one entry.
    pub lost_slots: u64,
}

fn observer(client: Option<&sp_client>) -> Outcome<&Observer> {
    match &given(client, "client")?.runtime {
        Runtime::WindowJob(job) => Ok(job.observer()),
        _ => Err(Failure::Invalid("the client has not joined a window from Linux")),
    }
}

/// Gives `each` what the agent has logged since the last call, and at first all that the ring still
/// holds. It never waits.
#[unsafe(no_mangle)]
pub extern "C" fn sp_read_log(
    client: Option<&sp_client>,
    each: Option<extern "C" fn(user: *mut c_void, entry: *const sp_log_entry)>,
    user: *mut c_void,
) -> sp_status {
    call(|| {
        let (observer, each) = (observer(client)?, given(each, "each")?);
        for entry in observer.read_log()? {
            let (kind, mut bytes, lost_slots) = match entry {
                LogEntry::Defmt(frame) => (SP_LOG_DEFMT, frame, 0),
                LogEntry::Lost { slots } => (SP_LOG_LOST, entry.to_string().into(), slots),
                _ => (SP_LOG_TEXT, entry.to_string().into(), 0),
            };
            let len = bytes.len();
            bytes.push(0);
            each(user, &sp_log_entry { kind, bytes: bytes.as_ptr().cast(), len, lost_slots });
        }
        Ok(())
    })
}

/// # Safety
/// The text follows the C contract.
unsafe fn print(
    client: Option<&sp_client>,
    (text, len): (*mut c_char, usize),
    describe: impl FnOnce(&Observer) -> String,
) -> usize {
    let mut words = String::new();
    call(|| observer(client).map(|observer| words = describe(observer)));
    // SAFETY: by the caller's promise.
    Text::print(unsafe { slice_mut(text.cast(), len, "text") }.unwrap_or_default(), words)
}

/// Writes the agent's last crash, from this start or an earlier one, as `snprintf` would, and gives
/// its whole length. That is zero if there is none, or if the client has joined no window.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_last_crash(
    client: Option<&sp_client>,
    text: *mut c_char,
    len: usize,
) -> usize {
    let describe =
        |it: &Observer| it.last_crash().map(|crash| crash.to_string()).unwrap_or_default();
    // SAFETY: by the C contract.
    unsafe { print(client, (text, len), describe) }
}

/// Likewise writes what `standpipe window inspect` would print of the client's window.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_inspect_window(
    client: Option<&sp_client>,
    text: *mut c_char,
    len: usize,
) -> usize {
    let describe = |observer: &Observer| {
        let report = observer.inspect();
        let mut text = report.to_string();
        // A `String` takes every write.
        report.problems().iter().for_each(|problem| _ = writeln!(text, "{problem}"));
        text
    };
    // SAFETY: by the C contract.
    unsafe { print(client, (text, len), describe) }
}

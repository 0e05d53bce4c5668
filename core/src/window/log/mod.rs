//! [`Log`]: an agent's log ring and crash record, behind the rest of its window.

mod owner;
pub mod record;
pub mod slots;

use core::fmt::{self, Display, Write};

use self::owner::Owner;
use self::record::{CrashFields, CrashRecord};
use self::slots::{LogRing, Slot};
use super::format::{AGENT, LINE_BYTES, OLDEST_FORMAT};
use super::handshake::Handshake;
use super::hooks::WindowHooks;
use crate::blocks::erased::SetOnce;
use crate::blocks::sync::{AtomicU32, RELAXED};
use crate::error::{Error, Result};
use crate::transport::ring::Line;

/// The most bytes in a log ring, or in a crash record.
const MOST_BYTES: usize = 1 << 24;
/// A crash can happen while the text of another is made. Past this many, no text is made.
const NESTED_CRASHES: u32 = 2;

/// Whether a log ring and a crash record can have these sizes.
pub(super) const fn are_sizes_valid(ring_bytes: usize, record_bytes: usize) -> bool {
    ring_bytes.count_ones() <= 1
        && (ring_bytes | record_bytes).is_multiple_of(LINE_BYTES)
        && ring_bytes <= MOST_BYTES
        && record_bytes <= MOST_BYTES
}

/// An agent's log ring and crash record, which its host and `standpipe window` read. Both outlive
/// resets of either side.
///
/// It can be a `static`, and any interrupt or fault handler can call it. No call waits, or rings for
/// an entry: the newest entries replace the oldest, and readers count what they have missed.
///
/// ```
/// # use standpipe_core::port::{AgentWindow, Log, WindowHooks};
/// static LOG: Log<'static> = Log::new(4096, 256);
///
/// fn start(window: &'static AgentWindow<'static, impl WindowHooks>) -> standpipe_core::Result<()> {
///     window.attach(&LOG)?;
///     write!(LOG, "started with {} sensors", 3);
///     Ok(())
/// }
///
/// fn on_panic(info: &core::panic::PanicInfo<'_>) {
///     LOG.crash(info);
/// }
/// ```
pub struct Log<'s> {
    ring_bytes: usize,
    record_bytes: usize,
    place: SetOnce<Place<'s>>,
    // All three are relaxed: they only keep callers out of each other's way.
    /// The next slot's number.
    next: AtomicU32,
    /// The calls that are recording a crash.
    crashing: AtomicU32,
    /// The epoch whose crash is in the record.
    recorded_epoch: AtomicU32,
}

#[derive(Clone, Copy)]
struct Place<'s> {
    owner: &'s dyn Owner,
    ring: LogRing<'s>,
    record: CrashRecord<'s>,
}

impl<'s> Log<'s> {
    /// A log that is in no window yet: give it to the window's `attach`. Until then entries count as
    /// lost, and a crash reaches nobody.
    ///
    /// The ring has a power of two of bytes, from 64, and each 64 hold up to 52 of one entry. The
    /// record has a multiple of 64, and holds 20 fewer of text. Either can be zero, or up to 16 MiB.
    pub const fn new(ring_bytes: usize, record_bytes: usize) -> Self {
        Self {
            ring_bytes,
            record_bytes,
            place: SetOnce::empty(),
            next: AtomicU32::new(0),
            crashing: AtomicU32::new(0),
            recorded_epoch: AtomicU32::new(0),
        }
    }

    /// The bytes that it adds to its set-up's `window_bytes`.
    pub const fn window_bytes(&self) -> usize {
        self.ring_bytes.saturating_add(self.record_bytes)
    }

    /// Takes the part of a window that starts at `offset`, and goes on from what that holds.
    pub(super) fn attach<H: WindowHooks + ?Sized>(
        &self,
        handshake: &'s Handshake<'s, H>,
        offset: u64,
    ) -> Result<()> {
        if handshake.rank != AGENT || handshake.format == OLDEST_FORMAT {
            return Err(Error::InvalidSetup("only an agent of format 2 has a log"));
        }
        if !are_sizes_valid(self.ring_bytes, self.record_bytes) {
            return Err(Error::InvalidSetup(
                "a log's ring is a power of two, and both its sizes are multiples of 64, up to 16 MiB",
            ));
        }
        if self.place.get().is_some() {
            return Err(Error::InvalidSetup("a log is attached once"));
        }
        let lines = handshake.layout.lines_at(offset, self.window_bytes())?;
        self.start(handshake, lines);
        Ok(())
    }

    fn start(&self, owner: &'s dyn Owner, lines: &'s [Line]) {
        let (ring, record) =
            lines.split_at_checked(self.ring_bytes / LINE_BYTES).unwrap_or_default();
        let (ring, record) = (LogRing(ring), CrashRecord(record));
        owner.invalidate(lines);
        if let Ok(fields) = record.read(|_| {})
            && fields.epoch > owner.earlier_epoch()
        {
            // The headers were wiped, so this epoch will come again, and the crash is not its own.
            record.seal(CrashFields { epoch: 0, ..fields });
            owner.clean(record.0);
        }
        // The numbers that entries have taken until now leave a gap, which readers count.
        self.next.fetch_add(ring.newest().map_or(0, |it| it.wrapping_add(1)), RELAXED);
        self.place.set(Place { owner, ring, record });
        owner.publish_sizes(self.ring_bytes as u32, self.record_bytes as u32);
    }

    /// Adds one entry of text. It links no formatting code.
    pub fn write(&self, text: impl AsRef<[u8]>) {
        self.writer(false).write(text.as_ref());
    }

    /// Adds one entry of text, for `write!(log, ...)`.
    pub fn write_fmt(&self, text: fmt::Arguments<'_>) {
        // What a failing `Display` has written is kept.
        let _ = self.writer(false).write_fmt(text);
    }

    /// Starts an entry that holds one encoded defmt frame. The crate `standpipe-defmt` calls it.
    pub fn defmt_frame(&self) -> LogWriter<'_, 's> {
        self.writer(true)
    }

    fn writer(&self, is_defmt: bool) -> LogWriter<'_, 's> {
        LogWriter { log: self, slot: Slot::empty(is_defmt), previous: None }
    }

    /// Records why the agent cannot go on, such as a `PanicInfo`, in the crash record and in the
    /// ring. It then tells the host that the agent is lost, as its window's `fail` does.
    ///
    /// The record keeps the first crash of an epoch, as a panic often ends in a fault.
    pub fn crash(&self, cause: impl Display) {
        self.record_crash(&mut |text| _ = write!(text, "{cause}"));
    }

    /// As [`Log::crash`], for a fault's name and registers. It links no formatting code.
    pub fn fault<N: AsRef<[u8]>>(
        &self,
        name: impl AsRef<[u8]>,
        registers: impl IntoIterator<Item = (N, usize)>,
    ) {
        let mut registers = registers.into_iter();
        self.record_crash(&mut |text| {
            text.write(name.as_ref());
            registers.by_ref().for_each(|(name, value)| text.write_register(name.as_ref(), value));
        });
    }

    fn record_crash(&self, describe: &mut dyn FnMut(&mut CrashText<'_, 's>)) {
        let Some(Place { owner, record, .. }) = self.place.get() else { return };
        if self.crashing.fetch_add(1, RELAXED) < NESTED_CRASHES {
            let epoch = owner.epoch_for_crash();
            let is_first = self.recorded_epoch.load(RELAXED) != epoch;
            let record = if is_first { *record } else { CrashRecord(&[]) };
            let count = record.read(|_| {}).map_or(0, |earlier| earlier.count).wrapping_add(1);
            let mut text = CrashText { entry: self.writer(false), record, len: 0 };
            describe(&mut text);
            record.seal(CrashFields { count, epoch, len: text.len });
            // The host finds the record once it has seen the loss, or the next start.
            owner.clean(record.0);
            self.recorded_epoch.store(epoch, RELAXED);
        }
        owner.fail();
        self.crashing.fetch_sub(1, RELAXED);
    }
}

/// One entry of a [`Log`], which ends when this is dropped. Other entries can be written meanwhile.
pub struct LogWriter<'l, 's> {
    log: &'l Log<'s>,
    slot: Slot,
    /// The number of the entry's last slot so far.
    previous: Option<u32>,
}

impl LogWriter<'_, '_> {
    /// Adds bytes to the entry.
    pub fn write(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            while !self.slot.push(byte) {
                self.slot.is_continued = true;
                self.flush();
            }
        }
    }

    fn flush(&mut self) {
        // The place first, so that a number from before `attach` is never written.
        let (place, slot) = (self.log.place.get(), &mut self.slot);
        slot.number = self.log.next.fetch_add(1, RELAXED);
        if let Some(previous) = self.previous.replace(slot.number) {
            slot.distance = slot.number.wrapping_sub(previous).try_into().unwrap_or(u16::MAX);
        }
        if let Some(Place { owner, ring, .. }) = place
            && let Some(line) = ring.write(slot)
        {
            owner.clean(core::slice::from_ref(line));
        }
        *slot = Slot::empty(slot.is_defmt);
    }
}

impl Write for LogWriter<'_, '_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.write(text.as_bytes());
        Ok(())
    }
}

impl Drop for LogWriter<'_, '_> {
    fn drop(&mut self) {
        self.flush();
    }
}

/// Writes a crash's text to the record and to the ring.
struct CrashText<'l, 's> {
    entry: LogWriter<'l, 's>,
    record: CrashRecord<'s>,
    len: u32,
}

impl CrashText<'_, '_> {
    fn write(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.record.write_byte(self.len, byte);
            self.len = self.len.saturating_add(1);
        }
        self.entry.write(bytes);
    }

    fn write_register(&mut self, name: &[u8], value: usize) {
        self.write(b" ");
        self.write(name);
        self.write(b"=0x");
        for digit in (0..usize::BITS / 4).rev() {
            self.write(&[b"0123456789abcdef"[value >> (4 * digit) & 0xF]]);
        }
    }
}

impl Write for CrashText<'_, '_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.write(text.as_bytes());
        Ok(())
    }
}

//! The windows that are open, so that a panic or an abort can tell each one's host.

use core::cell::Cell;
use core::iter;
use core::mem::MaybeUninit;
use core::ops::Range;
use core::ptr;

use critical_section::{CriticalSection, Mutex};
use standpipe_core::port::{Log, Window};

type Link = Mutex<Cell<Option<&'static Entry>>>;

static FIRST: Link = Mutex::new(Cell::new(None));

/// It lives in its window's storage.
pub(crate) struct Entry {
    window: &'static Window<'static>,
    log: Mutex<Cell<Option<&'static dyn RecordsCrashes>>>,
    next: Link,
}

/// A log, whose code is linked only where one is attached.
trait RecordsCrashes: Sync {
    fn record(&self, text: &[u8]);
}

impl RecordsCrashes for Log<'_> {
    fn record(&self, text: &[u8]) {
        self.fault::<&[u8]>(text, None);
    }
}

fn entries(section: CriticalSection<'_>) -> impl Iterator<Item = &'static Entry> {
    iter::successors(FIRST.borrow(section).get(), move |entry| entry.next.borrow(section).get())
}

pub(crate) fn remember_window(
    place: &'static mut MaybeUninit<Entry>,
    window: &'static Window<'static>,
) {
    let entry = &*place.write(Entry {
        window,
        log: Mutex::new(Cell::new(None)),
        next: Mutex::new(Cell::new(None)),
    });
    critical_section::with(|section| {
        entry.next.borrow(section).set(FIRST.borrow(section).replace(Some(entry)));
    });
}

pub(crate) fn remember_log(window: &Window<'static>, log: &'static Log<'static>) {
    critical_section::with(|section| {
        for entry in entries(section).filter(|entry| ptr::eq(entry.window, window)) {
            entry.log.borrow(section).set(Some(log));
        }
    });
}

/// Forgets the windows at these addresses, before their storage is used again.
pub(crate) fn forget_windows(addresses: Range<usize>) {
    critical_section::with(|section| {
        let mut link = FIRST.borrow(section);
        while let Some(entry) = link.get() {
            if addresses.contains(&ptr::from_ref(entry.window).addr()) {
                link.set(entry.next.borrow(section).get());
            } else {
                link = entry.next.borrow(section);
            }
        }
    });
}

/// Tells each host that this side is lost, and why. A second panic, in a hook, finds no window left.
pub(super) fn fail_all(text: &[u8]) {
    critical_section::with(|section| {
        let all = entries(section);
        FIRST.borrow(section).set(None);
        all.for_each(|entry| match entry.log.borrow(section).get() {
            Some(log) => log.record(text),
            None => entry.window.fail(),
        });
    });
}

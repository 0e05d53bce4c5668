//! Where the executable's own variables are.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::slice;

/// Ranges of addresses. Those of libraries are not among them.
#[derive(Default)]
pub struct Image {
    /// Whole pages.
    pub variables: Vec<Range<usize>>,
    /// Not those that hold addresses, which differ between PEs.
    pub constants: Vec<Range<usize>>,
}

impl Image {
    pub fn of_executable() -> Self {
        unsafe extern "C" fn visit(
            info: *mut libc::dl_phdr_info,
            _: usize,
            into: *mut c_void,
        ) -> c_int {
            // SAFETY: the loader describes an object that is loaded, and `into` is the image below.
            unsafe {
                let headers = slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
                *into.cast() = Image::new((*info).dlpi_addr as usize, headers);
            }
            // The first object is the executable.
            1
        }
        let mut image = Self::default();
        // SAFETY: the image outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut image).cast()) };
        image
    }

    fn new(base: usize, headers: &[libc::Elf64_Phdr]) -> Self {
        let page = rustix::param::page_size();
        let range = |it: &libc::Elf64_Phdr| {
            base + it.p_vaddr as usize..base + (it.p_vaddr + it.p_memsz) as usize
        };
        // The loader makes these read-only once it has relocated them, as far as they fill pages.
        let sealed = headers.iter().find(|it| it.p_type == libc::PT_GNU_RELRO).map_or(0..0, range);
        let mut image = Self::default();
        for header in headers.iter().filter(|it| it.p_type == libc::PT_LOAD) {
            let Range { start, end } = range(header);
            let first = if sealed.contains(&start) { sealed.end } else { start };
            if header.p_flags & libc::PF_W == 0 {
                image.constants.push(start..end);
            } else if first < end {
                image.variables.push(first - first % page..end.next_multiple_of(page));
            }
        }
        image
    }

    pub fn variable_bytes(&self) -> usize {
        self.variables.iter().map(Range::len).sum()
    }
}

//! Where the executable's own variables are, and what tells it from other executables.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::slice;
use std::sync::OnceLock;

/// The type and the owner of the note that has the linker's hash of a file.
const BUILD_ID: (usize, &[u8]) = (3, b"GNU\0");

/// Whole pages of variables.
pub struct Section {
    pub range: Range<usize>,
    /// From this address on, the loader took nothing from the executable's file.
    pub zeroed_from: usize,
    /// The bytes in the sections before this one.
    pub offset: usize,
}

/// Ranges of addresses. Those of libraries are not among them.
#[derive(Default)]
pub struct Image {
    pub variables: Vec<Section>,
    /// Not those that hold addresses, which differ between PEs.
    pub constants: Vec<Range<usize>>,
    build_id: Option<Vec<u8>>,
}

impl Image {
    pub fn of_executable() -> &'static Self {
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
        static IMAGE: OnceLock<Image> = OnceLock::new();
        IMAGE.get_or_init(|| {
            let mut image = Self::default();
            // SAFETY: the image outlives the call.
            unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut image).cast()) };
            image
        })
    }

    /// # Safety
    /// The headers are those of an object that is loaded at `base`.
    unsafe fn new(base: usize, headers: &[libc::Elf64_Phdr]) -> Self {
        let page = rustix::param::page_size();
        let range = |it: &libc::Elf64_Phdr| {
            base + it.p_vaddr as usize..base + (it.p_vaddr + it.p_memsz) as usize
        };
        let of_type = |kind| headers.iter().filter(move |it| it.p_type == kind);
        // The loader makes these read-only once it has relocated them, as far as they fill pages.
        let sealed = of_type(libc::PT_GNU_RELRO).next().map_or(0..0, range);
        let mut image = Self::default();
        for header in of_type(libc::PT_LOAD) {
            let Range { start, end } = range(header);
            let first = if sealed.contains(&start) { sealed.end } else { start };
            if header.p_flags & libc::PF_W == 0 {
                image.constants.push(start..end);
            } else if first < end {
                image.variables.push(Section {
                    range: first - first % page..end.next_multiple_of(page),
                    zeroed_from: first.max(start + header.p_filesz as usize).next_multiple_of(page),
                    offset: image.variable_bytes(),
                });
            }
        }
        image.build_id = of_type(libc::PT_NOTE).find_map(|header| {
            let Range { start, end } = range(header);
            image.constants.iter().find(|it| it.start <= start && end <= it.end)?;
            let notes = std::ptr::with_exposed_provenance(start);
            // SAFETY: the notes are among the constants, which are loaded.
            build_id(unsafe { slice::from_raw_parts(notes, end - start) }, header.p_align as usize)
        });
        image
    }

    pub fn variable_bytes(&self) -> usize {
        self.variables.iter().map(|it| it.range.len()).sum()
    }

    /// A hash that differs between executables whose variables may be at different offsets.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.variables.iter().for_each(|it| hasher.write_usize(it.range.len()));
        if let Some(build_id) = &self.build_id {
            hasher.write(build_id);
        } else if let Ok(file) = File::open("/proc/self/exe") {
            // The file, because a debugger's breakpoints change the code in memory.
            let mut file = BufReader::new(file);
            while let Ok(bytes @ [_, ..]) = file.fill_buf() {
                hasher.write(bytes);
                file.consume(file.buffer().len());
            }
        }
        hasher.finish()
    }
}

/// Each note is three words, an owner and a value. The value and the next note are aligned.
fn build_id(mut notes: &[u8], alignment: usize) -> Option<Vec<u8>> {
    let aligned = |offset: usize| offset.next_multiple_of(alignment.max(4));
    loop {
        let words: [u32; 3] = bytemuck::pod_read_unaligned(notes.get(..12)?);
        let [owner_len, value_len, kind] = words.map(|word| word as usize);
        let value = aligned(12 + owner_len);
        if (kind, notes.get(12..12 + owner_len)?) == BUILD_ID {
            return notes.get(value..value + value_len).map(Vec::from);
        }
        notes = notes.get(aligned(value + value_len)..)?;
    }
}

//! What a linked firmware image holds.

use std::{cmp::Reverse, path::Path};

use anyhow::{Context, Result, ensure};
use object::elf::{SHF_ALLOC, SHF_WRITE, SHT_NOBITS};
use object::read::elf::{ElfFile32, SectionHeader};
use object::{Endianness, Object, ObjectSymbol};
use xshell::Shell;

pub struct Image {
    pub flash: u64,
    pub static_ram: u64,
    /// Largest first.
    pub symbols: Vec<Symbol>,
}

pub struct Symbol {
    pub name: String,
    pub address: u64,
    pub size: u64,
}

impl Image {
    pub fn read(sh: &Shell, path: &Path) -> Result<Self> {
        let bytes = sh.read_binary_file(path)?;
        let elf = ElfFile32::<Endianness>::parse(&*bytes)
            .with_context(|| format!("{} is not a 32-bit ELF file", path.display()))?;
        let endian = elf.endian();

        let (mut flash, mut static_ram) = (0, 0);
        for section in elf.elf_section_table().iter() {
            let flags = section.sh_flags(endian);
            if flags & SHF_ALLOC == 0 {
                continue;
            }
            // Initialised data counts twice: it is copied from flash to RAM at reset.
            let size = u64::from(section.sh_size(endian));
            if section.sh_type(endian) != SHT_NOBITS {
                flash += size;
            }
            if flags & SHF_WRITE != 0 {
                static_ram += size;
            }
        }

        let mut symbols = Vec::new();
        for symbol in elf.symbols().filter(|symbol| symbol.size() > 0) {
            symbols.push(Symbol {
                name: format!("{:#}", rustc_demangle::demangle(symbol.name()?)),
                // The low bit only says that it is Thumb code.
                address: symbol.address() & !1,
                size: symbol.size(),
            });
        }
        ensure!(!symbols.is_empty(), "{} has no symbols: is it stripped?", path.display());
        symbols.sort_by_key(|symbol| Reverse(symbol.size));
        Ok(Self { flash, static_ram, symbols })
    }

    pub fn address_of(&self, name: &str) -> Result<u64> {
        let symbol = self.symbols.iter().find(|symbol| symbol.name == name);
        Ok(symbol.with_context(|| format!("the image has no function {name}"))?.address)
    }

    /// Those of an allocator, of formatting and of panics.
    pub fn forbidden_symbols(&self) -> Vec<&Symbol> {
        self.symbols.iter().filter(|symbol| is_forbidden(&symbol.name)).collect()
    }
}

fn is_forbidden(symbol: &str) -> bool {
    const MODULES: [&str; 3] = ["alloc::", "core::fmt::", "core::panicking::"];
    const ALLOCATORS: [&str; 4] = ["__rust_alloc", "__rust_dealloc", "__rust_realloc", "malloc"];
    // Whole paths, because `standpipe_core::fmt` also contains `core::fmt`.
    let mut paths = symbol.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c));
    paths.any(|path| MODULES.iter().any(|module| path.starts_with(module)))
        || ALLOCATORS.iter().any(|name| symbol.contains(name))
}

#[cfg(test)]
mod tests {
    use super::is_forbidden;

    #[test]
    fn finds_allocation_formatting_and_panics() {
        assert!(is_forbidden("core::panicking::panic_bounds_check"));
        assert!(is_forbidden("<u32 as core::fmt::Display>::fmt"));
        assert!(is_forbidden("alloc::raw_vec::finish_grow"));
        assert!(is_forbidden("__rustc::__rust_alloc"));
    }

    #[test]
    fn allows_our_modules_of_the_same_names() {
        assert!(!is_forbidden("standpipe_core::fmt::log"));
        assert!(!is_forbidden("standpipe_core::alloc::Heap::take"));
    }
}

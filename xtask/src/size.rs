//! The footprint of a linked messages-only firmware image.

use std::{cmp::Reverse, path::Path};

use anyhow::{Context, Result, ensure};
use object::elf::{SHF_ALLOC, SHF_WRITE, SHT_NOBITS};
use object::read::elf::{ElfFile32, SectionHeader};
use object::{Endianness, Object, ObjectSymbol};
use xshell::Shell;

use crate::bare_metal::{CORTEX_M3, Target};

pub const PACKAGE_DIR: &str = "firmware/size";
const FLASH_LIMIT: i64 = 4096;
const LISTED_SYMBOLS: usize = 30;

pub fn run(sh: &Shell, list_symbols: bool) -> Result<()> {
    let target = Target::prepare(sh, CORTEX_M3)?;
    // From inside, so that the package's own Cargo configuration applies.
    let _inside = sh.push_dir(PACKAGE_DIR);
    target.cargo(sh, "build").arg("--bins").run()?;
    let empty = Image::read(sh, &target.binary("empty"))?;
    let messages = Image::read(sh, &target.binary("messages"))?;

    println!("| Image | Flash (bytes) | Static RAM (bytes) |\n|---|--:|--:|");
    for (name, flash, ram) in [
        ("empty", empty.flash, empty.ram),
        ("messages", messages.flash, messages.ram),
        ("difference", messages.flash - empty.flash, messages.ram - empty.ram),
    ] {
        println!("| {name} | {flash} | {ram} |");
    }
    if list_symbols {
        println!();
        for symbol in messages.symbols.iter().take(LISTED_SYMBOLS) {
            println!("{:6} {}", symbol.size, symbol.name);
        }
    }
    messages.check()
}

struct Image {
    flash: i64,
    ram: i64,
    /// Largest first.
    symbols: Vec<Symbol>,
}

struct Symbol {
    name: String,
    size: u64,
}

impl Image {
    fn read(sh: &Shell, path: &Path) -> Result<Self> {
        let bytes = sh.read_binary_file(path)?;
        let elf = ElfFile32::<Endianness>::parse(&*bytes)
            .with_context(|| format!("{} is not a 32-bit ELF file", path.display()))?;
        let endian = elf.endian();

        let (mut flash, mut ram) = (0, 0);
        for section in elf.elf_section_table().iter() {
            let flags = section.sh_flags(endian);
            if flags & SHF_ALLOC == 0 {
                continue;
            }
            // Initialised data counts twice: it is copied from flash to RAM at reset.
            let size = i64::from(section.sh_size(endian));
            if section.sh_type(endian) != SHT_NOBITS {
                flash += size;
            }
            if flags & SHF_WRITE != 0 {
                ram += size;
            }
        }

        let mut symbols = Vec::new();
        for symbol in elf.symbols().filter(|symbol| symbol.size() > 0) {
            symbols.push(Symbol {
                name: format!("{:#}", rustc_demangle::demangle(symbol.name()?)),
                size: symbol.size(),
            });
        }
        symbols.sort_by_key(|symbol| Reverse(symbol.size));
        Ok(Self { flash, ram, symbols })
    }

    fn check(&self) -> Result<()> {
        ensure!(
            !self.symbols.is_empty(),
            "the image has no symbols to check: is it stripped, or did the linker discard everything?"
        );
        let names = self.symbols.iter().map(|symbol| symbol.name.as_str());
        let forbidden: Vec<_> = names.filter(|name| is_forbidden(name)).collect();
        ensure!(
            forbidden.is_empty(),
            "the image links an allocator, formatting or panics:\n  {}",
            forbidden.join("\n  ")
        );
        ensure!(
            self.flash <= FLASH_LIMIT,
            "the image takes {} bytes of flash, over the limit of {FLASH_LIMIT}",
            self.flash
        );
        Ok(())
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

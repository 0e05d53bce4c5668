//! What a linked firmware image holds.

use std::{cmp::Reverse, path::Path};

use anyhow::{Context, Result, ensure};
use object::elf::{SHF_ALLOC, SHF_EXECINSTR, SHF_WRITE, SHT_NOBITS};
use object::read::elf::{ElfFile32, SectionHeader};
use object::{Endianness, Object, ObjectSymbol};

const RAM_ADDRESS: u64 = 0x2000_0000;
const WFI: [u8; 2] = 0xBF30_u16.to_le_bytes();

pub struct Image {
    pub flash: u64,
    pub static_ram: u64,
    /// Largest first.
    pub symbols: Vec<Symbol>,
    /// The addresses of the instruction `wfi`.
    pub sleeps: Vec<u64>,
}

pub struct Symbol {
    pub name: String,
    pub address: u64,
    pub size: u64,
    pub is_in_flash: bool,
}

impl Image {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).with_context(|| format!("could not read {path:?}"))?;
        let elf = ElfFile32::<Endianness>::parse(&*bytes)
            .with_context(|| format!("{} is not a 32-bit ELF file", path.display()))?;
        let endian = elf.endian();

        let (mut flash, mut static_ram, mut sleeps) = (0, 0, Vec::new());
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
            if flags & SHF_EXECINSTR != 0 {
                let addresses = (u64::from(section.sh_addr(endian))..).step_by(2);
                let halfwords = addresses.zip(section.data(endian, &*bytes)?.chunks(2));
                sleeps.extend(halfwords.filter(|(_, code)| *code == WFI).map(|(at, _)| at));
            }
        }

        let mut symbols = Vec::new();
        for symbol in elf.symbols().filter(|symbol| symbol.size() > 0) {
            symbols.push(Symbol {
                name: format!("{:#}", rustc_demangle::demangle(symbol.name()?)),
                // The low bit only says that it is Thumb code.
                address: symbol.address() & !1,
                size: symbol.size(),
                is_in_flash: symbol.address() < RAM_ADDRESS,
            });
        }
        ensure!(!symbols.is_empty(), "{} has no symbols: is it stripped?", path.display());
        symbols.sort_by_key(|symbol| (Reverse(symbol.size), symbol.address));
        // The compiler gives functions with the same code one address.
        symbols.dedup_by_key(|symbol| symbol.address);
        Ok(Self { flash, static_ram, symbols, sleeps })
    }

    /// The function that has this address.
    pub fn symbol_at(&self, address: u64) -> Option<&Symbol> {
        self.symbols.iter().find(|it| (it.address..it.address + it.size).contains(&address))
    }
}

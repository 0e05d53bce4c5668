//! What an image's symbols say: code that must not be there, and where the bytes and the time go.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use super::image::{Image, Symbol};
use super::rows::Row;
use super::run::{ECHOES, Measured};

const LISTED: usize = 60;
const NAMED_IN_FAULT: usize = 8;
/// The compiler merges functions with the same code, so one as small as this can have a twin's name.
const TWIN_BYTES: u64 = 16;
const ENDPOINT: [&str; 2] =
    ["standpipe_size::endpoint::poll", "standpipe_size::endpoint::try_send"];
const CORE: &str = "standpipe_core::";
const PROTOCOLS: &str = "standpipe_core::protocols::";
/// The modules there that every client has.
const PLUMBING: [&str; 4] = ["client", "table", "unopened", "worker"];
/// An image with every protocol has symbols of these, or else the check of the others is blind.
const VISIBLE: [&str; 6] = ["atomics", "firehose", "heap", "shapes", "teams", "transfers"];

/// A line for each kind of code that this row's image must not have, with its largest symbols.
pub fn faults(row: &Row, image: &Image) -> Vec<String> {
    let fault = |Symbol { name, size, .. }: &Symbol| {
        let is_unused = |it: &&str| row.protocols.is_some_and(|used| !used.contains(it));
        if let Some(protocol) = protocols_in(name).find(is_unused).filter(|_| *size > TWIN_BYTES) {
            return Some(format!("the protocol `{protocol}`"));
        }
        (row.is_small && is_runtime(name)).then(|| "allocator, formatting or panic code".into())
    };
    let mut faults = BTreeMap::<String, Vec<&str>>::new();
    for (fault, name) in image.symbols.iter().filter_map(|it| Some((fault(it)?, &it.name))) {
        faults.entry(fault).or_default().push(name);
    }
    let describe = |(fault, names): (String, Vec<&str>)| {
        let largest = names[..names.len().min(NAMED_IN_FAULT)].join("\n    ");
        format!("{} links {fault}, in {} symbols:\n    {largest}", row.name, names.len())
    };
    let is_linked =
        |name| image.symbols.iter().any(|it| protocols_in(&it.name).any(|it| it == name));
    let unseen = VISIBLE.into_iter().filter(|&name| row.protocols.is_none() && !is_linked(name));
    let unseen = unseen.map(|name| format!("{} has no symbol of the protocol `{name}`", row.name));
    faults.into_iter().map(describe).chain(unseen).collect()
}

/// The code that stands in for an RPMsg endpoint, which firmware has with or without Standpipe.
pub fn endpoint_bytes(image: &Image) -> u64 {
    let is_code = |it: &&Symbol| ENDPOINT.contains(&it.name.as_str());
    image.symbols.iter().filter(is_code).map(|it| it.size).sum()
}

/// The modules of `core/src/protocols` that a symbol names.
fn protocols_in(symbol: &str) -> impl Iterator<Item = &str> {
    let below = paths(symbol).filter_map(|path| path.strip_prefix(PROTOCOLS));
    let names = below.filter_map(|path| Some(path.split_once("::")?.0));
    names.filter(|name| name.starts_with(char::is_lowercase) && !PLUMBING.contains(name))
}

/// Whole paths, because `standpipe_core::fmt` also contains `core::fmt`.
fn paths(symbol: &str) -> impl Iterator<Item = &str> {
    symbol.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c))
}

fn is_runtime(symbol: &str) -> bool {
    const MODULES: [&str; 3] = ["alloc::", "core::fmt::", "core::panicking::"];
    const ALLOCATORS: [&str; 4] = ["__rust_alloc", "__rust_dealloc", "__rust_realloc", "malloc"];
    paths(symbol).any(|path| MODULES.iter().any(|module| path.starts_with(module)))
        || ALLOCATORS.iter().any(|name| symbol.contains(name))
}

/// Two levels of the core's modules, or else the crate.
fn module_of(symbol: &str) -> String {
    let (path, levels) = match paths(symbol).find_map(|path| path.strip_prefix(CORE)) {
        Some(path) => (path, 2),
        None => (paths(symbol).find(|path| path.contains("::")).unwrap_or("other"), 1),
    };
    Vec::from_iter(path.split("::").take(levels)).join("::")
}

pub fn print_bytes(name: &str, image: &Image) {
    let flash = || image.symbols.iter().filter(|it| it.is_in_flash);
    let unnamed = image.flash.saturating_sub(flash().map(|it| it.size).sum());
    let modules = flash().map(|it| (module_of(&it.name), it.size));
    print(name, "bytes of flash by module", modules.chain([("no symbol".into(), unnamed)]), 1);
    print(name, "bytes by symbol", image.symbols.iter().map(|it| (it.name.clone(), it.size)), 1);
}

pub fn print_instructions(name: &str, image: &Image, measured: &Measured) {
    let function = |address| image.symbol_at(address).map_or("no symbol", |it| &it.name).into();
    let counts = measured.counts.iter().map(|(&address, &times)| (function(address), times));
    print(name, "instructions an echo, by function", counts, ECHOES);
}

/// Adds up the figures of each label, and prints the largest sums.
fn print(image: &str, title: &str, figures: impl Iterator<Item = (String, u64)>, divisor: u64) {
    let mut sums = HashMap::<_, u64>::new();
    figures.for_each(|(label, figure)| *sums.entry(label).or_default() += figure);
    let mut sums = Vec::from_iter(sums.into_iter().map(|(label, sum)| (Reverse(sum), label)));
    sums.sort();
    println!("\n{image}: {title}");
    for (Reverse(sum), label) in sums.iter().take(LISTED) {
        println!("{:6} {label}", sum.div_ceil(divisor));
    }
}

#[cfg(test)]
mod tests {
    use super::{is_runtime, module_of, protocols_in};

    #[test]
    fn finds_allocation_formatting_and_panics() {
        assert!(is_runtime("core::panicking::panic_bounds_check"));
        assert!(is_runtime("<u32 as core::fmt::Display>::fmt"));
        assert!(is_runtime("alloc::raw_vec::finish_grow"));
        assert!(is_runtime("__rustc::__rust_alloc"));
    }

    #[test]
    fn allows_our_modules_of_the_same_names() {
        assert!(!is_runtime("standpipe_core::fmt::log"));
        assert!(!is_runtime("standpipe_core::alloc::Heap::take"));
    }

    #[test]
    fn finds_a_protocol_inside_a_generic_name() {
        let symbol = "core::ptr::drop_in_place<standpipe_core::protocols::teams::team::Team>";
        assert_eq!(Vec::from_iter(protocols_in(symbol)), ["teams"]);
        assert_eq!(module_of(symbol), "protocols::teams");
    }
}

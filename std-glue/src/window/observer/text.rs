//! Makes an agent's text safe for a terminal.

use std::fmt::Write;

/// Turns bytes into text that can only print. Invalid bytes, control characters but tab and newline,
/// and the marks that reorder a line become escapes such as `\x1b`. Line ends at the end are dropped.
pub fn printable(bytes: &[u8]) -> String {
    let end = bytes.iter().rposition(|byte| !b"\r\n".contains(byte)).map_or(0, |last| last + 1);
    let mut text = String::with_capacity(end);
    // A `String` takes every write.
    for chunk in bytes[..end].utf8_chunks() {
        for character in chunk.valid().replace("\r\n", "\n").chars() {
            match character {
                '\t' | '\n' => text.push(character),
                '\0'..'\x20' | '\x7F' => _ = write!(text, "\\x{:02x}", u32::from(character)),
                '\u{80}'..='\u{9F}'
                | '\u{61C}'
                | '\u{200E}'..='\u{200F}'
                | '\u{2028}'..='\u{202E}'
                | '\u{2066}'..='\u{2069}' => text.extend(character.escape_unicode()),
                _ => text.push(character),
            }
        }
        chunk.invalid().iter().for_each(|byte| _ = write!(text, "\\x{byte:02x}"));
    }
    text
}

/// A number and its noun, as in "1 slot" and "2 slots".
pub fn counted(number: impl Into<u64>, noun: &str) -> String {
    let number = number.into();
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

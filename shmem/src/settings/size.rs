//! The value of `SHMEM_SYMMETRIC_SIZE`. The fuzzer includes this file, so it imports nothing.

/// The standard's own form, which rounds up. Whatever follows the one multiplier is passed over.
pub fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim();
    let (number, unit) =
        text.split_at(text.find(|it| !matches!(it, '0'..='9' | '.')).unwrap_or(text.len()));
    let power = match unit.trim_start().chars().next() {
        None => 0,
        Some(letter) => "bkmgt".find(letter.to_ascii_lowercase())?,
    };
    Some((number.parse::<f64>().ok()? * 1024_f64.powi(power as i32)).ceil() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_follow_the_standard() {
        let sizes = [("20m", 20 << 20), ("3.1M", 3_250_586), (".5m", 1 << 19), ("20kk", 20 << 10)];
        let typed = [("4096", 4096), (" 1 GiB\r", 1 << 30), ("2T", 2 << 40), ("0", 0), ("9B", 9)];
        for (text, bytes) in sizes.into_iter().chain(typed) {
            assert_eq!(parse_size(text), Some(bytes), "{text}");
        }
        for text in ["M", "-1", "1x", "1,5G", "1e9", "1.2.3", "inf"] {
            assert_eq!(parse_size(text), None, "{text}");
        }
    }
}

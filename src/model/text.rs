//! Users' bytes as text: quoted for people, escaped for transports, hashed for names.

use std::fmt::Write;
use std::time::Duration;

/// Keeps a line with a key and a value under `PIPE_BUF`, where writes stop being atomic.
const QUOTED_MAX: usize = 1400;

/// `bytes` in double quotes, on one line and free of control characters. A very long text is
/// abbreviated, and says so.
pub fn quoted(bytes: impl AsRef<[u8]>) -> String {
    let bytes = bytes.as_ref();
    let mut text = String::from('"');
    for chunk in bytes.utf8_chunks() {
        let valid = chunk.valid().chars().map(Ok);
        for piece in valid.chain(chunk.invalid().iter().map(Err)) {
            if text.len() > QUOTED_MAX {
                return format!("{text}\"... ({} bytes)", bytes.len());
            }
            match piece {
                Ok(character @ ('"' | '\\')) => text.extend(['\\', character]),
                Ok(character) => push_printable(&mut text, character),
                Err(byte) => _ = write!(text, "\\x{byte:02x}"),
            }
        }
    }
    text + "\""
}

/// `text` with its control characters spelled out.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    text.chars().for_each(|character| push_printable(&mut safe, character));
    safe
}

fn push_printable(text: &mut String, character: char) {
    match character {
        '\n' => text.push_str("\\n"),
        '\t' => text.push_str("\\t"),
        '\r' => text.push_str("\\r"),
        _ if character.is_ascii_control() => _ = write!(text, "\\x{:02x}", character as u32),
        _ if character.is_control() => text.extend(character.escape_unicode()),
        _ => text.push(character),
    }
}

/// Writes `%XX` for `%` and for each byte that `is_safe` rejects.
pub fn percent_encode(bytes: &[u8], is_safe: impl Fn(u8) -> bool) -> Vec<u8> {
    const DIGITS: &[u8; 16] = b"0123456789ABCDEF";
    let mut encoded = Vec::with_capacity(bytes.len());
    for &byte in bytes {
        if byte != b'%' && is_safe(byte) {
            encoded.push(byte);
        } else {
            encoded.extend([b'%', DIGITS[usize::from(byte >> 4)], DIGITS[usize::from(byte & 15)]]);
        }
    }
    encoded
}

pub fn percent_decode(encoded: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(encoded.len());
    let mut rest = encoded.iter();
    while let Some(&byte) = rest.next() {
        let mut digit = || char::from(*rest.next()?).to_digit(16);
        bytes.push(if byte == b'%' { (digit()? * 16 + digit()?) as u8 } else { byte });
    }
    Some(bytes)
}

/// FNV-1a, because every rank and every release must compute the same number.
pub fn stable_hash(bytes: &[u8]) -> u128 {
    const OFFSET: u128 = 0x6c62272e07bb014262b821756295c58d;
    const PRIME: u128 = 0x0000000001000000000000000000013b;
    bytes.iter().fold(OFFSET, |hash, &byte| (hash ^ u128::from(byte)).wrapping_mul(PRIME))
}

/// Twelve hexadecimal digits that stand for `bytes`.
pub fn short_hash(bytes: &[u8]) -> String {
    let hash = stable_hash(bytes);
    format!("{:012x}", (hash ^ hash >> 48 ^ hash >> 96) & 0xffff_ffff_ffff)
}

pub fn number<T: std::str::FromStr>(bytes: &[u8]) -> Option<T> {
    std::str::from_utf8(bytes).ok()?.trim().parse().ok()
}

/// A duration with two or three digits, as in `12 us`, `3.4 ms` or `30 s`.
pub fn duration(duration: Duration) -> String {
    let (amount, unit) = match duration.as_micros() {
        micros @ ..1_000 => return format!("{micros} us"),
        ..1_000_000 => (duration.as_secs_f64() * 1e3, "ms"),
        _ => (duration.as_secs_f64(), "s"),
    };
    let tenths = (amount * 10.0).round() as u64;
    match tenths {
        ..100 if !tenths.is_multiple_of(10) => format!("{}.{} {unit}", tenths / 10, tenths % 10),
        _ => format!("{} {unit}", (tenths + 5) / 10),
    }
}

/// `count` and `noun`, as in `1 rank` or `4 ranks`.
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count: u64 = count.try_into().unwrap_or(u64::MAX);
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoting_keeps_text_on_one_harmless_line() {
        assert_eq!(quoted(b"a\"b\\\n\x1b[0m\xff\xc6\x92"), r#""a\"b\\\n\x1b[0m\xffƒ""#);
        assert!(quoted([1; 1023]).ends_with("\"... (1023 bytes)"));
        assert_eq!(quoted([b'v'; 1023]).len(), 1025);
    }

    #[test]
    fn durations_read_well() {
        let shown = [12, 3_440, 30_000_000, 1_500_000].map(|micros| duration(Duration::from_micros(micros)));
        assert_eq!(shown, ["12 us", "3.4 ms", "30 s", "1.5 s"]);
    }

    #[test]
    fn the_hash_is_fnv_1a() {
        assert_eq!(stable_hash(b"a"), 0xd228cb696f1a8caf78912b704e4a8964);
    }
}

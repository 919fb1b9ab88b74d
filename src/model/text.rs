//! Users' bytes as text: quoted for people, escaped for transports, hashed for names.

use std::borrow::Cow;
use std::fmt::Write;
use std::time::Duration;

/// Keeps a line with a key and a value under `PIPE_BUF`, where writes stop being atomic.
const QUOTED_MAX: usize = 1400;

/// `bytes` in double quotes, on one line and free of control characters. A very long text is
/// abbreviated, and says so.
pub fn quoted(bytes: impl AsRef<[u8]>) -> String {
    let bytes = bytes.as_ref();
    let mut text = String::from('"');
    let is_whole = push_escaped(&mut text, bytes);
    text.push('"');
    if !is_whole {
        _ = write!(text, "... ({} bytes)", bytes.len());
    }
    text
}

/// Returns false if it had to stop at `QUOTED_MAX`.
fn push_escaped(text: &mut String, bytes: &[u8]) -> bool {
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if text.len() > QUOTED_MAX {
                return false;
            }
            if character == '"' || character == '\\' {
                text.push('\\');
            }
            push_printable(text, character);
        }
        for byte in chunk.invalid() {
            if text.len() > QUOTED_MAX {
                return false;
            }
            _ = write!(text, "\\x{byte:02x}");
        }
    }
    true
}

/// `text` with its control characters spelled out, and those that break or reorder a line.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        push_printable(&mut safe, character);
    }
    safe
}

fn push_printable(text: &mut String, character: char) {
    if character == '\n' {
        text.push_str("\\n");
    } else if character == '\t' {
        text.push_str("\\t");
    } else if character == '\r' {
        text.push_str("\\r");
    } else if character.is_ascii_control() {
        _ = write!(text, "\\x{:02x}", character as u32);
    } else if character.is_control() || breaks_or_reorders_a_line(character) {
        _ = write!(text, "\\u{{{:x}}}", character as u32);
    } else {
        text.push(character);
    }
}

/// The same JSON, with escapes also for those control characters that JSON allows in a string.
pub fn printable_json(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for character in json.chars() {
        if matches!(character, '\u{7f}'..='\u{9f}') || breaks_or_reorders_a_line(character) {
            _ = write!(safe, "\\u{:04x}", character as u32);
        } else {
            safe.push(character);
        }
    }
    safe
}

fn breaks_or_reorders_a_line(character: char) -> bool {
    let is_separator = matches!(character, '\u{2028}' | '\u{2029}');
    let is_bidirectional_control = matches!(
        character,
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
    );
    is_separator || is_bidirectional_control
}

/// Writes `%XX` for `%` and for each byte that `is_safe` rejects.
pub fn percent_encode(bytes: &[u8], is_safe: impl Fn(u8) -> bool) -> Vec<u8> {
    // The crate's own loop needs a set that is fixed when compiling, and ours depend on the launcher.
    let mut encoded = Vec::with_capacity(bytes.len());
    for &byte in bytes {
        if byte != b'%' && is_safe(byte) {
            encoded.push(byte);
        } else {
            encoded.extend_from_slice(percent_encoding::percent_encode_byte(byte).as_bytes());
        }
    }
    encoded
}

/// `None` unless two hexadecimal digits follow each `%`.
pub fn percent_decode(encoded: &[u8]) -> Option<Vec<u8>> {
    let decoded = Cow::from(percent_encoding::percent_decode(encoded));
    // The crate keeps a malformed escape as it is. Each good one makes the text two bytes shorter.
    let escapes = encoded.iter().filter(|&&byte| byte == b'%').count();
    if decoded.len() + 2 * escapes != encoded.len() {
        return None;
    }
    Some(decoded.into_owned())
}

/// FNV-1a, because every rank and every release must compute the same number.
pub fn stable_hash(bytes: &[u8]) -> u128 {
    const OFFSET: u128 = 0x6c62272e07bb014262b821756295c58d;
    const PRIME: u128 = 0x0000000001000000000000000000013b;
    let mut hash = OFFSET;
    for &byte in bytes {
        hash ^= u128::from(byte);
        hash = hash.wrapping_mul(PRIME);
    }
    hash
}

/// Twelve hexadecimal digits that stand for `bytes`.
pub fn short_hash(bytes: &[u8]) -> String {
    let hash = stable_hash(bytes);
    let folded = hash ^ (hash >> 48) ^ (hash >> 96);
    format!("{:012x}", folded & 0xffff_ffff_ffff)
}

pub fn number<T: std::str::FromStr>(bytes: &[u8]) -> Option<T> {
    let text = std::str::from_utf8(bytes).ok()?;
    text.trim().parse().ok()
}

/// A duration with two or three digits, as in `12 us`, `3.4 ms` or `30 s`.
pub fn duration(duration: Duration) -> String {
    if duration < Duration::from_millis(1) {
        format!("{} us", duration.as_micros())
    } else if duration < Duration::from_secs(1) {
        format!("{} ms", rounded(duration.as_secs_f64() * 1e3))
    } else {
        format!("{} s", rounded(duration.as_secs_f64()))
    }
}

/// One decimal below ten, unless it is 0, and none from there on.
fn rounded(amount: f64) -> String {
    let tenths = (amount * 10.0).round() as u64;
    if tenths < 100 && !tenths.is_multiple_of(10) {
        return format!("{}.{}", tenths / 10, tenths % 10);
    }
    (tenths.saturating_add(5) / 10).to_string()
}

/// `count` and `noun`, as in `1 rank` or `4 ranks`.
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count: u64 = count.try_into().unwrap_or(u64::MAX);
    if count == 1 { format!("1 {noun}") } else { format!("{count} {noun}s") }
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
    fn characters_that_break_or_reorder_a_line_are_spelled_out() {
        let separators = [0x85, 0x2028, 0x2029];
        let marks = [0x61c, 0x200e, 0x200f];
        let embeddings = [0x202a, 0x202b, 0x202c, 0x202d, 0x202e, 0x2066, 0x2067, 0x2068, 0x2069];
        for code in [&separators[..], &marks, &embeddings].concat() {
            let text = format!("a{}b", char::from_u32(code).unwrap());
            assert_eq!(printable(&text), format!("a\\u{{{code:x}}}b"));
            assert_eq!(quoted(&text), format!("\"a\\u{{{code:x}}}b\""));
        }
        assert_eq!(printable("\u{5d0}\u{2027}\u{202f}"), "\u{5d0}\u{2027}\u{202f}");
    }

    #[test]
    fn json_keeps_its_meaning_without_control_characters() {
        let text = "\\\u{1b}\u{7f}\u{9b}\\\u{202e}é";
        let json = printable_json(&serde_json::to_string(text).unwrap());
        assert_eq!(json, r#""\\\u001b\u007f\u009b\\\u202eé""#);
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }

    #[test]
    fn only_well_formed_escapes_are_decoded() {
        assert_eq!(percent_encode(b"a %\xff", |byte| byte.is_ascii_graphic()), b"a%20%25%FF");
        assert_eq!(percent_decode(b"a%20%2541%fF+").unwrap(), b"a %41\xff+");
        for malformed in ["%", "a%4", "%4g", "%g4", "%%41", "%41%", "%+1"] {
            assert_eq!(percent_decode(malformed.as_bytes()), None, "{malformed}");
        }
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

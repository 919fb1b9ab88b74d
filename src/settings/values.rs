//! Reads the values of settings as people type them. Texts arrive trimmed and in lower case.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::time::Duration;

use super::{BackendKind, TraceStyle};
use crate::model::ranks::RankSet;

fn is_off(text: &str) -> bool {
    matches!(text, "off" | "no" | "n" | "false" | "none" | "never")
}

pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character: char| character == ',' || character.is_whitespace())
        .filter(|word| !word.is_empty())
}

pub fn path(value: &OsStr) -> PathBuf {
    value.to_str().map_or_else(|| value.into(), |text| text.trim().into())
}

pub fn trace_style(text: &str) -> Result<Option<TraceStyle>, String> {
    match text {
        "1" | "on" | "yes" | "y" | "true" | "text" => Ok(Some(TraceStyle::Text)),
        "json" => Ok(Some(TraceStyle::Json)),
        _ if text == "0" || is_off(text) => Ok(None),
        _ => Err("expected 1, json or 0".to_owned()),
    }
}

pub fn ranks(text: &str) -> Result<RankSet, String> {
    match text {
        "all" | "*" => Ok(RankSet::all()),
        _ if is_off(text) => Ok(RankSet::default()),
        _ => text.parse().map_err(|()| "expected ranks such as 0,4-7, or all".to_owned()),
    }
}

pub fn backends(text: &str) -> Result<Vec<BackendKind>, String> {
    let kinds: Option<Vec<BackendKind>> = words(text).map(BackendKind::named).collect();
    kinds.filter(|kinds| !kinds.is_empty()).ok_or_else(|| {
        format!("expected some of {}", BackendKind::DEFAULT_ORDER.map(BackendKind::name).join(", "))
    })
}

/// The filter syntax takes any word for a module's name, so a mistyped level would silence warnings.
pub fn log_filter(text: &str) -> Result<String, String> {
    let filter = words(text).collect::<Vec<_>>().join(",");
    let is_known = |word: &str| word.starts_with("pmishim") || word.parse::<log::LevelFilter>().is_ok();
    if words(text).all(is_known) && env_filter::Builder::new().try_parse(&filter).is_ok() {
        Ok(filter)
    } else {
        Err("expected off, error, warn, info or debug, or a filter such as warn,pmishim::backend=debug"
            .to_owned())
    }
}

/// `None` stands for never.
pub fn duration(text: &str) -> Result<Option<Duration>, String> {
    const LONGEST: u64 = 1 << 40;
    if is_off(text) {
        return Ok(None);
    }
    let millis = amount(text, |unit| match unit {
        "ms" => Some(1),
        "" | "s" | "sec" | "secs" | "second" | "seconds" => Some(1000),
        "m" | "min" | "mins" | "minute" | "minutes" => Some(60_000),
        "h" | "hr" | "hour" | "hours" => Some(3_600_000),
        _ => None,
    });
    let millis =
        millis.filter(|&millis| millis < LONGEST).ok_or("expected a time such as 30, 90s or 5m, or never")?;
    Ok((millis > 0).then(|| Duration::from_millis(millis)))
}

pub fn value_max(text: &str) -> Result<usize, String> {
    let bytes = amount(text, |unit| match unit {
        "" | "b" | "bytes" => Some(1),
        "k" | "kb" | "kib" => Some(1 << 10),
        "m" | "mb" | "mib" => Some(1 << 20),
        _ => None,
    });
    let bytes = bytes.filter(|bytes| (16..=16 << 20).contains(bytes));
    Ok(bytes.ok_or("expected a number of bytes from 16 to 16777216")? as usize)
}

/// A decimal number times its unit, rounded up. Parsing it as a float would add 20 KB to the library.
fn amount(text: &str, scale_of: fn(&str) -> Option<u64>) -> Option<u64> {
    let unit = text.trim_start_matches(|character: char| character.is_ascii_digit() || character == '.');
    let number = &text[..text.len() - unit.len()];
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u64 = [whole, fraction].concat().parse().ok()?;
    Some(digits.checked_mul(scale_of(unit.trim())?)?.div_ceil(10u64.checked_pow(fraction.len() as u32)?))
}

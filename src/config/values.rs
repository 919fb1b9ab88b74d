//! Reads the values of settings as people type them. Texts arrive trimmed and in lower case.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::time::Duration;

use super::{BackendKind, TraceStyle};
use crate::ranks::RankSet;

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
    const LONGEST: f64 = 1e9;
    if is_off(text) {
        return Ok(None);
    }
    let seconds = amount(text, |unit| match unit {
        "ms" => Some(0.001),
        "" | "s" | "sec" | "secs" | "second" | "seconds" => Some(1.0),
        "m" | "min" | "mins" | "minute" | "minutes" => Some(60.0),
        "h" | "hr" | "hour" | "hours" => Some(3600.0),
        _ => None,
    });
    let seconds = seconds
        .filter(|&seconds| seconds < LONGEST)
        .ok_or("expected a time such as 30, 90s or 5m, or never")?;
    Ok(Some(Duration::from_secs_f64(seconds)).filter(|duration| !duration.is_zero()))
}

pub fn value_max(text: &str) -> Result<usize, String> {
    let bytes = amount(text, |unit| match unit {
        "" | "b" | "bytes" => Some(1.0),
        "k" | "kb" | "kib" => Some(1024.0),
        "m" | "mb" | "mib" => Some(1048576.0),
        _ => None,
    });
    let bytes = bytes.filter(|bytes| bytes.fract() == 0.0 && (16.0..=16777216.0).contains(bytes));
    Ok(bytes.ok_or("expected a number of bytes from 16 to 16777216")? as usize)
}

fn amount(text: &str, scale_of: impl Fn(&str) -> Option<f64>) -> Option<f64> {
    let unit = text.trim_start_matches(|character: char| character.is_ascii_digit() || character == '.');
    let number: f64 = text[..text.len() - unit.len()].parse().ok()?;
    Some(number * scale_of(unit.trim())?)
}

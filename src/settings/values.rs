//! Reads the values of settings as people type them. Texts arrive trimmed and in lower case.

use std::ffi::OsStr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use super::{BackendName, InfoLayout, TraceStyle};
use crate::model::ranks::RankSet;

fn is_off(text: &str) -> bool {
    matches!(text, "off" | "no" | "n" | "false" | "none" | "never")
}

pub fn words(text: &str) -> Vec<&str> {
    let is_separator = |character: char| character == ',' || character.is_whitespace();
    text.split(is_separator).filter(|word| !word.is_empty()).collect()
}

pub fn path(value: &OsStr, privileged: bool) -> Result<PathBuf, String> {
    if privileged {
        return Err("a set-uid or set-gid program takes no file names from the environment".to_owned());
    }
    match value.to_str() {
        Some(text) => Ok(text.trim().into()),
        None => Ok(value.into()),
    }
}

pub fn switch(text: &str) -> Result<bool, String> {
    match text {
        "1" | "on" | "yes" | "y" | "true" => Ok(true),
        _ if text == "0" || is_off(text) => Ok(false),
        _ => Err("expected 1 or 0".to_owned()),
    }
}

pub fn trace_style(text: &str) -> Result<Option<TraceStyle>, String> {
    match (text, switch(text)) {
        ("text", _) | (_, Ok(true)) => Ok(Some(TraceStyle::Text)),
        ("json", _) => Ok(Some(TraceStyle::Json)),
        (_, Ok(false)) => Ok(None),
        _ => Err("expected 1, json or 0".to_owned()),
    }
}

pub fn info_layout(text: &str) -> Result<InfoLayout, String> {
    match text {
        "mpich" | "cray" => Ok(InfoLayout::Mpich),
        "slurm" | "flux" => Ok(InfoLayout::Slurm),
        _ => Err("expected mpich or slurm".to_owned()),
    }
}

pub fn ranks(text: &str) -> Result<RankSet, String> {
    match text {
        "all" | "*" => Ok(RankSet::all()),
        _ if is_off(text) => Ok(RankSet::default()),
        _ => text.parse().map_err(|()| "expected ranks such as 0,4-7, or all".to_owned()),
    }
}

/// `FIRST-LAST`, also as iptables and Open MPI write it, or one port.
pub fn ports(text: &str) -> Result<RangeInclusive<u16>, String> {
    let (first, last) = text.split_once(['-', ':']).unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if 0 < first && first <= last => Ok(first..=last),
        _ => Err("expected a range of ports such as 21000-21099".to_owned()),
    }
}

pub fn backends(text: &str, known: &[BackendName]) -> Result<Vec<&'static str>, String> {
    let names: Vec<&'static str> = known.iter().map(|backend| backend.name).collect();
    let problem = format!("expected some of {}", names.join(", "));
    let mut chosen = Vec::new();
    for word in words(text) {
        match names.iter().find(|&&name| name == word) {
            Some(&name) => chosen.push(name),
            None => return Err(problem),
        }
    }
    if chosen.is_empty() { Err(problem) } else { Ok(chosen) }
}

/// env_logger takes any word for a module's name, so a mistyped level would silence warnings.
pub fn log_filter(text: &str) -> Result<String, String> {
    let is_level = |word: &str| word.parse::<log::LevelFilter>().is_ok();
    // After a slash comes a text that messages must hold.
    let (directives, wanted_text) = text.split_once('/').unwrap_or((text, ""));
    let directives = words(directives);
    for &word in &directives {
        let (module, level) = word.split_once('=').unwrap_or((word, ""));
        let is_module = module.starts_with("pmishim") && (level.is_empty() || is_level(level));
        if !(is_level(word) || is_module) || wanted_text.contains('/') {
            return Err("expected off, error, warn, info or debug, or a filter such as \
                warn,pmishim::backend=debug"
                .to_owned());
        }
    }
    Ok(format!("{}/{wanted_text}", directives.join(",")))
}

/// `None` stands for never.
pub fn duration(text: &str) -> Result<Option<Duration>, String> {
    const LONGEST: u64 = 1 << 40;
    const PROBLEM: &str = "expected a time such as 30, 90s or 5m, or never";
    if is_off(text) {
        return Ok(None);
    }
    let (number, unit) = split_unit(text);
    let scale = match unit {
        "ms" => 1,
        "" | "s" | "sec" | "secs" | "second" | "seconds" => 1000,
        "m" | "min" | "mins" | "minute" | "minutes" => 60_000,
        "h" | "hr" | "hour" | "hours" => 3_600_000,
        _ => return Err(PROBLEM.to_owned()),
    };
    match scaled(number, scale) {
        Some(0) => Ok(None),
        Some(millis) if millis < LONGEST => Ok(Some(Duration::from_millis(millis))),
        _ => Err(PROBLEM.to_owned()),
    }
}

pub fn value_max(text: &str) -> Result<usize, String> {
    const PROBLEM: &str = "expected a number of bytes from 16 to 16777216";
    let (number, unit) = split_unit(text);
    let scale = match unit {
        "" | "b" | "bytes" => 1,
        "k" | "kb" | "kib" => 1 << 10,
        "m" | "mb" | "mib" => 1 << 20,
        _ => return Err(PROBLEM.to_owned()),
    };
    match scaled(number, scale) {
        Some(bytes) if (16..=16 << 20).contains(&bytes) => Ok(bytes as usize),
        _ => Err(PROBLEM.to_owned()),
    }
}

fn split_unit(text: &str) -> (&str, &str) {
    let end = text.find(|character: char| !character.is_ascii_digit() && character != '.');
    let (number, unit) = text.split_at(end.unwrap_or(text.len()));
    (number, unit.trim())
}

/// A decimal `number` times `scale`, exactly, and then rounded up.
fn scaled(number: &str, scale: u64) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u64 = format!("{whole}{fraction}").parse().ok()?;
    let divisor = 10u64.checked_pow(fraction.len() as u32)?;
    Some(digits.checked_mul(scale)?.div_ceil(divisor))
}

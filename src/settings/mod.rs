//! The `PMISHIM_*` settings, read once, at the first call.

pub mod launcher;
mod values;
pub mod workaround;

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use crate::model::ranks::RankSet;
use crate::model::text::quoted;
use crate::settings::workaround::Choices;
use crate::sys;

pub const PREFIX: &str = "PMISHIM_";
/// Carries a parent's preput keys to the job that it spawns. No user sets it.
pub const SPAWN_VARIABLE: &str = "PMISHIM_SPAWNED_WITH";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackendKind {
    Wire,
    Pmix,
    Cray,
    Libpmi2,
    Libpmi,
    Singleton,
}

impl BackendKind {
    pub const DEFAULT_ORDER: [Self; 6] =
        [Self::Wire, Self::Pmix, Self::Cray, Self::Libpmi2, Self::Libpmi, Self::Singleton];

    pub fn name(self) -> &'static str {
        match self {
            Self::Wire => "wire",
            Self::Pmix => "pmix",
            Self::Cray => "cray",
            Self::Libpmi2 => "libpmi2",
            Self::Libpmi => "libpmi",
            Self::Singleton => "singleton",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::DEFAULT_ORDER.into_iter().find(|kind| kind.name() == name)
    }

    /// The setting that names this back end's library.
    pub fn library_variable(self) -> String {
        format!("{PREFIX}{}_LIBRARY", self.name().to_ascii_uppercase())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TraceStyle {
    Text,
    Json,
}

#[derive(Debug)]
pub struct Config {
    pub trace: Option<TraceStyle>,
    pub trace_dir: Option<PathBuf>,
    pub trace_ranks: RankSet,
    pub log: String,
    pub backends: Vec<BackendKind>,
    libraries: Vec<(BackendKind, PathBuf)>,
    pub workarounds: Choices,
    pub stall: Option<Duration>,
    pub timeout: Option<Duration>,
    pub pause: RankSet,
    pub value_max: usize,
    /// One message for each setting that was not used.
    pub problems: Vec<String>,
}

pub fn get() -> &'static Config {
    static CONFIG: LazyLock<Config> =
        LazyLock::new(|| Config::read(std::env::vars_os(), sys::process::is_privileged()));
    &CONFIG
}

impl Config {
    /// `wait`, shortened if need be so that it ends well before the watchdog looks.
    pub fn short_of_a_stall(&self, wait: Duration) -> Duration {
        self.stall.into_iter().chain(self.timeout).map(|limit| limit / 2).fold(wait, Duration::min)
    }

    /// A `privileged` (set-uid) process ignores the settings that name files.
    pub fn read(variables: impl IntoIterator<Item = (OsString, OsString)>, privileged: bool) -> Self {
        let mut config = Self {
            trace: None,
            trace_dir: None,
            trace_ranks: RankSet::all(),
            log: "warn".to_owned(),
            backends: BackendKind::DEFAULT_ORDER.to_vec(),
            libraries: Vec::new(),
            workarounds: Choices::default(),
            stall: Some(Duration::from_secs(30)),
            timeout: None,
            pause: RankSet::default(),
            value_max: 1024,
            problems: Vec::new(),
        };
        for (name, value) in variables {
            let name = name.to_string_lossy();
            if !name.starts_with(PREFIX)
                || name == SPAWN_VARIABLE
                || value.to_string_lossy().trim().is_empty()
            {
                continue;
            }
            if let Err(why) = config.apply(&name, &value, privileged) {
                config.problems.push(format!("ignoring {name}={}: {why}", quoted(value.as_encoded_bytes())));
            }
        }
        config
    }

    fn apply(&mut self, name: &str, value: &OsStr, privileged: bool) -> Result<(), String> {
        let text = value.to_string_lossy().trim().to_ascii_lowercase();
        let path = || match privileged {
            true => Err("a set-uid or set-gid program takes no file names from the environment".to_owned()),
            false => Ok(values::path(value)),
        };
        match &name[PREFIX.len()..] {
            "TRACE" => self.trace = values::trace_style(&text)?,
            "TRACE_DIR" => self.trace_dir = Some(path()?),
            "TRACE_RANKS" => self.trace_ranks = values::ranks(&text)?,
            "LOG" => self.log = values::log_filter(&text)?,
            "BACKEND" => self.backends = values::backends(&text)?,
            "WORKAROUNDS" => self.workarounds = Choices::parse(values::words(&text))?,
            "STALL" => self.stall = values::duration(&text)?,
            "TIMEOUT" => self.timeout = values::duration(&text)?,
            "PAUSE" => self.pause = values::ranks(&text)?,
            "VALUE_MAX" => self.value_max = values::value_max(&text)?,
            "PMIX_LIBRARY" => self.libraries.push((BackendKind::Pmix, path()?)),
            "CRAY_LIBRARY" => self.libraries.push((BackendKind::Cray, path()?)),
            "LIBPMI2_LIBRARY" => self.libraries.push((BackendKind::Libpmi2, path()?)),
            "LIBPMI_LIBRARY" => self.libraries.push((BackendKind::Libpmi, path()?)),
            _ => return Err(UNKNOWN_NAME.to_owned()),
        }
        Ok(())
    }

    pub fn library(&self, kind: BackendKind) -> Option<&PathBuf> {
        self.libraries.iter().find(|(owner, _)| *owner == kind).map(|(_, path)| path)
    }

    pub fn traces(&self) -> bool {
        self.trace.is_some() || self.trace_dir.is_some()
    }
}

const UNKNOWN_NAME: &str = "there is no such setting. After PMISHIM_ comes TRACE, TRACE_DIR, TRACE_RANKS, \
    LOG, BACKEND, WORKAROUNDS, STALL, TIMEOUT, PAUSE, VALUE_MAX, PMIX_LIBRARY, CRAY_LIBRARY, \
    LIBPMI_LIBRARY or LIBPMI2_LIBRARY";

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &[(&str, &str)], privileged: bool) -> Config {
        Config::read(
            variables.iter().map(|(name, value)| (format!("{PREFIX}{name}").into(), value.into())),
            privileged,
        )
    }

    #[test]
    fn values_are_read_as_people_type_them() {
        let config = read(
            &[
                ("TRACE", " YES "),
                ("STALL", "1.5 m"),
                ("TIMEOUT", "90S"),
                ("BACKEND", "PMIx, wire"),
                ("PAUSE", "0, 4-7"),
                ("VALUE_MAX", "4k"),
                ("TRACE_DIR", ""),
                ("LOG", "Debug"),
            ],
            false,
        );
        assert_eq!(config.problems, [""; 0]);
        assert_eq!(config.trace, Some(TraceStyle::Text));
        assert_eq!([config.stall, config.timeout], [Some(Duration::from_secs(90)); 2]);
        assert_eq!(config.backends, [BackendKind::Pmix, BackendKind::Wire]);
        assert_eq!((config.pause.to_string().as_str(), config.value_max), ("0,4-7", 4096));
        assert_eq!(config.trace_dir, None);
    }

    #[test]
    fn each_bad_setting_is_named_and_leaves_the_default() {
        let bad = [
            ("TRACE", "maybe"),
            ("TRACE_RANKS", "7-1"),
            ("STALL", "-3"),
            ("TIMEOUT", "1e99"),
            ("BACKEND", "pmx"),
            ("WORKAROUNDS", "magic"),
            ("VALUE_MAX", "3"),
            ("LOG", "loud"),
            ("TRCE", "1"),
        ];
        let config = read(&bad, false);
        assert_eq!(config.problems.len(), bad.len());
        for ((name, value), problem) in bad.iter().zip(&config.problems) {
            assert!(problem.contains(&format!("PMISHIM_{name}=\"{value}\"")), "{problem}");
        }
        assert_eq!((config.stall, config.value_max), (Some(Duration::from_secs(30)), 1024));
    }

    #[test]
    fn a_privileged_process_takes_no_file_names() {
        let config = read(&[("TRACE_DIR", "/tmp/t"), ("PMIX_LIBRARY", "/tmp/l.so"), ("TRACE", "1")], true);
        assert_eq!((&config.trace_dir, config.library(BackendKind::Pmix)), (&None, None));
        assert_eq!((config.trace, config.problems.len()), (Some(TraceStyle::Text), 2));
    }
}

//! The `PMISHIM_*` settings. They are read once, at the first call.

mod values;
pub(crate) mod workaround;

use std::ffi::{OsStr, OsString};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use self::workaround::Choices;
use crate::model::ranks::RankSet;
use crate::model::text::quoted;
use crate::sys;

pub const PREFIX: &str = "PMISHIM_";
/// Carries a parent's preput keys to the job that it spawns. No user sets it.
pub const SPAWN_VARIABLE: &str = "PMISHIM_SPAWNED_WITH";
/// The secret of a user's links. It is read only where it is needed, and is never shown.
pub const KEY_VARIABLE: &str = "PMISHIM_KEY";
const NAMES: &str = "TRACE, TRACE_DIR, TRACE_RANKS, LOG, BACKEND, WORKAROUNDS, STALL, TIMEOUT, PAUSE, VALUE_MAX, SHARED_DIR, \
    KEEP_GOING, PMI2_INFO, PORTS, KEY, RANK, SIZE, FIRST_HOST, JOB, PMIX_SERVER_LIBRARY";

/// What the settings need to know about a back end.
#[derive(Clone, Copy)]
pub struct BackendName {
    pub name: &'static str,
    pub has_library: bool,
}

/// The setting that names the library of `backend`.
pub fn library_variable(backend: &str) -> String {
    format!("{PREFIX}{}_LIBRARY", backend.to_ascii_uppercase())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TraceStyle {
    Text,
    Json,
}

/// Whose header declares the info items that the program passes to `PMI2_Job_Spawn`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InfoLayout {
    Mpich,
    Slurm,
}

#[derive(Debug)]
pub struct Settings {
    pub trace: Option<TraceStyle>,
    pub trace_dir: Option<PathBuf>,
    pub trace_ranks: RankSet,
    pub log: String,
    /// The names of the back ends to try, in order.
    pub backends: Vec<&'static str>,
    libraries: Vec<(&'static str, PathBuf)>,
    pub pmix_server_library: Option<PathBuf>,
    pub workarounds: Choices,
    pub stall: Option<Duration>,
    pub timeout: Option<Duration>,
    pub pause: RankSet,
    /// `None` leaves it to what the launcher was told.
    pub keep_going: Option<bool>,
    pub value_max: usize,
    /// Absolute, since the program may change its working directory.
    pub shared_dir: Option<PathBuf>,
    pub pmi2_info: Option<InfoLayout>,
    /// On which an agent may listen for other nodes.
    pub ports: Option<RangeInclusive<u16>>,
    /// One message for each setting that was not used.
    pub problems: Vec<String>,
}

impl Settings {
    /// `backends` are all that exist, in their default order.
    pub fn from_environment(backends: &[BackendName]) -> Self {
        Self::read(std::env::vars_os(), sys::process::is_privileged(), backends)
    }

    /// A `privileged` (set-uid) process ignores the settings that name files.
    pub fn read(
        variables: impl IntoIterator<Item = (OsString, OsString)>,
        privileged: bool,
        backends: &[BackendName],
    ) -> Self {
        let mut settings = Self {
            trace: None,
            trace_dir: None,
            trace_ranks: RankSet::all(),
            log: "warn".to_owned(),
            backends: backends.iter().map(|backend| backend.name).collect(),
            libraries: Vec::new(),
            pmix_server_library: None,
            workarounds: Choices::default(),
            stall: Some(Duration::from_secs(30)),
            timeout: None,
            pause: RankSet::default(),
            keep_going: None,
            value_max: 1024,
            shared_dir: None,
            pmi2_info: None,
            ports: None,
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
            if let Err(why) = settings.apply(&name, &value, privileged, backends) {
                // It may be a mistyped name of the key's.
                let is_secret = name.to_ascii_uppercase().contains("KEY");
                let shown = if is_secret { "...".to_owned() } else { quoted(value.as_encoded_bytes()) };
                settings.problems.push(format!("ignoring {name}={shown}: {why}"));
            }
        }
        settings
    }

    fn apply(
        &mut self,
        name: &str,
        value: &OsStr,
        privileged: bool,
        backends: &[BackendName],
    ) -> Result<(), String> {
        let text = value.to_string_lossy().trim().to_ascii_lowercase();
        match &name[PREFIX.len()..] {
            "TRACE" => self.trace = values::trace_style(&text)?,
            "TRACE_DIR" => self.trace_dir = Some(values::path(value, privileged)?),
            "TRACE_RANKS" => self.trace_ranks = values::ranks(&text)?,
            "LOG" => self.log = values::log_filter(&text)?,
            "BACKEND" => self.backends = values::backends(&text, backends)?,
            "PMIX_SERVER_LIBRARY" => self.pmix_server_library = Some(values::path(value, privileged)?),
            "WORKAROUNDS" => self.workarounds = Choices::parse(&values::words(&text))?,
            "STALL" => self.stall = values::duration(&text)?,
            "TIMEOUT" => self.timeout = values::duration(&text)?,
            "PAUSE" => self.pause = values::ranks(&text)?,
            "KEEP_GOING" => self.keep_going = Some(values::switch(&text)?),
            "VALUE_MAX" => self.value_max = values::value_max(&text)?,
            "PMI2_INFO" => self.pmi2_info = Some(values::info_layout(&text)?),
            "PORTS" => self.ports = Some(values::ports(&text)?),
            // `run` reads these by itself, since it must not go on without one that is bad.
            "KEY" | "RANK" | "SIZE" | "FIRST_HOST" | "JOB" => {}
            // It sets these for its program.
            "LOCAL_RANK" | "LOCAL_SIZE" => {}
            "SHARED_DIR" => {
                let path = std::path::absolute(values::path(value, privileged)?);
                self.shared_dir = Some(path.map_err(|error| error.to_string())?);
            }
            _ => {
                let backend = backend_of_library_variable(name, backends)?;
                self.libraries.push((backend, values::path(value, privileged)?));
            }
        }
        Ok(())
    }

    pub fn library(&self, backend: &str) -> Option<&PathBuf> {
        let (_, path) = self.libraries.iter().find(|(owner, _)| *owner == backend)?;
        Some(path)
    }

    /// Whether `PMISHIM_BACKEND` names `backend` and no other.
    pub fn asks_only_for(&self, backend: &str) -> bool {
        self.backends == [backend]
    }

    pub fn traces(&self) -> bool {
        self.trace.is_some() || self.trace_dir.is_some()
    }

    /// The time in one call after which the watchdog first acts, if it ever does.
    pub fn first_deadline(&self) -> Option<Duration> {
        match (self.stall, self.timeout) {
            (Some(stall), Some(timeout)) => Some(stall.min(timeout)),
            (stall, timeout) => stall.or(timeout),
        }
    }

    /// `wait`, shortened if need be so that it ends well before the watchdog looks.
    pub fn short_of_a_stall(&self, wait: Duration) -> Duration {
        match self.first_deadline() {
            Some(deadline) => wait.min(deadline / 2),
            None => wait,
        }
    }
}

fn backend_of_library_variable(name: &str, backends: &[BackendName]) -> Result<&'static str, String> {
    let mut known = NAMES.to_owned();
    for backend in backends {
        if backend.has_library {
            let variable = library_variable(backend.name);
            if variable == name {
                return Ok(backend.name);
            }
            known += &format!(", {}", &variable[PREFIX.len()..]);
        }
    }
    Err(format!("there is no such setting. After {PREFIX} comes one of {known}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const BACKENDS: [BackendName; 2] =
        [BackendName { name: "wire", has_library: false }, BackendName { name: "pmix", has_library: true }];

    fn read(variables: &[(&str, &str)], privileged: bool) -> Settings {
        let variables =
            variables.iter().map(|(name, value)| (format!("{PREFIX}{name}").into(), value.into()));
        Settings::read(variables, privileged, &BACKENDS)
    }

    #[test]
    fn values_are_read_as_people_type_them() {
        let settings = read(
            &[
                ("TRACE", " YES "),
                ("STALL", "1.5 m"),
                ("TIMEOUT", "90S"),
                ("BACKEND", "PMIx, wire"),
                ("PAUSE", "0, 4-7"),
                ("VALUE_MAX", "4k"),
                ("TRACE_DIR", ""),
                ("LOG", "Debug"),
                ("KEEP_GOING", "True "),
                ("PORTS", " 5000 - 5010"),
                ("WORKAROUNDS", "Automatic, -cray_swap_hosts"),
            ],
            false,
        );
        assert_eq!(settings.problems, [""; 0]);
        assert_eq!((settings.trace, settings.keep_going), (Some(TraceStyle::Text), Some(true)));
        assert_eq!([settings.stall, settings.timeout], [Some(Duration::from_secs(90)); 2]);
        assert_eq!(settings.backends, ["pmix", "wire"]);
        assert_eq!((settings.pause.to_string().as_str(), settings.value_max), ("0,4-7", 4096));
        assert_eq!((settings.trace_dir, settings.ports), (None, Some(5000..=5010)));
    }

    #[test]
    fn each_bad_setting_is_named_and_leaves_the_default() {
        let bad = [
            ("TRACE", "maybe"),
            ("TRACE_RANKS", "7-1"),
            ("STALL", "-3"),
            ("TIMEOUT", "1e99"),
            ("BACKEND", "pmx"),
            ("WORKAROUNDS", "mpich-early-limit"),
            ("VALUE_MAX", "3"),
            ("LOG", "loud"),
            ("KEEP_GOING", "2"),
            ("PORTS", "5010-5000"),
            ("PORTS", "0-10"),
            ("PORTS", "60000-70000"),
            ("TRCE", "1"),
            ("WIRE_LIBRARY", "lib.so"),
        ];
        let settings = read(&bad, false);
        assert_eq!(settings.problems.len(), bad.len());
        for ((name, value), problem) in bad.iter().zip(&settings.problems) {
            assert!(problem.contains(&format!("PMISHIM_{name}=\"{value}\"")), "{problem}");
        }
        assert_eq!((settings.stall, settings.value_max), (Some(Duration::from_secs(30)), 1024));
    }

    #[test]
    fn a_privileged_process_takes_no_file_names() {
        let settings = read(&[("TRACE_DIR", "/tmp/t"), ("PMIX_LIBRARY", "/tmp/l.so"), ("TRACE", "1")], true);
        assert_eq!((&settings.trace_dir, settings.library("pmix")), (&None, None));
        assert_eq!((settings.trace, settings.problems.len()), (Some(TraceStyle::Text), 2));
    }
}

//! The variables of this process, or of another.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};

use crate::sys::procfs;

pub enum Environment {
    /// Read at each question, since a program may set variables between its first PMI call and init.
    Own,
    Other(HashMap<OsString, OsString>),
}

pub const OWN: &Environment = &Environment::Own;

impl Environment {
    /// What the program of process `pid` was started with; empty where /proc is closed to us. This waits while
    /// that process is stuck in `execve` or in a page fault.
    pub fn of(pid: u32) -> Self {
        Self::Other(procfs::environment(pid).unwrap_or_default())
    }

    /// The variable's text, unless it is unset or empty.
    pub fn variable(&self, name: &str) -> Option<String> {
        let value = match self {
            Self::Own => std::env::var_os(name)?,
            Self::Other(variables) => variables.get(OsStr::new(name))?.clone(),
        };
        if value.is_empty() { None } else { Some(value.to_string_lossy().into_owned()) }
    }

    pub fn is_set(&self, name: &str) -> bool {
        self.variable(name).is_some()
    }

    pub fn number(&self, name: &str) -> Option<u32> {
        self.variable(name)?.trim().parse().ok()
    }

    /// The text of the first of `names` that is set.
    pub fn first_variable(&self, names: &[&str]) -> Option<String> {
        names.iter().find_map(|name| self.variable(name))
    }

    /// From text such as `A=1 B=2`.
    #[cfg(test)]
    pub fn with(assignments: &str) -> Self {
        let pairs = assignments.split_whitespace().map(|word| word.split_once('=').unwrap());
        Self::Other(pairs.map(|(name, value)| (name.into(), value.into())).collect())
    }
}

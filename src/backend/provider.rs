//! A back end before it has joined the job: its evidence, its library, and joining.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Backend;
use super::keyed::PutHistory;
use super::search::Search;
use crate::model::error::{Error, Result};
use crate::observe::Observer;
use crate::observe::watchdog::{Scope, Watch};
use crate::settings::Settings;
use crate::settings::workaround::Planned;
use crate::sys::loader::Library;

/// What the environment says for or against a back end, in words.
pub enum Evidence {
    Found(String),
    Missing(String),
    /// Left over from another launch.
    Stale(String),
    /// It is this launch's back end, and it would hang.
    Broken(String),
}

/// A library that a back end can use.
pub struct Opened {
    pub library: Library,
    pub file: PathBuf,
    pub version: String,
}

/// What a process keeps from one session to the next, because its launcher does too.
#[derive(Default)]
pub struct History {
    pub has_joined: bool,
    pub puts: Arc<PutHistory>,
}

/// What a back end has while it joins the job.
pub struct Joining<'a> {
    pub backend: &'static str,
    pub observer: &'a Observer,
    pub history: &'a History,
    pub watch: &'a Watch<'a>,
    pub workarounds: &'a [Planned],
    pub opened: Option<Opened>,
}

impl Joining<'_> {
    /// Tells the watchdog what is happening, and what to try if it never ends.
    pub fn announce(&self, doing: &str, scope: Scope, advice: &'static str) {
        self.watch.update(|wait| {
            wait.detail = format!("while {doing}");
            wait.backend = self.backend;
            wait.scope = scope;
            wait.advice = advice;
        });
    }

    /// What the provider's search has found.
    pub fn take_library(&mut self) -> Result<Opened> {
        self.opened.take().ok_or_else(|| Error::failed("no library was searched for"))
    }
}

pub trait Provider: Sync {
    /// As `PMISHIM_BACKEND` spells it.
    fn name(&self) -> &'static str;

    fn evidence(&self, settings: &Settings) -> Evidence;

    /// Whether its evidence means that the launcher offers it, so that having no library is worth a warning.
    fn is_launchers_offer(&self) -> bool {
        true
    }

    /// Whether joining makes this process a rank of the launcher's job.
    fn takes_the_rank(&self) -> bool {
        true
    }

    /// Where its library may be, if it needs one.
    fn search(&self) -> Option<&'static Search> {
        None
    }

    fn workarounds(&self, _settings: &Settings) -> Vec<Planned> {
        Vec::new()
    }

    /// Loads a candidate and checks that it is of the right kind, without joining the job.
    fn open(&self, _settings: &Settings, _candidate: &Path) -> Result<Opened, String> {
        Err("this back end uses no library".to_owned())
    }

    fn connect(&self, joining: Joining<'_>) -> Result<Arc<dyn Backend>>;
}

//! Chooses the back end. `docs/backends.md` gives the rules.

use std::fmt::Write;
use std::path::PathBuf;
use std::sync::Arc;

use super::search::{Candidate, Search};
use super::{Backend, cray, pmix, singleton, vendor, wire};
use crate::model::error::{Error, Result};
use crate::observe::identity;
use crate::observe::watchdog::{Scope, Watch};
use crate::settings::launcher;
use crate::settings::workaround::{self, Planned};
use crate::settings::{self as config, BackendKind};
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

/// What a back end has while it joins the job.
pub struct Joining<'a> {
    kind: BackendKind,
    watch: &'a Watch,
    opened: Option<Opened>,
    pub workarounds: &'a [Planned],
}

impl Joining<'_> {
    /// Tells the watchdog what is happening, and what to try if it never ends.
    pub fn now(&self, doing: &str, scope: Scope, advice: &'static str) {
        self.watch.update(|wait| {
            (wait.detail, wait.backend, wait.scope, wait.advice) =
                (format!("while {doing}"), self.kind.name(), scope, advice);
        });
    }

    pub fn library(&mut self) -> Opened {
        self.opened.take().expect("a back end that searches is given what was found")
    }
}

pub trait Provider {
    fn evidence(&self) -> Evidence;

    /// Where its library may be, if it needs one.
    fn search(&self) -> Option<&'static Search> {
        None
    }

    fn workarounds(&self) -> Vec<Planned> {
        Vec::new()
    }

    /// Loads a candidate and checks that it is of the right kind, without joining the job.
    fn open(&self, _candidate: &Candidate) -> Result<Opened, String> {
        Err("this back end uses no library".to_owned())
    }

    fn connect(&self, joining: Joining<'_>) -> Result<Arc<dyn Backend>>;
}

pub fn provider(kind: BackendKind) -> &'static dyn Provider {
    match kind {
        BackendKind::Wire => &wire::Wire,
        BackendKind::Pmix => &pmix::Pmix,
        BackendKind::Cray => &cray::Cray,
        BackendKind::Libpmi2 => &vendor::Api::Pmi2,
        BackendKind::Libpmi => &vendor::Api::Pmi1,
        BackendKind::Singleton => &singleton::Singleton,
    }
}

pub struct Chosen {
    pub kind: BackendKind,
    pub file: Option<PathBuf>,
    pub backend: Arc<dyn Backend>,
}

pub enum Failure {
    /// Nothing was started, so another attempt is safe.
    NoBackend(Error),
    /// A back end's init failed. No other is tried, or the ranks would split between them.
    Init(Error),
}

pub fn connect(watch: &Watch) -> Result<Chosen, Failure> {
    let mut passed_over = String::new();
    // The back ends that the launcher offers and that could not be used, if a later one stands in.
    let mut setbacks = Vec::new();
    for &kind in &config::get().backends {
        let (name, provider) = (kind.name(), provider(kind));
        let mut pass_over = |why: &str| {
            log::info!("passing over {name}: {why}");
            _ = write!(passed_over, "\n  {name}: {why}");
        };
        let evidence = match provider.evidence() {
            Evidence::Found(evidence) => evidence,
            Evidence::Broken(why) => return Err(Failure::Init(Error::failed(format!("{name}: {why}")))),
            Evidence::Missing(why) => {
                pass_over(&why);
                continue;
            }
            Evidence::Stale(why) => {
                pass_over(&why);
                setbacks.push(format!("passed over {name}: {why}"));
                continue;
            }
        };
        let workarounds = provider.workarounds();
        let _variables = workaround::apply(&workarounds);
        let mut joining = Joining { kind, watch, opened: None, workarounds: &workarounds };
        let mut using = format!("using {name}, because {evidence}");
        match provider.search().map(|search| find_library(provider, search, &joining)).transpose() {
            Ok(found) => {
                joining.opened = found.map(|(opened, origin)| {
                    _ = write!(using, "; library {} ({}; {origin})", opened.file.display(), opened.version);
                    opened
                })
            }
            Err(why) => {
                pass_over(&why);
                if matches!(kind, BackendKind::Pmix | BackendKind::Cray)
                    || config::get().library(kind).is_some()
                {
                    setbacks.push(format!("passed over {name}: {why}"));
                }
                continue;
            }
        }
        if identity::speaks_for_job() {
            setbacks.iter().for_each(|setback| log::warn!("{setback}; using {name}"));
        }
        log::info!("{using}");
        let file = joining.opened.as_ref().map(|opened| opened.file.clone());
        return match provider.connect(joining) {
            Ok(backend) => Ok(Chosen { kind, file, backend }),
            Err(error) => Err(Failure::Init(Error::failed(format!("{name}: {error}")))),
        };
    }
    let advice = if launcher::slurm_step().is_some() { "Try srun --mpi=pmix or --mpi=pmi2. " } else { "" };
    let message =
        format!("no back end can start this process:{passed_over}\n{advice}`pmishim doctor` shows more");
    Err(Failure::NoBackend(Error::failed(message)))
}

fn find_library(
    provider: &dyn Provider,
    search: &Search,
    joining: &Joining<'_>,
) -> Result<(Opened, String), String> {
    const ADVICE: &str = "Either the file system is slow, or the library's constructor is waiting for \
        other ranks. Check that every node is up; `pmishim doctor` tries the library alone";
    let mut refusals: Vec<String> = Vec::new();
    for candidate in search.candidates(joining.kind) {
        joining.now(&format!("loading {}", candidate.path.display()), Scope::Node, ADVICE);
        joining.watch.before_loading();
        match provider.open(&candidate) {
            Ok(opened) => return Ok((opened, candidate.origin)),
            Err(why) if refusals.contains(&why) => {}
            Err(why) => {
                log::info!("not using a candidate for {}: {why}", joining.kind.name());
                refusals.push(why);
            }
        }
    }
    Err(format!("no usable library ({}). {}", refusals.join("; "), how_to_choose(joining.kind)))
}

pub fn how_to_choose(kind: BackendKind) -> String {
    format!("Set {} to the right file", kind.library_variable())
}

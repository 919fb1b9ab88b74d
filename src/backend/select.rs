//! Chooses the back end. `docs/backends.md` gives the rules.

use std::path::PathBuf;
use std::sync::Arc;

use super::provider::{Evidence, History, Joining, Opened, Provider};
use super::rank_lock::RankLock;
use super::search::Search;
use super::{Backend, table};
use crate::launcher;
use crate::model::error::Error;
use crate::observe::Observer;
use crate::observe::watchdog::{Scope, Watch};
use crate::settings::{self, workaround};
use crate::sys::resources;

pub struct Chosen {
    pub name: &'static str,
    pub file: Option<PathBuf>,
    pub backend: Arc<dyn Backend>,
    _rank_lock: Option<RankLock>,
}

impl Chosen {
    /// For a back end that is not chosen here, and has no library.
    pub fn new(name: &'static str, backend: Arc<dyn Backend>) -> Self {
        Self { name, file: None, backend, _rank_lock: None }
    }
}

pub enum Failure {
    /// Nothing was started, so another attempt is safe.
    NoBackend(Error),
    /// A back end's init failed. No other is tried, or the ranks would split between them.
    Init(Error),
}

struct Selection<'a> {
    observer: &'a Observer,
    history: &'a History,
    watch: &'a Watch<'a>,
    /// Each back end that was not used, with the reason.
    passed_over: Vec<String>,
    /// Those of them that the user would have expected to be used.
    setbacks: Vec<String>,
}

pub fn connect<'a>(
    observer: &'a Observer,
    history: &'a History,
    watch: &'a Watch<'a>,
) -> Result<Chosen, Failure> {
    let mut selection = Selection { observer, history, watch, passed_over: Vec::new(), setbacks: Vec::new() };
    let rank_lock = RankLock::take();
    for name in &observer.settings.backends {
        let Some(provider) = table::provider(name) else { continue };
        if provider.takes_the_rank() && rank_lock.is_err() {
            continue;
        }
        if let Some(mut chosen) = selection.try_provider(provider)? {
            if provider.takes_the_rank() {
                chosen._rank_lock = rank_lock.ok();
            }
            return Ok(chosen);
        }
    }
    let message = match rank_lock {
        Ok(_) => selection.explain_failure(),
        Err(refusal) => refusal,
    };
    Err(Failure::NoBackend(Error::failed(message)))
}

impl Selection<'_> {
    /// `None` if it is passed over.
    fn try_provider(&mut self, provider: &dyn Provider) -> Result<Option<Chosen>, Failure> {
        let name = provider.name();
        let Observer { settings, identity, .. } = self.observer;
        let evidence = match provider.evidence(settings) {
            Evidence::Found(evidence) => evidence,
            Evidence::Broken(why) => return Err(Failure::Init(Error::failed(format!("{name}: {why}")))),
            Evidence::Missing(why) => return Ok(self.pass_over(name, &why, false)),
            Evidence::Stale(why) => return Ok(self.pass_over(name, &why, true)),
        };
        let workarounds = provider.workarounds(settings);
        let _variables = workaround::apply(&workarounds);
        let mut joining = Joining {
            backend: name,
            observer: self.observer,
            history: self.history,
            watch: self.watch,
            workarounds: &workarounds,
            opened: None,
        };
        let mut decision = format!("using {name}, because {evidence}");
        let mut file = None;
        if let Some(search) = provider.search() {
            let (opened, origin) = match find_library(provider, search, &joining) {
                Ok(found) => found,
                Err(why) => {
                    let is_setback = provider.is_launchers_offer() || settings.library(name).is_some();
                    return Ok(self.pass_over(name, &why, is_setback));
                }
            };
            decision += &format!("; library {} ({}; {origin})", opened.file.display(), opened.version);
            file = Some(opened.file.clone());
            joining.opened = Some(opened);
        }
        if identity.reports_for_job() {
            for setback in &self.setbacks {
                log::warn!("passed over {setback}; using {name}");
            }
        }
        log::info!("{decision}");
        match provider.connect(joining) {
            Ok(backend) => Ok(Some(Chosen { name, file, backend, _rank_lock: None })),
            Err(error) => Err(Failure::Init(Error::failed(format!("{name}: {error}")))),
        }
    }

    fn pass_over(&mut self, name: &str, why: &str, is_setback: bool) -> Option<Chosen> {
        log::info!("passing over {name}: {why}");
        self.passed_over.push(format!("{name}: {why}"));
        if is_setback {
            self.setbacks.push(format!("{name}: {why}"));
        }
        None
    }

    fn explain_failure(&self) -> String {
        let advice =
            if launcher::slurm_step().is_some() { "Try srun --mpi=pmix or --mpi=pmi2. " } else { "" };
        let reasons = self.passed_over.join("\n  ");
        format!("no back end can start this process:\n  {reasons}\n{advice}`pmishim doctor` shows more")
    }
}

/// The first usable library, and where it was found.
fn find_library(
    provider: &dyn Provider,
    search: &Search,
    joining: &Joining<'_>,
) -> Result<(Opened, String), String> {
    const ADVICE: &str = "Either the file system is slow, or the library's constructor is waiting for \
        other ranks. Check that every node is up; `pmishim doctor` tries the library alone";
    let settings = &joining.observer.settings;
    let mut refusals: Vec<String> = Vec::new();
    for candidate in search.candidates(settings, provider.name()) {
        joining.announce(&format!("loading {}", candidate.path.display()), Scope::Node, ADVICE);
        joining.watch.before_loading();
        match provider.open(settings, &candidate.path) {
            Ok(opened) => return Ok((opened, candidate.origin)),
            Err(why) if refusals.contains(&why) => {}
            Err(why) => {
                log::info!("not using a candidate for {}: {why}", provider.name());
                refusals.push(why);
            }
        }
    }
    let advice = resources::shortage_or(&how_to_choose(provider.name()));
    Err(format!("no usable library ({}). {advice}", refusals.join("; ")))
}

pub fn how_to_choose(backend: &str) -> String {
    format!("Set {} to the right file", settings::library_variable(backend))
}

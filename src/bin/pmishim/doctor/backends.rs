//! The section on the back ends: which one `PMI_Init` would choose, and why not the others.

use std::path::{Path, PathBuf};

use pmishim::backend::provider::{Evidence, Provider};
use pmishim::backend::search::Candidate;
use pmishim::backend::{select, table};
use pmishim::settings::Settings;
use serde::Serialize;

use super::probe::{self, Failure};

#[derive(Serialize)]
pub struct Backend {
    name: &'static str,
    verdict: Verdict,
    reason: String,
    libraries: Vec<Library>,
    workarounds: Vec<String>,
    /// Whether the launcher has left any sign of it.
    #[serde(skip)]
    is_hinted_at: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Chosen,
    Fails,
    PassedOver,
    /// An earlier back end is chosen or fails.
    NotReached,
}

/// It has either a version or an error.
#[derive(Serialize)]
struct Library {
    path: PathBuf,
    origin: String,
    version: Option<String>,
    error: Option<String>,
    /// Whether loading it would take `PMI_Init` down.
    #[serde(skip)]
    is_fatal: bool,
}

/// In the order in which `PMI_Init` tries them.
pub fn examine_all(settings: &Settings) -> Vec<Backend> {
    let mut backends = Vec::new();
    let mut is_decided = false;
    for name in &settings.backends {
        let Some(provider) = table::provider(name) else { continue };
        let mut backend = Backend::examine(provider, settings);
        if backend.verdict != Verdict::PassedOver {
            if is_decided {
                backend.verdict = Verdict::NotReached;
            }
            is_decided = true;
        }
        backends.push(backend);
    }
    backends
}

pub fn chosen(backends: &[Backend]) -> Option<&'static str> {
    let backend = backends.iter().find(|backend| backend.verdict == Verdict::Chosen)?;
    Some(backend.name)
}

/// Without `is_verbose`, what was rejected is shown only where it may explain a fault.
pub fn describe_all(backends: &[Backend], is_verbose: bool) -> Vec<String> {
    let shows_all = is_verbose || chosen(backends).is_none();
    let mut lines = Vec::new();
    let mut is_decided = false;
    for backend in backends {
        if !shows_all && (is_decided || !backend.is_hinted_at) {
            continue;
        }
        is_decided = backend.verdict == Verdict::Chosen;
        lines.push(format!("{}: {}: {}", backend.name, backend.verdict.text(), backend.reason));
        for library in &backend.libraries {
            if shows_all || !is_decided {
                lines.push(format!("    {}", library.describe()));
            } else if library.error.is_none() {
                lines.push(format!("    {}", library.describe()));
                break;
            }
        }
        for workaround in &backend.workarounds {
            lines.push(format!("    workaround {workaround}"));
        }
    }
    lines
}

impl Backend {
    /// Judges the back end as if it came first.
    fn examine(provider: &dyn Provider, settings: &Settings) -> Self {
        let name = provider.name();
        let mut libraries: Vec<Library> = Vec::new();
        if let Some(search) = provider.search() {
            for candidate in search.candidates(settings, name) {
                let library = Library::probe(name, &candidate);
                if !libraries.iter().any(|known| library.repeats(known)) {
                    libraries.push(library);
                }
            }
        }
        let evidence = provider.evidence(settings);
        let is_hinted_at = !matches!(evidence, Evidence::Missing(_));
        let (verdict, reason) = judge(provider, evidence, &libraries);
        let mut workarounds = Vec::new();
        if verdict == Verdict::Chosen {
            workarounds = provider.workarounds(settings).iter().map(ToString::to_string).collect();
        }
        Self { name, verdict, reason, libraries, workarounds, is_hinted_at }
    }
}

fn judge(provider: &dyn Provider, evidence: Evidence, libraries: &[Library]) -> (Verdict, String) {
    let evidence = match evidence {
        Evidence::Found(evidence) => evidence,
        Evidence::Missing(why) | Evidence::Stale(why) => return (Verdict::PassedOver, why),
        Evidence::Broken(why) => return (Verdict::Fails, why),
    };
    if provider.search().is_none() {
        return (Verdict::Chosen, evidence);
    }
    let advice = select::how_to_choose(provider.name());
    for library in libraries {
        match &library.error {
            None => return (Verdict::Chosen, evidence),
            Some(why) if library.is_fatal => return (Verdict::Fails, format!("{why}. {advice}")),
            Some(_) => {}
        }
    }
    (Verdict::PassedOver, format!("{evidence}, but there is no usable library. {advice}"))
}

impl Verdict {
    fn text(self) -> &'static str {
        match self {
            Self::Chosen => "chosen",
            Self::Fails => "fails",
            Self::PassedOver => "passed over",
            Self::NotReached => "not reached",
        }
    }
}

impl Library {
    fn probe(backend: &str, candidate: &Candidate) -> Self {
        let mut library = Self {
            path: candidate.path.clone(),
            origin: candidate.origin.clone(),
            version: None,
            error: None,
            is_fatal: false,
        };
        match probe::load_in_child(backend, &candidate.path) {
            Ok(loaded) => {
                library.path = loaded.file;
                library.version = Some(loaded.version);
            }
            Err(Failure::Unusable(why)) => library.error = Some(why),
            Err(Failure::Fatal(why)) => {
                library.error = Some(why);
                library.is_fatal = true;
            }
        }
        library
    }

    /// Several names lead to one file, or to one error.
    fn repeats(&self, other: &Self) -> bool {
        is_same_file(&self.path, &other.path) || (self.error.is_some() && self.error == other.error)
    }

    fn describe(&self) -> String {
        match &self.version {
            Some(version) => format!("library {}: {version} ({})", self.path.display(), self.origin),
            None => format!("unusable: {} ({})", self.error.as_deref().unwrap_or_default(), self.origin),
        }
    }
}

fn is_same_file(first: &Path, second: &Path) -> bool {
    match (first.canonicalize(), second.canonicalize()) {
        (Ok(first), Ok(second)) => first == second,
        _ => false,
    }
}

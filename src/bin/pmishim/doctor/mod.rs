//! `pmishim doctor`.

mod clients;
pub mod probe;
mod program;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use pmishim::backend::cray::checks;
use pmishim::backend::select::{self, Evidence};
use pmishim::model::text::counted;
use pmishim::observe::identity;
use pmishim::settings::launcher;
use pmishim::settings::{self as config, BackendKind};
use serde::Serialize;

use crate::output;

/// Show what PMI_Init would do here and why, without joining the job
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pmishim doctor
  srun -n 1 --mpi=pmix pmishim doctor ./app

Run it under the launcher to see what a rank would see. The exit status is 1 if no back end could start, or
if PROGRAM lacks a library or a symbol.")]
pub struct Options {
    /// Also show which MPI and PMI libraries this program resolves to, and how to start it
    #[arg(value_hint = clap::ValueHint::CommandName)]
    program: Option<PathBuf>,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

/// Only these are shown, so that no secret is.
const EVIDENCE: &str = "PMI_FD PMI_PORT PMI_ID PMI_RANK PMI_SIZE PMI_JOBID PMI_CONTROL_PORT PMI_LIBRARY \
    I_MPI_PMI_LIBRARY PMIX_NAMESPACE PMIX_RANK PMIX_VERSION PMIX_GDS_MODULE PMIX_SECURITY_MODE \
    PMIX_MCA_gds PMIX_MCA_psec OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_SIZE JSM_NAMESPACE_RANK \
    JSM_NAMESPACE_SIZE SLURM_JOB_ID SLURM_STEP_ID SLURM_PROCID SLURM_STEP_NUM_TASKS FLUX_JOB_ID \
    FLUX_TASK_RANK FLUX_JOB_SIZE PALS_APID PALS_APINFO PALS_RANKID PALS_NODEID ALPS_APP_PE";
const NODES_SHOWN: usize = 16;

#[derive(Serialize)]
struct Findings {
    ok: bool,
    host: &'static str,
    /// The back end that `PMI_Init` would use.
    backend: Option<&'static str>,
    environment: BTreeMap<&'static str, String>,
    setting_problems: &'static [String],
    backends: Vec<Backend>,
    apinfo: Option<Apinfo>,
    clients: Vec<clients::Client>,
    program: Option<program::Program>,
}

#[derive(Serialize)]
struct Backend {
    name: &'static str,
    verdict: Verdict,
    reason: String,
    libraries: Vec<Library>,
    workarounds: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Chosen,
    Fails,
    PassedOver,
    NotReached,
}

#[derive(Serialize)]
struct Library {
    path: PathBuf,
    origin: String,
    version: Option<String>,
    error: Option<String>,
}

#[derive(Serialize)]
struct Apinfo {
    path: String,
    version: Option<i32>,
    size: Option<usize>,
    nodes: Vec<ApinfoNode>,
    findings: Vec<String>,
}

#[derive(Serialize)]
struct ApinfoNode {
    host: String,
    ranks: u32,
}

pub fn doctor(options: &Options) -> Result<ExitCode> {
    let program = options.program.as_deref().map(program::examine).transpose()?;
    let mut backends: Vec<Backend> = config::get().backends.iter().map(|&kind| examine(kind)).collect();
    let decisive = backends.iter().position(|backend| backend.verdict != Verdict::PassedOver);
    let later = backends.iter_mut().skip(decisive.map_or(usize::MAX, |index| index + 1));
    later
        .filter(|backend| backend.verdict != Verdict::PassedOver)
        .for_each(|backend| backend.verdict = Verdict::NotReached);

    let backend =
        backends.iter().find(|backend| backend.verdict == Verdict::Chosen).map(|backend| backend.name);
    let shown = EVIDENCE.split_whitespace().filter_map(|name| Some((name, launcher::variable(name)?)));
    let secret =
        launcher::variable("PMI_SHARED_SECRET").map(|_| ("PMI_SHARED_SECRET", "(set, not shown)".to_owned()));
    let findings = Findings {
        ok: backend.is_some() && program.as_ref().is_none_or(program::Program::can_start),
        host: identity::host(),
        backend,
        environment: shown.chain(secret).collect(),
        setting_problems: &config::get().problems,
        backends,
        apinfo: checks::inspect().map(decode),
        clients: clients::on_path(),
        program,
    };
    output::print_as(options.json, &findings, describe)?;
    Ok(output::exit_code(findings.ok))
}

fn examine(kind: BackendKind) -> Backend {
    let provider = select::provider(kind);
    let mut libraries: Vec<Library> = Vec::new();
    for candidate in provider.search().into_iter().flat_map(|search| search.candidates(kind)) {
        let (path, version, error) = match probe::load(kind, &candidate) {
            Ok(loaded) => (loaded.file, Some(loaded.version), None),
            Err(why) => (candidate.path, None, Some(why)),
        };
        // Several names lead to one file.
        let is_same = |known: &Library| {
            known.path.canonicalize().ok().is_some_and(|file| path.canonicalize().ok() == Some(file))
        };
        if !libraries.iter().any(|known| is_same(known) || error.is_some() && known.error == error) {
            libraries.push(Library { path, origin: candidate.origin, version, error });
        }
    }
    let first_loadable =
        libraries.iter().find(|library| library.error.as_ref().is_none_or(|why| why.contains(probe::FATAL)));
    let (verdict, reason) = match (provider.evidence(), first_loadable) {
        (Evidence::Missing(why) | Evidence::Stale(why), _) => (Verdict::PassedOver, why),
        (Evidence::Broken(why), _) => (Verdict::Fails, why),
        (Evidence::Found(_), Some(Library { error: Some(why), .. })) => {
            (Verdict::Fails, format!("{why}. {}", select::how_to_choose(kind)))
        }
        (Evidence::Found(evidence), None) if provider.search().is_some() => (
            Verdict::PassedOver,
            format!("{evidence}, but there is no usable library. {}", select::how_to_choose(kind)),
        ),
        (Evidence::Found(evidence), _) => (Verdict::Chosen, evidence),
    };
    let workarounds = if verdict == Verdict::Chosen { provider.workarounds() } else { Vec::new() };
    Backend {
        name: kind.name(),
        verdict,
        reason,
        libraries,
        workarounds: workarounds.iter().map(ToString::to_string).collect(),
    }
}

fn decode(inspection: checks::Inspection) -> Apinfo {
    let apinfo = inspection.apinfo.as_ref();
    let nodes = apinfo.into_iter().flat_map(|apinfo| apinfo.hosts.iter().zip(apinfo.ranks_per_node()));
    Apinfo {
        version: apinfo.map(|apinfo| apinfo.version),
        size: apinfo.map(|apinfo| apinfo.node_of_rank.len()),
        nodes: nodes.map(|(host, ranks)| ApinfoNode { host: host.clone(), ranks }).collect(),
        findings: inspection.findings.iter().map(|finding| finding.text().to_owned()).collect(),
        path: inspection.path,
    }
}

fn describe(findings: &Findings) -> Vec<String> {
    let mut lines = vec![match findings.backend {
        Some(name) => format!("On {}, PMI_Init would use the {name} back end.", findings.host),
        None => format!("On {}, PMI_Init would fail.", findings.host),
    }];
    let mut section = |heading: &str, body: Vec<String>| {
        if !body.is_empty() {
            lines.extend(
                [String::new(), heading.to_owned()]
                    .into_iter()
                    .chain(body.iter().map(|line| format!("  {line}"))),
            );
        }
    };
    section("Settings", findings.setting_problems.to_vec());
    let evidence: Vec<String> =
        findings.environment.iter().map(|(name, value)| format!("{name}={value}")).collect();
    section(
        "Launcher",
        if evidence.is_empty() {
            vec!["none of the launchers' variables is set".to_owned()]
        } else {
            evidence
        },
    );
    section("Back ends, in order", findings.backends.iter().flat_map(describe_backend).collect());
    section("Cray apinfo", findings.apinfo.iter().flat_map(describe_apinfo).collect());
    section("Clients on PATH", findings.clients.iter().flat_map(clients::Client::describe).collect());
    section("Program", findings.program.iter().flat_map(program::Program::describe).collect());
    lines
}

fn describe_backend(backend: &Backend) -> Vec<String> {
    let verdict = match backend.verdict {
        Verdict::Chosen => "chosen",
        Verdict::Fails => "fails",
        Verdict::PassedOver => "passed over",
        Verdict::NotReached => "not reached",
    };
    let libraries = backend.libraries.iter().map(|library| match (&library.version, &library.error) {
        (Some(version), _) => {
            format!("    library {}: {version} ({})", library.path.display(), library.origin)
        }
        (_, why) => format!("    unusable: {} ({})", why.as_deref().unwrap_or_default(), library.origin),
    });
    let workarounds = backend.workarounds.iter().map(|workaround| format!("    workaround {workaround}"));
    [format!("{}: {verdict}: {}", backend.name, backend.reason)]
        .into_iter()
        .chain(libraries)
        .chain(workarounds)
        .collect()
}

fn describe_apinfo(apinfo: &Apinfo) -> Vec<String> {
    let mut lines = vec![match apinfo.version.zip(apinfo.size) {
        Some((version, size)) => format!(
            "{}: version {version}, {} on {}",
            apinfo.path,
            counted(size, "rank"),
            counted(apinfo.nodes.len(), "node")
        ),
        None => apinfo.path.clone(),
    }];
    let nodes = apinfo
        .nodes
        .iter()
        .enumerate()
        .map(|(index, node)| format!("node {index}: {}, {}", node.host, counted(node.ranks, "rank")));
    lines.extend(
        nodes
            .take(NODES_SHOWN)
            .chain((apinfo.nodes.len() > NODES_SHOWN).then(|| "(--json lists every node)".to_owned())),
    );
    lines.extend(apinfo.findings.iter().map(|finding| format!("check: {finding}")));
    lines.extend(apinfo.findings.is_empty().then(|| "check: it agrees with this rank".to_owned()));
    lines
}

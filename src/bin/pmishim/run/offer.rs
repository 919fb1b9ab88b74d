//! Which protocols the program is offered, or whether it is left to its launcher.

use pmishim::backend::provider::Evidence;
use pmishim::backend::table;
use pmishim::front::pmix::Need;
use pmishim::front::table::Offer;
use pmishim::settings::Settings;
use pmishim::settings::launcher::{self, is_set};

use crate::client::{Client, Kind};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Serve {
    /// What the program speaks, or both if that cannot be told
    Auto,
    /// The PMI-1 and PMI-2 wire protocols
    Pmi,
    /// PMIx
    Pmix,
}

pub fn choose(serve: Serve, client: Option<&Client>) -> Offer {
    let need = Need {
        is_sure: serve == Serve::Pmix || client.is_some_and(speaks_only_pmix),
        may_be_partial: client.is_some_and(|client| client.kind == Kind::PmixClient),
        own_library: client.and_then(|client| client.libpmix.clone()),
    };
    match (serve, client) {
        (Serve::Pmi, _) => Offer { wire: true, pmix: None },
        (Serve::Pmix, _) => Offer { wire: false, pmix: Some(need) },
        // MPICH 5 refuses PMI_SIZE beside PMIX_NAMESPACE.
        (_, Some(client)) if is_mpich_on_pmix(client) => Offer { wire: false, pmix: Some(need) },
        (_, Some(client)) if has_no_use_for_pmix(client) => Offer { wire: true, pmix: None },
        _ => Offer { wire: true, pmix: Some(need) },
    }
}

pub fn speaks_only_pmix(client: &Client) -> bool {
    match client.kind {
        Kind::OpenMpi { .. } => !is_set_up_for_libpmi(client),
        Kind::PmixClient => client.is_certain,
        _ => is_mpich_on_pmix(client),
    }
}

fn has_no_use_for_pmix(client: &Client) -> bool {
    match client.kind {
        // Its own jobs would inherit the variables of our server.
        Kind::Flux => true,
        Kind::OpenMpi { .. } => is_set_up_for_libpmi(client),
        kind => client.is_certain && !kind.needs_pmix(),
    }
}

fn is_mpich_on_pmix(client: &Client) -> bool {
    let version = client.environment.variable("MPIR_CVAR_PMI_VERSION").unwrap_or_default();
    let has_chosen_pmix = client.libpmix.is_some() && (version == "x" || version == "pmix");
    client.kind == Kind::PmixOnlyMpich || (client.kind == Kind::Mpich && has_chosen_pmix)
}

/// Whether the user has set Open MPI 4 up to load our library. Flux itself sets the same, with its own.
fn is_set_up_for_libpmi(client: &Client) -> bool {
    let component = client.environment.variable("OMPI_MCA_pmix").unwrap_or_default();
    let is_chosen =
        ["flux", "s1", "s2"].iter().any(|name| component == *name && client.has_pmix_component(name));
    let pretends_to_be_flux = client.environment.has("FLUX_JOB_ID") && !is_set("FLUX_TASK_RANK");
    is_chosen || (pretends_to_be_flux && client.has_pmix_component("flux"))
}

/// Whether the launcher's own PMIx server suits the program. It offers more than ours: spawn, connections to
/// other jobs, and word of failed ranks. Slurm's offers none of that.
pub fn is_left_to_launcher(client: &Client, settings: &Settings) -> bool {
    let is_slurms = launcher::variable("PMIX_NAMESPACE").is_some_and(|name| name.starts_with("slurm.pmix."));
    let is_there =
        table::provider("pmix").is_some_and(|pmix| matches!(pmix.evidence(settings), Evidence::Found(_)));
    if !is_there || is_slurms || !speaks_only_pmix(client) {
        return false;
    }
    let is_open_mpi_4s = is_set("OMPI_MCA_orte_hnp_uri") && !is_set("PRTE_LAUNCHED");
    let is_watched = is_watched(settings);
    match client.kind {
        Kind::OpenMpi { major: ..=4 } if !is_open_mpi_4s && !is_set("JSM_JSRUN_PORT") => false,
        Kind::OpenMpi { major: 5.. } if is_open_mpi_4s => client.may_reach_other_jobs(),
        _ => !is_watched || client.may_reach_other_jobs(),
    }
}

/// Whether the user has asked for something that takes our server.
pub fn is_watched(settings: &Settings) -> bool {
    settings.trace.is_some()
        || settings.trace_dir.is_some()
        || settings.timeout.is_some()
        || (settings.stall.is_some() && is_set("PMISHIM_STALL"))
        || is_set("PMISHIM_PAUSE")
}

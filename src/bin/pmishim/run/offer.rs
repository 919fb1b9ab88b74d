//! Which protocols the program is offered, and by whom.

use pmishim::backend::provider::Evidence;
use pmishim::backend::table;
use pmishim::front::pmix::Need;
use pmishim::front::table::Offer;
use pmishim::launcher::{self, OWN, is_known_to_open_mpi_4, is_set, open_mpi};
use pmishim::settings::Settings;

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

/// What our own fronts offer, and whose PMIx server the program gets.
pub fn choose(serve: Serve, client: Option<&Client>, settings: &Settings) -> (Offer, PmixServer) {
    let mut offer = choose_protocols(serve, client);
    let server = if serve == Serve::Auto { choose_server(client, settings) } else { PmixServer::Ours };
    if server != PmixServer::Ours {
        offer.pmix = None;
    }
    (offer, server)
}

fn choose_protocols(serve: Serve, client: Option<&Client>) -> Offer {
    let need = Need {
        is_sure: serve == Serve::Pmix || client.is_some_and(speaks_only_pmix),
        may_be_partial: !client.is_some_and(|client| client.kind.is_mpi()),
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

/// Whose PMIx server the program gets, if it wants one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PmixServer {
    Ours,
    Launchers,
    /// The same, and the program needs nothing else of us.
    LaunchersAlone,
}

/// A launcher's own server offers more than ours: shared memory with spawned jobs, and word of failed ranks.
/// Slurm's offers none of that. The ranks of a job may run different programs, and must all get the same server.
fn choose_server(client: Option<&Client>, settings: &Settings) -> PmixServer {
    // The last question walks the process tree.
    if launcher::has_slurms_pmix()
        || client.is_some_and(has_no_use_for_pmix)
        || !launcher_offers_pmix(settings)
    {
        return PmixServer::Ours;
    }
    let client = client.filter(|client| speaks_only_pmix(client));
    let is_one_program = !open_mpi::has_several_programs(OWN);
    let needs_launcher = is_one_program && client.is_some_and(Client::may_reach_other_jobs);
    if is_watched(settings) && !needs_launcher {
        return PmixServer::Ours;
    }
    let starts_bare = client.is_some_and(|client| match client.kind {
        Kind::OpenMpi { major: ..=4 } => is_known_to_open_mpi_4(),
        // Under the mpirun of version 4 it gets the wrong neighbours, unless mpirun's own host has ranks.
        Kind::OpenMpi { .. } => !is_known_to_open_mpi_4() || needs_launcher,
        _ => true,
    });
    let is_certain = client.is_some_and(|client| client.is_certain);
    // The store of PMIx 3 and 4 admits one connection for each rank: ours or the program's.
    if launcher::pmix_admits_one_connection() {
        let steps_aside = starts_bare && is_one_program && (is_certain || needs_launcher);
        return if steps_aside { PmixServer::LaunchersAlone } else { PmixServer::Ours };
    }
    if starts_bare && is_certain { PmixServer::LaunchersAlone } else { PmixServer::Launchers }
}

fn launcher_offers_pmix(settings: &Settings) -> bool {
    table::provider("pmix").is_some_and(|pmix| matches!(pmix.evidence(settings), Evidence::Found(_)))
}

/// Whether the user has asked for something that takes our server.
pub fn is_watched(settings: &Settings) -> bool {
    settings.trace.is_some()
        || settings.trace_dir.is_some()
        || settings.appnum.is_some()
        || settings.timeout.is_some()
        || (settings.stall.is_some() && is_set("PMISHIM_STALL"))
        || is_set("PMISHIM_PAUSE")
}

//! The environment that the program gets.

use std::process::Command;

use pmishim::front::table::Offer;
use pmishim::launcher;
use pmishim::observe::identity::Identity;
use pmishim::settings;

use super::offer::PmixServer;
use crate::client::Client;
use crate::{embedded, variables};

/// Hides the launcher's variables, and points the program at our library.
pub fn prepare(program: &mut Command, identity: &Identity, server: PmixServer) {
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if is_hidden(&text) || (server == PmixServer::Ours && launcher::is_pmix_contact(&text)) {
            program.env_remove(&name);
        }
    }
    if server == PmixServer::Launchers
        && !launcher::is_known_to_open_mpi_4()
        && !launcher::is_set("OMPI_MCA_schizo")
    {
        // That component would make a job of one of each rank.
        program.env("OMPI_MCA_schizo", "^orte");
    }
    match embedded::unpacked() {
        Ok(folder) => {
            for setting in variables::settings(&folder) {
                program.env(setting.name, setting.applied());
            }
        }
        Err(error) => identity.say(&format!("the program gets PMI_FD but no PMI library: {error}")),
    }
}

/// An MPICH with several PMI clients uses the one that it was built to prefer, and version 5 refuses to
/// start if it sees the variables of two.
pub fn choose_mpich_client(
    program: &mut Command,
    offer: &Offer,
    server: PmixServer,
    client: Option<&Client>,
) {
    let has_a_choice = offer.pmix.is_some()
        || server == PmixServer::Launchers
        || client.is_some_and(|client| client.libpmix.is_some());
    if has_a_choice && !launcher::is_set("MPIR_CVAR_PMI_VERSION") {
        program.env("MPIR_CVAR_PMI_VERSION", if offer.wire { "1" } else { "x" });
    }
    if !offer.wire && server == PmixServer::Ours && !launcher::is_set("MPIR_CVAR_PMI_DISABLE_GROUP") {
        // It would take it for granted that some ranks can have a fence of their own.
        program.env("MPIR_CVAR_PMI_DISABLE_GROUP", "1");
    }
}

/// The launcher's variables, and our settings that would act a second time in the program.
fn is_hidden(name: &str) -> bool {
    if let Some(setting) = name.strip_prefix(settings::PREFIX) {
        return !matches!(setting, "STALL" | "TIMEOUT" | "VALUE_MAX" | "LOG" | "PMI2_INFO");
    }
    if name == "PMI_DEBUG" {
        return false;
    }
    ["PMI_", "PALS_", "ALPS_APP_"].iter().any(|prefix| name.starts_with(prefix))
}

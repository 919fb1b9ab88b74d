//! The environment that the program gets.

use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::process::Command;

use pmishim::front::pmix;
use pmishim::{launcher, settings};

use super::wrapper::Wrapper;
use crate::{embedded, variables};

pub enum Wire {
    Descriptor(RawFd),
    /// MPICH prefers `PMI_FD` even if that has been closed, so a program gets only one of the two.
    Port(SocketAddr),
}

/// Hides the launcher's servers, and points the program at our library and at the ways in.
pub fn prepare(program: &mut Command, wrapper: &Wrapper, wire: Option<Wire>, pmix: Option<SocketAddr>) {
    let keeps_launchers_pmix = wrapper.facts.joining.launchers_server().is_some();
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if is_hidden(&text) || (launcher::is_pmix_contact(&text) && !keeps_launchers_pmix) {
            program.env_remove(&name);
        }
    }
    offer_library(program, wrapper);
    let (local_rank, local_size) = wrapper.facts.joining.local_place(wrapper.process);
    if !wrapper.facts.starts_flux {
        tell_local_place(program, local_rank, local_size);
    }
    if let Some(address) = pmix {
        if keeps_launchers_pmix {
            redirect_launchers_pmix(program, address);
        } else {
            let place = wrapper.process.observer.identity.place();
            let namespace = &wrapper.facts.pmix_namespace;
            pmix::variables::set(program, namespace, place.rank, address, wrapper.folder.as_deref());
            let keeps_going = wrapper.process.observer.settings.keep_going == Some(true);
            pmix::variables::set_open_mpis_defaults(
                program,
                namespace,
                place.size.unwrap_or(1),
                local_size,
                keeps_going,
            );
        }
        choose_mpich_client(program, wrapper, wire.is_some());
    }
    if let Some(wire) = wire {
        offer_wire(program, wrapper, wire);
    }
}

/// For a program that has no launcher, and gets no server.
pub fn prepare_alone(program: &mut Command, wrapper: &Wrapper) {
    program.env_remove("PMISHIM_PAUSE");
    offer_library(program, wrapper);
}

fn offer_library(program: &mut Command, wrapper: &Wrapper) {
    match embedded::unpacked() {
        Ok(folder) => {
            for setting in variables::settings(&folder) {
                program.env(setting.name, setting.applied());
            }
        }
        Err(error) => {
            wrapper.process.observer.identity.say(&format!("the program gets no PMI library: {error}"))
        }
    }
    // Intel MPI would take our library for a libpmix, and crash.
    if launcher::variable("I_MPI_PMI").is_some_and(|protocol| protocol.trim().eq_ignore_ascii_case("pmix")) {
        program.env_remove("I_MPI_PMI");
    }
}

fn tell_local_place(program: &mut Command, rank: Option<u32>, size: Option<u32>) {
    for (rank_name, size_name) in launcher::local_place_variables() {
        program.envs(rank.map(|rank| (rank_name, rank.to_string())));
        program.envs(size.map(|size| (size_name, size.to_string())));
    }
}

fn offer_wire(program: &mut Command, wrapper: &Wrapper, wire: Wire) {
    let place = wrapper.process.observer.identity.place();
    match wire {
        Wire::Descriptor(descriptor) => program.env("PMI_FD", descriptor.to_string()),
        Wire::Port(address) => {
            program.env("PMI_PORT", address.to_string()).env("PMI_ID", place.rank.to_string())
        }
    };
    program.env("PMI_RANK", place.rank.to_string()).env("PMI_SIZE", place.size.unwrap_or(1).to_string());
    if wrapper.process.session().is_ok_and(|session| session.job.spawned) {
        program.env("PMI_SPAWNED", "1");
    }
}

/// The program reaches the launcher's server through our port, so that the agent knows who has begun.
fn redirect_launchers_pmix(program: &mut Command, address: SocketAddr) {
    for name in launcher::pmix::ADDRESS_VARIABLES {
        if let Some((server, _)) = launcher::variable(name).as_deref().and_then(|uri| uri.rsplit_once(';')) {
            program.env(name, format!("{server};tcp4://{address}"));
        }
    }
    if launcher::open_mpi::is_orte(launcher::OWN) {
        // The client may turn out to need our server, which has no other.
        program.env("PMIX_SECURITY_MODE", "native");
    }
    if !launcher::is_known_to_open_mpi_4() && !launcher::is_set("OMPI_MCA_schizo") {
        // That component would make a job of one of each rank.
        program.env("OMPI_MCA_schizo", "^orte");
    }
}

/// An MPICH with several PMI clients uses the one that it was built to prefer, and version 5 refuses to start if
/// it sees the variables of two. One that has only PMIx turns to that by itself. A value that was set for the
/// launcher's server may name a client that cannot reach ours.
fn choose_mpich_client(program: &mut Command, wrapper: &Wrapper, has_wire: bool) {
    program.env("MPIR_CVAR_PMI_VERSION", if has_wire { "1" } else { "x" });
    // Otherwise its MPI_Init would begin with a barrier among some ranks, and so would need links.
    let lacks_groups = match wrapper.process.session() {
        Ok(session) => !session.has_group_barriers(),
        Err(_) => !wrapper.facts.joining.has_launcher(),
    };
    if lacks_groups && !launcher::is_set("MPIR_CVAR_PMI_DISABLE_GROUP") {
        program.env("MPIR_CVAR_PMI_DISABLE_GROUP", "1");
    }
}

/// What leads to the launcher's server, and our settings that would act a second time in the program.
fn is_hidden(name: &str) -> bool {
    match name.strip_prefix(settings::PREFIX) {
        Some("STALL" | "TIMEOUT" | "KEEP_GOING" | "VALUE_MAX" | "LOG" | "PMI2_INFO" | "PORTS") => false,
        Some(_) => true,
        None => launcher::is_server_contact(name),
    }
}

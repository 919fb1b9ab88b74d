//! Tests of the library through its C interface, and of the command, under real launchers.

#![allow(unexpected_cfgs, reason = "inventory's macro names a system that this compiler does not know")]

mod harness;
#[macro_use]
mod runner;

mod abi;
mod bare_starts;
mod conformance;
mod containers;
mod cray;
mod debugging;
mod diagnosis;
mod doctor;
mod features;
mod first_cause;
mod flux;
mod hangs;
mod headers;
mod host_process;
mod identity;
mod inspect;
mod install;
mod layers;
mod links;
mod meetings;
mod mixed;
mod mpi;
mod mpi_features;
mod no_harm;
mod no_pmi;
mod node_folder;
mod one_library;
mod one_node;
mod own_launcher;
mod pairs;
mod peers;
mod plugins;
mod pmix;
mod pmix_departures;
mod pmix_host;
mod pmix_programs_in_turn;
mod programs;
mod properties;
mod report;
mod run;
mod run_costs;
mod run_faults;
mod run_limits;
mod run_open_mpi;
mod run_open_mpi_jobs;
mod run_pmi2;
mod run_pmix;
mod run_protocol;
mod run_signals;
mod run_strangers;
mod scale;
mod selection;
mod self_checks;
mod sites;
mod spawn;
mod stalls;
mod status;
mod trace;
mod unpacking;
mod vendor;
mod wire;

fn main() {
    runner::run_all()
}

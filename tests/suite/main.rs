//! Tests of the library through its C interface, and of the command, under real launchers.

#[macro_use]
mod harness;

mod abi;
mod conformance;
mod cray;
mod debugging;
mod doctor;
mod features;
mod flux;
mod install;
mod mpi;
mod pmix;
mod properties;
mod report;
mod run;
mod scale;
mod selection;
mod stalls;
mod trace;
mod wire;

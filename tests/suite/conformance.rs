//! The same cases, from `tests/c/conformance.c`, through both interfaces on every back end.

use crate::harness::{Launcher, Placement, Test, client};

fn conforms(launcher: Launcher) -> Test {
    let conformance = client("conformance");
    for (api, placement) in [
        ("1", Placement::UNEVEN),
        ("2", Placement::CYCLIC),
        ("1", Placement::CYCLIC),
        ("2", Placement::ONE_NODE),
    ] {
        launcher.with(placement).run(&[&conformance, api])?.all_ok().is_quiet();
    }
    let chosen = launcher.with(Placement::UNEVEN).env("PMISHIM_LOG", "info").run(&[&conformance, "2"])?;
    chosen.all_ok().says(&format!("using {}, because", launcher.backend()));
    Ok(())
}

tests!(
    fn singleton() {
        conforms(Launcher::None)?
    }
    fn open_mpi_4() {
        conforms(Launcher::OpenMpi4)?
    }
    fn open_mpi_5() {
        conforms(Launcher::OpenMpi5)?
    }
    fn open_mpi_4_0_2() {
        conforms(Launcher::OpenMpi402)?
    }
    fn slurm_pmix() {
        conforms(Launcher::SlurmPmix)?
    }
    fn slurm_wire() {
        conforms(Launcher::SlurmWire)?
    }
    fn slurm_libpmi() {
        conforms(Launcher::SlurmLibpmi)?
    }
    fn slurm_libpmi2() {
        conforms(Launcher::SlurmLibpmi2)?
    }
    fn hydra() {
        conforms(Launcher::Hydra)?
    }
    fn hydra_5() {
        conforms(Launcher::Hydra5)?
    }
    fn hydra_port() {
        conforms(Launcher::HydraPort)?
    }
    fn cray_stand_in() {
        conforms(Launcher::Cray)?
    }
    fn cray_stand_in_without_allgather() {
        conforms(Launcher::CrayWithoutAllgather)?
    }
);

//! A process joins the job that started it, and no other: ranks' children, and launchers inside launchers.

use crate::harness::Launcher::{self, *};
use crate::harness::{Job, Missing, Outcome, Placement, Test, client, on_path};

/// A job whose rank 1 runs the helper through `script`, in which `$HELPER` is the helper's command.
fn with_child(launcher: Launcher, script: &str) -> Result<Outcome, Missing> {
    let identity = client("identity");
    let job = launcher.with(Placement::Blocks(&[2, 1])).env("HELPER", &format!("{identity} helper"));
    job.env("PMISHIM_TIMEOUT", "10").time_limit(30).run(&[&identity, "parent", script])
}

fn the_child_is_refused(launcher: Launcher) -> Test {
    // The second one has lost its parent and its session by the time that it starts.
    for script in ["$HELPER", "setsid --fork sh -c 'sleep 0.1; exec $HELPER' | cat"] {
        let outcome = with_child(launcher, script)?;
        outcome.all_ok().prints("helper: init gave -1\n");
        let parent = outcome.stdout.lines().find_map(|line| line.strip_prefix("parent ")).unwrap();
        outcome.says(&format!("process {parent} ")).says("is already rank 1 of this job");
    }
    Ok(())
}

const HYDRA: &[&str] = &["mpiexec.hydra", "-launcher", "fork", "-n", "1"];
const HYDRA_PORT: &[&str] = &["mpiexec.hydra", "-launcher", "fork", "-pmi-port", "-n", "1"];
const OPEN_MPI: &[&str] = &["mpirun.openmpi", "-n", "1"];
const SRUN_PMI2: &[&str] = &["srun", "-Q", "--mpi=pmi2", "-n1"];
const SRUN_PMIX: &[&str] = &["srun", "-Q", "--mpi=pmix", "-n1"];

/// `outer` starts one rank, which is the launcher `inner`.
fn nested(outer: &[&str], inner: Launcher, command: &[&str]) -> Result<Outcome, Missing> {
    on_path(outer[0])?;
    let job = inner.with(Placement::Blocks(&[2])).env("PMISHIM_LOG", "info");
    job.env("PMISHIM_TIMEOUT", "10").time_limit(30).run_inside(outer, command)
}

fn joins_the_inner_job(outer: &[&str], inner: Launcher) -> Test {
    let outcome = nested(outer, inner, &[&client("flux_replay")])?;
    outcome.all_ok().says(&format!("using {}, because", inner.backend()));
    Ok(())
}

const OWN_SOCKET: &str = "is a socket that this process made itself";

tests!(
    fn a_ranks_child_is_refused_under_open_mpi_4() {
        the_child_is_refused(OpenMpi4)?
    }
    fn a_ranks_child_is_refused_under_open_mpi_5() {
        the_child_is_refused(OpenMpi5)?
    }
    fn a_ranks_child_is_refused_under_slurm_pmix() {
        the_child_is_refused(SlurmPmix)?
    }
    fn a_ranks_child_is_refused_under_slurm_wire() {
        the_child_is_refused(SlurmWire)?
    }
    fn a_ranks_child_is_refused_under_slurm_libpmi() {
        the_child_is_refused(SlurmLibpmi)?
    }
    fn a_ranks_child_is_refused_under_hydra() {
        the_child_is_refused(Hydra)?
    }
    fn a_ranks_child_is_refused_under_hydra_port() {
        the_child_is_refused(HydraPort)?
    }

    fn a_ranks_child_may_run_alone_on_request() {
        for launcher in [OpenMpi4, Hydra, SlurmLibpmi] {
            let outcome = with_child(launcher, "PMISHIM_BACKEND=singleton $HELPER")?;
            outcome.all_ok().prints("helper: rank 0 of 1\n").never("is already rank");
        }
    }

    fn open_mpi_inside_hydra() {
        joins_the_inner_job(HYDRA_PORT, OpenMpi4)?;
        joins_the_inner_job(HYDRA, OpenMpi4)?;
    }
    fn srun_inside_hydra() {
        joins_the_inner_job(HYDRA_PORT, SlurmPmix)?;
        joins_the_inner_job(HYDRA_PORT, SlurmLibpmi)?;
    }
    fn hydra_inside_srun() {
        joins_the_inner_job(SRUN_PMI2, HydraPort)?;
        joins_the_inner_job(SRUN_PMI2, Hydra)?;
    }
    fn srun_without_a_plugin_inside_a_pmix_launcher() {
        joins_the_inner_job(OPEN_MPI, SlurmLibpmi)?;
    }
    fn hydra_inside_a_pmix_launcher() {
        joins_the_inner_job(OPEN_MPI, Hydra)?;
        joins_the_inner_job(SRUN_PMIX, HydraPort)?;
    }

    fn a_stale_pmi_fd_never_leads_to_the_programs_own_socket() {
        nested(HYDRA, SlurmPmix, &[&client("identity"), "own-socket"])?.all_ok().says("using pmix, because");
    }

    fn the_programs_own_socket_is_named_when_no_launcher_is_left() {
        let job =
            Job::alone().env("PMI_FD", "9").env("PMI_RANK", "0").env("PMISHIM_BACKEND", "wire,singleton");
        let command = [&client("identity"), "own-socket"];
        job.clone().env("PMI_SIZE", "1").run(&command)?.all_ok().says(OWN_SOCKET);
        job.env("PMI_SIZE", "4").run(&command)?.exits(1).prints("init gave -1").says(OWN_SOCKET);
    }
);

//! What `docs/starting.md` says of sessions, names and spawning, from `tests/c/mpi_features.c`. Every job is on two nodes.

use crate::harness::Launcher::{self, *};
use crate::harness::{
    Job, Missing, Outcome, PMISHIM, Placement, Test, client, compile, dependency, flags_of, words,
};
use crate::run_protocol::RAW_CLIENT;

const WITH_SPAWN: &str = "session names spawn spawn-multiple mpmd";
const WITHOUT_SPAWN: &str = "session names mpmd";
const MPI4PY: &str = "from mpi4py import MPI; world = MPI.COMM_WORLD; \
    print(f'mpi4py ok {world.rank}/{world.allreduce(1)}\\n', end='')";

/// An MPI library under one launcher.
struct Column {
    /// The folders that `ci/install-deps` gives the library and its mpi4py.
    prefix: &'static str,
    python_prefix: &'static str,
    launcher: Launcher,
    /// What comes before the program: nothing under the library's own launcher.
    wrapper: String,
}

impl Column {
    fn mpich(launcher: Launcher) -> Self {
        let wrapper = if launcher == Hydra5 { String::new() } else { format!("{PMISHIM} run --") };
        Self { prefix: "mpich5", python_prefix: "mpi4py", launcher, wrapper }
    }

    fn open_mpi(launcher: Launcher) -> Self {
        let wrapper = if launcher == OpenMpi5 { String::new() } else { format!("{PMISHIM} run --") };
        Self { prefix: "ompi5", python_prefix: "mpi4py-ompi", launcher, wrapper }
    }

    /// Spawned jobs get the launcher's environment.
    fn job(&self, placement: Placement) -> Job {
        // With UCX, MPICH's ports do not fit MPI_MAX_PORT_NAME.
        let job = self.launcher.with(placement).launcher_env("MPIR_CVAR_CH4_NETMOD", "ofi");
        let job = job.launcher_env("OMPI_MCA_pml", "ob1").launcher_env("OMPI_MCA_mpi_yield_when_idle", "1");
        let job = job.launcher_env("FI_PROVIDER", "tcp").env("LD_LIBRARY_PATH", "").time_limit(60);
        match self.launcher {
            SlurmWire => job.launcher_env("SLURM_OVERLAP", "1"),
            _ => job,
        }
    }

    fn command(&self, features: &str) -> Result<String, Missing> {
        Ok(format!("{} {} {features}", self.wrapper, built_with("mpi_features", self.prefix)?))
    }

    /// Ranks 0 and 1 are one program of the job, and rank 2 is another.
    fn has(&self, features: &str) -> Test {
        let command = self.command(features)?;
        if matches!(self.launcher, SlurmWire | SlurmPmix) {
            let plugin = if self.launcher == SlurmWire { "pmi2" } else { "pmix" };
            let script = format!(
                "printf '0-1 %s\\n2 %s\\n' \"$0\" \"$0\" >programs; srun -Q --mpi={plugin} -N2 -n3 --multi-prog programs"
            );
            let outcome =
                self.job(Placement::Blocks(&[2, 1])).run_inside(&["sh", "-c", &script, &command], &[])?;
            all_have(&outcome, features, 3);
            return Ok(());
        }
        let host = if self.launcher.backend() == "pmix" { "--host n2:2" } else { "" };
        let line = words(&format!("{command} : -n 1 {host} env LD_LIBRARY_PATH= {command}"));
        let outcome = self.job(Placement::Blocks(&[1, 1])).run(&borrowed(&line))?;
        all_have(&outcome, features, 3);
        outcome.prints("rank 1 is in program 0").prints("rank 2 is in program 1");
        Ok(())
    }

    /// Ranks 0 and 2, on different nodes, make a communicator that rank 1 never hears of.
    fn has_subsets(&self) -> Test {
        let job = self.job(Placement::Blocks(&[2, 1]));
        all_have(&job.run(&borrowed(&words(&self.command("subset")?)))?, "subset", 3);
        Ok(())
    }

    fn has_mpi4py(&self) -> Test {
        let mut line = words(&self.wrapper);
        line.extend([dependency(&format!("{}/bin/python", self.python_prefix))?, "-c".into(), MPI4PY.into()]);
        all_have(&self.job(Placement::Blocks(&[1, 1])).run(&borrowed(&line))?, "mpi4py", 2);
        Ok(())
    }
}

fn borrowed(line: &[String]) -> Vec<&str> {
    line.iter().map(String::as_str).collect()
}

fn all_have(outcome: &Outcome, features: &str, size: u32) {
    outcome.exits(0).never("pmishim[");
    for feature in words(features) {
        for rank in 0..size {
            outcome.prints_times(&format!("{feature} ok {rank}/{size}"), 1);
        }
    }
}

fn built_with(source: &str, prefix: &str) -> Result<String, Missing> {
    Ok(compile(source, &format!("{source}-{prefix}"), &flags_of(prefix)?))
}

fn mpich_has(launcher: Launcher, features: &str) -> Test {
    let column = Column::mpich(launcher);
    column.has(features)?;
    column.has_mpi4py()
}

fn open_mpi_has(launcher: Launcher, features: &str) -> Test {
    let column = Column::open_mpi(launcher);
    column.has(features)?;
    column.has_subsets()?;
    column.has_mpi4py()
}

tests!(
    fn mpich_under_its_own_launcher() {
        mpich_has(Hydra5, WITH_SPAWN)?
    }
    fn mpich_under_an_older_hydra() {
        mpich_has(Hydra, WITH_SPAWN)?
    }
    fn mpich_under_open_mpi_4() {
        mpich_has(OpenMpi4, WITH_SPAWN)?
    }
    fn mpich_under_open_mpi_5() {
        mpich_has(OpenMpi5, WITH_SPAWN)?
    }
    fn mpich_under_slurms_pmi2() {
        mpich_has(SlurmWire, WITH_SPAWN)?
    }
    fn mpich_under_slurms_pmix() {
        mpich_has(SlurmPmix, WITHOUT_SPAWN)?
    }

    /// Its spawn sometimes hangs on two nodes, so `run_open_mpi` tests that on one.
    fn open_mpi_under_its_own_launcher() {
        open_mpi_has(OpenMpi5, WITHOUT_SPAWN)?
    }
    fn open_mpi_under_hydra() {
        open_mpi_has(Hydra5, WITH_SPAWN)?
    }
    fn open_mpi_under_slurms_pmi2() {
        open_mpi_has(SlurmWire, WITH_SPAWN)?
    }
    fn open_mpi_under_slurms_pmix() {
        open_mpi_has(SlurmPmix, WITHOUT_SPAWN)?
    }

    fn mpichs_spawn_fails_at_once_where_the_launcher_cannot() {
        let column = Column::mpich(SlurmPmix);
        let outcome =
            column.job(Placement::Blocks(&[1])).run(&borrowed(&words(&column.command("spawn")?)))?;
        outcome.fails().says("Open MPI's mpirun and srun --mpi=pmi2 can spawn");
    }

    fn only_a_client_on_the_port_is_told_pmi_1_2() {
        let program = client("wire_groups");
        let two_nodes = |launcher: Launcher| launcher.with(Placement::Blocks(&[2, 2])).time_limit(30);
        for launcher in [SlurmWire, OpenMpi4, SlurmPmix] {
            let outcome = two_nodes(launcher).run(&[PMISHIM, "run", &program])?;
            outcome.all_ok().is_quiet().prints("pmi_version=1 pmi_subversion=2\n");
        }
        let script = format!("{RAW_CLIENT} echo \"$reply\"; ask cmd=finalize");
        let like_flux = Job::alone().run(&[PMISHIM, "run", "--serve=pmi", "bash", "-c", &script])?;
        like_flux.exits(0).prints("pmi_version=1 pmi_subversion=1\n");
    }

    /// MPICH would take any reply for success.
    fn a_group_that_cannot_meet_ends_the_job() {
        let program = client("wire_groups");
        let job = Job::alone().time_limit(30);
        job.run(&[PMISHIM, "run", "--appnum=0", &program, "0,7:1"])?
            .exits(1)
            .says("a barrier failed: a group must hold");
        job.run(&[PMISHIM, "run", "--appnum=0", &program, "0,x"])?
            .exits(125)
            .says("which is no group with a tag");
    }
);

//! `doctor PROGRAM` must say what really happens when the program is started without `pmishim run`.

use crate::harness::Launcher::{self, *};
use crate::harness::{Job, LIBRARY, PMISHIM, Placement, Test};
use crate::mpi::{built_with, built_with_debians, intel};
use crate::programs::Workshop;

const ONE_RANK: Placement = Placement::Blocks(&[1]);

/// Its arguments start the ranks. It prints a line for each program: doctor's status and how many ranks
/// found a world of two.
const DRIVER: &str = r#"
    for program in $PROGRAMS; do
        "$@" sh -c '"$0" doctor "$1" >verdict.$$; echo "status $?"' "$PMISHIM" "$program" >doctor 2>&1
        "$@" "$program" >ranks 2>&1
        echo "${program##*/}: doctor $(grep ^status doctor | sort -u), $(grep -c '^rank . of 2' ranks) ranks joined"
        cat verdict.* ranks >&2; rm verdict.*
    done
"#;

fn only_these_start(launcher: Launcher, starting: &[&str]) -> Test {
    let programs = [
        built_with_debians("ompi-c")?,
        built_with("ompi5")?,
        built_with_debians("mpich")?,
        built_with("mpich5")?,
        built_with("impi")?,
    ];
    let outcome = intel(launcher.with(Placement::Blocks(&[2])))
        .env("LD_LIBRARY_PATH", "")
        .env("OMPI_MCA_pml", "ob1")
        .env("OMPI_MCA_btl", "self,tcp")
        .launcher_env("PROGRAMS", &programs.join(" "))
        .launcher_env("PMISHIM", PMISHIM)
        .run_inside(&["sh", "-c", DRIVER, "sh"], &[])?;
    for name in ["ompi-c", "ompi5", "mpich", "mpich5", "impi"] {
        let result = if starting.contains(&name) { "status 0, 2" } else { "status 1, 0" };
        outcome.prints_times(&format!("allreduce-{name}: doctor {result} ranks joined"), 1);
    }
    Ok(())
}

tests!(
    fn under_open_mpi_4() {
        only_these_start(OpenMpi4, &["ompi-c", "ompi5"])?
    }
    fn under_open_mpi_5() {
        only_these_start(OpenMpi5, &["ompi5"])?
    }
    fn under_hydra() {
        only_these_start(Hydra, &["mpich", "mpich5", "impi"])?
    }
    fn under_slurm_with_pmix() {
        only_these_start(SlurmPmix, &["ompi-c", "ompi5", "impi"])?
    }
    fn under_slurm_with_pmi2() {
        only_these_start(SlurmWire, &["mpich", "mpich5", "impi"])?
    }
    fn under_slurm_with_none() {
        only_these_start(SlurmLibpmi, &[])?
    }

    fn the_verdict_and_the_command_come_first() {
        let program = built_with("ompi5")?;
        let outcome = SlurmWire.with(ONE_RANK).run(&[PMISHIM, "doctor", &program, "a b"])?;
        let typed = format!("{program} 'a b'");
        let lines: Vec<&str> = outcome.exits(1).stdout.lines().collect();
        assert!(lines[0].starts_with(&format!("{typed} is Open MPI 5, and would go wrong")), "{outcome}");
        assert_eq!(lines[1], format!("Type: LAUNCHER pmishim run -- {typed}"));
    }

    fn a_shell_in_an_allocation_is_no_launcher() {
        let job = Job::alone().env("SLURM_JOB_ID", "7").env("SLURM_STEP_ID", "4294967290");
        let findings = job.run(&[PMISHIM, "doctor", &built_with("ompi5")?, "--json"])?.json();
        assert_eq!(findings["verdict"]["start"], "no_launcher");
    }

    fn a_variable_that_names_pmishim_counts() {
        let job = OpenMpi4.with(ONE_RANK).env("I_MPI_PMI_LIBRARY", LIBRARY);
        job.run(&[PMISHIM, "doctor", &built_with("impi")?])?.exits(0).prints("starts as typed");
    }

    fn one_rank_without_a_server_is_no_sign_that_pmishim_would_fail() {
        let job = SlurmLibpmi.with(ONE_RANK);
        let doctor = [PMISHIM, "doctor", &built_with("impi")?];
        job.run(&doctor)?.exits(1).prints("Type: LAUNCHER pmishim run").never("no back end");
        job.env("I_MPI_PMI_LIBRARY", LIBRARY).run(&doctor)?.exits(0).prints("run doctor on two");
    }

    fn a_linked_mpich_5_needs_its_variable_under_pmix() {
        let workshop = Workshop::with(
            "mpi lib -DMPICH $LIBRARY; ln -s $LIBRARY lib/libpmishim.so.0
            program app lib/libmpi.so.1",
        )?;
        let doctor = [PMISHIM, "doctor", &format!("{}/app", workshop.folder)];
        SlurmPmix.with(ONE_RANK).run(&doctor)?.exits(1).prints("MPIR_CVAR_PMI_VERSION=1");
        SlurmPmix.with(ONE_RANK).env("MPIR_CVAR_PMI_VERSION", "1").run(&doctor)?.exits(0).prints("starts as");
        SlurmWire.with(ONE_RANK).run(&doctor)?.exits(0).prints("starts as typed");
    }
);

//! Real MPI libraries. Each would also exit 0 as N jobs of size 1, so every test asserts the sizes.

use crate::harness::Launcher::{self, *};
use crate::harness::{
    Job, LIBRARY, Missing, Outcome, PMISHIM, Placement, Test, compile, flags_of, pkg_config,
};

pub fn built_with(prefix: &str) -> Result<String, Missing> {
    Ok(compile("allreduce", &format!("allreduce-{prefix}"), &flags_of(prefix)?))
}

pub fn built_with_debians(package: &str) -> Result<String, Missing> {
    Ok(compile("allreduce", &format!("allreduce-{package}"), &pkg_config(&["--cflags", "--libs", package])?))
}

fn has_the_right_world(outcome: &Outcome, placement: Placement) {
    let size = placement.size();
    let local_sizes = placement.counts().iter().flat_map(|&count| std::iter::repeat_n(count, count as usize));
    for (rank, local_size) in local_sizes.enumerate() {
        outcome
            .exits(0)
            .prints(&format!("rank {rank} of {size}, {local_size} here, sum {}\n", size * (size - 1) / 2));
    }
}

/// `function` must show in the trace, or the MPI library has found another way.
fn reduces(launcher: Launcher, configure: impl Fn(Job) -> Job, program: &str, function: &str) -> Test {
    let mut placements = vec![Placement::UNEVEN];
    // A job of one node has its barriers in shared memory, whatever its launcher.
    if launcher == OpenMpi4 {
        placements.push(Placement::ONE_NODE);
    }
    for placement in placements {
        let job =
            configure(launcher.with(placement)).env("PMISHIM_TRACE", "1").env("PMISHIM_TRACE_RANKS", "1");
        has_the_right_world(job.run(&[program])?.says(&format!("{function}() = ")), placement);
    }
    Ok(())
}

pub fn intel(job: Job) -> Job {
    job.env("I_MPI_THREAD_YIELD", "2")
        .env("I_MPI_SPIN_COUNT", "1")
        .env("I_MPI_PIN", "0")
        .env("FI_PROVIDER", "tcp")
}

fn three_libraries_start(launcher: Launcher) -> Test {
    let loads_us = |job| intel(job).env("I_MPI_PMI_LIBRARY", LIBRARY);
    reduces(launcher, |job| loads_us(job).env("I_MPI_PMI", "pmi1"), &built_with("impi")?, "PMI_Init")?;
    reduces(launcher, loads_us, &built_with("impi")?, "PMI2_Init")?;
    reduces(launcher, |job| job.env("LD_PRELOAD", LIBRARY), &built_with("mpich321")?, "PMI_Init")?;
    let flux_component = |job: Job| {
        let job =
            job.env("FLUX_JOB_ID", "1").env("OMPI_MCA_pmix", "flux").env("FLUX_PMI_LIBRARY_PATH", LIBRARY);
        // Open MPI 5's daemons export their own library path.
        job.env("LD_LIBRARY_PATH", "").env("OMPI_MCA_mpi_yield_when_idle", "1")
    };
    reduces(launcher, flux_component, &built_with_debians("ompi-c")?, "PMI_Init")
}

fn mpich_starts_through_run(launcher: Launcher) -> Test {
    for program in [built_with_debians("mpich")?, built_with("mpich5")?] {
        let job = launcher.with(Placement::ONE_NODE).env("LD_LIBRARY_PATH", "");
        has_the_right_world(&job.run(&[PMISHIM, "run", "--", &program])?, Placement::ONE_NODE);
        job.run(&[PMISHIM, "run", "--", &program, "abort"])?.exits(42).says("aborting the job with code 42");
    }
    let job = launcher.with(Placement::UNEVEN).env("LD_LIBRARY_PATH", "");
    has_the_right_world(&job.run(&[PMISHIM, "run", "--", &built_with("mpich5")?])?, Placement::UNEVEN);
    Ok(())
}

tests!(
    fn three_libraries_under_open_mpi_4() {
        three_libraries_start(OpenMpi4)?
    }
    fn three_libraries_under_open_mpi_5() {
        three_libraries_start(OpenMpi5)?
    }
    fn three_libraries_under_slurm() {
        three_libraries_start(SlurmPmix)?
    }

    fn mpich_through_run_under_open_mpi_4() {
        mpich_starts_through_run(OpenMpi4)?
    }
    fn mpich_through_run_under_open_mpi_5() {
        mpich_starts_through_run(OpenMpi5)?
    }
    fn mpich_through_run_under_slurm() {
        mpich_starts_through_run(SlurmPmix)?
    }

    fn intel_mpi_through_run_and_on_other_back_ends() {
        let program = built_with("impi")?;
        for launcher in [OpenMpi4, Cray] {
            has_the_right_world(
                &intel(launcher.with(Placement::UNEVEN)).run(&[PMISHIM, "run", &program])?,
                Placement::UNEVEN,
            );
        }
        for launcher in [SlurmWire, SlurmLibpmi] {
            has_the_right_world(
                &intel(launcher.with(Placement::UNEVEN))
                    .env("I_MPI_PMI_LIBRARY", LIBRARY)
                    .run(&[&program])?,
                Placement::UNEVEN,
            );
        }
    }
);

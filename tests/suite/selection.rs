//! Which back end is chosen, and what is said when none can be.

use crate::harness::{Job, LIBRARY, Launcher, Placement, client, scratch, system_library};

tests!(
    fn a_batch_script_is_a_singleton_and_a_task_is_not() {
        let batch = Job::alone().env("SLURM_JOB_ID", "7").env("SLURM_NTASKS", "64").env("SLURM_PROCID", "0");
        batch.run(&[&client("flux_replay")])?.all_ok().is_quiet();
        batch.clone().env("SLURM_STEP_ID", "4294967290").run(&[&client("flux_replay")])?.all_ok().is_quiet();
        let task = batch.env("SLURM_STEP_ID", "0").env("PMISHIM_BACKEND", "wire,singleton");
        task.run(&[&client("flux_replay")])?
            .exits(99)
            .says("SLURM_PROCID=0, SLURM_NTASKS=64")
            .says("srun --mpi=pmix");
        task.env("PMISHIM_BACKEND", "singleton").run(&[&client("flux_replay")])?.all_ok();
    }

    fn when_nothing_works_one_message_lists_every_back_end() {
        let outcome = Job::alone()
            .env("OMPI_COMM_WORLD_RANK", "0")
            .env("OMPI_COMM_WORLD_SIZE", "4")
            .run(&[&client("flux_replay")])?;
        for backend in ["wire", "pmix", "cray", "libpmi2", "libpmi", "singleton"] {
            outcome.exits(99).says(&format!("]:   {backend}: "));
        }
    }

    fn an_absent_back_end_falls_through_to_the_next() {
        system_library("libpmi.so.0")?;
        let job = Launcher::SlurmPmix.with(Placement::UNEVEN).env("PMISHIM_PMIX_LIBRARY", "/absent.so");
        job.run(&[&client("flux_replay")])?
            .all_ok()
            .says("passed over pmix: no usable library")
            .says("; using libpmi\n");
    }

    fn a_failed_init_does_not_fall_through() {
        let job =
            Launcher::Cray.with(Placement::UNEVEN).env("STANDIN_FAULT", "fail").env("PMISHIM_LOG", "info");
        job.run(&[&client("flux_replay")])?
            .fails()
            .says("returned 1 on host n")
            .never("using libpmi")
            .never("ok ");
    }

    fn we_never_load_ourselves() {
        let (_guard, folder) = scratch();
        for (name, copy) in
            [("libpmi.so.0", true), ("libpmi.so", false), ("libpmi2.so.0", true), ("libpmi2.so", false)]
        {
            let path = format!("{folder}/{name}");
            if copy {
                std::fs::copy(LIBRARY, path).map(drop)
            } else {
                std::os::unix::fs::symlink(LIBRARY, path)
            }
            .unwrap();
        }
        for launcher in [Launcher::SlurmLibpmi, Launcher::SlurmLibpmi2] {
            let job =
                launcher.with(Placement::UNEVEN).env("LD_LIBRARY_PATH", &folder).env("PMISHIM_LOG", "info");
            job.run(&[&client("flux_replay")])?.all_ok().says("is pmishim itself").says("(Slurm's; ");
        }
        let job = Job::alone().env("PMISHIM_BACKEND", "libpmi").env("PMISHIM_LIBPMI_LIBRARY", LIBRARY);
        job.run(&[&client("flux_replay")])?.exits(99).says("is pmishim itself");
    }

    fn preloaded_over_the_vendors_library_we_use_that_copy() {
        let both = format!("{LIBRARY} {}", system_library("libpmi.so.0")?);
        let job =
            Launcher::SlurmLibpmi.with(Placement::CYCLIC).env("LD_PRELOAD", &both).env("PMISHIM_LOG", "info");
        job.run(&[&client("conformance")])?.all_ok().says("(Slurm's; already loaded)");
    }

    fn bad_settings_are_named_and_the_job_goes_on() {
        let job =
            Job::alone().env("PMISHIM_STALL", "soon").env("PMISHIM_TARCE", "1").env("PMISHIM_TRACE", " ");
        job.run(&[&client("flux_replay")])?
            .all_ok()
            .says("ignoring PMISHIM_STALL=\"soon\": expected a time")
            .says("PMISHIM_TARCE=\"1\": there is no such setting");
    }
);

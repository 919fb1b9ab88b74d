//! `pmishim doctor`.

use std::process::Command;

use crate::harness::{Job, Launcher, PMISHIM, Placement, output_of, scratch};
use crate::mpi::built_with_debians;

fn build(folder: &str, source: &str, arguments: &[&str]) {
    std::fs::write(format!("{folder}/source.c"), source).unwrap();
    output_of(Command::new("cc").current_dir(folder).arg("source.c").args(arguments));
}

const ONE_RANK: Placement = Placement::Blocks(&[1]);

tests!(
    fn it_shows_the_choice_and_the_libraries_without_joining() {
        let findings =
            Launcher::OpenMpi5.with(ONE_RANK).run(&[PMISHIM, "doctor", "--json"])?.exits(0).is_quiet().json();
        let library = &findings["backends"][1]["libraries"][0];
        assert_eq!(
            (&findings["backend"], &library["origin"]),
            (&"pmix".into(), &"the launcher's own copy".into())
        );
        assert!(library["version"].as_str().unwrap().contains("PMIx 5."), "{library}");
        Job::alone()
            .run(&[PMISHIM, "doctor"])?
            .exits(0)
            .prints("PMI_Init would use the singleton back end")
            .never("passed over");
        Job::alone().run(&[PMISHIM, "doctor", "--verbose"])?.exits(0).prints("wire: passed over");
    }

    fn a_rejected_library_is_shown_when_it_explains_a_fault() {
        let job = Job::alone().env("PMIX_NAMESPACE", "job").env("PMIX_RANK", "0");
        job.env("PMISHIM_PMIX_LIBRARY", "/absent/libpmix.so").run(&[PMISHIM, "doctor"])?.prints("unusable: ");
    }

    fn it_shows_workarounds_and_the_apinfo_but_no_secret() {
        let outcome =
            Launcher::Cray.with(ONE_RANK).env("PMI_SHARED_SECRET", "8675309").run(&[PMISHIM, "doctor"])?;
        outcome
            .exits(0)
            .prints("cray: chosen")
            .prints("workaround cray-sync-wait")
            .prints("version 1, 1 rank on 1 node")
            .never("8675309");
    }

    fn a_library_that_crashes_on_load_does_not_take_it_down() {
        let (_guard, folder) = scratch();
        build(
            &folder,
            "__attribute__((constructor)) void crash(void) { __builtin_trap(); }",
            &["-shared", "-fPIC", "-o", "bad.so"],
        );
        let job = Job::alone()
            .env("PMIX_NAMESPACE", "job")
            .env("PMIX_RANK", "0")
            .env("PMISHIM_PMIX_LIBRARY", &format!("{folder}/bad.so"));
        job.run(&[PMISHIM, "doctor"])?
            .exits(1)
            .prints("PMI_Init would fail")
            .prints("bad.so crashed while it was being loaded (signal");
    }

    fn it_says_how_to_start_a_program() {
        for (package, method) in [("mpich", "run"), ("ompi-c", "native")] {
            let findings = Job::alone()
                .run(&[PMISHIM, "doctor", "--json", &built_with_debians(package)?])?
                .exits(0)
                .json();
            assert_eq!(findings["program"]["start"]["method"], method);
        }
        Job::alone().run(&[PMISHIM, "doctor", "./absent"])?.exits(1).says("there is no program ./absent");
    }

    fn it_finds_an_older_library_that_shadows_the_right_one() {
        let (_guard, folder) = scratch();
        build(&folder, "int MPI_Init(void) { return 0; }", &["-shared", "-fPIC", "-o", "libmpich.so.12"]);
        let outcome = Job::alone().env("LD_LIBRARY_PATH", &folder).run(&[
            PMISHIM,
            "doctor",
            &built_with_debians("mpich")?,
        ])?;
        outcome
            .exits(1)
            .prints(&format!("libmpich.so.12 => {folder}/libmpich.so.12\n      shadows /"))
            .prints("undefined symbol: MPI_Allreduce");
    }
);

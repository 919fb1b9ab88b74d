//! What the library must leave alone in the process that hosts it: descriptors and the environment.

use crate::harness::Launcher::{self, *};
use crate::harness::{PMISHIM, Placement, Test, client, scratch};

fn closed_streams_stay_closed(launcher: Launcher, wrapper: &[&str]) -> Test {
    for streams in ["0", "1", "2", "01", "02", "12", "012"] {
        let mut script = String::from("exec \"$@\" 101>&1 102>&2");
        for stream in streams.chars() {
            script += &format!(" {stream}>&-");
        }
        let (_guard, traces) = scratch();
        let job = launcher.with(Placement::Blocks(&[2])).env("PMISHIM_TRACE_DIR", &traces);
        let program = client("closed_streams");
        job.run(&[&["bash", "-c", &script, "bash"], wrapper, &[&program, streams]].concat())?.all_ok();
        assert_whole_traces(&traces, 2);
    }
    Ok(())
}

fn assert_whole_traces(folder: &str, ranks: usize) {
    let mut count = 0;
    for entry in std::fs::read_dir(folder).unwrap() {
        let trace = std::fs::read_to_string(entry.unwrap().path()).unwrap();
        for line in trace.lines() {
            assert!(serde_json::from_str::<serde_json::Value>(line).is_ok(), "not JSON: {line}");
        }
        assert!(trace.contains("PMI_Init") && trace.contains("PMI_Finalize"), "{trace}");
        count += 1;
    }
    assert_eq!(count, ranks);
}

tests!(
    fn closed_streams_stay_closed_under_hydra() {
        closed_streams_stay_closed(Hydra, &[])?
    }
    fn closed_streams_stay_closed_under_pmix() {
        closed_streams_stay_closed(OpenMpi4, &[])?
    }
    fn closed_streams_stay_closed_through_run() {
        closed_streams_stay_closed(SlurmPmix, &[PMISHIM, "run", "--"])?
    }

    fn finalize_leaves_alone_a_descriptor_that_reuses_the_number_of_pmi_fd() {
        let job = Hydra.with(Placement::Blocks(&[2]));
        job.run(&[&client("features"), "reuse-pmi-fd"])?.all_ok();
        job.run(&[PMISHIM, "run", "--serve=pmi", &client("features"), "reuse-pmi-fd"])?.all_ok();
    }

    /// Another thread may be walking that array. A workaround takes an empty variable for unset.
    fn init_never_edits_the_environment_in_place() {
        let cases = [
            (OpenMpi4, "pmix-clear-env", "PMIX_UNUSED"),
            (OpenMpi5, "pmix-hash-store", "PMIX_MCA_gds"),
            (SlurmPmix, "pmix-native-security", "PMIX_MCA_psec"),
            (Cray, "cray-sync-wait", "PMI_MMAP_SYNC_WAIT_TIME"),
            (Cray, "cray-no-preinit", "PMI_NO_PREINITIALIZE"),
        ];
        for (launcher, workaround, variable) in cases {
            let job = launcher.with(Placement::Blocks(&[2])).env("PMISHIM_LOG", "info");
            let job = job.env("PMISHIM_WORKAROUNDS", workaround).env(variable, "");
            job.run(&[&client("features"), "keep-environ"])?
                .all_ok()
                .says(&format!("workaround {workaround}"));
        }
    }
);

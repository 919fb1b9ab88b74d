//! The suite's own guards against a test that passes by accident.

use crate::harness::{Job, Launcher, Placement, ROOT, client};

tests!(
    /// This runner would drop such a function without a word.
    fn no_test_is_marked_for_the_standard_runner() {
        let attribute = concat!("#[", "test]");
        for entry in std::fs::read_dir(format!("{ROOT}/tests/suite")).unwrap() {
            let path = entry.unwrap().path();
            if path.is_file() {
                let source = std::fs::read_to_string(&path).unwrap();
                assert!(!source.contains(attribute), "{path:?} has {attribute}: use tests!(..)");
            }
        }
    }

    fn the_time_limit_is_no_status_of_the_job() {
        let job = Job::alone().time_limit(1);
        let broken = job.attempt(&[], &["sleep", "60"])?.err().expect("no outcome");
        assert!(broken.contains("ran into the time limit"), "{broken}");
        job.run(&["sh", "-c", "exit 124"])?.exits(124);
    }

    fn a_cluster_that_does_not_start_is_no_status_of_the_job() {
        let too_many_nodes = Launcher::Hydra.with(Placement::Blocks(&[1; 100]));
        let broken = too_many_nodes.attempt(&[], &["false"])?.err().expect("no outcome");
        assert!(broken.contains("was never started"), "{broken}");
    }

    fn a_client_does_not_signal_its_parent_outside_a_cluster() {
        let below_a_shell = ["sh", "-c", "\"$0\" kill-daemon 0 0; echo survived", &client("faults")];
        Job::alone().run(&below_a_shell)?.exits(0).prints("survived").says("is not in a private cluster");
    }
);

//! The `libpmi` back end, against the stand-in in `tests/c/libpmi_standin.c`.

use crate::harness::{Job, Missing, Outcome, client, shared_library};

pub fn with_libpmi_stand_in() -> Job {
    let library = shared_library("libpmi_standin", "libpmi-standin.so", &["-Wno-unused-parameter"]);
    Job::alone()
        .env("PMISHIM_BACKEND", "libpmi")
        .env("PMISHIM_LIBPMI_LIBRARY", &library)
        .env("STANDIN_JOB", &format!("standin.{}", std::process::id()))
}

/// Gets one key twice, and the library answers the first get with `status`.
fn get_after_failure(status: &str) -> Result<Outcome, Missing> {
    with_libpmi_stand_in().env("STANDIN_GET_STATUS", status).run(&[&client("features"), "get-twice"])
}

tests!(
    fn a_key_that_the_library_calls_invalid_is_absent() {
        get_after_failure("4")?.exits(0).is_quiet().prints("first get: 4\n");
    }

    fn a_get_that_may_have_failed_is_absent_but_asked_again() {
        for status in ["-1", "14"] {
            get_after_failure(status)?.exits(0).prints("first get: 4\nsecond get: 0 found\n");
        }
    }

    fn a_get_that_has_failed_is_an_error_and_asked_again() {
        for status in ["1", "2", "3", "8", "77"] {
            get_after_failure(status)?
                .exits(0)
                .prints("first get: -1\nsecond get: 0 found\n")
                .says(&format!("the library's PMI_KVS_Get returned {status}"));
        }
    }
);

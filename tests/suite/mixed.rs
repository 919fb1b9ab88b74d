//! Jobs in which some ranks are under `pmishim run` and the others call the library directly.

use crate::harness::{Launcher, PMISHIM, Placement, Test, client};

fn both_kinds_agree(launcher: Launcher) -> Test {
    let conformance = client("conformance");
    let features = client("features");
    // Rank 0 creates the spaces, publishes the names and broadcasts, so it takes each side in turn.
    for parity in [0, 1] {
        let wrap_some = format!(
            "[ $((${{PMIX_RANK:-$PMI_RANK}} % 2)) = {parity} ] && exec {PMISHIM} run -- \"$@\"; exec \"$@\""
        );
        for [program, case] in
            [[&conformance, "1"], [&conformance, "2"], [&features, "names"], [&features, "collectives"]]
        {
            let job = launcher.with(Placement::UNEVEN);
            job.run(&["sh", "-c", &wrap_some, "sh", program, case])?.all_ok().never("FAILED");
        }
    }
    Ok(())
}

tests!(
    fn wrapped_and_bare_ranks_agree_under_hydra() {
        both_kinds_agree(Launcher::Hydra)?
    }
    fn wrapped_and_bare_ranks_agree_under_open_mpi() {
        both_kinds_agree(Launcher::OpenMpi4)?
    }
);

//! Real Flux, of whatever release is on PATH.

use std::process::Command;

use crate::harness::{
    Job, LIBRARY, Launcher, Missing, PMISHIM, Placement, client, on_path, output_of, scratch,
};

/// The second number of its version.
fn release() -> Result<u32, Missing> {
    let printed = output_of(Command::new(on_path("flux")?).arg("version"));
    Ok(printed.split('.').nth(1).unwrap().parse().unwrap())
}

fn under_mpirun() -> Job {
    Launcher::OpenMpi4.with(Placement::Blocks(&[2, 2])).time_limit(120)
}

/// Boots four brokers with `command`, which ends in `flux start` and its options.
fn boots(job: &Job, command: &[&str], evidence: &str) -> Result<(), Missing> {
    let show = ["sh", "-c", "echo size=$(flux getattr size) mapping=$(flux getattr broker.mapping)"];
    let outcome = job
        .clone()
        .env("PMISHIM_TRACE", "1")
        .env("PMISHIM_TRACE_RANKS", "0")
        .run(&[command, &show].concat())?;
    // Early releases have no mapping, and then came the form of PMI_process_mapping.
    let is_right = |mapping| outcome.stdout.contains(&format!("mapping={mapping}"));
    outcome
        .exits(0)
        .says(evidence)
        .prints("size=4 ")
        .check(outcome.stdout.lines().count() == 1, "one instance");
    outcome.check(release()? < 25 || is_right("[[0,2,2,1]]") || is_right("(vector,(0,2,2))"), "the mapping");
    println!("Flux 0.{}: {}", release()?, outcome.stdout.trim());
    Ok(())
}

tests!(
    fn boots_through_the_library() {
        if release()? <= 46 {
            boots(
                &under_mpirun().env("PMI_LIBRARY", LIBRARY),
                &["flux", "start"],
                "PMI_Barrier() = PMI_SUCCESS",
            )?;
        } else {
            boots(
                &under_mpirun(),
                &["flux", "start", &format!("-o,-Sbroker.boot-method=libpmi:{LIBRARY}")],
                "PMI_Barrier() = PMI_SUCCESS",
            )?;
        }
    }

    fn boots_with_the_settings_of_pmishim_env() {
        let (release, (_guard, prefix)) = (release()?, scratch());
        output_of(Command::new(PMISHIM).args(["install", "--prefix", &prefix]));
        let start =
            ["sh", "-c", &format!("eval \"$({prefix}/bin/pmishim env)\" && exec flux start \"$@\""), "sh"];
        boots(
            &under_mpirun(),
            &start,
            if release >= 49 { "PMI2_KVS_Fence() = PMI2_SUCCESS" } else { "PMI_Barrier() = PMI_SUCCESS" },
        )?;
    }

    fn boots_through_pmishim_run() {
        release()?;
        boots(&under_mpirun(), &[PMISHIM, "run", "--", "flux", "start"], "PMI_Barrier() = PMI_SUCCESS")?;
    }

    fn a_client_inside_flux_joins_the_inner_job_despite_stale_pmix_variables() {
        let submit = if release()? <= 47 { "flux mini run" } else { "flux run" };
        let inner = format!(
            "{submit} -n2 env PMIX_NAMESPACE=outer PMIX_RANK=3 PMISHIM_LOG=info {} 2",
            client("conformance")
        );
        let outcome = Launcher::OpenMpi4
            .with(Placement::Blocks(&[1, 1]))
            .run(&[PMISHIM, "run", "--", "flux", "start", "sh", "-c", &inner])?;
        outcome.all_ok().says("using wire, because");
    }
);

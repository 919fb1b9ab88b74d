//! What the PMIx server of `pmishim run` tells its clients.

use crate::harness::Launcher::*;
use crate::harness::{Job, PMISHIM, Placement, client};
use crate::mpi::built_with;
use crate::run_open_mpi::{THREE, TWO, job};
use crate::run_pmix::pmix_client_of;

tests!(
    fn a_group_carries_what_its_members_bring() {
        for program in [pmix_client_of("ompi5")?, pmix_client_of("pmix6")?] {
            SlurmWire
                .with(THREE)
                .time_limit(30)
                .run(&[PMISHIM, "run", &program, "group"])?
                .all_ok()
                .is_quiet();
        }
    }

    fn a_bound_rank_learns_its_processors_and_its_place_on_the_package() {
        let bind = r#"[ $PMI_RANK = 2 ] && exec "$@"; exec taskset -c 0 "$@""#;
        for program in [pmix_client_of("ompi5")?, pmix_client_of("pmix6")?] {
            let outcome =
                Hydra.with(THREE).run(&["sh", "-c", bind, "sh", PMISHIM, "run", &program, "describe"])?;
            outcome
                .exits(0)
                .prints("1: pmix.cpuset hwloc:0\n")
                .prints("1: pmix.pkgrank 1\n")
                .prints("2: no pmix.cpuset");
            outcome.prints("0: pmix.nodeid 1\n").prints("2: resolved 3\n").prints("2: pmix.qry.psetnum 0\n");
        }
    }

    /// On a stand-in for the launcher. The second job's mapping is too long for MPICH, which then resolves the nodes.
    fn a_ranks_memory_does_not_grow_with_the_job() {
        let uneven: String = (1..=120).map(|node| format!(",({node},1,{})", 500 + node % 2)).collect();
        for (size, mapping, expected) in [
            (
                "65537",
                "(vector,(0,1,1),(1,512,128))".to_owned(),
                "0: pmix.anlmap (vector,(0,1,1),(1,512,128))\n",
            ),
            ("60061", format!("(vector,(0,1,1){uneven})"), "0: resolved 60061\n"),
            ("2048", "(vector,(0,2048,1))".to_owned(), "0: pmix.nodeid 2047\n"),
        ] {
            let outcome = Job::alone().run(&[
                &client("wire_launcher"),
                size,
                &mapping,
                PMISHIM,
                "run",
                &pmix_client_of("ompi5")?,
                "describe",
            ])?;
            let memory = outcome.exits(0).prints(expected).stdout.split("RssAnon:").nth(1).unwrap();
            let kilobytes: u32 = memory.split_whitespace().next().unwrap().parse().unwrap();
            outcome.check(kilobytes < 10_000, "under 10 MB");
        }
    }

    /// Flux and Hydra drop a mapping of over 1024 bytes.
    fn ranks_share_memory_where_the_launcher_gives_no_mapping() {
        let filter = client("wire_launcher");
        let script =
            format!("echo local $PMISHIM_LOCAL_RANK/$PMISHIM_LOCAL_SIZE; {0} && {0}", built_with("ompi5")?);
        let outcome = job(Hydra, Placement::Cyclic(&[2, 2]))
            .run(&[&filter, "filter", PMISHIM, "run", "sh", "-c", &script])?;
        outcome
            .exits(0)
            .prints_times("rank 3 of 4, 2 here, sum 6", 2)
            .prints_times("local 1/2", 2)
            .is_quiet();
        let outcome = job(Hydra, TWO).env("OMPI_MCA_btl", "self,sm").run(&[
            &filter,
            "filter",
            PMISHIM,
            "run",
            &built_with("ompi5")?,
        ])?;
        outcome.exits(0).prints("rank 1 of 2, 2 here");
        Hydra
            .with(Placement::UNEVEN)
            .run(&[&filter, "filter", PMISHIM, "run", &client("rounds"), "20"])?
            .all_ok()
            .is_quiet();
    }

    fn each_job_has_its_own_key_for_omni_path() {
        let command = [PMISHIM, "run", "printenv", "OMPI_MCA_orte_precondition_transports"];
        let outcome = SlurmWire.with(THREE).run_inside(&["sh", "-c", r#""$@" && "$@""#, "sh"], &command)?;
        let keys: Vec<&str> = outcome.exits(0).stdout.lines().collect();
        let is_hexadecimal = |half: &str| half.len() == 16 && u64::from_str_radix(half, 16).is_ok();
        outcome
            .check(keys[0].len() == 33 && keys[0].split('-').all(is_hexadecimal), "two numbers of 16 digits");
        outcome.prints_times(keys[0], 3).prints_times(keys[5], 3);
    }
);

//! The Cray back end, against the stand-in in `tests/c/cray_standin.c`.

use pmishim::backend::cray::apinfo::Apinfo;

use crate::harness::{Job, LIBRARY, Launcher, PMISHIM, Placement, client, scratch, shared_library};

fn write_at(bytes: &mut [u8], at: usize, value: &[u8]) {
    bytes[at..at + value.len()].copy_from_slice(value);
}

/// An apinfo with the sizes of version 1 or 5, or with longer records for any other version.
pub fn apinfo(version: i32, node_of_rank: &[i32], hosts: &[&str]) -> Vec<u8> {
    let (header, spare) = match version {
        1 => (136, 0),
        5 => (160, 0),
        _ => (200, 8),
    };
    let (rank_size, node_size) = (12 + spare, 68 + spare);
    let (ranks_at, nodes_at) = (header + 12, header + 12 + rank_size * node_of_rank.len());
    // Padding is not zero in real files either.
    let mut bytes = vec![0xaa; nodes_at + node_size * hosts.len()];
    write_at(&mut bytes, 0, &version.to_ne_bytes());
    write_at(&mut bytes, 128, &[0; 4]);
    for (at, size, offset, count) in
        [(64, rank_size, ranks_at, node_of_rank.len()), (88, node_size, nodes_at, hosts.len())]
    {
        write_at(&mut bytes, at, &size.to_ne_bytes());
        write_at(&mut bytes, at + 8, &offset.to_ne_bytes());
        write_at(&mut bytes, at + 16, &(count as i32).to_ne_bytes());
    }
    for (rank, node) in node_of_rank.iter().enumerate() {
        write_at(&mut bytes, ranks_at + rank * rank_size + 8, &node.to_ne_bytes());
    }
    for (node, host) in hosts.iter().enumerate() {
        write_at(&mut bytes, nodes_at + node * node_size + 4, format!("{host}\0").as_bytes());
    }
    bytes
}

/// Five ranks, three on n1 and two on n2, that are shown `bytes` in place of Slurm's apinfo.
fn shown(bytes: &[u8]) -> (tempfile::TempDir, Job) {
    let (guard, folder) = scratch();
    std::fs::write(format!("{folder}/apinfo"), bytes).unwrap();
    (guard, Launcher::Cray.with(Placement::UNEVEN).env("PALS_APINFO", &format!("{folder}/apinfo")))
}

tests!(
    fn absurd_files_are_refused() {
        let good = apinfo(5, &[0, 1], &["a", "b"]);
        assert_eq!(Apinfo::parse(&good).unwrap().hosts, ["a", "b"]);
        for length in 0..good.len() {
            assert!(Apinfo::parse(&good[..length]).is_err(), "cut at {length}");
        }
        for (at, value) in [
            (80, &i32::MAX.to_ne_bytes()[..]),
            (80, &[0xff; 4]),
            (64, &[0; 8]),
            (64, &[0xff; 8]),
            (96, &[0xff; 8]),
            (180, &[2, 0, 0, 0]),
        ] {
            let mut bad = good.clone();
            write_at(&mut bad, at, value);
            assert!(Apinfo::parse(&bad).is_err(), "{value:?} at {at}");
        }
    }

    fn every_version_of_apinfo_gives_the_layout() {
        for version in [1, 3, 5] {
            shown(&apinfo(version, &[0, 0, 0, 1, 1], &["n1", "n2"]))
                .1
                .run(&[&client("conformance")])?
                .all_ok()
                .is_quiet();
        }
    }

    fn uneven_ranks_are_fine() {
        let outcome = Launcher::Cray
            .with(Placement::Blocks(&[96, 94]))
            .time_limit(240)
            .run(&[&client("flux_replay")])?;
        outcome.all_ok().is_quiet().prints("mapping (vector,(0,1,96),(1,1,94))");
    }

    fn swapped_hosts_are_reported_and_repaired_on_request() {
        let (_guard, job) = shown(&apinfo(5, &[0, 0, 0, 1, 1], &["n2", "n1"]));
        job.run(&[&client("flux_replay")])?
            .fails()
            .says("node 0 is n2, but node 0's ranks run on n1")
            .says("PMISHIM_WORKAROUNDS=cray-swap-hosts")
            .never("stand-in");
        job.run(&[PMISHIM, "doctor"])?
            .exits(1)
            .prints("cray: fails: the hosts in the apinfo are swapped")
            .prints("node 0: n2, 3 ranks");
        job.env("PMISHIM_WORKAROUNDS", "cray-swap-hosts").run(&[&client("conformance")])?.all_ok().is_quiet();
    }

    fn a_rank_on_the_wrong_node_is_reported() {
        let (_guard, job) = shown(&apinfo(1, &[0, 1, 0, 1, 0], &["n1", "n2"]));
        job.option("-K")
            .run(&[&client("flux_replay")])?
            .fails()
            .says("is on the wrong node: it runs on n")
            .says("but the apinfo puts it on n");
    }

    fn an_inherited_apinfo_is_passed_over() {
        let (_guard, job) = shown(&apinfo(1, &[0; 8], &["n1"]));
        job.run(&[&client("flux_replay")])?
            .all_ok()
            .says("inherited from another job: it lists 8 ranks, but this job has 5")
            .says("using libpmi");
    }

    fn a_file_that_cannot_be_parsed_costs_only_the_checks() {
        shown(b"short")
            .1
            .run(&[&client("flux_replay")])?
            .all_ok()
            .says("the layout was not checked")
            .says("only 5 bytes");
    }

    fn a_failed_init_is_explained_without_the_secret() {
        let job = Launcher::Cray
            .with(Placement::UNEVEN)
            .env("STANDIN_FAULT", "fail")
            .env("PMI_SHARED_SECRET", "8675309")
            .env("PMISHIM_TRACE", "1");
        let outcome = job.env("PMI_CONTROL_PORT", "11998").run(&[&client("flux_replay")])?;
        outcome
            .fails()
            .says("returned 1 on host n2")
            .says("PMI_CONTROL_PORT=11998 PMI_MMAP_SYNC_WAIT_TIME=7200")
            .says("node that is down")
            .never("8675309");
    }

    fn workarounds_apply_only_during_init_and_yield_to_the_user() {
        let job = Launcher::Cray.with(Placement::UNEVEN).env("STANDIN_SHOW", "PMI_MMAP_SYNC_WAIT_TIME");
        let no_leak = "test -z \"$PMI_NO_FORK$PMI_NO_PREINITIALIZE$PMI_CONNECT_RETRIES$PMI_MAX_KVS_ENTRIES\"";
        let run = |job: Job| job.run(&[&client("features"), "shell", no_leak]);
        run(job.clone())?.all_ok().is_quiet().prints("WAIT_TIME=7200\n");
        run(job.clone().env("PMI_MMAP_SYNC_WAIT_TIME", "5"))?.all_ok().prints("WAIT_TIME=5\n");
        run(job.clone().env("PMISHIM_WORKAROUNDS", "-cray-sync-wait"))?
            .all_ok()
            .is_quiet()
            .prints("WAIT_TIME=unset\n");
        run(job.env("PMISHIM_WORKAROUNDS", "none"))?.all_ok().says("booting inside dlopen");
    }

    fn a_full_store_is_an_error_and_not_a_hang() {
        let job = Launcher::CrayWithoutAllgather
            .with(Placement::UNEVEN)
            .env("PMISHIM_WORKAROUNDS", "-cray-kvs-entries");
        job.option("-K").run(&[&client("conformance")])?.fails().says("Raise PMI_MAX_KVS_ENTRIES");
    }

    fn preloaded_over_cray_its_calls_to_its_own_names_go_back_to_it() {
        let both = format!("{LIBRARY} {}", shared_library("cray_standin", "libcray.so", &[]));
        Launcher::Cray
            .with(Placement::UNEVEN)
            .env("LD_PRELOAD", &both)
            .run(&[&client("conformance"), "2"])?
            .all_ok();
    }
);

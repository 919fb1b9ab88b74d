//! The PMIx back end under real servers.

use std::net::{SocketAddr, TcpListener, TcpStream};

use crate::harness::Launcher::{self, *};
use crate::harness::{Job, LIBRARY, Placement, Test, client, dependency, pmix_library, system_library};

fn replays_flux(launcher: Launcher, shift: usize) -> Test {
    let cases = [
        (system_library("libpmix.so.2")?, Placement::ONE_NODE, "(vector,(0,1,4))"),
        (dependency("ompi5/lib/libpmix.so.2")?, Placement::UNEVEN, "(vector,(0,1,3),(1,1,2))"),
        (dependency("pmix6/lib/libpmix.so.2")?, Placement::CYCLIC, "(vector,(0,3,1),(0,3,1),(0,1,1))"),
    ];
    let replay = client("flux_replay");
    for (index, (library, ..)) in cases.iter().enumerate() {
        // Over the launchers, each library meets each placement.
        let (_, placement, mapping) = &cases[(index + shift) % cases.len()];
        let job = launcher.with(*placement).env("PMISHIM_PMIX_LIBRARY", library);
        job.run(&[&replay, "new"])?.all_ok().never("pmishim").prints(&format!("mapping {mapping}\n"));
        job.run(&[&replay, "old"])?.all_ok().never("pmishim");
    }
    Ok(())
}

/// A process that is told of a PMIx server at `address`.
fn with_server_at(address: SocketAddr) -> Job {
    let mut job = Job::alone().env("PMIX_NAMESPACE", "gone").env("PMIX_RANK", "0");
    for version in ["2", "21", "3", "4", "41"] {
        job = job.env(&format!("PMIX_SERVER_URI{version}"), &format!("gone.0;tcp4://{address}"));
    }
    job
}

tests!(
    fn flux_replays_under_open_mpi_4() {
        replays_flux(OpenMpi4, 0)?
    }
    fn flux_replays_under_open_mpi_5() {
        replays_flux(OpenMpi5, 1)?
    }
    fn flux_replays_under_open_mpi_4_0_2() {
        replays_flux(OpenMpi402, 0)?
    }
    fn flux_replays_under_slurm() {
        replays_flux(SlurmPmix, 2)?
    }

    fn the_launchers_own_libpmix_is_preferred() {
        let job = OpenMpi5.with(Placement::ONE_NODE).env("PMISHIM_LOG", "info").env("LD_LIBRARY_PATH", "");
        job.run(&[&client("flux_replay")])?
            .all_ok()
            .says("ompi5/lib/libpmix.so")
            .says("the launcher's own copy");
        let job = job.env("LD_PRELOAD", &dependency("pmix6/lib/libpmix.so.2")?);
        job.run(&[&client("flux_replay")])?.all_ok().says("pmix6/lib/libpmix.so").says("already loaded");
    }

    fn a_preloaded_profiler_sees_the_calls_and_no_get_fails() {
        let profiler = pmix_library("pmix_profiler")?;
        let outcome = OpenMpi4
            .with(Placement::Blocks(&[8, 8]))
            .env("LD_PRELOAD", &profiler)
            .run(&[&client("features"), "iterate"])?;
        let gets: Vec<u32> = outcome
            .stdout
            .lines()
            .filter_map(|line| line.strip_prefix("profile fences=1 failed=0 undefined=0 gets=")?.parse().ok())
            .collect();
        outcome
            .all_ok()
            .check(gets.len() == 16 && gets.iter().sum::<u32>() == 2 * 16, "each node reads each rank once");
    }

    /// libpmix leaves Nagle's algorithm on, so a request sent behind an unanswered one costs 40 ms each way.
    fn a_start_leaves_no_question_waiting_in_the_server() {
        let job =
            OpenMpi5.with(Placement::Blocks(&[1, 1])).env("LD_PRELOAD", &pmix_library("pmix_profiler")?);
        job.run(&[&client("flux_replay")])?.all_ok().prints_times("profile probes=0", 2);
    }

    fn later_barriers_cost_a_key_for_each_node_and_not_for_each_rank() {
        let job =
            OpenMpi4.with(Placement::Blocks(&[4, 4])).env("LD_PRELOAD", &pmix_library("pmix_profiler")?);
        let outcome = job.exclusive().run(&[&client("faults"), "none", "0", "0", "58"])?;
        let counts = outcome.stdout.lines().filter_map(|line| line.strip_prefix("profile puts="));
        let puts: u32 = counts.map(|count| count.parse::<u32>().unwrap()).sum();
        // The least is 152. A rank that is kept waiting adds one, and every rank at every barrier makes 480.
        outcome.all_ok().check((152..400).contains(&puts), "about two puts for each barrier");
    }

    fn values_stay_right_when_a_nodes_ranks_take_turns_to_send_its_batch() {
        for launcher in [OpenMpi4, OpenMpi5, SlurmPmix] {
            launcher.with(Placement::CYCLIC).run(&[&client("bench"), "barriers", "30"])?.exits(0).is_quiet();
        }
        OpenMpi5.with(Placement::UNEVEN).run(&[&client("rounds"), "20"])?.all_ok().is_quiet();
    }

    fn the_library_can_be_preloaded_into_the_launcher() {
        for launcher in [OpenMpi4, OpenMpi5, SlurmPmix, Hydra] {
            launcher
                .with(Placement::UNEVEN)
                .launcher_env("LD_PRELOAD", LIBRARY)
                .run(&[&client("flux_replay")])?
                .all_ok()
                .is_quiet();
        }
    }

    fn a_missing_libpmix_names_the_variable_to_set() {
        let outcome = OpenMpi4
            .with(Placement::ONE_NODE)
            .env("PMISHIM_PMIX_LIBRARY", "/no/such/libpmix.so")
            .run(&[&client("flux_replay")])?;
        outcome
            .fails()
            .says("/no/such/libpmix.so: cannot open")
            .says("Set PMISHIM_PMIX_LIBRARY")
            .says("singleton: this is a rank of a parallel job")
            .never("ok ");
    }

    fn a_dead_server_is_an_error_and_not_a_job_of_one() {
        system_library("libpmix.so.2")?;
        // The near end of a connection is a port that is ours, and on which nothing listens.
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let connection = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let address = connection.local_addr().unwrap();
        with_server_at(address)
            .run(&[&client("flux_replay")])?
            .exits(99)
            .says(&format!("cannot be reached at gone.0;tcp4://{address}"))
            .says("PMISHIM_BACKEND");
    }

    fn ranks_in_containers_get_the_hash_store_and_still_meet() {
        let contained = [
            "unshare",
            "--mount",
            "sh",
            "-c",
            "mount -t tmpfs none \"$PMIX_SERVER_TMPDIR\" && exec \"$@\"",
            "sh",
        ];
        let job = OpenMpi4.with(Placement::UNEVEN).env("PMISHIM_LOG", "info");
        let outcome = job
            .run(&[&contained[..], &[&client("features"), "shell", "test -z \"$PMIX_MCA_gds\""]].concat())?;
        outcome.all_ok().says("workaround pmix-hash-store");
        job.run(&[&contained[..], &[&client("conformance")]].concat())?.all_ok().says("share no folder");
    }

    fn workarounds_can_be_forced_and_never_override_the_user() {
        let job = OpenMpi4.with(Placement::ONE_NODE).env("PMISHIM_LOG", "info");
        let job = job.env("PMISHIM_WORKAROUNDS", "pmix-hash-store,pmix-native-security,pmix-clear-env");
        let no_leak = "test -z \"$PMIX_MCA_gds$PMIX_NAMESPACE\" && test \"$PMIX_MCA_psec\" = native,none";
        let outcome =
            job.env("PMIX_MCA_psec", "native,none").run(&[&client("features"), "shell", no_leak])?;
        outcome
            .all_ok()
            .says("PMIX_MCA_gds=hash (PMISHIM_WORKAROUNDS asks for it)")
            .says("workaround pmix-clear-env")
            .never("pmix-native-security");
    }

    fn a_live_server_in_another_network_namespace_is_not_called_dead() {
        for launcher in [OpenMpi4, SlurmPmix] {
            let job = launcher.with(Placement::Blocks(&[1]));
            job.run(&["unshare", "--net", &client("flux_replay")])?
                .fails()
                .says("another network namespace")
                .never("it is dead");
        }
    }

    fn a_workaround_that_is_on_is_not_advised() {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let job = with_server_at(server.local_addr().unwrap())
            .env("PMISHIM_PMIX_LIBRARY", &pmix_library("pmix_standin")?);
        let replay = [&client("flux_replay")[..]];
        for (status, workaround, variable, value) in [
            ("-2", "pmix-hash-store", "PMIX_MCA_gds", "hash"),
            ("-31", "pmix-native-security", "PMIX_MCA_psec", "native"),
        ] {
            let advice = format!("PMISHIM_WORKAROUNDS={workaround}");
            let failing = job.clone().env("STANDIN_INIT_STATUS", status);
            failing.run(&replay)?.exits(99).says(&advice);
            for is_on in
                [failing.clone().env(variable, value), failing.env("PMISHIM_WORKAROUNDS", workaround)]
            {
                is_on.run(&replay)?.exits(99).says("PMIx_Init").never(&advice);
            }
        }
    }
);

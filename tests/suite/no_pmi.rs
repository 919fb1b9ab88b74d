//! Launchers that have no PMI: plain srun, torchrun's variables, and ranks that are started by hand.
//! `ci/torchrun` has the real torchrun.

use crate::harness::Launcher::*;
use crate::harness::{Job, Missing, Outcome, PMISHIM, Placement, client, shared_library};
use crate::links::scripted;
use crate::mpi::built_with;
use crate::run_open_mpi::job;
use crate::run_protocol::RAW_CLIENT;

/// Ranks 0 and 1 go to n1, rank 2 to n2, and rank 3 to n1 or n3. Each prints its status.
fn by_hand(hosts: &str, before: &str, options: &str, command: &str) -> Result<Outcome, Missing> {
    let script = format!(
        r#"export OMPI_MCA_mpi_yield_when_idle=1 TEST_LIBRARY={library}; printf %s "$COMMAND" >rank; hosts=({hosts})
        for rank in ${{!hosts[@]}}; do
            {{ on ${{hosts[rank]}} "{before} $PMISHIM run {options} -- bash rank"; echo "status $?"; }} &
        done; wait"#,
        library = crate::harness::LIBRARY
    );
    let cluster =
        SlurmLinks.with(Placement::Blocks(&[1, 1, 1])).launcher_env("COMMAND", command).time_limit(60);
    scripted(cluster, &script, &[])
}

const OPTIONS: &str = "--rank $rank --size ${#hosts[@]} --first-host n1";

fn alone(variables: &str, arguments: &[&str]) -> Result<Outcome, Missing> {
    let line = [&["env"], &variables.split_whitespace().collect::<Vec<_>>()[..], arguments].concat();
    Job::alone().time_limit(20).run(&line)
}

tests!(
    fn plain_srun_starts_every_mpi_without_libpmi_or_with_a_broken_one() {
        let programs = format!("{} && {}", built_with("ompi5")?, built_with("mpich5")?);
        let broken = shared_library("broken_libpmi", "libbroken_pmi.so", &[]);
        let hide = r#"for file in /usr/lib/*/libpmi.so.0.*; do mount --bind "$0" $file; done; exec "$@""#;
        for (library, placement, line) in [
            ("/dev/null", Placement::CYCLIC, "rank 6 of 7, 3 here, sum 21"),
            (&broken, Placement::UNEVEN, "rank 4 of 5, 2 here, sum 10"),
        ] {
            job(SlurmLibpmi, placement)
                .run(&[
                    "unshare", "--mount", "sh", "-c", hide, library, PMISHIM, "run", "sh", "-c", &programs,
                ])?
                .exits(0)
                .prints_times(line, 2)
                .is_quiet();
        }
    }

    fn plain_srun_may_be_heterogeneous_and_place_rank_0_anywhere() {
        let script = r#"export PMISHIM_BACKEND=links; check="$PMISHIM run $PMISHIM check"
            salloc -Q -N3 srun -Q -N2 -n3 $check : -n1 $check
            printf 'n2\nn1\nn2\n' >hosts; SLURM_HOSTFILE=hosts srun -Q -m arbitrary -n3 $check"#;
        scripted(SlurmLinks.with(Placement::Blocks(&[2, 1, 1])).time_limit(40), script, &[])?
            .exits(0)
            .prints("ranks per node: 2 on n1; 1 each on n2, n3")
            .prints("ranks per node: 2 on n2; 1 on n1");
    }

    fn the_library_behaves_as_on_every_back_end() {
        let job = SlurmLinks.with(Placement::UNEVEN);
        for arguments in [["conformance", "1"], ["conformance", "2"], ["features", "collectives"]] {
            job.run(&[PMISHIM, "run", &client(arguments[0]), arguments[1]])?.all_ok().never("FAILED");
        }
        job.run(&[&client("flux_replay")])?
            .fails()
            .says("links: only `pmishim run` can link this launcher's ranks");
    }

    fn under_plain_srun_an_abort_or_a_death_ends_every_rank() {
        let job = job(SlurmLinks, Placement::Blocks(&[2, 1])).time_limit(30);
        job.run(&[PMISHIM, "run", &built_with("mpich5")?, "abort"])?
            .exits(42)
            .says("aborting the job with code 42");
        // The first node never hears of it, so only Slurm can end that one.
        let script = r#"[ $SLURM_NODEID = 0 ] && exec sleep 600; exec "$0" run "$1""#;
        job.env("PMISHIM_TIMEOUT", "1")
            .run(&["sh", "-c", script, PMISHIM, &client("flux_replay")])?
            .fails()
            .says("PMISHIM_TIMEOUT");
    }

    fn a_task_farm_under_plain_srun_waits_for_nobody() {
        let script = r#"[ $SLURM_NODEID = 0 ] && until [ -e done.2 ]; do sleep 0.05; done; "$0" run true && touch done.$SLURM_PROCID"#;
        SlurmLinks
            .with(Placement::Blocks(&[2, 1]))
            .time_limit(30)
            .run(&["sh", "-c", script, PMISHIM])?
            .exits(0)
            .is_quiet();
    }

    fn ranks_that_are_started_by_hand_find_their_neighbours() {
        let programs = format!("{} && {}", built_with("ompi5")?, built_with("mpich5")?);
        by_hand("n1 n2 n1 n3", "", OPTIONS, &programs)?
            .prints_times("status 0", 4)
            .prints_times("rank 2 of 4, 2 here, sum 6", 2)
            .prints_times("rank 3 of 4, 1 here, sum 6", 2)
            .is_quiet();
        // As in a pod: settings, a key from a Secret, no home folder, and a first host that comes last.
        let settings = "sleep $((rank == 0)); unset XDG_CONFIG_HOME; HOME=/proc PMISHIM_KEY=' a-key-from-a-secret ' \
            PMISHIM_RANK=$rank PMISHIM_SIZE=3 PMISHIM_FIRST_HOST=10.77.0.1";
        by_hand("n1 n2 n3", settings, "--serve pmi", &built_with("mpich5")?)?
            .prints_times("status 0", 3)
            .prints("rank 2 of 3, 1 here, sum 3")
            .is_quiet();
    }

    fn ranks_of_one_host_may_be_in_different_runs() {
        let setup = format!("sleep $rank; $PMISHIM run {OPTIONS} true;");
        by_hand("n1 n1", &setup, OPTIONS, &built_with("mpich5")?)?
            .prints_times("status 0", 2)
            .prints("rank 1 of 2, 2 here, sum 1");
    }

    fn torchruns_variables_make_one_job_also_on_uneven_nodes() {
        let variables = "RANK=$rank LOCAL_RANK=$((rank == 2 ? 0 : rank % 3)) LOCAL_WORLD_SIZE=$((rank < 2 ? 2 : 1)) \
            WORLD_SIZE=4 MASTER_ADDR=n1 MASTER_PORT=29500 TORCHELASTIC_RUN_ID=none";
        // A `run` inside belongs to the outer one, although it has the same variables.
        let command = format!("{PMISHIM} run {}", built_with("mpich5")?);
        by_hand("n1 n1 n2 n3", variables, "", &command)?
            .prints_times("status 0", 4)
            .prints("rank 1 of 4, 2 here, sum 6")
            .prints("rank 3 of 4, 1 here, sum 6")
            .is_quiet();
    }

    fn by_hand_an_abort_or_a_death_ends_every_rank() {
        for (guilty, deed, status, message) in [
            (2, "ask cmd=abort\\ exitcode=42", 42, "rank 2 on n2 has ended it"),
            (0, "kill -SEGV $$", 139, "rank 0 on n1 has ended it"),
            (2, "kill -KILL $PPID", 125, "`pmishim run` of rank 2 was killed"),
            (
                2,
                "kill -KILL $(pgrep --parent $PPID pmishim-agent) $PPID",
                125,
                "the link to the node n2 is lost",
            ),
        ] {
            let script = format!(
                "{RAW_CLIENT} ask cmd=barrier_in; [ $PMI_RANK = {guilty} ] && {deed}; exec sleep 600"
            );
            let outcome = by_hand("n1 n1 n2 n3", "", &format!("--serve pmi {OPTIONS}"), &script)?;
            let count = outcome.stdout.matches(&format!("status {status}\n")).count();
            outcome
                .says(message)
                .check(count == if status == 125 { 3 } else { 4 }, "the same status on every rank");
        }
    }

    fn without_a_common_key_it_fails_and_names_both_cures() {
        let own_homes = "XDG_CONFIG_HOME=$PWD/home$rank PMISHIM_TIMEOUT=4";
        let outcome = by_hand("n1 n2", own_homes, OPTIONS, &client("flux_replay"))?;
        outcome.prints("status 125").prints("status 124");
        outcome
            .says("n2 has no link to the job's first node, n1: it has another key")
            .says("an agent at 10.77.0.2 was refused");
        outcome.says("the same ~/.config/pmishim/key").says("or set PMISHIM_KEY");
        by_hand("n1 n2", "PMISHIM_KEY=tiny", OPTIONS, &client("flux_replay"))?
            .prints_times("status 125", 2)
            .says("PMISHIM_KEY has fewer than 16 characters")
            .never("tiny");
    }

    fn a_place_that_makes_no_sense_is_refused() {
        for (variables, message) in [
            ("PMISHIM_RANK=1", "Give --size, or set PMISHIM_SIZE"),
            ("PMISHIM_RANK=1 PMISHIM_SIZE=2", "Give --first-host, or set PMISHIM_FIRST_HOST"),
            ("PMISHIM_RANK=2 PMISHIM_SIZE=2", "a job of size 2 has no rank 2"),
            ("PMISHIM_RANK=$(INDEX) PMISHIM_SIZE=2", "PMISHIM_RANK=\"$(INDEX)\" is no number"),
            ("TORCHELASTIC_RUN_ID=x RANK=0", "RANK, WORLD_SIZE or MASTER_ADDR is not"),
        ] {
            alone(variables, &[PMISHIM, "run", "echo", "started"])?.exits(125).says(message).never("started");
        }
    }

    fn a_process_that_has_only_inherited_a_ranks_variables_does_not_hang() {
        let program = client("flux_replay");
        let some = "RANK=1 WORLD_SIZE=4 MASTER_ADDR=n1";
        alone(some, &[PMISHIM, "run", &program])?.exits(0).prints("ok 0/1");
        let all = format!("{some} TORCHELASTIC_RUN_ID=x");
        alone(&all, &[&program])?.fails().says("only `pmishim run` can link");
        alone(&format!("{all} PMISHIM_BACKEND=singleton"), &[PMISHIM, "run", &program])?
            .exits(0)
            .prints("ok 0/1");
        alone(&all, &[PMISHIM, "doctor", &built_with("mpich5")?])?
            .exits(1)
            .prints("this launcher offers no PMI")
            .prints("Type: LAUNCHER pmishim run --")
            .never("no back end for this launcher");
        // The rank itself is behind `run`, and its child has lost the way to that.
        let child = format!(
            "[ $RANK = 1 ] && {{ sleep 0.5; unset ${{!PMI*}}; {PMISHIM} run {program}; echo child $?; touch done; }}
            until [ -e done ]; do sleep 0.1; done"
        );
        by_hand("n1 n2", "RANK=$rank WORLD_SIZE=2 MASTER_ADDR=n1 TORCHELASTIC_RUN_ID=x", "", &child)?
            .prints("child 125")
            .prints_times("status 0", 2)
            .says("is already rank 1 of this job");
        // A launcher that a worker starts is the innermost.
        let mut job = SlurmWire.with(Placement::Blocks(&[2]));
        for (name, value) in all.split(' ').filter_map(|variable| variable.split_once('=')) {
            job = job.launcher_env(name, value);
        }
        job.run(&[PMISHIM, "run", &program])?.all_ok().is_quiet();
    }
);

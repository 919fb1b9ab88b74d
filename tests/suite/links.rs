//! The agents' links on real networks: firewalls, odd addresses, strangers and losses.

use crate::harness::Launcher::{self, *};
use crate::harness::{Job, Missing, Outcome, PMISHIM, Placement, ROOT, client, scratch};
use crate::mpi::built_with;
use crate::run_open_mpi::job;
use crate::run_pmix::pmix_client;

const FOUR: Placement = Placement::Blocks(&[2, 2]);
const PORTS: &str = "21000-21001";

/// Runs `script` on the head, where `"$@"` starts the job and `on HOST COMMAND` runs a command on a node.
pub fn scripted(job: Job, script: &str, command: &[&str]) -> Result<Outcome, Missing> {
    let script = format!("on() {{ {ROOT}/tests/cluster/node-rsh \"$@\"; }}\n{script}");
    job.launcher_env("PMISHIM", PMISHIM).run_inside(&["bash", "-c", &script, "bash"], command)
}

/// The kernel's `action` is `prohibit`, which refuses, or `blackhole`.
fn behind_a_firewall(launcher: Launcher, action: &str, command: &[&str]) -> Result<Outcome, Missing> {
    // On the first node it takes the replies, so that the others hear nothing at all.
    let rule = if action == "prohibit" {
        "n2 ip rule add ipproto tcp dport"
    } else {
        "n1 ip rule add ipproto tcp sport"
    };
    let script = format!("on {rule} {PORTS} {action} && \"$@\"");
    scripted(job(launcher, FOUR).env("PMISHIM_PORTS", PORTS).time_limit(60), &script, command)
}

tests!(
    fn behind_a_firewall_every_mpi_still_starts() {
        let programs = format!("{} && {}", built_with("ompi5")?, built_with("mpich5")?);
        for (launcher, action) in [(Hydra, "blackhole"), (SlurmPmix, "prohibit"), (SlurmLibpmi, "blackhole")]
        {
            behind_a_firewall(launcher, action, &[PMISHIM, "run", "sh", "-c", &programs])?
                .exits(0)
                .prints_times("rank 3 of 4, 2 here, sum 6", 2)
                .is_quiet();
        }
    }

    fn behind_a_firewall_what_needs_a_link_names_the_cause() {
        behind_a_firewall(SlurmPmix, "prohibit", &[PMISHIM, "run", &pmix_client()?, "say", "word"])?
            .fails()
            .says("PMIx_Get failed: n2 has no link to the job's first node, n1: Permission denied")
            .says("a firewall is in the way");
    }

    /// The outer links then carry the inner PMIx server's data, for which a traced rank asks by key.
    fn behind_a_firewall_a_run_inside_another_has_the_outer_links() {
        let ports = format!("PMISHIM_PORTS={PORTS}");
        let outer = ["env", "-u", "PMISHIM_PORTS", PMISHIM, "run", "--trace"];
        let inner = ["env", &ports, PMISHIM, "run", &pmix_client()?, "fault", "never", "none"];
        behind_a_firewall(SlurmLinks, "prohibit", &[&outer[..], &inner].concat())?.all_ok().says("fence.");
    }

    /// Under this launcher the agents meet at the first host, and then links come with the first exchange.
    fn nodes_with_different_keys_link_after_the_first_barrier() {
        let own_key = r#"export PMISHIM_KEY=the-key-of-node-$SLURM_NODEID; exec "$@""#;
        let command = ["sh", "-c", own_key, "sh", PMISHIM, "run", &pmix_client()?, "exchange", "100"];
        SlurmPmix.with(FOUR).run(&command)?.all_ok().is_quiet();
    }

    fn links_keep_to_their_ports_and_find_the_one_address_that_works() {
        // The first node's other addresses lead nowhere, or to the dialling node itself.
        let script = format!(
            r#"for node in 1 2; do
                on n$node "ip address add fd77::$node/64 dev eth0 nodad && ip link add extra type bridge &&
                    ip address add 172.17.0.1/16 dev extra && ip link set extra up" || exit
            done
            on n1 ip address add 10.77.0.201/24 dev extra && on n1 ip rule add ipproto tcp sport {PORTS} blackhole && "$@""#
        );
        let look = r#""$0" outsider 1 && [ $PMI_RANK = 0 ] && ss -Htn state established '( sport >= :21000 and sport <= :21001 )'
            "$0" late 0"#;
        let job = Hydra.with(FOUR).env("PMISHIM_PORTS", PORTS).time_limit(40);
        scripted(job, &script, &[PMISHIM, "run", "sh", "-c", look, &client("meetings")])?
            .exits(0)
            .prints("[fd77::1]:21000")
            .is_quiet();
    }

    fn a_stranger_on_the_agents_port_hears_nothing_and_delays_nothing() {
        let script = r#""$@" & job=$!
            until (exec 3<>/dev/tcp/n1/21000) 2>/dev/null; do sleep 0.05; done
            for silent in $(seq 400); do exec {socket}<>/dev/tcp/n1/21000; done
            for noise in /dev/urandom /dev/zero; do
                (exec 3<>/dev/tcp/n1/21000; head -c 100000 $noise >&3; echo "heard <$(cat <&3 | od)>") 2>/dev/null
            done
            touch go; wait $job"#;
        let late = r#"[ $PMI_RANK -lt 2 ] || until [ -e go ]; do sleep 0.05; done; exec "$@""#;
        let job = Hydra.with(FOUR).env("PMISHIM_PORTS", "21000").time_limit(40);
        scripted(job, script, &["sh", "-c", late, "sh", PMISHIM, "run", &client("meetings"), "all"])?
            .all_ok()
            .prints_times("heard <0000000>", 2)
            .is_quiet();
    }

    fn a_lost_node_is_named_where_the_launcher_does_not_see_it() {
        // Killed together, the node's processes cannot tell anybody.
        let script = r#""$@" & job=$!
            until [ $(ls linked.* 2>/dev/null | wc -l) = 4 ]; do sleep 0.05; done
            ours=$(on $LOST 'pgrep --ns $$ --nslist net -f "pmishim (run|agent)"' | xargs ps -o pid=,comm= | awk '/pmishim/ { print $1 }')
            kill -STOP $ours; kill -KILL $ours; touch go; wait $job"#;
        let ranks =
            r#""$0" late 0 && touch linked.$PMI_RANK && until [ -e go ]; do sleep 0.05; done && "$0" late 0"#;
        for lost in ["n1", "n2"] {
            let job = SlurmWire.with(FOUR).launcher_env("LOST", lost).time_limit(60);
            let outcome = scripted(job, script, &[PMISHIM, "run", "sh", "-c", ranks, &client("meetings")])?;
            let names_it =
                |line: &str| line.contains("PMI_Barrier failed: ") && line.contains(&format!(" {lost}"));
            outcome.fails().check(outcome.stderr.lines().any(names_it), "an error that names the node");
        }
    }

    fn no_secret_reaches_a_trace_a_log_or_a_command_line() {
        let (_guard, traces) = scratch();
        let look = format!("{} all; cat /proc/[0-9]*/cmdline | tr '\\0' ' '; env", client("meetings"));
        let job = SlurmPmix.with(FOUR).launcher_env("PMISHIM_KEY", "only-the-user-has-this");
        let job = job.env("PMISHIM_TRACE_DIR", &traces).env("PMISHIM_LOG", "debug");
        // The inner agent's card passes through the outer one.
        let outcome = job.run(&[PMISHIM, "run", PMISHIM, "run", "--trace", "sh", "-c", &look])?;
        let mut seen = outcome.exits(0).stderr.clone();
        for file in std::fs::read_dir(&traces).unwrap() {
            seen += &std::fs::read_to_string(file.unwrap().path()).unwrap();
        }
        assert!(
            seen.contains("PMI_Publish_name")
                && !seen.contains("pmishim-card")
                && !seen.contains("only-the-user")
        );
        // A card begins with its host's name, in hexadecimal.
        assert!(!seen.contains("026e31"));
        outcome.check(
            !outcome.stdout.lines().any(|line| line.starts_with("PMISHIM_KEY")),
            "no key for the program",
        );
    }

    fn open_mpis_modex_can_be_on_demand() {
        let job = job(SlurmPmix, FOUR)
            .env("OMPI_MCA_pmix_base_async_modex", "1")
            .env("OMPI_MCA_async_mpi_init", "1");
        job.env("OMPI_MCA_pmix_base_collect_data", "0")
            .run(&[PMISHIM, "run", "--trace", &built_with("ompi5")?])?
            .exits(0)
            .prints("rank 3 of 4, 2 here, sum 6")
            .says("PMIx_Get(");
    }

    /// In a batch job mpirun runs on the first node.
    fn under_its_own_mpirun_open_mpi_names_a_late_node() {
        let held = r#"[ $PMI_RANK -lt 2 ] || cat input; exec "$0""#;
        for (launcher, program) in
            [(OpenMpi5, built_with("ompi5")?), (OpenMpi4, crate::mpi::built_with_debians("ompi-c")?)]
        {
            let job =
                job(launcher, FOUR).env("PMISHIM_STALL", "never").env("PMISHIM_TIMEOUT", "3").time_limit(40);
            scripted(
                job,
                r#"mkfifo input; on n1 bash -c "$(printf %q "$(printf '%q ' "$@")")""#,
                &[PMISHIM, "run", "sh", "-c", held, &program],
            )?
            .fails()
            .says("timed out after 3 s in MPI_Init; missing ranks: 2-3 on n2 (the whole node)\n")
            .says("have not called MPI_Init: blocked in openat(");
        }
    }

    fn mpirun_may_run_on_a_login_node() {
        let held = r#"[ $PMI_RANK -lt 2 ] || cat input; exec "$0""#;
        let job =
            job(OpenMpi5, FOUR).env("PMISHIM_STALL", "never").env("PMISHIM_TIMEOUT", "3").time_limit(40);
        let program = built_with("ompi5")?;
        for (variable, message) in [
            ("SLURM_JOB_NODELIST=n[1-2]", "timed out after 3 s in MPI_Init; missing ranks: 2-3 on n2"),
            ("UNKNOWN_HOSTS=", "no answer from ranks 2-3"),
        ] {
            scripted(
                job.clone(),
                r#"mkfifo input; "$@""#,
                &["env", variable, PMISHIM, "run", "sh", "-c", held, &program],
            )?
            .fails()
            .says("timed out after 3 s in MPI_Init")
            .says(message);
        }
    }

    fn a_node_that_is_still_in_its_earlier_run_does_no_harm() {
        let script = r#"export PMISHIM_FIRST_HOST=n1
            "$0" run sh -c '[ $PMI_RANK = 0 ] || { sleep 1; exit 1; }'; exec "$0" run "$1""#;
        for launcher in [OpenMpi5, SlurmPmix, SlurmLinks] {
            job(launcher, Placement::Blocks(&[1, 1]))
                .run(&["sh", "-c", script, PMISHIM, &built_with("mpich5")?])?
                .exits(0)
                .prints("rank 1 of 2, 1 here, sum 1");
        }
    }
);

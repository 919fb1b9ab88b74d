//! What `pmishim run` answers to a client that speaks the wire protocol by itself.

use crate::harness::Launcher::*;
use crate::harness::{PMISHIM, Placement, client};

/// The start of a client in bash. `ask` sends its arguments as lines, and leaves the answer in `$reply`.
pub const RAW_CLIENT: &str = r#"
    ask() { printf '%s\n' "$@" >&$PMI_FD; IFS= read -r reply <&$PMI_FD; }
    ask 'cmd=init pmi_version=1 pmi_subversion=1'
"#;

/// As MPICH 4.1 and later send it: the preput keys are in the first block only.
const SPAWN_TWO: &str = r#"
    ask mcmd=spawn nprocs=1 "execname=$0" totspawns=2 spawnssofar=1 argcnt=1 arg1=child-preput \
        preput_num=1 preput_key_0=PARENT_ROOT_PORT_NAME preput_val_0=port info_num=0 endcmd \
        mcmd=spawn nprocs=2 "execname=$0" totspawns=2 spawnssofar=2 argcnt=1 arg1=child-preput \
        preput_num=0 info_num=0 endcmd
    echo "$reply"
    ask cmd=finalize"#;

const RANK_3_ASKS_FOR_HOSTS: &str = r#"
    ask cmd=barrier_in
    if [ $PMI_RANK = 3 ]; then
        ask cmd=get_ranks2hosts
        IFS= read -r hosts <&$PMI_FD
        printf '%s\n' "$reply" "$hosts"
    fi
    ask cmd=finalize"#;

tests!(
    fn preput_keys_in_the_first_block_reach_every_spawned_program() {
        let script = format!("{RAW_CLIENT}{SPAWN_TWO}");
        let job = Hydra.with(Placement::Blocks(&[1]));
        job.run(&[PMISHIM, "run", "--serve=pmi", "bash", "-c", &script, &client("features")])?
            .exits(0)
            .prints("cmd=spawn_result rc=0")
            .prints_times("preput: port", 3);
    }

    fn one_rank_alone_can_ask_which_ranks_each_host_has() {
        let script = format!("{RAW_CLIENT}{RANK_3_ASKS_FOR_HOSTS}");
        // Hydra names no hosts.
        for (launcher, hosts) in
            [(Hydra, "6 node-0 0,1,2, 2 n2 3,4, "), (SlurmPmix, "2 n1 0,1,2, 2 n2 3,4, ")]
        {
            let job = launcher.with(Placement::UNEVEN).time_limit(30);
            let outcome = job.run(&[PMISHIM, "run", "--serve=pmi", "bash", "-c", &script])?;
            // The count of bytes may take in the line's end.
            let without_end = format!("put_ranks2hosts {} 2\n{hosts}\n", hosts.len());
            let with_end = format!("put_ranks2hosts {} 2\n{hosts}\n", hosts.len() + 1);
            outcome.exits(0).check(outcome.stdout == without_end || outcome.stdout == with_end, &with_end);
        }
    }
);

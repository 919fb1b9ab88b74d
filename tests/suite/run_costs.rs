//! What `run` spares a job, counted and not timed.

use crate::harness::Launcher::*;
use crate::harness::{Job, PMISHIM, Placement, compile, on_path};

tests!(
    fn a_linked_client_reads_all_keys_with_no_request_and_many_from_one_file() {
        on_path("strace")?;
        let script = "strace -y -e trace=sendto,mmap -o calls.$PMI_RANK \"$@\" >/dev/null && \
            [ $(grep -c ^sendto calls.$PMI_RANK) -lt 40 ] && echo $(grep -c '^mmap.*/puts-' calls.$PMI_RANK) mapped";
        let bench = compile("bench", "bench", &["-O2"]);
        for (keys, mapped) in [("100", "0 mapped"), ("400", "1 mapped")] {
            let command = [PMISHIM, "run", "sh", "-c", script, "sh", &bench, "all", keys];
            Hydra.with(Placement::Blocks(&[3])).run(&command)?.exits(0).prints_times(mapped, 3);
        }
    }

    fn a_barriers_file_is_gone_after_the_next() {
        // The wrappers keep the folder until all scripts have ended.
        let script = "\"$@\" >/dev/null && folder=$(ls -l /proc/$PPID/fd | grep -o '/.*/pmishim-node-[^/]*$' | head -n 1) && \
            ls $folder/agent* >/dev/null && for try in $(seq 100); do ls $folder | grep -q ^puts- || break; sleep 0.1; done && \
            echo $(ls $folder | grep -c ^puts-) files";
        let bench = compile("bench", "bench", &["-O2"]);
        let command = [PMISHIM, "run", "sh", "-c", script, "sh", &bench, "all", "400"];
        Hydra.with(Placement::Blocks(&[3])).run(&command)?.exits(0).prints_times("0 files", 3);
    }

    fn the_agent_is_not_bound_to_the_core_of_the_rank_that_starts_it() {
        let script = "grep -h Cpus_allowed_list /proc/$$/status /proc/$(pgrep -P $PPID pmishim-agent)/status | cut -f 2 | xargs";
        let all = pmishim::sys::cpus::allowed();
        let first = all.iter().next().unwrap().to_string();
        let outcome = Job::alone().run(&["taskset", "-c", &first, PMISHIM, "run", "sh", "-c", script])?;
        outcome.exits(0).prints_times(&format!("{first} {all}"), 1);
    }
);

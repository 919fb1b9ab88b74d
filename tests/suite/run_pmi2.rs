//! The PMI-2 wire protocol of `pmishim run`, with Slurm's own client and with one in bash.

use crate::harness::Launcher::{self, *};
use crate::harness::{Job, LIBRARY, Missing, Outcome, PMISHIM, Placement, client, system_library};
use crate::run_protocol::RAW_CLIENT;

/// `send` gives a request its length, `receive` prints a reply without its own, and `request` does both.
const FUNCTIONS: &str = r#"
    send() { printf '%6d%s' ${#1} "$1" >&$PMI_FD; }
    receive() { IFS= read -r -N 6 n <&$PMI_FD && IFS= read -r -N $n reply <&$PMI_FD && printf '%s\n' "$reply"; }
    request() { send "$1"; receive; }
    init() {
        echo 'cmd=init pmi_version=2 pmi_subversion=0' >&$PMI_FD
        read -r greeting <&$PMI_FD
        request "cmd=fullinit;pmirank=$PMI_RANK;$1" >/dev/null
    }
    as_mpich() { init; }
    as_slurm() { init 'threaded=FALSE;'; }
"#;

/// What the case `keys` of `pmi2_wire.c` does, in PMI-1 lines.
const KEYS_BY_PMI1: &str = r#"
    odd='; a=b ;;\ é;'
    ask "cmd=put kvsname=job key=key;$PMI_RANK value=$PMI_RANK$odd"
    ask cmd=barrier_in
    for other in 0 1 2 3 4; do
        ask "cmd=get kvsname=job key=key;$other"
        [ "$reply" = "cmd=get_result rc=0 value=$other$odd" ] || exit 9
    done
    ask cmd=finalize
    echo "ok $PMI_RANK/$PMI_SIZE""#;

/// By its full path, since `run` puts our library of that name first.
fn with_slurms_client(launcher: Launcher) -> Result<Job, Missing> {
    Ok(launcher.with(Placement::UNEVEN).env("TEST_LIBRARY", &system_library("libpmi2.so.0")?).time_limit(40))
}

#[track_caller]
fn scripted_in(job: Job, script: &str) -> Result<Outcome, Missing> {
    job.time_limit(30).run(&[PMISHIM, "run", "--serve=pmi", "bash", "-c", &format!("{FUNCTIONS}{script}")])
}

#[track_caller]
fn scripted(script: &str) -> Result<Outcome, Missing> {
    scripted_in(Job::alone(), script)
}

#[track_caller]
fn replies_are(outcome: &Outcome, replies: &[&str]) {
    outcome.exits(0).check(outcome.stdout.lines().eq(replies.iter().copied()), &replies.join("\n"));
}

tests!(
    fn slurms_client_has_keys_attributes_the_ring_and_names() {
        for launcher in [OpenMpi5, Hydra] {
            with_slurms_client(launcher)?
                .run(&[PMISHIM, "run", &client("pmi2_wire"), "all"])?
                .all_ok()
                .is_quiet();
        }
    }

    fn slurms_client_works_where_srun_offers_it_nothing() {
        let job = with_slurms_client(SlurmLibpmi)?;
        job.run(&[PMISHIM, "run", &client("pmi2_wire"), "all"])?.all_ok().is_quiet();
    }

    fn ranks_on_pmi2_pmi1_and_the_library_read_each_others_values() {
        let choose = format!(
            r#"case ${{PMIX_RANK:-$PMI_RANK}} in
                0|3) exec {PMISHIM} run "$0" "$1";;
                1) TEST_LIBRARY={LIBRARY} exec "$0" "$1";;
                2) TEST_LIBRARY={LIBRARY} exec {PMISHIM} run "$0" "$1";;
                4) [ "$1" = keys ] && exec {PMISHIM} run --serve=pmi bash -c "$2"; TEST_LIBRARY={LIBRARY} exec "$0" "$1";;
            esac"#
        );
        let pmi1 = format!("{RAW_CLIENT}{KEYS_BY_PMI1}");
        for (launcher, case) in [(OpenMpi4, "keys"), (OpenMpi4, "all"), (Hydra, "keys"), (Hydra, "all")] {
            with_slurms_client(launcher)?
                .run(&["sh", "-c", &choose, &client("pmi2_wire"), case, &pmi1])?
                .all_ok();
        }
    }

    fn slurms_client_spawns_two_programs_and_reads_their_keys() {
        let library = system_library("libpmi2.so.0")?;
        for launcher in [OpenMpi5, Hydra] {
            let job = launcher.with(Placement::Blocks(&[2])).env("TEST_LIBRARY", &library).time_limit(40);
            job.run(&[PMISHIM, "run", &client("pmi2_wire"), "spawn"])?
                .all_ok()
                .prints("ok 0/3")
                .prints("ok 2/3");
        }
    }

    fn an_abort_of_slurms_client_ends_the_job_with_the_programs_status() {
        let program = client("pmi2_wire");
        with_slurms_client(Hydra)?
            .run(&[PMISHIM, "run", &program, "abort", "7"])?
            .exits(7)
            .says("aborting the job with code 7: global; exit");
        let alone = with_slurms_client(None)?;
        alone
            .run(&[PMISHIM, "run", "--serve=pmi", &program, "abort", "0"])?
            .exits(0)
            .says("code 0: global; exit");
        alone
            .run(&[PMISHIM, "run", "--serve=pmi", &program, "wait", "200000"])?
            .exits(14)
            .says("code 14: the alarm rang");
        for script in ["$0 abort 7; true", "$0 abort 7; exec sleep 600"] {
            alone
                .run(&[PMISHIM, "run", "--serve=pmi", "sh", "-c", script, &program])?
                .exits(1)
                .says("code 1: global; exit");
        }
    }

    fn an_abort_of_mpich_keeps_its_code_and_its_whole_message() {
        scripted("as_mpich; send 'cmd=abort;exitcode=-1;message=a;;b=c;thrid=0x1;'; exec sleep 600")?
            .exits(255)
            .says("aborting the job with code -1: a;;b=c\n");
    }

    fn requests_are_traced_and_watched_as_pmi2_calls() {
        let job = with_slurms_client(None)?.env("PMISHIM_TRACE", "1");
        job.run(&[PMISHIM, "run", &client("pmi2_wire"), "keys"])?
            .all_ok()
            .says("PMI2_Init(")
            .says("PMI2_KVS_Put(\"key;0\"")
            .says("PMI2_KVS_Fence(");
        let job = with_slurms_client(None)?.env("PMISHIM_TIMEOUT", "300ms");
        job.run(&[PMISHIM, "run", "--serve=pmi", &client("pmi2_wire"), "wait", "0"])?
            .exits(124)
            .says("PMI2_Info_GetNodeAttr for \"never\"");
    }

    fn mpich_gets_its_thread_ids_back_and_nothing_else() {
        let outcome = scripted(
            r#"as_mpich; echo "$greeting"; echo "$reply"
            request 'cmd=kvs-put;key=k;value=a b=c;thrid=0x7f01;'
            request 'cmd=kvs-fence;thrid=0x7f02;'
            request 'cmd=kvs-get;srcid=-1;key=k;thrid=0x7f03;'
            request 'cmd=kvs-get;key=-NONEXIST-KEY;'
            request 'cmd=info-getjobattr;key=universeSize;'
            request 'cmd=name-publish;name=n;port=p;'
            request 'cmd=name-lookup;name=n;'
            request 'cmd=finalize;thrid=0x7f04;'"#,
        )?;
        replies_are(
            outcome.is_quiet(),
            &[
                "cmd=response_to_init rc=0 pmi_version=2 pmi_subversion=0",
                "cmd=fullinit-response;rc=0;pmi-version=2;pmi-subversion=0;rank=0;size=1;appnum=0;\
                 debugged=FALSE;pmiverbose=FALSE;",
                "cmd=kvs-put-response;thrid=0x7f01;rc=0;",
                "cmd=kvs-fence-response;thrid=0x7f02;rc=0;",
                "cmd=kvs-get-response;thrid=0x7f03;rc=0;found=TRUE;value=a b=c;",
                "cmd=kvs-get-response;rc=0;found=FALSE;",
                "cmd=info-getjobattr-response;rc=0;found=TRUE;value=1;",
                "cmd=name-publish-response;rc=0;",
                "cmd=name-lookup-response;rc=0;port=p;value=p;",
                "cmd=finalize-response;thrid=0x7f04;rc=0;",
            ],
        );
    }

    fn a_value_that_a_client_cannot_carry_is_an_error() {
        let outcome = scripted_in(
            Job::alone().env("PMISHIM_VALUE_MAX", "4096"),
            r#"as_slurm
            request 'cmd=kvs-put;key=semicolon;value=a;;b;'
            request 'cmd=kvs-put;key=empty;value=;'
            request "cmd=kvs-put;key=long;value=$(printf %01025d 0);"
            request 'cmd=kvs-get;key=long;'
            request 'cmd=finalize;'
            as_mpich
            request 'cmd=kvs-get;key=semicolon;'
            request 'cmd=kvs-get;key=empty;'
            for value in 'a;b' 'a;' 'a;b=c' 'a;key=c'; do request "cmd=kvs-put;key=k;value=$value;"; done
            request 'cmd=kvs-get;key=k;'"#,
        )?;
        outcome
            .exits(0)
            .prints_times("cmd=kvs-put-response;rc=0;", 3)
            .prints("cmd=kvs-get-response;rc=-1;errmsg=the value is empty, which MPICH's")
            .prints("cmd=kvs-get-response;rc=-1;errmsg=the value holds a semicolon, which MPICH's")
            .prints("cmd=kvs-get-response;rc=0;found=FALSE;")
            .never("found=TRUE")
            .says(
                "PMI2_KVS_Get failed: the value has 1025 bytes, and Slurm's PMI-2 client reads at most 1024",
            )
            .says("PMI2_KVS_Get failed: the value is empty")
            .says("PMI2_KVS_Get failed: the value holds a semicolon")
            .says("PMI2_KVS_Put failed: a text holds a semicolon");
    }

    fn a_waiting_get_holds_up_neither_other_threads_nor_finalize() {
        let outcome = scripted(
            r#"as_mpich
            send 'cmd=info-getnodeattr;key=late;wait=TRUE;thrid=0x1;'
            send 'cmd=info-getnodeattr;key=never;wait=TRUE;thrid=0x2;'
            request 'cmd=kvs-fence;thrid=0x3;'
            send 'cmd=info-putnodeattr;key=late;value=v;thrid=0x4;'
            { receive; receive; } | sort
            request 'cmd=finalize;thrid=0x5;'; receive"#,
        )?;
        replies_are(
            outcome.is_quiet(),
            &[
                "cmd=kvs-fence-response;thrid=0x3;rc=0;",
                "cmd=info-getnodeattr-response;thrid=0x1;rc=0;found=TRUE;value=v;",
                "cmd=info-putnodeattr-response;thrid=0x4;rc=0;",
                "cmd=info-getnodeattr-response;thrid=0x2;rc=1;errmsg=PMI is not initialized;",
                "cmd=finalize-response;thrid=0x5;rc=0;",
            ],
        );
    }

    fn a_fence_does_not_hold_up_the_put_that_a_neighbour_awaits() {
        let script = r#"as_mpich
            if [ $PMI_RANK = 0 ]; then
                send 'cmd=kvs-fence;thrid=0x1;'; request 'cmd=info-putnodeattr;key=k;value=v;thrid=0x2;'; receive
            else
                request 'cmd=info-getnodeattr;key=k;wait=TRUE;'; request 'cmd=kvs-fence;'
            fi
            request 'cmd=finalize;'"#;
        scripted_in(Hydra.with(Placement::Blocks(&[2])), script)?
            .exits(0)
            .prints("cmd=kvs-fence-response;thrid=0x1;rc=0;")
            .prints("cmd=info-getnodeattr-response;rc=0;found=TRUE;value=v;");
    }

    fn a_program_may_end_in_a_waiting_get() {
        let script = "as_slurm; send 'cmd=info-getnodeattr;key=never;wait=TRUE;'; exit 3";
        scripted(script)?.exits(3).is_quiet();
        scripted_in(Hydra.with(Placement::Blocks(&[2])), script)?.exits(3).says("before PMI_Finalize");
    }

    fn the_next_program_may_speak_either_version_and_gets_no_stale_reply() {
        let outcome = scripted(&format!(
            r#"as_mpich
            request 'cmd=kvs-put;key=k;value=stays;'
            request 'cmd=info-putnodeattr;key=old;value=v;'
            send 'cmd=info-getnodeattr;key=new;wait=TRUE;'
            {RAW_CLIENT}
            ask 'cmd=get kvsname=job key=k'; echo "$reply"
            ask cmd=finalize
            as_slurm
            request 'cmd=info-putnodeattr;key=new;value=v;'
            sleep 0.1
            request 'cmd=info-getnodeattr;key=old;wait=FALSE;'"#
        ))?;
        replies_are(
            outcome.is_quiet(),
            &[
                "cmd=kvs-put-response;rc=0;",
                "cmd=info-putnodeattr-response;rc=0;",
                "cmd=get_result rc=0 value=stays",
                "cmd=info-putnodeattr-response;rc=0;",
                "cmd=info-getnodeattr-response;rc=0;found=FALSE;",
            ],
        );
    }

    fn a_bad_request_gets_an_error_and_the_next_is_served() {
        for (request, cause) in [
            ("cmd=frobnicate;", "frobnicate is no PMI-2 request"),
            ("cmd=kvs-put;key=k;", "the request kvs-put has no field value"),
            ("cmd=ring;ring-count=2;ring-left=a;ring-right=a;", "a ring request must stand for one rank"),
            ("cmd=spawn;ncmds=2;subcmd=a;maxprocs=1;", "a spawn request says ncmds=2, and has 1"),
            ("cmd=spawn;ncmds=1;subcmd=a;maxprocs=-1;", "maxprocs in a spawn request is no number"),
            (
                "cmd=spawn;ncmds=1;subcmd=a;maxprocs=0;",
                "each program needs a command and at least one process",
            ),
        ] {
            scripted(&format!("as_slurm; request '{request}'; request 'cmd=finalize;'"))?
                .exits(0)
                .prints(&format!(";errmsg={cause}"))
                .says(cause)
                .prints("cmd=finalize-response;rc=0;");
        }
        scripted("as_mpich; for i in {0..256}; do send \"cmd=info-getnodeattr;key=k;wait=TRUE;thrid=$i;\"; done; receive")?
            .exits(0)
            .prints("thrid=256;rc=-1;errmsg=256 requests are waiting, which is the limit;");
    }

    fn what_is_no_request_ends_the_job_and_says_why() {
        for (script, cause) in [
            ("printf -- '-5    ' >&$PMI_FD", "\"-5    \" for a PMI-2 request's length"),
            ("send ''", "it does not begin with cmd="),
            ("send 'cmd=kvs-put;key=k'", "it does not end with ;"),
            ("send 'cmd=a b;'", "its command is no short word"),
            ("send 'cmd=kvs-fence;thrid=;'", "its thrid is no short word"),
            (r"printf '18    cmd=kvs-get;key=\0;' >&$PMI_FD", "it holds a NUL"),
            ("send \"cmd=spawn;$(printf %0900000d 0 | tr 0 ';')\"", "its fields pass the limit of 17 MiB"),
        ] {
            scripted(&format!("as_mpich; {script}; exec sleep 600"))?.exits(125).says(cause);
        }
    }
);

//! A site's plug-ins, with which nobody types a prefix; and root's view of all users' jobs.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use tempfile::TempDir;

use crate::harness::Launcher::*;
use crate::harness::{Job, Missing, Outcome, PMISHIM, client, dependency, on_path, output_of, scratch};
use crate::mpi::{built_with, built_with_debians};
use crate::run_open_mpi::THREE;

/// In a folder that all users can read.
fn installed() -> (TempDir, String) {
    let (guard, prefix) = scratch();
    std::fs::set_permissions(&prefix, PermissionsExt::from_mode(0o755)).unwrap();
    output_of(Command::new(PMISHIM).args(["install", "--prefix", &prefix]));
    (guard, prefix)
}

/// Runs `script` on the head of a cluster that has the plug-in, with these `arguments`.
fn at_a_site(arguments: &str, script: &str) -> Result<Outcome, Missing> {
    let (_guard, prefix) = installed();
    let line = format!("required {prefix}/lib/pmishim/spank_pmishim.so {arguments}\n");
    std::fs::write(format!("{prefix}/plugstack.conf"), line).unwrap();
    let mut job = SlurmWire.with(THREE).slurm_setting(&format!("PlugStackConfig={prefix}/plugstack.conf"));
    for (name, value) in [
        ("PREFIX", prefix.clone()),
        ("OMPI4", built_with_debians("ompi-c")?),
        ("OMPI5", built_with("ompi5")?),
        ("MPICH", built_with("mpich5")?),
        ("MPIRUN5", dependency("ompi5/bin/mpirun")?),
        ("OMPI_MCA_pml", "ob1".to_owned()),
        ("OMPI_MCA_mpi_yield_when_idle", "1".to_owned()),
    ] {
        job = job.launcher_env(name, &value);
    }
    job.run_inside(&["bash", "-ec", script], &[])
}

tests!(
    fn srun_starts_any_mpi_in_every_mode() {
        let script = r#"
            for mode in none pmi2 pmix; do
                for program in $OMPI4 $OMPI5 $MPICH; do
                    srun --mpi=$mode -N2 -n3 $program
                    srun --mpi=$mode -n1 $program
                done
            done"#;
        let outcome = at_a_site("", script)?;
        outcome
            .exits(0)
            .prints_times("rank 1 of 3, 2 here, sum 3", 9)
            .prints_times("rank 0 of 1, 1 here, sum 0", 9)
            .is_quiet();
    }

    fn and_however_the_program_is_named() {
        let script = r#"
            cp $OMPI5 here; srun -N2 -n3 here
            mkdir copies; srun -N2 -n3 --bcast=$PWD/copies/ ./here
            srun -N2 -n3 $PREFIX/bin/pmishim run -- $MPICH
            srun -N2 -n3 sh -c "$PREFIX/bin/pmishim run -- $OMPI5"
            printf '%s\n' '# two lines' "  1 env \\" "./here" "" "0,2 $OMPI5" >conf; srun -N2 -n3 --multi-prog conf
            printf '%s\n' "0 echo 'a  b' %t" "* echo c" >conf; srun -n2 --multi-prog conf"#;
        at_a_site("", script)?
            .exits(0)
            .prints_times("rank 1 of 3, 2 here, sum 3", 5)
            .prints("a  b 0\n")
            .is_quiet();
    }

    fn other_tasks_and_other_launchers_are_unharmed() {
        let script = r#"
            srun -N2 -n3 printf '<%s>\n' 'a b' ''
            srun -Q -n2 sh -c 'exit 7' 2>/dev/null || echo status $?
            printf '%s\n' '#!/bin/sh' 'echo batch ${PMI_PORT-unserved}' 'touch done' >job
            sbatch -Q -o output job; until [ -e done ]; do sleep 0.05; done; cat output
            options="--oversubscribe --bind-to none"
            salloc -Q -N2 -n3 sh -ec "mpirun.openmpi $options -n 3 $OMPI4; $MPIRUN5 $options -n 3 $OMPI5; mpiexec.hydra -n 3 $MPICH"
            for tasks in 1 2; do
                srun -N$tasks -n$tasks sh -ec "unset \$(env | grep -o ^SLURM[^=]*)
                    mpirun.openmpi $options -n 2 $OMPI4; $MPIRUN5 $options -n 2 $OMPI5; mpiexec.hydra -n 2 $MPICH"
            done"#;
        let outcome = at_a_site("", script)?;
        outcome
            .exits(0)
            .prints_times("<a b>", 3)
            .prints_times("<>", 3)
            .prints("status 7")
            .prints("batch unserved");
        outcome.check(outcome.stdout.matches("rank 2 of 3").count() == 3, "three jobs in the allocation");
        outcome.prints_times("rank 1 of 2, 2 here, sum 1", 9).is_quiet();
    }

    fn users_and_sites_can_turn_it_off_and_it_needs_no_command() {
        let show = r#"show() { label=$1; shift; srun -n2 "$@" sh -c "echo $label \${PMI_PORT:+served}"; }"#;
        let script = format!(
            "{show}; show plain; show off --pmishim=off; show on --pmishim=On; show bad --pmishim=maybe || :
            rm $PREFIX/bin/pmishim; show missing --pmishim=on"
        );
        let outcome = at_a_site("", &script)?;
        outcome
            .exits(0)
            .prints("plain served\n")
            .prints("off\n")
            .prints("missing\n")
            .says("--pmishim takes on or off, not \"maybe\"");
        at_a_site("default=off", &script)?.exits(0).prints("plain\n").prints("on served\n");
    }

    fn flux_starts_any_mpi_too() {
        let (_guard, prefix) = installed();
        let script = format!(
            r#"echo 'plugin.load {{ file = "{prefix}/lib/pmishim/flux_pmishim.so" }}' >site.lua
            run="flux run -o userrc=$PWD/site.lua -o cpu-affinity=off -N2 -n2"
            $run {} && $run -o pmishim=off sh -c 'echo off ${{PMI_PORT:+served}}'
            flux alloc -o userrc=$PWD/site.lua -N2 flux getattr size"#,
            built_with("ompi5")?
        );
        let flux = on_path("flux")?;
        let driver = [&flux, "start", "--test-size=2", "-Stbon.interface-hint=lo", "sh", "-c", &script];
        let outcome = SlurmWire.with(THREE).run_inside(&driver, &[])?;
        outcome.exits(0).prints("rank 1 of 2, ").prints_times("off", 2).prints_times("2", 1).never("pmishim");
    }

    fn root_sees_the_jobs_of_all_users_by_their_numbers() {
        let (_guard, prefix) = installed();
        std::fs::copy(client("faults"), format!("{prefix}/faults")).unwrap();
        let script = format!(
            r#"cd {prefix}; as="setpriv --reuid games --regid games --clear-groups"
            $as srun --mpi=pmix -N2 -n3 env TEST_LIBRARY=$PWD/lib/libpmi.so bin/pmishim run bash -c 'exec -a "$(printf "a\033b")" ./faults sleep 1 1' &
            root() {{ nsenter -t $(pgrep -n -x pmishim-agent) -m -n -u $PWD/bin/pmishim status "$@"; }}
            until root --all 2>/dev/null | grep -q 'ranks 0,2.*PMI_Barrier #2'; do sleep 0.1; done
            root --all --job 1; root --user games --job 1.0 --json; root --user root; root --all --job 11; root --user nobody-at-all
            $as bin/pmishim status --all; scancel 1; wait"#
        );
        let outcome = SlurmWire.with(THREE).time_limit(40).run_inside(&["bash", "-c", &script], &[])?;
        outcome.prints("games slurm.pmix.1.0 n1: rank 1 (pid ").prints("\"user\": \"games\"").never("\x1b");
        outcome.check(
            outcome.stderr.matches("no such job is running").count() == 2,
            "no job of root's, and no job 11",
        );
        outcome.says("there is no user \"nobody-at-all\"").says("only root can see other users' jobs");
        Job::alone().run(&[PMISHIM, "status", "--all", "--user=root"])?.exits(2).says("cannot be used with");
    }
);

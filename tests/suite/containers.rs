//! Programs in namespaces of their own, as containers have. `ci/containers` runs the real runtimes.

use crate::harness::Launcher::*;
use crate::harness::{PMISHIM, Placement, client, dependency, on_path, scratch, system_library};
use crate::mpi::{built_with, built_with_debians};
use crate::run_open_mpi::{THREE, TWO, job};

const OWN_SHM: [&str; 6] =
    ["unshare", "--mount", "sh", "-c", r#"mount -t tmpfs none /dev/shm && exec "$@""#, "sh"];
/// As `apptainer exec --cleanenv` does.
const ONLY_APPTAINERS_VARIABLES: &str = r#"
    for name in ${!APPTAINERENV_@}; do kept+=("${name#APPTAINERENV_}=${!name}"); done
    exec env -i PATH=/usr/bin:/bin HOME="$HOME" "${kept[@]}" "$@""#;

tests!(
    fn variables_get_through_a_clean_environment() {
        let programs = format!("{} && {}", built_with("ompi5")?, built_with("mpich5")?);
        for launcher in [SlurmWire, OpenMpi5] {
            let command =
                [PMISHIM, "run", "bash", "-c", ONLY_APPTAINERS_VARIABLES, "bash", "sh", "-c", &programs];
            job(launcher, THREE)
                .run(&command)?
                .exits(0)
                .prints_times("rank 1 of 3, 2 here, sum 3", 2)
                .is_quiet();
        }
    }

    fn podman_and_enroot_are_told_the_names() {
        for (runtime, subcommand) in [("podman", "run"), ("enroot", "start")] {
            let (_guard, folder) = scratch();
            std::os::unix::fs::symlink(on_path("echo")?, format!("{folder}/{runtime}")).unwrap();
            let outcome = Hydra.with(TWO).run(&[
                PMISHIM,
                "run",
                &format!("{folder}/{runtime}"),
                subcommand,
                "image",
                "run",
            ])?;
            outcome
                .exits(0)
                .prints(" --env PMI_PORT ")
                .prints(" --env PMIX_RANK ")
                .prints(" image run\n")
                .never("LD_LIBRARY_PATH");
        }
    }

    fn an_argument_with_a_runtimes_name_is_no_container() {
        let show = "echo ${OMPI_MCA_smsc-unset}";
        Hydra
            .with(TWO)
            .run(&[PMISHIM, "run", "sh", "-c", show, "/data/docker"])?
            .exits(0)
            .prints_times("unset", 2);
    }

    fn ranks_that_cannot_share_memory_start_as_if_on_different_nodes() {
        for program in [built_with("ompi5")?, built_with_debians("ompi-c")?, built_with("mpich5")?] {
            let outcome = job(SlurmWire, THREE)
                .env("UCX_TLS", "tcp,self")
                .run(&[&[PMISHIM, "run"], &OWN_SHM[..], &[&program]].concat())?;
            outcome.exits(0).prints("rank 1 of 3, 1 here, sum 3").says("has a /dev/shm of its own");
            outcome.check(outcome.stderr.lines().count() == 1, "one message");
        }
    }

    fn so_they_do_with_the_command_inside() {
        let outcome =
            job(SlurmPmix, THREE).run(&[&OWN_SHM[..], &[PMISHIM, "run", &built_with("ompi5")?]].concat())?;
        outcome.exits(0).prints("rank 1 of 3, 1 here, sum 3").says("has a /dev/shm of its own");
    }

    fn the_command_inside_says_so_if_the_launchers_variables_are_kept_out() {
        let clean = ["env", "-i", "HOME=/nonexistent"];
        let apart = ["unshare", "--pid", "--fork", "--mount-proc"];
        let run = [PMISHIM, "run", "/bin/echo", "ran"];
        for launcher in [SlurmWire, Hydra] {
            for runtime in [clean.to_vec(), [&apart[..], &clean].concat()] {
                let outcome = launcher.with(TWO).run(&[&runtime[..], &run].concat())?;
                outcome.exits(0).prints_times("ran", 2).says("so the program runs as a job of size 1");
                outcome.says("put `pmishim run` before the container's command");
            }
        }
        let on_purpose = [&apart[..], &clean, &["PMISHIM_BACKEND=singleton"], &run].concat();
        SlurmWire.with(TWO).run(&on_purpose)?.exits(0).is_quiet();
        let batch = r#"sbatch -Q -o output --wrap "$0 run true; touch done"
            until [ -e done ]; do sleep 0.05; done; cat output >&2"#;
        SlurmWire.with(TWO).run_inside(&["sh", "-c", batch, PMISHIM], &[])?.exits(0).is_quiet();
    }

    fn a_container_that_a_script_starts_is_told_which_settings_it_lacks() {
        let script = ["sh", "-c", r#"exec unshare --user --map-root-user "$0""#, &client("flux_replay")];
        let command = [&[PMISHIM, "run"], &script[..]].concat();
        let outcome = SlurmWire.with(THREE).run(&command)?;
        outcome.all_ok().says("a user namespace of its own").says(" MPIR_CVAR_CH4_CMA_ENABLE=0 UCX_TLS=");
        outcome.check(outcome.stderr.lines().count() == 1, "one message");
        SlurmWire.with(THREE).env("MPIR_CVAR_CH4_CMA_ENABLE", "0").run(&command)?.all_ok().is_quiet();
        SlurmWire.with(Placement::Blocks(&[1, 1])).run(&command)?.all_ok().is_quiet();
    }

    fn a_container_that_cannot_see_mpiruns_store_gets_our_server() {
        let hide = r#"mount -t tmpfs none "$PMIX_SERVER_TMPDIR" && exec "$0""#;
        let outcome = job(OpenMpi5, THREE).run(&[
            PMISHIM,
            "run",
            "unshare",
            "--mount",
            "sh",
            "-c",
            hide,
            &built_with("ompi5")?,
        ])?;
        outcome.exits(0).prints("rank 1 of 3, 2 here, sum 3").is_quiet();
    }

    /// The host has no libpmix, and does not see that of the container or what it needs.
    fn a_containers_own_libpmix_serves_it() {
        let (prefix, hosts) =
            (dependency("ompi5")?, std::fs::canonicalize(system_library("libpmix.so.2")?).unwrap());
        let host = format!(
            r#"mkdir -p kept && mount --bind {prefix} kept && mount -t tmpfs none {prefix} && mount --bind /dev/null {} && exec "$@""#,
            hosts.display()
        );
        let container = format!("mount --bind kept {prefix} && exec {}", built_with("ompi5")?);
        let command = [
            "unshare", "--mount", "sh", "-c", &host, "sh", PMISHIM, "run", "unshare", "--mount", "sh", "-c",
            &container,
        ];
        let outcome = job(SlurmWire, Placement::Blocks(&[1, 1])).env("PMISHIM_LOG", "info").run(&command)?;
        outcome.exits(0).prints("rank 1 of 2, 1 here, sum 1").says("serving PMIx with /proc/");
    }

    fn an_mpi_that_cannot_connect_is_explained_once() {
        let program = built_with("mpich5")?;
        for (between, cause) in
            [(["env", "-i"], "has cleared its environment"), (["unshare", "--net"], "a network of its own")]
        {
            // It lasts longer than a real program, for a machine so busy that `run` gets few turns.
            let slowly = ["sh", "-c", r#"LD_PRELOAD=$1 sleep 0.5"#, "sh"];
            let library = dependency("mpich5/lib/libmpi.so.12")?;
            let outcome = SlurmWire
                .with(THREE)
                .run(&[&[PMISHIM, "run"], &between[..], &slowly, &[&library]].concat())?;
            outcome
                .exits(0)
                .says("pmishim[0/3 n1]: \"sleep\" has loaded an MPI, and will run as 3 jobs of size 1")
                .says(cause);
            outcome.check(outcome.stderr.lines().count() == 1, "one message");
        }
        SlurmWire.with(THREE).run(&[PMISHIM, "run", "env", "-i", "sleep", "0.3"])?.exits(0).is_quiet();
        let script = format!("LD_PRELOAD={} sleep 0.5", dependency("mpich5/lib/libmpi.so.12")?);
        SlurmWire
            .with(THREE)
            .run(&[PMISHIM, "run", "sh", "-c", &script])?
            .exits(0)
            .says("has loaded an MPI and never connected");
        job(SlurmWire, THREE)
            .run(&[PMISHIM, "run", "sh", "-c", &format!("{script}; {program}")])?
            .exits(0)
            .is_quiet();
    }

    fn status_finds_a_rank_in_a_process_namespace() {
        let driver = r#"
            mkfifo input; "$@" & until "$PMISHIM" status | grep 'rank 1 .*cat.*blocked'; do sleep 0.1; done
            echo pid $(pgrep -x cat); echo >input; wait $!"#;
        let launch = format!(
            "exec mpiexec.hydra -launcher fork -n 2 unshare --pid --fork --mount-proc {PMISHIM} run sh -c \"$0\""
        );
        let rank = format!("[ $PMI_RANK = 1 ] && cat input; exec {}", client("flux_replay"));
        let job = Hydra.with(TWO).launcher_env("PMISHIM", PMISHIM).time_limit(30);
        let outcome = job.run_inside(
            &["sh", "-c", &driver.replace("\"$@\"", "sh -c \"$0\" \"$1\""), &launch, &rank],
            &[],
        )?;
        let pid = outcome.all_ok().stdout.lines().find_map(|line| line.strip_prefix("pid ")).unwrap();
        outcome.prints(&format!("rank 1 (pid {pid}, cat)"));
    }
);

//! Another user of the node, who knows every address of a job's, can neither join it nor hold it up.

use crate::harness::Launcher::*;
use crate::harness::{Job, Missing, Outcome, PMISHIM, Placement, client, on_path, root, scratch};
use crate::run_pmix::pmix_client;

/// Runs `script` behind `run`, on a node of its own, where `stranger` runs a command as another user.
fn with_a_stranger(script: &str) -> Result<Outcome, Missing> {
    root()?;
    let (_guard, folder) = scratch();
    let script = format!(
        r#"chmod 755 {folder}; cp {client} {folder}/client; cd {folder}
        stranger() {{ {setpriv} --reuid 61004 --regid 61004 --clear-groups "$@"; }}
        ports() {{ ss -Hltnp | grep pmishim | grep -o '127.0.0.1:[0-9]*' | cut -d: -f2; }}
        {script}"#,
        client = pmix_client()?,
        setpriv = on_path("setpriv")?
    );
    Hydra.with(Placement::Blocks(&[1])).time_limit(40).run(&[PMISHIM, "run", "bash", "-c", &script])
}

tests!(
    /// In its own user namespace it is root, and says so to the server. The kernel knows better.
    fn a_stranger_is_served_on_no_port() {
        let outcome = with_a_stranger(
            r#"./client alone | sed 's/^/the owner: /'
            echo "$(ports | wc -l) ports"
            for port in $(ports); do
                stranger env "PMIX_SERVER_URI41=${PMIX_SERVER_URI41%:*}:$port" unshare --map-root-user ./client alone
                stranger bash -c "exec 3<>/dev/tcp/127.0.0.1/$port; echo cmd=init >&3; cat <&3"
            done 2>/dev/null | sed 's/^/the stranger: /'
            stranger ls "$PMIX_SERVER_TMPDIR" 2>&1 | grep -c 'Permission denied'
            ./client alone | sed 's/^/the owner: /'"#,
        )?;
        outcome
            .exits(0)
            .prints("3 ports\n")
            .prints_times("the owner: ok 0/1", 2)
            .prints_times("1", 1)
            .never("the stranger: ok")
            .never("response_to_init");
        outcome.check(outcome.stdout.matches("the stranger: init gave -").count() == 3, "three refusals");
    }

    /// The stranger ends only after the owner's programs have, so a server that waited for it would hang.
    fn a_silent_stranger_holds_nobody_up() {
        let outcome = with_a_stranger(&format!(
            r#"./client alone
            mkfifo -m 666 connected released
            hold='for port; do exec {{socket}}<>/dev/tcp/127.0.0.1/$port; done; echo $# >connected; cat released'
            stranger bash -c "$hold" bash $(ports) &
            echo "$(cat connected) connections"
            ./client alone && {}
            : >released; wait"#,
            client("flux_replay")
        ))?;
        outcome.exits(0).prints("3 connections").prints_times("ok 0/1", 3).is_quiet();
    }

    fn a_check_that_cannot_be_made_refuses() {
        root()?;
        // With no mapping, this user and every other have the same id.
        let outcome =
            Job::alone().run(&["unshare", "--user", PMISHIM, "run", "--serve=pmix", "echo", "started"])?;
        outcome
            .exits(125)
            .says("other users have the same id")
            .says("`--serve pmi` needs none")
            .never("started");
        Job::alone()
            .run(&["unshare", "--user", PMISHIM, "run", "--appnum=0", "env"])?
            .exits(0)
            .prints("PMI_FD=")
            .never("PMI_PORT")
            .never("PMIX_");
    }
);

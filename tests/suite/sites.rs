//! What a site installs besides the library: manual pages, modulefiles, and `env`'s PATH.

use crate::harness::{Job, Missing, Outcome, PMISHIM, existing, on_path, scratch};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Runs `before`, installs into `$P`, and runs `script`.
fn installed(before: &str, script: &str) -> Result<Outcome, Missing> {
    let (_guard, folder) = scratch();
    let script = format!("{before}\n\"$0\" install --prefix \"$P\" >/dev/null\n{script}");
    let job = Job::alone().env("P", &format!("{folder}/prefix")).env("PATH", "/usr/bin:/bin");
    job.run(&["bash", "-ec", &script, PMISHIM])
}

fn with_modules(before: &str, script: &str) -> Result<Outcome, Missing> {
    let init = existing("/usr/share/modules/init/bash".to_owned())?;
    let show =
        r#"show() { echo "[$(command -v pmishim)|$LD_LIBRARY_PATH|$LOADEDMODULES]" | sed "s,$P,P,g"; }"#;
    installed(before, &format!(". {init}; {show}\n{script}"))
}

tests!(
    fn each_subcommand_has_a_manual_page() {
        on_path("man")?;
        let script =
            "PATH=$P/bin:$PATH; ls $P/share/man/man1; MANWIDTH=200 man --warnings pmishim pmishim-doctor";
        let outcome = installed("", script)?;
        outcome.exits(0).is_quiet().never("try-library").prints("pmishim-run(1)").prints("--verbose");
        outcome.prints("EXAMPLES\n       srun -n 1 pmishim doctor ./app\n").prints("The exit status is 1");
        for name in ["run", "check", "doctor", "report", "install", "env", "completions"] {
            outcome.prints_times(&format!("pmishim-{name}.1"), 1);
        }
    }

    fn the_released_module_name_loads_after_an_upgrade() {
        let older = "mkdir -p $P/share/modulefiles; echo '#%Module1.0' >$P/share/modulefiles/pmishim";
        let script =
            "module use $P/share/modulefiles; module load pmishim; show; module unload pmishim; show";
        with_modules(older, script)?.exits(0).is_quiet().prints("[P/bin/pmishim|P/lib|pmishim]\n[||]\n");
    }

    fn modules_have_versions_and_help_and_one_leaves_libpmi_alone() {
        let script = format!(
            "export MANPATH=/usr/share/man; cd $P/share/pmishim/modulefiles; module use $PWD
            sed 's/{VERSION}/0.0.1/' pmishim/{VERSION} >pmishim/0.0.1; echo '#%Module' >pmishim/.version
            \"$0\" install --prefix $P >/dev/null; echo versions $(LC_ALL=C ls -A pmishim)
            module help pmishim/{VERSION}
            module load pmishim-command; show; man -w pmishim; env | grep PMI || :"
        );
        with_modules("", &script)?
            .exits(0)
            .prints_times(&format!("versions .version {VERSION}"), 1)
            .says("srun pmishim run -- ./app")
            .prints(&format!("[P/bin/pmishim||pmishim-command/{VERSION}]"))
            .prints("/share/man/man1/pmishim.1")
            .never("PMI_LIBRARY");
    }

    fn a_modulefile_is_safe_whatever_the_prefix() {
        let before = r#"P="$P/a {b [c] \"d\" \$e""#;
        let script = r#"cp "$P/share/modulefiles/pmishim" .; export MANPATH=/usr/share/man; module load ./pmishim
            [[ $PMI_LIBRARY == "$P/lib/libpmishim.so" && $MANPATH == "$P/share/man:/usr/share/man" ]]"#;
        with_modules(before, script)?.exits(0).is_quiet();
    }

    fn env_puts_the_command_on_path_and_can_leave_libpmi_alone() {
        let script = r#"
            "$P/bin/pmishim" env --command-only | sed "s,$P,P,"
            eval "$("$P/bin/pmishim" env)"; PATH=/mine:$PATH
            eval "$(pmishim env)"; echo "$PATH|$LD_LIBRARY_PATH" | sed "s,$P,P,g"
        "#;
        let outcome = installed("", script)?;
        assert_eq!(
            outcome.exits(0).stdout,
            "export PATH=P/bin:/usr/bin:/bin\n/mine:P/bin:/usr/bin:/bin|P/lib\n"
        );
    }
);

//! `pmishim install`, `env` and `completions`.

use std::path::Path;

use crate::harness::{Job, Launcher, PMISHIM, Placement, on_path, scratch};

tests!(
    fn a_c_program_links_the_installed_library_through_pkg_config() {
        on_path("pkg-config")?;
        let (_guard, folder) = scratch();
        let prefix = format!("{folder}/with space");
        Job::alone().run(&[PMISHIM, "install", "--prefix", &prefix])?.exits(0);
        let source = "#include <slurm/pmi.h>\n#include <pmi2.h>\n#include <stdio.h>\nint main(void) \
            { int n; PMI2_Init(0, &n, 0, 0); printf(\"size %d\\n\", n); return PMI_Finalize(); }";
        std::fs::write(format!("{folder}/a.c"), source).unwrap();
        let build = format!("cd {folder} && eval cc a.c $(pkg-config --cflags --libs pmishim)");
        Job::alone()
            .env("PKG_CONFIG_PATH", &format!("{prefix}/lib/pkgconfig"))
            .run(&["sh", "-c", &build])?
            .exits(0);
        Launcher::SlurmPmix
            .with(Placement::UNEVEN)
            .run(&[&format!("{folder}/a.out")])?
            .exits(0)
            .prints("size 5\n");
    }

    fn env_is_safe_for_a_shell_whatever_the_prefix() {
        let (_guard, folder) = scratch();
        let prefix = format!("{folder}/it's a $(prefix)");
        Job::alone().run(&[PMISHIM, "env", "--prefix", &prefix])?.exits(1).says("not installed");
        Job::alone().run(&[PMISHIM, "install", "--prefix", &prefix])?.exits(0);
        let twice =
            "eval \"$(\"$0\" env)\"; eval \"$(\"$0\" env)\"; echo \"$I_MPI_PMI_LIBRARY|$LD_LIBRARY_PATH\"";
        let outcome = Job::alone().env("LD_LIBRARY_PATH", "/kept").run(&[
            "sh",
            "-c",
            twice,
            &format!("{prefix}/bin/pmishim"),
        ])?;
        outcome.exits(0).is_quiet().prints(&format!("{prefix}/lib/libpmishim.so|{prefix}/lib:/kept\n"));
    }

    fn destdir_and_the_default_prefix_are_honoured() {
        let (_guard, folder) = scratch();
        Job::alone().env("DESTDIR", &folder).env("HOME", "/home/user").run(&[PMISHIM, "install"])?.exits(0);
        let root = Path::new(&folder).join("home/user/.local");
        for file in [
            "lib/libpmi.so.1",
            "lib/libpmi2.so.0",
            "include/slurm/pmi2.h",
            "bin/pmi-ltrace",
            "share/modulefiles/pmishim",
        ] {
            assert!(root.join(file).is_file(), "{file}");
        }
        assert!(
            std::fs::read_to_string(root.join("lib/pkgconfig/pmishim.pc"))
                .unwrap()
                .starts_with("prefix=/home/user/.local\n")
        );
    }

    fn another_vendors_library_is_replaced_only_by_force() {
        let (_guard, prefix) = scratch();
        std::fs::create_dir(format!("{prefix}/lib")).unwrap();
        std::fs::write(format!("{prefix}/lib/libpmi.so.0.0.0"), "vendor").unwrap();
        std::os::unix::fs::symlink("libpmi.so.0.0.0", format!("{prefix}/lib/libpmi.so.0")).unwrap();
        let install = [PMISHIM, "install", "--prefix", &prefix, "--force"];
        Job::alone().run(&install[..4])?.exits(1).says("/lib/libpmi.so.0\n").says("--force");
        assert!(!Path::new(&prefix).join("include").exists());
        Job::alone().run(&install)?.exits(0);
        Job::alone().run(&install[..4])?.exits(0);
        assert_eq!(std::fs::read(format!("{prefix}/lib/libpmi.so.0.0.0")).unwrap(), b"vendor");
    }

    fn help_has_examples_and_completions_know_the_subcommands() {
        for subcommand in ["run", "check", "doctor", "report", "install", "env"] {
            Job::alone().run(&[PMISHIM, subcommand, "--help"])?.exits(0).prints("Examples:");
            Job::alone()
                .run(&[PMISHIM, "completions", "bash"])?
                .exits(0)
                .prints(&format!("pmishim,{subcommand})"));
        }
        Job::alone().run(&[PMISHIM, "run"])?.exits(2).says("Usage: pmishim run");
    }
);

//! The library that the suite tests is the one that users get.

use std::fs;
use std::path::Path;

use crate::harness::{Job, LIBRARY, PMISHIM, client, on_path, scratch};

tests!(
    fn the_tested_the_built_and_the_carried_library_are_identical() {
        let (_guard, prefix) = scratch();
        Job::alone().run(&[PMISHIM, "install", "--prefix", &prefix])?.exits(0);
        let carried = Path::new(&prefix).join("lib/libpmishim.so.0");
        let built = Path::new(PMISHIM).with_file_name("libpmishim.so");

        let tested = fs::read(LIBRARY).unwrap();
        assert!(tested.starts_with(b"\x7fELF"), "{LIBRARY} is no library");
        for path in [built, carried] {
            assert!(fs::read(&path).unwrap() == tested, "{} differs from {LIBRARY}", path.display());
        }
    }

    fn a_debugger_names_the_functions_inside_the_library() {
        let gdb = on_path("gdb")?;
        let program = client("flux_replay");
        let mut command = vec![gdb.as_str(), "-batch", "-nx"];
        // The first allocation of PMI_Init is some calls deep in the library.
        for step in ["set breakpoint pending on", "break PMI_Init", "run", "break malloc", "continue", "bt"] {
            command.extend(["-ex", step]);
        }
        command.push(&program);

        let outcome = Job::alone().run(&command)?;
        let frames: Vec<&str> = outcome.stdout.lines().filter(|line| line.starts_with('#')).collect();
        outcome.exits(0).never("?? ()");
        outcome.check(frames.iter().any(|frame| frame.contains("pmishim::")), "a frame with a name of ours");
    }
);

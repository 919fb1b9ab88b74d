//! What `doctor` takes a program for.

use serde_json::Value;

use crate::harness::{Job, LIBRARY, Missing, Outcome, PMISHIM, ROOT, dependency, scratch, system_library};
use crate::mpi::{built_with, built_with_debians};

/// `mpi FOLDER FLAGS` builds a stand-in for an MPI, `program NAME LIBRARIES` a program that links them, and
/// `from_c NAME CODE FLAGS` any other.
const TOOLS: &str = r#"
    library() { mkdir -p "${1%/*}"; cc -shared -fPIC -Wl,--no-as-needed,-soname,"${1##*/}" -o "$1" "$SOURCE" "${@:2}"; }
    mpi() { library "$1/libmpi.so.1" "${@:2}"; }
    program() {
        cc -DMAIN -DNO_BINDINGS -Wl,--no-as-needed,--disable-new-dtags,-rpath,"$PWD/${2%/*}" -o "$1" "$SOURCE" "${@:2}"
    }
    from_c() { echo "$2" | cc -o "$1" -xc - -xnone "${@:3}"; }
    script() { printf '%s\n' "${@:2}" >"$1"; chmod +x "$1"; }
"#;

/// A folder of stand-ins, in which commands are run.
pub struct Workshop {
    _guard: tempfile::TempDir,
    pub folder: String,
}

impl Workshop {
    pub fn with(setup: &str) -> Result<Self, Missing> {
        let (_guard, folder) = scratch();
        let workshop = Self { _guard, folder };
        workshop.shell(&format!("{TOOLS}\n{setup}"))?.exits(0);
        Ok(workshop)
    }

    fn shell(&self, script: &str) -> Result<Outcome, Missing> {
        let job =
            Job::alone().env("SOURCE", &format!("{ROOT}/tests/c/mpi_standin.c")).env("LIBRARY", LIBRARY);
        let doctor = "doctor() { PMISHIM_BACKEND=singleton \"$0\" doctor --json -- \"$@\"; }";
        job.run(&["bash", "-ec", &format!("cd {}; {doctor}; {script}", self.folder), PMISHIM])
    }

    /// Each case is a call of `doctor` and the client's name, with a `?` if that is not certain.
    fn finds(&self, cases: &[(&str, &str)]) -> Result<(), Missing> {
        for (command, expected) in cases {
            let findings = self.shell(command)?.json();
            let client = &findings["program"]["client"];
            let found = match client["name"].as_str() {
                Some(name) if client["is_certain"] == true => name.to_owned(),
                Some(name) => format!("{name}?"),
                None => "none".to_owned(),
            };
            assert_eq!(found, *expected, "{command}: {}", findings["program"]);
        }
        Ok(())
    }
}

fn client_of(command: &[&str]) -> Result<Value, Missing> {
    let outcome = Job::alone().run(&[&[PMISHIM, "doctor", "--json", "--"], command].concat())?;
    Ok(outcome.exits(0).json()["program"]["client"].take())
}

tests!(
    fn real_mpis_are_known_with_their_libpmix() {
        let systems = std::fs::canonicalize(system_library("libpmix.so.2")?).ok();
        let condas = std::fs::canonicalize(dependency("ompi5/lib/libpmix.so.2")?).ok();
        for (program, name, libpmix) in [
            (built_with_debians("ompi-c")?, "Open MPI 4", systems),
            (built_with("ompi402")?, "Open MPI 4", None),
            (built_with("ompi5")?, "Open MPI 5", condas),
            (built_with_debians("mpich")?, "MPICH", None),
            (built_with("mpich5")?, "MPICH", None),
            (built_with("impi")?, "Intel MPI", None),
        ] {
            let client = client_of(&[&program])?;
            assert!(client["name"] == name && client["is_certain"] == true, "{program}: {client}");
            assert_eq!(client["libpmix"].as_str().map(|path| std::fs::canonicalize(path).unwrap()), libpmix);
        }
    }

    fn a_launcher_is_no_client() {
        for launcher in ["mpich5/bin/mpiexec.hydra", "ompi5/bin/mpirun"] {
            assert_eq!(client_of(&[&dependency(launcher)?, "./app"])?, Value::Null, "{launcher}");
        }
    }

    fn open_mpi_6_is_known_by_libopen_mpi() {
        let workshop = Workshop::with(
            "library lib/libopen_mpi.so.0 -DOPEN_MPI -DMAJOR=6 -DNO_BINDINGS
            mpi lib lib/libopen_mpi.so.0; library lib/libmpi_abi.so.1 lib/libopen_mpi.so.0
            program app lib/libmpi.so.1; program abi-app lib/libmpi_abi.so.1",
        )?;
        workshop.finds(&[("doctor ./app", "Open MPI 6"), ("doctor ./abi-app", "Open MPI 6")])?;
        let findings = workshop.shell("doctor ./app")?.exits(0).json();
        assert_eq!(findings["program"]["client"]["needs_pmix"], true);
        assert_eq!(findings["program"]["libraries"][1]["name"], "libopen_mpi.so.0");
    }

    fn the_library_that_the_loader_finds_decides() {
        Workshop::with(
            "mpi open -DOPEN_MPI; mpi mpich -DMPICH; mpi intel -DINTEL_MPI
            program app mpich/libmpi.so.1 -Wl,--enable-new-dtags
            library intel/libsolver.so -DNO_BINDINGS intel/libmpi.so.1; program indirect intel/libsolver.so
            cc -DMAIN -DOPEN_MPI -DMAJOR=5 -static -o static $SOURCE; install -m 4700 app set-uid",
        )?
        .finds(&[
            ("doctor ./app", "MPICH"),
            ("LD_LIBRARY_PATH=open doctor ./app", "Open MPI 3"),
            ("LD_PRELOAD=intel/libmpi.so.1 doctor ./app", "Intel MPI"),
            ("LD_PRELOAD=open/libmpi.so.1:$LIBRARY doctor true", "none"),
            ("doctor ./indirect", "Intel MPI"),
            ("doctor ./static", "Open MPI 5"),
            ("doctor ./set-uid", "MPICH?"),
        ])?
    }

    fn other_clients_are_known_and_other_mpis_are_not() {
        let libpmix = system_library("libpmix.so.2")?;
        Workshop::with(&format!(
            r#"
            mpi other; mpi open -DOPEN_MPI; mpi pmix -DMPICH {libpmix}; library open/libmpich.so.1 -DMPICH
            mpi vendor -DOPEN_MPI -DMAJOR=2024
            for name in other pmix vendor; do program on-$name $name/libmpi.so.1; done
            program two open/libmpi.so.1 open/libmpich.so.1
            program mixed open/libmpich.so.1 {libpmix}
            program mixed-open open/libmpi.so.1 $LIBRARY
            from_c pmix-client 'int PMIx_Init(); int main() {{ return PMIx_Init(); }}' {libpmix}
            from_c pmi-client 'int PMI_Init(); int main() {{ return PMI_Init(); }}' $LIBRARY
            from_c wire-client 'const char *a = "PMI_FD", *b = "cmd=get_my_kvsname"; int main() {{}}' -s
            mpi gone; program lacks-library gone/libmpi.so.1 $LIBRARY; rm -r gone
            cp /bin/true flux; cp /bin/true flux-broker
            "#
        ))?
        .finds(&[
            ("doctor ./on-other", "none"),
            ("doctor ./two", "none"),
            ("doctor ./on-vendor", "Open MPI 5"),
            ("doctor ./on-pmix", "MPICH built for PMIx"),
            ("doctor ./mixed", "MPICH?"),
            ("doctor ./mixed-open", "Open MPI 3?"),
            ("doctor ./pmix-client", "a PMIx client"),
            ("doctor ./pmi-client", "a PMI client"),
            ("doctor ./wire-client", "a PMI client"),
            ("doctor ./lacks-library", "a PMI client?"),
            ("doctor $0 check", "a PMI client"),
            ("doctor ./flux -v start", "Flux"),
            ("doctor ./flux-broker", "Flux"),
            ("doctor ./flux run ./app start", "none"),
        ])?
    }

    fn the_advice_follows_the_library_that_gets_the_pmi_calls() {
        let mpich_3 = built_with("mpich321")?;
        let workshop = Workshop::with(
            "mkdir other ours; ln -s $LIBRARY ours/libpmi.so.0
            from_c other/libpmi.so.0 'int PMI_Init() { return 0; }' -shared -Wl,-soname,libpmi.so.0
            from_c app 'int PMI_Init(); int main() { return PMI_Init(); }' other/libpmi.so.0",
        )?;
        for (command, method) in [
            ("LD_LIBRARY_PATH=other doctor ./app", "preload"),
            ("LD_LIBRARY_PATH=ours doctor ./app", "link"),
            ("LD_LIBRARY_PATH=other LD_PRELOAD=$LIBRARY doctor ./app", "link"),
            (&format!("doctor {mpich_3}"), "run"),
            (&format!("LD_PRELOAD=$LIBRARY doctor {mpich_3}"), "link"),
        ] {
            let findings = workshop.shell(command)?.exits(0).json();
            assert_eq!(findings["program"]["start"]["method"], method, "{command}");
        }
    }

    fn for_a_script_or_a_wrapper_it_cannot_tell_and_advises_run() {
        let workshop = Workshop::with(
            "mpi lib -DMPICH; program app lib/libmpi.so.1
            script job.sh '#!/bin/sh' 'exec ./app'; truncate -s 100G huge; chmod +x huge",
        )?;
        for command in ["./job.sh", "sh job.sh", "env ./app", "nice ./app", "./huge"] {
            let findings = workshop.shell(&format!("PMIX_NAMESPACE=job doctor {command}"))?.exits(0).json();
            let verdict = &findings["verdict"];
            assert_eq!(findings["program"]["client"], Value::Null, "{command}");
            assert_eq!(verdict["start"], "unknown");
            assert!(verdict["text"].as_str().unwrap().contains("cannot tell"), "{verdict}");
            assert_eq!(verdict["command"], format!("LAUNCHER pmishim run -- {command}"));
        }
    }

    fn a_library_that_is_missing_or_damaged_is_named() {
        let workshop = Workshop::with(
            "mpi gone; program lacks-mpi gone/libmpi.so.1; rm -r gone
            mpi cut; program on-cut cut/libmpi.so.1; truncate -s 10 cut/libmpi.so.1
            library gone/libpmi.so.9 -DNO_BINDINGS; program lacks-pmi gone/libpmi.so.9; rm -r gone",
        )?;
        for (program, flaw, cure) in [
            ("./lacks-mpi", "does not find libmpi.so.1", None),
            ("./on-cut", "cut/libmpi.so.1: file too short", None),
            ("./lacks-pmi", "does not find libpmi.so.9", Some("LAUNCHER pmishim run -- ./lacks-pmi")),
        ] {
            let verdict = &workshop.shell(&format!("doctor {program}"))?.exits(1).json()["verdict"];
            assert!(verdict["text"].as_str().unwrap().contains(flaw), "{verdict}");
            assert_eq!(verdict["command"].as_str(), cure);
        }
    }

    fn the_program_is_never_run() {
        let workshop = Workshop::with(
            r#"
            code='int creat(); __attribute__((constructor)) void mark(void) { creat("ran", 0600); }'
            from_c libmark.so "$code" -shared -fPIC; from_c static "$code int main() {}" -static
            from_c dynamic 'void mark(); int main() { mark(); }' ./libmark.so
            cp dynamic flux; script job.sh '#!/bin/sh' 'touch ran'
            "#,
        )?;
        for program in ["./dynamic", "./static", "./job.sh", "./flux start"] {
            workshop.shell(&format!("doctor {program}; test ! -e ran; {program}; rm ran"))?.exits(0);
        }
    }
);

//! What `run` and `doctor` take a program for, as `doctor --json` shows it.

use serde_json::Value;

use crate::harness::{
    Job, LIBRARY, Missing, Outcome, PMISHIM, ROOT, dependency, on_path, scratch, system_library,
};
use crate::mpi::{built_with, built_with_debians};

/// `mpi FOLDER FLAGS` builds a stand-in for an MPI, and `program NAME FLAGS` a program that says which it got.
const TOOLS: &str = r#"
    library() { mkdir -p "${1%/*}"; cc -shared -fPIC -Wl,--no-as-needed,-soname,"${1##*/}" -o "$1" "$SOURCE" "${@:2}"; }
    mpi() { library "$1/libmpi.so.1" "${@:2}"; }
    program() { cc -DMAIN=PMPI_Init -Wl,--no-as-needed -o "$1" "$SOURCE" "${@:2}"; }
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

    /// The client's name, with a `?` if it is a guess.
    fn client_of(&self, command: &str) -> Result<String, Missing> {
        let client = &self.shell(&format!("doctor {command}"))?.json()["program"]["client"];
        Ok(match client["name"].as_str() {
            Some(name) if client["is_certain"] == true => name.to_owned(),
            Some(name) => format!("{name}?"),
            None => "none".to_owned(),
        })
    }

    fn finds(&self, cases: &[(&str, &str)]) -> Result<(), Missing> {
        for (command, expected) in cases {
            assert_eq!(self.client_of(command)?, *expected, "{command}");
        }
        Ok(())
    }

    /// The real loader and the real wrappers decide what is right.
    fn agrees_with_a_run_of(&self, commands: &[&str]) -> Result<(), Missing> {
        for command in commands {
            let printed = self.shell(command)?.exits(0).stdout.clone();
            assert_eq!(self.client_of(command)?, printed.trim(), "{command}");
        }
        Ok(())
    }
}

const TWO_PROGRAMS: &str = "
    mpi open -DOPEN_MPI; mpi mpich -DMPICH; mkdir bin
    program app mpich/libmpi.so.1 -Wl,-rpath,$PWD/mpich,--enable-new-dtags
    program bin/app open/libmpi.so.1 -Wl,-rpath,$PWD/open
";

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

    fn libraries_are_found_as_the_loader_finds_them() {
        Workshop::with(
            r#"
            mpi open -DOPEN_MPI -Wl,--hash-style=sysv; mpi mpich -DMPICH; mpi intel -DINTEL_MPI
            program rpath mpich/libmpi.so.1 -Wl,-rpath,'$ORIGIN/mpich',--disable-new-dtags
            program runpath mpich/libmpi.so.1 -Wl,-rpath,'/absent:${ORIGIN}/mpich',--enable-new-dtags
            mkdir links; ln -s ../runpath links/link
            library middle/libmiddle.so -DMIDDLE mpich/libmpi.so.1
            cc -DMAIN=middle -o inherits "$SOURCE" middle/libmiddle.so -Wl,-rpath,$PWD/middle:$PWD/intel,--disable-new-dtags
            cc -DMAIN=middle -o own "$SOURCE" middle/libmiddle.so -Wl,-rpath,$PWD/middle:$PWD/intel,--enable-new-dtags
            mkdir foreign; cp open/libmpi.so.1 foreign
            printf '\x08\x00' | dd of=foreign/libmpi.so.1 bs=1 seek=18 conv=notrunc status=none
            program static -DOPEN_MPI -static
            "#,
        )?
        .agrees_with_a_run_of(&[
            "env LD_LIBRARY_PATH=open ./rpath",
            "env LD_LIBRARY_PATH=open ./runpath",
            "env LD_LIBRARY_PATH=foreign ./runpath",
            "env LD_PRELOAD=intel/libmpi.so.1 ./rpath",
            "links/link",
            "env LD_LIBRARY_PATH=open ./inherits",
            "env LD_LIBRARY_PATH=open ./own",
            "./static",
        ])?
    }

    fn known_wrappers_leave_no_doubt() {
        on_path("valgrind")?;
        let workshop = Workshop::with(TWO_PROGRAMS)?;
        workshop.agrees_with_a_run_of(&[
            "env -i -u HOME PATH=bin app",
            "env -C bin ./app",
            "env LD_LIBRARY_PATH=open env --unset=LD_LIBRARY_PATH ./app",
            "env -S 'LD_LIBRARY_PATH=open ./app' bin/app",
            "nice -n 1 stdbuf -oL -e 0 timeout -k1 60 taskset -c 0-999 ./app bin/app",
        ])?;
        workshop.finds(&[("valgrind -q --tool=none bin/app ./app", "Open MPI 3")])?
    }

    fn scripts_and_other_wrappers_give_a_guess() {
        let scripts = r#"
            script bin/beside '#!/usr/bin/env bash' '# ./app' 'echo ./app' 'exec "$(dirname "$0")/app" "$@"'
            script passes '#!/bin/sh -e' 'export LD_LIBRARY_PATH=open:$LD_LIBRARY_PATH' 'exec "$@"'
            script plain 'APP=app; cd bin && ./$APP >log'
            script both '#!/bin/sh' 'if test -e x; then ./app; else bin/app; fi'
            script env '#!/bin/sh' 'exec bin/app'
        "#;
        Workshop::with(&format!("{TWO_PROGRAMS}{scripts}"))?.finds(&[
            ("bin/beside", "Open MPI 3?"),
            ("./passes ./app", "Open MPI 3?"),
            ("./plain", "Open MPI 3?"),
            ("./both", "none"),
            ("./env ./app", "Open MPI 3?"),
            ("bash -o pipefail -ec 'A=1 ./app | cat'", "MPICH?"),
            ("xargs -n 1 ./app", "MPICH?"),
            ("nice --unknown ./app", "MPICH?"),
            ("cmp ./app bin/app", "none"),
        ])?
    }

    fn a_program_in_an_image_is_not_taken_for_the_hosts() {
        let launchers = "for name in apptainer bwrap; do cp /bin/true bin/$name; done";
        Workshop::with(&format!("{TWO_PROGRAMS}{launchers}"))?.finds(&[
            ("bin/apptainer exec image.sif ./app", "none"),
            ("sh -c 'module load podman; podman run image ./app'", "none"),
            ("bin/bwrap --bind image / ./app", "none"),
            ("bin/bwrap --dev-bind / / ./app", "MPICH?"),
            ("unshare --root image ./app", "none"),
            ("unshare -rn ./app", "MPICH"),
        ])?
    }

    fn other_clients_are_known_and_other_mpis_are_not() {
        let libpmix = system_library("libpmix.so.2")?;
        Workshop::with(&format!(
            r#"
            mpi other; mpi open -DOPEN_MPI; mpi pmix -DMPICH {libpmix}; library mpich/libmpich.so.1 -DMPICH
            for name in other pmix; do program on-$name $name/libmpi.so.1 -Wl,-rpath,$PWD/$name; done
            program two open/libmpi.so.1 mpich/libmpich.so.1 -Wl,-rpath,$PWD/open:$PWD/mpich
            program mixed mpich/libmpich.so.1 {libpmix} -Wl,-rpath,$PWD/mpich
            program mixed-open open/libmpi.so.1 $LIBRARY -Wl,-rpath,$PWD/open
            echo 'int PMIx_Init(); int main() {{ return PMIx_Init(); }}' | cc -o pmix-client -xc - -xnone {libpmix}
            echo 'int PMI_Init(); int main() {{ return PMI_Init(); }}' | cc -o pmi-client -xc - -xnone $LIBRARY
            echo 'const char *a = "PMI_FD", *b = "cmd=get_my_kvsname"; int main() {{}}' | cc -s -o wire-client -xc -
            "#
        ))?
        .finds(&[
            ("./on-other", "none"),
            ("./two", "none"),
            ("./on-pmix", "MPICH built for PMIx"),
            ("./mixed", "MPICH?"),
            ("./mixed-open", "Open MPI 3?"),
            ("./pmix-client", "a PMIx client"),
            ("./pmi-client", "a PMI client"),
            ("./wire-client", "a PMI client"),
            ("env LD_PRELOAD=open/libmpi.so.1:$LIBRARY true", "none"),
        ])?
    }

    fn python_is_known_by_its_mpi4py() {
        let python = dependency("mpi4py/bin/python")?;
        let setup = format!(
            "script app.py '#!{python}' 'from mpi4py import MPI'
            mpi open -DOPEN_MPI; mpi venv/lib -DINTEL_MPI; ln -s libmpi.so.1 venv/lib/libmpi.so.12
            package=venv/lib/python3.12/site-packages/mpi4py; mkdir -p $package venv/bin
            touch venv/pyvenv.cfg $package/__init__.py; ln -s {python} venv/bin/python
            library $package/MPI.openmpi.cpython-312-any.so -DMIDDLE open/libmpi.so.1 -Wl,-rpath,$PWD/open
            program static -DMPICH"
        );
        Workshop::with(&setup)?.finds(&[
            ("./app.py", "MPICH?"),
            (&format!("{python} -u -W ignore -m app"), "MPICH?"),
            (&format!("{python} -Bc 'import mpi4py.MPI'"), "MPICH?"),
            (&format!("{python} -c 'print(1)'"), "none"),
            (&format!("{python} -c 'import os; os.system(\"./static\")'"), "MPICH?"),
            ("venv/bin/python -m mpi4py.futures app.py", "Intel MPI?"),
            ("env MPI4PY_LIBMPI=open/libmpi.so.1 venv/bin/python app.py", "Open MPI 3?"),
            ("env MPI4PY_MPIABI=Open-MPI venv/bin/python app.py", "Open MPI 3?"),
        ])?
    }

    fn odd_files_and_endless_scripts_end_the_search() {
        let setup = r#"
            mkdir pipe; mkfifo -m 755 fifo pipe/libmpi.so.1; truncate -s 100G huge; chmod +x huge
            script itself '#!/bin/sh' './itself; ./itself; ./itself'
            script own-interpreter '#!./own-interpreter'
            script doubles A=x; for n in $(seq 200); do echo 'A=$A$A' >>doubles; done
        "#;
        Workshop::with(&format!("{TWO_PROGRAMS}{setup}"))?.finds(&[
            ("env ./fifo", "none"),
            ("sh fifo", "none"),
            ("sh /dev/zero", "none"),
            ("sh huge", "none"),
            ("env ./huge", "none"),
            ("./itself", "none"),
            ("env ./own-interpreter", "none"),
            ("./doubles", "none"),
            ("sh -c 'LD_LIBRARY_PATH=pipe ./app'", "MPICH?"),
        ])?
    }
);

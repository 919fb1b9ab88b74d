//! Builds the C clients and runs jobs.

mod job;
mod launcher;
mod outcome;

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, PoisonError};

pub use self::job::Job;
use self::job::MOST_RANKS_BESIDE_OTHERS;
pub use self::launcher::{Launcher, Placement};
pub use self::outcome::Outcome;

pub const LIBRARY: &str = env!("BUILT_LIBRARY");
pub const PMISHIM: &str = env!("CARGO_BIN_EXE_pmishim");
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Why a test cannot run here.
pub struct Missing(pub String);
pub type Test = Result<(), Missing>;

/// A value for `GLIBC_TUNABLES`, with which a process goes wrong whenever it uses freed memory.
pub const SPOIL_FREED_MEMORY: &str = "glibc.malloc.perturb=165:glibc.malloc.tcache_count=0";

pub fn on_path(program: &str) -> Result<String, Missing> {
    let folders = format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap());
    for folder in folders.split(':') {
        let file = format!("{folder}/{program}");
        if Path::new(&file).is_file() {
            return Ok(file);
        }
    }
    Err(Missing(program.to_owned()))
}

pub fn existing(path: String) -> Result<String, Missing> {
    if Path::new(&path).exists() { Ok(path) } else { Err(Missing(path)) }
}

/// A file that `ci/install-deps` installs.
pub fn dependency(path: &str) -> Result<String, Missing> {
    let folder = match std::env::var("TEST_DEPS_DIR") {
        Ok(folder) => folder,
        Err(_) => format!("{}/.cache/pmishim-deps", std::env::var("HOME").unwrap()),
    };
    existing(format!("{folder}/{path}"))
}

pub fn system_library(name: &str) -> Result<String, Missing> {
    existing(format!("/usr/lib/{}-linux-gnu/{name}", std::env::consts::ARCH))
}

pub fn root() -> Test {
    let user = std::fs::metadata("/proc/self").unwrap().uid();
    if user == 0 { Ok(()) } else { Err(Missing("root".to_owned())) }
}

/// What a helper such as a compiler prints. It must succeed.
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub fn pkg_config(arguments: &[&str]) -> Result<Vec<String>, Missing> {
    let output = Command::new(on_path("pkg-config")?).args(arguments).output().unwrap();
    if !output.status.success() {
        return Err(Missing(format!("pkg-config {}", arguments.join(" "))));
    }
    Ok(words(&String::from_utf8_lossy(&output.stdout)))
}

/// The compiler's flags for the MPI in a conda or pip prefix.
pub fn flags_of(prefix: &str) -> Result<[String; 4], Missing> {
    let folder = dependency(prefix)?;
    Ok([
        format!("-isystem{folder}/include"),
        format!("-L{folder}/lib"),
        format!("-Wl,-rpath,{folder}/lib,--disable-new-dtags"),
        "-lmpi".to_owned(),
    ])
}

pub fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(String::from).collect()
}

/// Compiles `tests/c/SOURCE.c` into a file called `name`, once per run.
pub fn compile<S: AsRef<str>>(source: &str, name: &str, flags: &[S]) -> String {
    static BUILT: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let path = format!("{}/{name}", env!("CARGO_TARGET_TMPDIR"));
    // One source that does not compile must not fail the tests of the others.
    let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
    if built.contains(name) {
        return path;
    }
    // Another run of the suite may be executing the file.
    let draft = format!("{path}.{}", std::process::id());
    let mut cc = Command::new("cc");
    cc.args(["-g", "-Wall", "-Wextra", "-Werror", "-pthread"]);
    cc.arg(format!("-I{ROOT}/include"));
    cc.arg(format!("{ROOT}/tests/c/{source}.c"));
    for flag in flags {
        cc.arg(flag.as_ref());
    }
    output_of(cc.args(["-ldl", "-o", &draft]));
    std::fs::rename(draft, &path).unwrap();
    built.insert(name.to_owned());
    path
}

pub fn client(source: &str) -> String {
    compile::<&str>(source, source, &[])
}

pub fn shared_library(source: &str, name: &str, flags: &[&str]) -> String {
    compile(source, name, &[&["-shared", "-fPIC"], flags].concat())
}

/// A fresh folder, and its path as text.
pub fn scratch() -> (tempfile::TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().to_str().unwrap().to_owned();
    (folder, path)
}

/// A library built against the system's `pmix.h`, whose prototypes leave arguments unused.
pub fn pmix_library(source: &str) -> Result<String, Missing> {
    let mut flags = pkg_config(&["--cflags", "pmix"])?;
    flags.extend(words("-shared -fPIC -O2 -w"));
    Ok(compile(source, &format!("lib{source}.so"), &flags))
}

/// The counts of `tests/c/scale.c` for one node of a simulated job.
pub fn simulate(pattern: &str, size: u64, per_node: u64) -> Result<serde_json::Value, Missing> {
    let mut job = Job::alone()
        .env("PMISHIM_PMIX_LIBRARY", &pmix_library("pmix_standin")?)
        .env("STANDIN_SIZE", &size.to_string())
        .env("STANDIN_PER_NODE", &per_node.to_string())
        .time_limit(600);
    if per_node > MOST_RANKS_BESIDE_OTHERS.into() {
        job = job.exclusive();
    }
    Ok(job.run(&[&client("scale"), pattern])?.exits(0).json())
}

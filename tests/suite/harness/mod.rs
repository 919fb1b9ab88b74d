//! Builds the C clients and runs jobs.

mod job;
mod outcome;

use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock, OnceLock};

use parking_lot::Mutex;

pub use self::job::{Job, Launcher, Placement};
pub use self::outcome::Outcome;

pub const LIBRARY: &str = env!("BUILT_LIBRARY");
pub const PMISHIM: &str = env!("CARGO_BIN_EXE_pmishim");
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Why a test cannot run here.
pub struct Missing(pub String);
pub type Test = Result<(), Missing>;

/// Defines tests whose bodies use `?` on whatever may be missing from the machine.
macro_rules! tests {
    ($($(#[$attribute:meta])* fn $name:ident() $body:block)*) => {$(
        #[test]
        $(#[$attribute])*
        fn $name() {
            $crate::harness::run_or_skip(concat!(module_path!(), "::", stringify!($name)), || {
                $body;
                Ok(())
            });
        }
    )*};
}

pub fn run_or_skip(name: &str, test: impl FnOnce() -> Test) {
    if let Err(Missing(what)) = test() {
        assert!(
            what == "flux" || std::env::var("CI").as_deref() != Ok("true"),
            "{what} is missing, which CI does not allow"
        );
        // Written directly, because the test runner hides what a passing test prints.
        _ = writeln!(std::io::stderr(), "SKIPPED {name}: {what} is missing");
    }
}

pub fn on_path(program: &str) -> Result<String, Missing> {
    let folders = format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap());
    let found =
        folders.split(':').map(|folder| format!("{folder}/{program}")).find(|file| Path::new(file).is_file());
    found.ok_or_else(|| Missing(program.to_owned()))
}

pub fn existing(path: String) -> Result<String, Missing> {
    if Path::new(&path).exists() { Ok(path) } else { Err(Missing(path)) }
}

/// A file that `ci/install-deps` installs.
pub fn dependency(path: &str) -> Result<String, Missing> {
    let default = || format!("{}/.cache/pmishim-deps", std::env::var("HOME").unwrap());
    existing(format!("{}/{path}", std::env::var("TEST_DEPS_DIR").unwrap_or_else(|_| default())))
}

pub fn system_library(name: &str) -> Result<String, Missing> {
    existing(format!("/usr/lib/{}-linux-gnu/{name}", std::env::consts::ARCH))
}

pub fn root() -> Test {
    if pmishim::sys::process::user_id() == 0 { Ok(()) } else { Err(Missing("root".to_owned())) }
}

/// What a helper such as a compiler prints. It must succeed.
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub fn pkg_config(arguments: &[&str]) -> Result<Vec<String>, Missing> {
    let output = Command::new(on_path("pkg-config")?).args(arguments).output().unwrap();
    let words = String::from_utf8_lossy(&output.stdout).split_whitespace().map(str::to_owned).collect();
    if output.status.success() {
        Ok(words)
    } else {
        Err(Missing(format!("pkg-config {}", arguments.join(" "))))
    }
}

/// Compiles `tests/c/SOURCE.c` into a file called `name`, once per run.
pub fn compile<S: AsRef<str>>(source: &str, name: &str, flags: &[S]) -> String {
    static BUILT: LazyLock<Mutex<HashMap<String, Arc<OnceLock<()>>>>> = LazyLock::new(Mutex::default);
    let built = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
    let once = BUILT.lock().entry(name.to_owned()).or_default().clone();
    once.get_or_init(|| {
        let draft = built.with_extension(format!("{}", std::process::id()));
        let mut cc = Command::new("cc");
        cc.args([
            "-g",
            "-Wall",
            "-Wextra",
            "-Werror",
            "-pthread",
            &format!("-I{ROOT}/include"),
            &format!("{ROOT}/tests/c/{source}.c"),
        ]);
        output_of(cc.args(flags.iter().map(AsRef::as_ref)).args(["-ldl", "-o"]).arg(&draft));
        std::fs::rename(draft, &built).unwrap();
    });
    built.to_str().unwrap().to_owned()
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
    let flags =
        [pkg_config(&["--cflags", "pmix"])?, ["-shared", "-fPIC", "-O2", "-w"].map(str::to_owned).to_vec()]
            .concat();
    Ok(compile(source, &format!("lib{source}.so"), &flags))
}

/// The counts of `tests/c/scale.c` for one node of a simulated job.
pub fn simulate(pattern: &str, size: u64, per_node: u64) -> Result<serde_json::Value, Missing> {
    let job =
        Job::alone().env("PMISHIM_PMIX_LIBRARY", &pmix_library("pmix_standin")?).time_limit(600).exclusive();
    let job = job.env("STANDIN_SIZE", &size.to_string()).env("STANDIN_PER_NODE", &per_node.to_string());
    Ok(job.run(&[&client("scale"), pattern])?.exits(0).json())
}

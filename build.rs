//! Builds libpmishim.so, by running cargo once more, and the launchers' plug-ins.
//!
//! `cargo install` installs no libraries, so the command carries its own, and cargo cannot make a binary
//! wait for a shared library. This one build is what the command embeds, what the tests load, and what
//! lies beside the command in `target/`.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};
use std::{env, fs, io};

const LIBRARY: &str = "libpmishim.so";
const PLUGINS: [&str; 2] = ["slurm", "flux"];

/// A SONAME of libpmi.so.0 would capture the search for the vendor's library. Without `nodelete`, our fork
/// handler and libpmix's threads would outlive their code at a dlclose.
const LINK_OPTIONS: &str = "-Clink-arg=-Wl,-soname,libpmishim.so.0,-z,nodelete";

fn main() {
    // Cargo has noted the time a little earlier.
    let before_this_run = SystemTime::now() - Duration::from_secs(60);
    println!("cargo::rerun-if-changed=build.rs");
    // The nested build has no `command` feature, which is what ends the recursion.
    if env::var_os("CARGO_FEATURE_COMMAND").is_none() {
        return;
    }

    let out_dir = PathBuf::from(variable("OUT_DIR"));
    let arguments = outer_cargo_arguments();
    if is_only_checking(&arguments) {
        let placeholder = out_dir.join("placeholder");
        fs::write(&placeholder, "").expect("OUT_DIR can be written");
        announce(&placeholder);
        for name in PLUGINS {
            println!("cargo::rustc-env=BUILT_PLUGIN_{name}={}", placeholder.display());
        }
        // Cargo would reuse this run for a real build. A missing file makes it run the script again.
        println!("cargo::rerun-if-changed={}", out_dir.join("never-written").display());
        return;
    }

    println!("cargo::rerun-if-changed=plugins");
    for name in PLUGINS {
        println!("cargo::rustc-env=BUILT_PLUGIN_{name}={}", build_plugin(name, &out_dir).display());
    }

    watch_library_sources();
    let profile_dir = profile_dir(&out_dir);
    let built = build_library(&nested_target_dir(profile_dir), &arguments);

    let embedded = out_dir.join(LIBRARY);
    update_file(&embedded, &built, SystemTime::now()).expect("OUT_DIR can be written");
    announce(&embedded);

    // This copy is put back if it is removed or replaced, as by `cargo package`. Its date keeps cargo from
    // taking our own write for such a change.
    let beside_command = profile_dir.join(LIBRARY);
    update_file(&beside_command, &built, before_this_run).expect("the target folder can be written");
    println!("cargo::rerun-if-changed={}", beside_command.display());
}

/// Tells the compiler which file to embed. Each `pmishim run` needs its hash, which takes a millisecond to make.
fn announce(library: &Path) {
    let mut hasher = DefaultHasher::new();
    hasher.write(&fs::read(library).expect("OUT_DIR can be read"));
    println!("cargo::rustc-env=BUILT_LIBRARY={}", library.display());
    println!("cargo::rustc-env=BUILT_LIBRARY_HASH={:016x}", hasher.finish());
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}

/// Cargo tells a build script neither its subcommand nor that it is offline, so ask the kernel.
fn outer_cargo_arguments() -> Vec<String> {
    let path = format!("/proc/{}/cmdline", std::os::unix::process::parent_id());
    let line = fs::read(path).unwrap_or_default();
    String::from_utf8_lossy(&line).split('\0').skip(1).map(str::to_owned).collect()
}

/// `cargo check` links nothing, and so needs no library. Clippy runs `cargo check` too.
fn is_only_checking(arguments: &[String]) -> bool {
    arguments.first().is_some_and(|subcommand| subcommand == "check")
}

fn watch_library_sources() {
    println!("cargo::rerun-if-changed=Cargo.toml");
    println!("cargo::rerun-if-changed=Cargo.lock");
    for entry in fs::read_dir("src").expect("src can be listed") {
        let path = entry.expect("src can be listed").path();
        if !path.ends_with("bin") {
            println!("cargo::rerun-if-changed={}", path.display());
        }
    }
}

/// The folder that gets the command, such as `target/release`. `OUT_DIR` is somewhere in its `build`.
fn profile_dir(out_dir: &Path) -> &Path {
    let build = out_dir.ancestors().find(|folder| folder.ends_with("build"));
    build.and_then(Path::parent).unwrap_or(out_dir)
}

/// One for each copy of the source. Cargo goes by file times, and would take one copy's build for another's.
fn nested_target_dir(profile_dir: &Path) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    variable("CARGO_MANIFEST_DIR").hash(&mut hasher);
    profile_dir.join(format!("library-{:016x}", hasher.finish()))
}

fn build_library(target_dir: &Path, outer_arguments: &[String]) -> PathBuf {
    let target = variable("TARGET");
    let (profile, folder) =
        if variable("PROFILE") == "release" { ("library", "library") } else { ("dev", "debug") };

    let mut cargo = Command::new(variable("CARGO"));
    cargo.args(["rustc", "--package=pmishim", "--lib", "--crate-type=cdylib", "--no-default-features"]);
    cargo.args(["--profile", profile, "--target", &target]).arg("--target-dir").arg(target_dir);
    // If the lock file may change, that is for the outer cargo to do.
    cargo.arg("--locked");
    if outer_arguments.iter().any(|argument| argument == "--offline" || argument == "--frozen") {
        cargo.arg("--offline");
    }
    cargo.args(["--", LINK_OPTIONS]);
    cargo.env_remove("CARGO_FEATURE_COMMAND");
    // A shared build directory is locked by the outer cargo.
    cargo.env("CARGO_BUILD_BUILD_DIR", target_dir);

    let status = cargo.status().expect("cargo can be run");
    assert!(status.success(), "the nested build of {LIBRARY} failed");
    target_dir.join(target).join(folder).join(LIBRARY)
}

/// A plug-in is one source file that needs no crate.
fn build_plugin(name: &str, out_dir: &Path) -> PathBuf {
    let file = out_dir.join(format!("{name}.so"));
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(["--edition=2024", "--crate-type=cdylib", "--target", &variable("TARGET")]);
    rustc.args(["-Copt-level=s", "-Cpanic=abort", "-Cstrip=symbols"]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args(variable("CARGO_ENCODED_RUSTFLAGS").split('\x1f').filter(|flag| !flag.is_empty()));
    let status =
        rustc.arg(format!("plugins/{name}.rs")).arg("-o").arg(&file).status().expect("rustc can be run");
    assert!(status.success(), "the build of the plug-in for {name} failed");
    file
}

/// Makes a new file, because a running job may have the old one mapped.
fn update_file(path: &Path, source: &Path, date: SystemTime) -> io::Result<()> {
    if path.exists() && fs::read(path)? == fs::read(source)? {
        return Ok(());
    }
    let draft = path.with_extension("draft");
    fs::copy(source, &draft)?;
    fs::File::open(&draft)?.set_modified(date)?;
    fs::rename(&draft, path)
}

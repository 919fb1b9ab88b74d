//! Builds the copy of the library that the command embeds, and gives `cdylib/` the same link options.

use std::env;
use std::path::PathBuf;
use std::process::Command;

/// A SONAME of libpmi.so.0 would capture the search for the vendor's library. Without `nodelete`, our fork
/// handler and libpmix's threads would outlive their code at a dlclose.
const LINK_OPTIONS: &str = "-Wl,-soname,libpmishim.so.0,-z,nodelete";

fn main() {
    println!("cargo::metadata=link_options={LINK_OPTIONS}");
    println!("cargo::rerun-if-changed=build.rs");

    if env::var_os("CARGO_FEATURE_COMMAND").is_some() {
        println!("cargo::rerun-if-changed=src");
        println!("cargo::rerun-if-changed=Cargo.toml");
        println!("cargo::rustc-env=BUILT_LIBRARY={}", build_library().display());
    }
}

/// `cargo install` installs no libraries, so the command carries its own. The nested build has no
/// `command` feature, which is what ends the recursion.
fn build_library() -> PathBuf {
    let variable = |name: &str| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
    let (target, profile) = (variable("TARGET"), variable("PROFILE"));
    let target_dir = PathBuf::from(variable("OUT_DIR")).join("library");

    let mut cargo = Command::new(variable("CARGO"));
    cargo
        .args([
            "rustc",
            "--package=pmishim",
            "--lib",
            "--crate-type=cdylib",
            "--no-default-features",
            "--target",
            &target,
        ])
        .arg("--target-dir")
        .arg(&target_dir)
        .args((profile == "release").then_some("--release"))
        .args(["--", &format!("-Clink-arg={LINK_OPTIONS}")])
        .env_remove("CARGO_FEATURE_COMMAND")
        // A shared build directory is locked by the outer cargo.
        .env("CARGO_BUILD_BUILD_DIR", &target_dir)
        // Under clippy this would lint the library twice.
        .env_remove("RUSTC_WORKSPACE_WRAPPER");
    let status = cargo.status().expect("cargo can be run");
    assert!(status.success(), "the nested build of libpmishim.so failed");
    target_dir.join(target).join(profile).join("libpmishim.so")
}

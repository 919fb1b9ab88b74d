//! Applies the link options that the main package's build script passes on.

fn main() {
    let options = std::env::var("DEP_PMISHIM_LINK_OPTIONS").expect("the main package sets it");
    println!("cargo::rustc-link-arg={options}");
}

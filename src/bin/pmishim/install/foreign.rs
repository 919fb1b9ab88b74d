//! Keeps an installation from replacing another vendor's files.

use std::fs;
use std::path::Path;

use anyhow::{Result, bail};

use super::manifest::Entry;

const OUR_NAME: &[u8] = b"pmishim";

pub fn refuse_to_replace(root: &Path, entries: &[Entry]) -> Result<()> {
    let mut listing = String::new();
    for entry in entries {
        let path = root.join(&entry.path);
        if !entry.path.starts_with("share/pmishim") && is_foreign(&path) {
            listing.push_str(&format!("\n  {}", path.display()));
        }
    }
    if !listing.is_empty() {
        bail!(
            "nothing was installed, because these files are another vendor's:{listing}\nChoose another \
             --prefix, or replace them with --force"
        );
    }
    Ok(())
}

/// Every file of ours holds the project's name, and every link of ours points to a path that has it.
fn is_foreign(path: &Path) -> bool {
    if is_named_after_us(path) {
        return false;
    }
    if let Ok(target) = fs::read_link(path) {
        return !is_named_after_us(&target) && !target.starts_with("../share/pmishim");
    }
    match fs::read(path) {
        Ok(bytes) => !holds_our_name(&bytes),
        Err(_) => path.exists(),
    }
}

fn is_named_after_us(path: &Path) -> bool {
    holds_our_name(path.file_name().unwrap_or_default().as_encoded_bytes())
}

fn holds_our_name(bytes: &[u8]) -> bool {
    bytes.windows(OUR_NAME.len()).any(|window| window == OUR_NAME)
}

//! Named workarounds for faults in other software. `docs/settings.md` has the same table in words.

use crate::launcher;
use crate::sys::environment::Override;

#[derive(Debug, PartialEq, Eq)]
pub struct Workaround {
    pub name: &'static str,
    pub change: &'static str,
}

/// The cure in flux-core#2684.
pub(crate) const PMIX_HASH_STORE: Workaround = Workaround {
    name: "pmix-hash-store",
    change: "PMIx keeps its data in the process, not in shared memory",
};
pub(crate) const PMIX_NATIVE_SECURITY: Workaround =
    Workaround { name: "pmix-native-security", change: "PMIx authenticates by user id, not by MUNGE" };
pub(crate) const PMIX_CLEAR_ENV: Workaround =
    Workaround { name: "pmix-clear-env", change: "the launcher's PMIX_* variables are removed after init" };
/// flux-coral2#125 shows the wait running out.
pub(crate) const CRAY_SYNC_WAIT: Workaround =
    Workaround { name: "cray-sync-wait", change: "a node's ranks get longer to meet" };
pub(crate) const CRAY_CONNECT_RETRIES: Workaround =
    Workaround { name: "cray-connect-retries", change: "nodes try longer to reach each other" };
/// flux-core#4025 and open-mpi/ompi#2458 show the constructor aborting and forking inside dlopen.
pub(crate) const CRAY_NO_PREINIT: Workaround = Workaround {
    name: "cray-no-preinit",
    change: "Cray's library does not start the job while it is being loaded",
};
/// chapel-lang/chapel#18569.
pub(crate) const CRAY_KVS_ENTRIES: Workaround =
    Workaround { name: "cray-kvs-entries", change: "Cray's store holds more than three entries per rank" };
/// flux-coral2#222.
pub(crate) const CRAY_SWAP_HOSTS: Workaround = Workaround {
    name: "cray-swap-hosts",
    change: "Cray's library reads a copy of the apinfo with its two hosts exchanged",
};

const ALL: [&Workaround; 8] = [
    &PMIX_HASH_STORE,
    &PMIX_NATIVE_SECURITY,
    &PMIX_CLEAR_ENV,
    &CRAY_SYNC_WAIT,
    &CRAY_CONNECT_RETRIES,
    &CRAY_NO_PREINIT,
    &CRAY_KVS_ENTRIES,
    &CRAY_SWAP_HOSTS,
];

/// What `PMISHIM_WORKAROUNDS` forces and forbids.
#[derive(Debug, Default)]
pub struct Choices {
    none_automatic: bool,
    forced: Vec<&'static str>,
    forbidden: Vec<&'static str>,
}

impl Choices {
    pub fn parse(words: &[&str]) -> Result<Self, String> {
        let mut choices = Self::default();
        for &word in words {
            let name = word.trim_start_matches(['-', '+']).replace('_', "-");
            if let Some(workaround) = ALL.iter().find(|workaround| workaround.name == name) {
                // The last word about a workaround counts.
                choices.forbidden.retain(|&forbidden| forbidden != name);
                let list = if word.starts_with('-') { &mut choices.forbidden } else { &mut choices.forced };
                list.push(workaround.name);
            } else if word == "none" {
                choices.none_automatic = true;
            } else if !matches!(word, "auto" | "automatic") {
                let names = ALL.map(|workaround| workaround.name).join(", ");
                return Err(format!("expected none, or NAME or -NAME for some of {names}"));
            }
        }
        Ok(choices)
    }

    /// `automatic` is the reason to apply `workaround` unasked, if there is one. Variables that are already
    /// set stay as they are; with all of them set there is nothing to do.
    pub fn plan(
        &self,
        workaround: &'static Workaround,
        automatic: Option<&str>,
        variables: &[(&'static str, &str)],
    ) -> Option<Planned> {
        if self.forbidden.contains(&workaround.name) {
            return None;
        }
        let reason = if self.forced.contains(&workaround.name) {
            "PMISHIM_WORKAROUNDS asks for it"
        } else if self.none_automatic {
            return None;
        } else {
            automatic?
        };
        let mut unset = Vec::new();
        for &(name, value) in variables {
            if launcher::variable(name).is_none() {
                unset.push((name, value.to_owned()));
            }
        }
        if unset.is_empty() && !variables.is_empty() {
            return None;
        }
        Some(Planned { workaround, reason: reason.to_owned(), variables: unset })
    }
}

/// A workaround that is to be applied, and the variables that it sets.
#[derive(Debug)]
pub struct Planned {
    pub workaround: &'static Workaround,
    pub reason: String,
    pub variables: Vec<(&'static str, String)>,
}

impl std::fmt::Display for Planned {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}: {}", self.workaround.name, self.workaround.change)?;
        for (name, value) in &self.variables {
            write!(formatter, ", {name}={value}")?;
        }
        write!(formatter, " ({})", self.reason)
    }
}

/// Sets the planned variables until the result is dropped, so that no child process inherits them.
pub(crate) fn apply(plans: &[Planned]) -> Vec<Override> {
    let mut overrides = Vec::new();
    for plan in plans {
        log::info!("workaround {plan}");
        for (name, value) in &plan.variables {
            overrides.push(Override::new(name, value));
        }
    }
    overrides
}

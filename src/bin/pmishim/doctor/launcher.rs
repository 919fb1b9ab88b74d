//! What the launcher offers to a program that is started without `pmishim run`.

use std::os::unix::fs::FileTypeExt;

use pmishim::settings::launcher::slurm_step;

use crate::client::Environment;

pub struct Launcher {
    pub has_wire: bool,
    pub has_pmix: bool,
    pub is_cray: bool,
    pub is_slurm_step: bool,
}

impl Launcher {
    /// `None` if there is no sign of one.
    pub fn in_sight() -> Option<Self> {
        let environment = Environment::default();
        let launcher = Self {
            has_wire: has_pmi_socket(&environment) || environment.has("PMI_PORT"),
            has_pmix: environment.has("PMIX_NAMESPACE"),
            is_cray: environment.has("PALS_APID") || environment.has("ALPS_APP_PE"),
            is_slurm_step: slurm_step().is_some(),
        };
        if launcher.has_wire || launcher.has_pmix || launcher.is_cray || launcher.is_slurm_step {
            return Some(launcher);
        }
        None
    }

    /// Reads on from "this launcher offers".
    pub fn offer(&self) -> &'static str {
        if self.has_wire && self.has_pmix {
            "both PMIx and the PMI wire protocol"
        } else if self.has_wire {
            "the PMI wire protocol"
        } else if self.has_pmix {
            "PMIx"
        } else if self.is_cray {
            "Cray's PMI"
        } else {
            "only Slurm's libpmi"
        }
    }
}

/// The variable outlives the descriptor if a wrapper closes that.
fn has_pmi_socket(environment: &Environment) -> bool {
    let Some(descriptor) = number_in(environment, "PMI_FD") else { return false };
    std::fs::metadata(format!("/proc/self/fd/{descriptor}")).is_ok_and(|file| file.file_type().is_socket())
}

fn number_in(environment: &Environment, name: &str) -> Option<u32> {
    environment.variable(name)?.to_str()?.trim().parse().ok()
}

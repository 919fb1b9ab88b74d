//! What the launcher offers to a program that is started without `pmishim run`.

use pmishim::launcher::{self, OWN, cray, is_set};

pub struct Launcher {
    pub has_wire: bool,
    pub has_pmix: bool,
    pub is_cray: bool,
    pub is_slurm_step: bool,
    pub is_torchrun: bool,
}

impl Launcher {
    /// `None` if there is no sign of one.
    pub fn in_sight() -> Option<Self> {
        if launcher::is_torchruns_worker() {
            return Some(Self {
                has_wire: false,
                has_pmix: false,
                is_cray: false,
                is_slurm_step: false,
                is_torchrun: true,
            });
        }
        let launcher = Self {
            is_torchrun: false,
            // PMI_FD outlives the descriptor if a wrapper closes that.
            has_wire: matches!(launcher::wire_socket(true), Some(Ok(_))) || is_set("PMI_PORT"),
            has_pmix: is_set("PMIX_NAMESPACE"),
            is_cray: cray::is_pals(OWN) || cray::is_alps(OWN),
            is_slurm_step: launcher::slurm_step().is_some(),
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
        } else if self.is_torchrun {
            "no PMI"
        } else {
            "only Slurm's libpmi"
        }
    }
}

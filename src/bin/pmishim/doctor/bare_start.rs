//! Predicts how a client fares under a launcher with no `pmishim run` between them.
//!
//! The prediction is for a job of several ranks, whatever the size of the one that `doctor` is in.

use std::path::Path;

use pmishim::launcher::{OWN, cray, is_known_to_open_mpi_4, is_set, variable};

use super::client::{Client, ClientKind, is_pmishim};
use super::launcher::Launcher;
use super::loader::find_library;
use super::object::holds_text;

const SINGLETONS: &str = "it would run as separate jobs of size 1, or fail";

pub enum Prediction {
    Starts,
    /// With the reason.
    GoesWrong(String),
    /// With what it depends on.
    Unknown(String),
}

pub struct BareStart<'a> {
    pub client: &'a Client,
    /// The command, as it was typed.
    pub typed: &'a str,
    pub launcher: &'a Launcher,
    /// The one that pmishim's library would use.
    pub backend: Option<&'a str>,
}

impl BareStart<'_> {
    pub fn predict(&self) -> Prediction {
        match self.client.kind {
            ClientKind::OpenMpi { major: ..=4 } => self.of_old_open_mpi(),
            ClientKind::OpenMpi { .. } | ClientKind::PmixOnlyMpich | ClientKind::PmixClient => {
                self.starts_if(self.launcher.has_pmix, "PMIx")
            }
            ClientKind::IntelMpi => self.of_intel_mpi(),
            ClientKind::Flux => self.of_flux(),
            ClientKind::Mpich | ClientKind::PmiClient => self.of_pmi_client(),
        }
    }

    fn starts_if(&self, is_offered: bool, protocol: &str) -> Prediction {
        if is_offered {
            return Prediction::Starts;
        }
        let offer = self.launcher.offer();
        Prediction::GoesWrong(format!(
            "It speaks {protocol} and this launcher offers {offer}, so {SINGLETONS}"
        ))
    }

    fn starts_if_wire_is_offered(&self) -> Prediction {
        self.starts_if(self.launcher.has_wire, "the PMI wire protocol")
    }

    fn through_library(&self, library: &Path) -> Prediction {
        if !is_pmishim(library) {
            return Prediction::Unknown(format!("That depends on whether {} fits it", library.display()));
        }
        match self.backend {
            None => {
                Prediction::GoesWrong("It uses pmishim, which has no back end for this launcher".to_owned())
            }
            Some("singleton") => Prediction::Unknown(
                "It uses pmishim, which needs no launcher for one rank: run doctor on two".to_owned(),
            ),
            Some(_) => Prediction::Starts,
        }
    }

    fn of_old_open_mpi(&self) -> Prediction {
        if self.launcher.has_pmix && value_of("OMPI_MCA_pmix") != "flux" {
            if self.old_open_mpi_knows_launcher() {
                return Prediction::Starts;
            }
            return Prediction::GoesWrong(
                "It uses PMIx only under launchers that it knows, so it would run as separate jobs of size 1"
                    .to_owned(),
            );
        }
        if is_set("FLUX_JOB_ID")
            && self.has_component("flux")
            && let Some(library) = variable("FLUX_PMI_LIBRARY_PATH")
        {
            return self.through_library(Path::new(&library));
        }
        let slurm_component = if self.launcher.has_wire { "s2" } else { "s1" };
        if (self.launcher.is_slurm_step && self.has_component(slurm_component))
            || (self.launcher.is_cray && self.has_component("cray"))
        {
            return Prediction::Unknown("That depends on its own component for this launcher".to_owned());
        }
        self.starts_if(false, "PMIx")
    }

    /// Beside its own launchers, it uses the PMIx server of Slurm, Flux and ALPS.
    fn old_open_mpi_knows_launcher(&self) -> bool {
        is_known_to_open_mpi_4() || self.launcher.is_slurm_step || is_set("FLUX_JOB_ID") || cray::is_alps(OWN)
    }

    fn of_intel_mpi(&self) -> Prediction {
        if let Some(library) = variable("I_MPI_PMI_LIBRARY") {
            let library = find_library(&library).unwrap_or(library.into());
            return self.through_library(&library);
        }
        // Recent releases load libpmix.so by themselves if Slurm says that it serves PMIx.
        let wants_pmix = value_of("I_MPI_PMI") == "pmix"
            || (value_of("SLURM_MPI_TYPE").starts_with("pmix") && self.mpi_holds("SLURM_MPI_TYPE"));
        if self.launcher.has_pmix && wants_pmix && find_library("libpmix.so").is_some() {
            return Prediction::Starts;
        }
        self.starts_if_wire_is_offered()
    }

    fn of_flux(&self) -> Prediction {
        if self.launcher.has_wire {
            return Prediction::Starts;
        }
        if let Some(library) = find_library("libpmi2.so")
            && is_pmishim(&library)
        {
            return self.through_library(&library);
        }
        let names_library = is_set("PMI_LIBRARY") || self.typed.contains("boot-method");
        if names_library || self.launcher_has_library() {
            return Prediction::Unknown("That depends on the PMI library that it loads".to_owned());
        }
        self.starts_if_wire_is_offered()
    }

    fn of_pmi_client(&self) -> Prediction {
        let version = value_of("MPIR_CVAR_PMI_VERSION");
        let is_automatic = version.is_empty() || version == "auto";
        // MPICH 5 chooses PMIx when it sees this variable, even if it was built without.
        let chooses_pmix = is_automatic && self.launcher.has_pmix && self.mpi_holds("PMIX_NAMESPACE");
        let has_pmix = self.client.libpmix.is_some();

        if self.client.mpi_library.is_some() && has_pmix && (chooses_pmix || version == "x") {
            return self.starts_if(self.launcher.has_pmix, "PMIx");
        }
        if chooses_pmix && (self.client.pmi_library.is_some() || self.launcher.has_wire) {
            return Prediction::GoesWrong(
                "MPICH 5 would see PMIX_NAMESPACE and fail before it calls PMI, unless it is given \
                 MPIR_CVAR_PMI_VERSION=1"
                    .to_owned(),
            );
        }
        if let Some(library) = &self.client.pmi_library {
            // A vendor's library works only under that vendor's launcher.
            let may_fit = self.launcher.has_wire || self.launcher_has_library() || has_pmix;
            if !may_fit && !is_pmishim(library) {
                return self.starts_if(false, &format!("PMI through {}", library.display()));
            }
            return self.through_library(library);
        }
        if self.client.mpi_library.is_none() && has_pmix && self.launcher.has_pmix {
            return Prediction::Unknown("That depends on whether it chooses PMIx".to_owned());
        }
        self.starts_if_wire_is_offered()
    }

    /// Whether the launcher comes with a PMI library that works without the wire protocol.
    fn launcher_has_library(&self) -> bool {
        self.launcher.is_slurm_step || self.launcher.is_cray
    }

    fn has_component(&self, name: &str) -> bool {
        self.client.pmix_component(name).is_some()
    }

    fn mpi_holds(&self, text: &str) -> bool {
        self.client.mpi_library.as_ref().is_some_and(|library| holds_text(library, text))
    }
}

fn value_of(name: &str) -> String {
    variable(name).unwrap_or_default()
}

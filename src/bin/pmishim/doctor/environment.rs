//! The section on the launcher's variables.

use std::collections::BTreeMap;

use pmishim::launcher::variable;
use serde::Serialize;

/// Only these are shown, so that no secret is.
const SHOWN: &str = "\
    PMI_FD PMI_PORT PMI_ID PMI_RANK PMI_SIZE PMI_JOBID PMI_CONTROL_PORT PMI_LIBRARY I_MPI_PMI_LIBRARY \
    PMIX_NAMESPACE PMIX_RANK PMIX_VERSION PMIX_GDS_MODULE PMIX_SECURITY_MODE PMIX_MCA_gds PMIX_MCA_psec \
    OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_SIZE JSM_NAMESPACE_RANK JSM_NAMESPACE_SIZE \
    SLURM_JOB_ID SLURM_STEP_ID SLURM_PROCID SLURM_STEP_NUM_TASKS FLUX_JOB_ID FLUX_TASK_RANK FLUX_JOB_SIZE \
    PALS_APID PALS_APINFO PALS_RANKID PALS_NODEID ALPS_APP_PE \
    TORCHELASTIC_RUN_ID RANK WORLD_SIZE MASTER_ADDR";
const SECRET: &str = "PMI_SHARED_SECRET";

#[derive(Serialize)]
#[serde(transparent)]
pub struct Environment {
    variables: BTreeMap<&'static str, String>,
}

impl Environment {
    pub fn read() -> Self {
        let mut variables = BTreeMap::new();
        for name in SHOWN.split_whitespace() {
            if let Some(value) = variable(name) {
                variables.insert(name, value);
            }
        }
        if variable(SECRET).is_some() {
            variables.insert(SECRET, "(set, not shown)".to_owned());
        }
        Self { variables }
    }

    pub fn describe(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (name, value) in &self.variables {
            lines.push(format!("{name}={value}"));
        }
        if lines.is_empty() {
            lines.push("none of the launchers' variables is set".to_owned());
        }
        lines
    }
}

//! What the launchers' variables say of a process's rank and its job's size, before any back end is asked.

use std::fmt;

use super::table::LAUNCHERS;
use super::{Environment, Family, Launcher, hydra, slurm, torchrun};

/// A process's rank and, if it is known, the job's size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub rank: u32,
    pub size: Option<u32>,
}

/// One launcher's statement of a process's place. It may be left over from a launch around the process's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    pub family: Family,
    pub rank_variable: &'static str,
    pub rank: u32,
    pub size_variable: &'static str,
    pub size: Option<u32>,
    /// Among the job's ranks on this node.
    pub local_rank: Option<u32>,
    pub local_size: Option<u32>,
}

impl Claim {
    fn read(launcher: &Launcher, environment: &Environment) -> Option<Self> {
        let rank = environment.number(launcher.rank)?;
        let mut size_variable = launcher.size;
        if launcher.family == Family::Slurm {
            slurm::step(environment)?;
            size_variable = Some(slurm::size_variable(environment));
        }
        if launcher.family == Family::Torchrun && !environment.is_set(torchrun::RUN_ID) {
            return None;
        }
        let number = |name: Option<&str>| environment.number(name?);
        Some(Self {
            family: launcher.family,
            rank_variable: launcher.rank,
            rank,
            size_variable: size_variable.unwrap_or_default(),
            size: number(size_variable),
            local_rank: number(launcher.local_rank),
            local_size: number(launcher.local_size),
        })
    }

    pub fn is_parallel(&self) -> bool {
        self.rank > 0 || self.size.is_some_and(|size| size > 1)
    }

    pub fn agrees_with(&self, other: &Self) -> bool {
        match (self.size, other.size) {
            (Some(ours), Some(theirs)) => self.rank == other.rank && ours == theirs,
            _ => self.rank == other.rank,
        }
    }
}

impl fmt::Display for Claim {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}={}", self.rank_variable, self.rank)?;
        if let Some(size) = self.size {
            write!(formatter, ", {}={size}", self.size_variable)?;
        }
        Ok(())
    }
}

/// Every claim in the environment, the likeliest to be the innermost launcher's first.
pub fn claims_in(environment: &Environment) -> Vec<Claim> {
    LAUNCHERS.iter().filter_map(|launcher| Claim::read(launcher, environment)).collect()
}

pub fn all_agree(claims: &[Claim]) -> bool {
    claims.iter().all(|claim| claims.iter().all(|other| other.agrees_with(claim)))
}

/// The likeliest place. `None` if no launcher claims one.
pub fn guess_in(environment: &Environment) -> Option<Place> {
    let claims = claims_in(environment);
    let mut best = claims.first()?;
    if environment.is_set("PMI_FD") {
        best = claims.iter().find(|claim| claim.rank_variable == hydra::HYDRA.rank).unwrap_or(best);
    }
    // The size of a step around Hydra is the number of its proxies.
    if best.family == Family::Hydra && hydra::is_present(environment) {
        return Some(Place { rank: best.rank, size: best.size });
    }
    let mut size = best.size;
    for claim in &claims {
        if size.is_none() && claim.rank == best.rank {
            size = claim.size;
        }
    }
    Some(Place { rank: best.rank, size })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_launcher_gives_the_place() {
        let step = "SLURM_STEP_ID=0 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_NTASKS=9";
        for (inner, expected) in [
            ("", Some((1, Some(2)))),
            ("SLURM_STEP_ID=4294967290", None),
            ("SLURM_HET_SIZE=2", Some((1, Some(9)))),
            ("PMIX_RANK=1", Some((1, Some(2)))),
            ("PMIX_RANK=3", Some((3, None))),
            ("PMIX_RANK=3 JSM_NAMESPACE_RANK=3 JSM_NAMESPACE_SIZE=4", Some((3, Some(4)))),
            ("FLUX_TASK_RANK=0 FLUX_JOB_SIZE=1 PMI_FD=5 PMI_RANK=3 PMI_SIZE=4", Some((3, Some(4)))),
            ("PMI_ID=1 MPI_LOCALRANKID=1", Some((1, None))),
        ] {
            let place = guess_in(&Environment::with(&format!("{step} {inner}")));
            assert_eq!(place.map(|place| (place.rank, place.size)), expected, "{inner}");
        }
    }
}

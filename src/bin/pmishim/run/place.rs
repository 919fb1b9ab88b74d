//! A rank's place in a job whose launcher has no PMI: plain srun, torchrun, or the user's own hands.

use std::process::Stdio;
use std::time::Duration;

use pmishim::backend::provider::Evidence;
use pmishim::backend::rank_lock::RankLock;
use pmishim::backend::{links, table};
use pmishim::launcher::{self, Claim, Family, OWN, by_hand, slurm, torchrun};
use pmishim::model::error::{Error, Result};
use pmishim::model::job::Job;
use pmishim::model::text::quoted;
use pmishim::settings::Settings;
use pmishim::sys::daemon;
use pmishim::sys::environment::Override;

pub const TRY_SUBCOMMAND: &str = "try-vendor-start";

/// torchrun starts its workers together. Elsewhere a node may first have to fetch an image.
const TORCHRUNS_ARRIVAL_LIMIT: Duration = Duration::from_secs(60);
const ARRIVAL_LIMIT: Duration = Duration::from_secs(600);

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Without a launcher")]
pub struct PlaceOptions {
    /// This rank's number, from 0 [or PMISHIM_RANK]
    #[arg(long, value_name = "NUMBER")]
    rank: Option<u32>,
    /// How many ranks the job has [or PMISHIM_SIZE]
    #[arg(long, value_name = "NUMBER")]
    size: Option<u32>,
    /// The name or address of rank 0's host [or PMISHIM_FIRST_HOST]
    #[arg(long, value_name = "HOST")]
    first_host: Option<String>,
    /// Tells the job from others that have the same first host [or PMISHIM_JOB]
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
}

impl PlaceOptions {
    /// Sets the variables that they stand for, so that all code reads one form.
    pub fn apply(&self) {
        let set = |name, value: &str| std::mem::forget(Override::new(name, value));
        for (name, number) in [(by_hand::RANK, self.rank), (by_hand::SIZE, self.size)] {
            number.inspect(|number| set(name, &number.to_string()));
        }
        for (name, text) in [(by_hand::FIRST_HOST, &self.first_host), (by_hand::JOB, &self.job)] {
            text.as_ref().inspect(|text| set(name, text));
        }
        if let (Some(size), None) = (setting(by_hand::SIZE), setting(by_hand::JOB)) {
            set(by_hand::JOB, &format!("{}.{size}", given_first_host().unwrap_or("job".to_owned())));
        }
    }
}

pub struct Place {
    pub job: Job,
    /// The rank among its node's, and their number.
    pub local: Option<(u32, u32)>,
    pub first_host: String,
    pub is_first: bool,
    pub arrival_limit: Duration,
    _lock: RankLock,
}

fn setting(name: &str) -> Option<String> {
    Some(launcher::variable(name)?.trim().to_owned()).filter(|text| !text.is_empty())
}

/// The user's word counts under any launcher.
pub fn given_first_host() -> Option<String> {
    setting(by_hand::FIRST_HOST)
}

impl Place {
    /// `None` if a back end is to join the launcher's job.
    pub fn find(settings: &Settings) -> Result<Option<Self>> {
        if !settings.backends.contains(&links::NAME) {
            return Ok(None);
        }
        if setting(by_hand::RANK).is_some() || setting(by_hand::SIZE).is_some() {
            return Self::given_by_hand().map(Some);
        }
        if launcher::is_torchruns_worker() {
            return Self::of_torchrun().map(Some);
        }
        match launcher::slurm_claim() {
            Some(claim) if launcher::is_slurm_task() && !has_usable_backend(settings) => {
                Self::of_slurm(claim)
            }
            _ => Ok(None),
        }
    }

    fn new(name: String, rank: u32, size: u32, first_host: String) -> Result<Self> {
        Ok(Self {
            job: Job::new(name.into_bytes(), rank.into(), size.into())?,
            local: if size == 1 { Some((0, 1)) } else { None },
            first_host: given_first_host().unwrap_or(first_host),
            is_first: rank == 0,
            arrival_limit: ARRIVAL_LIMIT,
            _lock: RankLock::take().map_err(Error::failed)?,
        })
    }

    fn given_by_hand() -> Result<Self> {
        let lacking = |option: &str, name: &str| {
            Error::failed(format!(
                "a rank with no launcher needs --rank, --size and --first-host. Give {option}, or set {name}"
            ))
        };
        let number = |option, name| {
            let text = setting(name).ok_or_else(|| lacking(option, name))?;
            text.parse::<u32>().map_err(|_| Error::failed(format!("{name}={} is no number", quoted(&text))))
        };
        let (rank, size) = (number("--rank", by_hand::RANK)?, number("--size", by_hand::SIZE)?);
        if rank >= size {
            return Err(Error::failed(format!(
                "a job of size {size} has no rank {rank}: ranks count from 0"
            )));
        }
        if size > 1 && given_first_host().is_none() {
            return Err(lacking("--first-host", by_hand::FIRST_HOST));
        }
        Self::new(setting(by_hand::JOB).unwrap_or_default(), rank, size, String::new())
    }

    fn of_torchrun() -> Result<Self> {
        let claim = launcher::claims().into_iter().find(|claim| claim.family == Family::Torchrun);
        let (Some(claim @ Claim { size: Some(size), .. }), Some(first_host)) =
            (claim, setting(torchrun::FIRST_HOST))
        else {
            let message = format!("{} is set, but RANK, WORLD_SIZE or MASTER_ADDR is not", torchrun::RUN_ID);
            return Err(
                Error::failed(message).with_advice("To run the program alone, set PMISHIM_BACKEND=singleton")
            );
        };
        let place = Self::new(torchrun::job_name(OWN), claim.rank, size, first_host)?;
        let local = checked(claim.local_rank, claim.local_size, size).or(place.local);
        Ok(Self { local, arrival_limit: TORCHRUNS_ARRIVAL_LIMIT, ..place })
    }

    fn of_slurm(claim: Claim) -> Result<Option<Self>> {
        let (Some(step), Some(size), Some(first_host)) =
            (launcher::slurm_step(), claim.size, slurm::first_host(OWN))
        else {
            return Ok(None);
        };
        let mut place = Self::new(step.to_string(), claim.rank, size, first_host)?;
        place.job.set_appnum(-1);
        let local = checked(claim.local_rank, slurm::local_size(OWN), size);
        Ok(Some(Self { local, is_first: slurm::is_first_task(OWN), ..place }))
    }
}

fn checked(local_rank: Option<u32>, local_size: Option<u32>, size: u32) -> Option<(u32, u32)> {
    local_rank.zip(local_size).filter(|&(rank, count)| rank < count && count <= size)
}

/// For a task of Slurm's. Its libpmi is an optional package, and a broken one kills its caller, as in
/// Debian's 26.05 ("undefined symbol: get_log_level"). So another process tries that first.
fn has_usable_backend(settings: &Settings) -> bool {
    let mut providers = settings.backends.iter().filter_map(|name| table::provider(name));
    match providers
        .find(|provider| !matches!(provider.evidence(settings), Evidence::Missing(_) | Evidence::Stale(_)))
    {
        Some(provider) if provider.is_launchers_offer() || settings.library(provider.name()).is_some() => {
            true
        }
        Some(_) => {
            let mut trial = daemon::own_subcommand(TRY_SUBCOMMAND);
            trial.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
            // Nodes must choose alike, so one that is merely short of processes goes on as the others do.
            trial.status().map_or(true, |status| status.success())
        }
        None => false,
    }
}

//! All that a job's nodes share. The root's agent has it, and every agent, that one too, is a member.
//!
//! Like the agent's state it does no I/O: messages come in through methods, and go out through a queue.

mod barriers;
mod lookups;
mod members;
mod surveys;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Duration;

use self::barriers::{GroupBarrier, JobBarrier};
use self::lookups::Fetch;
pub use self::members::FAN_OUT;
use self::members::{Members, Presence};
use self::surveys::{Holder, OpenSurvey};
pub use self::surveys::{status_of_ended, time_to_answer};
use crate::link::Card;
use crate::link::message::{
    AgentId, Asker, BarrierCarrier, Down, EndedRank, HubReply, HubRequest, JobNews, MemberId, ROOT, Refusal,
    Subject, Up,
};
use crate::model::error::{Error, Result};
use crate::model::exit::OWN_FAILURE;
use crate::protocol::agent::Host;

/// How long a rank's link may be missing, once that should be there, before what needs it fails.
const TIME_TO_LINK: Duration = Duration::from_secs(10);
/// How long after a failure before init a script may take to start its rank's next `pmishim run`.
pub const TIME_FOR_NEXT_RUN: Duration = Duration::from_secs(10);

pub struct Hub {
    host: String,
    job_size: u32,
    replaces_launcher: bool,
    members: Members,
    news: JobNews,
    told_news: JobNews,
    placement: Option<Vec<Host>>,
    /// Since when every `pmishim run` of the job is known to have started.
    all_started_at: Option<Duration>,
    /// The member that has been told to end the job.
    ender: Option<MemberId>,
    /// The rank of the first failure before init, and since when that is known.
    failed_since: Option<(u32, Duration)>,
    job_barrier: Option<JobBarrier>,
    last_job_barrier: u32,
    /// Once one has failed all later ones do, since they would lack its puts.
    job_barriers_failure: Option<Error>,
    /// Oldest first.
    group_barriers: Vec<GroupBarrier>,
    names: HashMap<Vec<u8>, Vec<u8>>,
    names_size: usize,
    fetches: BTreeMap<u64, Fetch>,
    surveys: BTreeMap<u64, OpenSurvey>,
    /// By the subject, and whether it is for the timeout.
    claims: HashMap<(Subject, bool), Holder>,
    last_id: u64,
    /// When to look next whether a barrier or a fetch waits in vain.
    next_check: Option<Duration>,
    /// Each agent's latest.
    places: HashMap<AgentId, MemberId>,
    /// Why nodes may be missing, as far as the root's agent knows.
    pub link_problem: Option<String>,
    now: Duration,
    outbox: VecDeque<(Option<MemberId>, Down)>,
}

impl Hub {
    pub fn new(host: String, job_size: u32, replaces_launcher: bool) -> Self {
        let barriers =
            if replaces_launcher { BarrierCarrier::LinksAfter(0) } else { BarrierCarrier::Launcher };
        let news = JobNews { barriers, ..JobNews::default() };
        Self {
            host,
            job_size,
            replaces_launcher,
            members: Members::new(),
            told_news: news.clone(),
            news,
            placement: None,
            all_started_at: None,
            ender: None,
            failed_since: None,
            job_barrier: None,
            last_job_barrier: 0,
            job_barriers_failure: None,
            group_barriers: Vec::new(),
            names: HashMap::new(),
            names_size: 0,
            fetches: BTreeMap::new(),
            surveys: BTreeMap::new(),
            claims: HashMap::new(),
            last_id: 0,
            next_check: None,
            places: HashMap::new(),
            link_problem: None,
            now: Duration::ZERO,
            outbox: VecDeque::new(),
        }
    }

    pub fn set_time(&mut self, now: Duration) {
        self.now = now;
    }

    /// For one member, or for all.
    pub fn next_message(&mut self) -> Option<(Option<MemberId>, Down)> {
        self.outbox.pop_front()
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        let surveys = self.surveys.values().map(|survey| survey.deadline);
        surveys.chain(self.next_check).chain(self.members.next_deadline()).min()
    }

    /// A place in the tree, and the card of the parent unless that is the root. `None` while no parent has room.
    pub fn give_place(&mut self, agent: AgentId) -> Option<(MemberId, Option<Card>)> {
        // A link may have broken on that side only.
        if let Some(former) = self.places.remove(&agent) {
            self.part_with(former, Presence::Lost(self.now));
        }
        let (member, parent) = self.members.give_place()?;
        self.places.insert(agent, member);
        Some((member, parent))
    }

    pub fn early_failure(&self) -> Option<EndedRank> {
        self.members.early_failure()
    }

    pub fn receive(&mut self, member: MemberId, message: Up) {
        match message {
            Up::Join { job_size, host, card, news } => {
                let is_from_other_root =
                    news.last_launchers_barrier.is_some() && self.news.barriers == BarrierCarrier::Launcher;
                if job_size != self.job_size || is_from_other_root {
                    let why =
                        format!("it serves another job of this name, which has {} ranks", self.job_size);
                    return self.send(member, Down::Refused(Refusal { why, is_passing: false }));
                }
                let root = &self.members.get(ROOT).news;
                if root.has_passed_a_barrier && !root.is_running && !news.has_passed_a_barrier {
                    // This root would stay for that agent, and keep its own task from going on to meet it.
                    let why = "it serves the tasks' earlier program".to_owned();
                    return self.send(member, Down::Refused(Refusal { why, is_passing: true }));
                }
                match self.members.join(member, host, card, news, self.job_size) {
                    Ok(()) => self.welcome(member),
                    Err(refusal) => self.send(member, Down::Refused(refusal)),
                }
            }
            Up::Lost(members) => {
                members.into_iter().for_each(|lost| self.part_with(lost, Presence::Lost(self.now)))
            }
            _ if !self.members.is_linked(member) => {}
            Up::News(news) => {
                match self.members.take_news(member, news, self.job_size) {
                    Ok(()) => self.note_deaths(member),
                    Err(refusal) => self.send(member, Down::Refused(refusal)),
                }
                self.check_soon();
            }
            Up::Leave => self.part_with(member, Presence::Left),
            Up::Ask { call, request } => self.begin(Asker { member, call }, request),
            Up::Answer { survey, answer } => self.take_answer(survey, member, answer),
            Up::RankData { fetch, data } => self.end_fetch(fetch, data),
            Up::StallEnded(subject) => self.release_claim(member, subject),
            Up::JobEnds(end) => _ = self.news.end.get_or_insert(end),
        }
    }

    fn note_deaths(&mut self, member: MemberId) {
        let dead = &self.members.get(member).news.dead;
        if !dead.is_empty() {
            self.news.dead = self.news.dead.union(dead);
            self.pass_job_barrier_if_complete();
        }
    }

    fn welcome(&mut self, member: MemberId) {
        self.note_deaths(member);
        self.send(member, Down::Welcome { roots_host: self.host.clone() });
        self.send(member, Down::News(self.told_news.clone()));
        if let Some(hosts) = self.placement.clone() {
            self.send(member, Down::Placement(hosts));
        }
        self.check_soon();
    }

    fn begin(&mut self, asker: Asker, request: HubRequest) {
        match request {
            HubRequest::JobBarrier { number, title, puts } => {
                self.enter_job_barrier(asker, number, title, puts)
            }
            HubRequest::GroupBarrier { id, title, members, objects } => {
                self.enter_group_barrier(asker, id, title, members, objects)
            }
            HubRequest::Name(request) => {
                let response = self.serve_name(request);
                self.reply(asker, response.map(HubReply::Response));
            }
            HubRequest::RankData { rank, generation } => self.begin_fetch(asker, rank, generation),
            HubRequest::Survey { question, claim } => self.begin_survey(asker, question, claim),
        }
    }

    fn part_with(&mut self, member: MemberId, presence: Presence) {
        if self.members.part_with(member, presence) {
            self.drop_entries_of(member);
            self.drop_fetches_of(member);
            self.drop_from_surveys(member);
            self.check_soon();
        }
    }

    /// Does all that follows from the messages so far, and from the time.
    pub fn update(&mut self) {
        self.members.give_up_on_lost(self.now);
        let tally = self.members.tally();
        let size = u64::from(self.job_size);
        self.news.have_all_come = tally.come == size;
        self.news.have_all_begun = tally.begun == size;
        self.news.is_in_pmi = tally.nodes_in_pmi > 0;
        self.news.is_running = tally.nodes_running > 0;
        if tally.nodes_past_a_barrier > 0 && self.all_started_at.is_none() {
            self.all_started_at = Some(self.now);
            self.check_soon();
        }
        self.choose_carrier();
        if self.replaces_launcher
            && self.placement.is_none()
            && tally.committed == size
            && self.news.is_in_pmi
        {
            let hosts = self.members.hosts();
            self.outbox.push_back((None, Down::Placement(hosts.clone())));
            self.placement = Some(hosts);
        }
        if self.news != self.told_news {
            self.told_news = self.news.clone();
            self.outbox.push_back((None, Down::News(self.news.clone())));
        }
        if self.next_check.take_if(|time| *time <= self.now).is_some() {
            self.check_barriers();
            self.check_fetches();
        }
        self.end_surveys_if_due();
        self.end_job_if_doomed();
    }

    fn choose_carrier(&mut self) {
        let tally = self.members.tally();
        self.news.barriers = match self.news.barriers {
            BarrierCarrier::Launcher if tally.committed == u64::from(self.job_size) => {
                BarrierCarrier::Changing
            }
            BarrierCarrier::Changing if tally.done_with_launcher == u64::from(self.job_size) => {
                BarrierCarrier::LinksAfter(self.members.last_launchers_barrier())
            }
            BarrierCarrier::Changing if self.members.lost_host().is_some() => BarrierCarrier::LauncherForGood,
            carrier => carrier,
        };
        self.news.expects_change =
            self.news.barriers == BarrierCarrier::Launcher && tally.will_commit == u64::from(self.job_size);
    }

    fn end_job_if_doomed(&mut self) {
        let failure = self.members.early_failure();
        let since = self.failed_since.filter(|&(rank, _)| failure.is_some_and(|ended| ended.rank == rank));
        self.failed_since = since.or(failure.map(|ended| (ended.rank, self.now)));
        if !self.news.is_in_pmi {
            return;
        }
        if let (Some(ended), Some((_, since))) = (failure, self.failed_since)
            && (!ended.may_run_again || self.has_come(since + TIME_FOR_NEXT_RUN))
        {
            let ranks = self.members.ranks_that_ended_like(ended);
            self.end_job(ended.ending.shell_status(), ended.ending.without_pmi(&ranks));
        } else if let Some(host) = self.members.lost_host().filter(|_| self.replaces_launcher) {
            self.end_job(
                OWN_FAILURE,
                Some(format!("the link to the node {host} is lost. Is that node down?")),
            );
        }
    }

    /// A node whose ranks use PMI has a wrapper that can do it.
    fn end_job(&mut self, code: i32, message: Option<String>) {
        if self.news.end.is_some() || self.ender.is_some_and(|ender| self.members.is_linked(ender)) {
            return;
        }
        self.ender = self.members.first_in_pmi();
        if let Some(ender) = self.ender {
            self.send(ender, Down::EndJob { code, message });
        }
    }

    fn check_soon(&mut self) {
        self.next_check = Some(self.now);
    }

    /// If it has not, the hub looks again when it has.
    fn has_come(&mut self, deadline: Duration) -> bool {
        if deadline > self.now {
            self.next_check = Some(self.next_check.map_or(deadline, |check| check.min(deadline)));
        }
        deadline <= self.now
    }

    fn no_link(&self, rank: u32) -> Error {
        match self.members.host_of(rank) {
            Some(host) => {
                Error::failed(format!("the link to the node {host}, which has rank {rank}, is lost"))
            }
            None => Error::failed(format!("the node of rank {rank} has no link")).with_advice(
                self.link_problem
                    .as_deref()
                    .unwrap_or("That rank has no `pmishim run`, or a firewall is in the way"),
            ),
        }
    }

    fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn send(&mut self, member: MemberId, message: Down) {
        self.outbox.push_back((Some(member), message));
    }

    fn reply(&mut self, asker: Asker, result: Result<HubReply>) {
        self.reply_to_all(vec![asker], result);
    }

    fn reply_to_all(&mut self, askers: Vec<Asker>, result: Result<HubReply>) {
        self.outbox.push_back((None, Down::Reply { askers, result }));
    }
}

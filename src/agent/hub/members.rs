//! The job's agents: their places in the tree, their ranks, and what they have last said of these.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use crate::link::Card;
use crate::link::message::{EndedRank, MemberId, NodeNews, ROOT, Refusal};
use crate::model::ranks::RankSet;
use crate::protocol::agent::Host;

/// The most children of one agent.
pub const FAN_OUT: u32 = 32;
/// An agent whose link has broken asks for a new place at once.
const TIME_TO_COME_BACK: Duration = Duration::from_secs(3);

pub struct Members {
    /// By id.
    all: Vec<Member>,
    /// By rank.
    owners: HashMap<u32, MemberId>,
    /// Those that have room for a child, each after its depth.
    parents: BTreeSet<(u32, MemberId)>,
    /// Those that have ended ranks, or are lost.
    with_absent_ranks: BTreeSet<MemberId>,
    /// Each after the time at which it is given up.
    awaited_back: BTreeSet<(Duration, MemberId)>,
    given_up: BTreeSet<MemberId>,
    with_early_failures: BTreeSet<MemberId>,
    tally: Tally,
}

pub struct Member {
    pub host: String,
    pub news: NodeNews,
    pub presence: Presence,
    card: Option<Card>,
    parent: MemberId,
    depth: u32,
    children: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Presence {
    /// It has got a place, and is yet to join.
    Expected,
    Linked,
    Left,
    /// Since then.
    Lost(Duration),
}

/// Sums over all members, so that no message costs a pass over them. They count ranks unless they say otherwise.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub come: u64,
    pub begun: u64,
    pub committed: u64,
    pub will_commit: u64,
    pub done_with_launcher: u64,
    pub nodes_in_pmi: u64,
    pub nodes_running: u64,
    pub nodes_past_a_barrier: u64,
}

impl Tally {
    fn apply(&mut self, member: &Member, operation: fn(u64, u64) -> u64) {
        let news = &member.news;
        let ranks_if = |condition: bool| if condition { news.ranks.count() } else { 0 };
        let is_done = news.last_launchers_barrier.is_some() || member.presence == Presence::Left;
        let awaited_again =
            news.ended.iter().filter(|ended| !ended.has_used_pmi && ended.may_run_again).count();
        self.come = operation(self.come, ranks_if(true).saturating_sub(awaited_again as u64));
        self.begun = operation(self.begun, ranks_if(news.have_all_begun));
        self.committed = operation(self.committed, ranks_if(news.is_committed));
        let will_commit = news.will_commit && !matches!(member.presence, Presence::Lost(_));
        self.will_commit = operation(self.will_commit, ranks_if(will_commit));
        self.done_with_launcher = operation(self.done_with_launcher, ranks_if(is_done));
        self.nodes_in_pmi = operation(self.nodes_in_pmi, news.is_in_pmi.into());
        self.nodes_running =
            operation(self.nodes_running, (news.is_running && member.presence == Presence::Linked).into());
        self.nodes_past_a_barrier = operation(self.nodes_past_a_barrier, news.has_passed_a_barrier.into());
    }
}

impl Member {
    fn new(parent: MemberId, depth: u32) -> Self {
        let (host, news) = (String::new(), NodeNews::default());
        Self { host, news, presence: Presence::Expected, card: None, parent, depth, children: 0 }
    }

    pub fn ended(&self, rank: u32) -> Option<&EndedRank> {
        self.news.ended.iter().find(|ended| ended.rank == rank)
    }

    fn early_failure(&self) -> Option<&EndedRank> {
        self.news.ended.iter().find(|ended| ended.is_early_failure())
    }

    fn is_lost_with_ranks(&self) -> bool {
        matches!(self.presence, Presence::Lost(_)) && self.news.ranks.count() > self.news.ended.len() as u64
    }
}

impl Members {
    pub fn new() -> Self {
        Self {
            all: vec![Member::new(ROOT, 0)],
            owners: HashMap::new(),
            parents: BTreeSet::new(),
            with_absent_ranks: BTreeSet::new(),
            awaited_back: BTreeSet::new(),
            given_up: BTreeSet::new(),
            with_early_failures: BTreeSet::new(),
            tally: Tally::default(),
        }
    }

    pub fn get(&self, id: MemberId) -> &Member {
        &self.all[id as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = (MemberId, &Member)> {
        (0..).zip(&self.all)
    }

    pub fn tally(&self) -> Tally {
        self.tally
    }

    fn presence(&self, id: MemberId) -> Option<Presence> {
        Some(self.all.get(id as usize)?.presence)
    }

    pub fn is_linked(&self, id: MemberId) -> bool {
        self.presence(id) == Some(Presence::Linked)
    }

    pub fn owner(&self, rank: u32) -> Option<MemberId> {
        self.owners.get(&rank).copied()
    }

    pub fn host_of(&self, rank: u32) -> Option<&str> {
        Some(&self.get(self.owner(rank)?).host)
    }

    /// Every change of a member goes through here, which keeps the sums and the sets true.
    fn change(&mut self, id: MemberId, change: impl FnOnce(&mut Member)) {
        let member = &mut self.all[id as usize];
        self.tally.apply(member, u64::wrapping_sub);
        change(member);
        self.tally.apply(member, u64::wrapping_add);
        let is_parent = member.presence == Presence::Linked && (id == ROOT || member.card.is_some());
        keep_if(&mut self.parents, (member.depth, id), is_parent && member.children < FAN_OUT);
        keep_if(
            &mut self.with_absent_ranks,
            id,
            member.is_lost_with_ranks() || !member.news.ended.is_empty() || !member.news.dead.is_empty(),
        );
        keep_if(&mut self.with_early_failures, id, member.early_failure().is_some());
        if !member.is_lost_with_ranks() {
            self.given_up.remove(&id);
        }
    }

    /// The shallowest that is free.
    pub fn give_place(&mut self) -> Option<(MemberId, Option<Card>)> {
        let &(depth, parent) = self.parents.first()?;
        self.change(parent, |parent| parent.children += 1);
        self.all.push(Member::new(parent, depth + 1));
        let card = self.get(parent).card.clone().filter(|_| parent != ROOT);
        Some((self.all.len() as MemberId - 1, card))
    }

    pub fn join(
        &mut self,
        id: MemberId,
        host: String,
        card: Option<Card>,
        news: NodeNews,
        job_size: u32,
    ) -> Result<(), Refusal> {
        if self.presence(id) != Some(Presence::Expected) {
            return Err(Refusal { why: "it has given no such place".to_owned(), is_passing: true });
        }
        self.take_news(id, news, job_size)?;
        self.change(id, |member| {
            (member.host, member.card, member.presence) = (host, card, Presence::Linked)
        });
        Ok(())
    }

    pub fn take_news(&mut self, id: MemberId, news: NodeNews, job_size: u32) -> Result<(), Refusal> {
        let had = &self.get(id).news.ranks;
        if !news.ranks.is_below(job_size)
            || !news.dead.minus(&news.ranks).is_empty()
            || !had.minus(&news.ranks).is_empty()
        {
            return Err(Refusal { why: "this node's ranks make no sense".to_owned(), is_passing: false });
        }
        let new_ranks = news.ranks.minus(had);
        let mut predecessors = BTreeSet::new();
        for rank in new_ranks.iter() {
            if let Some(owner) = self.owner(rank) {
                check_succession(self.get(owner), rank, &news)?;
                predecessors.insert(owner);
            }
        }
        for predecessor in predecessors {
            self.change(predecessor, |member| {
                member.news.ranks = member.news.ranks.minus(&new_ranks);
                member.news.ended.retain(|ended| !new_ranks.contains(ended.rank));
                member.news.is_in_pmi = false;
            });
        }
        self.owners.extend(new_ranks.iter().map(|rank| (rank, id)));
        self.change(id, |member| member.news = news);
        Ok(())
    }

    /// Returns whether it was there.
    pub fn part_with(&mut self, id: MemberId, presence: Presence) -> bool {
        if id == ROOT || !matches!(self.presence(id), Some(Presence::Expected | Presence::Linked)) {
            return false;
        }
        self.change(id, |member| {
            member.presence = presence;
            member.news.is_in_pmi &= presence != Presence::Left;
        });
        self.change(self.get(id).parent, |parent| parent.children -= 1);
        if let Presence::Lost(since) = presence {
            self.awaited_back.insert((since + TIME_TO_COME_BACK, id));
        }
        true
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        Some(self.awaited_back.first()?.0)
    }

    pub fn give_up_on_lost(&mut self, now: Duration) {
        while self.next_deadline().is_some_and(|deadline| deadline <= now) {
            let Some((_, id)) = self.awaited_back.pop_first() else { return };
            self.given_up.insert(id);
            self.change(id, |member| member.news.is_in_pmi = false);
        }
    }

    /// That of a member that has not come back, and whose ranks were running.
    pub fn lost_host(&self) -> Option<&str> {
        Some(&self.get(*self.given_up.first()?).host)
    }

    pub fn with_absent_ranks(&self) -> impl Iterator<Item = (MemberId, &Member)> {
        self.with_absent_ranks.iter().map(|&id| (id, self.get(id)))
    }

    /// A rank that has failed before init.
    pub fn early_failure(&self) -> Option<EndedRank> {
        self.get(*self.with_early_failures.first()?).early_failure().copied()
    }

    pub fn ranks_that_ended_like(&self, first: EndedRank) -> RankSet {
        let all = self.with_early_failures.iter().flat_map(|&id| &self.get(id).news.ended);
        all.filter(|ended| ended.is_early_failure() && ended.ending == first.ending)
            .map(|ended| ended.rank)
            .collect()
    }

    pub fn first_in_pmi(&self) -> Option<MemberId> {
        Some(self.iter().find(|(_, member)| member.presence == Presence::Linked && member.news.is_in_pmi)?.0)
    }

    pub fn last_launchers_barrier(&self) -> u32 {
        self.all.iter().filter_map(|member| member.news.last_launchers_barrier).max().unwrap_or(0)
    }

    /// In the order of their first ranks.
    pub fn hosts(&self) -> Vec<Host> {
        let mut hosts = Vec::new();
        for member in self.all.iter().filter(|member| !member.news.ranks.is_empty()) {
            hosts.push(Host { name: Some(member.host.clone()), ranks: member.news.ranks.iter().collect() });
        }
        hosts.sort_by_key(|host| host.ranks[0]);
        hosts
    }
}

/// Whether an agent with `news` may take `rank` from its `owner`. It may be the same agent, with a new link, or the
/// node's next.
fn check_succession(owner: &Member, rank: u32, news: &NodeNews) -> Result<(), Refusal> {
    let host = &owner.host;
    match (owner.presence, owner.ended(rank)) {
        (Presence::Lost(_), _) => Ok(()),
        (Presence::Left, Some(ended)) if ended.is_awaited_again() || news.ended.contains(ended) => Ok(()),
        (_, Some(_)) => {
            Err(Refusal { why: format!("rank {rank} has ended already, on {host}"), is_passing: true })
        }
        (_, None) => {
            let why =
                format!("another process is rank {rank} already, on {host}. Give each job its own name");
            Err(Refusal { why, is_passing: false })
        }
    }
}

fn keep_if<T: Ord>(set: &mut BTreeSet<T>, item: T, is_kept: bool) {
    if is_kept {
        set.insert(item);
    } else {
        set.remove(&item);
    }
}

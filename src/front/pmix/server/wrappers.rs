//! The node's wrappers, and how far each one's program has come.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::front::Stage;
use crate::front::pmix::channel::{Channel, Message};

#[derive(Default)]
pub struct Wrappers {
    /// Also of those that have not said hello yet.
    open_channels: Vec<Arc<Channel>>,
    ranks: BTreeMap<u32, Rank>,
    /// A rank whose wrapper went without a word, before its program had finalized.
    lost_rank: Option<u32>,
    has_one_died: bool,
    is_ending: bool,
}

struct Rank {
    /// `None` once it has gone.
    channel: Option<Arc<Channel>>,
    appnum: u32,
    stage: Stage,
}

impl Wrappers {
    pub fn open(&mut self, channel: Arc<Channel>) {
        self.open_channels.push(channel);
    }

    /// Returns whether none is left.
    pub fn close(&mut self, channel: &Arc<Channel>) -> bool {
        self.open_channels.retain(|open| !Arc::ptr_eq(open, channel));
        self.open_channels.is_empty()
    }

    /// Returns false if the rank has a wrapper.
    pub fn add(&mut self, rank: u32, appnum: u32, channel: Arc<Channel>) -> bool {
        if self.channel(rank).is_some() {
            return false;
        }
        self.ranks.insert(rank, Rank { channel: Some(channel), appnum, stage: Stage::Silent });
        true
    }

    /// Returns its rank, unless it had none or has left before.
    pub fn remove(&mut self, channel: &Arc<Channel>) -> Option<u32> {
        for (&number, rank) in &mut self.ranks {
            if rank.channel.take_if(|own| Arc::ptr_eq(own, channel)).is_some() {
                return Some(number);
            }
        }
        None
    }

    fn channel(&self, rank: u32) -> Option<&Channel> {
        self.ranks.get(&rank)?.channel.as_deref()
    }

    /// Returns false if the rank has no wrapper.
    pub fn send(&self, rank: u32, message: &Message) -> bool {
        let Some(channel) = self.channel(rank) else { return false };
        channel.send(message);
        true
    }

    pub fn present(&self) -> Vec<u32> {
        self.ranks.keys().copied().filter(|&rank| self.channel(rank).is_some()).collect()
    }

    /// Those of `ranks` whose wrappers have never come.
    pub fn absent(&self, ranks: &[u32]) -> Vec<u32> {
        ranks.iter().copied().filter(|rank| !self.ranks.contains_key(rank)).collect()
    }

    /// A rank that has not come is taken to run the program of the nearest one below it that has.
    pub fn appnum(&self, rank: u32) -> u32 {
        let nearest = self.ranks.range(..=rank).next_back().or(self.ranks.first_key_value());
        nearest.map_or(0, |(_, rank)| rank.appnum)
    }

    pub fn appnums(&self, ranks: &[u32]) -> BTreeMap<u32, u32> {
        ranks.iter().map(|&rank| (rank, self.appnum(rank))).collect()
    }

    pub fn note_connection(&mut self, rank: u32) {
        // A child of the program may connect as the same rank.
        if self.set_stage(rank, Stage::Initialized) {
            self.send(rank, &Message::new("connected"));
        }
        self.report_lost_rank();
    }

    pub fn note_finalize(&mut self, rank: u32) {
        if self.set_stage(rank, Stage::Finalized) {
            self.send(rank, &Message::new("finalized"));
        }
    }

    /// Returns whether that is a change.
    fn set_stage(&mut self, rank: u32, stage: Stage) -> bool {
        let Some(rank) = self.ranks.get_mut(&rank) else { return false };
        std::mem::replace(&mut rank.stage, stage) != stage
    }

    pub fn note_death(&mut self, channel: &Arc<Channel>) {
        let Some(rank) = self.remove(channel) else { return };
        self.has_one_died = true;
        if self.ranks[&rank].stage != Stage::Finalized {
            self.lost_rank.get_or_insert(rank);
            self.report_lost_rank();
        }
    }

    pub fn has_one_died(&self) -> bool {
        self.has_one_died
    }

    /// Without `--kill-on-bad-exit`, srun lets the other ranks wait for ever.
    fn report_lost_rank(&self) {
        let is_in_use = self.ranks.values().any(|rank| rank.stage == Stage::Initialized);
        if let (Some(rank), true) = (self.lost_rank, is_in_use) {
            self.end_job(&format!(
                "rank {rank} was killed before PMIx_Finalize, so other ranks could wait for ever"
            ));
        }
    }

    pub fn abort(&mut self, rank: u32, code: i32, message: &[u8]) {
        self.is_ending = true;
        self.send(rank, &Message::new("abort").with_number("code", code as u32).with("message", message));
    }

    pub fn end_job(&self, reason: &str) {
        if let (false, Some(&rank)) = (self.is_ending, self.present().first()) {
            self.send(rank, &Message::new("broken").with("reason", reason));
        }
    }
}

//! Which of a node's ranks are late for what others wait for.

use crate::model::status::{NodeStatus, Progress, RankStatus};

/// What every rank has to reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    /// The init of a library that waits for every rank.
    Init,
    /// The program's first PMI call.
    StartUp,
    Barrier {
        session: u32,
        number: u32,
    },
}

impl Goal {
    /// `node` without the ranks that are not late.
    pub fn late_ranks(self, node: &NodeStatus) -> NodeStatus {
        let goal = match self {
            Self::Barrier { .. } if is_held_in_start_up(node) => Self::StartUp,
            _ => self,
        };
        let mut late = node.clone();
        late.ranks.retain(|rank| goal.is_late(rank));
        late
    }

    fn is_late(self, rank: &RankStatus) -> bool {
        let cannot_go_on = rank.has_ended || rank.is_stopped;
        match (self, rank.progress) {
            (_, Progress::Unknown) => false,
            (_, Progress::InitFailed) => true,
            (Self::Init, _) => !rank.has_record || cannot_go_on,
            (Self::StartUp, Progress::NoInit) => true,
            (Self::StartUp, Progress::InInit) => cannot_go_on,
            (Self::StartUp, _) => false,
            (Self::Barrier { .. }, Progress::NoInit | Progress::InInit) => true,
            (Self::Barrier { session, number }, _) => {
                let has_reached = (rank.session, rank.barriers_reached) >= (session, number);
                let has_passed = (rank.session, rank.barriers_passed) >= (session, number);
                !has_reached || (cannot_go_on && !has_passed)
            }
        }
    }
}

/// Whether the node's ranks that have begun PMI may be waiting for its others, where no call shows it.
///
/// MPICH 5 and Open MPI let a node's ranks meet before any of them goes to the job's barrier. A rank that has
/// reached a barrier without the others shows that this program does not.
pub fn is_held_in_start_up(node: &NodeStatus) -> bool {
    let has_reached_a_barrier = node.ranks.iter().any(|rank| rank.barriers_reached > 0);
    !has_reached_a_barrier && node.ranks.iter().any(|rank| Goal::StartUp.is_late(rank))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(ranks: &[(Progress, u32)]) -> NodeStatus {
        let mut node = NodeStatus::default();
        for (rank, &(progress, barriers_reached)) in (0..).zip(ranks) {
            node.ranks.push(RankStatus { rank, progress, barriers_reached, ..RankStatus::default() });
        }
        node
    }

    #[test]
    fn a_rank_that_may_be_waiting_for_its_neighbour_is_not_late() {
        use Progress::*;
        let barrier = Goal::Barrier { session: 0, number: 1 };
        assert_eq!(barrier.late_ranks(&node(&[(Initialized, 0), (NoInit, 0), (Unknown, 0)])).numbers(), [1]);
        assert_eq!(
            barrier.late_ranks(&node(&[(Initialized, 0), (NoInit, 0), (Initialized, 1)])).numbers(),
            [0, 1]
        );
        assert_eq!(barrier.late_ranks(&node(&[(Initialized, 0), (Finalized, 0)])).numbers(), [0, 1]);
    }

    #[test]
    fn barriers_of_an_earlier_program_do_not_count() {
        let earlier = node(&[(Progress::Finalized, 5)]);
        assert_eq!(Goal::Barrier { session: 1, number: 1 }.late_ranks(&earlier).numbers(), [0]);
    }
}

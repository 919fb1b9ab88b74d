//! Runs the source of the node's barrier and exchange under loom, which tries the ranks' steps in every order
//! with up to two pre-emptions, and every older value that the memory model lets a load see.

#[path = "../../src/node/barrier.rs"]
mod barrier;
#[path = "../../src/node/exchange.rs"]
mod exchange;
mod shared_memory;

/// What those two files import.
mod sys {
    pub use pmishim::sys::signals;

    pub(crate) use crate::shared_memory;
}

use std::sync::Arc;
use std::time::Duration;

use loom::thread::{self, JoinHandle};
use pmishim::model::{self, record};

use self::barrier::NodeBarrier;
use self::exchange::NodeExchange;

const FOR_EVER: Duration = Duration::from_secs(3600);
/// A time limit that runs out.
const ONE_LOOK: Duration = Duration::ZERO;

struct Rank {
    number: u32,
    barrier: NodeBarrier,
    exchange: NodeExchange,
}

impl Rank {
    fn object(&self, barrier: u32) -> Vec<u8> {
        object_of(self.number, barrier)
    }

    /// Every rank's object of `barrier`, which this rank has passed, must be that rank's own.
    fn check_objects(&self, barrier: u32) {
        assert!(self.exchange.note_passed(barrier));
        let objects = self.exchange.objects_of(barrier).unwrap();
        assert_eq!(objects.len(), self.barrier.ranks().len());
        for object in objects {
            assert_eq!(object.length(), Some(object_of(object.rank, barrier).len()));
            assert_eq!(self.exchange.read(&object).unwrap(), Some(object_of(object.rank, barrier)));
        }
    }
}

/// Each has a length of its own.
fn object_of(rank: u32, barrier: u32) -> Vec<u8> {
    vec![(10 * barrier + rank) as u8; (3 * barrier + rank) as usize]
}

/// Runs `body` as each rank of a node of `size`, and gives `judge` what they return.
fn check<T: 'static>(size: u32, body: impl Fn(&Rank) -> T + Send + Sync + 'static, judge: fn(&[T])) {
    let body = Arc::new(body);
    let [words, places, objects] = [(); 3].map(|()| tempfile::tempfile().unwrap());
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(2);
    builder.check(move || {
        shared_memory::reset();
        let ranks: Vec<u32> = (0..size).collect();
        let mut threads: Vec<JoinHandle<T>> = Vec::new();
        for number in 0..size {
            let rank = Rank {
                number,
                barrier: NodeBarrier::open(&words, &ranks, number as usize).unwrap(),
                exchange: NodeExchange::open(&places, objects.try_clone().unwrap(), size).unwrap(),
            };
            let body = body.clone();
            threads.push(thread::spawn(move || body(&rank)));
        }
        judge(&threads.into_iter().map(|thread| thread.join().unwrap()).collect::<Vec<T>>());
    });
}

fn pass_local_barriers(rank: &Rank, count: u32) {
    for barrier in 1..=count {
        assert!(rank.exchange.leave_object(barrier, rank.number, &rank.object(barrier)));
        rank.barrier.arrive(barrier).unwrap();
        assert!(rank.barrier.wait_for_all(barrier, FOR_EVER));
        rank.check_objects(barrier);
    }
}

#[test]
fn every_rank_is_woken_and_finds_all_objects() {
    check(3, |rank| pass_local_barriers(rank, 1), |_| {});
}

#[test]
fn a_rank_that_runs_ahead_spoils_no_object() {
    check(2, |rank| pass_local_barriers(rank, 3), |_| {});
}

#[test]
fn nobody_passes_a_barrier_before_which_a_rank_has_died() {
    for writes_first in [false, true] {
        let body = move |rank: &Rank| {
            pass_local_barriers(rank, 1);
            if rank.number > 0 || writes_first {
                rank.exchange.leave_object(2, rank.number, &rank.object(2));
            }
            rank.number > 0 && rank.barrier.arrive(2).is_ok() && rank.barrier.wait_for_all(2, ONE_LOOK)
        };
        check(2, body, |passed| assert_eq!(passed, [false, false]));
    }
}

#[test]
fn ranks_agree_on_whether_the_barrier_is_abandoned() {
    let body = |rank: &Rank| {
        let is_first = rank.barrier.arrive(1).unwrap();
        if is_first && !rank.barrier.wait_for_all(1, ONE_LOOK) {
            rank.barrier.abandon(1);
        }
        assert!(rank.barrier.wait_for_all(1, FOR_EVER));
        rank.barrier.is_shared()
    };
    check(3, body, |is_shared| assert!(is_shared == [true; 3] || is_shared == [false; 3]));
}

#[test]
fn a_batch_is_whole_while_the_ranks_take_turns_to_send_it() {
    let body = |rank: &Rank| {
        for barrier in 1..=3 {
            assert!(rank.barrier.fill_slot(&rank.object(barrier)));
            rank.barrier.arrive(barrier).unwrap();
            if rank.number == barrier % 2 {
                assert!(rank.barrier.wait_for_all(barrier, FOR_EVER));
                let expected = [0, 1].map(|owner| (owner as u8, object_of(owner, barrier)));
                assert_eq!(records_of(&rank.barrier.batch().unwrap()), expected);
                rank.barrier.announce_batch_sent(barrier);
            }
            assert!(rank.barrier.wait_for_batch_sent(barrier, FOR_EVER));
        }
    };
    check(2, body, |_| {});
}

#[test]
fn a_batch_holds_objects_that_fit_and_names_those_that_do_not() {
    let mut builder = loom::model::Builder::new();
    builder.max_branches = 10_000;
    builder.check(|| {
        shared_memory::reset();
        let file = tempfile::tempfile().unwrap();
        let barriers = [0, 1, 2, 3].map(|index| NodeBarrier::open(&file, &[2, 3, 5, 7], index).unwrap());
        let objects = [Vec::new(), b"odd".to_vec(), vec![7; 1020], vec![7; 1021]];
        let mut fitted = Vec::new();
        for (barrier, object) in barriers.iter().zip(&objects) {
            assert!(barrier.fill_slot(b"from the barrier before"));
            fitted.push(barrier.fill_slot(object));
            assert!(!barrier.wait_for_all(1, ONE_LOOK));
            barrier.arrive(1).unwrap();
        }
        assert!(barriers[0].wait_for_all(1, ONE_LOOK));
        assert_eq!(fitted, [true, true, true, false]);
        let expected = [(3, objects[1].clone()), (5, objects[2].clone()), (7, Vec::new())];
        assert_eq!(records_of(&barriers[0].batch().unwrap()), expected);
    });
}

fn records_of(batch: &[u8]) -> Vec<(u8, Vec<u8>)> {
    record::read(batch).map(Result::unwrap).map(|(rank, object)| (rank[0], object.to_vec())).collect()
}

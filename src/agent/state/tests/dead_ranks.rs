//! Jobs that keep going after a rank has died.

use super::exit;
use super::simulation::Job;
use super::simulation::Launcher::{self, *};
use crate::protocol::agent::Request;

fn keeping_going(launcher: Launcher, nodes: usize) -> Job {
    let mut job = Job::new(launcher, nodes, 2);
    job.keeps_going = true;
    job.started()
}

#[test]
fn barriers_do_without_the_dead_whether_they_die_before_or_meanwhile() {
    for (launcher, nodes) in [(NameService, 1), (NameService, 3), (NoPmi, 36)] {
        // One rank, or all of a node's: of the root, or of a parent.
        for dead in [&[1][..], &[0, 1], &[2, 3]] {
            for dies_first in [true, false] {
                let mut job = keeping_going(launcher, nodes);
                let living: Vec<u32> = (0..job.size()).filter(|rank| !dead.contains(rank)).collect();
                if living.len() + dead.len() != job.size() as usize {
                    continue;
                }
                let mut calls = if dies_first { Vec::new() } else { job.barrier(living.clone()) };
                dead.iter().for_each(|&rank| job.end(rank, libc::SIGKILL));
                job.sleep(20);
                calls.extend(job.barrier(living.clone()));
                job.sleep(1);
                assert!(
                    calls.iter().all(|&call| job.has_succeeded(call)),
                    "{launcher:?} {nodes} {dead:?} {dies_first}"
                );
                assert!(job.nodes.iter().all(|node| node.deaths == dead));
                assert!(living.is_empty() || job.verdicts().is_empty());
            }
        }
    }
}

#[test]
fn a_dead_ranks_status_is_held_back_until_all_have_ended() {
    let mut job = keeping_going(NameService, 2);
    job.end(2, libc::SIGKILL);
    for rank in [0, 1, 3] {
        assert!(!job.verdicts().contains(&"2 leaves".to_owned()));
        job.call(rank, Request::Finalize);
        job.sleep(20);
        job.end(rank, exit(0));
        job.sleep(1);
    }
    assert!(job.verdicts().contains(&"2 leaves".to_owned()));
}

#[test]
fn a_group_with_a_dead_member_fails_and_the_job_goes_on() {
    for (caller, dead) in [(0, 1), (0, 2)] {
        let mut job = keeping_going(NameService, 2);
        let call =
            job.call(caller, Request::GroupBarrier { members: vec![caller, dead], tag: b"tag".to_vec() });
        job.end(dead, libc::SIGKILL);
        job.sleep(5);
        assert_eq!(job.failure(call), format!("rank {dead}, which is a member, has died"));
        assert_eq!(job.verdicts(), [""; 0]);
    }
}

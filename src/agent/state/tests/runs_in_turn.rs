//! Tasks that are scripts, with one `pmishim run` after another. An agent does not know which of them it serves.

use super::exit;
use super::simulation::Job;
use super::simulation::Launcher::{self, *};
use crate::link::DialFailure;
use crate::protocol::agent::Request;

fn scripted(launcher: Launcher, nodes: usize) -> Job {
    let mut job = Job::new(launcher, nodes, 1);
    job.has_scripts = true;
    job.arrive(0..nodes);
    job.sleep(1);
    job
}

fn endings(job: &mut Job) -> Vec<String> {
    job.verdicts().into_iter().filter(|verdict| verdict.contains(" ends with ")).collect()
}

#[test]
fn a_slow_nodes_earlier_run_does_the_job_no_harm() {
    // Of 36 nodes the second is a parent.
    for (launcher, nodes) in [(FirstHost, 2), (NoPmi, 2), (NoPmi, 36)] {
        for (slow, status) in [(1, 0), (1, 1), (0, 0), (0, 1)] {
            let mut job = scripted(launcher, nodes);
            let others: Vec<u32> = (0..job.size()).filter(|&rank| rank != slow).collect();
            job.init(others.clone());
            let mut calls = if launcher == NoPmi { Vec::new() } else { job.barrier(others.clone()) };
            job.run_again(slow as usize, exit(status), 5);
            job.sleep(3);
            job.init([slow]);
            calls.extend(job.barrier(if launcher == NoPmi { (0..job.size()).collect() } else { vec![slow] }));
            job.sleep(2);
            calls.extend(job.barrier(0..job.size()));
            job.sleep(30);
            assert!(
                calls.iter().all(|&call| job.has_succeeded(call)),
                "{launcher:?} {nodes} {slow} {status}"
            );
            assert_eq!(endings(&mut job), [""; 0]);
        }
    }
}

#[test]
fn a_failure_before_init_ends_the_job_if_no_other_run_follows() {
    for (launcher, failing) in [(FirstHost, 1), (NoPmi, 1), (NoPmi, 0)] {
        let mut job = scripted(launcher, 2);
        job.end(failing, exit(3));
        job.leave(failing as usize);
        job.sleep(3);
        job.init([1 - failing]);
        assert_eq!(endings(&mut job), [""; 0]);
        job.sleep(8);
        let expected =
            format!("ends with 3: the program of rank {failing} ended (exit status: 3) without calling PMI");
        assert!(endings(&mut job)[0].contains(&expected));
    }
}

#[test]
fn without_a_launcher_a_rank_that_never_uses_pmi_cannot_hold_the_others_for_ever() {
    for idle in [0, 1] {
        let mut job = scripted(NoPmi, 2);
        job.init([1 - idle]);
        job.sleep(5000);
        assert!(job.reports().iter().all(|(_, report)| report.round.is_some()));
        job.end(idle, exit(0));
        job.leave(idle as usize);
        job.sleep(590);
        assert!(job.reports().iter().all(|(_, report)| report.round.is_some()));
        job.sleep(15);
        assert!(job.reports().iter().any(|(_, report)| report.round.is_none()));
    }
    let mut job = Job::new(NoPmi, 2, 1);
    job.arrive(0..2);
    job.init([0]);
    job.end(1, exit(0));
    job.sleep(1);
    job.call(0, Request::Barrier);
    job.sleep(1);
    assert!(endings(&mut job)[0].contains("rank 1 ended (exit status: 0) without entering F #1"));
}

#[test]
fn a_root_that_is_done_does_not_stay_for_a_quicker_nodes_next_run() {
    let mut job = Job::new(FirstHost, 2, 1);
    job.has_scripts = true;
    job.obstacles.insert(1, DialFailure::Unreachable("slow".into()));
    job.arrive(0..2);
    job.init(0..2);
    job.barrier(0..2);
    job.sleep(0);
    job.call(0, Request::Finalize);
    job.end(0, exit(0));
    job.call(1, Request::Finalize);
    job.run_again(1, exit(0), 0);
    job.obstacles.clear();
    job.init([1]);
    job.sleep(30);
    assert!(job.verdicts().contains(&"0 leaves".to_owned()));
}

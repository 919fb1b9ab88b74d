//! Jobs of several nodes: how their agents meet, what the links carry, and what happens when one is missing.

use std::time::Duration;

use super::simulation::Launcher::{self, *};
use super::simulation::{Call, Job};
use super::{STALL, exit};
use crate::agent::hub::{FAN_OUT, Hub};
use crate::link::DialFailure;
use crate::link::message::{NodeNews, ROOT, Up};
use crate::link::{Card, Secret};
use crate::protocol::agent::*;

const ALL: [Launcher; 4] = [NameService, FirstHost, ExchangeOnly, NoPmi];

fn group(members: &[u32]) -> Request {
    Request::GroupBarrier { members: members.to_vec(), tag: b"tag".to_vec() }
}

fn put(key: &str, value: &str) -> Request {
    Request::Put { key: key.into(), value: value.into() }
}

fn value(text: &str) -> Result<Response, crate::model::error::Error> {
    Ok(Response::Value(Some(text.into())))
}

fn get(key: &str) -> Request {
    Request::Get { key: key.into(), owner: None }
}

fn late_ranks(report: &StallReport) -> Vec<u32> {
    let mut ranks: Vec<u32> = report.survey.nodes.iter().flat_map(|node| node.status.numbers()).collect();
    ranks.sort_unstable();
    ranks
}

#[track_caller]
fn pass(job: &mut Job, calls: &[Call]) {
    job.sleep(0);
    assert!(calls.iter().all(|&call| job.has_succeeded(call)));
}

#[track_caller]
fn pass_barrier(job: &mut Job) {
    let calls = job.barrier(0..job.size());
    pass(job, &calls);
}

fn finish(job: &mut Job, ranks: impl IntoIterator<Item = u32>) {
    for rank in ranks {
        job.call(rank, Request::Finalize);
        job.end(rank, exit(0));
    }
    job.sleep(0);
}

#[test]
fn links_carry_the_barriers_from_when_they_are_up() {
    for launcher in ALL {
        let mut job = Job::new(launcher, 3, 2).started();
        for round in ["a", "b"] {
            job.call(5, put("key", round));
            pass_barrier(&mut job);
            assert_eq!(job.ask(2, get("key")), value(round));
        }
        job.sleep(1);
        assert!(job.launchers_barriers <= u32::from(launcher != NoPmi), "{launcher:?}");
        assert!(job.is_at_rest() && job.orders.is_empty(), "{launcher:?}");
    }
}

/// The first node enters a barrier before the others have begun PMI.
fn job_with_an_early_barrier(launcher: Launcher) -> (Job, Vec<Call>) {
    let mut job = Job::new(launcher, 3, 2);
    job.arrive(0..3);
    job.sleep(1);
    job.init(0..2);
    let calls = job.barrier(0..2);
    job.sleep(1);
    (job, calls)
}

#[test]
fn agents_that_have_linked_by_then_spare_the_launcher_the_first_barrier_too() {
    for launcher in [NameService, FirstHost, ExchangeOnly] {
        let (mut job, mut calls) = job_with_an_early_barrier(launcher);
        job.init(2..6);
        calls.extend(job.barrier(2..6));
        pass(&mut job, &calls);
        assert_eq!(job.launchers_barriers, u32::from(launcher == ExchangeOnly), "{launcher:?}");
    }
}

#[test]
fn a_first_barrier_that_awaits_the_links_goes_to_the_launcher_if_one_is_lost() {
    let (mut job, mut calls) = job_with_an_early_barrier(NameService);
    job.obstacles.insert(2, DialFailure::Unreachable("no route".into()));
    job.cut_links(2);
    job.sleep(0);
    job.init(2..6);
    calls.extend(job.barrier(2..6));
    pass(&mut job, &calls);
    assert_eq!(job.launchers_barriers, 1);
}

#[test]
fn an_exchange_brings_all_puts_or_has_one_rank_share_them() {
    let mut job = Job::new(FirstHost, 2, 2).started();
    let mut records = Vec::new();
    for (rank, text) in [(0, "lower"), (3, "higher")] {
        job.call(rank, put("key", text));
        crate::model::record::append(&mut records, b"key", text.as_bytes()).unwrap();
    }
    let size = records.len() as u32;
    let calls = [(3, size), (2, size), (1, size - 1), (0, size - 1)]
        .map(|(rank, size_limit)| job.call(rank, Request::Exchange { size_limit }));
    pass(&mut job, &calls);
    let puts = calls.map(|call| job.response(call).unwrap().clone().unwrap().puts().unwrap());
    assert_eq!(puts[0], Puts::Here(records.clone()));
    assert!(matches!(puts[2], Puts::ToShare { .. }) && puts[2] == puts[3]);
    assert_eq!(job.ask(0, Request::PutsToShare), Ok(Response::Puts(Puts::Here(records))));
    assert_eq!(job.ask(1, Request::PutsToShare), Ok(Response::Puts(Puts::ByKey)));
    assert_eq!(job.ask(1, get("key")), value("higher"));
}

/// Each rank runs ahead as far as it can, while the agents link and agree.
#[test]
fn no_value_is_lost_or_stale_in_whatever_order_the_links_take_over() {
    const ROUNDS: usize = 12;
    let mut counts = std::collections::BTreeSet::new();
    for (seed, launcher) in (0..300).zip([NameService, FirstHost, ExchangeOnly].into_iter().cycle()) {
        let mut job = Job::new(launcher, 4, 2);
        job.seed = Some(seed);
        job.arrive(0..4);
        job.init(0..8);
        let enter = |job: &mut Job, rank, round: usize| {
            job.call(rank, put(&format!("{rank}.{}", round % 2), &round.to_string()));
            job.call(rank, put(&format!("{rank} in {round}"), "kept"));
            (round, job.call(rank, Request::Barrier), false)
        };
        let mut ranks: Vec<_> = (0..8).map(|rank| enter(&mut job, rank, 1)).collect();
        for _ in 0..5000 {
            if !job.deliver_one_event() {
                job.pass_time(Duration::from_millis(1));
            }
            for rank in 0..8 {
                let (round, call, is_reading) = ranks[rank as usize];
                let Some(response) = job.response(call).cloned().filter(|_| round <= ROUNDS) else {
                    continue;
                };
                ranks[rank as usize] = if is_reading {
                    assert_eq!(response, value(&round.to_string()), "seed {seed}");
                    enter(&mut job, rank, round + 1)
                } else {
                    (round, job.call(rank, get(&format!("{}.{}", (rank + 3) % 8, round % 2))), true)
                };
            }
        }
        assert!(ranks.iter().all(|&(round, ..)| round > ROUNDS), "seed {seed} hangs");
        (1..=ROUNDS).for_each(|round| assert_eq!(job.ask(0, get(&format!("7 in {round}"))), value("kept")));
        counts.insert(job.launchers_barriers);
    }
    assert!(counts.len() > 1 && counts.iter().all(|&count| count < ROUNDS as u32), "{counts:?}");
}

#[test]
fn groups_names_and_a_ranks_data_cross_nodes() {
    for launcher in ALL {
        let mut job = Job::new(launcher, 3, 2).started();
        job.call(4, put("key", "for the group"));
        let calls = [2, 3, 4].map(|rank| job.call(rank, group(&[2, 3, 4])));
        pass(&mut job, &calls);
        assert_eq!(
            [job.ask(3, get("key")), job.ask(1, get("key"))],
            [value("for the group"), Ok(Response::Value(None))]
        );
        assert_eq!(job.ask(2, Request::RankData { rank: 5, generation: 0 }), value("data of 5"));

        let (service, limit) = (b"ocean".to_vec(), Duration::from_secs(5));
        let waiting = job.call(2, Request::AwaitName { service: service.clone(), limit });
        let in_vain = job.call(3, Request::AwaitName { service: b"other".to_vec(), limit });
        job.sleep(4);
        assert!(job.response(waiting).is_none() && job.response(in_vain).is_none());
        let publish =
            Request::Name(NameRequest::Publish { service: service.clone(), port: b"port".to_vec() });
        assert!(job.ask(5, publish.clone()).is_ok());
        assert!(job.ask(0, publish).unwrap_err().message.contains("already published"));
        job.sleep(2);
        assert_eq!(job.response(waiting), Some(&value("port")));
        assert_eq!(job.failure(in_vain), "no service \"other\" is published");
        assert!(job.ask(5, Request::Name(NameRequest::Unpublish { service: service.clone() })).is_ok());
        assert!(job.ask(2, Request::Name(NameRequest::Lookup { service })).is_err());
    }
}

#[test]
fn a_job_starts_without_links_and_what_needs_one_names_the_cause() {
    for (obstacle, cause) in [
        (
            DialFailure::Unreachable("no route".into()),
            "no route. Its `pmishim run` has not started or has ended, or a firewall",
        ),
        (DialFailure::Final("another version".into()), "another version"),
    ] {
        for launcher in [NameService, FirstHost, ExchangeOnly] {
            let mut job = Job::new(launcher, 3, 1);
            job.obstacles.insert(2, obstacle.clone());
            let mut job = job.started();
            job.sleep(3);
            pass_barrier(&mut job);
            assert_eq!(job.launchers_barriers, 2);
            let error = job.ask(2, group(&[1, 2])).unwrap_err().to_string();
            assert!(
                error.starts_with("n2 has no link to the job's first node, n0: ") && error.contains(cause),
                "{error}"
            );
            let other_side = job.call(1, group(&[1, 2]));
            job.sleep(11);
            assert!(job.failure(other_side).starts_with("the node of rank 2 has no link"));
            job.sleep(200);
            assert!(job.is_at_rest());
        }
    }
}

#[test]
fn another_key_costs_only_the_early_link_unless_there_is_no_launcher() {
    let mut job = Job::new(FirstHost, 2, 1);
    job.obstacles.insert(1, DialFailure::OtherKey);
    let mut job = job.started();
    let calls = [0, 1].map(|rank| job.call(rank, group(&[0, 1])));
    pass(&mut job, &calls);

    let mut job = Job::new(NoPmi, 2, 1);
    job.obstacles.insert(1, DialFailure::OtherKey);
    job.arrive(0..2);
    job.with_agent(1, |agent| agent.await_placement(1));
    job.sleep(3);
    let [verdict] = &job.verdicts()[..] else { panic!("not one verdict") };
    assert!(
        verdict.starts_with("1 ends with 125")
            && verdict.contains("pmishim/key")
            && verdict.contains("PMISHIM_KEY")
    );
}

#[test]
fn one_report_a_round_names_the_late_ranks_of_all_nodes() {
    for launcher in [NameService, FirstHost] {
        // Each whole node in turn, and one rank of the next.
        for node in 0..3 {
            let late = [2 * node, 2 * node + 1, (2 * node + 2) % 8];
            let mut job = Job::new(launcher, 4, 2);
            job.arrive(0..4);
            job.init((0..8).filter(|rank| !late.contains(rank)));
            job.barrier((0..8).filter(|rank| !late.contains(rank) && *rank != late[2] + 1));
            job.sleep(4 * STALL + 1);
            let reports = job.reports();
            assert_eq!(
                Vec::from_iter(reports.iter().map(|(_, report)| report.round)),
                [Some(0), Some(1), Some(2)]
            );
            for (speaker, report) in &reports {
                assert_eq!((*speaker, late_ranks(report)), (reports[0].0, late.to_vec()));
                assert!(report.survey.unanswered(8).is_empty());
            }
        }
    }
}

#[test]
fn a_node_that_never_answers_is_named_once_be_it_the_first() {
    for absent in [0, 2] {
        let mut job = Job::new(NameService, 4, 2);
        job.arrive((0..4).filter(|&node| node != absent));
        let present: Vec<u32> = (0..8).filter(|rank| rank / 2 != absent as u32).collect();
        job.init(present.clone());
        job.barrier(present);
        job.sleep(STALL + 10);
        let [(_, report)] = &job.reports()[..] else { panic!("not one report") };
        assert!(report.survey.unanswered(8).contains(2 * absent as u32));
    }
    for frozen in [0, 2] {
        let mut job = Job::new(NameService, 4, 2).started();
        job.nodes[frozen].is_frozen = true;
        job.barrier((0..8).filter(|rank| rank / 2 != frozen as u32));
        job.sleep(STALL + 10);
        let [(_, report)] = &job.reports()[..] else { panic!("not one report") };
        match frozen {
            0 => assert!(report.survey.link_problem.as_ref().unwrap().contains("first node")),
            _ => assert_eq!(report.survey.silent_hosts, [("n2".to_owned(), "4-5".parse().unwrap())]),
        }
    }
}

#[test]
fn one_node_ends_a_job_that_times_out_and_the_others_only_if_it_does_not() {
    let mut job = Job::new(NameService, 4, 1);
    job.timeout = Some(Duration::from_secs(10));
    let mut job = job.started();
    job.barrier(0..3);
    job.sleep(11);
    let [(_, report)] = &job.reports()[..] else { panic!("not one report") };
    assert_eq!((report.round, late_ranks(report)), (None, vec![3]));
    job.sleep(10);
    assert_eq!(job.reports().len(), 3);
}

#[test]
fn a_wait_in_mpi_finalize_names_the_other_rank_and_never_times_out() {
    for nodes in [1, 3] {
        let mut job = Job::new(NameService, nodes, 2);
        job.timeout = Some(Duration::from_secs(10));
        let mut job = job.started();
        job.mpi_calls =
            (0..6).map(|rank| (rank, if rank == 1 { MpiCall::Other } else { MpiCall::Finalize })).collect();
        // libpmix keeps the first node's fence to itself.
        job.with_agent(0, |agent| agent.pmix_client_spoke());
        job.barrier(2..job.size());
        job.sleep(2 * STALL + 1);
        let reports = job.reports();
        assert_eq!(
            Vec::from_iter(reports.iter().map(|(_, report)| report.round)),
            [Some(0), Some(1)],
            "{nodes} nodes"
        );
        assert!(
            reports
                .iter()
                .all(|(_, report)| report.kind == StallKind::MpiFinalize && late_ranks(report) == [1])
        );
    }
}

#[test]
fn status_covers_nodes_that_have_left() {
    let mut job = Job::new(NameService, 3, 2).started();
    finish(&mut job, 2..4);
    job.leave(1);
    job.with_agent(2, |agent| agent.ask_for_status(false));
    job.sleep(0);
    let ranks: Vec<_> = job.surveys[0].nodes.iter().flat_map(|node| &node.status.ranks).collect();
    assert_eq!(ranks.len(), 6);
    assert!(ranks.iter().all(|rank| (rank.state == "exited with status 0") == (rank.rank / 2 == 1)));
}

#[test]
fn a_lost_node_is_named_whichever_it_is_and_whenever_it_goes() {
    for (lost, has_entered) in [(0, false), (0, true), (2, false), (2, true)] {
        let mut job = Job::new(NameService, 4, 1).started();
        let waiting = job.call(1, Request::Barrier);
        if has_entered {
            job.call(lost, Request::Barrier);
            job.sleep(0);
        }
        job.kill(lost as usize);
        job.sleep(12);
        assert!(
            job.failure(waiting).starts_with(&format!("the link to the node n{lost}")),
            "{}",
            job.failure(waiting)
        );
    }
}

#[test]
fn a_link_that_breaks_while_idle_is_made_again() {
    let mut job = Job::new(NameService, 3, 1).started();
    job.obstacles.insert(2, DialFailure::Unreachable("no route".into()));
    job.cut_links(2);
    job.sleep(3600);
    job.obstacles.clear();
    let early = job.barrier(0..2);
    job.sleep(6);
    let last = job.call(2, Request::Barrier);
    pass(&mut job, &[early[0], early[1], last]);
    job.sleep(1);
    assert!(job.is_at_rest() && job.orders.is_empty());
}

#[test]
fn a_link_that_only_one_side_has_lost_is_made_again() {
    let mut job = Job::new(NameService, 3, 1).started();
    job.reset_links(2);
    job.sleep(1);
    pass_barrier(&mut job);
}

#[test]
fn no_barrier_is_passed_after_one_that_a_lost_link_has_failed() {
    let mut job = Job::new(NameService, 2, 1).started();
    let lost = job.call(1, Request::Barrier);
    job.cut_links(1);
    job.sleep(3);
    let calls = [lost, job.call(1, Request::Barrier), job.call(0, Request::Barrier)];
    job.sleep(3);
    assert!(calls.iter().all(|&call| job.failure(call).contains("link")));
}

#[test]
fn a_node_that_the_root_has_left_does_not_stay_for_it() {
    let mut job = Job::new(NameService, 2, 1);
    job.arrive(0..2);
    job.init(0..2);
    job.pass_time(Duration::from_millis(10));
    job.sleep(0);
    job.call(1, Request::Finalize);
    finish(&mut job, [0]);
    job.leave(0);
    job.sleep(0);
    job.end(1, exit(0));
    assert_eq!(job.verdicts(), ["0 leaves", "1 leaves"]);
}

#[test]
fn a_client_of_the_launchers_server_stalls_also_if_its_node_has_no_link() {
    for (mpi_call, reports) in [(MpiCall::Init, 1), (MpiCall::Other, 0)] {
        let mut job = Job::new(FirstHost, 2, 1);
        job.mpi_calls.insert(0, mpi_call);
        job.arrive([0]);
        job.with_agent(0, |agent| agent.connect_to_launcher(0));
        job.sleep(STALL + 5);
        assert_eq!(job.reports().len(), reports);
    }
}

#[test]
fn a_groups_data_goes_down_each_link_once() {
    let mut job = Job::new(NameService, 200, 1).started();
    let members: Vec<u32> = (1..200).collect();
    let calls: Vec<Call> = members.iter().map(|&rank| job.call(rank, group(&members))).collect();
    let sent_before = job.messages;
    pass(&mut job, &calls);
    // Nodes below the root's children take a second step up.
    assert_eq!(job.messages - sent_before, (199 - u64::from(FAN_OUT)) + 199);
}

#[test]
fn a_rank_that_has_ended_ends_the_job_that_waits_for_it_on_another_node() {
    for request in [Request::Barrier, group(&[1, 2])] {
        let mut job = Job::new(NameService, 3, 1).started();
        finish(&mut job, [2]);
        job.leave(2);
        job.call(1, request);
        job.sleep(1);
        let verdicts = job.verdicts();
        assert!(
            verdicts[1].contains("ends with 1: rank 2 ended (exit status: 0) without entering F "),
            "{verdicts:?}"
        );
    }
    for failing in [0, 2] {
        let mut job = Job::new(FirstHost, 3, 1);
        job.arrive(0..3);
        job.end(failing, exit(5));
        job.sleep(1);
        job.init([1]);
        job.sleep(0);
        let expected = format!(
            "1 ends with 5: the program of rank {failing} ended (exit status: 5) without calling PMI"
        );
        assert_eq!(job.verdicts().iter().filter(|verdict| verdict.starts_with(&expected)).count(), 1);
    }
}

#[test]
fn the_root_stays_while_others_use_pmi_but_not_for_a_farm_or_after_a_failure() {
    let mut job = Job::new(NameService, 3, 1).started();
    finish(&mut job, [0]);
    job.sleep(1000);
    let calls = [1, 2].map(|rank| job.call(rank, group(&[1, 2])));
    pass(&mut job, &calls);
    assert!(job.verdicts().is_empty());
    finish(&mut job, [1, 2]);
    assert_eq!(job.verdicts(), ["1 leaves", "2 leaves", "0 leaves"]);

    let mut failed = Job::new(NameService, 2, 1).started();
    failed.call(0, Request::Finalize);
    failed.end(0, exit(3));
    assert_eq!(failed.verdicts(), ["0 leaves"]);
    failed.leave(0);
    failed.sleep(1);
    assert!(
        failed
            .ask(1, Request::Barrier)
            .unwrap_err()
            .message
            .ends_with("first node, n0: its ranks have ended")
    );

    let mut farm = Job::new(FirstHost, 2, 1);
    farm.arrive(0..2);
    farm.sleep(1);
    farm.end(0, exit(0));
    assert_eq!(farm.verdicts(), ["0 leaves"]);
}

#[test]
fn without_a_launcher_an_abort_or_a_death_ends_every_rank() {
    let ranks_ended_with = |job: &mut Job, code: i32| {
        let mut verdicts = job.verdicts();
        verdicts.retain(|verdict| verdict.contains(&format!(" ends with {code}:")));
        verdicts.len()
    };
    for guilty in [0, 3] {
        let mut job = Job::new(NoPmi, 3, 2).started();
        job.end(guilty, exit(42));
        job.sleep(0);
        assert_eq!(ranks_ended_with(&mut job, 42), 6);
        assert!(
            job.nodes
                .iter()
                .all(|node| !node.agent.is_needed_by_job() && !node.agent.has_left_ranks_running())
        );

        let mut job = Job::new(NoPmi, 3, 2).started();
        job.kill(guilty as usize / 2);
        job.sleep(5);
        assert_eq!(ranks_ended_with(&mut job, 125), 4);
    }
    let mut job = Job::new(NoPmi, 3, 1);
    job.arrive(0..1);
    job.init([0]);
    job.end(0, libc::SIGSEGV);
    job.arrive(1..2);
    job.sleep(5);
    assert_eq!(ranks_ended_with(&mut job, 139), 2);
    assert!(job.nodes[0].agent.has_left_ranks_running() && !job.nodes[0].agent.is_needed_by_job());
}

#[test]
fn without_a_launcher_a_rank_does_not_wait_for_ever_for_the_others_to_come() {
    for alone in [0, 2] {
        let mut job = Job::new(NoPmi, 3, 1);
        job.arrive([alone]);
        job.with_agent(alone, |agent| agent.await_placement(alone as u32));
        job.sleep(610);
        assert!(job.reports().iter().any(|(_, report)| report.round.is_none()));
    }
}

#[test]
fn the_tree_has_a_bounded_fan_out_and_mends_when_a_branch_is_cut() {
    let mut job = Job::new(NameService, 1100, 1).started();
    job.sleep(5);
    assert_eq!(job.depth_and_degree(), (3, FAN_OUT as usize + 1));
    job.cut_links(1);
    job.sleep(5);
    job.call(1099, put("key", "value"));
    pass_barrier(&mut job);
    assert_eq!(job.ask(40, get("key")), value("value"));
    assert_eq!((job.depth_and_degree().0, job.launchers_barriers), (3, 1));
}

fn resident_megabytes() -> f64 {
    let pages = procfs::process::Process::myself().unwrap().statm().unwrap().resident;
    (pages * procfs::page_size()) as f64 / 1e6
}

/// Prints the figures of docs/performance.md.
#[test]
#[ignore = "a measurement, which needs a process of its own"]
fn ten_thousand_nodes() {
    const NODES: u32 = 10_000;
    let before = resident_megabytes();
    let mut hub = Hub::new("n0".into(), NODES * 100, false);
    let card = Card {
        host: "n".into(),
        addresses: vec![[10, 0, 0, 1].into(); 4],
        port: 1,
        secret: Secret::random().unwrap(),
    };
    for node in 0..NODES {
        let member = if node == 0 { ROOT } else { hub.give_place(node.into()).unwrap().0 };
        let news = NodeNews { ranks: (100 * node..100 * (node + 1)).collect(), ..NodeNews::default() };
        hub.receive(
            member,
            Up::Join { job_size: NODES * 100, host: format!("n{node}"), card: Some(card.clone()), news },
        );
        while hub.next_message().is_some() {}
    }
    println!("the hub, with 100 ranks on each node: {:.0} MB", resident_megabytes() - before);

    let before = resident_megabytes();
    let mut job = Job::new(NameService, NODES as usize, 4).started();
    job.sleep(10);
    println!(
        "each agent, with 4 ranks: {:.0} kB",
        (resident_megabytes() - before) * 1000.0 / f64::from(NODES)
    );
    println!("depth and most links: {:?}", job.depth_and_degree());
    println!("messages to link and to take the barriers over: {}", std::mem::take(&mut job.messages));
    pass_barrier(&mut job);
    println!("messages for a barrier: {}", std::mem::take(&mut job.messages));
    job.barrier(1..job.size());
    job.sleep(STALL + 1);
    println!("messages for a stall and its report: {}", job.messages);
    assert_eq!((job.reports().len(), job.launchers_barriers), (1, 1));
}

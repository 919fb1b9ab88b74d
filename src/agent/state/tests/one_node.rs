//! The matrix of barriers, stalls and deaths, on a node whose wrappers and clock are the test's.

use std::collections::HashMap;

use super::{STALL, exit};
use crate::agent::state::*;
use crate::protocol::agent::{Abort, Arrival, Ending, Interface, StallKind, StallReport};

const SEGV: i32 = libc::SIGSEGV;

/// The first three ranks of a job.
struct Node {
    agent: Agent,
    size: u32,
    timeout: Option<Duration>,
    stopped: Vec<u32>,
    responses: HashMap<CallId, Result<Response>>,
    orders: Vec<(u32, Order)>,
    unaided: Vec<u32>,
}

impl Node {
    fn empty(size: u32) -> Self {
        let agent = Agent::default();
        let responses = HashMap::new();
        Self {
            agent,
            size,
            timeout: None,
            stopped: Vec::new(),
            responses,
            orders: Vec::new(),
            unaided: Vec::new(),
        }
    }

    fn arrived(size: u32) -> Self {
        let mut node = Self::empty(size);
        (0..3).for_each(|rank| node.arrive(rank));
        node
    }

    fn initialized(size: u32) -> Self {
        let mut node = Self::arrived(size);
        (0..3).for_each(|rank| _ = node.call(rank, Request::Init));
        node
    }

    fn arrive(&mut self, number: u32) {
        let job = JobInfo {
            size: self.size,
            local_ranks: vec![0, 1, 2],
            local_size: 3,
            is_sure_of_absence: true,
            has_group_barriers: true,
            ..JobInfo::default()
        };
        let stall = Some(Duration::from_secs(STALL));
        let rank = RankInfo { number, has_joined: true, stall, timeout: self.timeout, ..RankInfo::default() };
        self.agent.arrive(Arrival { job, rank });
    }

    /// The wrappers see no MPI, and can add nothing to what the agent knows of a rank.
    fn collect(&mut self) {
        let stopped = self.stopped.clone();
        let is_stopped = |rank| stopped.contains(&rank);
        self.agent.tick(&is_stopped);
        while let Some(action) = self.agent.next_action() {
            match action {
                Action::Order {
                    order:
                        Order::Ask {
                            call,
                            request:
                                WrapperRequest::FindMpiCall
                                | WrapperRequest::Inspect(_)
                                | WrapperRequest::FindCard { .. },
                        },
                    ..
                } => {
                    self.agent.wrapper_responded(call, Ok(Response::Value(None)));
                    self.agent.tick(&is_stopped);
                }
                Action::Respond { call, result } => assert!(self.responses.insert(call, result).is_none()),
                Action::Order { rank, order } => self.orders.push((rank, order)),
                Action::EndJobUnaided { rank, .. } => self.unaided.push(rank),
                _ => {}
            }
        }
    }

    fn call(&mut self, rank: u32, request: Request) -> CallId {
        let call = self.agent.request(rank, "F", request);
        self.collect();
        call
    }

    fn put(&mut self, rank: u32, key: &str, value: &str) {
        let call = self.call(rank, Request::Put { key: key.into(), value: value.into() });
        assert!(self.has_succeeded(call));
    }

    /// `None` if the agent has asked the wrapper, which then answers `launchers`.
    fn get(&mut self, rank: u32, key: &str, launchers: Option<&str>) -> Option<Option<String>> {
        let call = self.call(rank, Request::Get { key: key.into(), owner: None });
        let Some(response) = self.responses.remove(&call) else {
            self.answer(call, Response::Value(launchers.map(Vec::from)));
            return None;
        };
        Some(response.unwrap().value().unwrap().map(|value| String::from_utf8(value).unwrap()))
    }

    fn sees(&mut self, rank: u32, key: &str) -> Option<String> {
        self.get(rank, key, None).flatten()
    }

    fn group(&mut self, rank: u32, members: &[u32], tag: &str) -> CallId {
        self.call(rank, Request::GroupBarrier { members: members.to_vec(), tag: tag.into() })
    }

    /// All three enter the job's barrier, and the launcher lets them through if it is asked.
    fn barrier(&mut self) {
        let calls = [0, 1, 2].map(|rank| self.call(rank, Request::Barrier));
        for (_, call, _) in self.wrapper_requests() {
            self.answer(call, Response::Done);
        }
        assert!(calls.iter().all(|&call| self.has_succeeded(call)));
    }

    fn answer(&mut self, call: CallId, response: Response) {
        self.agent.wrapper_responded(call, Ok(response));
        self.collect();
    }

    fn has_succeeded(&self, call: CallId) -> bool {
        matches!(self.responses.get(&call), Some(Ok(_)))
    }

    fn end(&mut self, rank: u32, wait_status: i32) {
        self.agent.program_ended(rank, Ending { wait_status, is_victim: false });
        self.collect();
    }

    fn kill_wrapper(&mut self, rank: u32) {
        self.agent.wrapper_gone(rank);
        self.collect();
    }

    /// Wakes at each deadline, as the event loop does.
    fn sleep(&mut self, seconds: u64) {
        let end = self.agent.now() + Duration::from_secs(seconds);
        while let Some(deadline) = self.agent.next_deadline().filter(|&deadline| deadline <= end) {
            self.agent.set_time(deadline);
            self.collect();
        }
        self.agent.set_time(end);
    }

    fn take<T>(&mut self, pick: impl Fn(u32, Order) -> Option<T>) -> Vec<T> {
        std::mem::take(&mut self.orders).into_iter().filter_map(|(rank, order)| pick(rank, order)).collect()
    }

    fn wrapper_requests(&mut self) -> Vec<(u32, CallId, WrapperRequest)> {
        self.take(
            |rank, order| {
                if let Order::Ask { call, request } = order { Some((rank, call, request)) } else { None }
            },
        )
    }

    fn reports(&mut self) -> Vec<(u32, StallReport)> {
        self.take(|rank, order| if let Order::Stalled(report) = order { Some((rank, *report)) } else { None })
    }

    /// How the ranks' ends have been settled, in words.
    fn verdicts(&mut self) -> Vec<String> {
        self.take(|rank, order| match order {
            Order::Leave => Some(format!("{rank} leaves")),
            Order::EndJob { code, message } => {
                Some(format!("{rank} ends the job with {code}: {}", message.unwrap_or_default()))
            }
            Order::Abort(abort) => Some(format!("{rank} aborts with {}", abort.code.unwrap())),
            _ => None,
        })
    }
}

fn late_ranks(report: &StallReport) -> Vec<u32> {
    report.survey.nodes[0].status.numbers()
}

#[test]
fn a_job_of_one_node_never_asks_the_launcher() {
    let mut node = Node::initialized(3);
    for round in ["a", "b"] {
        node.put(0, "key", round);
        node.put(2, round, "kept");
        assert_eq!(node.sees(0, "key").unwrap(), round);
        node.orders.clear();
        let calls = [0, 1, 2].map(|rank| node.call(rank, Request::Barrier));
        assert!(calls.iter().all(|&call| node.has_succeeded(call)) && node.wrapper_requests().is_empty());
        assert_eq!([node.sees(1, "key").unwrap(), node.sees(1, "a").unwrap()], [round, "kept"]);
    }
    node.put(0, "key", "c");
    assert_eq!(node.sees(1, "key").unwrap(), "b");
    node.sleep(1);
    assert_eq!(node.agent.next_deadline(), None);
}

#[test]
fn a_barrier_stays_with_the_launcher_once_a_rank_has_entered_it_there() {
    let mut node = Node::empty(3);
    node.arrive(0);
    node.call(0, Request::Barrier);
    for rank in [1, 2] {
        node.arrive(rank);
        node.call(rank, Request::Barrier);
    }
    assert_eq!(node.wrapper_requests().iter().map(|(rank, ..)| *rank).collect::<Vec<_>>(), [0, 1, 2]);
    assert!(node.responses.is_empty());
}

#[test]
fn the_launcher_is_asked_once_for_the_node_and_again_after_a_barrier() {
    let mut node = Node::initialized(5);
    node.put(1, "near", "1");
    node.barrier();
    assert_eq!(node.sees(0, "near").unwrap(), "1");
    assert_eq!([node.get(0, "far", Some("old")), node.get(1, "far", None)], [None, Some(Some("old".into()))]);
    assert_eq!([node.get(0, "absent", None), node.get(1, "absent", None)], [None, Some(None)]);

    // An answer that a barrier has overtaken is not kept.
    let slow = node.call(0, Request::Get { key: "slow".into(), owner: None });
    node.orders.clear();
    node.barrier();
    node.answer(slow, Response::Value(Some("old".into())));
    for key in ["far", "absent", "slow"] {
        assert_eq!(node.get(2, key, None), None, "{key}");
    }
}

#[test]
fn a_group_shows_its_members_puts_to_them_alone() {
    let mut node = Node::initialized(5);
    for value in ["first", "second"] {
        node.put(0, "key", value);
        let calls = [node.group(0, &[2, 0], "a"), node.group(0, &[0, 2], "b"), node.group(2, &[0, 2], "b")];
        assert_eq!(calls.map(|call| node.has_succeeded(call)), [false, true, true]);
        node.put(0, "key", &format!("{value} again"));
        let again = [node.group(0, &[0, 2], "b"), node.group(2, &[0, 2], "b")];
        // This barrier began before that put, and must not bring the older value back.
        let last = node.group(2, &[0, 2], "a");
        assert!([calls[0], again[0], again[1], last].iter().all(|&call| node.has_succeeded(call)));
        assert_eq!([node.sees(2, "key"), node.sees(1, "key")], [Some(format!("{value} again")), None]);
    }
    node.orders.clear();
    node.barrier();
    assert_eq!(node.sees(1, "key").unwrap(), "second again");
}

#[test]
fn only_a_group_with_an_outsider_goes_to_the_launcher() {
    let mut node = Node::initialized(5);
    let gather = |members: &[u32], object: &str| Request::Allgather {
        members: members.to_vec(),
        tag: Vec::new(),
        object: object.into(),
    };
    let calls = [node.call(1, gather(&[0, 1], "b")), node.call(0, gather(&[0, 1], "a"))];
    assert_eq!(node.responses[&calls[0]], Ok(Response::Values(vec!["a".into(), "b".into()])));
    assert!(node.wrapper_requests().is_empty());
    node.call(1, gather(&[1, 4], "b"));
    assert!(matches!(node.wrapper_requests()[..], [(1, _, WrapperRequest::Allgather { .. })]));
    for members in [&[0, 2][..], &[1, 5]] {
        let call = node.call(1, gather(members, ""));
        assert!(node.responses[&call].clone().unwrap_err().message.contains("must hold the caller"));
    }
}

#[test]
fn waiting_calls_have_a_limit_for_each_rank() {
    let mut node = Node::initialized(3);
    node.responses.clear();
    for tag in 0..MOST_WAITING_CALLS {
        node.group(0, &[0, 1], &tag.to_string());
    }
    assert!(node.responses.is_empty());
    for request in [Request::Barrier, Request::AwaitAttribute { name: "k".into() }] {
        let refused = node.call(0, request);
        assert_eq!(
            node.responses[&refused].clone().unwrap_err().message,
            "256 requests are waiting, which is the limit"
        );
    }
    let other = node.group(1, &[0, 1], "7");
    assert!(node.has_succeeded(other));
}

/// How the ranks other than `late` wait for it. Returns what that rank has to ask to release them.
fn wait_for(node: &mut Node, late: u32, kind: &str) -> Request {
    let request = match kind {
        "start-up" => Request::Init,
        "barrier" => Request::Barrier,
        _ => Request::GroupBarrier { members: vec![0, 1, 2], tag: "t".into() },
    };
    for rank in 0..3 {
        if kind != "start-up" {
            node.call(rank, Request::Init);
        }
    }
    for rank in (0..3).filter(|&rank| rank != late) {
        node.call(rank, request.clone());
        node.sleep(1);
    }
    request
}

#[test]
fn each_stall_is_told_once_a_round_and_names_the_late_rank() {
    for (size, late, kind) in [3, 5].into_iter().flat_map(|size| {
        (0..3).flat_map(move |late| ["start-up", "barrier", "group"].map(|kind| (size, late, kind)))
    }) {
        let case = format!("{kind} of {size} ranks, {late} late");
        let mut node = Node::arrived(size);
        let release = wait_for(&mut node, late, kind);
        node.sleep(STALL - 3);
        assert!(node.reports().is_empty(), "{case}");
        node.sleep(4 * STALL);
        let reports = node.reports();
        let ages: Vec<u64> = reports.iter().map(|(_, report)| report.age.as_secs()).collect();
        assert_eq!(ages, [STALL, 2 * STALL, 4 * STALL], "{case}");
        let expected = match kind {
            "start-up" => StallKind::StartUp,
            "barrier" => StallKind::Barrier { number: 1, is_launchers: size > 3 },
            _ => StallKind::Group("0-2".parse().unwrap()),
        };
        for (speaker, report) in &reports {
            assert!(
                *speaker != late && report.kind == expected && late_ranks(report) == [late],
                "{case}: {report:?}"
            );
        }

        node.call(late, release);
        for call in 1..=node.agent.last_call {
            node.answer(call, Response::Done);
        }
        let ends =
            node.take(
                |_, order| {
                    if let Order::StallEnded { succeeded, .. } = order { Some(succeeded) } else { None }
                },
            );
        node.sleep(1);
        assert_eq!((ends, node.agent.next_deadline()), (vec![true], None), "{case}");
    }
}

#[test]
fn a_start_up_does_not_stall_for_ranks_of_which_nothing_is_known() {
    let mut node = Node::empty(3);
    node.arrive(0);
    node.call(0, Request::Init);
    node.sleep(STALL);
    assert!(node.reports().is_empty() && node.agent.next_deadline().is_none());
}

#[test]
fn a_timeout_is_the_last_word_and_takes_the_place_of_a_report() {
    let mut node = Node { timeout: Some(Duration::from_secs(2 * STALL)), ..Node::empty(3) };
    (0..3).for_each(|rank| node.arrive(rank));
    wait_for(&mut node, 1, "barrier");
    node.sleep(2 * STALL);
    let rounds: Vec<_> =
        node.reports().iter().map(|(_, report)| (report.round, report.age.as_secs())).collect();
    assert_eq!(rounds, [(Some(0), STALL), (None, 2 * STALL)]);
}

#[test]
fn a_stopped_wrapper_does_not_speak_and_a_stopped_job_does_not_stall() {
    let mut node = Node::initialized(5);
    (0..3).for_each(|rank| _ = node.call(rank, Request::Barrier));
    node.stopped = vec![0, 1, 2];
    node.sleep(100 * STALL);
    assert!(node.reports().is_empty());
    node.stopped = vec![0];
    node.sleep(STALL);
    let [(speaker, report)] = &node.reports()[..] else { panic!("not one report") };
    assert!(*speaker != 0 && late_ranks(report) == [0] && report.round == Some(0));
}

#[test]
fn what_a_programs_end_means_for_the_job() {
    let ended = |code, how: &str| {
        format!(
            "1 ends the job with {code}: the program ended ({how}) before PMI_Finalize, so other ranks could wait for ever"
        )
    };
    let leaves = "1 leaves".to_owned();
    let (init, both) = (&[Request::Init][..], &[Request::Init, Request::Finalize][..]);
    for (own_calls, is_neighbour_in_pmi, status, verdict) in [
        (init, false, exit(0), ended(1, "exit status: 0")),
        (init, false, exit(7), ended(7, "exit status: 7")),
        (init, true, SEGV, ended(139, "signal: 11 (SIGSEGV)")),
        (both, true, exit(7), leaves.clone()),
        (both, true, SEGV, leaves.clone()),
        (&[], true, exit(0), leaves.clone()),
        (&[], false, exit(7), leaves.clone()),
        (&[], true, exit(7), ended(7, "exit status: 7")),
        (&[], false, exit(127), leaves.clone()),
        (&[], false, SEGV, leaves.clone()),
        (&[], true, exit(127), ended(127, "exit status: 127")),
        (&[], true, SEGV, ended(139, "signal: 11 (SIGSEGV)")),
    ] {
        let mut node = Node::arrived(3);
        if is_neighbour_in_pmi {
            node.call(0, Request::Init);
        }
        own_calls.iter().for_each(|request| _ = node.call(1, request.clone()));
        node.end(1, status);
        assert_eq!(node.verdicts(), [verdict], "{own_calls:?} {is_neighbour_in_pmi} {status}");
    }
}

#[test]
fn an_early_failure_ends_the_job_whenever_pmi_is_used() {
    let mut first = Node::empty(3);
    first.arrive(1);
    first.end(1, exit(5));
    let mut successor = Node::empty(3);
    successor.agent.remember_departures(first.agent.departures());
    successor.arrive(0);
    successor.call(0, Request::Init);
    assert!(
        successor.verdicts()[0]
            .starts_with("0 ends the job with 5: the program of rank 1 ended (exit status: 5)")
    );
}

#[test]
fn no_barrier_succeeds_without_a_member_that_has_ended() {
    for (size, kind, ends_first) in [3, 5].into_iter().flat_map(|size| {
        ["barrier", "group"].into_iter().flat_map(move |kind| [true, false].map(|first| (size, kind, first)))
    }) {
        let mut node = Node::initialized(size);
        node.call(1, Request::Finalize);
        node.responses.clear();
        let request = if kind == "barrier" {
            Request::Barrier
        } else {
            Request::GroupBarrier { members: vec![0, 1], tag: "t".into() }
        };
        if ends_first {
            node.end(1, exit(0));
        }
        node.call(0, request);
        node.end(1, exit(0));
        let verdicts = node.verdicts();
        assert!(
            verdicts[1]
                .starts_with("0 ends the job with 1: rank 1 ended (exit status: 0) without entering F "),
            "{verdicts:?}"
        );
        assert!(node.responses.is_empty());
    }
    let mut node = Node::initialized(3);
    node.call(1, Request::Finalize);
    node.end(1, exit(0));
    let outsiders_gone = [node.group(0, &[0, 2], ""), node.group(2, &[0, 2], "")];
    assert!(node.has_succeeded(outsiders_gone[0]) && node.verdicts() == ["1 leaves"]);
}

#[test]
fn a_killed_wrapper_ends_the_job_unless_the_launcher_does() {
    let mut node = Node::initialized(5);
    node.kill_wrapper(1);
    assert!(node.verdicts().is_empty());
    node.sleep(1);
    assert!(node.verdicts()[0].starts_with("0 ends the job with 125: `pmishim run` of rank 1 was killed"));

    let mut all_killed = Node::initialized(5);
    (0..3).for_each(|rank| all_killed.kill_wrapper(rank));
    all_killed.sleep(1);
    assert!(all_killed.verdicts().is_empty() && all_killed.unaided == [2]);

    let mut failing = Node::empty(5);
    failing.arrive(2);
    failing.agent.wrapper_ends_job(2, 1);
    failing.kill_wrapper(2);
    assert!(failing.unaided.is_empty());

    let mut finalized = Node::initialized(5);
    finalized.call(1, Request::Finalize);
    finalized.kill_wrapper(1);
    assert_eq!(finalized.agent.next_deadline(), None);
    finalized.call(0, Request::Barrier);
    finalized.sleep(1);
    assert_eq!(
        finalized.verdicts(),
        ["0 ends the job with 125: `pmishim run` of rank 1 was killed before F #1"]
    );

    let mut alone = Node::empty(5);
    alone.arrive(2);
    alone.kill_wrapper(2);
    assert!(alone.unaided.is_empty());
    alone.arrive(2);
    alone.call(2, Request::Init);
    alone.kill_wrapper(2);
    assert_eq!(alone.unaided, [2]);
}

#[test]
fn a_call_in_the_name_of_a_rank_that_ends_gets_a_response() {
    let mut node = Node::initialized(5);
    let get = node.call(0, Request::Get { key: "far".into(), owner: None });
    node.call(0, Request::Finalize);
    node.end(0, exit(0));
    assert_eq!(node.responses[&get].clone().unwrap_err().message, "rank 0 has ended");
}

#[test]
fn the_end_of_a_client_of_the_launchers_server_is_left_to_the_launcher() {
    let mut node = Node::initialized(3);
    node.call(1, Request::Finalize);
    node.agent.connect_to_launcher(1);
    node.end(1, exit(0));
    assert_eq!(node.verdicts(), ["1 leaves"]);
}

#[test]
fn a_deserted_fence_waits_a_moment_for_the_deserters_own_status() {
    for (status, verdict) in
        [(Some(SEGV), "1 ends the job with 139"), (None, "0 ends the job with 1: deserted")]
    {
        let mut node = Node::initialized(5);
        node.agent.fence_deserted("deserted".into());
        status.inspect(|&status| node.end(1, status));
        node.sleep(1);
        assert!(matches!(&node.verdicts()[..], [only] if only.starts_with(verdict)));
    }
}

#[test]
fn an_abort_without_a_code_takes_the_programs_status_or_else_fails() {
    for (status, verdict) in
        [(Some(exit(7)), "1 aborts with 7"), (Some(exit(0)), "1 aborts with 1"), (None, "1 aborts with 1")]
    {
        let mut node = Node::initialized(3);
        node.call(
            1,
            Request::Abort(Abort {
                interface: Interface::Pmi2,
                code: None,
                may_succeed: false,
                message: Vec::new(),
            }),
        );
        assert!(node.verdicts().is_empty());
        status.inspect(|&status| node.end(1, status));
        node.sleep(10);
        assert_eq!(node.verdicts(), [verdict]);
    }
}

#[test]
fn an_abort_counts_at_once_unless_a_peers_death_may_have_caused_it() {
    for (code, first_verdict) in [(42, "0 aborts with 42"), (14, "1 ends the job with 7")] {
        let mut node = Node::initialized(3);
        let abort =
            Abort { interface: Interface::Pmix, code: Some(code), may_succeed: true, message: Vec::new() };
        node.call(0, Request::Abort(abort));
        node.end(1, exit(7));
        assert!(node.verdicts()[0].starts_with(first_verdict), "{code}");
    }
}

//! What comes on a link: from a stranger, and from a peer that has the key.
#![no_main]

use std::sync::Arc;
use std::time::Duration;

use pmishim::agent::service::Service;
use pmishim::link::Secret;
use pmishim::link::message::VERSION;
use pmishim::link::noise::Endpoint;
use pmishim::protocol::agent::{Arrival, JobInfo, Linking, RankInfo, Request};

fn carry(from: &mut Endpoint, to: &mut Endpoint) {
    while from.has_output() {
        let bytes = from.output().to_vec();
        from.consume_output(bytes.len());
        to.receive(&bytes).unwrap();
    }
}

/// The root of a job of four ranks, whose own rank waits in a barrier.
fn root(has_launcher: bool) -> Service {
    let arrival_limit = if has_launcher { None } else { Some(Duration::from_secs(60)) };
    let linking = Linking { arrival_limit, ..Linking::default() };
    let job = JobInfo { size: 4, local_ranks: vec![0], local_size: 1, linking, ..JobInfo::default() };
    let stall = Some(Duration::from_secs(3));
    let mut service = Service::default();
    service.agent.arrive(Arrival {
        job,
        rank: RankInfo { has_joined: true, is_first: true, stall, ..RankInfo::default() },
    });
    service.agent.tick(&|_| false);
    service.agent.request(0, "PMI_Init", Request::Init);
    service.agent.request(0, "PMI_Barrier", Request::Barrier);
    service
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let secret = Secret::of_job(b"job", b"key");
    let listener = || Endpoint::listener(vec![secret.clone()], VERSION);
    let mut approached = listener();
    _ = approached.receive(&[&secret.tag[..], bytes].concat());
    assert!(!approached.is_open());

    let (mut peer, mut listener) = (Endpoint::dialer(&secret, VERSION), listener());
    carry(&mut peer, &mut listener);
    carry(&mut listener, &mut peer);
    let mut service = root(bytes.len().is_multiple_of(2));
    // Each part is a link's number and a message's body, or with no body the link's end.
    for (seconds, part) in (0..).zip(bytes.split(|&byte| byte == 0xfe)) {
        let Some((&link, body)) = part.split_first() else { continue };
        service.agent.set_time(Duration::from_secs(seconds));
        if body.is_empty() {
            service.agent.link_ended(link.into(), "it has hung up");
        } else {
            peer.send(Arc::new([&(body.len() as u32).to_le_bytes(), body].concat()));
            carry(&mut peer, &mut listener);
            let Ok(Some(message)) = listener.take_message() else { return };
            service.agent.receive(link.into(), message);
        }
        service.agent.tick(&|_| false);
        service.take_outputs();
    }
});

//! Leaves an agent's card where others look for it, finds theirs, and visits other jobs' agents with it.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use pmishim::link::message::Visit;
use pmishim::link::{self, Card};
use pmishim::model::error::Result;
use pmishim::model::text::short_hash;
use pmishim::node::backoff::Backoff;
use pmishim::protocol::agent::{Audience, CARD_KEY, CARD_PREFIX, Response};
use pmishim::session::{Process, Session, absent_key};

/// Jobs that one launcher has spawned share its name service, and so does a `run` inside another.
fn service(kind: &str, name: &[u8]) -> Vec<u8> {
    format!("{CARD_PREFIX}.{kind}.{}", short_hash(name)).into_bytes()
}

fn service_for(process: &Process, session: &Session, audience: &Audience) -> Result<Vec<u8>> {
    Ok(match audience {
        Audience::OwnJob => service(&format!("root{}", session.runs_in_between()), &session.job.name),
        Audience::ConnectedJobs => service("keys", &session.own_id(&process.observer.agents_call())?),
        Audience::Meeting(name) => service("meeting", name.as_bytes()),
    })
}

pub fn offer(process: &Process, session: &Session, audience: &Audience, card: &[u8]) -> Result<()> {
    let (call, service) = (&process.observer.agents_call(), service_for(process, session, audience)?);
    if *audience == Audience::OwnJob {
        return session.publish_with_launcher(&service, card);
    }
    session.check_that_jobs_can_meet(call)?;
    match session.publish(call, &service, card) {
        // Any of the job's agents will do, and another has come first.
        Err(_) if *audience == Audience::ConnectedJobs && session.lookup(call, &service).is_ok() => Ok(()),
        outcome => outcome,
    }
}

pub fn withdraw(process: &Process, session: &Session, audience: &Audience) -> Result<()> {
    session.unpublish(&process.observer.agents_call(), &service_for(process, session, audience)?)
}

pub fn find_roots(process: &Process, session: &Session, is_in_exchange: bool) -> Result<Option<Vec<u8>>> {
    if is_in_exchange {
        return Ok(session
            .get_stored(&process.observer.agents_call(), CARD_KEY, Some(0))?
            .map(|card| card.to_vec()));
    }
    session.lookup_with_launcher(&service_for(process, session, &Audience::OwnJob)?)
}

/// It holds the session only for the lookup, since finalize waits for whoever does.
fn find_other_jobs(process: &Process, service: &[u8]) -> Result<Option<Card>> {
    let (session, call) = (process.session()?, &process.observer.agents_call());
    session.check_that_jobs_can_meet(call)?;
    match session.lookup(call, service) {
        Ok(text) => Card::from_text(&text).map(Some),
        // Of all failures, only an absent name is quiet.
        Err(error) if !error.loud => Ok(None),
        Err(error) => Err(error),
    }
}

pub fn visit_meeting(process: &Process, name: String, place: u32, object: Vec<u8>) -> Result<Response> {
    let backoff = Backoff::with_longest_nap(std::time::Duration::from_millis(250));
    loop {
        if let Some(card) = find_other_jobs(process, &service("meeting", name.as_bytes()))? {
            return link::visit(&card, Visit::Meet { name, place, object });
        }
        backoff.sleep();
    }
}

/// A job that has not started, or has not connected, has no keys yet.
pub fn get_from_job(process: &Process, job: &[u8], key: Vec<u8>) -> Result<Vec<u8>> {
    // The name service may be the other job's launcher, which answers no more once that job has ended.
    static CARDS: Mutex<BTreeMap<Vec<u8>, Card>> = Mutex::new(BTreeMap::new());
    let known = CARDS.lock().get(job).cloned();
    let card = match known {
        Some(card) => card,
        None => find_other_jobs(process, &service("keys", job))?.ok_or_else(absent_key)?,
    };
    CARDS.lock().insert(job.to_vec(), card.clone());
    link::visit(&card, Visit::Get { key })?.value()?.ok_or_else(absent_key)
}
